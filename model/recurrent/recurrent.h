// What the rest of qtool knows of a recurrent model. Each architecture's own record begins with this.
#pragma once

#include "model/model.h"

// What a head predicts, and from what.
typedef struct qt_task_head {
    const char *name;
    const json_t *settings;
    qt_head_kind kind;
    qt_linear output;
    bool reads_pairs;
} qt_task_head;

typedef struct qt_recurrent {
    qt_value *(*features)(const qt_model *model, qt_tape *tape, const qt_model_input *input);
    int64_t channels;    // of a series; 0 for a model that reads words
    bool reads_spelling; // so it needs the input's `words`
    bool zeroes_negative_input;
    qt_task_head *heads;
    int head_count;
    // A language model's state for one stream, in floats.
    int64_t state_width;
    // Indexed by whether the pass trains, so that validation leaves the streams of training as they are.
    struct {
        float *values;
        int64_t streams;
    } carried[2];
    qt_arena *owner;
} qt_recurrent;

// The same model under another of its heads. The copy borrows everything, and is never released.
qt_model qt_model_with_head(const qt_model *model, int head);

// Back-end memory for that many streams, which keeps its content unless it must grow. NULL if memory runs
// out.
float *qt_carried_state(const qt_model *model, bool of_training, int64_t streams);

// The output layer as it is applied: a rounded weight, or one logit as the second of two.
qt_linear qt_derived_output_layer(const qt_model *model, qt_tape *tape);

// Adds what training has changed beside the weights, and stores rounded weights as integers.
qt_status qt_recurrent_export(const qt_model *model, qt_state_dict *dict, qt_error *err);
