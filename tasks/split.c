#include "tasks/split.h"

#include "model/recurrent/recurrent.h"
#include "tasks/batch.h"

static qt_batch_options batch_options(const qt_split *split, const qt_model *model) {
    const qt_task_options *flags = &split->task->options;
    qt_batch_options options = {.max_tokens = flags->max_tokens,
                                .batch_size = flags->batch_size,
                                .batch_size_multiple = flags->batch_size_multiple,
                                .max_positions = {model->encoder.max_positions, model->body.max_positions},
                                .skip_overlong =
                                    split->for_training || split->for_validation || flags->skip_overlong};
    if (split->for_training && !options.max_tokens && !options.batch_size)
        options.batch_size = qt_task_reader(split->task)->batch_size;
    if (!split->for_training && flags->max_tokens_valid)
        options.max_tokens = flags->max_tokens_valid;
    if (!split->for_training && flags->batch_size_valid)
        options.batch_size = flags->batch_size_valid;
    return options;
}

static qt_status load_one(qt_split *split, const qt_model *model, const char *name, qt_error *err) {
    const qt_task *task = split->task;
    qt_examples *examples = &split->examples;
    const qt_split_files *files = NULL;
    QT_TRY(qt_task_check_head(task, model, err));
    QT_TRY(qt_dataset_find_split(&task->dataset, name, &files, err));
    examples->path = files->paths[QT_TARGET];
    const qt_reader *reader = qt_task_reader(task);
    QT_TRY(reader->read(split, model, name, err));
    if (examples->unlabelled && !task->options.unlabelled && !task->options.labels_optional)
        return qt_fail_unlabelled(task, examples->path, err);
    if (!qt_example_count(examples))
        return QT_FAIL(err, QT_ERR_INPUT, "%s: holds too little text to predict anything; check the file",
                       examples->path);
    if (qt_example_count(examples) > INT32_MAX)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "%s: more than the limit of %d samples; use a part of it",
                       examples->path, INT32_MAX);
    QT_TRY(qt_plan_batches(split, reader->batching, batch_options(split, model), err));
    return task->convention->check ? task->convention->check(split, model, err) : QT_OK;
}

// Of several tasks, an epoch has every batch of each once, so each comes by its share of the data.
qt_status qt_split_load(qt_split *split, const qt_model *model, const char *name, qt_error *err) {
    const qt_task *task = split->task;
    if (!task->part_count)
        return load_one(split, model, name, err);
    QT_TRY(QT_NEW(&split->plan.arena, split->parts, task->part_count, err));
    for (size_t i = 0; i < task->part_count; i++) {
        const qt_task *own = &task->parts[i];
        if (!split->for_training && !qt_task_has_split(own, name) && qt_task_has_split(task, name))
            continue;
        qt_split *part = &split->parts[split->part_count++];
        qt_model view = qt_model_with_head(model, own->head);
        *part = (qt_split){.task = own, .for_training = split->for_training, .seed = split->seed + i};
        QT_TRY(load_one(part, &view, name, err));
        split->samples += part->samples;
        split->plan.batches += part->plan.batches;
        split->plan.tokens[QT_TARGET] += part->plan.tokens[QT_TARGET];
    }
    return QT_OK;
}

void qt_split_release(qt_split *split) {
    for (size_t i = 0; i < split->part_count; i++)
        qt_split_release(&split->parts[i]);
    qt_arena_release(&split->plan.arena);
    qt_examples_release(&split->examples);
    *split = (qt_split){0};
}
