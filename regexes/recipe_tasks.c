#include "regexes/recipe_tasks.h"

#include <string.h>

enum { MAX_TASKS = 256 };

bool qt_is_task_name(const char *name) {
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-");
    return length > 0 && length <= QT_MAX_TASK_NAME && !name[length];
}

static qt_status read_task(qt_recipe *recipe, const qt_yaml *map, qt_recipe_task *task, qt_error *err) {
    static const char *const fields[] = {"name",      "data",      "task",      "label", "text",
                                         "text_pair", "head_dims", "attention", NULL};
    static const char *const kinds[] = {"classification", "regression", NULL};
    QT_TRY(qt_yaml_check_fields(map, "a task", fields, err));
    QT_TRY(qt_yaml_text(qt_yaml_field(map, "name"), "name", &task->name, err));
    QT_TRY(qt_recipe_read_path(recipe, map, "data", &task->data, err));
    if (!task->name || !task->data)
        return QT_YAML_FAIL(err, map, "the task has no %s; give each one 'name:' and 'data:'",
                            task->name ? "data" : "name");
    if (!qt_is_task_name(task->name))
        return QT_YAML_FAIL(err, map, QT_TASK_NAME_RULE);
    int kind = -1;
    QT_TRY(qt_yaml_choice(qt_yaml_field(map, "task"), "task", kinds, &kind, err));
    task->kind = kind < 0 ? NULL : kinds[kind];
    QT_TRY(qt_yaml_text(qt_yaml_field(map, "label"), "label", &task->label, err));
    QT_TRY(qt_yaml_text(qt_yaml_field(map, "text"), "text", &task->texts[0], err));
    QT_TRY(qt_yaml_text(qt_yaml_field(map, "text_pair"), "text_pair", &task->texts[1], err));
    if (qt_yaml_field(map, "head_dims"))
        QT_TRY(qt_recipe_read_flag_value(&recipe->arena, qt_yaml_field(map, "head_dims"), &task->head_dims,
                                         err));
    task->sets_attention = qt_yaml_field(map, "attention") != NULL;
    return qt_yaml_bool(qt_yaml_field(map, "attention"), "attention", &task->attention, err);
}

qt_status qt_recipe_read_tasks(qt_recipe *recipe, const qt_yaml *list, qt_error *err) {
    if (!list || qt_yaml_is_null(list))
        return QT_OK;
    if (list->kind != QT_YAML_LIST || list->entries.count > MAX_TASKS)
        return QT_YAML_FAIL(err, list, "tasks is a list of up to %d; start each task with '- name: NAME'",
                            MAX_TASKS);
    for (size_t i = 0; i < list->entries.count; i++) {
        const qt_yaml *map = list->entries.items[i].value;
        qt_recipe_task task = {0};
        QT_TRY(read_task(recipe, map, &task, err));
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(recipe->tasks.items[earlier].name, task.name) == 0)
                return QT_YAML_FAIL(err, map, "a second task is named '%s'; give each its own name",
                                    task.name);
        QT_TRY(QT_PUSH(&recipe->arena, &recipe->tasks, task, err));
    }
    return QT_OK;
}
