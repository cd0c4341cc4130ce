// One call of qt_quantize(), and those of its steps that have a file of their own.
#pragma once

#include "convert/formats.h"
#include "jobs/quantize.h"
#include "quantize/budget/budget.h"

typedef struct qt_quantize_run {
    const qt_quantize_options *options;
    qt_quantize_result *result;
    qt_communicator *comm; // or NULL
    // Opened.
    const char *output;   // for messages
    qt_temporary scratch; // the folder of a sweep's spool
    const qt_format *format;
    qt_recipe recipe; // borrows from the caller's
    qt_state_dict in;
    uint64_t source;        // its fingerprint; 0 in a dry run
    qt_collected collected; // in place of samples, if it has layers
    struct {
        const char *data, *judge; // the second is NULL unless PyTorch runs the model
        qt_temporary folder;
        int64_t tokens;
    } pytorch;
    // Planned.
    qt_plan plan;
    qt_backend backend;
    qt_quantizer quantizer;
    qt_tuning tuning;
    qt_tuner tuner;
    qt_budget budget;
    bool keeps_costs; // the output is expected to hold each tensor's
    // Calibrated.
    qt_sample_sources sources;
    qt_spool spool;
    qt_measurements measurements;
    qt_calibration calibration;
    // Coded.
    qt_state_dict out;
    qt_tensor_loss *losses; // NULL in a dry run
} qt_quantize_run;

static inline bool qt_has_budget(const qt_quantize_options *options) {
    return options->bits_per_weight > 0 || options->target_bytes || options->sweep.count;
}

static inline uint64_t qt_budget_bytes(qt_file_size size, int64_t parameters) {
    return size.bytes ? size.bytes : (uint64_t)(size.bits_per_weight * (double)parameters / 8);
}

// ---- paths.c

// Sets the result's input and output, and refuses what could not be written.
qt_status qt_quantize_choose_paths(qt_quantize_run *run, qt_error *err);
// Some inputs are known only once they are read, so this comes again after that.
qt_status qt_check_outputs_apart(const qt_quantize_options *options, const qt_quantize_result *paths,
                                 qt_error *err);

// ---- in_pytorch.c

// If there is data and only transformers runs the model, tries both there, and collects the statistics.
qt_status qt_quantize_start_in_pytorch(qt_quantize_run *run, qt_error *err);
qt_status qt_quantize_check_in_pytorch(qt_quantize_run *run, qt_error *err);

// ---- plan.c

qt_status qt_quantize_plan(qt_quantize_run *run, qt_error *err);
// The output as the plan stands, and its size or why its format cannot take it. No tensor is read.
qt_status qt_quantize_preview(const qt_quantize_run *run, qt_state_dict *preview, uint64_t *file_bytes,
                              qt_error *err);
// The size alone, in the form that a budget calls back.
qt_status qt_quantize_measure(void *run, uint64_t *file_bytes, qt_error *err);

// ---- calibrate.c

qt_status qt_quantize_calibrate(qt_quantize_run *run, qt_error *err);

// ---- estimate.c

// Fills in the result's estimate, announces it if the job is long, and refuses one that cannot fit. It sets
// the quantizer's memory.
qt_status qt_quantize_estimate(qt_quantize_run *run, qt_error *err);

// ---- history.c

// Gives a preview a step that takes at least the room of the real one.
qt_status qt_quantize_reserve_step(const qt_quantize_run *run, qt_state_dict *preview, qt_error *err);
qt_status qt_quantize_record_step(qt_quantize_run *run, qt_error *err);

// ---- check.c

// Fills in the result's tensors.
qt_status qt_quantize_describe(const qt_quantize_run *run, qt_error *err);
// Compares the result with the original, and yields QT_ERR_COLLAPSED unless that is allowed.
qt_status qt_quantize_check(qt_quantize_run *run, qt_error *err);
// Warns of a collapse that was allowed, and of a budget that could not be used up.
void qt_quantize_warn(const qt_quantize_result *result, const qt_reporter *reporter);

// ---- costs.c

// Gives a preview's tensors costs that take the room of the real ones.
void qt_quantize_reserve_costs(const qt_quantize_run *run, qt_state_dict *preview);
// Measures those that calibration has not given, and enters all in the result's tensors and in the output.
qt_status qt_quantize_complete_costs(qt_quantize_run *run, qt_error *err);
qt_status qt_quantize_rank_costs(const qt_quantize_run *run, qt_error *err);

// ---- sweep.c

// Lists the result's points, and makes its budget that of the one to be measured.
qt_status qt_sweep_open(const qt_quantize_run *run, qt_error *err);
// Fills in the points, once that one has been checked. It changes the plan.
qt_status qt_sweep_forecast(qt_quantize_run *run, qt_error *err);
