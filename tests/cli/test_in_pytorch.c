// `collect` and `quantize` beside a script that stands in for Python. tests/peers/hf has the real one.
#include "base/path.h"
#include "convert/formats.h"
#include "tests/support/run.h"
#include "tests/support/weights.h"

#include <signal.h>
#include <sys/stat.h>

#define SAY(json) "echo 'qtool-event " json "'\n"
#define CHECKED "quantize", "model", "--preset=int4", "--no-calibration", "--data=text.txt", "-o", "out.bin"
#define FIGURES(kl)                 \
    SAY("{\"result\": {\"kl\": " kl \
        ", \"loss\": 2, \"dense_loss\": 1, \"predictions\": 9, \"held_out\": true}}")

static const char *const environment[] = {"QTOOL_PYTHON=./python", NULL};
static const run_options scripted = {.environment = environment};

static void write_inputs(const char *script) {
    if (!qt_path_exists("model")) {
        assert_ok(qt_make_folders("model", &test_error));
        QT_AUTO(qt_state_dict) dict = {0};
        assert_ok(qt_state_dict_add_f32(&dict, "mix.weight", QT_SHAPE(64, 64), normal_weights(64 * 64, 1),
                                        &test_error));
        assert_ok(
            qt_save_checkpoint(&dict, "model/model.safetensors", NULL, &(qt_write_options){0}, &test_error));
        write_text("model/config.json", "{\"model_type\": \"vit\"}");
        write_text("text.txt", "some words\n");
    }
    if (script) {
        write_text("python", test_format("#!/bin/sh\n%s", script));
        assert_int_equal(chmod("python", 0700), 0);
    }
}

static void without_python_the_message_says_what_to_install(void **state) {
    (void)state;
    write_inputs(NULL);
    run_result result =
        RUN_QTOOL_WITH(scripted, "quantize", "model", "--bits=8", "--data=text.txt", "-o", "out.bin");
    assert_exit(result, 1);
    assert_contains(result.err, "'vit'", "there is no ./python", "QTOOL_PYTHON");
    result =
        RUN_QTOOL_WITH(scripted, "quantize", "model", "--target-size=9", "--data=text.txt", "-o", "out.bin");
    assert_contains(result.err, "cannot be made to fit"); // found before Python is needed
    write_inputs(SAY("{\"absent\": \"No module named torch\"}"));
    result = RUN_QTOOL_WITH(scripted, "collect", "model", "--data=text.txt", "-o", "statistics.bin");
    assert_exit(result, 1);
    assert_contains(result.err, "No module named torch", "install");
    assert_int_equal(count_folder_entries("."), 3);
    result = RUN_QTOOL_WITH(scripted, CHECKED);
    assert_exit(result, 0);
    assert_contains(result.err, "PyTorch cannot check");
    assert_contains(result.out, "not compared");
}

static void its_figures_decide_on_a_collapse(void **state) {
    (void)state;
    static const char *const ruinous[] = {FIGURES("0.3"), FIGURES("null")};
    for (size_t i = 0; i < QT_COUNT(ruinous); i++) {
        write_inputs(ruinous[i]);
        assert_exit(RUN_QTOOL_WITH(scripted, CHECKED), 3);
        assert_false(qt_path_exists("out.bin"));
    }
    write_inputs("echo noise\n" SAY("{\"notice\": \"mind this\"}") FIGURES("0.125"));
    run_result result = RUN_QTOOL_WITH(scripted, CHECKED, "--report=out.html");
    assert_exit(result, 0);
    assert_contains(result.out, "0.125 bits", "held-out data (text.txt, in PyTorch)");
    assert_contains(result.err, "mind this");
}

static void a_worker_that_fails_or_is_stopped_leaves_nothing(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {SAY("{\"failure\": \"a.png: is no image\", \"status\": 2}"), "a.png: is no image"},
        {"echo 'qtool-event {'; printf 'last words' >&2; exit 1", "after: last words"},
        {"kill -9 $$", "memory ran out"},
    };
    for (size_t i = 0; i < QT_COUNT(cases); i++) {
        write_inputs(cases[i][0]);
        run_result result = RUN_QTOOL_WITH(scripted, CHECKED);
        assert_exit(result, 1);
        assert_contains(result.err, cases[i][1]);
    }
    write_inputs(SAY("{\"notice\": \"begun\"}") "exec sleep 100");
    test_process *process = START_QTOOL(scripted, CHECKED);
    await_output(process, "begun");
    send_signal(process, SIGINT);
    assert_contains(finish_process(process).err, "interrupted");
    assert_int_equal(count_folder_entries("."), 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(without_python_the_message_says_what_to_install),
        TEST(its_figures_decide_on_a_collapse),
        TEST(a_worker_that_fails_or_is_stopped_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
