// Hands `int` to the kernels, for the variants that they have a layout for.
#include "base/bit_packing.h"
#include "ckpt/encodings/int_reader.h"

static void read_row(const void *user, int64_t row, const qt_integer_row *out) {
    const qt_int_reader *reader = user;
    const qt_int_blocks *blocks = &reader->blocks;
    int bits = reader->integer->bits;
    int64_t bit = row * blocks->size.columns * bits;
    int64_t size = qt_packed_bytes(blocks->size.columns, bits);
    const uint8_t *from = reader->parts[QT_INT_CODES] + bit / 8;
    memcpy(out->codes, from, (size_t)size);
    for (int64_t i = 0; bit % 8 && i < size; i++) {
        int next = (size_t)(bit / 8 + i + 1) < reader->code_bytes ? from[i + 1] : 0;
        out->codes[i] = (uint8_t)((from[i] | next << 8) >> bit % 8);
    }
    int64_t first = qt_int_first_block(blocks, row);
    qt_int_read_steps(reader, first, blocks->across, out->scales);
    qt_int_read_zeros(reader, first, blocks->across, out->zero_points);
    if (reader->integer->offsets)
        qt_int_read_offsets(reader, first, blocks->across, out->offsets);
}

qt_status qt_int_to_coded(const qt_encoding *encoding, const qt_bytes *parts, const qt_coding *coding,
                          qt_coded *matrix, qt_error *err) {
    const qt_int_parameters *integer = &encoding->integer;
    qt_int_reader reader;
    QT_TRY(qt_int_reader_open(&reader, integer, (qt_matrix_size){matrix->rows, matrix->columns}, parts, err));
    int64_t width = reader.blocks.width;
    if (integer->levels != QT_LEVELS_INTEGERS || integer->bits < QT_INT_MIN_BITS || integer->act_order ||
        reader.blocks.cross_rows || (width < matrix->columns && width % QT_CODED_LEAST_SPAN))
        return QT_OK;
    // Inputs that are rounded as another runtime does must not be rounded to bytes again.
    matrix->shorts |= integer->inputs.bits != 0;
    qt_integer_source source = {
        integer->bits,        width,           .symmetric = !integer->zero_point && !integer->offsets,
        .read_row = read_row, .user = &reader, .has_offsets = integer->offsets};
    return qt_code_integers(matrix, &source, coding->threads, err);
}
