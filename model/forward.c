// From a batch through the stacks and the head, to logits or a loss.
#include "model/embedding.h"
#include "model/recurrent/recurrent.h"
#include "model/similarity_loss.h"

static qt_stack_input body_input(const qt_model *model, qt_tape *tape, const qt_model_input *input,
                                 qt_value *memory) {
    qt_stack_input target = qt_stack_input_of(tape, &model->body, input->target);
    if (input->segments && model->body.segment_count)
        target.segments = qt_tape_upload(tape, input->segments, target.rows);
    if (model->has_encoder) {
        target.memory = memory;
        target.cross = qt_stack_input_of(tape, &model->encoder, input->source).self;
        target.cross.max_queries = target.self.max_keys;
        target.cross.query_offsets = target.self.query_offsets;
    }
    return target;
}

static qt_value *run_stacks(const qt_model *model, qt_tape *tape, const qt_model_input *input) {
    qt_value *memory = NULL;
    if (model->has_encoder) {
        tape->part = "encoder";
        qt_stack_input source = qt_stack_input_of(tape, &model->encoder, input->source);
        memory = qt_stack_forward(tape, &model->encoder, &source);
    }
    tape->part = model->body.causal ? "decoder" : "encoder";
    qt_stack_input target = body_input(model, tape, input, memory);
    return qt_stack_forward(tape, &model->body, &target);
}

static qt_value *pool(const qt_head *head, qt_tape *tape, qt_sequences sequences, qt_value *x) {
    int32_t *rows = qt_tape_integers(tape, sequences.count);
    for (int32_t s = 0; rows && s < sequences.count; s++) {
        rows[s] = head->pooling == QT_POOL_FIRST ? sequences.offsets[s] : sequences.offsets[s + 1] - 1;
        while (head->pooling == QT_POOL_LAST_UNPADDED && rows[s] > sequences.offsets[s] &&
               sequences.ids[rows[s]] == head->padding)
            rows[s]--;
    }
    return qt_op_select(tape, x, qt_tape_upload(tape, rows, sequences.count), sequences.count);
}

static qt_value *run_head(const qt_model *model, qt_tape *tape, const qt_model_input *input, qt_value *x) {
    const qt_head *head = &model->head;
    tape->part = "head";
    if (model->embedding)
        return qt_embed_sequences(model->embedding, tape, input, x);
    if (head->pooling != QT_POOL_NONE)
        x = pool(head, tape, input->target, x);
    else if (input->scored)
        x = qt_op_select(tape, x, qt_tape_upload(tape, input->scored, input->scored_count),
                         input->scored_count);
    x = qt_op_norm(tape, x, NULL, head->input_dropout, NULL);
    if (head->transform.weight)
        x = qt_op_linear(tape, x, &head->transform, head->activation, head->output_dropout);
    return qt_op_norm(tape, x, NULL, 0, &head->norm);
}

qt_value *qt_model_features(const qt_model *model, qt_tape *tape, const qt_model_input *input) {
    if (model->recurrent)
        return model->recurrent->features(model, tape, input);
    return run_head(model, tape, input, run_stacks(model, tape, input));
}

int64_t qt_model_encoder_steps(const qt_model *model) {
    return model->has_encoder ? qt_stack_step_count(&model->encoder) : 0;
}

int64_t qt_model_step_count(const qt_model *model) {
    return model->recurrent ? 1 : qt_model_encoder_steps(model) + qt_stack_step_count(&model->body) + 1;
}

const qt_weight *qt_model_step_output_projection(const qt_model *model, int64_t step) {
    int64_t within_body = step - qt_model_encoder_steps(model);
    if (within_body < 0)
        return qt_stack_step_output_projection(&model->encoder, step);
    return !model->recurrent && within_body < qt_stack_step_count(&model->body)
               ? qt_stack_step_output_projection(&model->body, within_body)
               : NULL;
}

const qt_experts *qt_model_step_experts(const qt_model *model, int64_t step) {
    step -= qt_model_encoder_steps(model);
    bool is_in_body = !model->recurrent && step >= 0 && step < qt_stack_step_count(&model->body);
    return is_in_body ? qt_stack_step_experts(&model->body, step) : NULL;
}

qt_value *qt_model_finish_step(const qt_model *model, qt_tape *tape, int64_t step, qt_value *x,
                               qt_value *inner) {
    int64_t within_body = step - qt_model_encoder_steps(model);
    return within_body < 0 ? qt_stack_finish_step(tape, &model->encoder, step, x, inner)
                           : qt_stack_finish_step(tape, &model->body, within_body, x, inner);
}

qt_value *qt_model_step(const qt_model *model, qt_tape *tape, const qt_model_input *input, int64_t step,
                        qt_value *x, qt_value *memory) {
    if (model->recurrent)
        return qt_model_logits(model, tape, qt_model_features(model, tape, input));
    int64_t within_body = step - qt_model_encoder_steps(model);
    if (within_body < 0) {
        qt_stack_input source = qt_stack_input_of(tape, &model->encoder, input->source);
        return qt_stack_step(tape, &model->encoder, &source, step, x);
    }
    if (within_body == qt_stack_step_count(&model->body))
        return qt_model_logits(model, tape, run_head(model, tape, input, x));
    qt_stack_input target = body_input(model, tape, input, memory);
    return qt_stack_step(tape, &model->body, &target, within_body, x);
}

qt_linear qt_model_output_layer(const qt_model *model, qt_tape *tape) {
    return model->output.weight && model->output.weight->derived ? qt_derived_output_layer(model, tape)
                                                                 : model->output;
}

qt_value *qt_model_logits(const qt_model *model, qt_tape *tape, qt_value *features) {
    if (model->embedding)
        return qt_op_norm(tape, features, NULL, 0, &model->embedding->unit);
    qt_linear output = qt_model_output_layer(model, tape);
    return qt_op_linear(tape, features, &output, QT_IDENTITY, 0);
}

bool qt_model_ends_follow_starts(const qt_model *model) {
    return model->head.end_transform.weight != NULL;
}

qt_value *qt_model_end_logits(const qt_model *model, qt_tape *tape, const qt_model_input *input,
                              qt_value *features, const int32_t *starts) {
    const int32_t *offsets = input->target.offsets;
    int64_t tokens = qt_token_count(input->target);
    int32_t *pairs = qt_tape_integers(tape, 2 * tokens);
    for (int32_t s = 0; pairs && s < input->target.count; s++)
        for (int64_t token = offsets[s]; token < offsets[s + 1]; token++) {
            pairs[2 * token] = (int32_t)token;
            pairs[2 * token + 1] = offsets[s] + starts[s];
        }
    qt_value *x = qt_op_select_pairs(tape, features, qt_tape_upload(tape, pairs, 2 * tokens), tokens);
    x = qt_op_norm(tape, qt_op_linear(tape, x, &model->head.end_transform, QT_TANH, 0), NULL, 0,
                   &model->head.end_norm);
    return qt_op_linear(tape, x, &model->head.end_output, QT_IDENTITY, 0);
}

// `x` is [sequences, 2 width]: the state of a start, then that of the last token.
static qt_value *score_no_answer(const qt_head *head, qt_tape *tape, qt_value *x) {
    return qt_op_linear(tape, qt_op_linear(tape, x, &head->answer_transform, QT_TANH, 0),
                        &head->answer_output, QT_IDENTITY, 0);
}

qt_value *qt_model_no_answer_logits(const qt_model *model, qt_tape *tape, const qt_model_input *input,
                                    qt_value *features, const float *start_probabilities) {
    const int32_t *offsets = input->target.offsets;
    int64_t count = input->target.count;
    int32_t *pairs = qt_tape_integers(tape, 2 * count);
    for (int64_t i = 0; pairs && i < 2 * count; i++)
        pairs[i] = offsets[i / 2 + 1] - 1;
    const float *weights = qt_tape_upload_floats(tape, start_probabilities, qt_token_count(input->target));
    qt_value *x = qt_op_select_pairs(tape, features, qt_tape_upload(tape, pairs, 2 * count), count);
    // The first half of each row becomes the expected state of the start.
    for (int64_t s = 0; x && s < count; s++)
        QT_RUN(tape->backend, gemm,
               &(qt_gemm){.m = 1,
                          .n = features->width,
                          .k = offsets[s + 1] - offsets[s],
                          .a = qt_rows(weights + offsets[s], offsets[s + 1] - offsets[s]),
                          .b = qt_rows(features->data + offsets[s] * features->width, features->width),
                          .c = x->data + s * x->width,
                          .c_stride = x->width});
    return score_no_answer(&model->head, tape, x);
}

// The starts and the ends count half each.
static qt_value *span_loss(qt_tape *tape, qt_sequences sequences, qt_value *scores, const int32_t *targets,
                           qt_value *onto) {
    if (!scores)
        return NULL;
    qt_sequence_loss loss = {.kind = QT_LOSS_SPAN, .sequences = sequences.count, .weight = 0.5F};
    loss.offsets = qt_tape_upload(tape, sequences.offsets, sequences.count + 1);
    loss.targets = qt_tape_upload(tape, targets, sequences.count * scores->width);
    return qt_op_sequence_loss(tape, scores, &loss, onto);
}

// A question without an answer has its span on the last token, which is <cls>.
static qt_value *answerable_loss(const qt_head *head, qt_tape *tape, qt_sequences sequences,
                                 qt_value *features, const int32_t *starts, qt_value *onto) {
    int64_t count = sequences.count;
    int32_t *pairs = qt_tape_integers(tape, 2 * count);
    float *impossible = qt_tape_host(tape, (size_t)count * sizeof *impossible);
    for (int64_t s = 0; pairs && impossible && s < count; s++) {
        pairs[2 * s] = sequences.offsets[s] + starts[s];
        pairs[2 * s + 1] = sequences.offsets[s + 1] - 1;
        impossible[s] = pairs[2 * s] == pairs[2 * s + 1] ? 1 : 0;
    }
    qt_value *x = qt_op_select_pairs(tape, features, qt_tape_upload(tape, pairs, 2 * count), count);
    x = score_no_answer(head, tape, x);
    qt_sequence_loss loss = {.kind = QT_LOSS_BINARY, .sequences = count, .weight = 0.5F};
    loss.numbers = qt_tape_upload_floats(tape, impossible, count);
    return qt_op_sequence_loss(tape, x, &loss, onto);
}

static qt_value *start_then_end_loss(const qt_model *model, qt_tape *tape, const qt_model_input *input,
                                     qt_value *features) {
    int32_t *starts = qt_tape_integers(tape, input->target.count);
    int32_t *ends = qt_tape_integers(tape, input->target.count);
    if (!starts || !ends)
        return NULL;
    for (int64_t s = 0; s < input->target.count; s++) {
        starts[s] = input->labels[2 * s];
        ends[s] = input->labels[2 * s + 1];
    }
    qt_value *losses = span_loss(tape, input->target, qt_model_logits(model, tape, features), starts, NULL);
    losses = span_loss(tape, input->target, qt_model_end_logits(model, tape, input, features, starts), ends,
                       losses);
    return answerable_loss(&model->head, tape, input->target, features, starts, losses);
}

// Of each score against its number.
static qt_value *number_loss(qt_tape *tape, const qt_model_input *input, qt_loss_kind kind,
                             qt_value *scores) {
    if (!scores)
        return NULL;
    qt_sequence_loss loss = {.kind = kind, .sequences = scores->rows * scores->width, .weight = 1};
    loss.numbers = qt_tape_upload_floats(tape, input->numbers, loss.sequences);
    return qt_op_sequence_loss(tape, scores, &loss, NULL);
}

static qt_value *embedding_loss(const qt_model *model, qt_tape *tape, const qt_model_input *input,
                                qt_value *features) {
    const qt_value *taught = NULL;
    if (input->teaching) {
        qt_value theirs = *input->teaching->features; // no gradient comes back to it
        taught = qt_model_logits(model, tape, &theirs);
    }
    return qt_op_similarity_loss(tape, input, qt_model_logits(model, tape, features), taught);
}

qt_value *qt_model_loss_of_features(const qt_model *model, qt_tape *tape, const qt_model_input *input,
                                    qt_value *features, float smoothing) {
    if (!features)
        return NULL;
    if (qt_model_ends_follow_starts(model))
        return start_then_end_loss(model, tape, input, features);
    if (model->head_kind == QT_HEAD_SPAN)
        return span_loss(tape, input->target, qt_model_logits(model, tape, features), input->labels, NULL);
    if (model->head_kind == QT_HEAD_NUMBER)
        return number_loss(tape, input, QT_LOSS_SQUARED, qt_model_logits(model, tape, features));
    if (model->head_kind == QT_HEAD_LABELS)
        return number_loss(tape, input, QT_LOSS_BINARY, qt_model_logits(model, tape, features));
    if (model->embedding)
        return embedding_loss(model, tape, input, features);
    // The auxiliary loss is added to the mean loss, and these losses are summed.
    qt_op_balance(tape, model->balance * (float)features->rows);
    qt_linear output = qt_model_output_layer(model, tape);
    return qt_op_output_loss(tape, features, &output, qt_tape_upload(tape, input->labels, features->rows),
                             smoothing, input->teaching);
}

qt_value *qt_model_loss(const qt_model *model, qt_tape *tape, const qt_model_input *input, float smoothing) {
    return qt_model_loss_of_features(model, tape, input, qt_model_features(model, tape, input), smoothing);
}
