// Keeps a spool's measurements in a file of their own, and lends them to a later run.
#include "quantize/spool.h"

#include "base/path.h"
#include "ckpt/checkpoint.h"

#define FINGERPRINT "fingerprint"

static qt_status read_earlier(qt_measurements *measurements, qt_spool *spool, qt_error *err) {
    qt_state_dict *file = &measurements->earlier;
    QT_TRY(qt_checkpoint_read(file, measurements->path, err));
    uint64_t stored = ~measurements->fingerprint;
    const qt_attachment *mark = qt_state_dict_attachment(file, FINGERPRINT);
    if (mark)
        QT_TRY(qt_attachment_read(mark, &stored, sizeof stored, err));
    if (stored != measurements->fingerprint)
        return QT_ERR_INPUT;
    for (size_t i = 0; i < file->attachments.count; i++) {
        const qt_attachment *note = file->attachments.items[i];
        QT_AUTO(qt_bytes) checked = {0};
        QT_TRY(qt_attachment_open(note, &checked, err));
        QT_TRY(qt_state_dict_attach(&spool->notes, note->name, note->source, false, err));
    }
    return QT_OK;
}

qt_status qt_measurements_open(qt_measurements *measurements, const char *path, uint64_t fingerprint,
                               qt_spool *spool, const qt_reporter *reporter, qt_error *err) {
    *measurements = (qt_measurements){.path = path, .fingerprint = fingerprint};
    if (!qt_path_exists(path))
        return QT_OK;
    qt_status status = read_earlier(measurements, spool, err);
    if (status == QT_ERR_MEMORY)
        return status;
    if (status != QT_OK)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: holds no measurements of this model with this data and seed; name a new file",
                       path);
    qt_report(reporter, QT_LEVEL_INFO, "reusing the measurements in %s", path);
    return QT_OK;
}

qt_status qt_measurements_save(const qt_measurements *measurements, const qt_spool *spool, qt_error *err) {
    if (!measurements->path)
        return QT_OK;
    QT_AUTO(qt_state_dict) file = {0};
    QT_TRY(qt_state_dict_copy_description(&file, &spool->notes, err));
    qt_state_dict_detach(&file, QT_SPOOL_PASSING);
    QT_TRY(qt_state_dict_attach_copy(&file, FINGERPRINT, &measurements->fingerprint,
                                     sizeof measurements->fingerprint, err));
    if (file.attachments.count == measurements->earlier.attachments.count)
        return QT_OK;
    return qt_checkpoint_write(&file, measurements->path, &(qt_write_options){.overwrite = true}, err);
}

void qt_measurements_release(qt_measurements *measurements) {
    qt_state_dict_release(&measurements->earlier);
}
