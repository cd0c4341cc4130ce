// Where the quality went: `quantize` ranks its tensors by cost, and forecasts other sizes.
#include "base/path.h"
#include "convert/formats.h"
#include "tests/support/toy_run.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DENSE "checkpoints/checkpoint_last.bin"
#define QUANTIZE(flags, ...)                                                                          \
    QTOOL_LINE("quantize " DENSE " --force --threads 1 --calibration-tokens 2000 --data data " flags, \
               ##__VA_ARGS__)
#define COARSE "decoder.layers.0.fc2.weight"

static double number(const json_t *object, const char *key) {
    assert_true(json_is_number(json_object_get(object, key)));
    return json_number_value(json_object_get(object, key));
}

static void train(void) {
    assert_exit(TRAIN_TOY("--max-epoch 10 --dropout 0"), 0);
    write_text("r.yaml", "rules: [{match: '" COARSE "', encoding: int, bits: 3},"
                         " {match: '.*(tokens|fc.|_proj)', encoding: int, bits: 8}]\n");
}

static const json_t *tensor_named(const json_t *result, const char *name) {
    const json_t *tensors = json_object_get(result, "tensors");
    for (size_t i = 0; i < json_array_size(tensors); i++)
        if (strcmp(json_string_value(json_object_get(json_array_get(tensors, i), "name")), name) == 0)
            return json_array_get(tensors, i);
    fail_msg("no tensor is named %s", name);
    return NULL;
}

static double stored_cost(const char *path, const char *name) {
    QT_AUTO(qt_state_dict) dict = {0};
    qt_error err;
    assert_int_equal(qt_open_checkpoint(&dict, path, NULL, &err), QT_OK);
    return qt_state_dict_find(&dict, name)->expected_kl;
}

static void the_coarse_tensor_is_ranked_first_and_the_file_keeps_every_cost(void **state) {
    (void)state;
    static const char *const ways[] = {"", "--no-calibration"};
    train();
    for (size_t way = 0; way < QT_COUNT(ways); way++) {
        const json_t *result = only_json_line(QUANTIZE("--config r.yaml -o out.bin --json %s", ways[way]));
        const json_t *costs = json_object_get(result, "costs");
        const json_t *ranking = json_object_get(costs, "ranking");
        assert_string_equal(json_string_value(json_array_get(ranking, 0)), COARSE);
        assert_true(json_array_size(ranking) > 12 && number(costs, "unmeasured") == 0);
        double previous = INFINITY;
        for (size_t i = 0; i < json_array_size(ranking); i++) {
            const char *name = json_string_value(json_array_get(ranking, i));
            double cost = number(tensor_named(result, name), "expected_kl");
            assert_true(cost <= previous);
            assert_close(stored_cost("out.bin", name), cost, cost / 100 + 1e-9);
            previous = cost;
        }
        double ratio = number(costs, "expected_kl") / number(json_object_get(result, "check"), "kl");
        assert_true(ratio > 0.5 && ratio < 2);
    }
    run_result shown = QUANTIZE("--config r.yaml -o out.bin --report out.html");
    assert_contains(shown.out, "what costs most", COARSE, "the other ");
    for (const char *line = shown.out; *line; line += strcspn(line, "\n") + 1)
        assert_true(strcspn(line, "\n") <= 80);
    assert_contains(read_bytes("out.html", NULL), "Where the quality went");
    assert_lacks(QUANTIZE("--config r.yaml -o out.bin -q").out, COARSE);
}

static void a_cost_lasts_as_long_as_its_codes(void **state) {
    (void)state;
    train();
    assert_exit(QUANTIZE("--config r.yaml -o out.bin"), 0);
    double cost = stored_cost("out.bin", COARSE);
    assert_true(cost > 0);
    assert_exit(QTOOL_LINE("convert out.bin -o copy.bin"), 0);
    assert_true(stored_cost("copy.bin", COARSE) == cost);
    assert_exit(QTOOL_LINE("quantize out.bin --config r.yaml --data data -o again.bin"), 0);
    assert_true(stored_cost("again.bin", COARSE) == cost);
    write_text("f16.yaml", "rules: [{match: '" COARSE "', encoding: f16}]\n");
    assert_exit(QTOOL_LINE("quantize out.bin --config f16.yaml -o plain.bin"), 0);
    assert_true(stored_cost("plain.bin", COARSE) == 0);
}

static void what_nothing_can_run_has_no_costs_and_no_sweep(void **state) {
    (void)state;
    QT_AUTO(qt_state_dict) dict = {0};
    qt_error err;
    float values[64 * 64];
    for (size_t i = 0; i < QT_COUNT(values); i++)
        values[i] = sinf((float)(i * i));
    assert_int_equal(qt_state_dict_add_f32(&dict, "fc.weight", QT_SHAPE(64, 64), values, &err), QT_OK);
    assert_int_equal(qt_save_checkpoint(&dict, "in.bin", NULL, &(qt_write_options){0}, &err), QT_OK);
    run_result result = QTOOL_LINE("quantize in.bin --preset int8 -o out.bin --report out.html");
    assert_contains(result.out, "does not run this model", "costs is unknown");
    assert_contains(read_bytes("out.html", NULL), "No cost was measured for 1 ");
    assert_true(stored_cost("out.bin", "fc.weight") == 0);
    result = QTOOL_LINE("quantize in.bin --sweep 8,12");
    assert_exit(result, 2);
    assert_contains(result.err, "no quality to show", "does not run this model");
}

static double least_size(void) {
    const char *refusal = QUANTIZE("--sweep 1kB,20").err;
    assert_contains(refusal, "1000 bytes", "the least is --target-size ");
    assert_lacks(refusal, "calibrating");
    return strtod(strstr(refusal, "--target-size ") + strlen("--target-size "), NULL);
}

static void too_little_memory_is_refused_with_the_least_that_does(void **state) {
    (void)state;
    train();
    run_result refused = QUANTIZE("--preset int8 -o out.bin --max-memory 1MB");
    assert_exit(refused, 2);
    assert_contains(refused.err, "of memory for", "allows 1.00 MB");
    assert_lacks(refused.err, "calibrating on");
    double least = strtod(strstr(refused.err, "give --max-memory ") + strlen("give --max-memory "), NULL);
    run_result done = QUANTIZE("--preset int8 -o out.bin --json --max-memory %.0fMB", least);
    assert_exit(done, 0);
    const json_t *estimate = json_object_get(only_json_line(done), "estimate");
    assert_true(number(estimate, "memory_bytes") <= least * 1e6);
    assert_true(number(estimate, "disk_bytes") > number(only_json_line(done), "file_bytes"));
}

static void a_sweep_forecasts_what_each_size_then_gives(void **state) {
    (void)state;
    train();
    double least = least_size();
    const char *sizes =
        test_format("%.0fB,%.0fB,%.0fB,%.0fB", least + 11000, least + 7000, least + 9000, least + 7000);
    run_result swept = QUANTIZE("--sweep %s --json --report sweep.html --measurements kept", sizes);
    assert_exit(swept, 0);
    assert_true(json_is_null(json_object_get(only_json_line(swept), "output")));
    const json_t *points = json_object_get(only_json_line(swept), "sweep");
    assert_int_equal(json_array_size(points), 3);
    for (size_t i = 0; i < 3; i++) {
        const json_t *point = json_array_get(points, i);
        assert_close(number(point, "budget_bytes"), least + 7000 + 2000 * (double)i, 0);
        run_result real = QUANTIZE("--target-size %.0f -o out.bin --json --measurements kept",
                                   number(point, "budget_bytes"));
        assert_contains(real.err, "reusing");
        // A toy's matrices are too small for their errors to average out. Over seeds, the forecast of the
        // largest size is 1.1 to 1.6 times too high, and each size has a third of the last one's KL or less.
        double kl = number(json_object_get(only_json_line(real), "check"), "kl");
        assert_close(log2(number(point, "kl") / kl), 0, 1);
        assert_close(number(point, "file_bytes"), number(only_json_line(real), "file_bytes"), 350);
    }
    const char *page = read_bytes("sweep.html", NULL);
    assert_contains(page, "<svg", "<circle class=measured", "forecast", "the original");
    assert_lacks(page, "nan");
    assert_contains(QUANTIZE("--sweep %s", sizes).out, "perplexity", "measured", "forecast",
                    "wrote no model");
}

static void a_sweep_refuses_what_it_would_ignore(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"--sweep 9,12 -o out.bin", "--output"},
        {"--sweep 9,12 --bits 9", "--bits"},
        {"--sweep 9,12 --dry-run", "--dry-run"},
        {"--sweep 9,12 --out-dir many", "--out-dir"},
        {"--sweep 9,12 --finetune-updates 2", "--finetune-updates"},
        {"--sweep 9,12 --config r.yaml", "the same file"},
        {"--sweep 9,12 --report " DENSE, "one of the inputs"},
        {"--sweep 9,many", "'many'"},
        {"--sweep 9,20000000", "20000000"},
        {"--sweep ,", "some sizes"},
        {"--sweep 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,1", "at most 16"},
    };
    train();
    for (size_t i = 0; i < QT_COUNT(cases); i++) {
        run_result result = QUANTIZE("%s", cases[i][0]);
        assert_exit(result, 2);
        assert_contains(result.err, cases[i][1]);
    }
    assert_false(qt_path_exists("out.bin"));
}

static void the_optimizer_is_no_part_of_the_original_size(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-update 1 --encoder-ffn-embed-dim 512"), 0);
    const char *text = QUANTIZE("--sweep 8,10").out;
    const char *row = strstr(text, "the original");
    assert_non_null(row);
    while (row[-1] != '\n')
        row--;
    assert_in_range((int)strtod(row, NULL), 32, 33);
    assert_contains(QUANTIZE("--preset int8 --dry-run").out, "such as an optimizer's state, are not counted");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_coarse_tensor_is_ranked_first_and_the_file_keeps_every_cost),
        TEST(a_cost_lasts_as_long_as_its_codes),
        TEST(what_nothing_can_run_has_no_costs_and_no_sweep),
        TEST(too_little_memory_is_refused_with_the_least_that_does),
        TEST(a_sweep_forecasts_what_each_size_then_gives),
        TEST(a_sweep_refuses_what_it_would_ignore),
        TEST(the_optimizer_is_no_part_of_the_original_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
