#include "model/model.h"

#include "model/architectures/table.h"

static qt_status build(qt_model *model, qt_binder *binder, qt_error *err) {
    const qt_architecture *architecture = NULL;
    QT_TRY(qt_architecture_of(binder->dict, &architecture, err));
    QT_TRY(qt_binder_start(binder, err));
    architecture->build(model, binder);
    return qt_binder_finish(binder, architecture->is_spare);
}

qt_status qt_model_initialise(qt_state_dict *dict, uint64_t seed, qt_error *err) {
    QT_AUTO(qt_model) model = {0};
    return build(&model, &(qt_binder){.dict = dict, .fresh = dict, .seed = seed, .weights = &model.weights},
                 err);
}

qt_status qt_model_bind(qt_model *model, const qt_state_dict *dict, qt_backend *backend, qt_error *err) {
    *model = (qt_model){.dict = dict, .weights.backend = backend};
    qt_status status = build(model, &(qt_binder){.dict = dict, .weights = &model->weights}, err);
    if (status != QT_OK && dict->path)
        qt_error_locate(err, "%s", dict->path);
    return status;
}

qt_status qt_model_open(qt_model *model, const qt_state_dict *dict, qt_backend *backend, qt_error *err) {
    QT_TRY(qt_model_bind(model, dict, backend, err));
    return qt_weights_load_for_inference(&model->weights, err);
}

void qt_model_release(qt_model *model) {
    qt_weights_release(&model->weights);
    *model = (qt_model){0};
}

qt_value *qt_model_features(const qt_model *model, qt_tape *tape, const qt_model_input *input) {
    qt_stack_input target = qt_stack_input_of(tape, &model->body, input->target);
    if (model->has_encoder) {
        qt_stack_input source = qt_stack_input_of(tape, &model->encoder, input->source);
        target.memory = qt_stack_forward(tape, &model->encoder, &source);
        target.cross = source.self;
        target.cross.query_offsets = target.self.query_offsets;
    }
    return qt_stack_forward(tape, &model->body, &target);
}

qt_value *qt_model_logits(const qt_model *model, qt_tape *tape, qt_value *features) {
    return qt_op_linear(tape, features, &model->output, QT_IDENTITY, 0);
}

qt_value *qt_model_loss(const qt_model *model, qt_tape *tape, const qt_model_input *input, float smoothing) {
    const int32_t *labels = qt_tape_upload(tape, input->labels, input->target.offsets[input->target.count]);
    return qt_op_output_loss(tape, qt_model_features(model, tape, input), &model->output, labels, smoothing);
}
