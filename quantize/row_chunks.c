#include "quantize/row_chunks.h"

#include "base/numbers.h"

enum { SMALL_CHUNK_VALUES = 1 << 21, CACHED_CHUNK_VALUES = 1 << 16, LEAST_EVICTED_BYTES = 4 << 20 };

// Of rows that are read in any order. Each brings in some pages around it too.
enum { MOST_RESIDENT_BYTES = 16 << 20, SMALL_TENSOR_BYTES = 128 << 20 };

qt_status qt_row_chunks_open(qt_row_chunks *chunks, const qt_tensor *tensor, qt_axes input_axes,
                             int64_t chunk_rows, qt_error *err) {
    if (!qt_tensor_elements(tensor))
        return QT_OK;
    chunks->view = qt_matrix_view_of(&tensor->shape, input_axes);
    chunks->dtype = qt_tensor_owner(tensor)->dtype;
    qt_matrix_size size = chunks->view.size;
    if (chunk_rows == QT_SMALL_CHUNKS)
        chunk_rows = qt_round_up(qt_ceil_div(SMALL_CHUNK_VALUES, size.columns), 8);
    if (chunk_rows == QT_CACHED_CHUNKS) // across the rows, it takes whole cache lines
        chunk_rows =
            qt_round_up(qt_ceil_div(CACHED_CHUNK_VALUES, size.columns), chunks->view.in_order ? 1 : 32);
    chunks->most_rows = chunk_rows == QT_ONE_CHUNK ? size.rows : qt_min(chunk_rows, size.rows);
    chunks->singly &= chunks->view.in_order;
    size_t count = (size_t)((chunks->singly ? 1 : chunks->most_rows) * size.columns);
    QT_TRY(qt_tensor_open_values(tensor, &chunks->stored, err));
    if (!chunks->view.in_order && chunks->dtype != QT_F32)
        QT_TRY(qt_bytes_allocate(&chunks->gathered, count * qt_dtype_alignment(chunks->dtype), err));
    if (chunks->view.in_order && !chunks->singly && chunks->dtype == QT_F32 &&
        (uintptr_t)chunks->stored.data % sizeof(float) == 0)
        return QT_OK; // they are read where they lie
    QT_TRY(qt_bytes_allocate(&chunks->floats, count * sizeof(float), err));
    chunks->values = chunks->singly ? NULL : chunks->floats.owned;
    return QT_OK;
}

qt_status qt_row_chunks_open_singly(qt_row_chunks *chunks, const qt_tensor *tensor, qt_axes input_axes,
                                    int64_t chunk_rows, qt_error *err) {
    chunks->singly = true;
    return qt_row_chunks_open(chunks, tensor, input_axes, chunk_rows, err);
}

const float *qt_chunk_row(qt_row_chunks *chunks, int64_t row) {
    size_t columns = (size_t)chunks->view.size.columns;
    if (!chunks->singly)
        return chunks->values + (size_t)row * columns;
    const qt_bytes *stored = &chunks->stored;
    qt_dtype_to_f32(chunks->dtype, stored->data, (size_t)(chunks->first + row) * columns, columns,
                    chunks->floats.owned);
    chunks->resident += columns * qt_dtype_alignment(chunks->dtype);
    if (stored->file && stored->size > SMALL_TENSOR_BYTES && chunks->resident > MOST_RESIDENT_BYTES) {
        qt_mapped_file_evict(stored->file, stored->data, stored->size);
        chunks->resident = 0;
    }
    return chunks->floats.owned;
}

// Gives back the file's pages before a row, some megabytes at a time.
static void evict_until(qt_row_chunks *chunks, int64_t row) {
    size_t end = (size_t)(row * chunks->view.size.columns) * qt_dtype_alignment(chunks->dtype);
    if (!chunks->stored.file || end - chunks->evicted < LEAST_EVICTED_BYTES)
        return;
    qt_mapped_file_evict(chunks->stored.file, chunks->stored.data + chunks->evicted, end - chunks->evicted);
    chunks->evicted = end;
}

bool qt_row_chunks_next(qt_row_chunks *chunks) {
    qt_matrix_size size = chunks->view.size;
    chunks->first += chunks->rows;
    chunks->rows = qt_min(chunks->most_rows, size.rows - chunks->first);
    if (!chunks->rows || chunks->singly)
        return chunks->rows > 0;
    size_t width = qt_dtype_alignment(chunks->dtype);
    size_t count = (size_t)(chunks->rows * size.columns);
    if (chunks->view.in_order) {
        const uint8_t *start = chunks->stored.data + (size_t)(chunks->first * size.columns) * width;
        if (!chunks->floats.owned) {
            evict_until(chunks, chunks->first);
            chunks->values = (const float *)start;
            return true;
        }
        qt_dtype_to_f32(chunks->dtype, start, 0, count, chunks->floats.owned);
        evict_until(chunks, chunks->first + chunks->rows);
    } else {
        void *gathered = chunks->gathered.owned ? chunks->gathered.owned : chunks->floats.owned;
        qt_matrix_view_gather(&chunks->view, chunks->stored.data, width, chunks->first, chunks->rows,
                              gathered);
        if (chunks->gathered.owned)
            qt_dtype_to_f32(chunks->dtype, gathered, 0, count, chunks->floats.owned);
    }
    if (chunks->first + chunks->rows == size.rows) {
        qt_bytes_release(&chunks->stored);
        qt_bytes_release(&chunks->gathered);
    }
    return true;
}

void qt_row_chunks_release(qt_row_chunks *chunks) {
    qt_bytes_release(&chunks->stored);
    qt_bytes_release(&chunks->gathered);
    qt_bytes_release(&chunks->floats);
}
