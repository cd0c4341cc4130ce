#include "tests/support/test.h"
#include "text/answer_match.h"

static void normalises_as_squads_script_does(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"The  Denver Broncos!", "denver broncos"},
        {"an U.S. theatre, a-ha", "us theatre aha"},
        {"\u00c9T\u00c9 \u201cthe\u201d th\u00e9a", "\u00e9t\u00e9 \u201c \u201d th\u00e9a"},
        {"A.", ""}};
    QT_AUTO(qt_buffer) text = {0};
    for (size_t i = 0; i < QT_COUNT(cases); i++) {
        qt_normalise_answer(qt_text_of(cases[i][0]), &text);
        assert_string_equal(qt_buffer_text(&text), cases[i][1]);
    }
}

static void counts_a_repeated_word_as_often_as_both_have_it(void **state) {
    (void)state;
    qt_answer_match match = qt_match_answers(qt_text_of("x x x y"), qt_text_of("x z x"));
    assert_false(match.exact);
    assert_close(match.f1, 2 * (2.0 / 4) * (2.0 / 3) / (2.0 / 4 + 2.0 / 3), 1e-12);
    match = qt_match_answers(qt_text_of("x y"), qt_text_of("x y"));
    assert_true(match.exact && match.f1 == 1);
    assert_close(qt_match_answers(qt_text_of(""), qt_text_of("x")).f1, 0, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(normalises_as_squads_script_does),
        TEST(counts_a_repeated_word_as_often_as_both_have_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
