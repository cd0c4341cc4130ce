// Every backward pass against central differences, on the reference and on the fastest table (as an opaque
// one).
#include "base/numbers.h"
#include "base/random.h"
#include "ckpt/encodings/pq.h"
#include "convert/formats.h"
#include "model/model.h"
#include "tests/support/opaque_kernels.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

static const double tolerance = 2e-3; // of 0.25 + |derivative|
static const float dropout = 0.25F;

typedef struct subject subject;

// What is differentiated: a weighted sum of the value that `forward` yields.
struct subject {
    qt_value *(*forward)(subject *);
    bool is_loss;
    int option;
    qt_product_type precision;
    int64_t probes; // per tensor; 0 for one per element
    qt_state_dict dict;
    qt_backend backend;
    qt_model model; // without an architecture, only its weights
    qt_tape tape;
    qt_value inputs[4]; // by the index of the tensor that holds them
};

static void subject_release(subject *s) {
    qt_tape_release(&s->tape);
    qt_model_release(&s->model);
    qt_backend_release(&s->backend);
    qt_state_dict_release(&s->dict);
}

static float even(uint64_t key, int64_t index) {
    return (float)qt_random_bits(qt_random_key(1, key), (uint32_t)index) * 0x1p-31F - 1;
}

static float *random_floats(uint64_t key, int64_t count) {
    float *values = test_alloc((size_t)count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = even(key, i);
    return values;
}

static float *download(subject *s, const float *from, int64_t count) {
    float *values = test_alloc((size_t)count, sizeof *values);
    QT_RUN(&s->backend, download, values, from, (size_t)count * sizeof *values);
    return values;
}

static void upload(subject *s, float *to, const float *values, int64_t count) {
    QT_RUN(&s->backend, upload, to, values, (size_t)count * sizeof *values);
}

static const qt_weight *weight(const subject *s, size_t index) {
    return s->model.weights.all.items[index];
}

// ---- The check

static double evaluate(subject *s, bool gradients) {
    qt_weights_view_for_update(&s->model.weights, 0);
    qt_tape_start(&s->tape, (qt_pass){.gradients = gradients, .dropout = true, .key = 5});
    qt_value *output = s->forward(s);
    assert_non_null(output);
    int64_t count = output->rows * output->width;
    const float *values = download(s, output->data, count);
    const float *shares = random_floats(99, count);
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (double)values[i] * (s->is_loss ? (float)(i % 2 == 0) : shares[i]);
    if (gradients && !s->is_loss)
        upload(s, output->gradient = qt_tape_floats(&s->tape, count), shares, count);
    qt_tape_backward(&s->tape);
    assert_ok(qt_tape_check(&s->tape, &test_error));
    return sum;
}

static void add_gradients(subject *s) {
    evaluate(s, true);
    for (size_t i = 0; i < QT_COUNT(s->inputs); i++)
        if (s->inputs[i].gradient)
            QT_RUN(&s->backend, add_scaled, weight(s, i)->count, 1, s->inputs[i].gradient,
                   weight(s, i)->gradient);
    qt_weights_collect_gradients(&s->model.weights);
}

// Along a unit direction through every `stride`th element from `first` on. The five-point formula allows
// steps long enough for floats: f' = (8 f(h/2) - 8 f(-h/2) - f(h) + f(-h)) / 6h.
static double probe_error(subject *s, const qt_weight *w, const float *gradient, int64_t first,
                          int64_t stride, double step) {
    static const struct { double at, share; } points[] = {{0.5, 8}, {-0.5, -8}, {1, -1}, {-1, 1}};
    float *master = s->model.weights.master + w->offset;
    const float *original = download(s, master, w->count);
    float *moved = download(s, master, w->count);
    double length = step / sqrt((double)qt_ceil_div(w->count - first, stride));
    double measured = 0;
    double predicted = 0;
    for (size_t p = 0; p < QT_COUNT(points); p++) {
        double share = points[p].share / (6 * step);
        for (int64_t i = first; i < w->count; i += stride) {
            moved[i] = (float)(original[i] + points[p].at * copysign(length, even(98, i)));
            predicted += share * ((double)moved[i] - original[i]) * gradient[i];
        }
        upload(s, master, moved, w->count);
        measured += share * evaluate(s, false);
    }
    upload(s, master, original, w->count);
    return fabs(measured - predicted) / (0.25 + fabs(measured));
}

// A softmax ignores what its scores have in common.
static bool has_no_effect(const char *name) {
    static const char *const biases[] = {"k_proj.bias", "key.bias", "logits.dense.bias", "dense_1.bias",
                                         "end_logits.LayerNorm.bias"};
    bool found = false;
    for (size_t i = 0; i < QT_COUNT(biases); i++)
        found |= strstr(name, biases[i]) != NULL;
    return found;
}

// The first tensor whose gradient is wrong, or NULL. Every element belongs to one probe.
static const char *wrong_gradient(subject *s) {
    // One must agree: a long step may cross a ReLU's corner, and a short one drown in rounding errors.
    static const double steps[] = {4e-2, 2e-2, 1e-2, 5e-3, 2e-3, 2e-1};
    add_gradients(s);
    add_gradients(s); // an update may sum several batches
    for (size_t i = 0; i < s->model.weights.all.count; i++) {
        const qt_weight *w = weight(s, i);
        float *gradient = download(s, s->model.weights.gradient + w->offset, w->count);
        float largest = 0;
        for (int64_t j = 0; j < w->count; j++) {
            gradient[j] /= 2;
            largest = fmaxf(largest, fabsf(gradient[j]));
        }
        // Any other gradient must be large enough to test.
        if (largest < 2 * tolerance && !has_no_effect(w->name))
            return test_format("%s: the gradient is only %g", w->name, largest);
        int64_t probes = s->probes ? qt_min(s->probes, w->count) : w->count;
        for (int64_t probe = 0; probe < probes; probe++) {
            double error = INFINITY;
            for (size_t step = 0; step < QT_COUNT(steps) && error > tolerance; step++)
                error = fmin(error, probe_error(s, w, gradient, probe, probes, steps[step]));
            if (error > tolerance)
                return test_format("%s, probe %d: error %g", w->name, (int)probe, error);
        }
    }
    return NULL;
}

static void load(subject *s, const qt_kernels *table) {
    qt_tape_release(&s->tape);
    qt_model_release(&s->model);
    qt_backend_release(&s->backend);
    s->backend = (qt_backend){.kernels = table, .threads = 1, .precision = s->precision};
    s->tape.backend = s->model.weights.backend = &s->backend;
    qt_weights *weights = &s->model.weights;
    if (s->dict.architecture)
        assert_ok(qt_model_bind(&s->model, &s->dict, &s->backend, &test_error));
    for (size_t i = 0; !s->dict.architecture && i < s->dict.tensors.count; i++) {
        const qt_tensor *t = s->dict.tensors.items[i];
        qt_weight *w = test_alloc(1, sizeof *w);
        *w = (qt_weight){.name = t->name, .tensor = t, .rows = t->shape.dims[0], .columns = t->shape.dims[1]};
        w->multiplied = strcmp(t->name, "weight") == 0;
        assert_ok(QT_PUSH(&weights->arena, &weights->all, w, &test_error));
    }
    weights->operand_type = s->precision;
    assert_ok(qt_weights_load_for_training(weights, &test_error));
    // Fresh gains are all 1 and some biases 0, which would hide a missing factor.
    float *master = download(s, weights->master, weights->count);
    for (int64_t i = 0; i < weights->count; i++)
        master[i] += 0.2F * even(97, i);
    upload(s, weights->master, master, weights->count);
}

static void assert_gradients(subject *s) {
    const qt_kernels *tables[] = {qt_kernels_available(0), opaque_kernels()};
    for (size_t i = 0; i < QT_COUNT(tables); i++) {
        load(s, tables[i]);
        const char *wrong = wrong_gradient(s);
        if (wrong)
            fail_test("%s kernels, option %d: %s", tables[i]->name, s->option, wrong);
    }
}

// ---- Each operation on its own

static void add(subject *s, const char *name, int64_t rows, int64_t columns) {
    assert_ok(qt_state_dict_add_f32(&s->dict, name, QT_SHAPE(rows, columns),
                                    random_floats(s->dict.tensors.count, rows * columns), &test_error));
}

// A copy, since an operation may use its input up.
static qt_value *input(subject *s, size_t index) {
    const qt_weight *w = weight(s, index);
    s->inputs[index] =
        (qt_value){.rows = w->rows, .width = w->columns, .data = qt_tape_floats(&s->tape, w->count)};
    QT_RUN(&s->backend, copy, s->inputs[index].data, w->values, (size_t)w->count * sizeof(float));
    return &s->inputs[index];
}

#define INTEGERS(s, ...) \
    qt_tape_upload(&(s)->tape, (const int32_t[]){__VA_ARGS__}, QT_COUNT(((const int32_t[]){__VA_ARGS__})))

static qt_value *embed(subject *s) {
    qt_value *onto = s->option ? input(s, 1) : NULL;
    return qt_op_embed(&s->tape, weight(s, 0), INTEGERS(s, 3, 0, 3, 1), 4, 1.5F, onto);
}

static void embedding(void **state) {
    (void)state;
    QT_AUTO(subject) s = {.forward = embed};
    add(&s, "table", 5, 9);
    assert_gradients(&s);
    s.option = 1;
    add(&s, "onto", 4, 9);
    assert_gradients(&s);
}

static qt_value *select_rows(subject *s) {
    qt_value *x = input(s, 0);
    qt_value *rows = qt_op_select(&s->tape, x, INTEGERS(s, 2, 2, 0), 3);
    return s->option ? qt_op_norm(&s->tape, rows, x, 0, NULL) : rows; // x has a second reader
}

static void selection(void **state) {
    (void)state;
    QT_AUTO(subject) s = {.forward = select_rows};
    add(&s, "x", 3, 9);
    for (; s.option < 2; s.option++)
        assert_gradients(&s);
}

static qt_value *linear(subject *s) {
    qt_linear layer = {.weight = weight(s, 1), .bias = s->dict.tensors.count > 2 ? weight(s, 2) : NULL};
    return qt_op_linear(&s->tape, input(s, 0), &layer, (qt_activation_kind)(s->option / 2),
                        s->option % 2 ? dropout : 0);
}

static void add_linear(subject *s, int64_t rows, int64_t in, int64_t out) {
    add(s, "x", rows, in);
    add(s, "weight", out, in);
    add(s, "bias", 1, out);
}

static void linear_with_each_activation(void **state) {
    (void)state;
    QT_AUTO(subject) s = {.forward = linear};
    add(&s, "x", 7, 5);
    add(&s, "weight", 9, 5);
    assert_gradients(&s);
    add(&s, "bias", 1, 9);
    for (; s.option / 2 <= QT_SIGMOID; s.option++)
        assert_gradients(&s);
}

static qt_value *residual_linear(subject *s) {
    qt_linear layer = {.weight = weight(s, 1), .bias = weight(s, 2)};
    return qt_op_residual_linear(&s->tape, input(s, 0), &layer, s->option ? dropout : 0, input(s, 3));
}

static void linear_with_a_residual(void **state) {
    (void)state;
    QT_AUTO(subject) s = {.forward = residual_linear};
    add_linear(&s, 7, 5, 9);
    add(&s, "residual", 7, 9);
    for (; s.option < 2; s.option++)
        assert_gradients(&s);
}

enum { WITH_RESIDUAL = 1, WITH_DROPOUT = 2, WITH_GAIN = 4, WITH_BIAS = 8 };

static qt_value *norm(subject *s) {
    size_t next = 1;
    qt_value *residual = s->option & WITH_RESIDUAL ? input(s, next++) : NULL;
    qt_layer_norm layer = {.epsilon = 1e-5F};
    layer.gain = s->option & WITH_GAIN ? weight(s, next++) : NULL;
    layer.bias = s->option & WITH_BIAS ? weight(s, next) : NULL;
    return qt_op_norm(&s->tape, input(s, 0), residual, s->option & WITH_DROPOUT ? dropout : 0, &layer);
}

static void norm_with_each_of_its_parts(void **state) {
    (void)state;
    for (int option = 0; option < 16; option++) {
        if (option & WITH_BIAS && !(option & WITH_GAIN))
            continue;
        QT_AUTO(subject) s = {.forward = norm, .option = option};
        add(&s, "x", 3, 11);
        if (option & WITH_RESIDUAL)
            add(&s, "residual", 3, 11);
        if (option & WITH_GAIN)
            add(&s, "gain", 1, 11);
        if (option & WITH_BIAS)
            add(&s, "bias", 1, 11);
        assert_gradients(&s);
    }
}

enum { CAUSAL = 1, CROSS = 4 };

static qt_value *attend(subject *s) {
    qt_attention layout = {.sequences = 3,
                           .heads = 2,
                           .head_width = 3,
                           .max_keys = 5,
                           .scale = 1.3F,
                           .causal = s->option & CAUSAL};
    layout.query_offsets = INTEGERS(s, 0, 4, 5, 7);
    layout.key_starts = s->option & CROSS ? INTEGERS(s, 0, 5, 8, 10) : layout.query_offsets;
    layout.key_ends = layout.key_starts + 1;
    return qt_op_attention(&s->tape, input(s, 0), input(s, 1), input(s, 2), &layout,
                           s->option & WITH_DROPOUT ? dropout : 0);
}

static void self_causal_and_cross_attention(void **state) {
    (void)state;
    for (int option = 0; option < 8; option++) {
        QT_AUTO(subject) s = {.forward = attend, .option = option};
        add(&s, "q", 7, 6);
        add(&s, "k", option & CROSS ? 10 : 7, 6);
        add(&s, "v", option & CROSS ? 10 : 7, 6);
        assert_gradients(&s);
    }
}

static qt_value *output_loss(subject *s) {
    qt_value *x = input(s, 0);
    int32_t *targets = test_alloc((size_t)x->rows, sizeof *targets);
    for (int64_t i = 0; i < x->rows; i++)
        targets[i] = (int32_t)(i * 7 % weight(s, 1)->rows);
    return qt_op_output_loss(&s->tape, x, &(qt_linear){.weight = weight(s, 1), .bias = weight(s, 2)},
                             qt_tape_upload(&s->tape, targets, x->rows), s->option ? 0.1F : 0, NULL);
}

static void loss_with_and_without_smoothing(void **state) {
    (void)state;
    QT_AUTO(subject) s = {.forward = output_loss, .is_loss = true};
    add_linear(&s, 5, 4, 11);
    for (; s.option < 2; s.option++)
        assert_gradients(&s);
}

static qt_product_type as_asked(qt_backend *backend, qt_product_type precision) {
    (void)backend;
    return precision;
}

static const float *all_gradients(subject *s, const qt_kernels *table, qt_product_type precision) {
    s->precision = precision;
    load(s, table);
    add_gradients(s);
    return download(s, s->model.weights.gradient, s->model.weights.count);
}

// load() moves the weights after loading them, so a cast that is not made again for the update would show.
static void halves_give_nearly_the_same_gradients(void **state) {
    (void)state;
    qt_kernels table = *opaque_kernels();
    table.operand_type = as_asked;
    for (int is_loss = 0; is_loss < 2; is_loss++) {
        QT_AUTO(subject) s = {is_loss ? output_loss : linear, is_loss, .option = 2 * QT_GELU + 1};
        add_linear(&s, 7, 5, 11);
        const float *exact = all_gradients(&s, &table, QT_FLOAT32);
        for (qt_product_type type = QT_BFLOAT16; type <= QT_FLOAT16; type++) {
            const float *rounded = all_gradients(&s, &table, type);
            float error = 0;
            for (int64_t i = 0; i < s.model.weights.count; i++)
                error = fmaxf(error, fabsf(rounded[i] - exact[i]));
            assert_true(error > 1e-5F && error < (type == QT_BFLOAT16 ? 0.03F : 0.004F));
        }
    }
}

static int64_t tallest_tile;

static void measure_tile(qt_backend *backend, const qt_cross_entropy *loss) {
    tallest_tile = qt_max(tallest_tile, loss->rows);
    opaque_kernels()->cross_entropy(backend, loss);
}

// Too large for the reference; the tiling is the same on every table.
static void loss_across_tiles(void **state) {
    (void)state;
    enum { ROWS = 515 };
    QT_AUTO(subject) s = {.forward = output_loss, .is_loss = true, .option = 1, .probes = 1};
    add_linear(&s, ROWS, 3, 16384);
    static qt_kernels table;
    table = *opaque_kernels();
    table.cross_entropy = measure_tile;
    load(&s, &table);
    const char *wrong = wrong_gradient(&s);
    if (wrong)
        fail_test("%s", wrong);
    assert_true(2 * tallest_tile < ROWS && ROWS % tallest_tile);
}

static void leave_out_the_dropout(qt_backend *backend, const qt_activation *activation) {
    qt_activation undropped = *activation;
    undropped.dropout.rate = 0;
    qt_kernels_available(0)->activation_backward(backend, &undropped);
}

static void add_one_percent_more(qt_backend *backend, int64_t rows, int64_t width, const float *x,
                                 float *sums) {
    for (int64_t row = 0; row < rows; row++)
        QT_RUN(backend, add_scaled, width, 1.01F, x + row * width, sums);
}

static void a_wrong_backward_pass_is_noticed(void **state) {
    (void)state;
    qt_kernels tables[] = {*qt_kernels_available(0), *qt_kernels_available(0)};
    tables[0].activation_backward = leave_out_the_dropout;
    tables[1].add_rows = add_one_percent_more;
    QT_AUTO(subject) s = {.forward = linear, .option = 2 * QT_GELU + 1};
    add_linear(&s, 7, 5, 9);
    for (size_t i = 0; i < QT_COUNT(tables); i++) {
        load(&s, &tables[i]);
        const char *wrong = wrong_gradient(&s);
        assert_non_null(wrong);
        assert_contains(wrong, i ? "bias, probe" : "x, probe");
    }
}

// ---- Whole models

static qt_value *model_loss(subject *s) {
    const qt_model_input batch = {
        .source = {3, (const int32_t[]){4, 5, 6, 2, 2, 7, 7, 2}, (const int32_t[]){0, 4, 5, 8}},
        .target = {3, (const int32_t[]){2, 8, 2, 4, 9, 4, 10, 2, 3}, (const int32_t[]){0, 2, 7, 9}},
        .labels = (const int32_t[]){8, 2, 4, 9, 4, 10, 2, 3, 2}};
    return qt_model_loss(&s->model, &s->tape, &batch, 0.1F);
}

static void make_model(subject *s, const char *settings) {
    *s = (subject){.forward = model_loss, .is_loss = true, .probes = 3};
    s->dict.architecture = json_loads(
        test_format("{\"name\": \"transformer\", \"source_vocab_size\": 11, \"target_vocab_size\": 11,"
                    "\"max_source_positions\": 6, \"max_target_positions\": 6, \"activation_fn\": \"gelu\","
                    "\"encoder_layers\": 1, \"encoder_embed_dim\": 8, \"encoder_ffn_embed_dim\": 12,"
                    "\"decoder_layers\": 2, \"decoder_embed_dim\": 8, \"decoder_ffn_embed_dim\": 10,"
                    "\"encoder_attention_heads\": 2, \"decoder_attention_heads\": 2,"
                    "\"dropout\": 0.1, \"attention_dropout\": 0.1, \"activation_dropout\": 0.1, %s}",
                    settings),
        0, NULL); // of two equal keys, the later one holds
    assert_non_null(s->dict.architecture);
    assert_ok(qt_model_initialise(&s->dict, 3, &test_error));
}

static void whole_models(void **state) {
    (void)state;
    static const char *const variants[] = {
        "\"activation_fn\": \"relu\"",
        "\"encoder_normalize_before\": true, \"decoder_normalize_before\": true",
        "\"share_decoder_input_output_embed\": true",
        "\"share_all_embeddings\": true",
        "\"encoder_learned_pos\": true, \"decoder_learned_pos\": true, \"layernorm_embedding\": true",
        "\"encoder_embed_dim\": 6, \"decoder_output_dim\": 5, \"no_token_positional_embeddings\": true",
        "\"decoder_normalize_before\": true, \"dropout\": 0, \"activation_dropout\": 0",
        "\"name\": \"transformer_lm\", \"share_decoder_input_output_embed\": true",
        "\"name\": \"transformer_lm\", \"decoder_normalize_before\": false, \"decoder_input_dim\": 6",
    };
    for (size_t i = 0; i < QT_COUNT(variants); i++) {
        QT_AUTO(subject) s = {0};
        make_model(&s, variants[i]);
        s.option = (int)i;
        assert_gradients(&s);
    }
}

// Labels that suit every head.
static qt_value *family_loss(subject *s) {
    const qt_model_input batch = {
        .target = {3, (const int32_t[]){7, 8, 2, 4, 9, 4, 10, 2, 3, 11}, (const int32_t[]){0, 3, 7, 10}},
        .segments = s->model.body.segment_count > 1 ? (const int32_t[]){0, 1, 1, 0, 0, 1, 1, 0, 1, 0} : NULL,
        .labels = (const int32_t[]){1, 0, 2, 2, 0, 1, 5, 3, 2, 9},
        .numbers = (const float[]){0.5F, -1, 2}};
    return qt_model_loss(&s->model, &s->tape, &batch, 0);
}

static void open_family(subject *s, const char *name) {
    *s = (subject){.forward = family_loss, .is_loss = true, .probes = 2};
    assert_ok(qt_open_checkpoint(
        &s->dict, source_path(test_format("tests/model/fixtures/transformers/%s", name)), NULL, &test_error));
}

// Between them they use rotation, groups, gates, RMS norm, relative attention, pairs of rows and each loss.
static void families_with_their_dropout(void **state) {
    (void)state;
    static const char *const names[] = {"gpt2",   "llama_biased", "roberta_number", "xlnet_full_squad",
                                        "gemma2", "phi3",         "mixtral"};
    for (size_t i = 0; i < QT_COUNT(names); i++) {
        QT_AUTO(subject) s = {0};
        open_family(&s, names[i]);
        s.option = (int)i;
        assert_gradients(&s);
    }
}

static void encode(subject *s, const char *name, int block_size, bool transposed) {
    qt_encoding encoding = {QT_ENCODING_PQ, transposed, .pq = {.block_size = block_size, .centroids = 5}};
    qt_tensor *tensor = qt_state_dict_find(&s->dict, name);
    assert_non_null(tensor);
    int64_t blocks = qt_pq_block_count(&encoding, &tensor->shape);
    uint32_t *codes = test_alloc((size_t)blocks, sizeof *codes);
    for (int64_t i = 0; i < blocks; i++)
        codes[i] = qt_random_bits(7, (uint32_t)i) % 5;
    assert_ok(qt_tensor_set_pq(&s->dict, tensor, &encoding, codes, random_floats(96, 5 * (int64_t)block_size),
                               &test_error));
}

// The gradient could be right for a view that is decoded wrongly.
static void assert_views_match_the_checkpoint(subject *s) {
    QT_AUTO(qt_model) model = {0};
    assert_ok(qt_model_bind(&model, &s->dict, &s->backend, &test_error));
    assert_ok(qt_weights_load_for_training(&model.weights, &test_error));
    qt_weights_view_for_update(&model.weights, 0);
    for (size_t i = 0; i < model.weights.all.count; i++) {
        const qt_weight *w = model.weights.all.items[i];
        int64_t count = w->rows * w->columns;
        float *decoded = test_alloc((size_t)count, sizeof *decoded);
        assert_ok(qt_tensor_read_f32(w->tensor, decoded, &test_error));
        const float *view = download(s, w->values, count);
        for (int64_t j = 0; j < count; j++)
            assert_close(view[j], decoded[w->transposed ? j % w->columns * w->rows + j / w->columns : j], 0);
    }
}

static void codebooks_whole_ragged_and_transposed(void **state) {
    (void)state;
    QT_AUTO(subject) s = {0};
    make_model(&s, "\"share_all_embeddings\": true");
    s.probes = 10;
    encode(&s, "encoder.embed_tokens.weight", 4, false);
    encode(&s, "encoder.layers.0.fc1.weight", 3, false);
    encode(&s, "encoder.layers.0.fc2.weight", 4, true);
    encode(&s, "decoder.layers.0.fc1.weight", 4, true);
    encode(&s, "decoder.layers.1.fc2.weight", 1, false);
    assert_gradients(&s);
    assert_views_match_the_checkpoint(&s);
}

static void codebooks_of_a_matrix_that_is_stored_transposed(void **state) {
    (void)state;
    QT_AUTO(subject) s = {0};
    open_family(&s, "gpt2");
    encode(&s, "transformer.h.0.attn.c_attn.weight", 4, true);
    encode(&s, "transformer.h.0.mlp.c_fc.weight", 3, true);
    encode(&s, "transformer.h.1.mlp.c_fc.weight", 4, false);
    assert_gradients(&s);
    assert_views_match_the_checkpoint(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(embedding),
        TEST(selection),
        TEST(linear_with_each_activation),
        TEST(linear_with_a_residual),
        TEST(norm_with_each_of_its_parts),
        TEST(self_causal_and_cross_attention),
        TEST(loss_with_and_without_smoothing),
        TEST(halves_give_nearly_the_same_gradients),
        TEST(loss_across_tiles),
        TEST(a_wrong_backward_pass_is_noticed),
        TEST(whole_models),
        TEST(families_with_their_dropout),
        TEST(codebooks_whole_ragged_and_transposed),
        TEST(codebooks_of_a_matrix_that_is_stored_transposed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
