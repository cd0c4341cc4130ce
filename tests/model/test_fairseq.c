// Losses, gradients and searches against what fairseq computed, with every kernel table.
#include "model/decoding/search.h"
#include "tests/support/fairseq_fixture.h"

#include <math.h>
#include <string.h>

static double number(const json_t *object, const char *name, double fallback) {
    const json_t *value = json_object_get(object, name);
    return value ? json_number_value(value) : fallback;
}

static qt_model_input batch_of(const json_t *expected) {
    qt_sequences targets = sequences_from_json(json_object_get(expected, "targets"));
    int32_t tokens = targets.offsets[targets.count];
    int32_t *fed = test_alloc((size_t)tokens, sizeof *fed);
    for (int32_t i = 0; i < tokens; i++)
        fed[i] = i ? targets.ids[i - 1] : QT_EOS;
    return (qt_model_input){.source = sequences_from_json(json_object_get(expected, "sources")),
                            .target = {targets.count, fed, targets.offsets},
                            .labels = targets.ids};
}

static const qt_weight *find_weight(const qt_model *model, const char *name) {
    for (size_t i = 0; i < model->weights.all.count; i++)
        if (strcmp(model->weights.all.items[i]->name, name) == 0)
            return model->weights.all.items[i];
    fail_test("the model has no weight %s", name);
}

// The fixture's gradients are rounded to half precision.
static void compare_gradients(const fairseq_fixture *fixture, const qt_model *model) {
    int64_t count = qt_tensor_elements(fixture->gradients);
    float *expected = test_alloc((size_t)count, sizeof *expected);
    assert_ok(qt_tensor_read_f32(fixture->gradients, expected, &test_error));
    const json_t *names = json_object_get(fixture->expected, "parameters");
    int64_t at = 0;
    for (size_t n = 0; n < json_array_size(names); n++) {
        const qt_weight *weight = find_weight(model, json_string_value(json_array_get(names, n)));
        assert_true(at + weight->count <= count);
        for (int64_t i = 0; i < weight->count; i++, at++)
            check_close(model->weights.gradient[weight->offset + i], expected[at],
                        1e-3 * fabsf(expected[at]) + 2e-4, weight->name, __FILE__, __LINE__);
    }
    assert_int_equal(at, count);
}

static void compare_training(const fairseq_fixture *fixture, qt_backend *backend) {
    QT_AUTO(qt_model) model = {0};
    assert_ok(qt_model_bind(&model, &fixture->dict, backend, &test_error));
    assert_ok(qt_weights_load_for_training(&model.weights, &test_error));
    qt_weights_view_for_update(&model.weights, 0);
    QT_AUTO(qt_tape) tape = {.backend = backend};
    qt_tape_start(&tape, (qt_pass){.gradients = true});
    qt_model_input input = batch_of(fixture->expected);
    const qt_value *losses =
        qt_model_loss(&model, &tape, &input, (float)number(fixture->expected, "smoothing", NAN));
    assert_ok(qt_tape_check(&tape, &test_error));
    double sums[2] = {0};
    for (int64_t i = 0; i < 2 * losses->rows; i++)
        sums[i % 2] += losses->data[i];
    assert_close(sums[0], number(fixture->expected, "loss", NAN), 2e-4);
    assert_close(sums[1], number(fixture->expected, "nll_loss", NAN), 2e-4);
    qt_tape_backward(&tape);
    qt_weights_collect_gradients(&model.weights);
    assert_ok(qt_tape_check(&tape, &test_error));
    compare_gradients(fixture, &model);
}

static qt_search_options options_of(const json_t *search) {
    qt_search_options options = QT_SEARCH_DEFAULTS;
    options.beam = (int)number(search, "beam", options.beam);
    options.max_len_a = number(search, "max_len_a", options.max_len_a);
    options.max_len_b = (int)number(search, "max_len_b", options.max_len_b);
    options.min_len = (int)number(search, "min_len", options.min_len);
    options.lenpen = number(search, "lenpen", options.lenpen);
    options.unkpen = number(search, "unkpen", options.unkpen);
    options.temperature = number(search, "temperature", options.temperature);
    return options;
}

// fairseq saw the inputs one by one; here they go in one batch.
static void compare_search(const qt_model *model, const json_t *search) {
    QT_AUTO(qt_tape) tape = {.backend = model->weights.backend};
    qt_searcher searcher = {
        .model = model, .tape = &tape, .options = options_of(search), .special = QT_FAIRSEQ_SPECIAL_IDS};
    qt_sequences given = sequences_from_json(json_object_get(search, "inputs"));
    size_t count = (size_t)given.count;
    qt_search_input *inputs = test_alloc(count, sizeof *inputs);
    qt_search_output *outputs = test_alloc(count, sizeof *outputs);
    for (size_t i = 0; i < count; i++)
        inputs[i] =
            (qt_search_input){given.ids + given.offsets[i], given.offsets[i + 1] - given.offsets[i], i};
    assert_ok(qt_search(&searcher, inputs, count, &test_arena, outputs, &test_error));
    assert_true(count > 0);
    for (size_t i = 0; i < count; i++) {
        const json_t *best = json_array_get(json_object_get(search, "best"), i);
        const json_t *ids = json_object_get(best, "ids");
        assert_int_equal(outputs[i].length, json_array_size(ids));
        for (size_t t = 0; t < json_array_size(ids); t++)
            assert_int_equal(outputs[i].ids[t], json_integer_value(json_array_get(ids, t)));
        assert_close(outputs[i].score, number(best, "score", NAN), 1e-4);
    }
}

static void compare_model(const char *name) {
    const fairseq_fixture *fixture = open_fairseq_fixture(name);
    const json_t *searches = json_object_get(fixture->expected, "searches");
    assert_true(json_array_size(searches) > 0);
    for (size_t table = 0; qt_kernels_available(table); table++) {
        QT_AUTO(qt_backend) backend = {.kernels = qt_kernels_available(table), .threads = 1};
        compare_training(fixture, &backend);
        QT_AUTO(qt_model) model = {0};
        assert_ok(qt_model_open(&model, &fixture->dict, &backend, &test_error));
        for (size_t i = 0; i < json_array_size(searches); i++)
            compare_search(&model, json_array_get(searches, i));
    }
}

static void post_norm_with_separate_embeddings(void **state) {
    (void)state;
    compare_model("post_norm");
}

static void pre_norm_with_gelu_learned_positions_and_one_embedding(void **state) {
    (void)state;
    compare_model("pre_norm");
}

static void the_layers_that_fairseq_adds_for_noise(void **state) {
    (void)state;
    compare_model("quant_noise");
}

static void a_language_model_with_narrower_embeddings(void **state) {
    (void)state;
    compare_model("language_model");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(post_norm_with_separate_embeddings),
        TEST(pre_norm_with_gelu_learned_positions_and_one_embedding),
        TEST(the_layers_that_fairseq_adds_for_noise),
        TEST(a_language_model_with_narrower_embeddings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
