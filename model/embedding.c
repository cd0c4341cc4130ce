#include "model/embedding.h"

#include "base/numbers.h"
#include "model/binder.h"

#include <math.h>
#include <string.h>

// ---- Binding

static void fill_copy(const void *user, float *values, int64_t rows, int64_t columns) {
    memcpy(values, user, (size_t)(rows * columns) * sizeof *values);
}

static void fill_unit_gain(const void *user, float *values, int64_t rows, int64_t columns) {
    (void)user;
    for (int64_t i = 0; i < rows * columns; i++)
        values[i] = 1 / sqrtf((float)columns);
}

// x / |x| is an RMS norm with the gain 1 / sqrt(width). As in PyTorch, the length counts as 1e-12 at least.
static qt_layer_norm bind_unit_norm(qt_binder *binder, int64_t width) {
    return (qt_layer_norm){qt_bind_constant(binder, "unit length", 1, width, fill_unit_gain, NULL),
                           .epsilon = 1e-24F / (float)width, .rms = true};
}

static qt_status bind_dense(qt_binder *binder, const qt_embedder_module *module, qt_embedding_step *step,
                            qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    float *weight = NULL;
    float *bias = NULL;
    QT_TRY(qt_embedder_read_dense(binder->dict, module, &scratch, &weight, &bias, err));
    step->activation = module->activation;
    step->dense.weight =
        qt_bind_constant(binder, module->folder, module->outputs, module->inputs, fill_copy, weight);
    if (bias)
        step->dense.bias = qt_bind_constant(binder, module->folder, 1, module->outputs, fill_copy, bias);
    return binder->settings.status;
}

qt_status qt_bind_embedding_head(qt_model *model, qt_binder *binder, qt_error *err) {
    qt_arena *arena = &binder->weights->arena;
    qt_embedding_head *head = NULL;
    QT_TRY(QT_NEW(arena, head, 1, err));
    const qt_embedder *settings = &head->settings;
    QT_TRY(qt_embedder_read(&head->settings, binder->dict, model->body.width, arena, err));
    QT_TRY(QT_NEW(arena, head->steps, settings->modules.count, err));
    for (size_t i = 0; i < settings->modules.count; i++) {
        const qt_embedder_module *module = &settings->modules.items[i];
        if (module->folder)
            QT_TRY(bind_dense(binder, module, &head->steps[i], err));
        else
            head->steps[i].unit = bind_unit_norm(binder, module->outputs);
    }
    head->unit = bind_unit_norm(binder, settings->width);
    model->embedding = head;
    return binder->settings.status;
}

// ---- Pooling

// The tokens of each sequence that count: all but its prompt's.
typedef struct pooled_tokens {
    const qt_sequences *sequences;
    int32_t *firsts;
    qt_pooling sets;
} pooled_tokens;

static bool find_pooled_tokens(qt_tape *tape, const qt_model_input *input, pooled_tokens *pooled) {
    const qt_sequences *all = &input->target;
    int32_t *firsts = qt_tape_integers(tape, all->count);
    int32_t *offsets = qt_tape_integers(tape, all->count + 1);
    int32_t *members = qt_tape_integers(tape, qt_token_count(*all));
    if (tape->failed)
        return false;
    int32_t count = 0;
    for (int32_t s = 0; s < all->count; s++) {
        int32_t unpooled = input->unpooled[input->texts > 1 && s % input->texts != 0];
        firsts[s] = (int32_t)qt_min(all->offsets[s] + unpooled, all->offsets[s + 1] - 1);
        for (int32_t token = firsts[s]; token < all->offsets[s + 1]; token++)
            members[count++] = token;
        offsets[s + 1] = count;
    }
    *pooled = (pooled_tokens){all, firsts, {.sets = all->count}};
    pooled->sets.offsets = qt_tape_upload(tape, offsets, all->count + 1);
    pooled->sets.members = qt_tape_upload(tape, members, count);
    return !tape->failed;
}

// Scales the states so that their plain mean is what the mode asks for.
static qt_value *weigh(qt_tape *tape, qt_value *x, const pooled_tokens *pooled, qt_pooling_mode mode) {
    const int32_t *offsets = pooled->sequences->offsets;
    float *factors = qt_tape_host(tape, (size_t)(x->rows * x->width) * sizeof *factors);
    for (int32_t s = 0; factors && s < pooled->sequences->count; s++) {
        int32_t first = pooled->firsts[s];
        int32_t end = offsets[s + 1];
        float mean_position = (float)(first + end + 1 - 2 * offsets[s]) / 2;
        for (int64_t token = first; token < end; token++) {
            float factor = mode == QT_MODE_ROOT_MEAN ? sqrtf((float)(end - first))
                                                     : (float)(token + 1 - offsets[s]) / mean_position;
            for (int64_t i = 0; i < x->width; i++)
                factors[token * x->width + i] = factor;
        }
    }
    qt_value *constant = factors ? qt_op_constant(tape, factors, x->rows, x->width) : NULL;
    return constant ? qt_op_activate(tape, x, QT_IDENTITY, constant) : NULL;
}

static qt_value *pool(qt_tape *tape, qt_value *x, const pooled_tokens *pooled, qt_pooling_mode mode) {
    int32_t count = pooled->sequences->count;
    if (mode == QT_MODE_FIRST || mode == QT_MODE_LAST) {
        int32_t *rows = qt_tape_integers(tape, count);
        for (int32_t s = 0; rows && s < count; s++)
            rows[s] = mode == QT_MODE_FIRST ? pooled->firsts[s] : pooled->sequences->offsets[s + 1] - 1;
        return qt_op_select(tape, x, qt_tape_upload(tape, rows, count), count);
    }
    qt_pooling sets = pooled->sets;
    sets.mean = mode != QT_MODE_MAX;
    bool is_weighted = mode == QT_MODE_ROOT_MEAN || mode == QT_MODE_WEIGHTED_MEAN;
    return qt_op_pool(tape, is_weighted ? weigh(tape, x, pooled, mode) : x, &sets);
}

qt_value *qt_embed_sequences(const qt_embedding_head *head, qt_tape *tape, const qt_model_input *input,
                             qt_value *states) {
    const qt_embedder *settings = &head->settings;
    pooled_tokens pooled;
    if (!states || !find_pooled_tokens(tape, input, &pooled))
        return NULL;
    qt_value *parts[QT_POOLING_MODES];
    for (size_t i = 0; i < settings->modes.count; i++)
        parts[i] = pool(tape, states, &pooled, settings->modes.items[i]);
    qt_value *x = qt_op_join_columns(tape, parts, (int)settings->modes.count);
    for (const qt_embedding_step *step = head->steps; step < head->steps + settings->modules.count; step++)
        x = step->dense.weight ? qt_op_linear(tape, x, &step->dense, step->activation, 0)
                               : qt_op_norm(tape, x, NULL, 0, &step->unit);
    return settings->width < settings->whole_width ? qt_op_columns(tape, x, 0, settings->width) : x;
}

double qt_embedding_similarity(const qt_embedding_head *head, const float *a, const float *b) {
    double sums[] = {[QT_DOT] = 0, [QT_EUCLIDEAN] = 0, [QT_MANHATTAN] = 0};
    double squares[2] = {0};
    for (int64_t i = 0; i < head->settings.width; i++) {
        double difference = (double)a[i] - b[i];
        sums[QT_DOT] += (double)a[i] * b[i];
        sums[QT_EUCLIDEAN] += difference * difference;
        sums[QT_MANHATTAN] -= fabs(difference);
        squares[0] += (double)a[i] * a[i];
        squares[1] += (double)b[i] * b[i];
    }
    sums[QT_COSINE] = sums[QT_DOT] / fmax(sqrt(squares[0] * squares[1]), 1e-24);
    sums[QT_EUCLIDEAN] = -sqrt(sums[QT_EUCLIDEAN]);
    return sums[head->settings.similarity];
}
