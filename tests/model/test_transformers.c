// Each family against what transformers computed: tests/model/fixtures/make_transformers.py. With the folder
// of such a record as its argument, the program checks that one alone, on the fastest kernels.
#include "base/path.h"
#include "convert/formats.h"
#include "model/decoding/decoder.h"
#include "tests/support/opaque_kernels.h"
#include "tests/support/test.h"

#include <glob.h>
#include <math.h>
#include <stdio.h>

static double tolerance = 1e-4; // of an array's largest value
static const char *given_folder;

typedef struct record {
    qt_state_dict dict, expected;
    qt_backend backend;
    qt_model model;
    qt_tape tape;
    qt_model_input input;
} record;

static void record_release(record *r) {
    qt_tape_release(&r->tape);
    qt_model_release(&r->model);
    qt_backend_release(&r->backend);
    qt_state_dict_release(&r->expected);
    qt_state_dict_release(&r->dict);
}

// NULL if it is absent.
static float *floats_in(const qt_state_dict *dict, const char *name, int64_t *count) {
    const qt_tensor *tensor = qt_state_dict_find(dict, name);
    *count = tensor ? qt_tensor_elements(tensor) : 0;
    if (!tensor)
        return NULL;
    float *values = test_alloc((size_t)*count, sizeof *values);
    assert_ok(qt_tensor_read_f32(tensor, values, &test_error));
    return values;
}

static const int32_t *integers_in(const qt_state_dict *dict, const char *name, int32_t *count) {
    int64_t size = 0;
    const float *values = floats_in(dict, name, &size);
    int32_t *integers = values ? test_alloc((size_t)size, sizeof *integers) : NULL;
    for (int64_t i = 0; values && i < size; i++)
        integers[i] = (int32_t)values[i];
    *count = (int32_t)size;
    return integers;
}

static void open_record(record *r, const char *folder, const qt_kernels *table) {
    assert_ok(qt_open_checkpoint(&r->dict, folder, NULL, &test_error));
    assert_ok(
        qt_open_checkpoint(&r->expected, test_format("%s/expected.safetensors", folder), NULL, &test_error));
    r->backend = (qt_backend){.kernels = table, .threads = 2};
    r->tape.backend = &r->backend;
    assert_ok(qt_model_bind(&r->model, &r->dict, &r->backend, &test_error));
    int32_t count = 0;
    r->input.target.ids = integers_in(&r->expected, "input_ids", &count);
    r->input.segments = integers_in(&r->expected, "token_type_ids", &count);
    r->input.labels = integers_in(&r->expected, "labels", &count);
    r->input.numbers = floats_in(&r->expected, "numbers", &(int64_t){0});
    r->input.scored = integers_in(&r->expected, "scored", &r->input.scored_count);
    r->input.target.offsets = integers_in(&r->expected, "offsets", &count);
    r->input.target.count = count - 1;
    r->input.source.ids = integers_in(&r->expected, "source_ids", &count);
    r->input.source.offsets = integers_in(&r->expected, "source_offsets", &count);
    r->input.source.count = count ? count - 1 : 0;
}

static float *download(record *r, const qt_value *value) {
    assert_ok(qt_tape_check(&r->tape, &test_error));
    float *host = test_alloc((size_t)(value->rows * value->width), sizeof *host);
    QT_RUN(&r->backend, download, host, value->data, (size_t)(value->rows * value->width) * sizeof *host);
    return host;
}

// `floor` keeps rounding errors from counting where the true values are all 0.
static double assert_agrees(const record *r, const char *what, const float *ours, const float *theirs,
                            int64_t count, double floor) {
    double largest = floor;
    double worst = 0;
    for (int64_t i = 0; i < count; i++) {
        double difference = fabs((double)ours[i] - theirs[i]);
        largest = fmax(largest, fabsf(theirs[i]));
        worst = difference > worst || isnan(difference) ? difference : worst;
    }
    if (!(worst <= tolerance * largest))
        fail_test("%s on %s kernels: %s is off by %g of %g", r->dict.path, r->backend.kernels->name, what,
                  worst, largest);
    return worst / largest;
}

static void check_logits(record *r) {
    assert_ok(qt_weights_load_for_inference(&r->model.weights, &test_error));
    qt_tape_start(&r->tape, (qt_pass){0});
    const qt_value *logits =
        qt_model_logits(&r->model, &r->tape, qt_model_features(&r->model, &r->tape, &r->input));
    int64_t count = 0;
    const float *expected = floats_in(&r->expected, "logits", &count);
    assert_int_equal(logits->rows * logits->width, count);
    double error = assert_agrees(r, "the logits", download(r, logits), expected, count, 0);
    if (given_folder)
        printf("logits: relative error %.1e\n", error);
}

static void check_loss(record *r, const qt_value *losses) {
    const float *ours = download(r, losses);
    int64_t count = 0;
    const float *theirs = floats_in(&r->expected, "losses", &count);
    float sums[2] = {0};
    for (int64_t i = 0; i < losses->rows; i++)
        sums[0] += ours[2 * i];
    for (int64_t i = 0; i < count; i++)
        sums[1] += theirs[i];
    assert_agrees(r, "the loss", &sums[0], &sums[1], 1, 0);
}

static void check_gradients(record *r) {
    qt_weights *weights = &r->model.weights;
    assert_ok(qt_weights_load_for_training(weights, &test_error));
    qt_weights_view_for_update(weights, 0);
    qt_tape_start(&r->tape, (qt_pass){.gradients = true});
    check_loss(r, qt_model_loss(&r->model, &r->tape, &r->input, 0));
    qt_tape_backward(&r->tape);
    // Exported in the weights' place, the gradients get the checkpoint's layout.
    QT_RUN(&r->backend, copy, weights->master, weights->gradient, (size_t)weights->count * sizeof(float));
    QT_AUTO(qt_state_dict) gradients = {0};
    assert_ok(qt_state_dict_derive(&gradients, &r->dict, &test_error));
    assert_ok(qt_weights_export(weights, &gradients, false, &test_error));
    double worst = 0;
    for (size_t i = 0; i < weights->all.count; i++) {
        const char *name = weights->all.items[i]->name;
        int64_t count = 0;
        const float *theirs = floats_in(&r->expected, test_format("gradient/%s", name), &count);
        assert_int_equal(theirs == NULL, weights->all.items[i]->frozen);
        if (theirs)
            worst =
                fmax(worst, assert_agrees(r, name, floats_in(&gradients, name, &count), theirs, count, 0.1));
    }
    if (given_folder)
        printf("gradients: relative error %.1e\n", worst);
}

// The first sequence, with all but its last tokens as the prompt and those one at a time. A translator
// has no prompt.
static void check_cached_decoding(record *r) {
    enum { STEPS = 3 };
    if (r->model.head_kind != QT_HEAD_NEXT_TOKEN)
        return;
    assert_ok(qt_weights_load_for_inference(&r->model.weights, &test_error));
    QT_AUTO(qt_incremental_decoder) decoder = {0};
    assert_ok(qt_incremental_decoder_start(&decoder, &r->model, &r->tape, r->input.source, &test_error));
    const float *expected = floats_in(&r->expected, "logits", &(int64_t){0});
    int32_t length = r->input.target.offsets[1];
    for (int32_t done = 0, next = r->model.has_encoder ? 1 : length - STEPS; next <= length; done = next++) {
        qt_step_input feed = {
            .parent = done ? 0 : QT_NO_PARENT, .tokens = r->input.target.ids + done, .length = next - done};
        qt_value *logits = NULL;
        assert_ok(qt_incremental_decoder_step(&decoder, &feed, 1, &logits, &test_error));
        if (next <= r->model.body.longest_short && r->model.body.longest_short < length)
            continue; // LongRoPE turns this start otherwise than the whole
        assert_agrees(r, "a step's logits", download(r, logits), expected + (next - 1) * logits->width,
                      logits->width, 0);
    }
}

static void check_folder(void (*check)(record *), const char *folder, const qt_kernels *table) {
    QT_AUTO(record) r = {0};
    open_record(&r, folder, table);
    check(&r);
}

static void check_each(void (*check)(record *)) {
    if (given_folder) {
        check_folder(check, given_folder, opaque_kernels());
        return;
    }
    glob_t found;
    assert_int_equal(glob(source_path("tests/model/fixtures/transformers/*"), 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        check_folder(check, found.gl_pathv[i], qt_kernels_available(0));
        check_folder(check, found.gl_pathv[i], opaque_kernels());
    }
    globfree(&found);
}

static void logits_agree(void **state) {
    (void)state;
    check_each(check_logits);
}

static void the_loss_and_every_gradient_agree(void **state) {
    (void)state;
    check_each(check_gradients);
}

static void decoding_with_a_cache_agrees(void **state) {
    (void)state;
    check_each(check_cached_decoding);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        given_folder = argv[1];
        tolerance = argc > 2 ? strtod(argv[2], NULL) : 1e-3;
    }
    const struct CMUnitTest tests[] = {
        TEST(logits_agree),
        TEST(the_loss_and_every_gradient_agree),
        TEST(decoding_with_a_cache_agrees),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
