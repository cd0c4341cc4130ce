#include "quantize/tuning.h"

#include "base/numbers.h"
#include "model/architectures/presets.h"
#include "train/loop.h"

#include <inttypes.h>

typedef struct stage_result {
    const qt_state_dict *in;
    qt_state_dict *out;
    bool takes_best; // else the latest
} stage_result;

static qt_status keep(void *user, qt_trainer *trainer, qt_save_request request, qt_error *err) {
    const stage_result *result = user;
    if (result->takes_best && !request.best)
        return QT_OK;
    qt_state_dict_release(result->out);
    QT_TRY(qt_state_dict_derive(result->out, result->in, err));
    return qt_weights_export(&trainer->model->weights, result->out, true, err);
}

// The last stage gets at least one.
static int64_t updates_of_stage(const qt_tuning *tuning, int stage) {
    int stages = tuning->plan->stage_count;
    return tuning->updates * stage / stages - tuning->updates * (stage - 1) / stages;
}

// Scores count from the last stage alone: an earlier model is better only because less of it is quantized.
static qt_status tune(void *user, int stage, int stage_count, const qt_state_dict *in, qt_state_dict *out,
                      qt_error *err) {
    qt_tuning *tuning = user;
    qt_train_options options = tuning->options;
    options.max_update = updates_of_stage(tuning, stage);
    if (!options.max_update)
        return qt_state_dict_derive(out, in, err);
    qt_report(options.reporter, QT_LEVEL_INFO, "fine-tuning stage %d of %d for %" PRId64 " updates", stage,
              stage_count, options.max_update);
    QT_AUTO(qt_model) model = {0};
    QT_AUTO(qt_trainer) trainer = {0};
    QT_TRY(qt_model_bind(&model, in, tuning->backend, err));
    QT_TRY(qt_trainer_start(&trainer, &model, &tuning->data, &options, tuning->plan, err));
    trainer.position = (qt_position){.epoch = tuning->position.epoch, .batch = tuning->position.batch};
    stage_result result = {in, out, stage == stage_count && tuning->data.has_valid};
    qt_train_event done;
    QT_TRY(qt_train_loop(&trainer, &(qt_saver){.save = keep, .user = &result}, &done, err));
    tuning->position = trainer.position;
    return QT_OK;
}

qt_status qt_tuning_open(qt_tuning *tuning, const qt_tuning_options *options, qt_state_dict *dict,
                         const qt_plan *plan, qt_backend *backend, qt_tuner *tuner, qt_error *err) {
    *tuning =
        (qt_tuning){.options = options->training, .backend = backend, .plan = plan, .position.epoch = 1};
    if (!plan->stage_count)
        return QT_FAIL(
            err, QT_ERR_USAGE,
            "the recipe quantizes nothing, so there is no stage to fine-tune; add a pq or int rule");
    qt_train_options *training = &tuning->options;
    training->max_epoch = 0;
    training->left_open.length = false;
    training->stop_min_lr = training->stop_time_hours = 0;
    QT_AUTO(qt_model) model = {0};
    QT_TRY(qt_architecture_apply_flags(dict, NULL, options->settings, err));
    QT_TRY(qt_model_bind(&model, dict, backend, err));
    QT_TRY(qt_task_open(&tuning->task, options->data, &options->task, &model, training->reporter, err));
    QT_TRY(qt_task_describe(&tuning->task, dict, err));
    QT_TRY(qt_training_data_load(&tuning->data, &tuning->task, &model, training, err));
    tuning->updates =
        options->updates ? options->updates : options->epochs * qt_updates_per_epoch(&tuning->data, training);
    *tuner = (qt_tuner){tune, tuning};
    int64_t warmup = qt_schedule_warmup(&training->schedule);
    int64_t shortest_stage = qt_max(1, tuning->updates / plan->stage_count);
    if (warmup >= shortest_stage) {
        qt_report(training->reporter, QT_LEVEL_NOTICE,
                  "--warmup-updates %" PRId64 " outlasts a stage of %" PRId64
                  " updates, so each warms up for a tenth of that",
                  warmup, shortest_stage);
        training->schedule.warmup_updates = shortest_stage / 10;
    }
    return QT_OK;
}

void qt_tuning_release(qt_tuning *tuning) {
    qt_training_data_release(&tuning->data);
    qt_task_release(&tuning->task);
}
