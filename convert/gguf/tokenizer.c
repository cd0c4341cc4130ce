// A tokenizer as llama.cpp takes it. It has a fixed set of splitting patterns, each under a name.
#include "text/tokenizer/tokenizer.h"

#include "ckpt/cursor.h"
#include "convert/gguf/embedder.h"
#include "convert/gguf/vocabulary.h"
#include "families/others.h"
#include "text/chat/template.h"
#include "text/tokenizer/description.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

typedef struct job {
    qt_gguf_export *out;
    qt_gguf_pairs *pairs;
    qt_arena *arena;
    qt_tokenizer *tokenizer;
    const qt_tokenizer_facts *facts;
    qt_tokenizer_listing listing;
    bool has_unmerged_token, has_unmerged_pair;
    int64_t rows;
    bool *is_ordinary; // by id: an added token that llama.cpp is to take for a plain one
} job;

static qt_status refuse(const job *work, const char *what, qt_error *err) {
    return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                   "%s: the tokenizer %s, so llama.cpp would give other tokens; use --to qtool or --to hf",
                   work->facts->origin, what);
}

static qt_status put_byte_level(const job *work, qt_error *err) {
    const qt_tokenizer_listing *listing = &work->listing;
    const char *name = NULL;
    const char *cause = "splits words by a pattern that qtool knows no name for in GGUF";
    for (const qt_gguf_splitter *row = qt_gguf_splitters; row->name && !name; row++) {
        if (row->splits_digits != listing->splits_digits || strcmp(row->pattern, listing->split_pattern) != 0)
            continue;
        if (row->ignores_merges == listing->ignores_merges || !work->has_unmerged_token)
            name = row->name;
        cause = "has another ignore_merges than llama.cpp has for its pattern";
    }
    if (!name)
        return refuse(work, cause, err);
    if (listing->adds_prefix_space)
        return refuse(work, "sets add_prefix_space", err);
    qt_gguf_put_text(work->pairs, ".model", "gpt2");
    qt_gguf_put_text(work->pairs, ".pre", name);
    qt_gguf_put_array(work->pairs, ".merges", QT_GGUF_STRING, listing->merge_count);
    qt_buffer *bytes = &work->pairs->bytes;
    for (size_t rank = 0; rank < listing->merge_count; rank++) {
        const qt_text *parts = listing->merges[rank];
        qt_append_integer(bytes, parts[0].size + 1 + parts[1].size, 8);
        qt_buffer_append(bytes, parts[0].data, parts[0].size);
        qt_buffer_append_text(bytes, " ");
        qt_buffer_append(bytes, parts[1].data, parts[1].size);
    }
    return QT_OK;
}

// SentencePiece joins the pair whose result scores highest, so a token's score is minus its first merge's
// rank.
static qt_status put_sentencepiece(const job *work, qt_error *err) {
    const qt_tokenizer_listing *listing = &work->listing;
    if (listing->ignores_merges ? work->has_unmerged_token : work->has_unmerged_pair)
        return refuse(work, "has a token that its merges do not make as SentencePiece would", err);
    qt_name_map ids = {0};
    float *scores = NULL;
    QT_TRY(QT_NEW(work->arena, scores, work->rows, err));
    for (int64_t id = 0; id < work->rows; id++)
        scores[id] = -(float)listing->merge_count;
    for (int32_t id = 0; id < work->facts->size && id < work->rows; id++)
        if (listing->tokens[id].text.data)
            QT_TRY(qt_name_map_put(&ids, work->arena, listing->tokens[id].text.data,
                                   listing->tokens[id].text.size, id, err));
    QT_AUTO(qt_buffer) joined = {0};
    for (size_t rank = listing->merge_count; rank-- > 0;) {
        qt_buffer_truncate(&joined, 0);
        for (int side = 0; side < 2; side++)
            qt_buffer_append(&joined, listing->merges[rank][side].data, listing->merges[rank][side].size);
        int64_t id = qt_name_map_find(&ids, qt_buffer_text(&joined), joined.size);
        if (id < 0)
            continue;
        scores[id] = -(float)rank;
        // As Gemma's runs of spaces. llama.cpp prints an added token as it is spelled, with its marks.
        work->is_ordinary[id] =
            listing->tokens[id].kind == QT_TOKEN_ADDED && strstr(qt_buffer_text(&joined), QT_SPACE_MARK);
    }
    qt_gguf_put_text(work->pairs, ".model", "llama");
    qt_gguf_put_bool(work->pairs, ".add_space_prefix", listing->adds_prefix_space);
    qt_gguf_put_array(work->pairs, ".scores", QT_GGUF_F32, (size_t)work->rows);
    qt_buffer_append(&work->pairs->bytes, scores, (size_t)work->rows * sizeof *scores);
    return qt_buffer_check(&joined, err);
}

static void put_unigram(const job *work) {
    const qt_tokenizer_listing *listing = &work->listing;
    qt_gguf_put_text(work->pairs, ".model", "t5");
    qt_gguf_put_bool(work->pairs, ".add_space_prefix", true);
    qt_gguf_put_bool(work->pairs, ".remove_extra_whitespaces", true);
    qt_gguf_put_array(work->pairs, ".precompiled_charsmap", QT_GGUF_U8, listing->charsmap.size);
    qt_buffer_append(&work->pairs->bytes, listing->charsmap.data, listing->charsmap.size);
    qt_gguf_put_array(work->pairs, ".scores", QT_GGUF_F32, (size_t)work->rows);
    for (size_t id = 0; id < (size_t)work->rows; id++)
        qt_buffer_append(&work->pairs->bytes,
                         &(float){id < listing->score_count ? (float)listing->scores[id] : 0}, sizeof(float));
}

static qt_status put_merges(job *work, qt_error *err) {
    QT_TRY(qt_tokenizer_find_unmerged(work->tokenizer, &work->has_unmerged_pair, &work->has_unmerged_token,
                                      err));
    return work->listing.byte_level ? put_byte_level(work, err) : put_sentencepiece(work, err);
}

static const qt_token_entry *token_at(const job *work, int64_t id) {
    return id < work->facts->size && work->listing.tokens[id].text.data ? &work->listing.tokens[id] : NULL;
}

// llama.cpp wants one distinct token for each embedding, also where the table was padded.
static void put_tokens(const job *work) {
    static const int32_t TYPES[] = {[QT_TOKEN_PLAIN] = QT_GGUF_NORMAL,
                                    [QT_TOKEN_ADDED] = QT_GGUF_USER_DEFINED,
                                    [QT_TOKEN_SPECIAL] = QT_GGUF_CONTROL,
                                    [QT_TOKEN_BYTE] = QT_GGUF_BYTE};
    qt_gguf_put_array(work->pairs, ".tokens", QT_GGUF_STRING, (size_t)work->rows);
    for (int64_t id = 0; id < work->rows; id++) {
        char filler[32];
        qt_text unused = {filler, (size_t)snprintf(filler, sizeof filler, "[PAD%" PRId64 "]", id)};
        const qt_token_entry *token = token_at(work, id);
        qt_gguf_append_string(&work->pairs->bytes, token ? token->text : unused);
    }
    qt_gguf_put_array(work->pairs, ".token_type", QT_GGUF_I32, (size_t)work->rows);
    for (int64_t id = 0; id < work->rows; id++) {
        const qt_token_entry *token = token_at(work, id);
        bool unknown = id == work->facts->unknown && !work->listing.byte_level && !work->listing.is_wordpiece;
        int32_t type = !token    ? QT_GGUF_UNUSED
                       : unknown ? QT_GGUF_UNKNOWN
                                 : TYPES[work->is_ordinary[id] ? QT_TOKEN_PLAIN : token->kind];
        qt_append_integer(&work->pairs->bytes, (uint64_t)type, 4);
    }
}

static qt_status put_stripping(const job *work, qt_error *err) {
    if (!work->listing.strips_right)
        return QT_OK;
    int needed = 0;
    bool fits = true;
    for (int64_t id = 0; id < work->rows; id++) {
        const qt_token_entry *token = token_at(work, id);
        if (!token)
            continue;
        bool is_added = token->kind == QT_TOKEN_ADDED || token->kind == QT_TOKEN_SPECIAL;
        needed += qt_is_among_words(token->text, QT_GGUF_STRIPPING_NEEDS);
        fits &= work->listing.strips_right[id] == qt_gguf_token_strips(token->text, is_added);
    }
    if (!fits || needed != 4)
        return refuse(work, "has added tokens with rstrip, other than those of Phi-3", err);
    qt_gguf_put_text(work->pairs, "general.name", QT_GGUF_STRIPPING_NAME);
    return QT_OK;
}

// In a key, a name has only letters, digits and underscores.
static qt_status name_template(const job *work, const char *name, json_t *keys, const char *source,
                               qt_error *err) {
    char *plain = qt_arena_string(work->arena, name);
    if (!plain)
        return QT_FAIL_MEMORY(err);
    for (char *at = plain; *at; at++)
        *at = (char)((uint8_t)*at < 0x80 && isalnum((uint8_t)*at) ? *at : '_');
    if (!*plain || json_object_get(keys, plain))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "the chat template '%.100s' would have no name of its own in GGUF; rename it", name);
    const char *key = qt_arena_format(work->arena, "tokenizer.chat_template.%s", plain);
    if (!key)
        return QT_FAIL_MEMORY(err);
    qt_gguf_put_text(work->pairs, key, source);
    return qt_json_set(keys, plain, json_true(), err);
}

static qt_status put_chat_templates(const job *work, qt_error *err) {
    json_auto_t *templates = NULL;
    json_auto_t *keys = json_object();
    QT_TRY(qt_chat_templates(work->out->dict, &templates, err));
    const char *name = NULL;
    json_t *source = NULL;
    json_object_foreach(templates, name, source) {
        if (strcmp(name, "default") != 0)
            QT_TRY(name_template(work, name, keys, json_string_value(source), err));
        else if (json_string_length(source))
            qt_gguf_put_text(work->pairs, "tokenizer.chat_template", json_string_value(source));
    }
    if (json_object_size(keys))
        qt_gguf_put_array(work->pairs, "tokenizer.chat_templates", QT_GGUF_STRING, json_object_size(keys));
    json_object_foreach(keys, name, source) {
        qt_gguf_append_string(&work->pairs->bytes, qt_text_of(name));
    }
    return keys ? QT_OK : QT_FAIL_MEMORY(err);
}

// A tokenizer's class may add special tokens that the model never had. No program can feed it those.
static qt_status check_size(const job *work, qt_error *err) {
    for (int64_t id = work->rows; id < work->facts->size; id++)
        if (work->listing.tokens[id].kind != QT_TOKEN_SPECIAL)
            return QT_FAIL(err, QT_ERR_INPUT,
                           "%s: the tokenizer has %" PRId32 " tokens and the model only %" PRId64
                           " embeddings; use the tokenizer that belongs to it",
                           work->facts->origin, work->facts->size, work->rows);
    return qt_tokenizer_check_fit(work->tokenizer, work->rows, err);
}

// A tokenizer that qtool cannot read would be lost.
static qt_status refuse_other_files(const qt_state_dict *dict, qt_error *err) {
    static const char *const FILES[] = {QT_FOLDER_PREFIX "tokenizer.model", QT_FOLDER_PREFIX "spiece.model",
                                        QT_FOLDER_PREFIX "tiktoken.model",  QT_FOLDER_PREFIX "tekken.json",
                                        QT_FOLDER_PREFIX "vocab.json",      QT_FOLDER_PREFIX "merges.txt"};
    for (size_t i = 0; i < QT_COUNT(FILES); i++)
        if (qt_state_dict_attachment(dict, FILES[i]))
            return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                           "the model's tokenizer cannot be read from %s alone; have transformers save a "
                           "tokenizer.json into its folder",
                           FILES[i] + strlen(QT_FOLDER_PREFIX));
    return QT_OK;
}

qt_status qt_gguf_describe_tokenizer(qt_gguf_export *out, int64_t rows, qt_error *err) {
    out->pairs.section = "tokenizer.ggml";
    if (!qt_has_tokenizer(out->dict)) {
        QT_TRY(refuse_other_files(out->dict, err));
        qt_gguf_put_text(&out->pairs, ".model", "none");
        qt_report(out->reporter, QT_LEVEL_WARNING,
                  "%s: the model has no tokenizer, so llama.cpp can run it on ids but not on text; put its "
                  "tokenizer.json in the model's folder",
                  out->path);
        return QT_OK;
    }
    job work = {.out = out, .pairs = &out->pairs, .arena = &out->made.arena, .rows = rows};
    QT_TRY(qt_tokenizer_open(out->dict, qt_tokenizer_of_type, work.arena, &work.tokenizer, err));
    QT_TRY(qt_tokenizer_list(work.tokenizer, work.arena, &work.listing, err));
    work.facts = qt_tokenizer_facts_of(work.tokenizer);
    QT_TRY(check_size(&work, err));
    if (work.listing.oddity)
        return refuse(&work, work.listing.oddity, err);
    QT_TRY(QT_NEW(work.arena, work.is_ordinary, rows, err));
    if (work.listing.is_wordpiece && !out->embeds)
        return refuse(&work, "is WordPiece, with which llama.cpp would put [SEP] after every prompt", err);
    if (work.listing.is_wordpiece) {
        QT_TRY(qt_gguf_put_wordpiece(out, work.tokenizer, &work.listing, rows, err));
        put_tokens(&work);
        return QT_OK;
    }
    if (out->lowers_case)
        return refuse(&work, "gets its text in lower case (do_lower_case)", err);
    QT_TRY(put_stripping(&work, err));
    if (work.listing.scores)
        put_unigram(&work);
    else
        QT_TRY(put_merges(&work, err));
    put_tokens(&work);
    QT_TRY(qt_gguf_put_special_tokens(out, work.tokenizer, work.listing.tokens, rows, err));
    return put_chat_templates(&work, err);
}
