// Whether a model's head suits its task, and giving it one that does.
#include "base/json.h"
#include "tasks/labelled/columns.h"
#include "tasks/labelled/labels.h"

qt_status qt_task_check_head(const qt_task *task, const qt_model *model, qt_error *err) {
    if (model->head_kind == task->kind->head)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_USAGE,
                   "%s: %s, and the task on %s is %s; give it that head with `qtool train "
                   "--finetune-from-model` in a new --save-dir, or choose other data or another --task",
                   qt_model_path(model), qt_head_purpose(model->head_kind), task->dataset.path,
                   task->kind->name);
}

qt_status qt_fail_unlabelled(const qt_task *task, const char *path, qt_error *err) {
    return QT_FAIL(err, QT_ERR_INPUT, "%s: has only texts, and the task %s needs %s", path, task->kind->name,
                   task->kind->needs);
}

qt_status qt_check_head_may_go(const qt_task_options *task, qt_head_options options, const char *model,
                               const char *purpose, const char *data, qt_error *err) {
    if (task->name || task->label_column || options.new_classes || options.full_squad_head)
        return QT_OK;
    return QT_FAIL(
        err, QT_ERR_USAGE,
        "%s: %s, and the columns of %s suggest another head; to replace its head, pass --label COLUMN "
        "or --task, such as --task classification; to train on the text alone, pass --task "
        "language_modeling or masked_lm",
        model, purpose, data);
}

// A classifier keeps its classes unless it knows none of the table's. So one mistyped label is an error
// later, and never the silent loss of a trained head.
static qt_status keeps_classes(const qt_task *task, const qt_model *model, const qt_classes *found,
                               bool *keeps, qt_error *err) {
    QT_AUTO(qt_classes) own = {0};
    if (model->head_kind != task->kind->head)
        return QT_OK;
    QT_TRY(qt_classes_of_model(&own, model, err));
    for (size_t i = 0; i < found->names.count; i++)
        *keeps |= qt_classes_find(&own, qt_text_of(found->names.items[i])) >= 0;
    if (*keeps && found->names.count != own.names.count && task->kind->labelled)
        qt_report(task->reporter, QT_LEVEL_NOTICE,
                  "%s keeps its %zu classes, though the data has %zu labels; pass --new-classes to take the "
                  "data's, or --task regression if they are measurements",
                  qt_model_path(model), own.names.count, found->names.count);
    return QT_OK;
}

static qt_status read_split(const qt_task *task, const char *split, qt_table *table, qt_columns *columns,
                            qt_error *err) {
    const qt_split_files *files = NULL;
    QT_TRY(qt_dataset_find_split(&task->dataset, split, &files, err));
    return qt_read_columns(table, columns, files->paths[QT_TARGET], &task->options, NULL, err);
}

// An encoder's masked-word head is there to be replaced for SQuAD, GLUE and their like. A `score` or a
// `rating` beside a text does not show that, since the text alone may be what the model should learn.
static qt_status expects_new_head(const qt_task *task, const qt_model *model, const char *split,
                                  bool *expected, qt_error *err) {
    *expected = model->head_kind == QT_HEAD_MASKED_TOKEN && !task->kind->predicts_tokens;
    if (!*expected || !task->kind->labelled)
        return QT_OK;
    QT_AUTO(qt_table) table = {0};
    qt_columns columns;
    QT_TRY(read_split(task, split, &table, &columns, err));
    return qt_is_supervised_table(&table, &columns, expected, err);
}

static qt_status list_labels(const qt_classes *classes, json_t **labels, qt_error *err) {
    *labels = json_array();
    for (size_t i = 0; i < classes->names.count; i++)
        QT_TRY(qt_json_append(*labels, qt_json_text(classes->names.items[i]), err));
    return QT_OK;
}

// Of a task whose rows have several. Like find_labels, it leaves `labels` NULL if the model's own serve.
static qt_status find_many_labels(const qt_task *task, const qt_model *model, const char *split,
                                  bool new_classes, json_t **labels, qt_error *err) {
    const qt_split_files *files = NULL;
    QT_AUTO(qt_classes) found = {0};
    qt_names given = {0};
    QT_TRY(qt_dataset_find_split(&task->dataset, split, &files, err));
    const char *path = files->paths[QT_TARGET];
    QT_TRY(qt_split_at_commas(task->options.classes, &found.arena, &given, err));
    for (size_t i = 0; i < given.count; i++)
        QT_TRY_AT(qt_classes_note(&found, qt_text_of(given.items[i]), err), err, "--classes");
    if (found.names.count != given.count)
        return QT_FAIL(err, QT_ERR_USAGE, "--classes names a class twice; give each once");
    if (!given.count)
        QT_TRY(task->kind->find_classes(&found, task, path, err));
    bool keeps = false;
    if (!new_classes && !given.count)
        QT_TRY(keeps_classes(task, model, &found, &keeps, err));
    if (keeps)
        return QT_OK;
    QT_AUTO(qt_buffer) list = {0};
    qt_classes_list(&found, &list);
    qt_report(task->reporter, QT_LEVEL_INFO, "%s: the classes are %s", path, qt_buffer_text(&list));
    if (task->kind->head == QT_HEAD_TAGS && qt_whole_number_length(found.names.items[0]))
        qt_report(task->reporter, QT_LEVEL_NOTICE,
                  "%s: its tags are numbers, so F1 counts words and not entities; name them in their order "
                  "with --classes O,B-PER,...",
                  path);
    return list_labels(&found, labels, err);
}

// Leaves `labels` NULL if the model's own serve.
static qt_status find_labels(const qt_task *task, const qt_model *model, const char *split, bool new_classes,
                             json_t **labels, qt_error *err) {
    QT_AUTO(qt_table) table = {0};
    qt_columns columns;
    QT_AUTO(qt_classes) found = {0};
    QT_TRY(read_split(task, split, &table, &columns, err));
    QT_TRY(qt_require_label(&table, &columns, err));
    QT_TRY(qt_classes_of_column(&found, &table, columns.label, err));
    bool keeps = false;
    if (!new_classes)
        QT_TRY(keeps_classes(task, model, &found, &keeps, err));
    if (keeps)
        return QT_OK;
    QT_TRY(qt_classes_announce(&found, &table, columns.label, task->reporter, err));
    return list_labels(&found, labels, err);
}

qt_status qt_task_fit_head(const qt_task *task, const qt_model *model, const char *split,
                           qt_head_options options, uint64_t seed, qt_state_dict *fitted, qt_error *err) {
    json_auto_t *labels = NULL;
    if (task->kind->head == QT_HEAD_CLASSES)
        QT_TRY(find_labels(task, model, split, options.new_classes, &labels, err));
    if (task->kind->find_classes)
        QT_TRY(find_many_labels(task, model, split, options.new_classes, &labels, err));
    qt_head_request head = {task->kind->head, labels,
                            options.full_squad_head && task->kind->head == QT_HEAD_SPAN};
    if (!labels && !head.ends_follow_starts && model->head_kind == head.kind)
        return QT_OK;
    bool is_expected = false;
    QT_TRY(expects_new_head(task, model, split, &is_expected, err));
    bool by_columns = !task->kind->predicts_tokens || model->head_kind == QT_HEAD_SPAN;
    bool has_trained_head = model->head_kind != QT_HEAD_NONE && model->head_kind != QT_HEAD_EMBEDDING;
    if (has_trained_head && by_columns && !is_expected)
        QT_TRY(qt_check_head_may_go(&task->options, options, qt_model_path(model),
                                    qt_head_purpose(model->head_kind), task->dataset.path, err));
    return qt_model_fit_head(fitted, model->dict, head, seed, task->reporter, err);
}
