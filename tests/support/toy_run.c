#include "tests/support/toy_run.h"

#include "base/buffer.h"
#include "base/path.h"
#include "base/random.h"

#include <string.h>

enum { WORDS = 20, MOST_ARGUMENTS = 160 };

static void write_split(const char *folder, const char *split, int sentences) {
    qt_random stream = {.key = qt_random_key_named(1, split)};
    QT_AUTO(qt_buffer) source = {0};
    QT_AUTO(qt_buffer) target = {0};
    for (int sentence = 0; sentence < sentences; sentence++)
        for (uint64_t left = 4 + qt_random_below(&stream, 3); left > 0; left--) {
            int word = (int)qt_random_below(&stream, WORDS);
            qt_buffer_format(&source, "wort%d%s", word, left > 1 ? " " : "\n");
            qt_buffer_format(&target, "word%d%s", word * 7 % WORDS, left > 1 ? " " : "\n");
        }
    write_text(test_format("%s/%s.de", folder, split), qt_buffer_text(&source));
    write_text(test_format("%s/%s.en", folder, split), qt_buffer_text(&target));
}

void write_toy_corpus(const char *folder) {
    write_split(folder, "train", 240);
    write_split(folder, "valid", 24);
    write_split(folder, "test", 24);
}

test_process *start_line(run_options options, const char *text) {
    char *line = test_format("%s", text);
    const char **words = test_alloc(MOST_ARGUMENTS + 1, sizeof *words);
    char *rest = NULL;
    int count = 0;
    for (char *word = strtok_r(line, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        assert_true(count < MOST_ARGUMENTS);
        words[count++] = word;
    }
    return start_process(options, words);
}

test_process *start_toy_training(run_options options, const char *flags) {
    if (!qt_path_exists("data"))
        write_toy_corpus("data");
    return start_line(
        options, test_format("train data -s de -t en --threads 1 --arch transformer_tiny --encoder-layers 1 "
                             "--decoder-layers 1 --encoder-embed-dim 32 --encoder-ffn-embed-dim 32 "
                             "--share-decoder-input-output-embed --batch-size 16 --lr 0.005 %s",
                             flags));
}

run_result run_qtool_line(const char *line) {
    return finish_process(start_line((run_options){0}, line));
}
