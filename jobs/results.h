// The kinds of results that jobs hand to a front, each with the type that `result` points to.
#pragma once

#include "jobs/job.h"
#include "jobs/output/escape.h"

qt_result_json qt_train_event_json;     // qt_train_event
qt_result_json qt_profile_json;         // qt_profile, finished
qt_result_json qt_quantized_json;       // qt_quantize_result
qt_result_json qt_sweep_json;           // qt_quantize_result, with points
qt_result_json qt_inspection_json;      // qt_inspection
qt_result_json qt_conversion_json;      // qt_convert_result
qt_result_json qt_batch_event_json;     // qt_batch_event
qt_result_json qt_batch_summary_json;   // qt_batch_summary
qt_result_json qt_converted_file_json;  // qt_convert_result, in a qt_batch_event
qt_result_json qt_inventory_entry_json; // qt_inventory_entry, likewise
qt_result_json qt_inventory_json;       // qt_batch_summary
qt_result_json qt_diff_json;            // qt_diff_result
qt_result_json qt_eval_json;            // qt_eval_result
qt_result_json qt_generated_json;       // qt_generated
qt_result_json qt_prediction_json;      // qt_prediction
qt_result_json qt_collected_json;       // qt_collect_result
qt_result_json qt_imatrix_json;         // qt_imatrix_result
qt_result_json qt_selftest_json;        // qt_selftest_result

// The flag of Jansson's with which every front writes them, so that all give the same numbers.
#define QT_RESULT_DIGITS JSON_REAL_PRECISION(15)

// For making them. Each passes a failed allocation on as NULL, as json_pack does.

// An array of what `to_json` makes of each item.
json_t *qt_json_list(const void *items, size_t count, size_t item_bytes,
                     json_t *(*to_json)(const void *item));
#define QT_JSON_LIST(vector, to_json) \
    qt_json_list((vector).items, (vector).count, sizeof(__typeof__(*(vector).items)), (to_json))
// An array of them as qt_json_shown gives them.
json_t *qt_json_names(const qt_names *names);
// Takes over both, and gives `object` back with one more member.
json_t *qt_json_with(json_t *object, const char *key, json_t *value);
// Likewise adds `error` and `error_kind`, and makes the `status` "failed".
json_t *qt_json_with_failure(json_t *object, const qt_error *failure);
// Takes over both, and gives `object` back with those members of `more` that it lacked.
json_t *qt_json_with_all(json_t *object, json_t *more);
