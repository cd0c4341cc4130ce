// What a long run has achieved so far, kept beside its output so that it can go on after a kill. The file is
// a checkpoint: finished tensors, and notes as attachments. Every function takes a NULL journal.
#pragma once

#include "base/reporter.h"
#include "ckpt/state_dict.h"

#define QT_JOURNAL_ENDING ".qtool-resume"

typedef struct qt_journal {
    const char *path;
    const qt_reporter *reporter;
    bool read_only;        // nothing is saved
    double interval;       // the least seconds between two saves
    double due;            // by qt_seconds()
    qt_state_dict earlier; // what an earlier run left; else empty
    qt_state_dict notes;
} qt_journal;

// `fingerprint` stands for all that decides the result. A journal with another is set aside, with a notice.
qt_status qt_journal_open(qt_journal *journal, const char *output, uint64_t fingerprint, double interval,
                          const qt_reporter *reporter, qt_error *err);
// One that the user has named, to keep measurements for later runs. Every save is due. A file that does not
// match is an error, and is never replaced.
qt_status qt_journal_open_named(qt_journal *journal, const char *path, uint64_t fingerprint,
                                const qt_reporter *reporter, qt_error *err);
void qt_journal_release(qt_journal *journal);

// Borrows the bytes, and saves them as they are at the time of each save.
qt_status qt_journal_keep(qt_journal *journal, const char *name, const void *bytes, size_t size,
                          qt_error *err);
// The size of an earlier run's note; -1 if it left none.
int64_t qt_journal_note_size(const qt_journal *journal, const char *name);
// Fills the bytes from the earlier run's note if there is one, and then keeps them.
qt_status qt_journal_recall(qt_journal *journal, const char *name, void *bytes, size_t size, qt_error *err);

// If a save is due, writes the notes and those tensors of `dict` that are `finished`. Both may be NULL.
qt_status qt_journal_save(qt_journal *journal, const qt_state_dict *dict, const bool *finished,
                          qt_error *err);
// Once the output is written.
void qt_journal_remove(const qt_journal *journal);
