// The whole job of `qtool quantize`: open, plan, calibrate, code, check, write.
#pragma once

#include "quantize/calibration/quality.h"
#include "quantize/calibration/sources.h"
#include "quantize/tuning.h"

enum { QT_USUAL_KEEP_AFTER = 30, QT_MAX_SWEEP_SIZES = 16 };

// The most that a whole file may take, as one of the two.
typedef struct qt_file_size {
    double bits_per_weight;
    uint64_t bytes;
} qt_file_size;

typedef struct qt_sweep_sizes {
    int count;
    qt_file_size items[QT_MAX_SWEEP_SIZES];
} qt_sweep_sizes;

typedef struct qt_quantize_options {
    const qt_recipe *recipe;
    const json_t *step;         // for the history, from qt_step_of_request(); or NULL
    const char *input, *output; // NULL for the recipe's own
    const char *to;             // a format's name; NULL to go by the output's name
    const char *graph;          // the ONNX file that the codes go into; NULL for the input's own
    bool overwrite;
    bool dry_run; // reads no tensor and writes nothing, so it needs no output
    qt_compute compute;
    qt_communicator *comm; // the ranks that share the work, of which only the first gets a result; or NULL
    uint64_t max_memory;   // of each; 0 for the machine's
    uint64_t seed;
    // The most that the whole file may take, as one of the two; or neither. The recipe may then have no
    // rules.
    double bits_per_weight;
    uint64_t target_bytes;
    qt_sweep_sizes sweep; // budgets to forecast instead. No model is then written, and none is fine-tuned
    qt_calibration_options calibration;
    const qt_tuning_options *tuning;    // NULL for no fine-tuning
    const char *recipe_path;            // NULL unless the recipe is the user's own
    const char *report, *recipe_output; // what the caller will write of the result; or NULL
    bool allow_collapse;
    bool output_is_piped; // it goes on to standard output from a temporary folder, where no spool lasts
    double keep_after;    // a run that has lasted so many seconds can be resumed
    const qt_reporter *reporter;
} qt_quantize_options;

typedef struct qt_quantized_tensor {
    const char *name;
    const char *tied_to; // or NULL
    qt_shape shape;
    qt_dtype dtype;
    qt_encoding encoding;
    qt_role_kind role;
    qt_axes role_axes;                            // where its role has the inputs
    const char *match;                            // the pattern of `rule` that matched
    const struct qt_quantized_tensor *matched_as; // itself, unless `rule` matched another of its names
    const qt_rule *rule;                          // the recipe's; NULL if none matched
    int stage;                                    // 0 if no rule quantizes it
    uint64_t bytes;                               // 0 if it is tied
    bool budgeted;                                // the budget chose its encoding
    double expected_kl; // the KL in bits that its codes are expected to add; NaN if that was not measured
    double error;       // squared error over squared norm; NaN in a dry run
} qt_quantized_tensor;

// The tensors that have an `expected_kl`, and those that lack one.
typedef struct qt_costs {
    int64_t *ranking; // places in the result's tensors, the costliest first
    size_t count;
    double total;
    uint64_t bytes;
    bool are_relative; // they come from collected statistics, whose unit is not the bit
    size_t unmeasured;
    const char *why_unmeasured; // or NULL
} qt_costs;

typedef struct qt_sweep_point {
    uint64_t budget_bytes, file_bytes;
    qt_quality quality;
    bool is_measured; // its codes were chosen; the others are forecast
} qt_sweep_point;

// What a run was expected to take, apart from fine-tuning and PyTorch.
typedef struct qt_estimate {
    double seconds; // NaN for a short job
    uint64_t memory_bytes, disk_bytes;
} qt_estimate;

typedef struct qt_quantize_result {
    qt_arena arena;
    const char *input, *output; // the paths that were used; a dry run may have no output
    const qt_recipe *recipe;    // the caller's
    qt_quantized_tensor *tensors;
    size_t tensor_count;
    int stage_count;
    int64_t parameters;      // ties counted once, and attention masks not at all
    uint64_t original_bytes; // of the input, less what is no part of the model, such as an optimizer's state
    uint64_t input_bytes, budget_bytes; // the second is 0 without a budget
    const char *calibration;            // where its samples came from; or NULL
    int64_t calibration_tokens;
    const char *check;     // where the samples of `quality` came from; or NULL
    const char *unchecked; // why there are none, if anything was quantized; or NULL
    bool is_tuned, is_dry_run, is_written;
    qt_quality quality;
    qt_costs costs;
    qt_sweep_point *points; // of a sweep, the smallest first. All else describes the one that was measured
    size_t point_count;
    qt_example_list examples;
    uint64_t
        file_bytes; // in a dry run, of GGUF or else of qtool's own format, and right to a few dozen bytes
    double seconds;
    qt_estimate estimate; // zeroed in a dry run
} qt_quantize_result;

// Fills a zeroed result. Whatever can be refused is refused before the long work starts. After
// QT_ERR_COLLAPSED the result is complete, though nothing was written.
qt_status qt_quantize(const qt_quantize_options *options, qt_quantize_result *result, qt_error *err);
void qt_quantize_result_release(qt_quantize_result *result);

// NaN without parameters.
static inline double qt_bits_per_weight_of(const qt_quantize_result *result, uint64_t file_bytes) {
    return result->parameters ? 8.0 * (double)file_bytes / (double)result->parameters : NAN;
}

static inline double qt_result_bits_per_weight(const qt_quantize_result *result) {
    return qt_bits_per_weight_of(result, result->file_bytes);
}

static inline double qt_bits_of_tensor(const qt_quantized_tensor *tensor) {
    return 8 * (double)tensor->bytes / (double)qt_shape_elements(&tensor->shape);
}

// The original's (0) or the result's (1), as a perplexity where the model predicts tokens.
static inline double qt_shown_loss(const qt_quality *quality, int which) {
    return quality->predicts_tokens ? exp2(quality->losses[which]) : quality->losses[which];
}

// "measured" or "forecast", and whether it collapses.
const char *qt_point_remark(const qt_sweep_point *point);

// From 0, below `costs.count`.
static inline const qt_quantized_tensor *qt_costliest(const qt_quantize_result *result, size_t place) {
    return &result->tensors[result->costs.ranking[place]];
}

// Whether a model no longer gives its original's answers.
bool qt_has_collapsed(const qt_quality *quality, bool is_tuned);
// The divergence at which that begins, in bits.
double qt_collapse_limit(const qt_quality *quality);
// How many of the costliest tensors to blame for a collapse.
size_t qt_blamed_count(const qt_quantize_result *result);

// The comparison with the original: a new reference to an object, or to null; NULL when memory runs out.
json_t *qt_check_to_json(const qt_quantize_result *result);
