// T5 and BART on the command line. tests/peers/hf/test_translators.py compares their results with
// transformers'.
#include "tests/support/run.h"
#include "tests/support/toy_pretrained.h"

#include <unistd.h>

#define T5 "T5ForConditionalGeneration"
#define BART "BartForConditionalGeneration"
#define TASKS \
    "\"task_specific_params\": {\"translation_en_to_de\": {\"prefix\": \"good \", \"max_length\": 4}}"
#define GENERATE(text, ...) \
    RUN_QTOOL_WITH(((run_options){.input = (text)}), "generate", "--threads=1", __VA_ARGS__)
#define EVAL(...) RUN_QTOOL("eval", "--threads=1", "--json", __VA_ARGS__)

static void assert_refused(run_result result, const char *cause) {
    assert_int_not_equal(result.status, 0);
    assert_contains(result.err, cause);
}

static void write_pairs(const char *source, const char *target) {
    write_text("data/valid.en", source);
    write_text("data/valid.de", target);
}

static void the_languages_choose_a_task_or_get_a_notice(void **state) {
    (void)state;
    write_toy_pretrained("t5", T5, TASKS);
    run_result by_task = GENERATE("w1\n\n", "t5", "-s", "en", "-t", "de", "--min-len=9", "--json");
    assert_contains(by_task.out, "\"tokens\": 3", "{\"line\": 2, \"text\": \"\", \"tokens\": 0");
    assert_string_equal(GENERATE("good w1\n\n", "t5", "--max-new-tokens=3", "--min-len=9", "--json").out,
                        by_task.out);
    assert_contains(GENERATE("w1\n", "t5", "-s", "de", "-t", "en").err, "no prefix", "translation_en_to_de");
    assert_refused(GENERATE("w1\n", "t5", "--model-task=summarization"), "no task 'summarization'");
    assert_refused(GENERATE("w1\n", "t5", "--chat"), "does not chat");
    write_toy_pretrained("gpt2", "GPT2LMHeadModel", NULL);
    assert_refused(GENERATE("w1\n", "gpt2", "--prefix=good"), "--prefix is for");
}

static void bad_pairs_are_named(void **state) {
    (void)state;
    write_toy_pretrained("t5", T5, TASKS);
    write_pairs("w1\nw2\n\n \n", "w3\nw4\n");
    assert_contains(EVAL("t5", "data").out, "\"samples\": 2", "\"bleu\"");
    write_pairs("w1\nw2\nw3\n", "w3\nw4\n");
    assert_refused(EVAL("t5", "data"), "has 3 lines");
    assert_refused(EVAL("t5", "data/valid.en"), "needs two files");
    assert_refused(EVAL("t5", "data", "--task=classification"), "leave out --task");
    write_text("pairs.csv", "article,short\nw1,w2\n");
    assert_refused(EVAL("t5", "pairs.csv"), "--text-pair");
    assert_exit(EVAL("t5", "pairs.csv", "--text-pair=short"), 0);
}

static void a_long_source_is_cut_only_on_request(void **state) {
    (void)state;
    write_toy_pretrained("bart", BART, NULL);
    const char *source = "";
    for (int i = 0; i <= TOY_POSITIONS; i++)
        source = test_format("%sw1 ", source);
    write_text("pairs.csv", test_format("source,target\n\"w1\nw2\",w3\n%s,w2\n", source));
    assert_refused(EVAL("bart", "pairs.csv"), "pairs.csv: line 4");
    assert_contains(EVAL("bart", "pairs.csv", "--truncate-source").out, "\"samples\": 2");
    assert_contains(EVAL("bart", "pairs.csv", "--context=8").out, "\"samples\": 2");
}

static void it_calibrates_on_its_own_text_and_validates_by_bleu(void **state) {
    (void)state;
    write_toy_pretrained("t5", T5, NULL);
    run_result result = RUN_QTOOL("quantize", "t5", "--preset=int8", "-o", "small.bin", "--threads=1");
    assert_exit(result, 0);
    assert_contains(result.err, "own text");
    write_toy_reviews("reviews");
    result = RUN_QTOOL("train", "reviews", "--finetune-from-model=t5", "--text-pair=label", "--max-epoch=4",
                       "--batch-size=8", "--lr=0.02", "--eval-bleu", "--eval-bleu-args={\"max_len_b\": 1}",
                       "--threads=1");
    assert_exit(result, 0);
    assert_string_equal(
        GENERATE("w1 w2 good\nw3 bad\n", "checkpoints/checkpoint_last.bin", "--max-new-tokens=1").out,
        "good\nbad\n");
}

static void what_cannot_be_followed_is_refused(void **state) {
    (void)state;
    write_toy_pretrained("t5", T5, "\"relative_attention_max_distance\": 64");
    assert_refused(RUN_QTOOL("convert", "t5", "-o", "t5.gguf"), "relative_attention_max_distance of 128");
    write_text("t5/generation_config.json", "{}");
    assert_refused(GENERATE("w1\n", "t5"), "decoder_start_token_id");
    write_text("other/config.json", "{\"model_type\": \"t5\", \"architectures\": [\"T5EncoderModel\"]}");
    assert_int_equal(symlink(source_path("tests/model/fixtures/transformers/t5/model.safetensors"),
                             "other/model.safetensors"),
                     0);
    assert_refused(GENERATE("w1\n", "other"), "the class T5EncoderModel");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_languages_choose_a_task_or_get_a_notice),
        TEST(bad_pairs_are_named),
        TEST(a_long_source_is_cut_only_on_request),
        TEST(it_calibrates_on_its_own_text_and_validates_by_bleu),
        TEST(what_cannot_be_followed_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
