#include "cli/printers/printers.h"

#include "cli/output/print.h"
#include "cli/signals.h"
#include "jobs/batch.h"
#include "jobs/results.h"

#include <assert.h>

typedef struct printer {
    qt_result_json *kind;
    cli_printer *print;
    bool prints_json_too;
    // When a log cannot be written, the run stops as for SIGTERM, and so saves. The failure is told at the
    // end.
    bool is_log;
    cli_printer *print_event; // of a batch whose inputs have this kind of result
} printer;

static cli_printer print_batch_event;

static const printer printers[] = {
    {qt_train_event_json, cli_print_train_event, .is_log = true},
    {qt_profile_json, .print = cli_print_profile},
    {qt_quantized_json, cli_print_quantized, .print_event = cli_print_quantized_input},
    {qt_sweep_json, .print = cli_print_sweep},
    {qt_inspection_json, .print_event = cli_print_inspected_input},
    {qt_inventory_entry_json, .print_event = cli_print_inventory_entry},
    {qt_inventory_json, .print = cli_print_inventory},
    {qt_conversion_json, .print = cli_print_conversion},
    {qt_converted_file_json, .print_event = cli_print_converted_input},
    {qt_batch_event_json, .print = print_batch_event},
    {qt_batch_summary_json, .print = cli_print_batch_summary},
    {qt_diff_json, .print = cli_print_diff},
    {qt_eval_json, .print = cli_print_scores},
    {qt_generated_json, .print = cli_print_generated},
    {qt_prediction_json, cli_print_prediction, .prints_json_too = true},
    {qt_collected_json, .print = cli_print_collected},
    {qt_imatrix_json, .print = cli_print_imatrix},
    {qt_selftest_json, .print = cli_print_selftest},
};

static const printer *find_printer(qt_result_json *kind) {
    size_t at = 0;
    while (at < QT_COUNT(printers) && printers[at].kind != kind)
        at++;
    assert(at < QT_COUNT(printers));
    return &printers[at];
}

static qt_status print_batch_event(const qt_request *request, const void *answer, qt_error *err) {
    const qt_batch_event *event = answer;
    return find_printer(event->verb->to_json)->print_event(request, event, err);
}

static qt_status print_json(const qt_request *request, json_t *record, qt_error *err) {
    return cli_print_json(request->failure ? qt_json_with_failure(record, request->failure) : record, err);
}

qt_status cli_print_answer(qt_request *request, qt_result_json *to_json, const void *answer, qt_error *err) {
    const printer *row = find_printer(to_json);
    qt_status status = request->common.json && !row->prints_json_too
                           ? print_json(request, to_json(request, answer), err)
                           : row->print(request, answer, err);
    if (status != QT_ERR_IO || !row->is_log)
        return status;
    cli_request_stop();
    return QT_OK;
}
