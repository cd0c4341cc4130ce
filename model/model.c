#include "model/model.h"

#include "ckpt/foreign_codes.h"
#include "model/binder.h"

qt_status qt_model_initialise(qt_state_dict *dict, uint64_t seed, qt_error *err) {
    QT_AUTO(qt_model) model = {0};
    return qt_binder_run(&(qt_binder){.dict = dict, .fresh = dict, .seed = seed}, &model, err);
}

qt_status qt_model_bind(qt_model *model, const qt_state_dict *dict, qt_backend *backend, qt_error *err) {
    *model = (qt_model){.dict = dict, .weights.backend = backend, .head_settings = dict->architecture};
    QT_TRY(qt_refuse_foreign_codes(dict, "run", err));
    qt_status status = qt_binder_run(&(qt_binder){.dict = dict}, model, err);
    if (status != QT_OK && dict->path)
        qt_error_locate(err, "%s", dict->path);
    return status;
}

qt_status qt_model_open(qt_model *model, const qt_state_dict *dict, qt_backend *backend, qt_error *err) {
    QT_TRY(qt_model_bind(model, dict, backend, err));
    return qt_weights_load_for_inference(&model->weights, err);
}

const char *qt_head_purpose(qt_head_kind kind) {
    static const char *const purposes[] = {
        [QT_HEAD_NEXT_TOKEN] = "predicts the next token",
        [QT_HEAD_MASKED_TOKEN] = "predicts masked words",
        [QT_HEAD_CLASSES] = "classifies texts",
        [QT_HEAD_NUMBER] = "predicts a number",
        [QT_HEAD_SPAN] = "answers questions",
        [QT_HEAD_LABELS] = "gives texts several labels",
        [QT_HEAD_TAGS] = "classifies tokens",
        [QT_HEAD_EMBEDDING] = "embeds texts",
        [QT_HEAD_NONE] = "has no head",
    };
    return purposes[kind];
}

qt_standard qt_model_number_standard(const qt_model *model) {
    const json_t *deviation = json_object_get(model->head_settings, "label_deviation");
    if (!model->recurrent || !deviation)
        return (qt_standard){0, 1};
    return (qt_standard){json_number_value(json_object_get(model->head_settings, "label_mean")),
                         json_number_value(deviation)};
}

void qt_model_release(qt_model *model) {
    qt_weights_release(&model->weights);
    *model = (qt_model){0};
}
