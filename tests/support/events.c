#include "tests/support/events.h"

#include <string.h>

static void release_json(void *value) {
    json_decref(value);
}

json_t *json_lines(run_result result) {
    assert_exit(result, 0);
    json_t *lines = json_array();
    assert_ok(qt_arena_adopt(&test_arena, release_json, lines, &test_error));
    for (const char *line = result.out; *line; line += strcspn(line, "\n") + 1)
        if (json_array_append_new(lines, json_loadb(line, strcspn(line, "\n"), 0, NULL)) != 0)
            fail_test("not a line of JSON: %s", line);
    return lines;
}

json_t *only_json_line(run_result result) {
    json_t *lines = json_lines(result);
    assert_int_equal(json_array_size(lines), 1);
    return json_array_get(lines, 0);
}

json_t *last_event(run_result result, const char *event, const char *field) {
    const json_t *lines = json_lines(result);
    for (size_t i = json_array_size(lines); i-- > 0;) {
        json_t *line = json_array_get(lines, i);
        const char *kind = json_string_value(json_object_get(line, "event"));
        const json_t *value = json_object_get(line, field);
        if ((!event || (kind && strcmp(kind, event) == 0)) && value && !json_is_null(value))
            return line;
    }
    fail_test("no %s in:\n%s", field, result.out);
}

double last_number(run_result result, const char *event, const char *field) {
    return number_in(last_event(result, event, field), field);
}

double number_in(const json_t *object, const char *key) {
    if (!json_is_number(json_object_get(object, key)))
        fail_test("%s is not a number", key);
    return json_number_value(json_object_get(object, key));
}
