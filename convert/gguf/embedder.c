// A sentence embedder as llama.cpp takes it: one of three ways of pooling, and BERT's WordPiece tokenizer.
#include "convert/gguf/embedder.h"

#include "convert/gguf/vocabulary.h"

#include <inttypes.h>

const qt_pooling_mode qt_gguf_poolings[QT_GGUF_POOLINGS] = {QT_MODE_MEAN, QT_MODE_FIRST, QT_MODE_LAST};

static qt_status find_pooling_type(const qt_embedder *embedder, int64_t *type, qt_error *err) {
    for (size_t i = 0; i < embedder->modules.count; i++)
        if (embedder->modules.items[i].folder)
            return QT_FAIL(
                err, QT_ERR_UNSUPPORTED,
                "modules.json: llama.cpp has no place for the Dense module %.200s; " QT_GGUF_OTHER_FORMATS,
                embedder->modules.items[i].folder);
    if (embedder->modes.count > 1)
        return QT_FAIL(
            err, QT_ERR_UNSUPPORTED,
            "the model joins several ways of pooling, and llama.cpp takes one; " QT_GGUF_OTHER_FORMATS);
    for (*type = 1; *type <= QT_GGUF_POOLINGS; ++*type)
        if (qt_gguf_poolings[*type - 1] == embedder->modes.items[0])
            return QT_OK;
    return QT_FAIL(
        err, QT_ERR_UNSUPPORTED,
        "the model pools by %s, and llama.cpp only by mean, cls or lasttoken; " QT_GGUF_OTHER_FORMATS,
        qt_pooling_mode_name(embedder->modes.items[0]));
}

// What GGUF has no key for, and a caller of llama.cpp can do.
static void report_duties(const qt_gguf_export *out, const qt_embedder *embedder, int64_t positions) {
    QT_AUTO(qt_buffer) duties = {0};
    if (embedder->max_length && embedder->max_length < positions)
        qt_buffer_format(&duties, "; cut texts to %" PRId64 " tokens", embedder->max_length);
    for (size_t i = 0; i < embedder->prompts.count; i++)
        if (*embedder->prompts.items[i].text)
            qt_buffer_format(&duties, "; put the prompt '%.100s' before a %.40s",
                             embedder->prompts.items[i].text, embedder->prompts.items[i].name);
    if (!embedder->modules.count)
        qt_buffer_append_text(&duties, "; pass --embd-normalize -1");
    if (embedder->width < embedder->whole_width)
        qt_buffer_format(&duties, "; keep the first %" PRId64 " values", embedder->width);
    if (duties.size)
        qt_report(out->reporter, QT_LEVEL_NOTICE, "%s: for the model's own vectors in llama.cpp,%s",
                  out->path, duties.data + 1);
}

static bool has_prompts(const qt_embedder *embedder) {
    for (size_t i = 0; i < embedder->prompts.count; i++)
        if (*embedder->prompts.items[i].text)
            return true;
    return false;
}

qt_status qt_gguf_describe_pooling(qt_gguf_export *out, const qt_family *family, const qt_hparams *hp,
                                   qt_error *err) {
    bool embeds = false;
    QT_TRY(qt_is_embedder(out->dict, &embeds, err));
    if (!embeds && family->gguf.only_embeds)
        return QT_FAIL(
            err, QT_ERR_UNSUPPORTED,
            "qtool writes %s as GGUF only as a sentence embedder, and this model has no modules.json that "
            "says how it pools; " QT_GGUF_OTHER_FORMATS,
            family->name);
    if (!embeds)
        return QT_OK;
    qt_embedder embedder = {0};
    int64_t type = 0;
    QT_TRY(qt_embedder_read(&embedder, out->dict, qt_hp_int(hp, QT_HP_WIDTH), &out->made.arena, err));
    QT_TRY(find_pooling_type(&embedder, &type, err));
    if (!embedder.pools_prompt && has_prompts(&embedder))
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "the model's pooling leaves out the prompt (include_prompt), and llama.cpp's "
                       "cannot; " QT_GGUF_OTHER_FORMATS);
    out->embeds = true;
    out->lowers_case = embedder.lowers_case;
    qt_gguf_put_u32(&out->pairs, ".pooling_type", type);
    if (family->gguf.only_embeds) {
        qt_gguf_put_bool(&out->pairs, ".attention.causal", false);
        qt_gguf_put_u32(&out->pairs, "tokenizer.ggml.token_type_count",
                        qt_hp_is(hp, QT_HP_SEGMENTS) ? qt_hp_int(hp, QT_HP_SEGMENTS) : 1);
    }
    report_duties(out, &embedder, qt_hp_int(hp, QT_HP_POSITIONS));
    return QT_OK;
}

// ---- WordPiece

// llama.cpp marks the start of a word, and not the pieces that go on with it.
static qt_status mark_words(qt_arena *arena, const qt_tokenizer_facts *facts, qt_tokenizer_listing *listing,
                            qt_error *err) {
    qt_token_entry *tokens = NULL;
    qt_name_map seen = {0};
    QT_TRY(QT_NEW(arena, tokens, facts->size, err));
    for (int32_t id = 0; id < facts->size; id++) {
        tokens[id] = listing->tokens[id];
        qt_text *text = &tokens[id].text;
        bool is_plain = text->data && tokens[id].kind == QT_TOKEN_PLAIN;
        if (is_plain && text->size > 2 && qt_text_starts_with(*text, qt_text_of("##"))) {
            *text = (qt_text){text->data + 2, text->size - 2};
        } else if (is_plain) {
            const char *marked = qt_arena_format(arena, QT_SPACE_MARK "%.*s", (int)text->size, text->data);
            if (!marked)
                return QT_FAIL_MEMORY(err);
            *text = qt_text_of(marked);
        }
        if (text->data && qt_name_map_find(&seen, text->data, text->size) >= 0)
            return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                           "%s: llama.cpp would spell token %" PRId32
                           " like an earlier one; " QT_GGUF_OTHER_FORMATS,
                           facts->origin, id);
        if (text->data)
            QT_TRY(qt_name_map_put(&seen, arena, text->data, text->size, id, err));
    }
    listing->tokens = tokens;
    return QT_OK;
}

qt_status qt_gguf_put_wordpiece(qt_gguf_export *out, const qt_tokenizer *tokenizer,
                                qt_tokenizer_listing *listing, int64_t rows, qt_error *err) {
    const qt_tokenizer_facts *facts = qt_tokenizer_facts_of(tokenizer);
    QT_AUTO(qt_ids) frame = {0};
    int32_t starts[2] = {0};
    QT_TRY(qt_tokenizer_frame(tokenizer, &(qt_id_run){&(int32_t){0}, 1}, 1, &frame, NULL, starts, err));
    if (frame.count != 3 || starts[0] != 1 || frame.items[0] >= rows || frame.items[2] >= rows)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "%s: the tokenizer does not put one of the model's tokens before a text and one after "
                       "it, as llama.cpp's WordPiece does; " QT_GGUF_OTHER_FORMATS,
                       facts->origin);
    const struct {
        const char *key;
        int32_t id;
    } roles[] = {{".bos_token_id", frame.items[0]},       {".eos_token_id", frame.items[2]},
                 {".seperator_token_id", frame.items[2]}, {".unknown_token_id", listing->unknown},
                 {".padding_token_id", facts->pad},       {".mask_token_id", facts->mask}};
    qt_gguf_put_text(&out->pairs, ".model", "bert");
    for (size_t i = 0; i < QT_COUNT(roles); i++)
        if (roles[i].id >= 0 && roles[i].id < rows)
            qt_gguf_put_u32(&out->pairs, roles[i].key, roles[i].id);
    bool lowers = listing->lowers_case || out->lowers_case;
    qt_gguf_put_bool(&out->pairs, ".normalizer.lowercase", lowers);
    qt_gguf_put_bool(&out->pairs, ".normalizer.strip_accents", listing->strips_accents);
    if (!lowers || !listing->strips_accents)
        qt_report(out->reporter, QT_LEVEL_WARNING,
                  "%s: the tokenizer keeps capitals or accents, which a llama.cpp that does not read "
                  "tokenizer.ggml.normalizer.* drops",
                  out->path);
    return mark_words(&out->made.arena, facts, listing, err);
}
