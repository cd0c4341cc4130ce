#include "model/decoding/token_settings.h"

#include "base/json.h"
#include "model/decoding/settings.h"

enum { MAX_RUN_TOKENS = 1 << 16 };

typedef struct reader {
    const json_t *settings;
    const qt_model *model;
    qt_arena *arena;
    qt_constraints *out;
} reader;

static qt_status read_list(const reader *r, const char *name, const json_t **list, qt_error *err) {
    *list = qt_json_get(r->settings, name);
    return !*list || json_is_array(*list) ? QT_OK
                                          : QT_FAIL(err, QT_ERR_INPUT, "%s is not a list; correct it", name);
}

// A token beyond the vocabulary needs no ban.
static qt_status read_suppressed(const reader *r, const char *name, bool only_first, qt_error *err) {
    const json_t *list = NULL;
    int32_t *ids = NULL;
    QT_TRY(read_list(r, name, &list, err));
    QT_TRY(QT_NEW(r->arena, ids, json_array_size(list), err));
    for (size_t i = 0; i < json_array_size(list); i++) {
        QT_TRY(qt_generation_id(json_array_get(list, i), name, r->model, &ids[i], err));
        if (ids[i] != QT_NO_ID)
            QT_TRY(QT_PUSH(r->arena, &r->out->bans, ((qt_banned_run){&ids[i], 1, only_first}), err));
    }
    return QT_OK;
}

static qt_status read_known_id(const reader *r, const json_t *value, const char *name, int32_t *id,
                               qt_error *err) {
    QT_TRY(qt_generation_id(value, name, r->model, id, err));
    if (*id != QT_NO_ID)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_INPUT, "%s names the token %lld, which the model lacks; correct it", name,
                   (long long)json_integer_value(value));
}

// transformers lets an end through, although it is listed.
static qt_status read_bad_words(const reader *r, const qt_special_ids *special, qt_error *err) {
    const json_t *words = NULL;
    QT_TRY(read_list(r, "bad_words_ids", &words, err));
    for (size_t i = 0; i < json_array_size(words); i++) {
        const json_t *word = json_array_get(words, i);
        size_t length = json_array_size(word);
        if (!length || length > MAX_RUN_TOKENS)
            return QT_FAIL(err, QT_ERR_INPUT, "bad_words_ids must hold lists of 1 to %d ids; correct it",
                           MAX_RUN_TOKENS);
        int32_t *ids = NULL;
        QT_TRY(QT_NEW(r->arena, ids, length, err));
        for (size_t k = 0; k < length; k++)
            QT_TRY(read_known_id(r, json_array_get(word, k), "bad_words_ids", &ids[k], err));
        if (length > 1 || !qt_is_end(special, ids[0]))
            QT_TRY(QT_PUSH(r->arena, &r->out->bans, ((qt_banned_run){ids, (int32_t)length, false}), err));
    }
    return QT_OK;
}

static qt_status read_forced(const reader *r, const char *name, int32_t *id, qt_error *err) {
    const json_t *value = qt_json_get(r->settings, name);
    *id = QT_NO_ID;
    if (json_array_size(value) == 1)
        value = json_array_get(value, 0);
    return value ? read_known_id(r, value, name, id, err) : QT_OK;
}

static qt_status read_stop_strings(const reader *r, qt_error *err) {
    const json_t *stops = qt_json_get(r->settings, "stop_strings");
    size_t count = json_is_array(stops) ? json_array_size(stops) : stops != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(stops) ? json_array_get(stops, i) : stops;
        qt_text text = {json_string_value(stop), json_string_length(stop)};
        if (!text.size)
            return QT_FAIL(err, QT_ERR_INPUT, "stop_strings must hold texts that are not empty; correct it");
        QT_TRY(qt_text_copy(r->arena, text, &text, err));
        QT_TRY(QT_PUSH(r->arena, &r->out->stop_strings, text, err));
    }
    return QT_OK;
}

static qt_status spell_tokens(const reader *r, const qt_codec *codec, qt_error *err) {
    qt_text *spelled = NULL;
    QT_TRY(QT_NEW(r->arena, spelled, qt_model_classes(r->model), err));
    r->out->token_bytes = spelled;
    return qt_codec_spell_each(codec, qt_model_classes(r->model), r->arena, spelled, err);
}

qt_status qt_constraints_read(const json_t *settings, const qt_model *model, const qt_special_ids *special,
                              const qt_codec *codec, qt_arena *arena, const qt_constraints **constraints,
                              qt_error *err) {
    reader r = {settings, model, arena, NULL};
    QT_TRY(QT_NEW(arena, r.out, 1, err));
    *constraints = r.out;
    QT_TRY(read_suppressed(&r, "suppress_tokens", false, err));
    QT_TRY(read_suppressed(&r, "begin_suppress_tokens", true, err));
    QT_TRY(read_bad_words(&r, special, err));
    QT_TRY(read_forced(&r, "forced_bos_token_id", &r.out->forced_second, err));
    QT_TRY(read_forced(&r, "forced_eos_token_id", &r.out->forced_last, err));
    QT_TRY(read_stop_strings(&r, err));
    return r.out->stop_strings.count ? spell_tokens(&r, codec, err) : QT_OK;
}
