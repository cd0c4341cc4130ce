#include "jobs/train/quantized.h"

#include "base/path.h"
#include "convert/formats.h"
#include "jobs/train/start.h"

#include <inttypes.h>

// fairseq's limits count from the start of the dense run, unless its counters are reset.
static qt_status find_length(const qt_train_job *job, const char *input, bool resumes,
                             qt_tuning_options *tuning, qt_error *err) {
    const qt_train_options *training = &job->training;
    if ((training->max_update > 0) == (training->max_epoch > 0))
        return QT_FAIL(err, QT_ERR_USAGE,
                       "--quantization-config-path needs the length of the fine-tuning; give either "
                       "--max-update or --max-epoch");
    qt_position done = {.epoch = 1};
    if (resumes) {
        QT_AUTO(qt_state_dict) dict = {0};
        QT_TRY(qt_open_checkpoint(&dict, input, &(qt_open_options){.select = job->task.select}, err));
        QT_TRY(qt_recorded_position(&dict, &done, err));
    }
    tuning->has_warmed_up = !job->resets.optimizer && done.update >= training->schedule.warmup_updates;
    bool by_updates = training->max_update > 0;
    int64_t limit = by_updates ? training->max_update : training->max_epoch;
    int64_t before = by_updates ? (job->resets.optimizer ? 0 : done.update)
                                : (job->resets.dataloader ? 0 : done.epoch - 1);
    int64_t length = limit > before ? limit - before : limit;
    if (before)
        qt_report(training->reporter, QT_LEVEL_NOTICE,
                  "%s has had %" PRId64 " %s, so a limit of %" PRId64 " is taken to mean %" PRId64
                  " of fine-tuning",
                  input, before, by_updates ? "updates" : "epochs", limit, length);
    tuning->updates = by_updates ? length : 0;
    tuning->epochs = by_updates ? 0 : length;
    return QT_OK;
}

qt_status qt_train_quantized(const qt_train_job *job, const qt_compute *compute, bool allow_collapse,
                             qt_quantize_result *result, qt_error *err) {
    const char *input = job->finetune_from;
    bool resumes = false;
    if (!input)
        QT_TRY(qt_train_start_point(job, &result->arena, &input, &resumes, err));
    if (!input)
        return QT_FAIL(err, QT_ERR_USAGE,
                       "%s: holds no " QT_LAST_CHECKPOINT
                       " to quantize; train a model first, or name one with --restore-file",
                       job->saving.folder);
    qt_tuning_options tuning = {.distillation = 0,
                                .data = job->data,
                                .task = job->task,
                                .training = job->training,
                                .settings = job->settings};
    QT_TRY(find_length(job, input, resumes, &tuning, err));
    QT_AUTO(qt_folder_lock) lock = {0};
    QT_TRY(qt_comm_rank(job->training.comm) == 0 ? qt_save_folder_lock(job->saving.folder, &lock, err)
                                                 : qt_make_folders(job->saving.folder, err));
    qt_quantize_options options = {
        .recipe = job->recipe,
        .step = job->step,
        .input = input,
        .output = qt_path_join(&result->arena, job->saving.folder, QT_QUANTIZED_CHECKPOINT),
        .overwrite = job->overwrite,
        .compute = *compute,
        .comm = job->training.comm,
        .seed = job->training.seed,
        .calibration = {.data = job->data, .task = job->task},
        .bits_per_weight = job->recipe->bits,
        .tuning = &tuning,
        .recipe_path = job->recipe->name,
        .allow_collapse = allow_collapse,
        .keep_after = QT_USUAL_KEEP_AFTER,
        .reporter = job->training.reporter};
    return options.output ? qt_quantize(&options, result, err) : QT_FAIL_MEMORY(err);
}
