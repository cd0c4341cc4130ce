// The step that says what a run will take, before the long work starts. Time is a count of operations over
// the rate at which this machine multiplies just now.
#include "jobs/quantize/run.h"

#include "base/cores.h"
#include "base/numbers.h"
#include "base/path.h"
#include "jobs/output/units.h"
#include "kernels/cuda/cuda.h"
#include "quantize/calibration/input_peaks.h"
#include "quantize/effort.h"

#include <math.h>
#include <sys/statvfs.h>

enum { PROGRAM_BYTES = 80 << 20, BYTES_PER_TENSOR = 8 << 10, TIMED_EXTENT = 1024, LONG_SECONDS = 30 };

static const double LEAST_TIMED_OPERATIONS = 1e12;
static const double TIMED_SHARE = 0.002, MOST_TIMED_SECONDS = 1;
static const double WRITING_COST = 3; // of a token that is generated, over one that is read
static const double SHARE_OF_MACHINE = 0.8;

typedef struct tally {
    const qt_quantize_run *run;
    const qt_model *model; // NULL unless qtool runs it
    size_t memory;
    double operations;
    size_t least, peak, disk, spooled;
    const char *hungriest; // the phase that needs `least`
    qt_arena arena;
} tally;

static void tally_release(tally *t) {
    qt_arena_release(&t->arena);
}

static void add_phase(tally *t, const char *name, qt_footprint footprint) {
    t->operations += footprint.products / qt_comm_size(t->run->comm);
    t->hungriest = footprint.least > t->least ? name : t->hungriest;
    t->least = footprint.least > t->least ? footprint.least : t->least;
    t->peak = footprint.peak > t->peak ? footprint.peak : t->peak;
    t->disk = footprint.disk > t->disk ? footprint.disk : t->disk;
}

// Batches of the size that the model's own text will have. They have no ids.
static qt_status foresee(tally *t, int64_t tokens, qt_batches *batches, qt_error *err) {
    static const int32_t offsets[] = {0, QT_SAMPLE_BATCH_TOKENS};
    const qt_sequences text = {1, .offsets = offsets};
    for (; batches->tokens < tokens; batches->tokens += QT_SAMPLE_BATCH_TOKENS)
        QT_TRY(QT_PUSH(&t->arena, batches, ((qt_model_input){.source = text, .target = text}), err));
    return QT_OK;
}

// The tensors' own work, which the ranks can share only in part.
static qt_footprint add_visits(tally *t, bool forecasts, bool is_calibrated) {
    const qt_quantize_run *run = t->run;
    qt_footprint all = {0};
    for (size_t i = 0; i < run->plan.count; i++) {
        const qt_tensor *tensor = run->in.tensors.items[i];
        const qt_plan_entry *entry = &run->plan.entries[i];
        if (tensor->tied_to || qt_is_dense(&entry->encoding) || !(forecasts ? entry->budgeted : entry->stage))
            continue;
        bool has_hessian = is_calibrated || (run->collected.layers && !run->collected.is_imatrix);
        bool drifts = is_calibrated && tensor->role.kind != QT_ROLE_TOKEN_TABLE && !forecasts;
        qt_knowledge known = drifts ? QT_KNOWS_DRIFT : has_hessian ? QT_KNOWS_HESSIAN : QT_KNOWS_NOTHING;
        qt_effort effort =
            (forecasts ? qt_effort_to_forecast : qt_effort_to_code)(tensor, &entry->encoding, known);
        if (has_hessian && !is_calibrated) // it is read, and factored apart
            effort.bytes +=
                2 * sizeof(float) *
                (size_t)pow((double)qt_encoding_matrix(&entry->encoding, &tensor->shape).columns, 2);
        all.products += effort.operations * (is_calibrated ? (qt_comm_size(run->comm) + 1) / 2.0 : 1);
        all.least = all.peak = effort.bytes > all.least ? effort.bytes : all.least;
    }
    add_phase(t, "coding its largest tensor", all);
    return all;
}

static void add_walk(tally *t, const qt_batches *batches, bool forecasts) {
    qt_footprint visits = add_visits(t, forecasts, batches->count);
    if (!batches->count)
        return;
    qt_batches own = forecasts ? qt_forecast_batches(batches, t->model) : *batches;
    qt_walk_size size = {!forecasts, qt_comm_size(t->run->comm), visits.least};
    qt_footprint walk = qt_footprint_of_walk(t->model, &own, size, t->memory);
    walk.disk += 2 * walk.streams; // a bookmark, and the next
    add_phase(t, "calibrating its widest layer", walk);
}

static qt_status add_phases(tally *t, qt_error *err) {
    const qt_quantize_run *run = t->run;
    const qt_sample_order *to_write = &run->sources.to_generate;
    qt_batches batches = run->sources.samples.batches;
    qt_batches judges = run->sources.samples.held_out;
    QT_TRY(foresee(t, to_write->calibration, &batches, err));
    QT_TRY(foresee(t, to_write->held_out, &judges, err));
    if (to_write->calibration || to_write->held_out) {
        double parameters = (double)run->result->parameters;
        size_t bytes = qt_writing_bytes(t->model);
        add_phase(t, "writing its own text, which --data would spare",
                  (qt_footprint){.least = bytes,
                                 .peak = bytes,
                                 .products = WRITING_COST * 2 * parameters *
                                             (double)(to_write->calibration + to_write->held_out)});
    }
    bool is_measured = run->measurements.earlier.attachments.count > 0;
    if (batches.count && !is_measured) {
        qt_batches probed = qt_probed_batches(&batches);
        qt_batches one = qt_first_batches(&batches, 1);
        add_phase(t, "measuring sensitivity", qt_footprint_of_probe(t->model, &probed, t->memory));
        t->spooled +=
            probed.count * qt_sensitivity_bytes(t->model, &one) + qt_sensitivity_bytes(t->model, &batches);
    }
    if (batches.count && qt_first_with_static_inputs(&run->plan, &run->in) >= 0)
        add_phase(t, "measuring the layers' inputs", qt_footprint_of_runs(t->model, &batches, 1, t->memory));
    if (qt_has_budget(run->options) && !is_measured)
        add_walk(t, &batches, true);
    add_walk(t, &batches, false);
    judges = judges.count ? judges : batches;
    if (!judges.count || run->sources.obstacle)
        return QT_OK;
    qt_footprint check = qt_footprint_of_runs(t->model, &judges, 2, t->memory);
    check.products *= (double)qt_max((int64_t)run->result->point_count, 1);
    add_phase(t, "checking the result", check);
    qt_batches quarter = qt_first_batches(&judges, qt_max(judges.tokens / 5, 1));
    if (!batches.count)
        add_phase(t, "measuring each tensor's cost", qt_footprint_of_probe(t->model, &quarter, t->memory));
    return QT_OK;
}

static qt_status time_operations(qt_backend *backend, double operations, double *seconds, qt_error *err) {
    enum { N = TIMED_EXTENT };
    QT_AUTO(qt_arena) scratch = {0};
    float *values = NULL;
    QT_TRY(QT_NEW_ON(backend, &scratch, values, 3 * N * N, err));
    const qt_gemm product = {N,
                             N,
                             N,
                             qt_rows(values, N),
                             qt_transposed(values + (int64_t)N * N, N),
                             .c = values + (int64_t)2 * N * N,
                             .c_stride = N};
    double start = 0;
    for (int count = 0;; count++) { // the first warms up
        QT_RUN(backend, gemm, &product);
        QT_RUN(backend, download, &(float){0}, product.c, sizeof(float));
        start = count ? start : qt_seconds();
        double spent = qt_seconds() - start;
        *seconds = operations * spent / (2.0 * N * N * N * fmax(count, 1));
        if (count && spent >= fmin(TIMED_SHARE * *seconds, MOST_TIMED_SECONDS))
            return qt_backend_check(backend, err);
    }
}

static qt_status check_memory(const qt_quantize_run *run, const tally *t, uint64_t own, uint64_t machine,
                              qt_error *err) {
    const qt_quantize_options *options = run->options;
    uint64_t least = t->least + own;
    const char *input = run->result->input;
    if (options->max_memory && options->tuning)
        return QT_FAIL(err, QT_ERR_USAGE, "%s: --max-memory cannot hold fine-tuning to a limit; leave it out",
                       input);
    if (options->max_memory && least > options->max_memory)
        return QT_FAIL(err, QT_ERR_USAGE,
                       "%s: needs %s of memory for %s, and --max-memory allows %s; give --max-memory %.0fMB",
                       input, qt_show_size(least).text, t->hungriest, qt_show_size(options->max_memory).text,
                       ceil((double)least / 1e6));
    if (!options->max_memory && least > machine)
        return QT_FAIL(
            err, QT_ERR_MEMORY,
            "%s: needs %s of memory for %s, and this machine has %s%s; use a larger one, or give a "
            "--max-memory that counts its swap",
            input, qt_show_size(least).text, t->hungriest, qt_show_size(machine).text,
            run->comm ? " for each rank" : "");
    return QT_OK;
}

static qt_status check_disk(const qt_quantize_run *run, uint64_t bytes, qt_error *err) {
    struct statvfs disk;
    if (statvfs(run->quantizer.folder, &disk) != 0 || !disk.f_blocks) // some file systems do not say
        return QT_OK;
    uint64_t spare = (uint64_t)disk.f_bavail * disk.f_frsize + run->spool.size;
    if (bytes <= spare)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_IO,
                   "%s: needs %s of disk for the output and the work on it, and %s is free there; "
                   "make room, or write to another disk",
                   run->output, qt_show_size(bytes).text, qt_show_size(spare).text);
}

// The output, and its tensors once more in each rank's spool.
static uint64_t output_bytes(const qt_quantize_run *run) {
    uint64_t coded = 0;
    uint64_t all = 0;
    for (size_t i = 0; i < run->plan.count; i++) {
        const qt_tensor *tensor = run->in.tensors.items[i];
        const qt_plan_entry *entry = &run->plan.entries[i];
        uint64_t bytes =
            tensor->tied_to ? 0 : qt_encoding_bytes(&entry->encoding, &tensor->shape, entry->dtype);
        all += bytes;
        coded += entry->stage ? bytes : 0;
    }
    uint64_t budget = run->result->budget_bytes;
    return (budget ? budget : all) + (uint64_t)qt_comm_size(run->comm) * (budget ? budget : coded);
}

qt_status qt_quantize_estimate(qt_quantize_run *run, qt_error *err) {
    const qt_quantize_options *options = run->options;
    qt_estimate *estimate = &run->result->estimate;
    uint64_t own = PROGRAM_BYTES + BYTES_PER_TENSOR * run->plan.count;
    uint64_t machine = qt_allowed_memory("") / (uint64_t)(run->comm ? run->comm->local_size : 1);
    uint64_t aim = options->max_memory
                       ? options->max_memory
                       : (uint64_t)fmin((double)QT_USUAL_MEMORY, SHARE_OF_MACHINE * (double)machine);
    run->quantizer.memory = aim > own ? aim - own : 0;
    run->quantizer.folder = qt_path_folder(&run->result->arena, run->spool.path);
    if (!run->quantizer.folder)
        return QT_FAIL_MEMORY(err);
    QT_AUTO(qt_model) model = {0};
    QT_AUTO(tally) t = {run, .memory = run->quantizer.memory, .hungriest = "itself"};
    if (run->sources.widest) {
        QT_TRY(qt_model_bind(&model, &run->in, &run->backend, err));
        t.model = &model;
    }
    QT_TRY(add_phases(&t, err));
    *estimate = (qt_estimate){NAN, t.peak + own,
                              output_bytes(run) + (uint64_t)qt_comm_size(run->comm) * (t.disk + t.spooled)};
    QT_TRY(check_memory(run, &t, own, machine, err));
    if (!qt_comm_rank(run->comm))
        QT_TRY(check_disk(run, estimate->disk_bytes, err));
    qt_comm_any(run->comm, false); // ranks on one machine are timed side by side
    if (t.operations < LEAST_TIMED_OPERATIONS)
        return QT_OK;
    QT_TRY(time_operations(qt_cuda_unstaged(&run->backend), t.operations, &estimate->seconds, err));
    qt_report(options->reporter, estimate->seconds < LONG_SECONDS ? QT_LEVEL_DETAIL : QT_LEVEL_INFO,
              "%s about %s, %s of memory and %s of disk%s",
              run->spool.earlier == run->spool.descriptor ? "the whole job takes" : "this will take",
              qt_show_duration(estimate->seconds).text, qt_show_size(estimate->memory_bytes).text,
              qt_show_size(estimate->disk_bytes).text, options->tuning ? ", and more for fine-tuning" : "");
    return QT_OK;
}
