// The product of kernels/coded/coded.h. For up to 192 tokens at a time:
//
// 1. Each token is rounded (coded_inputs.h), once for all the matrices that see it alike.
// 2. A task takes a group of 32 rows. It decodes one segment after another (coded_words.h, coded_trellis.h),
//    and multiplies each by all the tokens (coded_sums.h). The groups of all outputs are shared out together.
// 3. The task finishes its results, unless they are needed in another order, beside another output's, or by
//    an activation that is more than a ReLU. Those are kept by place, and finished a token at a time.
#pragma once

#include "kernels/simd/coded_tasks.h"

static int64_t section_count_of(const qt_coded *w) {
    return w->kind == QT_CODED_TRELLIS ? qt_ceil_div(w->rows, QT_TRELLIS_SECTION_ROWS) : 1;
}

static bool round_alike(const qt_coded *a, const qt_coded *b) {
    return a->kind == b->kind && a->kind != QT_CODED_TRELLIS && a->shorts == b->shorts &&
           a->narrow == b->narrow && zero_of(a) == zero_of(b) &&
           (a->kind == QT_CODED_BLOCKS || a->span == b->span);
}

static int64_t token_bytes(const qt_coded *w, int64_t section) {
    return w->kind == QT_CODED_FLOATS ? 0 : lay_out_tokens(w, section, NULL, NULL);
}

static void run_round(const qt_backend *backend, product_job *job) {
    const qt_coded_product *p = job->product;
    int64_t columns = p->outputs[0].weights.columns;
    int64_t groups = 0;
    for (int64_t i = 0; i < job->section_count; i++)
        groups += job->sections[i].groups;
    int threads = qt_host_threads(backend, job->count * groups * GROUP_ROWS * columns / 4);
    job->tasks = 0;
    for (section_job *own = job->sections; own < job->sections + job->section_count; own++) {
        // Few tokens find a float's widened panels in L1. Many would rather be read fewer times.
        bool wide = p->outputs[own->output].weights.kind == QT_CODED_FLOATS && job->count > FEW_ROWS;
        own->task_groups =
            wide ? qt_ceil_div(own->groups,
                               qt_round_up(qt_ceil_div(own->groups * GROUP_ROWS, BLOCK_COLUMNS), threads))
                 : 1;
        own->first_task = job->tasks;
        job->tasks += qt_ceil_div(own->groups, own->task_groups);
    }
    // With too few groups for the threads, each is decoded more than once.
    int64_t splits = qt_max(
        1, qt_min((int64_t)2 * (threads - 1) / qt_max(job->tasks, 1) + 1, job->count / LEAST_TASK_TOKENS));
    job->task_tokens = qt_round_up(qt_ceil_div(job->count, splits), TILE_TOKENS);
    qt_parallel(qt_host_threads(backend, 4 * job->count * job->round_count * columns),
                qt_ceil_div(job->count, LANES) * job->round_count, round_task, job);
    qt_parallel(threads, job->tasks * qt_ceil_div(job->count, job->task_tokens), multiply_task, job);
    job->section_count = job->round_count = 0;
}

// `memory` has `bytes` for rounded tokens.
static void multiply_tokens(const qt_backend *backend, product_job *job, char *memory, int64_t bytes) {
    const qt_coded_product *p = job->product;
    int64_t used = 0;
    for (int output = 0; output < p->output_count; output++) {
        const qt_coded *w = &p->outputs[output].weights;
        int64_t section_groups = w->kind == QT_CODED_TRELLIS ? QT_CODED_SECTION_GROUPS : qt_coded_groups(w);
        for (int64_t section = 0; section < section_count_of(w); section++) {
            bool shares = output && job->section_count && round_alike(w, &p->outputs[output - 1].weights);
            int64_t needed = job->count * token_bytes(w, section);
            if (job->section_count == MOST_SECTIONS || (!shares && used + needed > bytes)) {
                run_round(backend, job);
                used = shares = false;
            }
            section_job *own = &job->sections[job->section_count++];
            int64_t first = section * section_groups;
            *own = (section_job){output, section, first,
                                 .groups = qt_min(section_groups, qt_coded_groups(w) - first)};
            if (shares) {
                own->x = own[-1].x;
            } else if (needed) {
                lay_out_tokens(w, section, memory + used, &own->x);
                used += needed;
                job->to_round[job->round_count++] = own;
            }
        }
    }
    run_round(backend, job);
    int64_t rows = 0;
    for (int output = 0; output < p->output_count; output++)
        rows += needs_finishing(job, output) ? p->outputs[output].weights.rows : 0;
    if (rows)
        qt_parallel_ranges(qt_host_threads(backend, 4 * job->count * rows), job->count,
                           job->count < 2 * (int64_t)LANES ? 1 : LANES, finish_tokens, job);
}

static bool is_left_unfinished(const qt_coded_product *p, int output) {
    qt_coded_kind kind = p->outputs[output].weights.kind;
    return p->gated || kind == QT_CODED_TRELLIS || kind == QT_CODED_FLOATS ||
           (p->activation != QT_IDENTITY && p->activation != QT_RELU);
}

// Otherwise unfinished results wait in y.
static bool waits_in_scratch(const qt_coded_product *p, int output) {
    return is_left_unfinished(p, output) && (p->outputs[output].accumulate || (p->gated && output));
}

// What comes before the codes is needed first, a little at a time, and has long left the caches.
static void fetch_tables(const qt_coded *w) {
    enum { MOST_BYTES = 12 << 10 };
    if (w->kind == QT_CODED_TRELLIS)
        fetch_bytes(w->data, qt_min(w->codes, MOST_BYTES));
}

static void coded_product(qt_backend *backend, const qt_coded_product *p) {
    for (int output = 0; output < p->output_count; output++)
        fetch_tables(&p->outputs[output].weights);
    if (!p->count)
        return;
    product_job job;
    job.product = p;
    job.section_count = job.round_count = 0;
    int64_t tokens = qt_round_up(qt_ceil_div(p->count, qt_ceil_div(p->count, MOST_TOKENS)), TILE_TOKENS);
    int64_t space_floats = DECODED_FLOATS + tokens * GROUP_ROWS;
    int64_t rounded_bytes = ROUND_BYTES;
    int64_t waiting_floats = 0;
    for (int output = 0; output < p->output_count; output++) {
        const qt_coded *w = &p->outputs[output].weights;
        if (w->kind == QT_CODED_TRELLIS) {
            prepare_trellis();
            space_floats = qt_max(space_floats,
                                  (p->gated ? 2 : 1) *
                                      ordering_floats(w, permuted_tokens(qt_min(tokens, p->count), w->rows)));
        }
        space_floats =
            qt_max(space_floats, w->kind == QT_CODED_FLOATS ? PACKED_BLOCK_FLOATS
                                                            : rounding_floats(w, qt_min(tokens, p->count)));
        for (int64_t section = 0; section < section_count_of(w); section++)
            rounded_bytes = qt_max(rounded_bytes, tokens * token_bytes(w, section));
        waiting_floats += waits_in_scratch(p, output) ? qt_round_up(tokens * w->rows, 16) : 0;
    }
    job.space_floats = qt_round_up(space_floats, 16);
    job.spaces =
        qt_host_scratch(backend, backend->threads * job.space_floats + waiting_floats + rounded_bytes / 4);
    if (!job.spaces)
        return;
    for (job.first = 0; job.first < p->count; job.first += tokens) {
        job.count = qt_min(tokens, p->count - job.first);
        float *free_space = job.spaces + backend->threads * job.space_floats;
        for (int output = 0; output < p->output_count; output++) {
            const qt_coded_output *out = &p->outputs[output];
            job.unfinished[output] = waits_in_scratch(p, output)     ? free_space
                                     : is_left_unfinished(p, output) ? out->y + job.first * out->weights.rows
                                                                     : NULL;
            free_space += waits_in_scratch(p, output) ? qt_round_up(tokens * out->weights.rows, 16) : 0;
        }
        multiply_tokens(backend, &job, (char *)free_space, rounded_bytes);
    }
}
