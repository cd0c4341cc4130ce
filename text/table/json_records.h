// The objects of a JSON file: one on each line, those of an array, or a single one.
#pragma once

#include "base/json.h"
#include "base/text_file.h"

typedef struct qt_json_record {
    json_t *object;
    const char *noun; // for messages: "line", or "record" in an array
    int64_t number;
} qt_json_record;

typedef qt_status qt_json_visitor(void *user, qt_json_record record, qt_error *err);

// By its name, or by how it starts.
bool qt_looks_like_json(const char *path, qt_text text);
// `text` is as qt_read_text_file gives it.
qt_status qt_visit_json_records(const char *path, qt_text text, qt_json_visitor *visit, void *user,
                                qt_error *err);
