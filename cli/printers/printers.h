// How the command line shows each kind of result in jobs/results.h.
#pragma once

#include "jobs/job.h"

// Prints a result for people.
typedef qt_status cli_printer(const qt_request *request, const void *answer, qt_error *err);

cli_printer cli_print_train_event, cli_print_profile, cli_print_quantized, cli_print_sweep,
    cli_print_inspection, cli_print_conversion, cli_print_inventory, cli_print_batch_summary, cli_print_diff,
    cli_print_scores, cli_print_generated, cli_print_prediction, cli_print_collected, cli_print_imatrix,
    cli_print_selftest;

// These get a qt_batch_event.
cli_printer cli_print_inspected_input, cli_print_inventory_entry, cli_print_converted_input,
    cli_print_quantized_input;

// For qt_front.answer. With --json, any kind is printed as its JSON.
qt_status cli_print_answer(qt_request *request, qt_result_json *to_json, const void *answer, qt_error *err);

void cli_list_rename_presets(bool with_rules);
