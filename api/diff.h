// The job behind `qtool diff`.
#pragma once

#include "base/path.h"
#include "base/reporter.h"
#include "ckpt/state_dict.h"

typedef struct qt_diff_options {
    bool keys_only;   // names and shapes alone
    bool exact;       // another encoding, dtype or tie is a difference too
    double tolerance; // the largest absolute difference to overlook
    const qt_reporter *reporter;
} qt_diff_options;

typedef struct qt_diff_entry {
    const char *name;
    const char *reason; // "shape", "values" or "storage"
    const char *detail; // in words
} qt_diff_entry;

typedef QT_VECTOR(qt_diff_entry) qt_diff_entries;

typedef struct qt_diff_result {
    qt_arena arena;
    qt_names missing;    // in the first checkpoint only
    qt_names unexpected; // in the second only
    qt_diff_entries mismatched;
    qt_diff_entries changed;   // stored in another way, whether or not that counts
    size_t compared;           // names in both
    double max_abs_difference; // infinite if a NaN or infinity faces something else
} qt_diff_result;

qt_status qt_diff_dicts(const qt_state_dict *first, const qt_state_dict *second,
                        const qt_diff_options *options, qt_diff_result *result, qt_error *err);
qt_status qt_diff(const char *first, const char *second, const qt_diff_options *options,
                  qt_diff_result *result, qt_error *err);
bool qt_diff_found_any(const qt_diff_result *result);
void qt_diff_result_release(qt_diff_result *result);
