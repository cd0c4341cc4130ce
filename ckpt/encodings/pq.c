#include "ckpt/encodings/pq.h"

#include "base/bit_packing.h"
#include "base/half.h"
#include "base/numbers.h"
#include "ckpt/encodings/traits.h"

#include <assert.h>
#include <math.h>
#include <string.h>

int qt_pq_code_bits(const qt_pq_parameters *pq) {
    int bits = 1;
    while ((1 << bits) < pq->centroids)
        bits++;
    return bits;
}

static int64_t block_count(const qt_pq_parameters *pq, qt_matrix_size matrix) {
    return matrix.rows * qt_ceil_div(matrix.columns, pq->block_size);
}

static size_t codebook_values(const qt_pq_parameters *pq) {
    return (size_t)pq->centroids * (size_t)pq->block_size;
}

int64_t qt_pq_block_count(const qt_encoding *encoding, const qt_shape *shape) {
    return block_count(&encoding->pq, qt_encoding_matrix(encoding, shape));
}

static qt_status check(const qt_encoding *encoding, qt_matrix_size matrix, qt_error *err) {
    (void)matrix;
    const qt_pq_parameters *pq = &encoding->pq;
    if (pq->centroids < 1 || pq->centroids > QT_PQ_MAX_CENTROIDS)
        return QT_FAIL(err, QT_ERR_INPUT, "pq takes 1 to %d centroids, not %d", QT_PQ_MAX_CENTROIDS,
                       pq->centroids);
    if (pq->block_size < 1 || pq->block_size > QT_PQ_MAX_BLOCK_SIZE)
        return QT_FAIL(err, QT_ERR_INPUT, "pq takes a block size of 1 to %d, not %d", QT_PQ_MAX_BLOCK_SIZE,
                       pq->block_size);
    return QT_OK;
}

static qt_layout layout(const qt_encoding *encoding, qt_matrix_size matrix) {
    const qt_pq_parameters *pq = &encoding->pq;
    qt_part_layout codes = {"codes", QT_U8,
                            QT_SHAPE(qt_packed_bytes(block_count(pq, matrix), qt_pq_code_bits(pq)))};
    qt_part_layout codebook = {"codebook", qt_table_dtype(pq->f32_codebook),
                               QT_SHAPE(pq->centroids, pq->block_size)};
    return (qt_layout){2, {[QT_PQ_CODES] = codes, [QT_PQ_CODEBOOK] = codebook}};
}

static qt_status check_code(const qt_pq_parameters *pq, uint32_t code, qt_error *err) {
    if (code >= (uint32_t)pq->centroids)
        return QT_FAIL(err, QT_ERR_INPUT, "code %u is beyond its %d centroids; quantize the original again",
                       code, pq->centroids);
    return QT_OK;
}

static void read_codebook(const qt_pq_parameters *pq, const qt_bytes *stored, float *codebook) {
    qt_dtype_to_f32(qt_table_dtype(pq->f32_codebook), stored->data, 0, codebook_values(pq), codebook);
}

// The usual sizes are constants, so that no function is called.
static inline void copy_block(float *to, const float *from, int64_t count) {
    if (count == 2)
        memcpy(to, from, 2 * sizeof *to);
    else if (count == 4)
        memcpy(to, from, 4 * sizeof *to);
    else if (count == 8)
        memcpy(to, from, 8 * sizeof *to);
    else
        memcpy(to, from, (size_t)count * sizeof *to);
}

static qt_status decode(const qt_encoding *encoding, qt_matrix_size matrix, const qt_bytes *parts,
                        float *values, qt_error *err) {
    const qt_pq_parameters *pq = &encoding->pq;
    QT_AUTO(qt_arena) scratch = {0};
    float *codebook = NULL;
    QT_TRY(QT_NEW(&scratch, codebook, codebook_values(pq), err));
    read_codebook(pq, &parts[QT_PQ_CODEBOOK], codebook);
    int bits = qt_pq_code_bits(pq);
    const uint8_t *packed = parts[QT_PQ_CODES].data;
    size_t block = 0;
    for (int64_t row = 0; row < matrix.rows; row++) {
        for (int64_t column = 0; column < matrix.columns; column += pq->block_size) {
            uint32_t code = bits == 8 ? packed[block++] : qt_packed_get(packed, block++, bits);
            QT_TRY(check_code(pq, code, err));
            copy_block(values + row * matrix.columns + column, codebook + (int64_t)code * pq->block_size,
                       qt_min(pq->block_size, matrix.columns - column));
        }
    }
    return QT_OK;
}

static qt_status to_coded(const qt_encoding *encoding, const qt_bytes *parts, const qt_coding *coding,
                          qt_coded *matrix, qt_error *err) {
    const qt_pq_parameters *pq = &encoding->pq;
    int bits = qt_pq_code_bits(pq);
    size_t blocks = (size_t)block_count(pq, (qt_matrix_size){matrix->rows, matrix->columns});
    for (size_t block = 0; pq->centroids < 1 << bits && block < blocks; block++)
        QT_TRY(check_code(pq, qt_packed_get(parts[QT_PQ_CODES].data, block, bits), err));
    QT_AUTO(qt_arena) scratch = {0};
    float *codebook = NULL;
    QT_TRY(QT_NEW(&scratch, codebook, codebook_values(pq), err));
    read_codebook(pq, &parts[QT_PQ_CODEBOOK], codebook);
    return qt_code_blocks(
        matrix, &(qt_block_source){bits, pq->block_size, pq->centroids, parts[QT_PQ_CODES].data, codebook},
        coding->threads, err);
}

static qt_suited_noise noise(const qt_encoding *encoding, int64_t columns) {
    (void)columns;
    return (qt_suited_noise){.width = encoding->pq.block_size};
}

const qt_encoding_traits qt_pq_traits = {
    .name = "pq",
    .parameters =
        {
            {QT_PARAMETER("block_size", WHOLE, pq.block_size), " ", "block_size", 1, QT_PQ_MAX_BLOCK_SIZE,
             .usual = 8, .help = "Weights per block"},
            {QT_PARAMETER("centroids", WHOLE, pq.centroids), "x", "centroids", 2, QT_PQ_MAX_CENTROIDS,
             .usual = 256, .help = "Entries in the codebook"},
            {QT_PARAMETER("codebook_dtype", TABLE_DTYPE, pq.f32_codebook), .label = " f32",
             .is_widened = true},
        },
    .check = check,
    .layout = layout,
    .decode = decode,
    .code = to_coded,
    .noise = noise,
    .stores_rows = true,
};

static bool needs_f32(const qt_pq_parameters *pq, const float *codebook) {
    for (size_t i = 0; i < codebook_values(pq); i++)
        if (fabsf(codebook[i]) > QT_F16_MAX)
            return true;
    return pq->f32_codebook;
}

void qt_pq_round_codebook(const qt_encoding *encoding, float *codebook) {
    qt_dtype_round(qt_table_dtype(needs_f32(&encoding->pq, codebook)), codebook,
                   codebook_values(&encoding->pq));
}

static qt_status set_with_codebook(qt_state_dict *dict, qt_tensor *tensor, qt_encoding encoding,
                                   qt_source codes, const float *codebook, qt_error *err) {
    qt_source parts[QT_MAX_PARTS] = {[QT_PQ_CODES] = codes};
    encoding.pq.f32_codebook = needs_f32(&encoding.pq, codebook);
    qt_status status = qt_table_store(dict, "codebook", codebook, codebook_values(&encoding.pq),
                                      encoding.pq.f32_codebook, &parts[QT_PQ_CODEBOOK], err);
    QT_TRY(qt_tensor_locate(tensor, status, err));
    return qt_tensor_set_parts(tensor, &encoding, parts, err);
}

qt_status qt_tensor_set_pq(qt_state_dict *dict, qt_tensor *tensor, const qt_encoding *encoding,
                           const uint32_t *codes, const float *codebook, qt_error *err) {
    assert(encoding->kind == QT_ENCODING_PQ);
    QT_TRY(qt_tensor_locate(tensor, qt_encoding_check(encoding, &tensor->shape, tensor->dtype, err), err));
    int64_t count = qt_pq_block_count(encoding, &tensor->shape);
    int bits = qt_pq_code_bits(&encoding->pq);
    size_t size = (size_t)qt_packed_bytes(count, bits);
    uint8_t *packed = NULL;
    QT_TRY(QT_NEW(&dict->arena, packed, size, err));
    for (size_t block = 0; block < (size_t)count; block++) {
        QT_TRY_AT(check_code(&encoding->pq, codes[block], err), err, "tensor %s", tensor->name);
        if (bits == 8)
            packed[block] = (uint8_t)codes[block];
        else
            qt_packed_put(packed, block, bits, codes[block]);
    }
    return set_with_codebook(dict, tensor, *encoding, qt_source_borrowed(packed, size), codebook, err);
}

qt_status qt_tensor_set_pq_codebook(qt_state_dict *dict, qt_tensor *tensor, const float *codebook,
                                    qt_error *err) {
    assert(tensor->encoding.kind == QT_ENCODING_PQ);
    return set_with_codebook(dict, tensor, tensor->encoding, tensor->parts[QT_PQ_CODES], codebook, err);
}

qt_status qt_tensor_read_pq_codes(const qt_tensor *tensor, uint32_t *codes, qt_error *err) {
    const qt_encoding *encoding = &qt_tensor_owner(tensor)->encoding;
    assert(encoding->kind == QT_ENCODING_PQ);
    QT_AUTO(qt_bytes) packed = {0};
    QT_TRY(qt_tensor_open_part(tensor, QT_PQ_CODES, &packed, err));
    int bits = qt_pq_code_bits(&encoding->pq);
    size_t count = (size_t)qt_pq_block_count(encoding, &tensor->shape);
    uint32_t highest = 0;
    for (size_t block = 0; block < count; block++) {
        codes[block] = qt_packed_get(packed.data, block, bits);
        highest = codes[block] > highest ? codes[block] : highest;
    }
    return qt_tensor_locate(tensor, check_code(&encoding->pq, highest, err), err);
}

qt_status qt_tensor_read_pq_codebook(const qt_tensor *tensor, float *codebook, qt_error *err) {
    const qt_encoding *encoding = &qt_tensor_owner(tensor)->encoding;
    assert(encoding->kind == QT_ENCODING_PQ);
    QT_AUTO(qt_bytes) stored = {0};
    QT_TRY(qt_tensor_open_part(tensor, QT_PQ_CODEBOOK, &stored, err));
    read_codebook(&encoding->pq, &stored, codebook);
    return QT_OK;
}
