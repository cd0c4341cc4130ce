#include "train/training_data.h"

#include "base/numbers.h"
#include "model/embedding.h"
#include "model/recurrent/recurrent.h"

#include <string.h>

// Also says what its F1 means.
static qt_status check_metric(const qt_task *task, const qt_model *model, qt_metric wanted, qt_error *err) {
    QT_AUTO(qt_classes) classes = {0};
    if (model->head_kind == QT_HEAD_CLASSES)
        QT_TRY(qt_classes_of_model(&classes, model, err));
    if (qt_positive_class(&classes))
        qt_report(task->reporter, QT_LEVEL_INFO, "%s: F1 takes '%.40s' as the positive class",
                  task->dataset.path, qt_positive_class(&classes));
    if (qt_model_has_metric(model, wanted))
        return QT_OK;
    QT_AUTO(qt_buffer) names = {0};
    for (qt_metric metric = 0; metric < QT_METRICS; metric++)
        if (qt_model_has_metric(model, metric))
            qt_buffer_format(&names, "%s%s", names.size ? ", " : "",
                             metric == QT_METRIC_PERPLEXITY ? "ppl" : qt_metric_name(metric));
    return QT_FAIL(err, QT_ERR_USAGE, "--best-checkpoint-metric: this %s model has no %s; choose among %s",
                   task->kind->name, qt_metric_name(wanted), qt_buffer_text(&names));
}

static qt_status check_every_head(const qt_task *task, const qt_model *model, qt_metric wanted,
                                  qt_error *err) {
    if (!task->part_count)
        QT_TRY(check_metric(task, model, wanted, err));
    for (size_t i = 0; i < task->part_count; i++) {
        qt_model head = qt_model_with_head(model, task->parts[i].head);
        QT_TRY(check_metric(&task->parts[i], &head, wanted, err));
    }
    return QT_OK;
}

static void settle_precision(qt_train_options *options, qt_backend *backend) {
    if (options->precision == QT_FLOAT32 || qt_operand_type(backend, options->precision) != QT_FLOAT32)
        return;
    qt_report(options->reporter, QT_LEVEL_NOTICE,
              "--%s has no effect: the %s kernels are fastest in float32 on this processor",
              options->precision == QT_FLOAT16 ? "fp16" : "bf16", backend->kernels->name);
    options->precision = QT_FLOAT32;
}

static void notice_fixed_modules(const qt_task *task, const qt_model *model) {
    for (size_t i = 0; model->embedding && i < model->embedding->settings.modules.count; i++)
        if (model->embedding->steps[i].dense.weight)
            qt_report(task->reporter, QT_LEVEL_NOTICE,
                      "%s: the module %.100s keeps its weights, and only the transformer is trained",
                      qt_model_path(model), model->embedding->steps[i].dense.weight->name);
}

static qt_status check_shards_are_joined(const qt_task *task, const char *split, qt_error *err) {
    const qt_split_files *second = qt_dataset_shard(&task->dataset, split, 1);
    for (size_t i = 0; i < task->part_count && !second; i++)
        second = qt_dataset_shard(&task->parts[i].dataset, split, 1);
    if (!second || task->convention->reads_corpora ||
        (task->format == QT_DATA_TEXT && task->kind && task->kind->parallel))
        return QT_OK;
    return QT_FAIL(
        err, QT_ERR_UNSUPPORTED,
        "%s: only fairseq's models read a split in shards; join the files of '%s' into one, or move "
        "this one away",
        second->paths[QT_TARGET], split);
}

static qt_status load_validation(qt_training_data *data, const qt_task *task, const qt_model *model,
                                 const qt_train_options *options, qt_error *err) {
    const qt_validation_options *validation = &options->validation;
    bool needed = validation->bleu || validation->patience > 0 ||
                  options->schedule.kind == QT_SCHEDULE_PLATEAU ||
                  (options->optimizer.kind == QT_OPTIMIZER_ASGD && options->optimizer.patience > 0);
    bool named = strcmp(validation->subset, qt_train_defaults().validation.subset) != 0;
    data->has_valid =
        !validation->disabled && (needed || named || qt_task_has_split(task, validation->subset));
    if (data->has_valid && task->dataset.single_file && strcmp(validation->subset, "train") != 0)
        return QT_FAIL(err, QT_ERR_INPUT, "%s: one file leaves nothing to validate on; give a folder with %s",
                       task->dataset.path,
                       task->kind->predicts_tokens && !task->kind->parallel ? "train.txt and valid.txt"
                                                                            : "a train and a valid file");
    if (data->has_valid && task->options.joins_valid_shards)
        QT_TRY(check_shards_are_joined(task, validation->subset, err));
    if (data->has_valid) {
        QT_TRY(qt_split_load(&data->valid, model, validation->subset, err));
        const qt_examples *examples = &data->valid.examples;
        data->has_valid = !examples->unlabelled;
        if (examples->unlabelled)
            return needed || named ? qt_fail_unlabelled(task, examples->path, err) : QT_OK;
        if (examples->lacks & 1U << validation->metric)
            return QT_FAIL(err, QT_ERR_USAGE,
                           "--best-checkpoint-metric: the columns of %s give no %s; `qtool eval` shows those "
                           "that they do",
                           examples->path, qt_metric_name(validation->metric));
        return QT_OK;
    }
    if (needed)
        return QT_FAIL(err, QT_ERR_USAGE,
                       "--eval-bleu, --patience, asgd and reduce_lr_on_plateau need validation; pass "
                       "--disable-validation=false");
    if (!validation->disabled)
        qt_report(options->reporter, QT_LEVEL_NOTICE,
                  "%s has no split '%s', so nothing is validated and no model is chosen as the best",
                  task->dataset.path, validation->subset);
    return QT_OK;
}

qt_status qt_training_data_load(qt_training_data *data, const qt_task *task, const qt_model *model,
                                qt_train_options *options, qt_error *err) {
    const qt_validation_options *validation = &options->validation;
    if (validation->bleu && !qt_model_has_metric(model, QT_METRIC_BLEU))
        return QT_FAIL(err, QT_ERR_USAGE,
                       "--eval-bleu needs a translation model; leave it out for a language model");
    if (options->comm && qt_task_reader(task)->batching->carries_state)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "this language model carries its state from each batch to the next, so ranks cannot "
                       "share them; run one process");
    QT_TRY(check_shards_are_joined(task, options->train_subset, err));
    data->train = (qt_split){task, .for_training = true, .seed = options->seed};
    data->valid = (qt_split){task, .for_validation = true};
    QT_TRY(qt_split_load(&data->train, model, options->train_subset, err));
    notice_fixed_modules(task, model);
    qt_choose_training_defaults(options, &data->train, model);
    settle_precision(options, model->weights.backend);
    if (options->on_settled)
        options->on_settled(options->user, options);
    QT_TRY(check_every_head(task, model, validation->metric, err));
    return load_validation(data, task, model, options, err);
}

void qt_training_data_release(qt_training_data *data) {
    qt_split_release(&data->train);
    qt_split_release(&data->valid);
}

int64_t qt_updates_per_epoch(const qt_training_data *data, const qt_train_options *options) {
    return qt_ceil_div(data->train.plan.batches, qt_batches_per_update(options));
}

int64_t qt_length_of_run(const qt_training_data *data, const qt_train_options *options) {
    int64_t by_epochs = options->max_epoch * qt_updates_per_epoch(data, options);
    return by_epochs && options->max_update ? qt_min(by_epochs, options->max_update)
                                            : qt_max(by_epochs, options->max_update);
}
