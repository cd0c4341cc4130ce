// What a run has finished so far: named notes, appended to one file beside the output and read back from
// there. So finished codes leave memory, the result can be checked before it is written, and a run that was
// stopped or refused goes on without doing its work again.
#pragma once

#include "base/reporter.h"
#include "kernels/ranks/communicator.h"
#include "quantize/tensor.h"

#define QT_SPOOL_ENDING ".qtool-resume"

typedef struct qt_spool_options {
    uint64_t fingerprint; // of all that decides the result. An earlier spool with another is set aside
    double keep_after;    // until that many seconds have passed it is a temporary file, and no run can resume
    qt_communicator *comm; // the ranks that share the run, of which the first keeps the spool; or NULL
    const qt_reporter *reporter;
} qt_spool_options;

typedef struct qt_spool {
    const char *path;       // NULL unless it is open
    const char *stage_path; // beside it; see tuning_stage.h
    qt_state_dict notes;    // as attachments, which are read when they are asked for
    qt_spool_options options;
    // Private.
    QT_VECTOR(const qt_attachment *) put; // by this run, in order
    double keep_at;
    qt_temporary temporary;
    int earlier, descriptor; // an earlier run's file, and the one that grows; or -1. They may be one
    uint64_t size;
    bool is_kept;
} qt_spool;

// NULL when memory runs out.
const char *qt_spool_path(qt_arena *arena, const char *output);

qt_status qt_spool_open(qt_spool *spool, const char *output, const qt_spool_options *options, qt_error *err);
void qt_spool_release(qt_spool *spool);

// Makes it outlast the run, however short that was. False, with a notice, if that cannot be done.
bool qt_spool_keep(qt_spool *spool);
bool qt_spool_keep_if_due(qt_spool *spool); // after `keep_after`. Whether it is kept
// Once the output is written.
void qt_spool_remove(const qt_spool *spool);

// ---- Notes. Putting a name again replaces it.

// The start of the names of those that are of no use to a run with another budget.
#define QT_SPOOL_PASSING "tensors/"

qt_status qt_spool_put(qt_spool *spool, const char *name, const void *bytes, size_t size, qt_error *err);
const qt_attachment *qt_spool_find(const qt_spool *spool, const char *name); // or NULL; so may `spool` be
// Fills the bytes from the note, or puts them if there is none. A NULL spool does neither.
qt_status qt_spool_exchange(qt_spool *spool, const char *name, void *bytes, size_t size, qt_error *err);

// Each rank gives the others the notes that it has put since its mark. A NULL spool has none.
static inline size_t qt_spool_mark(const qt_spool *spool) {
    return spool ? spool->put.count : 0;
}

qt_status qt_spool_share(qt_spool *spool, size_t mark, qt_error *err);

// ---- Tensors. Each is a few notes.

qt_status qt_spool_put_tensor(qt_spool *spool, const char *key, const qt_tensor *tensor,
                              const qt_tensor_loss *loss, qt_error *err);
// If the spool has that key, the untied `tensor` is stored there from now on, and the spool must outlive it.
qt_status qt_spool_recall_tensor(qt_spool *spool, const char *key, qt_tensor *tensor, qt_tensor_loss *loss,
                                 bool *found, qt_error *err);

// ---- The file of --measurements: a checkpoint whose attachments are the notes that other budgets can use

typedef struct qt_measurements {
    const char *path; // NULL if none are kept
    uint64_t fingerprint;
    qt_state_dict earlier;
} qt_measurements;

// Lends an earlier run's notes to the spool. A file with another fingerprint is an error, and is never
// replaced.
qt_status qt_measurements_open(qt_measurements *measurements, const char *path, uint64_t fingerprint,
                               qt_spool *spool, const qt_reporter *reporter, qt_error *err);
// Writes the file if the spool has something new for it.
qt_status qt_measurements_save(const qt_measurements *measurements, const qt_spool *spool, qt_error *err);
void qt_measurements_release(qt_measurements *measurements);
