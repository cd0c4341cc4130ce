#include "model/decoding/model_task.h"

#include "base/buffer.h"
#include "base/json.h"
#include "model/codec.h"

#include <stdio.h>

static json_t *tasks_of(const qt_model *model) {
    return json_object_get(model->dict->architecture, "task_specific_params");
}

const json_t *qt_translation_task(const qt_model *model, const char *source, const char *target) {
    if (!source || !target)
        return NULL;
    char name[256];
    snprintf(name, sizeof name, "translation_%s_to_%s", source, target);
    return json_object_get(tasks_of(model), name);
}

// Says whether any has a prefix.
static bool list_tasks(const qt_model *model, qt_buffer *names) {
    bool has_prefix = false;
    const char *name = NULL;
    json_t *settings = NULL;
    json_object_foreach(tasks_of(model), name, settings) {
        qt_buffer_format(names, "%s%.100s", names->size ? ", " : "", name);
        has_prefix |= qt_json_get(settings, "prefix") != NULL;
    }
    return has_prefix;
}

qt_status qt_choose_model_task(const qt_model *model, qt_task_choice choice, const qt_reporter *reporter,
                               qt_model_task *task, qt_error *err) {
    *task = (qt_model_task){.prefix = choice.prefix};
    if (!model->has_encoder || !qt_model_is_pretrained(model))
        return choice.name || choice.prefix
                   ? QT_FAIL(err, QT_ERR_USAGE, "%s: --%s is for a model such as T5 or BART; leave it out",
                             qt_model_path(model), choice.name ? "model-task" : "prefix")
                   : QT_OK;
    QT_AUTO(qt_buffer) names = {0};
    bool has_prefixes = list_tasks(model, &names);
    if (choice.name)
        task->settings = json_object_get(tasks_of(model), choice.name);
    else if (!choice.prefix)
        task->settings = qt_translation_task(model, choice.source_language, choice.target_language);
    if (choice.name && !task->settings)
        return QT_FAIL(
            err, QT_ERR_USAGE,
            "%s: config.json has no task '%.100s'; choose one that it has (%.400s), or give --prefix",
            qt_model_path(model), choice.name, names.size ? qt_buffer_text(&names) : "none");
    const json_t *prefix = qt_json_get(task->settings, "prefix");
    if ((task->settings && !json_is_object(task->settings)) || (prefix && !json_is_string(prefix)))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: config.json: each of task_specific_params must be an object, and its prefix a "
                       "text; correct it",
                       qt_model_path(model));
    if (!task->prefix)
        task->prefix = json_string_value(prefix);
    if (has_prefixes && !task->settings && !task->prefix)
        qt_report(reporter, QT_LEVEL_NOTICE,
                  "%s: no prefix tells the model its task; give --model-task (%.400s) or --prefix, which may "
                  "be empty",
                  qt_model_path(model), qt_buffer_text(&names));
    return QT_OK;
}
