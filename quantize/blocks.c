// ggml's block types, without data: every column counts the same, and each value takes its nearest level.
#include "base/numbers.h"
#include "base/threads.h"
#include "quantize/block_scales.h"
#include "quantize/methods.h"

enum { ROWS_PER_TASK = 16 };

typedef struct job {
    const qt_encoding *encoding;
    qt_matrix_size size;
    const float *values;
    const float *importance; // of each column
    uint8_t *blocks;
} job;

static void encode_block(const job *work, int64_t row, int64_t column) {
    const qt_ggml_type *type = work->encoding->ggml;
    bool transposed = work->encoding->transposed;
    const float *first =
        work->values + (transposed ? column * work->size.rows + row : row * work->size.columns + column);
    int64_t stride = transposed ? work->size.rows : 1;
    float values[QT_GGML_MAX_BLOCK_VALUES];
    for (int i = 0; i < type->block_values; i++)
        values[i] = first[i * stride];
    qt_ggml_block block = {0};
    qt_choose_block_scales(type, values, work->importance + column, &block);
    qt_ggml_round(type, values, 0, type->block_values, &block);
    int64_t index = (row * work->size.columns + column) / type->block_values;
    qt_ggml_pack(type, &block, work->blocks + index * type->block_bytes);
}

qt_status qt_quantize_blocks(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                             const qt_encoding *encoding, const float *values, qt_error *err) {
    job work = {encoding, qt_encoding_matrix(encoding, &tensor->shape), .values = values};
    size_t bytes = qt_encoding_bytes(encoding, &tensor->shape, tensor->dtype);
    QT_TRY(QT_NEW(&dict->arena, work.blocks, bytes, err));
    QT_AUTO(qt_arena) scratch = {0};
    float *importance = NULL;
    QT_TRY(QT_NEW(&scratch, importance, work.size.columns, err));
    for (int64_t column = 0; column < work.size.columns; column++)
        importance[column] = 1;
    work.importance = importance;

    QT_PARALLEL_FOR(quantizer->backend->threads)
    for (int64_t top = 0; top < work.size.rows; top += ROWS_PER_TASK)
        for (int64_t column = 0; column < work.size.columns; column += encoding->ggml->block_values)
            for (int64_t row = top; row < qt_min(top + ROWS_PER_TASK, work.size.rows); row++)
                encode_block(&work, row, column);
    qt_source part = qt_source_borrowed(work.blocks, bytes);
    return qt_tensor_set_parts(tensor, encoding, &part, err);
}
