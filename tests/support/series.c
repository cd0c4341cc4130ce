#include "tests/support/series.h"

#include "base/buffer.h"
#include "base/random.h"

#include <string.h>

const char *series_text(int sequences) {
    QT_AUTO(qt_buffer) text = {0};
    qt_random random = {.key = 1};
    qt_buffer_append_text(&text, "sequence,label,a,b\n");
    for (int s = 0; s < sequences; s++)
        for (int t = 0; t < 4 + s % 5; t++) {
            double a = (s % 2 ? t : -t) + qt_random_normal(&random) / 4;
            qt_buffer_format(&text, "s%d,%s,%.4f,%.2f\n", s, s % 2 ? "up" : "down", a,
                             500 + 90 * qt_random_normal(&random));
        }
    return test_format("%s", qt_buffer_text(&text));
}

const char *sentences_text(int rows) {
    static const char *const fillers[] = {"the", "film", "was", "quite", "and", "a", "plot"};
    QT_AUTO(qt_buffer) text = {0};
    qt_random random = {.key = 2};
    qt_buffer_append_text(&text, "text\tlabel\n");
    for (int row = 0; row < rows; row++) {
        for (int i = 0; i < 1 + row % 5; i++)
            qt_buffer_format(&text, "%s ", fillers[qt_random_below(&random, QT_COUNT(fillers))]);
        qt_buffer_append_text(&text, row % 2 ? "superb\tgood\n" : "dire\tbad\n");
    }
    return test_format("%s", qt_buffer_text(&text));
}

void assert_same_weights(const char *a, const char *b) {
    assert_exit(RUN_QTOOL("diff", a, b, "--exact", "--tolerance=0"), 0);
}
