// The table of methods, and the loop that hands one a tensor's rows as plain matrices.
#include "quantize/tensor.h"

#include "base/numbers.h"
#include "base/threads.h"
#include "ckpt/encodings/traits.h"
#include "quantize/encodings/methods.h"
#include "quantize/row_chunks.h"

#include <string.h>

enum { RUN = 1024, COMPARED_PARTS = 16 };

static const qt_method NO_METHOD;

static const qt_method *const METHODS[QT_ENCODING_COUNT] = {
    [QT_ENCODING_DENSE] = &NO_METHOD,           [QT_ENCODING_PQ] = &qt_pq_method,
    [QT_ENCODING_INT] = &qt_int_method,         [QT_ENCODING_GGML] = &qt_ggml_method,
    [QT_ENCODING_TRELLIS] = &qt_trellis_method,
};

const qt_method *qt_method_of(const qt_encoding *encoding) {
    return METHODS[encoding->kind];
}

qt_factor_needs qt_factor_needs_of(const qt_encoding *encoding) {
    const qt_method *method = qt_method_of(encoding);
    return (qt_factor_needs){method->sorts_columns,
                             .joint = method->joint_columns ? method->joint_columns(encoding) : 1};
}

typedef struct error_sums {
    double error, norm;
} error_sums;

static void add_errors(error_sums *sums, const float *exact, const float *rounded, int64_t count) {
    double error = 0;
    double norm = 0;
#pragma omp simd reduction(+ : error, norm)
    for (int64_t i = 0; i < count; i++) {
        double difference = (double)exact[i] - rounded[i];
        error += difference * difference;
        norm += (double)exact[i] * exact[i];
    }
    sums->error += error;
    sums->norm += norm;
}

typedef struct comparison {
    const float *exact, *rounded;
    int64_t count;
    error_sums parts[COMPARED_PARTS];
} comparison;

static void compare_part(void *context, int64_t part, int thread) {
    (void)thread;
    comparison *c = context;
    int64_t first = c->count * part / COMPARED_PARTS;
    add_errors(&c->parts[part], c->exact + first, c->rounded + first,
               c->count * (part + 1) / COMPARED_PARTS - first);
}

static double relative_error(error_sums sums) {
    return sums.norm > 0 ? sums.error / sums.norm : 0;
}

// One tensor, coded a chunk of rows at a time. Each part of the whole is those of the chunks, end to end.
typedef struct job {
    const qt_quantizer *quantizer;
    qt_state_dict *dict;
    const qt_tensor *tensor;
    const qt_layer_statistics *statistics;
    qt_encoding encoding;
    uint8_t *parts[QT_MAX_PARTS];
    size_t filled[QT_MAX_PARTS];
    error_sums sums;
    double expected_kl;
    bool start_again; // a chunk needed f32 scales, which those before it do not have
} job;

// The encoding of one chunk, which is a plain matrix, and how many rows that has.
static int64_t split_rows(const job *work, qt_encoding *of_chunk) {
    const qt_method *method = qt_method_of(&work->encoding);
    int64_t rows = qt_encoding_matrix(&work->encoding, &work->tensor->shape).rows;
    *of_chunk = work->encoding;
    of_chunk->transposed = false;
    of_chunk->input_axes = 0;
    const qt_layer_statistics *statistics = work->statistics;
    int64_t most =
        method->split_rows ? method->split_rows(of_chunk, rows, statistics && statistics->hessian) : rows;
    // Each matrix of a stack has its own importance.
    int64_t each = statistics && statistics->matrices > 1 ? rows / statistics->matrices : 0;
    return most == QT_SMALL_CHUNKS && each && each % 8 == 0 ? each : most;
}

// Those of the chunk's rows. An importance matrix has its own for each matrix of a stack.
static const qt_layer_statistics *statistics_of(const job *work, const qt_row_chunks *chunks,
                                                qt_layer_statistics *room) {
    const qt_layer_statistics *whole = work->statistics;
    if (whole && whole->hessian) {
        *room = *whole;
        room->row_weights = whole->row_weights ? whole->row_weights + chunks->first : NULL;
        for (int half = 0; half < 2 && whole->drift[half] && !whole->drift_of_inputs; half++)
            room->drift[half] += chunks->first * chunks->view.size.columns;
        return room;
    }
    if (!whole || whole->matrices * chunks->rows != chunks->view.size.rows || chunks->first % chunks->rows)
        return whole;
    *room = (qt_layer_statistics){.importance = whole->importance +
                                                chunks->first / chunks->rows * chunks->view.size.columns,
                                  .matrices = 1};
    return room;
}

static qt_status choose_codes(job *work, qt_state_dict *dict, qt_tensor *chunk, const qt_encoding *encoding,
                              qt_row_chunks *chunks, qt_error *err) {
    qt_layer_statistics room;
    const qt_method *method = qt_method_of(encoding);
    bool uses_statistics =
        work->statistics && (!method->takes_statistics || method->takes_statistics(encoding));
    if (method->plain && !uses_statistics)
        return method->plain(work->quantizer, dict, chunk, encoding, chunks->values, err);
    QT_AUTO(qt_objective) objective = {0};
    double loss = 0;
    QT_TRY(qt_objective_make(&objective, work->quantizer, qt_factor_needs_of(encoding), chunks,
                             qt_is_coded_across(work->tensor, &work->encoding),
                             statistics_of(work, chunks, &room), err));
    QT_TRY(method->with_feedback(work->quantizer, dict, chunk, encoding, &objective, &loss, err));
    work->expected_kl += objective.measured ? loss / 2 : 0;
    return QT_OK;
}

// A method may have widened the type of its scales or its codebook.
static void adopt_table_type(qt_encoding *encoding, const qt_encoding *chosen) {
    for (const qt_parameter *p = qt_traits_of(encoding)->parameters; p->name; p++)
        if (p->is_widened)
            qt_parameter_set(p, encoding, qt_parameter_get(p, chosen));
}

static qt_status append_parts(job *work, const qt_tensor *chunk, qt_error *err) {
    qt_layout layout = qt_encoding_layout(&work->encoding, &work->tensor->shape, work->tensor->dtype);
    for (int part = 0; part < layout.count; part++) {
        if (!work->parts[part])
            QT_TRY(QT_NEW(&work->dict->arena, work->parts[part],
                          qt_shape_bytes(&layout.parts[part].shape, layout.parts[part].dtype), err));
        QT_TRY(qt_source_read(&chunk->parts[part], work->parts[part] + work->filled[part], err));
        work->filled[part] += chunk->parts[part].size;
    }
    return QT_OK;
}

typedef struct row_comparison {
    qt_row_chunks *exact;
    error_sums *sums;
} row_comparison;

static void compare_row(void *user, int64_t row, const float *values) {
    const row_comparison *c = user;
    add_errors(c->sums, qt_chunk_row(c->exact, row), values, c->exact->view.size.columns);
}

static qt_status compare_chunk(job *work, qt_row_chunks *chunks, const qt_tensor *chunk, qt_error *err) {
    const qt_method *method = qt_method_of(&chunk->encoding);
    QT_AUTO(qt_bytes) bytes = {0};
    if (method->decode_rows) {
        QT_TRY(qt_tensor_open_part(chunk, 0, &bytes, err));
        return method->decode_rows(&chunk->encoding,
                                   (qt_matrix_size){chunks->rows, chunks->view.size.columns}, bytes.data,
                                   compare_row, &(row_comparison){chunks, &work->sums}, err);
    }
    QT_TRY(qt_bytes_allocate(&bytes, (size_t)qt_tensor_elements(chunk) * sizeof(float), err));
    QT_TRY(qt_tensor_read_f32(chunk, bytes.owned, err));
    comparison c = {chunks->values, bytes.owned, .count = qt_tensor_elements(chunk)};
    qt_parallel(work->quantizer->backend->threads, COMPARED_PARTS, compare_part, &c);
    for (int part = 0; part < COMPARED_PARTS; part++) {
        work->sums.error += c.parts[part].error;
        work->sums.norm += c.parts[part].norm;
    }
    return QT_OK;
}

static qt_status code_chunk(job *work, qt_row_chunks *chunks, qt_encoding *asked, qt_error *err) {
    QT_AUTO(qt_state_dict) scratch = {0};
    qt_tensor chunk = {work->tensor->name, QT_SHAPE(chunks->rows, chunks->view.size.columns),
                       work->tensor->dtype, .origin = work->tensor->origin};
    QT_TRY(choose_codes(work, &scratch, &chunk, asked, chunks, err));
    adopt_table_type(&work->encoding, &chunk.encoding);
    work->start_again = chunks->first > 0 && !qt_encodings_equal(asked, &chunk.encoding);
    *asked = chunk.encoding;
    if (work->start_again)
        return QT_OK;
    QT_TRY(append_parts(work, &chunk, err));
    return compare_chunk(work, chunks, &chunk, err);
}

static qt_status code_chunks(job *work, qt_error *err) {
    qt_encoding of_chunk;
    QT_AUTO(qt_row_chunks) chunks = {0};
    qt_axes axes = qt_encoding_input_axes(&work->encoding, work->tensor->shape.rank);
    int64_t rows = split_rows(work, &of_chunk);
    if (qt_method_of(&of_chunk)->decode_rows && !qt_is_coded_across(work->tensor, &work->encoding))
        QT_TRY(qt_row_chunks_open_singly(&chunks, work->tensor, axes, rows, err));
    else
        QT_TRY(qt_row_chunks_open(&chunks, work->tensor, axes, rows, err));
    while (!work->start_again && qt_row_chunks_next(&chunks)) {
        if (chunks.first)
            QT_TRY(qt_check_stop(work->quantizer->reporter, err));
        QT_TRY(code_chunk(work, &chunks, &of_chunk, err));
    }
    return QT_OK;
}

qt_status qt_quantize_tensor(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                             const qt_encoding *encoding, const qt_layer_statistics *statistics,
                             qt_tensor_loss *loss, qt_error *err) {
    *loss = (qt_tensor_loss){0};
    QT_TRY_AT(qt_encoding_check(encoding, &tensor->shape, tensor->dtype, err), err, "tensor %s",
              tensor->name);
    QT_AUTO(qt_hessian_factor) factor = {0}; // for all chunks
    qt_layer_statistics kept;
    if (statistics && statistics->hessian) {
        kept = *statistics;
        kept.factor = kept.factor ? kept.factor : &factor;
        // A Hessian is of a matrix whose inputs are axis 0, or all the others.
        statistics = encoding->input_axes ? NULL : &kept;
    }
    job work = {.encoding = *encoding};
    do {
        work = (job){quantizer, dict, tensor, statistics, .encoding = work.encoding};
        QT_TRY(code_chunks(&work, err));
    } while (work.start_again);
    *loss = (qt_tensor_loss){relative_error(work.sums), work.expected_kl};
    qt_source parts[QT_MAX_PARTS];
    for (int part = 0; part < QT_MAX_PARTS; part++)
        parts[part] = qt_source_borrowed(work.parts[part], work.filled[part]);
    return qt_tensor_set_parts(tensor, &work.encoding, parts, err);
}

qt_status qt_cast_tensor(qt_state_dict *dict, qt_tensor *tensor, qt_dtype dtype, double *error,
                         qt_error *err) {
    QT_AUTO(qt_row_chunks) chunks = {0};
    QT_TRY(qt_row_chunks_open(&chunks, tensor, qt_axes_from(1, tensor->shape.rank), QT_SMALL_CHUNKS, err));
    error_sums sums = {0};
    while (qt_row_chunks_next(&chunks)) {
        int64_t count = chunks.rows * chunks.view.size.columns;
        for (int64_t first = 0; first < count; first += RUN) {
            float rounded[RUN];
            int64_t size = qt_min(RUN, count - first);
            memcpy(rounded, chunks.values + first, (size_t)size * sizeof(float));
            qt_dtype_round(dtype, rounded, (size_t)size);
            add_errors(&sums, chunks.values + first, rounded, size);
        }
    }
    *error = relative_error(sums);
    return qt_tensor_cast(dict, tensor, dtype, err);
}
