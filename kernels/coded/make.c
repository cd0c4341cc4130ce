// The memory of a coded matrix, and the layout that needs little more than a copy: floats are transposed into
// panels, [panel][column][row of the panel].
#include "kernels/coded/make.h"

#include "base/numbers.h"
#include "base/threads.h"

#include <string.h>
#include <sys/mman.h>

// Also the gap on both sides of each array, into which a kernel's loads may reach.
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

static int64_t segment_end(const qt_coded *matrix, int64_t span, int64_t lane) {
    int64_t longest = matrix->narrow ? QT_CODED_BLOCK_COLUMNS : QT_CODED_PIECE_LANES;
    return qt_min(qt_min(qt_round_up(lane + 1, span), qt_round_up(lane + 1, longest)), matrix->columns);
}

qt_status qt_coded_allocate_with_segments(qt_coded *matrix, int64_t span, qt_error *err) {
    for (int64_t lane = 0; lane < matrix->columns; lane = segment_end(matrix, span, lane))
        matrix->most_segments++;
    matrix->most_lanes = qt_round_up(matrix->columns, QT_CODED_STEP_LANES);
    matrix->sections = qt_coded_reserve(matrix, 1, sizeof(qt_coded_section));
    matrix->segments = qt_coded_reserve(matrix, matrix->most_segments, sizeof(qt_coded_segment));
    matrix->row_scales =
        qt_coded_reserve(matrix, qt_coded_groups(matrix) * QT_CODED_GROUP_ROWS, sizeof(float));
    QT_TRY(qt_coded_allocate(matrix, err));
    int32_t count = (int32_t)matrix->most_segments;
    int32_t shorts = matrix->shorts ? count : 0;
    *QT_CODED_ARRAY(qt_coded_section, matrix, sections) =
        (qt_coded_section){(int32_t)matrix->most_lanes, count, shorts, shorts};
    qt_coded_segment *segment = QT_CODED_ARRAY(qt_coded_segment, matrix, segments);
    for (int64_t lane = 0; lane < matrix->columns; lane = segment_end(matrix, span, lane))
        *segment++ = (qt_coded_segment){(int32_t)lane, (int32_t)(segment_end(matrix, span, lane) - lane),
                                        (int32_t)(lane / span)};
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
