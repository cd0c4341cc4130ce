// The data of a translator of transformers': two languages' files in a folder, or else tables.
#include "base/json.h"
#include "base/numbers.h"
#include "tasks/files/tables.h"
#include "tasks/open/open.h"

// Whether the model is known to translate that way, as T5 by its tasks and Marian by its tokenizer.
static bool translates(const qt_model *model, const json_t *tokenizer, const char *source,
                       const char *target) {
    const char *from = qt_json_get_string(tokenizer, "source_lang");
    const char *to = qt_json_get_string(tokenizer, "target_lang");
    return qt_translation_task(model, source, target) ||
           (from && to && source && target && strcmp(from, source) == 0 && strcmp(to, target) == 0);
}

// `found` has the languages in the order that the files suggest, which gives way to the model's.
static qt_status open_languages(qt_task *task, const qt_model *model, const qt_dataset *found,
                                qt_dataset_options chosen, qt_error *err) {
    json_auto_t *tokenizer = NULL;
    QT_TRY(qt_read_folder_json(model->dict, QT_FOLDER_PREFIX "tokenizer_config.json", &tokenizer, err));
    for (int turned = 0; turned < 2 && !chosen.source_language && !chosen.target_language; turned++)
        if (translates(model, tokenizer, found->languages[turned], found->languages[!turned])) {
            chosen.source_language = found->languages[turned];
            chosen.target_language = found->languages[!turned];
        }
    return qt_dataset_open(&task->dataset, found->path, &chosen, task->reporter, err);
}

static qt_status find_pairs(qt_task *task, const char *path, const qt_model *model, qt_error *err) {
    qt_dataset_options chosen = task->options.dataset;
    chosen.kind = QT_DATA_PARALLEL;
    QT_AUTO(qt_dataset) found = {0};
    qt_error as_lines;
    qt_status status = qt_dataset_open(&found, path, &chosen, NULL, &as_lines);
    if (status == QT_OK && found.binary)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: holds a dictionary's ids, and %s has a tokenizer; give the text", path,
                       qt_model_path(model));
    if (status == QT_OK && !task->options.text_columns[0])
        return open_languages(task, model, &found, chosen, err);
    qt_status as_table = status == QT_ERR_MEMORY ? status : qt_task_find_files(task, path, false, err);
    if (status == QT_OK || (as_table == QT_OK && task->format != QT_DATA_TEXT)) {
        task->format = QT_DATA_TABLE;
        return as_table;
    }
    if (as_table == QT_ERR_MEMORY)
        return QT_FAIL_MEMORY(err);
    *err = as_lines;
    return status;
}

qt_status qt_open_translator_task(qt_task *task, const char *path, const qt_model *model, qt_error *err) {
    const qt_task_kind *translation = qt_task_kind_for(QT_HEAD_NEXT_TOKEN, true);
    if (task->kind && task->kind != translation)
        return QT_FAIL(err, QT_ERR_USAGE, "%s turns one text into another; leave out --task",
                       qt_model_path(model));
    task->kind = translation;
    QT_TRY(find_pairs(task, path, model, err));
    qt_task_choice choice = qt_task_choice_of(&task->options);
    if (task->format == QT_DATA_TEXT) {
        choice.source_language = task->dataset.languages[QT_SOURCE];
        choice.target_language = task->dataset.languages[QT_TARGET];
    }
    QT_TRY(qt_choose_model_task(model, choice, task->reporter, &task->model_task, err));
    qt_task_options *options = &task->options;
    options->truncate_source |= options->tokens_per_sample > 0;
    if (!options->max_tokens && !options->batch_size)
        options->max_tokens = qt_max(QT_DEFAULT_MAX_TOKENS, options->tokens_per_sample);
    return QT_OK;
}
