// `quantize` to a size: the budget, its recipe, and fine-tuning in rounds.
#include "base/path.h"
#include "tests/support/toy_run.h"

#include <stdlib.h>
#include <string.h>

#define DENSE "checkpoints/checkpoint_last.bin"
#define QUANTIZE(flags, ...)                                                                    \
    QTOOL_LINE("quantize " DENSE                                                                \
               " --force --json --threads 1 --allow-collapse --calibration-tokens 2000 " flags, \
               ##__VA_ARGS__)

enum { SLACK = 350 }; // for the checksums, which the budget cannot foresee, and the last step of a rate

static size_t size_of(const char *path) {
    size_t size = 0;
    read_bytes(path, &size);
    return size;
}

static double divergence(run_result result) {
    return json_number_value(json_object_get(json_object_get(only_json_line(result), "calibration"), "kl"));
}

static double loss_of(const char *checkpoint) {
    return last_number(QTOOL_LINE("eval %s data --json --no-bleu", checkpoint), NULL, "loss");
}

static int least_size(void) {
    run_result refused = QUANTIZE("--target-size 1kB --data data -o out.bin");
    assert_exit(refused, 1);
    assert_contains(refused.err, DENSE, "1000 bytes", "the least is --target-size ");
    assert_lacks(refused.err, "calibrating");
    return (int)strtol(strstr(refused.err, "--target-size ") + strlen("--target-size "), NULL, 10);
}

static void the_file_lands_just_below_any_budget_from_the_least_on(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-epoch 6"), 0);
    int least = least_size();
    assert_false(qt_path_exists("out.bin"));
    assert_exit(QUANTIZE("--target-size %d -o out.bin", least - 1), 1);
    double previous = 1e9;
    for (int size = least; size < least + 12000; size += 3777) {
        double found = divergence(QUANTIZE("--target-size %d --data data -o out.bin", size));
        assert_in_range(size_of("out.bin"), size - SLACK, size);
        assert_true(found < previous);
        previous = found;
    }
    assert_exit(QTOOL_LINE("diff --keys-only " DENSE " out.bin"), 0);
    double bits = last_number(QUANTIZE("--bits 10 -o out.bin"), NULL, "bits_per_weight");
    assert_true(bits > 9.8 && bits <= 10);
}

static void the_written_recipe_makes_the_same_file(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-epoch 2"), 0);
    write_text("some.yaml",
               "rules: [{match: .*fc1, encoding: int, bits: 4}, {match: .*fc2, encoding: keep}]\n");
    assert_exit(QUANTIZE("--config some.yaml --bits 14 --data data -o a.bin --write-recipe all.yaml"), 0);
    assert_contains(read_bytes("all.yaml", NULL), "fc1\\.weight'\n    encoding: int\n    bits: 4",
                    "encoding: trellis");
    assert_exit(QUANTIZE("--config all.yaml --data data -o b.bin"), 0);
    assert_exit(QTOOL_LINE("diff a.bin b.bin"), 0);
    assert_exit(QTOOL_LINE("convert a.bin -o a.bin --no-history --force"), 0);
    assert_exit(QTOOL_LINE("convert b.bin -o b.bin --no-history --force"), 0);
    assert_int_equal(size_of("a.bin"), size_of("b.bin"));
}

static void kept_measurements_serve_another_size_and_no_other_data(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-epoch 2"), 0);
    assert_exit(QUANTIZE("--bits 9 --data data -o fresh.bin"), 0);
    write_text("some.yaml", "rules: [{match: .*fc1, encoding: int}]\n");
    static const char *const first_runs[] = {"--bits 11 --config some.yaml", "--bits 11"};
    for (size_t i = 0; i < QT_COUNT(first_runs); i++) {
        assert_exit(QUANTIZE("%s --data data -o other.bin --measurements kept", first_runs[i]), 0);
        assert_contains(QUANTIZE("--bits 9 --data data -o reused.bin --measurements kept").err, "reusing");
        assert_exit(QTOOL_LINE("diff fresh.bin reused.bin"), 0);
    }
    assert_contains(QUANTIZE("--bits 9 --data data -o a.bin --measurements kept --seed 2").err,
                    "kept: holds no");
    assert_exit(QUANTIZE("--bits 9 --data data -o a.bin --measurements fresh.bin"), 1);
    assert_exit(QTOOL_LINE("diff fresh.bin reused.bin"), 0);
    assert_exit(QUANTIZE("--bits 9 -o a.bin --measurements kept"), 1);
    assert_exit(QUANTIZE("--bits 9 -o a.bin --measurements kept --no-calibration"), 2);
}

static void tuning_improves_on_the_same_budget_with_or_without_labels(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-epoch 10 --dropout 0"), 0);
    int size = least_size() + 1200;
    double untuned = divergence(QUANTIZE("--target-size %d --data data -o untuned.bin", size));
    static const char *const ways[] = {"--finetune-rounds 1 --distill 1", "--distill 0",
                                       "--quant-noise-pq 0.1",
                                       "--quant-noise-pq 0.3 --quant-noise-kind imitate"};
    for (size_t i = 0; i < QT_COUNT(ways); i++) {
        run_result result =
            QUANTIZE("--target-size %d --data data -o tuned.bin --finetune-epochs 5 --batch-size 16 "
                     "--lr 0.005 %s",
                     size, ways[i]);
        assert_exit(result, 0);
        assert_in_range(size_of("tuned.bin"), size - SLACK, size);
        assert_true(loss_of("tuned.bin") < 0.9 * loss_of("untuned.bin"));
        const json_t *lines = json_lines(result);
        const json_t *calibration =
            json_object_get(json_array_get(lines, json_array_size(lines) - 1), "calibration");
        // Labels may lead away from the dense model, which is far from trained.
        if (strstr(ways[i], "--distill 1"))
            assert_true(json_number_value(json_object_get(calibration, "kl")) < 0.75 * untuned);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_file_lands_just_below_any_budget_from_the_least_on),
        TEST(the_written_recipe_makes_the_same_file),
        TEST(kept_measurements_serve_another_size_and_no_other_data),
        TEST(tuning_improves_on_the_same_budget_with_or_without_labels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
