// A checkpoint, ready to run. Training, evaluation and generation share this one definition.
//
// A dict's `architecture` is a JSON object: "name" picks a row of families/table.c, and the other
// fields are settings under the names that its home library gives them.
#pragma once

#include "base/reporter.h"
#include "families/heads.h"
#include "families/limits.h"
#include "model/transformer/stack.h"

// "classifies texts", for messages.
const char *qt_head_purpose(qt_head_kind kind);

// What lies between the body and the output layer, in order. A layer whose weight is NULL is left out.
typedef struct qt_head {
    qt_head_pooling pooling;
    int32_t padding; // the id that QT_POOL_LAST_UNPADDED passes over
    float input_dropout;
    qt_linear transform;
    qt_activation_kind activation;
    float output_dropout;
    qt_layer_norm norm;
    // XLNet's full SQuAD head: an end is scored from [token, start], and having no answer from [start, last
    // token].
    qt_linear end_transform, end_output, answer_transform, answer_output;
    qt_layer_norm end_norm;
} qt_head;

typedef struct qt_model {
    const qt_state_dict *dict; // borrowed
    qt_weights weights;
    bool has_encoder; // it translates
    qt_stack encoder;
    qt_stack body; // what the head reads: a decoder, or the only stack
    float balance; // the factor of the experts' auxiliary loss in training; or 0
    qt_head_kind head_kind;
    qt_head head;
    qt_linear output;
    const struct qt_embedding_head *embedding; // in place of those two, for QT_HEAD_EMBEDDING
    const json_t *head_settings; // with the names of its classes; the architecture's, or one task's
    // NULL for a transformer. Of `body`, such a model sets only `max_positions`, and `tokens` if it has a
    // table.
    struct qt_recurrent *recurrent;
    int head_index;
} qt_model;

static inline const char *qt_model_path(const qt_model *model) {
    return qt_dict_path(model->dict);
}

// Adds freshly initialised tensors to an empty dict that has an `architecture`.
qt_status qt_model_initialise(qt_state_dict *dict, uint64_t seed, qt_error *err);

// Matches the dict's tensors to its architecture: a missing, unexpected or misshapen one is an error.
// Nothing is read until qt_weights_load_for_training or qt_weights_load_for_inference.
qt_status qt_model_bind(qt_model *model, const qt_state_dict *dict, qt_backend *backend, qt_error *err);
// Binds, and loads for inference.
qt_status qt_model_open(qt_model *model, const qt_state_dict *dict, qt_backend *backend, qt_error *err);
void qt_model_release(qt_model *model);

typedef struct qt_head_request {
    qt_head_kind kind;
    const json_t *labels;    // for a head with classes, an array of the classes' names
    bool ends_follow_starts; // for QT_HEAD_SPAN, XLNet's full head
} qt_head_request;

// Fills an empty dict with a pretrained model under the head of another task. The tensors of other heads are
// left out and the missing ones initialised, and a notice names both. A model that has such a head already is
// derived unchanged.
qt_status qt_model_fit_head(qt_state_dict *fitted, const qt_state_dict *pretrained, qt_head_request head,
                            uint64_t seed, const qt_reporter *reporter, qt_error *err);

// The columns of the logits: tokens, classes, or 1 for a number. An embedder has none.
static inline int64_t qt_model_classes(const qt_model *model) {
    int64_t rows = model->output.weight ? model->output.weight->rows : 0;
    return rows == 1 && model->recurrent && model->head_kind == QT_HEAD_CLASSES ? 2 : rows;
}

// A head that predicts a number may work in standard units: number = mean + deviation * output.
typedef struct qt_standard {
    double mean, deviation;
} qt_standard;

qt_standard qt_model_number_standard(const qt_model *model);

// No sequence is empty or longer than its stack's `max_positions`, and every id has its embedding.
typedef struct qt_model_input {
    qt_sequences source;     // not read without an encoder
    qt_sequences target;     // what the body is fed
    const int32_t *segments; // a token type for each target token, below `body.segment_count`; NULL for all 0
    // The target tokens at which a token is predicted, by index in the batch; NULL for all of them.
    const int32_t *scored;
    int32_t scored_count;
    // For qt_model_loss: a token for each scored one, a class for each sequence, or for each sequence the
    // first and the last token of its span, counted from the sequence's start.
    const int32_t *labels;
    const float *numbers; // in their place for QT_HEAD_NUMBER; for QT_HEAD_LABELS, [sequences, classes]
    bool unlabelled;      // they are only stand-ins, so the loss means nothing without a teacher
    const qt_teaching *teaching; // for tokens, classes and embeddings; or NULL

    // For an embedder, an example is so many sequences in a row: a text, a pair, or a query with a right and
    // a wrong document. Sequences that are alike have the same label, and scored pairs a number each.
    int32_t texts;
    int32_t unpooled[2]; // the tokens that pooling passes over, in an example's first text and in its others

    // For recurrent models.
    const float *series;      // [tokens, channels], in place of ids
    const char *const *words; // each token as it is written, for a character CNN
    // With streams, a language model takes sequence i as the sequel of sequence i of the batch before.
    enum { QT_NO_STREAMS, QT_STREAMS_START, QT_STREAMS_GO_ON } streams;
    float
        *state; // without: back-end memory, a row for each sequence, that it starts from and updates; or NULL
} qt_model_input;

// What the output layer reads: a row for each scored token, for each sequence, or for a span's every token.
// An embedder's are its embeddings, and its logits the same at length 1.
qt_value *qt_model_features(const qt_model *model, qt_tape *tape, const qt_model_input *input);
// As it is applied in this pass.
qt_linear qt_model_output_layer(const qt_model *model, qt_tape *tape);
// [rows, classes]. For a span, column 0 scores each token as its start and column 1 as its end.
qt_value *qt_model_logits(const qt_model *model, qt_tape *tape, qt_value *features);
// [predictions, 2], as qt_op_output_loss: a row for each scored token, or else for each sequence.
// A number's loss is its squared error, and a span's the mean of two cross entropies. Several labels
// have a row for each class of each sequence, and an embedder one for each example.
qt_value *qt_model_loss(const qt_model *model, qt_tape *tape, const qt_model_input *input, float smoothing);
// The same, for a caller that reads the features too.
qt_value *qt_model_loss_of_features(const qt_model *model, qt_tape *tape, const qt_model_input *input,
                                    qt_value *features, float smoothing);

// The way to the logits a step at a time: those of each stack, then the head. `x` is the result of the step
// before, and `memory` that of the encoder's last. A recurrent model is a single step.
int64_t qt_model_step_count(const qt_model *model);
int64_t qt_model_encoder_steps(const qt_model *model);
qt_value *qt_model_step(const qt_model *model, qt_tape *tape, const qt_model_input *input, int64_t step,
                        qt_value *x, qt_value *memory);
const qt_weight *qt_model_step_output_projection(const qt_model *model,
                                                 int64_t step); // as qt_stack_step_output_projection
qt_value *qt_model_finish_step(const qt_model *model, qt_tape *tape, int64_t step, qt_value *x,
                               qt_value *inner);

// Those that the step runs, or NULL.
const qt_experts *qt_model_step_experts(const qt_model *model, int64_t step);

// XLNet's full SQuAD head scores ends only once a start is chosen, so its logits have column 0 alone.
bool qt_model_ends_follow_starts(const qt_model *model);
// For such a head: [tokens, 1], given one start for each sequence, counted from the sequence's own.
qt_value *qt_model_end_logits(const qt_model *model, qt_tape *tape, const qt_model_input *input,
                              qt_value *features, const int32_t *starts);
// For such a head, outside training: [sequences, 1], the logit of having no answer, given each token's
// probability of being the start.
qt_value *qt_model_no_answer_logits(const qt_model *model, qt_tape *tape, const qt_model_input *input,
                                    qt_value *features, const float *start_probabilities);
