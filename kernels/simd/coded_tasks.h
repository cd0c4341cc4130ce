// The three kinds of task of a coded product, which coded_product.h plans: rounding some tokens, multiplying
// a group of rows, and finishing some tokens' results.
#pragma once

#include "kernels/simd/activation.h"
#include "kernels/simd/coded_floats.h"
#include "kernels/simd/coded_trellis.h"

enum {
    MOST_TOKENS = 192,
    MOST_SECTIONS = 32,      // of one round, whose rounded tokens lie side by side
    ROUND_BYTES = 512 << 10, // unless one section needs more
    DECODED_FLOATS = PIECE_LANES / 2 * GROUP_ROWS,
    LEAST_TASK_TOKENS = 16,
};

// The rows of one output that share their rounded tokens.
typedef struct section_job {
    int output;
    int64_t section, first_group, groups;
    int64_t first_task, task_groups;
    rounded_tokens x;
} section_job;

typedef struct product_job {
    const qt_coded_product *product;
    int64_t first, count;                     // of the tokens
    float *unfinished[QT_CODED_MOST_OUTPUTS]; // [count, rows] by place; NULL if its tasks finish it
    float *spaces;
    int64_t space_floats; // of each thread
    section_job sections[MOST_SECTIONS];
    int64_t section_count, tasks, task_tokens;
    const section_job *to_round[MOST_SECTIONS];
    int64_t round_count;
} product_job;

static void sum_group(const qt_coded *w, int64_t section, int64_t group, const rounded_tokens *x,
                      int64_t count, uint32_t *space, group_floats *sums) {
    if (w->narrow && count == 1) {
        *sums = stream_narrow(w, group, x);
        return;
    }
    const qt_coded_segment *segments = qt_coded_segments(w, section);
    const int64_t spans = w->kind == QT_CODED_INTEGERS ? qt_coded_spans(w) : 0;
    segment_weights weights = {0};
    int16_t with_remainders[MOST_TOKENS];
    int64_t remainder_count = 0;
    for (int64_t t = 0; t < count; t++) {
        sums[t] = same_for_all_rows(0);
        with_remainders[remainder_count] = (int16_t)t;
        remainder_count += tokens_from(x, t).extras->remainder_count > 0;
    }
    for (int64_t i = 0, end = section_of(w, section)->segments; i < end; i++) {
        weights.index = i;
        weights.segment = segments[i];
        if (w->kind == QT_CODED_INTEGERS)
            decode_integers(w, group, spans, space, &weights);
        else if (w->kind == QT_CODED_BLOCKS)
            decode_blocks(w, group, space, &weights);
        else if (!decode_trellis(w, group, space, &weights))
            break;
        multiply_segment(&weights, x, count, sums);
        if (remainder_count && weights.method == BY_SETS)
            sum_remainders(&weights, x, with_remainders, remainder_count, sums);
    }
}

// Where a group's results go, and what is done to them on the way.
typedef struct group_output {
    float *y; // the first token's
    int64_t stride;
    group_floats scales, bias;
    bool relu, accumulate;
} group_output;

INLINE void store_sums(const group_output *out, const bool trellis, const int64_t rows,
                       const rounded_tokens *x, int64_t count, const group_floats *sums) {
    const group_output own = *out;
    for (int64_t t = 0; t < count; t++) {
        const group_floats z = trellis ? hadamard_of_group(in_order_of_rows(&sums[t])) : sums[t];
        const vec mean = splat(trellis ? tokens_from(x, t).extras->mean : 0);
        float *y = own.y + t * own.stride;
        QT_UNROLL(8)
        for (int64_t v = 0; v < GROUP_VECTORS; v++) {
            if (v * LANES >= rows)
                break;
            vec value = z.rows[v] * own.scales.rows[v] + (trellis ? mean : own.bias.rows[v]);
            if (!trellis && own.relu)
                value = larger(splat(0), value);
            if (!trellis && own.accumulate)
                value += load_some(y + v * LANES, rows - v * LANES);
            store_some(y + v * LANES, value, rows - v * LANES);
        }
    }
}

// For `count` of the job's tokens from `first` on.
static void multiply_group(const product_job *job, const section_job *own, int64_t group, int64_t first,
                           int64_t count, float *space) {
    const qt_coded_output *output = &job->product->outputs[own->output];
    const qt_coded *w = &output->weights;
    const int64_t place = group * GROUP_ROWS;
    const int64_t rows = qt_min(GROUP_ROWS, w->rows - place);
    float *unfinished = job->unfinished[own->output];
    group_output out = {(unfinished ? unfinished : output->y + job->first * w->rows) + first * w->rows +
                            place,
                        w->rows, .relu = !unfinished && job->product->activation == QT_RELU,
                        .accumulate = !unfinished && output->accumulate};
    for (int64_t row = 0; row < rows; row += LANES) {
        out.scales.rows[row / LANES] = load(QT_CODED_ARRAY(const float, w, row_scales) + place + row);
        if (!unfinished && output->bias)
            out.bias.rows[row / LANES] = load_some(output->bias + place + row, rows - row);
    }
    // Each token's results lie far from the next one's, where the processor would not look for them.
    for (int64_t t = 0; t < count; t++) {
        __builtin_prefetch(out.y + t * out.stride + rows / 2 - 1, 1, 2);
        __builtin_prefetch(out.y + t * out.stride + rows - 1, 1, 2);
    }
    const rounded_tokens x = tokens_from(&own->x, first);
    group_floats *sums = (group_floats *)(space + DECODED_FLOATS);
    sum_group(w, own->section, group, &x, count, (uint32_t *)space, sums);
    if (rows < GROUP_ROWS)
        store_sums(&out, w->kind == QT_CODED_TRELLIS, rows, &x, count, sums);
    else if (w->kind == QT_CODED_TRELLIS)
        store_sums(&out, true, GROUP_ROWS, &x, count, sums);
    else
        store_sums(&out, false, GROUP_ROWS, &x, count, sums);
}

static void multiply_task(void *context, int64_t index, int thread) {
    const product_job *job = context;
    int64_t task = index % job->tasks;
    const section_job *own = job->sections;
    while (own + 1 < job->sections + job->section_count && own[1].first_task <= task)
        own++;
    const qt_coded *w = &job->product->outputs[own->output].weights;
    float *space = job->spaces + thread * job->space_floats;
    int64_t first = index / job->tasks * job->task_tokens;
    int64_t count = qt_min(job->task_tokens, job->count - first);
    int64_t group = own->first_group + (task - own->first_task) * own->task_groups;
    int64_t end = qt_min(group + own->task_groups, own->first_group + own->groups);
    if (w->kind == QT_CODED_FLOATS)
        multiply_floats(&(float_task){w, group * GROUP_ROWS, qt_min(end * GROUP_ROWS, w->rows), count,
                                      job->product->x + (job->first + first) * w->columns,
                                      job->unfinished[own->output] + first * w->rows},
                        space);
    for (; w->kind != QT_CODED_FLOATS && group < end; group++)
        multiply_group(job, own, group, first, count, space);
}

// Up to LANES tokens for one section.
static void round_task(void *context, int64_t index, int thread) {
    const product_job *job = context;
    const section_job *own = job->to_round[index % job->round_count];
    const qt_coded *w = &job->product->outputs[own->output].weights;
    int64_t first = index / job->round_count * LANES;
    const rounded_tokens out = tokens_from(&own->x, first);
    round_tokens(w, own->section, job->product->x + (job->first + first) * w->columns,
                 qt_min(LANES, job->count - first), &out, job->spaces + thread * job->space_floats);
}

typedef struct token_rows {
    const float *first;
    int64_t stride;
} token_rows;

// The work space of results_by_row, for that many tokens at once.
static int64_t ordering_floats(const qt_coded *w, int64_t tokens) {
    return (tokens == 1 ? 1 : 2 * tokens) * (w->rows + LANES);
}

// Some tokens' results of one output, in `space` if they have to be put in order.
static token_rows results_by_row(const product_job *job, int output, int64_t first, int64_t count,
                                 float *space) {
    const qt_coded *w = &job->product->outputs[output].weights;
    const float *by_place = job->unfinished[output] + first * w->rows;
    if (w->kind != QT_CODED_TRELLIS)
        return (token_rows){by_place, w->rows};
    int64_t stride = w->rows + LANES;
    permute_tokens((permutation){QT_CODED_ARRAY(const int32_t, w, trellis.row_places), w->rows, w->rows},
                   count, by_place, space, stride, space + count * stride);
    return (token_rows){space, stride};
}

static bool needs_finishing(const product_job *job, int output) {
    const qt_coded_product *p = job->product;
    const qt_coded_output *out = &p->outputs[output];
    if (p->gated)
        return output == 0;
    return job->unfinished[output] && (out->weights.kind == QT_CODED_TRELLIS || out->bias ||
                                       out->accumulate || p->activation != QT_IDENTITY);
}

// y = y? + activation(z + bias?) (factors + the second bias?)?
INLINE void finish_token(const qt_coded_product *p, const qt_activation_kind activation, int output,
                         int64_t token, const float *z, const float *factors) {
    const qt_coded_output *out = &p->outputs[output];
    const float *bias = out->bias;
    const float *second_bias = factors ? p->outputs[1].bias : NULL;
    const bool accumulate = out->accumulate;
    float *y = out->y + token * out->weights.rows;
    for (int64_t i = 0, left = out->weights.rows; left > 0; i += LANES, left -= LANES) {
        vec value = load_some(z + i, left);
        value = activate(activation, bias ? value + load_some(bias + i, left) : value).value;
        if (factors)
            value *= second_bias ? load_some(factors + i, left) + load_some(second_bias + i, left)
                                 : load_some(factors + i, left);
        store_some(y + i, accumulate ? value + load_some(y + i, left) : value, left);
    }
}

static void finish_output(const product_job *job, int output, int64_t first, int64_t count, float *space) {
    const qt_coded_product *p = job->product;
    token_rows z = results_by_row(job, output, first, count, space);
    token_rows factors = p->gated ? results_by_row(job, 1, first, count,
                                                   space + ordering_floats(&p->outputs[0].weights, count))
                                  : z;
    for (int64_t t = 0, token = job->first + first; t < count; t++, token++)
        if (!p->gated && p->activation == QT_IDENTITY)
            finish_token(p, QT_IDENTITY, output, token, z.first + t * z.stride, NULL);
        else if (!p->gated && p->activation == QT_RELU)
            finish_token(p, QT_RELU, output, token, z.first + t * z.stride, NULL);
        else
            finish_token(p, p->activation, output, token, z.first + t * z.stride,
                         p->gated ? factors.first + t * factors.stride : NULL);
}

static void finish_tokens(const void *context, int64_t first, int64_t end, int thread) {
    const product_job *job = context;
    for (int output = 0; output < job->product->output_count; output++)
        for (int64_t token = first, count = 0; needs_finishing(job, output) && token < end; token += count) {
            count = permuted_tokens(end - token, job->product->outputs[output].weights.rows);
            finish_output(job, output, token, count, job->spaces + thread * job->space_floats);
        }
}
