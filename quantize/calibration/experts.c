#include "quantize/calibration/experts.h"

#include "base/numbers.h"
#include "quantize/calibration/hessian.h"

#include <math.h>
#include <string.h>

enum { GATE, UP, DOWN, MATRICES };
enum { CHUNK_ROWS = 512, LEAST_TOKENS_PER_INPUT = 4 };

static const double STAND_IN_WEIGHT = 0.5; // of that of a token that chose the expert
static const double DAMPING = 0.3;
static const double UNSEEN_SHARE = 0.2;

static const qt_weight *matrix_of(const qt_experts *experts, int64_t expert, int which) {
    const qt_expert *own = &experts->each[expert];
    return which == GATE ? own->gate.weight : which == UP ? own->up.weight : own->down.weight;
}

static size_t tensor_of(const qt_expert_walk *walk, int64_t expert, int which) {
    return (size_t)qt_tensor_index_of(walk->model, matrix_of(walk->experts, expert, which));
}

static bool wants(const qt_expert_walk *walk, int64_t expert, int which) {
    return walk->wanted[tensor_of(walk, expert, which)] != NULL;
}

static bool wants_expert(const qt_expert_walk *walk, int64_t expert) {
    return wants(walk, expert, GATE) || wants(walk, expert, UP) || wants(walk, expert, DOWN);
}

bool qt_wants_experts(const qt_expert_walk *walk) {
    for (int64_t expert = 0; expert < walk->experts->count; expert++)
        if (wants_expert(walk, expert))
            return true;
    return false;
}

// y[rows, the matrix's rows] = x W^T
static void multiply(qt_backend *backend, const float *x, int64_t rows, const qt_weight *shape,
                     const float *values, float *y) {
    QT_RUN(backend, gemm,
           &(qt_gemm){rows, shape->rows, shape->columns, qt_rows(x, shape->columns),
                      qt_transposed(values, shape->columns), .c = y, .c_stride = shape->rows});
}

// ---- The layer

typedef struct layer {
    const qt_expert_walk *walk;
    qt_backend *backend;
    int64_t tokens, width, inner;
    float *weights; // [experts, tokens]: the router's, or 0 where the token did not choose the expert
    double usual_weight;
    float *even_rows[MATRICES]; // the row weights of an average expert
    qt_arena arena;
} layer;

static void layer_release(layer *l) {
    qt_arena_release(&l->arena);
}

static const qt_activations *served(const qt_expert_walk *walk) {
    return walk->quantized ? walk->drifted : walk->exact;
}

static qt_status route_batch(layer *l, const qt_activations *x, const float *router, int64_t first,
                             qt_error *err) {
    const qt_experts *experts = l->walk->experts;
    QT_AUTO(qt_arena) scratch = {0};
    float *logits = NULL;
    float *weights = NULL;
    int32_t *picked = NULL;
    QT_TRY(QT_NEW(&scratch, logits, x->rows * experts->count, err));
    QT_TRY(QT_NEW(&scratch, weights, experts->chosen, err));
    QT_TRY(QT_NEW(&scratch, picked, experts->chosen, err));
    multiply(l->backend, x->data, x->rows, experts->router.weight, router, logits);
    for (int64_t row = 0; row < x->rows; row++) {
        qt_choose_experts(logits + row * experts->count, experts->count, experts->chosen, experts->normalises,
                          picked, weights);
        for (int64_t i = 0; i < experts->chosen; i++) {
            l->weights[picked[i] * l->tokens + first + row] = weights[i];
            l->usual_weight += weights[i] / (double)(l->tokens * experts->chosen);
        }
    }
    return QT_OK;
}

static qt_status route(layer *l, qt_error *err) {
    const qt_expert_walk *walk = l->walk;
    const qt_weight *router = walk->experts->router.weight;
    float *values = NULL;
    QT_TRY(QT_NEW(&l->arena, values, router->rows * router->columns, err));
    QT_TRY(qt_weight_read(router, values, err));
    for (size_t batch = 0; batch < walk->batches; batch++)
        l->tokens += walk->exact[batch].rows;
    QT_TRY(QT_NEW(&l->arena, l->weights, walk->experts->count * l->tokens, err));
    int64_t first = 0;
    for (size_t batch = 0; batch < walk->batches; first += walk->exact[batch++].rows)
        QT_TRY(route_batch(l, &served(walk)[batch], values, first, err));
    return QT_OK;
}

// All experts' down matrices write to the same rows, but the rows of the other two are each expert's own.
static qt_status average_rows(layer *l, int which, qt_error *err) {
    const qt_expert_walk *walk = l->walk;
    int64_t count = walk->experts->count;
    int64_t rows = matrix_of(walk->experts, 0, which)->rows;
    QT_TRY(QT_NEW(&l->arena, l->even_rows[which], rows, err));
    float *even = l->even_rows[which];
    double mean = 0;
    for (int64_t expert = 0; expert < count; expert++) {
        const float *own = walk->sensitivity->layers[tensor_of(walk, expert, which)].row_weights;
        for (int64_t row = 0; own && row < rows; row++) {
            even[row] += own[row] / (float)count;
            mean += own[row] / (double)(count * rows);
        }
    }
    for (int64_t row = 0; which != DOWN && row < rows; row++)
        even[row] = (float)mean;
    return QT_OK;
}

// ---- One expert

// Weighted means over an expert's tokens, as in qt_layer_statistics.
typedef struct sums {
    float *hessians[2]; // of the layer's inputs, and of the expert's inner values
    float *drifts[MATRICES][2];
} sums;

typedef struct expert_job {
    const layer *l;
    int64_t expert;
    float *emphases; // [tokens], adding up to 1
    double samples;
    double growth[2]; // of each Hessian's trace, by damping
    float *dense[MATRICES], *coded[MATRICES];
    sums sums;
    // A chunk of tokens, which are all of one half of the data.
    int64_t rows;
    float roots[CHUNK_ROWS]; // of their emphases
    float *x[2], *inner[2];  // each in the quantized model and in the dense one
    float *up, *gaps;
    qt_arena arena;
} expert_job;

static void expert_job_release(expert_job *job) {
    qt_arena_release(&job->arena);
}

// They are spread evenly over the samples, and differ from expert to expert.
static void add_stand_ins(expert_job *job, int64_t own) {
    const layer *l = job->l;
    int64_t missing = qt_min(l->tokens, LEAST_TOKENS_PER_INPUT * qt_max(l->width, l->inner)) - own;
    for (int64_t i = 0; i < missing; i++)
        job->emphases[(i * l->tokens / missing + job->expert) % l->tokens] +=
            (float)(STAND_IN_WEIGHT * l->usual_weight);
}

static void choose_tokens(expert_job *job) {
    const layer *l = job->l;
    job->emphases = l->weights + job->expert * l->tokens;
    int64_t own = 0;
    for (int64_t token = 0; token < l->tokens; token++)
        own += job->emphases[token] > 0;
    add_stand_ins(job, own);
    double total = 0;
    double squares = 0;
    for (int64_t token = 0; token < l->tokens; token++) {
        total += job->emphases[token];
        squares += (double)job->emphases[token] * job->emphases[token];
    }
    job->samples = total > 0 ? total * total / squares : 0;
    for (int64_t token = 0; total > 0 && token < l->tokens; token++)
        job->emphases[token] /= (float)total;
}

static void scale_rows(const expert_job *job, float *x, int64_t width) {
    for (int64_t row = 0; row < job->rows; row++)
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            x[row * width + i] *= job->roots[row];
}

// For the matrices from `first` to `last`, which read x[0] and should have read x[1]. Both are used up.
static void add_inputs(expert_job *job, float *const x[2], int first, int last, int half) {
    const layer *l = job->l;
    int64_t width = first == DOWN ? l->inner : l->width;
    scale_rows(job, x[0], width);
    qt_add_outer_products(l->backend, x[0], job->rows, width, job->sums.hessians[first == DOWN]);
    if (!l->walk->quantized)
        return;
    scale_rows(job, x[1], width);
    QT_RUN(l->backend, add_scaled, job->rows * width, -1, x[0], x[1]);
    for (int which = first; which <= last; which++) {
        const qt_weight *matrix = matrix_of(l->walk->experts, job->expert, which);
        multiply(l->backend, x[1], job->rows, matrix, job->dense[which], job->gaps);
        QT_RUN(l->backend, gemm,
               &(qt_gemm){matrix->rows, width, job->rows, qt_transposed(job->gaps, matrix->rows),
                          qt_rows(x[0], width), .c = job->sums.drifts[which][half], .c_stride = width,
                          .accumulate = true});
    }
}

static void expand(const expert_job *job, float *const values[MATRICES], const float *x, float *inner) {
    const layer *l = job->l;
    const qt_experts *experts = l->walk->experts;
    multiply(l->backend, x, job->rows, matrix_of(experts, job->expert, GATE), values[GATE], inner);
    multiply(l->backend, x, job->rows, matrix_of(experts, job->expert, UP), values[UP], job->up);
    QT_RUN(l->backend, activation,
           &(qt_activation){job->rows * l->inner, experts->activation, inner, inner, .factor = job->up});
}

static void add_chunk(expert_job *job, bool for_down, int half) {
    if (!job->rows)
        return;
    bool drifts = job->l->walk->quantized != NULL;
    if (for_down)
        expand(job, drifts ? job->coded : job->dense, job->x[0], job->inner[0]);
    if (for_down && drifts)
        expand(job, job->dense, job->x[1], job->inner[1]);
    add_inputs(job, for_down ? job->inner : job->x, for_down ? DOWN : GATE, for_down ? DOWN : UP, half);
    job->rows = 0;
}

static void take_row(expert_job *job, size_t batch, int64_t row, float emphasis) {
    const qt_expert_walk *walk = job->l->walk;
    int64_t width = job->l->width;
    const qt_activations *from[2] = {&served(walk)[batch], &walk->exact[batch]};
    for (int i = 0; i < (walk->quantized ? 2 : 1); i++)
        memcpy(job->x[i] + job->rows * width, from[i]->data + row * width, (size_t)width * sizeof(float));
    job->roots[job->rows++] = sqrtf(emphasis);
}

// Adds a multiple of the identity, and returns the factor by which the trace grew. A few huge channels of the
// residual stream must not set the unit, but an inner unit that the samples never lit may be as large as any.
static double damp(float *hessian, int64_t width, bool is_inner) {
    double mean = 0;
    double root = 0;
    for (int64_t i = 0; i < width; i++) {
        mean += hessian[i * width + i] / (double)width;
        root += sqrt((double)hessian[i * width + i]) / (double)width;
    }
    double added = DAMPING * (is_inner ? mean : root * root);
    for (int64_t i = 0; i < width; i++)
        hessian[i * width + i] += (float)added;
    return mean > 0 ? 1 + added / mean : 1;
}

// Even and odd batches are the two halves of the data.
static void gather(expert_job *job, bool for_down) {
    const qt_expert_walk *walk = job->l->walk;
    for (int half = 0; half < 2; half++) {
        const float *emphases = job->emphases;
        for (size_t batch = 0; batch < walk->batches; emphases += walk->exact[batch++].rows)
            for (int64_t row = 0; (int)(batch % 2) == half && row < walk->exact[batch].rows; row++) {
                if (emphases[row] > 0)
                    take_row(job, batch, row, emphases[row]);
                if (job->rows == CHUNK_ROWS)
                    add_chunk(job, for_down, half);
            }
        add_chunk(job, for_down, half);
    }
    int64_t width = for_down ? job->l->inner : job->l->width;
    qt_finish_hessian(job->sums.hessians[for_down], width, 1);
    job->growth[for_down] = damp(job->sums.hessians[for_down], width, for_down);
}

static qt_status read_matrix(expert_job *job, int which, const qt_state_dict *dict, float **values,
                             qt_error *err) {
    qt_weight matrix = *matrix_of(job->l->walk->experts, job->expert, which);
    matrix.tensor = dict->tensors.items[tensor_of(job->l->walk, job->expert, which)];
    QT_TRY(QT_NEW(&job->arena, *values, matrix.rows * matrix.columns, err));
    return qt_weight_read(&matrix, *values, err);
}

static qt_status make_room(expert_job *job, qt_error *err) {
    const layer *l = job->l;
    qt_arena *arena = &job->arena;
    for (int i = 0; i < 2; i++) {
        int64_t width = i ? l->inner : l->width;
        QT_TRY(QT_NEW(arena, job->sums.hessians[i], width * width, err));
        QT_TRY(QT_NEW(arena, job->x[i], CHUNK_ROWS * l->width, err));
        QT_TRY(QT_NEW(arena, job->inner[i], CHUNK_ROWS * l->inner, err));
        for (int which = 0; l->walk->quantized && which < MATRICES; which++)
            QT_TRY(QT_NEW(arena, job->sums.drifts[which][i], l->width * l->inner, err));
    }
    QT_TRY(QT_NEW(arena, job->up, CHUNK_ROWS * l->inner, err));
    return QT_NEW(arena, job->gaps, CHUNK_ROWS * qt_max(l->width, l->inner), err);
}

static qt_status visit(expert_job *job, int which, qt_error *err) {
    const qt_expert_walk *walk = job->l->walk;
    if (!wants(walk, job->expert, which))
        return QT_OK;
    QT_TRY(qt_backend_check(job->l->backend, err));
    size_t tensor = tensor_of(walk, job->expert, which);
    int64_t rows = matrix_of(walk->experts, job->expert, which)->rows;
    const float *own = walk->sensitivity->layers[tensor].row_weights;
    float *row_weights = NULL;
    QT_TRY(QT_NEW(&job->arena, row_weights, rows, err));
    for (int64_t row = 0; row < rows; row++) {
        double weight =
            (1 - UNSEEN_SHARE) * (own ? own[row] : 0) + UNSEEN_SHARE * job->l->even_rows[which][row];
        row_weights[row] = (float)(weight / job->growth[which == DOWN]); // damping is no claim to more bits
    }
    qt_layer_statistics statistics = {job->sums.hessians[which == DOWN], job->samples, row_weights,
                                      .drift = {job->sums.drifts[which][0], job->sums.drifts[which][1]}};
    return walk->visit(walk->user, tensor, job->samples > 0 ? &statistics : NULL, err);
}

static qt_status visit_expert(const layer *l, int64_t expert, qt_error *err) {
    const qt_expert_walk *walk = l->walk;
    QT_AUTO(expert_job) job = {.l = l, .expert = expert};
    choose_tokens(&job);
    QT_TRY(make_room(&job, err));
    for (int which = 0; which < MATRICES; which++)
        QT_TRY(read_matrix(&job, which, walk->model->dict, &job.dense[which], err));
    if (wants(walk, expert, GATE) || wants(walk, expert, UP))
        gather(&job, false);
    QT_TRY(visit(&job, GATE, err));
    QT_TRY(visit(&job, UP, err));
    if (!wants(walk, expert, DOWN))
        return QT_OK;
    for (int which = GATE; walk->quantized && which <= UP; which++)
        QT_TRY(read_matrix(&job, which, walk->quantized, &job.coded[which], err));
    gather(&job, true);
    return visit(&job, DOWN, err);
}

qt_status qt_visit_experts(const qt_expert_walk *walk, qt_error *err) {
    const qt_weight *gate = matrix_of(walk->experts, 0, GATE);
    QT_AUTO(layer) l = {walk, walk->quantizer->backend, .width = gate->columns, .inner = gate->rows};
    QT_TRY(route(&l, err));
    for (int which = 0; which < MATRICES; which++)
        QT_TRY(average_rows(&l, which, err));
    for (int64_t expert = qt_comm_rank(walk->comm); expert < walk->experts->count;
         expert += qt_comm_size(walk->comm))
        if (wants_expert(walk, expert))
            QT_TRY(visit_expert(&l, expert, err));
    return QT_OK;
}
