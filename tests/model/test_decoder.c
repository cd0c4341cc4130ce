// The KV cache: prompts in pieces, rows that are used again, and f16 values.
#include "base/random.h"
#include "convert/formats.h"
#include "model/decoding/decoder.h"
#include "model/decoding/search.h"
#include "tests/support/opaque_kernels.h"
#include "tests/support/toy_pretrained.h"

#include <math.h>

enum { WORDS = 16, LONGEST = 700 };

typedef struct running_model {
    qt_state_dict dict;
    qt_backend backend;
    qt_model model;
    qt_tape tape;
    qt_incremental_decoder decoder;
} running_model;

static void release_running(void *resource) {
    running_model *r = resource;
    qt_incremental_decoder_release(&r->decoder);
    qt_tape_release(&r->tape);
    qt_model_release(&r->model);
    qt_backend_release(&r->backend);
    qt_state_dict_release(&r->dict);
}

// Its values stay dense in small.bin, so that a test can change them.
static void write_models(void) {
    write_toy_pretrained("dense", "LlamaForCausalLM",
                         "\"max_position_embeddings\": 1024, \"num_hidden_layers\": 2, \"hidden_size\": 64, "
                         "\"intermediate_size\": 96");
    write_text("recipe.yaml", "rules:\n  - {match: '.*(q|k|o|up|gate|down)_proj', encoding: int, bits: 8}\n");
    assert_exit(QTOOL_LINE("quantize dense --config recipe.yaml -o small.bin --allow-collapse"), 0);
}

static running_model *read_model(const char *path, int activation_bits) {
    running_model *r = test_alloc(1, sizeof *r);
    assert_ok(qt_arena_adopt(&test_arena, release_running, r, &test_error));
    assert_ok(
        qt_backend_open_for(&r->backend, &(qt_compute){1, .activation_bits = activation_bits}, &test_error));
    assert_ok(qt_open_to_run(&r->dict, path, &(qt_open_options){0}, &test_error));
    r->tape.backend = &r->backend;
    return r;
}

static running_model *start(running_model *r) {
    assert_ok(qt_model_open(&r->model, &r->dict, &r->backend, &test_error));
    assert_ok(qt_incremental_decoder_start(&r->decoder, &r->model, &r->tape, (qt_sequences){0}, &test_error));
    return r;
}

static const int32_t *random_tokens(uint64_t key) {
    int32_t *tokens = test_alloc(LONGEST, sizeof *tokens);
    for (uint32_t i = 0; i < LONGEST; i++)
        tokens[i] = (int32_t)(qt_random_bits(key, i) % WORDS);
    return tokens;
}

static const float *on_host(running_model *r, const float *logits, int64_t rows) {
    float *host = test_alloc((size_t)rows * WORDS, sizeof *host);
    QT_RUN(&r->backend, download, host, logits, (size_t)rows * WORDS * sizeof *host);
    return host;
}

static const float *step(running_model *r, const qt_step_input *steps, int32_t count) {
    qt_value *logits = NULL;
    assert_ok(qt_incremental_decoder_step(&r->decoder, steps, count, &logits, &test_error));
    return on_host(r, logits->data, count);
}

// How far the logits after a sequence are from those that a pass without a cache gives.
static double error_of(running_model *r, const float *logits, const int32_t *tokens, int32_t length) {
    qt_tape_start(&r->tape, (qt_pass){0});
    qt_model_input input = {.target = {1, tokens, (int32_t[]){0, length}}};
    const qt_value *all =
        qt_model_logits(&r->model, &r->tape, qt_model_features(&r->model, &r->tape, &input));
    const float *expected = on_host(r, all->data + (int64_t)(length - 1) * WORDS, 1);
    double worst = 0;
    for (int i = 0; i < WORDS; i++) {
        assert_true(isfinite(logits[i]));
        worst = fmax(worst, fabs((double)logits[i] - expected[i]));
    }
    return worst;
}

static double error_over_prompts(running_model *r) {
    static const int32_t lengths[] = {3, 1, 250, 513, 2, 256, LONGEST - 1, 257, 1};
    enum { COUNT = QT_COUNT(lengths) };
    qt_step_input prompts[COUNT];
    qt_step_input sequels[COUNT];
    for (int32_t h = 0; h < COUNT; h++) {
        prompts[h] = (qt_step_input){0, QT_NO_PARENT, random_tokens((uint64_t)h), lengths[h]};
        sequels[h] = (qt_step_input){0, h, prompts[h].tokens + lengths[h], 1};
    }
    const float *first = step(r, prompts, COUNT);
    const float *second = step(r, sequels, COUNT);
    double worst = 0;
    for (int64_t h = 0; h < COUNT; h++) {
        worst = fmax(worst, error_of(r, first + h * WORDS, prompts[h].tokens, lengths[h]));
        worst = fmax(worst, error_of(r, second + h * WORDS, prompts[h].tokens, lengths[h] + 1));
    }
    return worst;
}

static void prompts_in_pieces_give_the_logits_of_one_pass(void **state) {
    (void)state;
    write_models();
    assert_true(error_over_prompts(start(read_model("dense", 8))) < 1e-4);
    assert_true(error_over_prompts(start(read_model("small.bin", 32))) < 1e-4);
    double in_halves = error_over_prompts(start(read_model("small.bin", 16)));
    assert_true(in_halves > 1e-4 && in_halves < 2e-2);
    running_model *opaque = read_model("small.bin", 16);
    opaque->backend.kernels = opaque_kernels();
    assert_true(error_over_prompts(start(opaque)) < 2e-2);
}

// At each step the first hypothesis forks, and the second is dropped.
static void rows_that_no_hypothesis_lists_are_used_again(void **state) {
    (void)state;
    enum { STEPS = 300 };
    write_models();
    running_model *r = start(read_model("dense", 8));
    const int32_t *kept = random_tokens(1);
    const int32_t *dropped = random_tokens(2);
    const float *logits = NULL;
    for (int32_t i = 0; i < STEPS; i++) {
        int32_t parent = i ? 0 : QT_NO_PARENT;
        logits = step(r, (qt_step_input[]){{0, parent, kept + i, 1}, {0, parent, dropped + i, 1}}, 2);
    }
    assert_int_equal(r->decoder.cached_rows[QT_FULL_LAYERS], STEPS + 1);
    assert_true(error_of(r, logits, kept, STEPS) < 1e-4);
}

static running_model *start_toy(const char *class, const char *settings) {
    write_toy_pretrained("toy", class, settings);
    return start(read_model("toy", 8));
}

#define SLIDING_IN_ONE_LAYER                                                                      \
    "\"max_position_embeddings\": 1024, \"num_hidden_layers\": 2, \"use_sliding_window\": true, " \
    "\"sliding_window\": 20, \"max_window_layers\": 1"

static void a_layer_that_slides_keeps_only_its_window(void **state) {
    (void)state;
    enum { WINDOW = 20, PASS = 256, PROMPT = 400 };
    running_model *r = start_toy("Qwen2ForCausalLM", SLIDING_IN_ONE_LAYER);
    const int32_t *kept = random_tokens(1);
    const float *logits = step(r, &(qt_step_input){0, QT_NO_PARENT, kept, PROMPT}, 1);
    for (int32_t i = PROMPT; i < LONGEST; i++)
        logits = step(r, (qt_step_input[]){{0, 0, kept + i, 1}, {0, 0, kept, 1}}, 2);
    assert_true(error_of(r, logits, kept, LONGEST) < 1e-4);
    assert_int_equal(r->decoder.cached_rows[QT_SLIDING_LAYERS], WINDOW - 1 + PASS);
    assert_true(r->decoder.cache[1].capacity < r->decoder.cache[0].capacity);
    assert_true(error_over_prompts(r) < 1e-4);
}

// The prompt of 256 tokens is short, and its sequel is long.
static void longrope_reads_a_text_again_once_it_is_long(void **state) {
    (void)state;
    running_model *r = start_toy(
        "Qwen2ForCausalLM", SLIDING_IN_ONE_LAYER
        ", \"head_dim\": 4, \"rope_scaling\": {\"rope_type\": \"longrope\", \"short_factor\": [1, 2], "
        "\"long_factor\": [3, 7], \"original_max_position_embeddings\": 256}");
    assert_true(error_over_prompts(r) < 1e-4);
}

static qt_status search_with_huge_values(int activation_bits) {
    running_model *r = read_model("small.bin", activation_bits);
    qt_tensor *tensor = qt_state_dict_find(&r->dict, "model.layers.1.self_attn.v_proj.weight");
    float *values = test_alloc((size_t)qt_tensor_elements(tensor), sizeof *values);
    assert_ok(qt_tensor_read_f32(tensor, values, &test_error));
    values[0] = 1e6F;
    qt_tensor_set_f32(&r->dict, tensor, values);
    qt_searcher searcher = {&start(r)->model, &r->tape, QT_SEARCH_DEFAULTS,
                            .special = QT_FAIRSEQ_SPECIAL_IDS};
    searcher.options.max_len_b = 2;
    qt_search_input input = {random_tokens(1), .length = 20};
    return qt_search(&searcher, &input, 1, &test_arena, &(qt_search_output){0}, &test_error);
}

static void values_beyond_f16_are_an_error_with_a_remedy(void **state) {
    (void)state;
    write_models();
    assert_fails(search_with_huge_values(8), QT_ERR_NUMERIC, "not finite", "--activation-bits 32");
    assert_ok(search_with_huge_values(32));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(prompts_in_pieces_give_the_logits_of_one_pass),
        TEST(rows_that_no_hypothesis_lists_are_used_again),
        TEST(a_layer_that_slides_keeps_only_its_window),
        TEST(longrope_reads_a_text_again_once_it_is_long),
        TEST(values_beyond_f16_are_an_error_with_a_remedy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
