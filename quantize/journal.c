#include "quantize/journal.h"

#include "ckpt/checkpoint.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

static const double WORK_PER_SAVE = 20; // in the time that a save takes

static qt_status read_earlier(qt_journal *journal, uint64_t fingerprint, qt_error *err) {
    QT_TRY(qt_checkpoint_read(&journal->earlier, journal->path, err));
    uint64_t stored = ~fingerprint;
    const qt_attachment *note = qt_state_dict_attachment(&journal->earlier, "fingerprint");
    if (note)
        QT_TRY(qt_attachment_read(note, &stored, sizeof stored, err));
    if (stored != fingerprint)
        return QT_FAIL(err, QT_ERR_INPUT, "%s: is of a run with another model, data or flags", journal->path);
    // Damage is found now, while starting anew is still a remedy.
    for (size_t i = 0; i < journal->earlier.attachments.count; i++) {
        QT_AUTO(qt_bytes) bytes = {0};
        QT_TRY(qt_attachment_open(journal->earlier.attachments.items[i], &bytes, err));
    }
    for (size_t i = 0; i < journal->earlier.tensors.count; i++) {
        const qt_tensor *tensor = journal->earlier.tensors.items[i];
        for (int part = 0; part < qt_encoding_layout(&tensor->encoding, &tensor->shape, tensor->dtype).count;
             part++) {
            QT_AUTO(qt_bytes) bytes = {0};
            QT_TRY(qt_tensor_open_part(tensor, part, &bytes, err));
        }
    }
    return QT_OK;
}

static qt_status start(qt_journal *journal, const char *path, const char *ending, uint64_t fingerprint,
                       qt_error *err) {
    journal->path = qt_arena_format(&journal->notes.arena, "%s%s", path, ending);
    if (!journal->path)
        return QT_FAIL_MEMORY(err);
    return qt_state_dict_attach_copy(&journal->notes, "fingerprint", &fingerprint, sizeof fingerprint, err);
}

qt_status qt_journal_open_named(qt_journal *journal, const char *path, uint64_t fingerprint,
                                const qt_reporter *reporter, qt_error *err) {
    *journal = (qt_journal){.reporter = reporter};
    QT_TRY(start(journal, path, "", fingerprint, err));
    if (access(path, F_OK) != 0)
        return qt_check_writable(path, false, err);
    qt_status status = read_earlier(journal, fingerprint, err);
    if (status == QT_ERR_MEMORY)
        return status;
    if (status != QT_OK)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: holds no measurements of this model with this data and seed; name a new file",
                       path);
    qt_report(reporter, QT_LEVEL_INFO, "reusing the measurements in %s", path);
    return QT_OK;
}

qt_status qt_journal_open(qt_journal *journal, const char *output, uint64_t fingerprint, double interval,
                          const qt_reporter *reporter, qt_error *err) {
    *journal = (qt_journal){.reporter = reporter, .interval = interval, .due = qt_seconds() + interval};
    QT_TRY(start(journal, output, QT_JOURNAL_ENDING, fingerprint, err));
    if (access(journal->path, F_OK) != 0)
        return QT_OK;
    qt_error cause;
    if (read_earlier(journal, fingerprint, &cause) == QT_OK) {
        qt_report(reporter, QT_LEVEL_INFO, "resuming from %s", journal->path);
        return QT_OK;
    }
    if (cause.status == QT_ERR_MEMORY) // starting anew would replace a sound journal
        return QT_FAIL_MEMORY(err);
    qt_state_dict_release(&journal->earlier);
    qt_report(reporter, QT_LEVEL_NOTICE, "%s; starting anew", cause.message);
    return QT_OK;
}

void qt_journal_release(qt_journal *journal) {
    qt_state_dict_release(&journal->notes);
    qt_state_dict_release(&journal->earlier);
}

qt_status qt_journal_keep(qt_journal *journal, const char *name, const void *bytes, size_t size,
                          qt_error *err) {
    return journal ? qt_state_dict_attach(&journal->notes, name, qt_source_borrowed(bytes, size), false, err)
                   : QT_OK;
}

int64_t qt_journal_note_size(const qt_journal *journal, const char *name) {
    const qt_attachment *note = journal ? qt_state_dict_attachment(&journal->earlier, name) : NULL;
    return note ? (int64_t)note->source.size : -1;
}

qt_status qt_journal_recall(qt_journal *journal, const char *name, void *bytes, size_t size, qt_error *err) {
    if (qt_journal_note_size(journal, name) >= 0)
        QT_TRY(qt_attachment_read(qt_state_dict_attachment(&journal->earlier, name), bytes, size, err));
    return qt_journal_keep(journal, name, bytes, size, err);
}

static qt_status write_file(const qt_journal *journal, const qt_state_dict *dict, const bool *finished,
                            qt_error *err) {
    QT_AUTO(qt_state_dict) file = {0};
    QT_TRY(qt_state_dict_copy_description(&file, &journal->notes, err));
    for (size_t i = 0; dict && i < dict->tensors.count; i++)
        if (finished[i])
            QT_TRY(qt_state_dict_add_copy(&file, dict->tensors.items[i]->name, dict->tensors.items[i], err));
    return qt_checkpoint_write(&file, journal->path, &(qt_write_options){.overwrite = true}, err);
}

// A full disk should cost the ability to resume, and not the run.
qt_status qt_journal_save(qt_journal *journal, const qt_state_dict *dict, const bool *finished,
                          qt_error *err) {
    double begun = qt_seconds();
    if (!journal || journal->read_only || begun < journal->due)
        return QT_OK;
    qt_status status = write_file(journal, dict, finished, err);
    double end = qt_seconds();
    journal->due = end + (journal->interval > 0 ? fmax(journal->interval, WORK_PER_SAVE * (end - begun)) : 0);
    if (status != QT_ERR_IO)
        return status;
    qt_report(journal->reporter, QT_LEVEL_NOTICE, "%s; the run goes on, but cannot resume from here",
              err->message);
    journal->due = INFINITY;
    return QT_OK;
}

void qt_journal_remove(const qt_journal *journal) {
    if (journal)
        unlink(journal->path);
}
