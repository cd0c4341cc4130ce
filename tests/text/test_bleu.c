#include "text/bleu.h"

#include "tests/support/test.h"

#include <math.h>

static double score(qt_bleu_tokenizer tokenizer, const char *hypothesis, const char *reference) {
    qt_bleu bleu = {.tokenizer = tokenizer};
    assert_ok(qt_bleu_add(&bleu, qt_text_of(hypothesis), qt_text_of(reference), &test_error));
    return qt_bleu_score(&bleu);
}

static void follows_the_formula(void **state) {
    (void)state;
    assert_close(score(QT_BLEU_TOKENIZE_NONE, "a b  c d", "a b c d"), 100, 1e-9);
    assert_close(score(QT_BLEU_TOKENIZE_NONE, "a b c d", "a b c d e f"), 100 * exp(-0.5), 1e-9);
    // Clipped to 2 of 4 words and 1 of 3 pairs; the two orders without a match count 1/2 and 1/4.
    assert_close(score(QT_BLEU_TOKENIZE_NONE, "a a a a", "a a b"),
                 100 * pow(2.0 / 4 * (1.0 / 3) * (0.5 / 2) * 0.25, 0.25), 1e-9);
    assert_close(score(QT_BLEU_TOKENIZE_NONE, "", "a"), 0, 0);
    assert_close(score(QT_BLEU_TOKENIZE_NONE, "a b c", "a b c"), 0, 0);
    assert_close(score(QT_BLEU_TOKENIZE_NONE, "w x y z", "a b c d"), 0, 0);
}

static void splits_punctuation_but_not_numbers(void **state) {
    (void)state;
    assert_close(score(QT_BLEU_TOKENIZE_13A, "&quot;so,ä 3-4.", "\" so , ä 3 - 4 ."), 100, 1e-9);
    assert_true(score(QT_BLEU_TOKENIZE_13A, "it is now 3.5", "it is now 3 . 5") < 50);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(follows_the_formula), TEST(splits_punctuation_but_not_numbers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
