// Calibration with little memory, and a run that is stopped again and again.
#include "base/deflate.h"
#include "base/path.h"
#include "convert/formats.h"
#include "jobs/quantize.h"
#include "quantize/calibration/calibration.h"
#include "quantize/calibration/hessian.h"
#include "tests/support/toy_zoo.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct listener {
    const qt_state_dict *dict;
    bool visited[256];
    uint32_t crc;
    double drift;
} listener;

static qt_status listen(void *user, size_t tensor, const qt_encoding *encoding,
                        const qt_layer_statistics *statistics, qt_error *err) {
    (void)err;
    listener *l = user;
    qt_matrix_size size = qt_encoding_matrix(encoding, &l->dict->tensors.items[tensor]->shape);
    l->visited[tensor] = true;
    if (!statistics)
        return QT_OK;
    l->crc = qt_crc32(l->crc, statistics->row_weights, (size_t)size.rows * sizeof(float));
    for (int64_t i = 0; i < size.columns; i++)
        l->crc = qt_crc32(l->crc, statistics->hessian + i * size.columns, (size_t)(i + 1) * sizeof(float));
    int64_t count = (statistics->drift_of_inputs ? size.columns : size.rows) * size.columns;
    for (int64_t i = 0; statistics->drift[0] && i < count; i++)
        l->drift += fabsf(statistics->drift[0][i]);
    return QT_OK;
}

static qt_status recall(void *user, size_t tensor, bool *found, qt_error *err) {
    (void)err;
    *found = ((const listener *)user)->visited[tensor];
    return QT_OK;
}

static listener statistics_within(size_t memory, const char *data) {
    QT_AUTO(qt_backend) backend = {0};
    QT_AUTO(qt_state_dict) dense = {0};
    QT_AUTO(qt_state_dict) coded = {0};
    QT_AUTO(qt_model) model = {0};
    QT_AUTO(qt_samples) samples = {0};
    QT_AUTO(qt_spool) spool = {0};
    QT_AUTO(qt_calibration) calibration = {0};
    assert_ok(qt_backend_open(&backend, 1, &test_error));
    assert_ok(qt_open_checkpoint(&dense, "run/checkpoint_last.bin", &(qt_open_options){0}, &test_error));
    assert_ok(qt_open_checkpoint(&coded, "coded.bin", &(qt_open_options){0}, &test_error));
    assert_ok(qt_model_bind(&model, &dense, &backend, &test_error));
    qt_task_options task = {0};
    if (strcmp(data, "reviews") == 0) // as pairs of texts
        task = (qt_task_options){.text_columns = {"text", "label"}};
    assert_ok(qt_samples_load(&samples, data, &model, &(qt_sample_order){2048, .task = &task}, &test_error));
    assert_ok(qt_spool_open(&spool, "out.bin", &(qt_spool_options){.keep_after = INFINITY}, &test_error));
    const qt_quantizer quantizer = {&backend, .memory = memory, .folder = "."};
    assert_ok(qt_calibration_open(&calibration, &dense, &samples, &quantizer, &spool, &test_error));
    listener heard = {.dict = &dense};
    const qt_encoding *wanted[QT_COUNT(heard.visited)] = {0};
    assert_true(dense.tensors.count <= QT_COUNT(wanted));
    for (size_t i = 0; i < dense.tensors.count; i++)
        if (!qt_is_dense(&coded.tensors.items[i]->encoding) && !coded.tensors.items[i]->tied_to)
            wanted[i] = &coded.tensors.items[i]->encoding;
    qt_layer_visitor visitor = {wanted, dense.tensors.count, listen, recall, &heard, &spool,
                                &dense, .task = "listening"};
    assert_ok(qt_calibration_walk(&calibration, &coded, &visitor, &test_error));
    return heard;
}

// With no room, a probe runs each step twice, every weight is read anew, and activations lie on disk.
static void statistics_do_not_depend_on_the_memory(void **state) {
    (void)state;
    int tried = 0;
    write_text("int.yaml", "rules:\n- {role: matrix, encoding: int, bits: 4}\n");
    for (const toy_architecture *toy = write_toy_zoo(); toy->name; toy++) {
        if (!strstr(" transformer gpt2 gemma2 mixtral bert t5 awd_lstm ", test_format(" %s ", toy->name)))
            continue;
        const char *data = toy->command + strlen("train ");
        data = test_format("%.*s", (int)strcspn(data, " "), data);
        assert_exit(QTOOL_LINE("%s --max-update 1 --save-dir %s", toy->command, toy->name), 0);
        remove("run");
        assert_int_equal(symlink(toy->name, "run"), 0);
        assert_exit(QTOOL_LINE("quantize run/checkpoint_last.bin --config int.yaml --no-calibration "
                               "--allow-collapse --force -o coded.bin"),
                    0);
        listener tight = statistics_within(0, data);
        listener roomy = statistics_within(QT_USUAL_MEMORY, data);
        assert_true(tight.crc != 0 && tight.drift > 0);
        assert_int_equal(tight.crc, roomy.crc);
        assert_close(tight.drift, roomy.drift, 0);
        tried++;
    }
    assert_int_equal(tried, 7);
}

static bool has_run_out(void *user) {
    return --*(int *)user < 0;
}

static qt_status quantize_to(const char *output, int *polls) {
    QT_AUTO(qt_recipe) recipe = {.name = "the budget"};
    QT_AUTO(qt_quantize_result) result = {0};
    const qt_reporter reporter = {polls, .stop_requested = has_run_out};
    qt_quantize_options options = {&recipe,
                                   .input = "checkpoints/checkpoint_last.bin",
                                   .output = output,
                                   .bits_per_weight = 12,
                                   .calibration = {.tokens = 3000},
                                   .allow_collapse = true,
                                   .compute.threads = 1,
                                   .reporter = &reporter};
    return qt_quantize(&options, &result, &test_error);
}

// Each run may do a small part of the whole, so it only ends if no phase starts again from its beginning.
static void a_run_that_is_stopped_often_ends_with_the_same_file(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-update 20 --encoder-layers 3 --decoder-layers 3"), 0);
    int left = INT32_MAX;
    assert_ok(quantize_to("straight.bin", &left));
    int polls = INT32_MAX - left;
    int stops = 0;
    int bookmarks = 0;
    qt_status status = QT_ERR_INTERRUPTED;
    for (; status == QT_ERR_INTERRUPTED && stops < 40; stops++) {
        left = polls * 2 / 5;
        status = quantize_to("broken.bin", &left);
        bookmarks += qt_path_exists("broken.bin.qtool-resume.0");
    }
    assert_ok(status);
    assert_true(stops > 2 && bookmarks > 0);
    assert_exit(QTOOL_LINE("diff --exact straight.bin broken.bin"), 0);
    assert_false(qt_path_exists("broken.bin.qtool-resume") || qt_path_exists("broken.bin.qtool-resume.0"));
}

static qt_status count_update(void *user, const qt_train_event *event, qt_error *err) {
    (void)err;
    *(int *)user -= event->kind == QT_EVENT_UPDATE;
    return QT_OK;
}

static bool has_none_left(void *user) {
    return *(const int *)user <= 0;
}

static qt_status tune_to(const char *output, int *updates) {
    QT_AUTO(qt_recipe) recipe = {0};
    QT_AUTO(qt_quantize_result) result = {0};
    const qt_reporter reporter = {updates, .stop_requested = has_none_left};
    qt_tuning_options tuning = {"data", 24, .distillation = -1, .task.batch_size = 24,
                                .training = qt_train_defaults()};
    tuning.training.log_interval = 1;
    tuning.training.on_event = count_update;
    tuning.training.user = updates;
    tuning.training.reporter = &reporter;
    assert_ok(qt_recipe_read(&recipe, "two.yaml", NULL, &test_error));
    qt_quantize_options options = {&recipe,
                                   .input = "checkpoints/checkpoint_last.bin",
                                   .output = output,
                                   .calibration = {.data = "data", .tokens = 1000},
                                   .tuning = &tuning,
                                   .allow_collapse = true,
                                   .compute.threads = 1,
                                   .reporter = &reporter};
    return qt_quantize(&options, &result, &test_error);
}

static void fine_tuning_goes_on_within_a_stage(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-update 20"), 0);
    write_text("two.yaml", "rules:\n- {match: '.*fc1', encoding: pq, block_size: 4, centroids: 16}\n"
                           "- {match: '.*fc2', encoding: int, bits: 3, stage: 2}\n");
    assert_ok(tune_to("straight.bin", &(int){INT32_MAX}));
    int runs = 1;
    while (tune_to("broken.bin", &(int){5}) == QT_ERR_INTERRUPTED && runs < 10)
        runs++;
    assert_in_range(runs, 5, 6);
    assert_exit(QTOOL_LINE("diff --exact straight.bin broken.bin"), 0);
    assert_false(qt_path_exists("broken.bin.qtool-resume.stage"));
}

static void a_hessian_is_right_in_either_arithmetic(void **state) {
    (void)state;
    enum { ROWS = 70, WIDTH = 2101 }; // more than one band
    QT_AUTO(qt_backend) backend = {0};
    assert_ok(qt_backend_open(&backend, 2, &test_error));
    float *x = test_alloc((size_t)ROWS * WIDTH, sizeof *x);
    for (int i = 0; i < ROWS * WIDTH; i++)
        x[i] = sinf((float)i * (float)(i % 97)) * exp2f((float)(i % WIDTH % 61) - 30);
    for (int fixed_point = 0; fixed_point < 2; fixed_point++) {
        float *sums = test_alloc((size_t)WIDTH * WIDTH, sizeof *sums);
        backend.fixed_point = fixed_point;
        qt_add_outer_products(&backend, x, ROWS, WIDTH, sums);
        for (int i = 0; i < WIDTH; i++)
            for (int j = i; j >= 0; j -= 1 + (i - j) / 4) {
                double exact = 0;
                for (int row = 0; row < ROWS; row++)
                    exact += (double)x[row * WIDTH + i] * x[row * WIDTH + j];
                double unit = sqrt((double)sums[i * WIDTH + i] * sums[j * WIDTH + j]);
                assert_true(fabs(sums[i * WIDTH + j] - exact) <= (fixed_point ? 2e-4 : 2e-6) * unit);
            }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(statistics_do_not_depend_on_the_memory),
        TEST(a_run_that_is_stopped_often_ends_with_the_same_file),
        TEST(fine_tuning_goes_on_within_a_stage),
        TEST(a_hessian_is_right_in_either_arithmetic),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
