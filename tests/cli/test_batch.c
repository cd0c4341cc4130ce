// convert --out-dir and --average.
#include "tests/support/run.h"
#include "tests/support/sketch.h"

#include <unistd.h>

static const char *output_of(run_result result, int status) {
    assert_exit(result, status);
    return result.out;
}

static void a_tree_is_mirrored_and_a_bad_file_costs_nothing(void **state) {
    (void)state;
    write_text("runs/a/best.pt", "");
    save_sketch("runs/b/best.pt", "x");
    save_sketch("runs/c/deep/best.pt", "y");
    save_sketch("runs/c/model.0001", "z");
    write_text("runs/c/train.log", "epoch 1");
    assert_int_equal(symlink("..", "runs/c/loop"), 0);
    run_result result = RUN_QTOOL("convert", "runs", "--out-dir", "runs/out", "--to", "safetensors", "--jobs",
                                  "3", "--keep-going", "--json");
    assert_contains(output_of(result, 1), "\"converted\": 3, \"skipped\": 0, \"failed\": 1",
                    "{\"status\": \"failed\", \"input\": \"runs/a/best.pt\"");
    assert_contains(result.err, "runs/a/best.pt: is empty");
    assert_exit(RUN_QTOOL("diff", "runs/b/best.pt", "runs/out/b/best.safetensors"), 0);
    assert_exit(RUN_QTOOL("diff", "runs/c/deep/best.pt", "runs/out/c/deep/best.safetensors"), 0);
    assert_true(qt_path_exists("runs/out/c/model.0001.safetensors"));
    assert_int_equal(count_folder_entries("runs/out"), 2);

    assert_contains(output_of(RUN_QTOOL("convert", "runs", "--out-dir", "runs/out", "--stop-on-error"), 1),
                    "0 converted", "3 not tried");
    save_sketch("runs/a/best.pt", "w");
    assert_contains(output_of(RUN_QTOOL("convert", "runs", "--out-dir", "runs/out", "--to", "safetensors",
                                        "--skip-existing"),
                              0),
                    "1 converted", "3 skipped");
    result = RUN_QTOOL("convert", "runs", "--out-dir", "runs/out", "--to", "safetensors");
    assert_contains(output_of(result, 1), "4 failed");
    assert_contains(result.err, "--skip-existing or --force");
}

static void named_files_keep_what_tells_them_apart(void **state) {
    (void)state;
    save_sketch("runs/a/best.pt", "module.x");
    save_sketch("runs/ab/best.pt", "y other");
    save_sketch("target.bin", "x");
    assert_contains(output_of(RUN_QTOOL("convert", "runs/ab/../ab/best.pt", temporary_path("runs/a/best.pt"),
                                        "./runs/a/best.pt", "--out-dir", "out", "--like", "target.bin"),
                              1),
                    "1 converted", "1 failed");
    assert_exit(RUN_QTOOL("diff", "out/a/best.bin", "target.bin"), 0);
}

static void collisions_and_bad_rules_are_refused_before_anything_is_written(void **state) {
    (void)state;
    save_sketch("in/a.pt", "x");
    save_sketch("in/b.pt", "x");
    assert_exit(RUN_QTOOL("convert", "in", "--out-dir", "out", "--rename", "nonesuch"), 2);
    assert_contains(RUN_QTOOL("convert", "in", "--out-dir", "in", "--to", "torch", "--force").err,
                    "both an input and an output");
    save_sketch("in/b.safetensors", "x");
    run_result result = RUN_QTOOL("convert", "in", "--out-dir", "out", "--force");
    assert_exit(result, 1);
    assert_contains(result.err, "in/b.pt and in/b.safetensors would collide at out/b.bin");
    assert_false(qt_path_exists("out"));
    assert_exit(RUN_QTOOL("convert", "in/a.pt", "in/b.pt", "-o", "x.bin"), 2);
}

static void nothing_beside_a_model_is_passed_over_in_silence(void **state) {
    (void)state;
    save_sketch("runs/best.pt", "x");
    save_sketch("runs/model-00001-of-00002.safetensors", "y");
    save_sketch("runs/hf/part.safetensors", "z");
    write_text("runs/hf/model.safetensors.index.json", "{\"weight_map\": {\"z\": \"part.safetensors\"}}");
    save_sketch("runs/hf/ema.pt", "z");
    save_sketch("runs/hf/checkpoint-5/model.safetensors", "z");
    run_result result = RUN_QTOOL("convert", "runs", "--out-dir", "out");
    assert_contains(output_of(result, 0), "3 converted", "out/best.bin", "out/hf.bin");
    assert_contains(result.err, "runs: has shards, but their index model.safetensors.index.json is missing",
                    "(2): runs/hf/checkpoint-5, runs/hf/ema.pt;");
    result = RUN_QTOOL("convert", "runs/hf", "runs/hf/checkpoint-5", "runs/hf/ema.pt", "--out-dir", "all");
    assert_contains(output_of(result, 0), "3 converted", "all/hf/checkpoint-5.bin");
    assert_lacks(result.err, "passed over");
}

static void save_step(const char *path, float weight, int64_t steps) {
    QT_AUTO(qt_state_dict) dict = {0};
    const int64_t counts[] = {steps, -steps, INT64_MAX};
    assert_ok(qt_state_dict_add_f32(&dict, "w", QT_SHAPE(1), &weight, &test_error));
    assert_ok(qt_state_dict_add_tie(&dict, "tied", "w", &test_error));
    assert_ok(qt_state_dict_add_dense(&dict, "counts", QT_SHAPE(3), QT_I64,
                                      qt_source_borrowed(counts, sizeof counts), &test_error));
    assert_ok(qt_state_dict_attach_copy(&dict, QT_TRAINING_PREFIX "state", "{}", 2, &test_error));
    assert_ok(qt_save_checkpoint(&dict, path, NULL, &(qt_write_options){0}, &test_error));
}

static void an_average_keeps_ties_and_rounds_integers_down(void **state) {
    (void)state;
    save_step("1.bin", 1, 1);
    save_step("2.bin", 2, 2);
    save_step("3.bin", 6, 4);
    assert_exit(RUN_QTOOL("convert", "1.bin", "2.bin", "3.bin", "--average", "-o", "mean.bin"), 0);
    QT_AUTO(qt_state_dict) mean = {0};
    QT_AUTO(qt_bytes) bytes = {0};
    float weight = 0;
    assert_ok(qt_open_checkpoint(&mean, "mean.bin", NULL, &test_error));
    assert_ok(qt_tensor_read_f32(mean.tensors.items[1], &weight, &test_error));
    assert_close(weight, 3, 0);
    assert_non_null(mean.tensors.items[1]->tied_to);
    assert_ok(qt_tensor_open_values(mean.tensors.items[2], &bytes, &test_error));
    const int64_t expected[] = {2, -3, INT64_MAX};
    assert_memory_equal(bytes.data, expected, sizeof expected);
    assert_int_equal(mean.attachments.count, 0);

    run_result result =
        RUN_QTOOL("convert", save_sketch("w.bin", "w:1"), "1.bin", "--average", "-o", "x.bin");
    assert_exit(result, 1);
    assert_contains(result.err, "w.bin: lacks tensor tied");
    assert_exit(RUN_QTOOL("convert", "1.bin", "--weights-only", "-o", "light.bin"), 0);
    assert_contains(RUN_QTOOL("inspect", "1.bin").out, "resuming");
    assert_lacks(RUN_QTOOL("inspect", "light.bin").out, "resuming");
}

static void the_example_script_resumes_and_reports_failures(void **state) {
    (void)state;
    save_sketch("runs/a/best.pt", "module.x");
    const char *environment[] = {test_format("QTOOL=%s", qtool_program()), NULL};
    run_options script = {.program = source_path("examples/convert-all.sh"), .environment = environment};
    assert_exit(RUN_QTOOL_WITH(script, "runs", "out"), 0);
    assert_exit(RUN_QTOOL("diff", "out/a/best.safetensors", save_sketch("plain.bin", "x")), 0);
    write_text("runs/b.pt", "");
    assert_contains(output_of(RUN_QTOOL_WITH(script, "runs", "out"), 1), "\"skipped\": 1, \"failed\": 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_tree_is_mirrored_and_a_bad_file_costs_nothing),
        TEST(named_files_keep_what_tells_them_apart),
        TEST(collisions_and_bad_rules_are_refused_before_anything_is_written),
        TEST(nothing_beside_a_model_is_passed_over_in_silence),
        TEST(an_average_keeps_ties_and_rounds_integers_down),
        TEST(the_example_script_resumes_and_reports_failures),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
