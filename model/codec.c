#include "model/codec.h"

#include "families/family.h"
#include "families/others.h"
#include "model/decoding/settings.h"

static const qt_codec_kind *usual_kind(const qt_model *model) {
    if (model->recurrent)
        return &qt_word_list_codec;
    return qt_is_fairseq_model(model->dict) ? &qt_dictionary_codec : &qt_tokenizer_codec;
}

bool qt_model_is_pretrained(const qt_model *model) {
    return usual_kind(model) == &qt_tokenizer_codec;
}

const qt_codec_kind *qt_model_codec_kind(const qt_model *model) {
    return qt_codec_kind_in(model->dict, usual_kind(model));
}

static qt_status check_side(const qt_model *model, const qt_codec *codec, qt_side side, qt_error *err) {
    const qt_weight *table = side == QT_SOURCE ? model->encoder.tokens : model->body.tokens;
    return codec->kind->check_fit(codec, side,
                                  (qt_token_table){qt_model_path(model), table->name, table->rows}, err);
}

qt_status qt_model_check_codec(const qt_model *model, const qt_codec *codec, qt_error *err) {
    if (model->has_encoder)
        QT_TRY(check_side(model, codec, QT_SOURCE, err));
    return check_side(model, codec, QT_TARGET, err);
}

qt_status qt_model_open_codec(const qt_model *model, qt_codec *codec, qt_error *err) {
    codec->kind = qt_model_codec_kind(model);
    if (!model->body.tokens)
        return QT_OK;
    QT_TRY(qt_codec_open(codec, codec->kind, model->dict, qt_tokenizer_of_type, model->has_encoder, err));
    return qt_codec_size(codec, QT_TARGET) ? qt_model_check_codec(model, codec, err) : QT_OK;
}

qt_status qt_model_open_tokenizer(const qt_model *model, qt_arena *owner, qt_tokenizer **tokenizer,
                                  qt_error *err) {
    *tokenizer = NULL;
    if (qt_model_codec_kind(model) != &qt_tokenizer_codec || !model->body.tokens)
        return QT_OK;
    QT_TRY(qt_tokenizer_open(model->dict, qt_tokenizer_of_type, owner, tokenizer, err));
    return qt_tokenizer_check_fit(*tokenizer, model->body.tokens->rows, err);
}

static int32_t if_embedded(const qt_model *model, int32_t id) {
    bool is_in_source = !model->has_encoder || id < model->encoder.tokens->rows;
    return is_in_source && id < model->body.tokens->rows ? id : QT_NO_ID;
}

qt_special_ids qt_model_special_ids(const qt_model *model, const qt_codec *codec) {
    qt_marks marks = qt_codec_marks(codec);
    int32_t start = if_embedded(model, marks.boundary);
    if (model->has_encoder && qt_model_is_pretrained(model))
        qt_decoder_start(model, &start, &(qt_error){0}); // without one, the boundary serves
    return (qt_special_ids){.start = start,
                            .end = if_embedded(model, marks.boundary),
                            .pad = if_embedded(model, marks.pad),
                            .unknown = if_embedded(model, marks.unknown)};
}
