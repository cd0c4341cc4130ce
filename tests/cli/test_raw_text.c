#include "tests/support/fairseq_fixture.h"
#include "tests/support/run.h"

#define SOURCE "Der Hund-Freund läuft, oder?\nDie Katzen schlafen.\n"
#define TARGET "The dog's friend runs, doesn't he?\nThe well-fed cats are sleeping.\n"
#define STEPS "--tokenizer", "moses", "--learn-bpe", "12"

#define TRAIN(...)                                                                                        \
    RUN_QTOOL("train", "data", "--threads=1", "--encoder-layers=1", "--decoder-layers=1", "--dropout=0",  \
              "--encoder-embed-dim=32", "--decoder-embed-dim=32", "--encoder-ffn-embed-dim=32",           \
              "--decoder-ffn-embed-dim=32", "--encoder-attention-heads=2", "--decoder-attention-heads=2", \
              "--lr=0.01", "--lr-scheduler=fixed", "--save-interval=1000", "--validate-interval=1000",    \
              "--save-dir=run", __VA_ARGS__)
#define GENERATE(text, ...) \
    RUN_QTOOL_WITH(((run_options){.input = (text)}), "generate", "--threads=1", __VA_ARGS__)

static void write_data(const char *source, const char *target) {
    write_text("data/train.de", source);
    write_text("data/train.en", target);
    write_text("data/valid.de", source);
    write_text("data/valid.en", target);
}

static void a_model_takes_and_returns_raw_text(void **state) {
    (void)state;
    write_data(SOURCE, TARGET);
    run_result result = TRAIN(STEPS, "--max-update=150", "--eval-bleu", "--json");
    assert_exit(result, 0);
    assert_contains(result.out, "\"bleu\": 100");
    assert_exit(RUN_QTOOL("quantize", "run/checkpoint_last.bin", "--preset", "int8", "-o", "small.bin"), 0);
    result = GENERATE(SOURCE, "small.bin");
    assert_string_equal(result.out, TARGET);
    assert_string_equal(result.err, "");
    assert_contains(RUN_QTOOL("eval", "small.bin", "data", "--threads=1").out, "bleu        100.00");

    result = RUN_QTOOL("convert", "small.bin", "--to", "fairseq", "-o", "model.pt");
    assert_contains(result.err, "--tokenizer moses --bpe-codes", "bpecodes --bpe subword_nmt");
    assert_string_equal(GENERATE(SOURCE, "model.pt", "--tokenizer=moses", "--bpe-codes=bpecodes").out,
                        TARGET);
    assert_exit(RUN_QTOOL("convert", "model.pt", "-o", "back.bin", "--tokenizer=moses", "--bpe=subword_nmt",
                          "--bpe-codes=bpecodes"),
                0);
    assert_string_equal(GENERATE(SOURCE, "back.bin").out, TARGET);
    result = RUN_QTOOL("quantize", "model.pt", "--preset=int8", "-o", "both.bin", "--tokenizer=moses",
                       "--bpe-codes=bpecodes");
    assert_lacks(result.err, "no effect");
    assert_string_equal(GENERATE(SOURCE, "both.bin").out, TARGET);
}

static void a_resumed_run_keeps_its_pipeline(void **state) {
    (void)state;
    write_data(SOURCE, TARGET);
    assert_exit(TRAIN(STEPS, "--max-update=1"), 0);
    assert_exit(TRAIN(STEPS, "--max-update=2"), 0);
    assert_exit(TRAIN("--max-update=3"), 0);
    run_result result = TRAIN("--learn-bpe=13", "--max-update=4");
    assert_exit(result, 2);
    assert_contains(result.err, "--learn-bpe 12", "--learn-bpe 13");
    result = TRAIN(STEPS, "--lowercase", "--max-update=4");
    assert_exit(result, 2);
    assert_contains(result.err, "checkpoint_last.bin", "--lowercase");
    result = TRAIN("--restore-file=run/checkpoint_best.bin", "--lowercase", "--max-update=4");
    assert_exit(result, 2);
    assert_contains(result.err, "checkpoint_best.bin", "--lowercase", "--finetune-from-model");
    assert_exit(TRAIN("--finetune-from-model=run/checkpoint_last.bin", "--save-dir=new", "--lowercase",
                      "--max-update=1"),
                0);
    assert_contains(TRAIN("--bpe-codes", write_text("codes", "a b\n"), "--max-update=4").err,
                    "other subwords");
}

static void subwords_are_not_split_again(void **state) {
    (void)state;
    write_data("ab@@ c ab\nab\n", "c@@ ab\nab\n");
    assert_contains(TRAIN("--learn-bpe=5", "--max-update=1").err, "train.de", "--bpe-codes");
    run_result result = TRAIN("--bpe-codes", write_text("codes", "a b\nab </w>\n"), "--max-update=1");
    assert_exit(result, 0);
    assert_contains(result.err, "train.de: line 1", "in subwords already");
    const char *segmented = RUN_QTOOL("eval", "run/checkpoint_last.bin", "data").out;
    assert_contains(segmented, "5 in 2 samples");
    assert_string_equal(RUN_QTOOL("eval", "run/checkpoint_last.bin", "data", "--pretokenized").out,
                        segmented);
    write_data("abc ab\nab\n", "cab\nab\n");
    assert_string_equal(RUN_QTOOL("eval", "run/checkpoint_last.bin", "data").out, segmented);
}

static void a_language_model_takes_a_raw_prompt(void **state) {
    (void)state;
    save_fairseq_fixture(open_fairseq_fixture("language_model"), "model.bin");
    assert_exit(RUN_QTOOL("convert", "model.bin", "-o", "raw.bin", "--tokenizer=moses", "--lowercase"), 0);
    run_result result = GENERATE("W4 W5 W6 W7, W8\n", "raw.bin", "--max-new-tokens=0");
    assert_string_equal(result.out, "w4 w5 w6 w7, w8\n");
    assert_string_equal(result.err, "");
}

static void flags_that_do_not_fit_get_a_message(void **state) {
    (void)state;
    save_fairseq_fixture(open_fairseq_fixture("post_norm"), "model.bin");
    assert_contains(GENERATE("", "model.bin", "--moses-no-escape").err, "--tokenizer moses");
    assert_contains(GENERATE("", "model.bin", "--bpe=sentencepiece").err, "--sentencepiece-model");
    assert_contains(GENERATE("", "model.bin", "--learn-bpe=9").err, "model.bin", "no pipeline");
    assert_contains(GENERATE("", "model.bin", "--bpe-codes=a", "--sentencepiece-model=b").err, "keep one");
    assert_contains(GENERATE("", "model.bin", "--chat").err, "no chat template");
    assert_contains(RUN_QTOOL("convert", "model.bin", "-o", "a.npz", "--lowercase").err, "cannot hold");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_model_takes_and_returns_raw_text),  TEST(a_resumed_run_keeps_its_pipeline),
        TEST(subwords_are_not_split_again),        TEST(a_language_model_takes_a_raw_prompt),
        TEST(flags_that_do_not_fit_get_a_message),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
