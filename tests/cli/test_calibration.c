// `quantize` with calibration: its data, its verdict and its report.
#include "ckpt/checkpoint.h"
#include "tests/support/toy_pretrained.h"
#include "tests/support/toy_run.h"

#include <math.h>
#include <string.h>

#define DENSE "checkpoints/checkpoint_last.bin"

static const char *const ENCODINGS[] = {"trellis, bits: 2", "pq, block_size: 2, centroids: 16",
                                        "int, bits: 2", "q4_0"};

static void write_recipe(const char *encoding) {
    write_text("r.yaml",
               test_format("rules: [{match: '.*(fc.|_proj|c_fc|c_attn|dense|query|wte)', encoding: %s}]\n",
                           encoding));
}

static const json_t *calibration_field(run_result result, const char *name) {
    return json_object_get(json_object_get(only_json_line(result), "calibration"), name);
}

static double loss_of(const char *checkpoint) {
    return last_number(QTOOL_LINE("eval %s data --json --no-bleu", checkpoint), NULL, "loss");
}

static double divergence_of(const char *checkpoint) {
    return last_number(QTOOL_LINE("eval %s data --json --no-bleu --against " DENSE, checkpoint), NULL, "kl");
}

static void data_keeps_every_coarse_encoding_nearer_the_dense_model(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-epoch 10 --dropout 0"), 0);
    for (size_t i = 0; i < 3; i++) {
        write_recipe(ENCODINGS[i]);
        assert_exit(QTOOL_LINE("quantize " DENSE
                               " --config r.yaml -o plain.bin --force --no-calibration --allow-collapse"),
                    0);
        assert_exit(QTOOL_LINE("quantize " DENSE " --config r.yaml -o guided.bin --force --data data"), 0);
        assert_true(divergence_of("guided.bin") < 0.7 * divergence_of("plain.bin"));
    }
}

static void silence_half_of_the_units(const char *bias_name, const char *output) {
    QT_AUTO(qt_state_dict) dict = {0};
    assert_ok(qt_checkpoint_read(&dict, DENSE, &test_error));
    qt_tensor *bias = qt_state_dict_find(&dict, bias_name);
    size_t count = (size_t)qt_tensor_elements(bias);
    float *values = test_alloc(count, sizeof(float));
    for (size_t i = 0; i < count; i += 2)
        values[i] = -1000;
    qt_source part = qt_source_borrowed(values, count * sizeof(float));
    assert_ok(qt_tensor_set_parts(bias, &bias->encoding, &part, &test_error));
    assert_ok(qt_checkpoint_write(&dict, output, &(qt_write_options){0}, &test_error));
}

static void assert_is_finite(const char *path) {
    QT_AUTO(qt_state_dict) dict = {0};
    assert_ok(qt_checkpoint_read(&dict, path, &test_error));
    for (size_t i = 0; i < dict.tensors.count; i++) {
        size_t count = (size_t)qt_tensor_elements(dict.tensors.items[i]);
        float *values = test_alloc(count, sizeof(float));
        assert_ok(qt_tensor_read_f32(dict.tensors.items[i], values, &test_error));
        for (size_t j = 0; j < count; j++)
            assert_true(isfinite(values[j]));
    }
}

// Zeros in llama.cpp's importance matrix once gave blocks of NaN.
static void dead_inputs_and_ten_tokens_give_finite_weights_and_a_notice(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-epoch 2"), 0);
    silence_half_of_the_units("decoder.layers.0.fc1.bias", "dead.bin");
    static const char *const sides[] = {"de", "en"};
    for (size_t i = 0; i < 2; i++) {
        const char *word = strtok(read_bytes(test_format("data/train.%s", sides[i]), NULL), " \n");
        write_text(test_format("ten/train.%s", sides[i]),
                   test_format("%1$s %1$s %1$s %1$s %1$s %1$s %1$s %1$s %1$s\n", word));
    }
    for (size_t i = 0; i < QT_COUNT(ENCODINGS); i++) {
        write_recipe(ENCODINGS[i]);
        run_result result = QTOOL_LINE("quantize dead.bin --config r.yaml --data ten -o out.bin --force");
        assert_exit(result, 0);
        assert_contains(result.err, "scant", "10 tokens");
        assert_is_finite("out.bin");
        assert_true(loss_of("out.bin") < 1.5 * loss_of("dead.bin"));
    }
}

static void a_language_model_writes_its_own_text_and_others_say_what_they_lack(void **state) {
    (void)state;
    write_toy_pretrained("gpt2", "GPT2LMHeadModel", NULL);
    write_toy_pretrained("bert", "BertForMaskedLM", NULL);
    write_recipe(ENCODINGS[0]);
    run_result result = QTOOL_LINE("quantize gpt2 --config r.yaml -o a.bin --json --calibration-tokens 500");
    assert_contains(json_string_value(calibration_field(result, "data")), "own text");
    assert_true(json_is_true(calibration_field(result, "held_out")));
    assert_null(calibration_field(
        QTOOL_LINE("quantize gpt2 --config r.yaml -o b.bin --json --no-calibration"), "kl"));
    assert_contains(QTOOL_LINE("quantize bert --config r.yaml -o c.bin").err, "without --data");
    result = QTOOL_LINE("quantize bert --config r.yaml -o d.bin --self-calibration");
    assert_exit(result, 2);
    assert_contains(result.err, "only a language model", "--data");
}

static void every_task_calibrates_tunes_and_shows_examples(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"GPT2LMHeadModel", "text"},
                                           {"BertForMaskedLM", "text"},
                                           {"BertForSequenceClassification", "reviews"},
                                           {"BertForQuestionAnswering", "questions"}};
    write_toy_text("text");
    write_toy_reviews("reviews");
    write_toy_questions("questions");
    write_recipe("trellis, bits: 5");
    for (size_t i = 0; i < QT_COUNT(cases); i++) {
        write_toy_pretrained(cases[i][0], cases[i][0], "\"id2label\": {\"0\": \"bad\", \"1\": \"good\"}");
        const char *line = test_format("quantize %s --config r.yaml --data %s -o out.bin --force --json "
                                       "--calibration-tokens 1000 --report out.html",
                                       cases[i][0], cases[i][1]);
        double divergence = json_number_value(calibration_field(run_qtool_line(line), "kl"));
        assert_true(divergence > 0 && divergence < 0.02);
        assert_contains(read_bytes("out.html", NULL), "Sample outputs", "Where the bytes go",
                        "KL divergence");
        assert_exit(QTOOL_LINE("%s --finetune-updates 2", line), 0);
    }
}

static void a_collapse_is_called_out_with_the_layer_to_blame(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-epoch 10 --dropout 0"), 0);
    write_text("r.yaml",
               "rules: [{match: decoder.embed_tokens, encoding: pq, block_size: 32, centroids: 2},\n"
               "        {match: .*, encoding: int, bits: 8}]\n");
    run_result result = QTOOL_LINE(
        "quantize " DENSE " --config r.yaml --data data -o <b>&.bin --report out.html --allow-collapse");
    assert_exit(result, 0);
    assert_contains(result.err, "quality has collapsed", "most to blame: decoder.embed_tokens.weight");
    const char *page = read_bytes("out.html", NULL);
    assert_contains(page, "Quality has collapsed", "&#60;b&#62;&#38;.bin");
    assert_lacks(page, "<b>&");
    assert_lacks(page, "://");
    assert_lacks(QTOOL_LINE("quantize " DENSE " --preset int8 --data data -o fine.bin").err, "collapsed");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(data_keeps_every_coarse_encoding_nearer_the_dense_model),
        TEST(dead_inputs_and_ten_tokens_give_finite_weights_and_a_notice),
        TEST(a_language_model_writes_its_own_text_and_others_say_what_they_lack),
        TEST(every_task_calibrates_tunes_and_shows_examples),
        TEST(a_collapse_is_called_out_with_the_layer_to_blame),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
