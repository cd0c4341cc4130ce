// The memory of a coded matrix, and the two layouts that need little more than a copy. Floats are transposed
// into panels, [panel][column][row of the panel]. Product-quantized blocks keep their packed codes, and their
// codebook [centroids, span] is rounded to int16: entry = round(value / largest magnitude * QT_CODED_PEAK).
#include "kernels/coded/make.h"

#include "base/bit_packing.h"
#include "base/numbers.h"
#include "base/threads.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>

// Also the gap after each array, into which a kernel's last load may reach.
enum { LINE_BYTES = 64 };

int64_t qt_coded_reserve(qt_coded *matrix, int64_t count, size_t item_bytes) {
    int64_t offset = qt_max((int64_t)matrix->bytes, LINE_BYTES);
    matrix->bytes = (size_t)(offset + qt_round_up(count * (int64_t)item_bytes, LINE_BYTES) + LINE_BYTES);
    return offset;
}

// Mapped, since fresh pages are zeros already and releasing them gives them back at once.
qt_status qt_coded_allocate(qt_coded *matrix, qt_error *err) {
    void *memory = mmap(NULL, matrix->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return QT_FAIL_MEMORY(err);
#ifdef MADV_HUGEPAGE
    madvise(memory, matrix->bytes, MADV_HUGEPAGE);
#endif
    matrix->data = memory;
    return QT_OK;
}

void qt_coded_release(qt_coded *matrix) {
    if (matrix->data)
        munmap((void *)matrix->data, matrix->bytes);
    *matrix = (qt_coded){0};
}

static inline void fill_panel(const qt_coded *matrix, const qt_float_source *source, int64_t panel,
                              const int64_t size) {
    int64_t first = panel * QT_CODED_PANEL_ROWS;
    int64_t rows = qt_min(QT_CODED_PANEL_ROWS, matrix->rows - first);
    int64_t row_step = size * (source->transposed ? 1 : matrix->columns);
    int64_t column_step = size * (source->transposed ? matrix->rows : 1);
    const uint8_t *from = source->values + first * row_step;
    uint8_t *to = QT_CODED_ARRAY(uint8_t, matrix, codes) + panel * matrix->stride;
    for (int64_t left = matrix->columns; left > 0;
         left--, from += column_step, to += QT_CODED_PANEL_ROWS * size)
        for (int64_t row = 0; row < rows; row++)
            memcpy(to + row * size, from + row * row_step, (size_t)size);
}

typedef struct float_coding {
    const qt_coded *matrix;
    const qt_float_source *source;
} float_coding;

static void fill_any_panel(void *context, int64_t panel, int thread) {
    (void)thread;
    const float_coding *c = context;
    if (c->source->bits == 32)
        fill_panel(c->matrix, c->source, panel, 4);
    else
        fill_panel(c->matrix, c->source, panel, 2);
}

qt_status qt_code_floats(qt_coded *matrix, const qt_float_source *source, int threads, qt_error *err) {
    matrix->kind = QT_CODED_FLOATS;
    matrix->bits = source->bits;
    matrix->bf16 = source->bf16;
    int64_t panels = qt_coded_groups(matrix) * (QT_CODED_GROUP_ROWS / QT_CODED_PANEL_ROWS);
    matrix->stride = matrix->columns * QT_CODED_PANEL_ROWS * source->bits / 8;
    matrix->codes = qt_coded_reserve(matrix, panels, (size_t)matrix->stride);
    QT_TRY(qt_coded_allocate(matrix, err));
    qt_parallel(threads, qt_ceil_div(matrix->rows, QT_CODED_PANEL_ROWS), fill_any_panel,
                &(float_coding){matrix, source});
    return QT_OK;
}

// NaN if a value is not finite, so that products show it.
static float largest_magnitude(const float *values, int64_t count) {
    float largest = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(values[i]))
            return NAN;
        largest = fmaxf(largest, fabsf(values[i]));
    }
    return largest;
}

qt_status qt_code_blocks(qt_coded *matrix, const qt_block_source *source, qt_error *err) {
    matrix->kind = QT_CODED_BLOCKS;
    matrix->bits = source->bits;
    matrix->span = source->span;
    int64_t places = qt_coded_groups(matrix) * QT_CODED_GROUP_ROWS;
    int64_t values = source->centroids * source->span;
    matrix->codes =
        qt_coded_reserve(matrix, qt_packed_bytes(places * qt_coded_spans(matrix), source->bits), 1);
    matrix->codebook = qt_coded_reserve(matrix, values, sizeof(int16_t));
    if (source->bits <= 8 && source->span == 2)
        matrix->planes = qt_coded_reserve(matrix, 256 * source->span, sizeof(int16_t));
    matrix->row_scales = qt_coded_reserve(matrix, places, sizeof(float));
    QT_TRY(qt_coded_allocate(matrix, err));
    int64_t bits = matrix->rows * qt_coded_spans(matrix) * source->bits;
    uint8_t *codes =
        memcpy(QT_CODED_ARRAY(uint8_t, matrix, codes), source->codes, (size_t)qt_ceil_div(bits, 8));
    codes[bits / 8] &= (uint8_t)((1U << bits % 8) - 1); // the rows of padding read the bits that follow
    float largest = largest_magnitude(source->codebook, values);
    int16_t *codebook = QT_CODED_ARRAY(int16_t, matrix, codebook);
    int16_t *planes = QT_CODED_ARRAY(int16_t, matrix, planes);
    for (int64_t i = 0; largest > 0 && i < values; i++) {
        codebook[i] = (int16_t)lrintf(source->codebook[i] / largest * QT_CODED_PEAK);
        if (matrix->planes)
            planes[i % source->span * 256 + i / source->span] = codebook[i];
    }
    for (int64_t row = 0; row < matrix->rows; row++)
        QT_CODED_ARRAY(float, matrix, row_scales)[row] = largest / QT_CODED_PEAK;
    return QT_OK;
}
