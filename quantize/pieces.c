#include "quantize/pieces.h"

#include "base/numbers.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct note_name {
    char text[112];
} note_name;

static note_name name_of(const qt_pieces *pieces, int64_t index) {
    note_name name;
    snprintf(name.text, sizeof name.text, QT_SPOOL_PASSING "%s/%" PRId64, pieces->name, index);
    return name;
}

static qt_status make(const qt_pieces *pieces, int64_t index, qt_spool *spool, qt_error *err) {
    QT_AUTO(qt_buffer) result = {0};
    QT_TRY(pieces->make(pieces->user, index, &result, err));
    QT_TRY(qt_buffer_check(&result, err));
    const qt_bytes bytes = {(const uint8_t *)qt_buffer_text(&result), .size = result.size};
    return spool ? qt_spool_put(spool, name_of(pieces, index).text, bytes.data, bytes.size, err)
                 : pieces->use(pieces->user, index, &bytes, err);
}

qt_status qt_work_through(const qt_pieces *pieces, qt_spool *spool, qt_error *err) {
    const qt_communicator *comm = spool ? spool->options.comm : NULL;
    qt_report_progress(pieces->reporter, pieces->task, 0, pieces->count, "batches");
    for (int64_t first = 0; first < pieces->count; first += qt_comm_size(comm)) {
        int64_t end = qt_min(first + qt_comm_size(comm), pieces->count);
        int64_t mine = first + qt_comm_rank(comm);
        size_t mark = qt_spool_mark(spool);
        QT_TRY(qt_check_stop(pieces->reporter, err));
        if (mine < end && !qt_spool_find(spool, name_of(pieces, mine).text))
            QT_TRY(make(pieces, mine, spool, err));
        QT_TRY(qt_spool_share(spool, mark, err));
        for (int64_t index = first; spool && index < end; index++) {
            QT_AUTO(qt_bytes) result = {0};
            QT_TRY(qt_attachment_open(qt_spool_find(spool, name_of(pieces, index).text), &result, err));
            QT_TRY_AT(pieces->use(pieces->user, index, &result, err), err, "%s", spool->path);
        }
        qt_report_progress(pieces->reporter, pieces->task, end, pieces->count, "batches");
    }
    return QT_OK;
}

qt_status qt_check_piece(const qt_bytes *result, size_t size, qt_error *err) {
    return result->size == size
               ? QT_OK
               : QT_FAIL(err, QT_ERR_INPUT, "does not fit the model; remove the file, and run again");
}
