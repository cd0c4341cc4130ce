// include/qtool.h, through the shared library.
#include "base/buffer.h"
#include "base/path.h"
#include "include/qtool.h"
#include "tests/support/series.h"
#include "tests/support/toy_run.h"

#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static qtool_report report;

#define assert_done(call)   \
    if ((call) != QTOOL_OK) \
    fail_test("%s", report.message)

static void a_checkpoint_is_written_quantized_and_read(void **state) {
    (void)state;
    float values[256];
    for (int i = 0; i < 256; i++)
        values[i] = (float)(i % 17) / 8;
    qtool_checkpoint *checkpoint = NULL;
    assert_done(qtool_create(&checkpoint, &report));
    assert_done(qtool_put(checkpoint, "a.weight", "F32", (int64_t[]){4, 64}, 2, values, &report));
    assert_done(qtool_tie(checkpoint, "b.weight", "a.weight", &report));
    assert_done(qtool_write(checkpoint, "dense.bin", NULL, &report));
    assert_done(qtool_put(checkpoint, "a.weight", "I16", (int64_t[]){4, 64}, 2, values, &report));
    assert_done(qtool_write(checkpoint, "narrow.safetensors", NULL, &report));
    assert_exit(QTOOL_LINE("inspect narrow.safetensors --verify"), 0);
    qtool_close(checkpoint);
    assert_done(qtool_quantize("dense.bin", "small.bin", "{\"preset\": \"int8\"}", NULL, &report));

    assert_done(qtool_open("small.bin", NULL, &checkpoint, &report));
    qtool_tensor tensor;
    assert_done(qtool_describe(checkpoint, 1, &tensor, &report));
    assert_string_equal(tensor.tied_to, "a.weight");
    assert_string_equal(tensor.encoding, "int");
    float decoded[256];
    assert_done(qtool_read(checkpoint, tensor.name, decoded, tensor.bytes, &report));
    for (int i = 0; i < 256; i++)
        assert_close(decoded[i], values[i], 0.01);
    assert_int_equal(qtool_read_floats(checkpoint, "a.weight", decoded, 255, &report), QTOOL_USAGE);
    assert_contains(report.message, "256 elements, not 255");
    assert_int_equal(qtool_describe(checkpoint, 2, &tensor, NULL), QTOOL_USAGE);
    assert_int_equal(qtool_put(checkpoint, "c", "F32", (int64_t[]){-1}, 1, values, NULL), QTOOL_INPUT);
    qtool_close(checkpoint);
    assert_int_equal(qtool_open("absent.bin", NULL, &checkpoint, &report), QTOOL_IO);
    assert_null(checkpoint);
    assert_int_equal(qtool_open("small.bin", "{\"select\": 1}", &checkpoint, &report), QTOOL_USAGE);
}

typedef struct request {
    qtool_model *model;
    char *answers;
} request;

static void *translate(void *user) {
    request *own = user;
    for (int i = 0; i < 10; i++) {
        qtool_free(own->answers);
        qtool_generate(own->model, (const char *[]){"w1 w2 w3", "w4"}, 2, "{\"max_new_tokens\": 6}",
                       &own->answers, NULL);
    }
    return NULL;
}

static int always(void *user) {
    (void)user;
    return 1;
}

// A pool of three that happens to run them one after the other.
static int pool_calls;
static void serial_pool(void (*body)(void *), void *argument, unsigned threads, unsigned flags) {
    (void)threads, (void)flags;
    pool_calls++;
    for (int i = 0; i < 3; i++)
        body(argument);
}

static void a_matrix_multiplies_from_its_codes(void **state) {
    (void)state;
    enum { ROWS = 200, COLUMNS = 128, COUNT = 5 };
    static float weights[ROWS * COLUMNS];
    for (int i = 0; i < ROWS * COLUMNS; i++)
        weights[i] = (float)(i * 37 % 101 - 50) / 50;
    qtool_checkpoint *checkpoint = NULL;
    assert_done(qtool_create(&checkpoint, &report));
    assert_done(qtool_put(checkpoint, "a.weight", "F32", (int64_t[]){ROWS, COLUMNS}, 2, weights, &report));
    assert_done(qtool_write(checkpoint, "dense.bin", NULL, &report));
    qtool_close(checkpoint);
    assert_done(qtool_quantize("dense.bin", "small.bin", "{\"preset\": \"int8\"}", NULL, &report));
    assert_done(qtool_open("small.bin", NULL, &checkpoint, &report));
    assert_done(qtool_read_floats(checkpoint, "a.weight", weights, QT_COUNT(weights), &report));
    qtool_matrix *matrix = NULL;
    assert_int_equal(qtool_load_matrix(checkpoint, "a.weight", 1, 16, NULL, &matrix, NULL),
                     QTOOL_UNSUPPORTED);
    assert_done(qtool_load_matrix(checkpoint, "a.weight", 0, 16, serial_pool, &matrix, &report));
    qtool_close(checkpoint);
    assert_true(qtool_matrix_bytes(matrix) < sizeof weights / 3);

    float x[COUNT * COLUMNS];
    float y[COUNT * ROWS];
    const int64_t ids[COUNT] = {199, 0, 7, 7, 64};
    assert_done(qtool_look_up(matrix, ids, COUNT, x, 2));
    assert_done(qtool_multiply(matrix, x, COUNT, weights, y, 2));
    assert_true(pool_calls > 0);
    for (int i = 0; i < COUNT * ROWS; i++) {
        double sum = weights[i % ROWS];
        for (int column = 0; column < COLUMNS; column++)
            sum += weights[ids[i / ROWS] * COLUMNS + column] * weights[i % ROWS * COLUMNS + column];
        assert_close(y[i], sum, 0.05);
    }
    assert_int_equal(qtool_look_up(matrix, (int64_t[]){ROWS}, 1, x, 1), QTOOL_INPUT);
    qtool_close_matrix(matrix);
}

static void options_are_the_commands_but_a_recipe_starts_no_training(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-update 2 --save-dir run"), 0);
    const char *dense = "run/checkpoint_last.bin";
    write_text("r.yaml",
               "rules: [{match: .*fc1.weight, encoding: int, bits: 8}]\ntrain: {finetune-updates: 1}");
    assert_contains(QTOOL_LINE("quantize %s --config r.yaml -o a.bin", dense).err, "nothing to fine-tune on");
    assert_done(
        qtool_quantize(dense, "a.bin", "{\"config\": \"r.yaml\", \"report\": \"a.html\"}", NULL, &report));
    assert_contains(read_bytes("a.html", NULL), "Where the bytes go");
    assert_int_equal(qtool_quantize(dense, "b.bin", "{\"bits\": 4, \"target_size\": \"2MB\"}", NULL, &report),
                     QTOOL_USAGE);
    assert_string_equal(report.message, "the options bits and target_size each give a budget; keep one");
    assert_int_equal(qtool_quantize(dense, "b.bin", "{\"bits\": 4, \"json\": true}", NULL, &report),
                     QTOOL_USAGE);
    assert_contains(report.message, "unknown option json");
    write_text("r.yaml",
               "rules: [{match: .*fc1.weight, encoding: int, bits: 8}]\ntrain: {distributed-world-size: 2}");
    assert_int_equal(qtool_quantize(dense, "b.bin",
                                    "{\"config\": \"r.yaml\", \"finetune_updates\": 1, \"data\": \"data\"}",
                                    NULL, &report),
                     QTOOL_USAGE);
    assert_contains(report.message, "needs the qtool command");
}

static void a_collapse_has_its_own_status(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-epoch 10 --dropout 0 --save-dir run"), 0);
    write_text("r.yaml", "rules: [{match: .*, encoding: pq, block_size: 16, centroids: 2}]");
    const char *dense = "run/checkpoint_last.bin";
    char *summary = NULL;
    assert_int_equal(qtool_quantize(dense, "small.bin", "{\"config\": \"r.yaml\"}", &summary, &report),
                     QTOOL_COLLAPSED);
    assert_contains(report.message, "small.bin", "KL divergence");
    assert_null(summary);
    write_text("recipe", read_bytes("r.yaml", NULL));
    assert_int_equal(
        qtool_quantize(dense, "recipe", "{\"config\": \"recipe\", \"force\": true}", NULL, &report),
        QTOOL_USAGE);
    assert_done(qtool_quantize(dense, "small.bin", "{\"config\": \"r.yaml\", \"allow_collapse\": true}",
                               &summary, &report));
    assert_contains(summary, "\"check\":{", "\"kl\":", "\"collapsed\":true");
    qtool_free(summary);
}

static void threads_share_a_quantized_model(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-update 40 --save-dir run"), 0);
    assert_done(
        qtool_quantize("run/checkpoint_last.bin", "small.bin", "{\"preset\": \"int4\"}", NULL, &report));
    request alone = {0};
    assert_done(qtool_load_model("small.bin", "{\"threads\": 1}", &alone.model, &report));
    translate(&alone);
    const json_t *expected =
        only_json_line(QTOOL_LINE("generate small.bin --prompt w4 --max-new-tokens 6 --json"));
    assert_contains(alone.answers, test_format("\"line\":2,\"text\":\"%s\"",
                                               json_string_value(json_object_get(expected, "text"))));
    request requests[4];
    pthread_t threads[QT_COUNT(requests)];
    for (size_t i = 0; i < QT_COUNT(threads); i++) {
        requests[i] = (request){alone.model, NULL};
        assert_int_equal(pthread_create(&threads[i], NULL, translate, &requests[i]), 0);
    }
    for (size_t i = 0; i < QT_COUNT(threads); i++) {
        pthread_join(threads[i], NULL);
        assert_string_equal(requests[i].answers, alone.answers);
        qtool_free(requests[i].answers);
    }
    qtool_free(alone.answers);
    assert_int_equal(qtool_generate(alone.model, (const char *[]){"w1"}, 1, NULL, &alone.answers,
                                    &(qtool_report){.should_stop = always}),
                     QTOOL_INTERRUPTED);
    qtool_close_model(alone.model);
}

static void *translate_often(void *user) {
    for (int i = 0; i < 5; i++)
        translate(user);
    return NULL;
}

static void a_forked_child_uses_the_model_that_its_parent_is_using(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-update 2 --encoder-ffn-embed-dim 2048 --save-dir run"), 0);
    request own = {0};
    assert_done(qtool_load_model("run/checkpoint_last.bin", "{\"threads\": 2}", &own.model, &report));
    translate(&own);
    request other = {own.model, NULL};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, translate_often, &other), 0);
    pid_t child = fork();
    if (child == 0) {
        alarm(120);
        request again = {own.model, NULL};
        translate(&again);
        _exit(strcmp(again.answers, own.answers) != 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    pthread_join(thread, NULL);
    qtool_close_model(own.model);
    qtool_free(own.answers);
    qtool_free(other.answers);
    assert_int_equal(status, 0);
}

static void keep_notice(void *user, const char *notice) {
    *(const char **)user = test_format("%s", notice);
}

static void a_series_is_predicted_from_rows_in_memory(void **state) {
    (void)state;
    write_text("series.csv", series_text(60));
    assert_exit(QTOOL_LINE("train series.csv --arch lstm --hidden-size 6 --max-update 2 --save-dir run"), 0);
    qtool_model *model = NULL;
    char *answers = NULL;
    assert_done(qtool_load_model("run/checkpoint_last.bin", NULL, &model, &report));
    assert_done(qtool_predict(
        model, "[{\"sequence\": \"s\", \"a\": 0.5, \"b\": 1}, {\"sequence\": \"s\", \"a\": 1.5, \"b\": 0}]",
        NULL, &answers, &report));
    const json_t *expected =
        only_json_line(QTOOL_LINE("predict run/checkpoint_last.bin %s --json",
                                  write_text("s.csv", "sequence,a,b\ns,0.5,1\ns,1.5,0\n")));
    assert_contains(
        answers, "\"sequence\":\"s\"",
        test_format("\"up\":%.5s",
                    test_format("%.9f", number_in(json_object_get(expected, "probabilities"), "up"))));
    char *from_file = NULL;
    assert_done(qtool_predict_file(model, "s.csv", NULL, &from_file, &report));
    assert_string_equal(from_file, answers);
    qtool_free(from_file);
    qtool_free(answers);
    assert_int_not_equal(qtool_predict_file(model, "absent.csv", NULL, &answers, &report), QTOOL_OK);
    assert_contains(report.message, "absent.csv");
    assert_int_equal(qtool_predict(model, "[1]", NULL, &answers, &report), QTOOL_USAGE);

    const char *notice = "";
    qtool_report listening = {.on_notice = keep_notice, .user = (void *)&notice};
    assert_done(qtool_predict(model,
                              "[{\"sequence\": \"s\", \"time\": 2, \"a\": 1.5, \"b\": 0},"
                              " {\"sequence\": \"s\", \"time\": 1, \"a\": 0.5, \"b\": 1}]",
                              NULL, &answers, &listening));
    assert_true(qt_starts_with(notice, "the rows: "));
    assert_contains(notice, "order", "'time'");
    qtool_free(answers);
    assert_int_equal(qtool_predict(model, "[{\"sequence\": \"s\", \"a\": 1}]", NULL, &answers, &report),
                     QTOOL_INPUT);
    assert_true(qt_starts_with(report.message, "the rows: "));
    qtool_close_model(model);
}

static float first_weight(const char *path, const char *options, const char *copy) {
    qtool_checkpoint *checkpoint = NULL;
    float weights[16];
    assert_done(qtool_open(path, options, &checkpoint, &report));
    assert_done(qtool_read_floats(checkpoint, "lstm.weight_ih_l0", weights, QT_COUNT(weights), &report));
    assert_done(qtool_write(checkpoint, copy, "{\"force\": true}", &report));
    qtool_close(checkpoint);
    return weights[1];
}

static void a_series_model_is_read_in_the_tables_units_and_copied_whole(void **state) {
    (void)state;
    write_text("series.csv", series_text(8));
    assert_exit(QTOOL_LINE("train series.csv --arch lstm --hidden-size 2 --max-update 2 --save-dir run"), 0);
    float stored = first_weight("run/checkpoint_last.bin", "{\"keep_standardization\": true}", "kept.pt");
    float read = first_weight("run/checkpoint_last.bin", NULL, "copy.bin");
    assert_close(stored / read, 90, 25); // the deviation of the second feature
    assert_close(first_weight("kept.pt", NULL, "again.pt"), stored, 0);
    assert_same_weights("run/checkpoint_last.bin", "copy.bin");
    assert_contains(QTOOL_LINE("train series.csv --restore-file copy.bin --max-update 3 --no-save").err,
                    "resum");
}

static void *predict_new_words(void *user) {
    request *own = user;
    QT_AUTO(qt_buffer) rows = {0};
    for (int i = 0; i < 2000; i++)
        qt_buffer_format(&rows, "%s{\"text\": \"a%d b%d\"}", i ? "," : "[", i, i);
    qt_buffer_append_text(&rows, "]");
    qtool_predict(own->model, qt_buffer_text(&rows), NULL, &own->answers, NULL);
    return NULL;
}

static void threads_share_a_frozen_character_cnn(void **state) {
    (void)state;
    assert_exit(
        QTOOL_LINE("train %s --arch bilstm --freeze-char-cnn --hidden-size 4 --lstm-layers 1 --embed-dim 0 "
                   "--char-dim 4 --char-filters 2:8 --char-output-dim 8 --head-dims 4 --max-update 2",
                   write_text("texts.tsv", sentences_text(40))),
        0);
    qtool_model *model = NULL;
    assert_done(qtool_load_model("checkpoints/checkpoint_last.bin", "{\"threads\": 1}", &model, &report));
    request requests[] = {{.model = model}, {.model = model}};
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, predict_new_words, &requests[1]), 0);
    predict_new_words(&requests[0]);
    pthread_join(other, NULL);
    qtool_close_model(model);
    assert_true(requests[0].answers && requests[1].answers);
    assert_true(strcmp(requests[0].answers, requests[1].answers) == 0);
    qtool_free(requests[0].answers);
    qtool_free(requests[1].answers);
}

typedef struct watched {
    int records, failures, stop;
    bool stops_at_progress;
} watched;

static void count_record(void *user, const char *record) {
    ((watched *)user)->records += record[0] == '{';
}

static void count_failure(void *user, qtool_status status, const char *message) {
    ((watched *)user)->failures += status == QTOOL_IO && strstr(message, "absent.bin");
}

static void stop_if_asked(void *user, const char *task, int64_t done, int64_t total, const char *unit) {
    watched *seen = user;
    (void)unit;
    seen->stop = seen->stops_at_progress && strcmp(task, "training") == 0 && done < total;
}

static void verbs_give_their_records_and_can_be_watched(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-update 2 --save-dir run"), 0);
    const char *paths[] = {"run/checkpoint_last.bin", "half.bin", "absent.bin"};
    char *records = NULL;
    assert_done(qtool_run("convert", paths, 1, "half.bin", "{\"dtype\": \"f16\"}", NULL, &report));
    assert_int_equal(qtool_run("diff", paths, 2, NULL, NULL, &records, &report), QTOOL_CHECK_SAID_NO);
    assert_contains(records, "[{\"same\":false");
    qtool_free(records);
    assert_int_equal(qtool_run("diff", paths, 2, "out.bin", NULL, &records, &report), QTOOL_USAGE);
    assert_null(records);
    assert_int_equal(qtool_run("selftest", NULL, 0, NULL, NULL, NULL, &report), QTOOL_USAGE);
    assert_contains(report.message, "choose among inspect, diff");

    watched seen = {0};
    qtool_watch(&(qtool_watcher){stop_if_asked, NULL, count_record, count_failure, &seen, &seen.stop});
    assert_int_equal(qtool_run("inspect", paths, 3, NULL, "{\"jobs\": 2}", &records, &report),
                     QTOOL_SOME_FAILED);
    assert_contains(report.message, "absent.bin");
    assert_contains(records, "half.bin", "\"error\":");
    assert_true(seen.records == 3 && seen.failures == 1);
    qtool_free(records);
    seen.stops_at_progress = true;
    assert_int_equal(qtool_run("train", (const char *[]){"data"}, 1, NULL,
                               "{\"save_dir\": \"run\", \"max_update\": 2000}", NULL, &report),
                     QTOOL_INTERRUPTED);
    qtool_watch(NULL);
    assert_done(qtool_run("inspect", paths, 1, NULL, "{\"verify\": true}", NULL, &report));
}

static void a_copied_description_outlives_its_source(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-update 2 --save-dir run"), 0);
    qtool_checkpoint *source = NULL;
    qtool_checkpoint *copy = NULL;
    assert_done(qtool_open("run/checkpoint_last.bin", NULL, &source, &report));
    assert_done(qtool_open("run/checkpoint_last.bin", NULL, &copy, &report));
    assert_done(qtool_copy_description(copy, source, &report));
    qtool_close(source);
    assert_done(qtool_write(copy, "copy.bin", NULL, &report));
    qtool_close(copy);
    assert_exit(QTOOL_LINE("generate copy.bin --prompt w4 --max-new-tokens 2"), 0);
    assert_null(strstr(QTOOL_LINE("inspect copy.bin --json").out, "training/"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_checkpoint_is_written_quantized_and_read),
        TEST(a_matrix_multiplies_from_its_codes),
        TEST(options_are_the_commands_but_a_recipe_starts_no_training),
        TEST(verbs_give_their_records_and_can_be_watched),
        TEST(a_copied_description_outlives_its_source),
        TEST(a_collapse_has_its_own_status),
        TEST(threads_share_a_quantized_model),
        TEST(a_forked_child_uses_the_model_that_its_parent_is_using),
        TEST(a_series_is_predicted_from_rows_in_memory),
        TEST(a_series_model_is_read_in_the_tables_units_and_copied_whole),
        TEST(threads_share_a_frozen_character_cnn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
