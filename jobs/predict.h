// The whole job of `qtool predict`: a model's answer for each row or sequence of a file.
#pragma once

#include "base/path.h"
#include "tasks/tagged/entities.h"
#include "tasks/tagged/file.h"
#include "tasks/task.h"

// A text's words with their tags.
typedef struct qt_tagging {
    qt_text text;
    const qt_tagged_word *words;
    size_t count;
    const int32_t *tags;
    const float *probabilities; // of those
    const qt_tag_scheme *scheme;
} qt_tagging;

typedef struct qt_prediction {
    qt_head_kind kind;       // the similarity of an embedder's pair is a number
    int64_t row;             // among the file's rows of data, or its sequences, from 1
    const char *sequence;    // its name, where there is one answer for each; or NULL
    const qt_names *classes; // empty for a number
    int32_t choice;
    const float *probabilities; // of the classes
    double number;
    qt_tagging tagging;
    const float *embedding;
    int64_t width; // of that
} qt_prediction;

typedef struct qt_predict_options {
    const char *checkpoint, *data;
    const char *split; // of a folder
    qt_task_options task;
    qt_compute compute;
    const qt_reporter *reporter;
    // Takes every answer once, in the order of the file. It is valid during the call.
    qt_status (*answer)(void *user, const qt_prediction *prediction, qt_error *err);
    void *user;
} qt_predict_options;

qt_status qt_predict(const qt_predict_options *options, qt_error *err);
// The same on a model that is loaded.
qt_status qt_predict_with(const qt_model *model, qt_tape *tape, const qt_predict_options *options,
                          qt_error *err);

// The line has no line break, and may have run out of memory.
typedef qt_status qt_line_sink(void *user, qt_buffer *line, qt_error *err);
// One line of JSON; or of CSV, which has its header before the first, and a line for each tagged word.
qt_status qt_write_prediction(const qt_prediction *p, bool as_json, qt_line_sink *write_line, void *user,
                              qt_error *err);
