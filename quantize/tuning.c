#include "quantize/tuning.h"

#include "base/numbers.h"
#include "ckpt/encodings/pq.h"
#include "families/presets.h"
#include "kernels/cuda/cuda.h"
#include "quantize/tuning_stage.h"

#include <inttypes.h>

// A pretrained model's usual rate is for its matrices, and would leave scales and norms where they are.
static const double RATE_OF_SCALES = 5e-4;
// A fairseq model is tuned on what it was trained on, which has more to teach than the model has learned.
static const double DISTILLATION_WITH_OWN_DATA = 0.5;

// The last stage gets at least one.
static int64_t updates_of_stage(const qt_tuning *tuning, int stage) {
    int stages = tuning->plan->stage_count;
    return tuning->updates * stage / stages - tuning->updates * (stage - 1) / stages;
}

// Block noise gets each weight as it would be if it were quantized now, without data.
static qt_status prepare_imitation(const qt_tuning *tuning, qt_model *model, qt_error *err) {
    for (size_t i = 0; i < model->weights.all.count; i++) {
        qt_weight *weight = model->weights.all.items[i];
        if (!(weight->block_noise.rate > 0))
            continue;
        QT_AUTO(qt_state_dict) scratch = {0};
        QT_TRY(qt_state_dict_add_copy(&scratch, weight->name, weight->tensor, err));
        qt_weight quantized = *weight;
        quantized.tensor = scratch.tensors.items[0];
        const qt_plan_entry *entry = &tuning->plan->entries[qt_state_dict_index(model->dict, weight->name)];
        qt_tensor_loss loss;
        QT_TRY(qt_quantize_tensor(tuning->quantizer, &scratch, scratch.tensors.items[0], &entry->encoding,
                                  NULL, &loss, err));
        QT_TRY(qt_weight_load_decoded(&model->weights, &quantized, &model->weights.arena, err));
        weight->imitated = quantized.values;
    }
    return QT_OK;
}

static bool trains_little_but_scales(const qt_model *model) {
    int64_t all = 0;
    int64_t trained = 0;
    for (size_t i = 0; i < model->weights.all.count; i++) {
        const qt_weight *weight = model->weights.all.items[i];
        const qt_encoding *encoding = &weight->tensor->encoding;
        all += weight->rows * weight->columns;
        trained += qt_is_dense(encoding) || qt_as_pq(encoding) ? weight->rows * weight->columns : 0;
    }
    return trained < all / 100;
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
    if (options.teacher && !tuning->teacher_is_loaded)
        QT_TRY(qt_weights_load_for_inference(&tuning->teacher.weights, err));
    tuning->teacher_is_loaded = true;
    QT_AUTO(qt_model) model = {0};
    QT_AUTO(qt_trainer) trainer = {0};
    QT_TRY(qt_model_bind(&model, in, qt_cuda_unstaged(tuning->quantizer->backend), err));
    model.weights.trains_scales = true;
    if (tuning->rate_is_open && trains_little_but_scales(&model))
        options.schedule.lr = RATE_OF_SCALES;
    QT_TRY(qt_trainer_start(&trainer, &model, &tuning->data, &options, tuning->plan, err));
    if (tuning->imitates)
        QT_TRY(prepare_imitation(tuning, &model, err));
    trainer.position = (qt_position){.epoch = tuning->position.epoch, .batch = tuning->position.batch};
    QT_AUTO(qt_tuning_stage) state = {tuning->spool, stage, in, out,
                                      .takes_best = stage == stage_count && tuning->data.has_valid};
    qt_saver saver;
    qt_train_event done;
    QT_TRY(qt_tuning_stage_open(&state, &trainer, &saver, err));
    QT_TRY(qt_train_loop(&trainer, &saver, &done, err));
    tuning->position = trainer.position;
    return QT_OK;
}

static qt_status open_teacher(qt_tuning *tuning, const qt_tuning_options *options, const qt_model *model,
                              qt_error *err) {
    qt_train_options *training = &tuning->options;
    double usual = tuning->task.convention->pretrained ? 1 : DISTILLATION_WITH_OWN_DATA;
    training->distillation = options->distillation < 0 ? usual : options->distillation;
    if (model->head_kind == QT_HEAD_SPAN || model->head_kind == QT_HEAD_NUMBER ||
        model->head_kind == QT_HEAD_LABELS) {
        if (options->distillation > 0)
            qt_report(training->reporter, QT_LEVEL_NOTICE,
                      "--distill has no effect on a model that %s, which learns from the labels alone",
                      qt_head_purpose(model->head_kind));
        return QT_OK;
    }
    if (training->distillation == 0)
        return QT_OK;
    // With no labels to overfit, dropout would only blur the copy.
    training->no_dropout = training->distillation == 1 && !json_object_size(options->settings);
    training->teacher = &tuning->teacher;
    return qt_model_bind(&tuning->teacher, model->dict, qt_cuda_unstaged(tuning->quantizer->backend), err);
}

// Each stage starts the optimizer anew, so it warms up briefly even where fairseq would go on at full rate.
static qt_status fit_warmup(qt_schedule *schedule, int64_t shortest_stage, bool has_warmed_up,
                            qt_error *err) {
    if (schedule->warmup_updates < shortest_stage)
        return QT_OK;
    if (!has_warmed_up)
        return QT_FAIL(err, QT_ERR_USAGE,
                       "--warmup-updates %" PRId64 " outlasts a stage of %" PRId64
                       " updates, which would never reach --lr; give --warmup-updates %" PRId64
                       ", or fine-tune for longer",
                       schedule->warmup_updates, shortest_stage, shortest_stage / 10);
    schedule->warmup_updates = shortest_stage / 10;
    return QT_OK;
}

qt_status qt_tuning_open(qt_tuning *tuning, const qt_tuning_options *options, qt_state_dict *dict,
                         const qt_plan *plan, const qt_quantizer *quantizer, qt_tuner *tuner, qt_error *err) {
    *tuning = (qt_tuning){options->training,
                          quantizer,
                          plan,
                          .imitates = options->imitates,
                          .rate_is_open = options->training.unset.lr,
                          .position.epoch = 1};
    if (!plan->stage_count)
        return QT_FAIL(
            err, QT_ERR_USAGE,
            "the recipe quantizes nothing, so there is no stage to fine-tune; add a pq or int rule");
    qt_train_options *training = &tuning->options;
    training->max_epoch = 0;
    training->tunes_stages = true;
    training->unset.length = false;
    training->stop_min_lr = training->stop_time_hours = 0;
    QT_AUTO(qt_model) model = {0};
    QT_TRY(qt_architecture_apply_flags(dict, NULL, options->settings, err));
    QT_TRY(qt_model_bind(&model, dict, qt_cuda_unstaged(quantizer->backend), err));
    qt_task_options task = options->task;
    task.labels_optional =
        options->distillation < 0 || options->distillation == 1; // the teacher gives them all
    QT_TRY(qt_task_open(&tuning->task, options->data, &task, &model, training->reporter, err));
    QT_TRY(qt_task_describe(&tuning->task, dict, err));
    QT_TRY(qt_training_data_load(&tuning->data, &tuning->task, &model, training, err));
    tuning->updates =
        options->updates ? options->updates : options->epochs * qt_updates_per_epoch(&tuning->data, training);
    QT_TRY(open_teacher(tuning, options, &model, err));
    *tuner = (qt_tuner){tune, tuning, &tuning->position, sizeof tuning->position};
    return fit_warmup(&training->schedule, qt_max(1, tuning->updates / plan->stage_count),
                      options->has_warmed_up, err);
}

void qt_tuning_release(qt_tuning *tuning) {
    qt_model_release(&tuning->teacher);
    qt_training_data_release(&tuning->data);
    qt_task_release(&tuning->task);
}
