// A tokenizer as llama.cpp takes it. It has a fixed set of splitting patterns, each under a name.
#include "text/tokenizer/tokenizer.h"

#include "ckpt/cursor.h"
#include "convert/gguf/export.h"
#include "text/chat_template.h"

#include <inttypes.h>
#include <string.h>

enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE }; // token types

#define WORDS_WITH_DIGITS(digits)                                        \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

static const struct {
    const char *name;
    bool splits_digits;
    const char *pattern; // empty for GPT-2's
} SPLITTERS[] = {
    {"gpt-2", false, ""},
    {"smollm", true, ""},
    {"llama-bpe", false, WORDS_WITH_DIGITS("\\p{N}{1,3}")},
    {"qwen2", false, WORDS_WITH_DIGITS("\\p{N}")},
    {"tekken", false,
     "[^\\r\\n\\p{L}\\p{N}]?" UPPER "*" LOWER "+|[^\\r\\n\\p{L}\\p{N}]?" UPPER "+" LOWER
     "*|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"},
};

typedef struct job {
    qt_gguf_export *out;
    qt_gguf_pairs *pairs;
    qt_arena *arena;
    qt_tokenizer *tokenizer;
    const qt_tokenizer_facts *facts;
    qt_tokenizer_listing listing;
    int64_t rows;
} job;

static qt_status refuse(const job *work, const char *what, qt_error *err) {
    return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                   "%s: the tokenizer %s, so llama.cpp would give other tokens; use --to qtool or --to hf",
                   work->facts->origin, what);
}

// llama.cpp has no normalizers, and one that matters to ordinary text shows in a round trip.
static qt_status check_round_trip(const job *work, qt_error *err) {
    static const char sample[] = "Two  Caf\xc3\xa9s\t\xef\xac\x81t \n";
    QT_AUTO(qt_ids) ids = {0};
    QT_AUTO(qt_buffer) text = {0};
    QT_TRY(qt_tokenize(work->tokenizer, (qt_text){sample, strlen(sample)}, &ids, NULL, err));
    qt_tokenizer_decode(work->tokenizer, (qt_id_run){ids.items, ids.count}, false, &text);
    QT_TRY(qt_buffer_check(&text, err));
    return strstr(qt_buffer_text(&text), sample) ? QT_OK
                                                 : refuse(work, "changes the text before it splits it", err);
}

static qt_status put_byte_level(const job *work, qt_error *err) {
    const qt_tokenizer_listing *listing = &work->listing;
    const char *name = NULL;
    for (size_t i = 0; i < QT_COUNT(SPLITTERS); i++)
        if (SPLITTERS[i].splits_digits == listing->splits_digits &&
            strcmp(SPLITTERS[i].pattern, listing->split_pattern ? listing->split_pattern : "") == 0)
            name = SPLITTERS[i].name;
    if (!name)
        return refuse(work, "splits words by a pattern that qtool knows no name for in GGUF", err);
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
    qt_name_map ids = {0};
    float *scores = NULL;
    QT_TRY(QT_NEW(work->arena, scores, work->rows, err));
    for (int64_t id = 0; id < work->rows; id++)
        scores[id] = -(float)listing->merge_count;
    for (int32_t id = 0; id < work->facts->size; id++)
        if (listing->tokens[id].text.data)
            QT_TRY(qt_name_map_put(&ids, work->arena, listing->tokens[id].text.data,
                                   listing->tokens[id].text.size, id, err));
    QT_AUTO(qt_buffer) joined = {0};
    for (size_t rank = listing->merge_count; rank-- > 0;) {
        qt_buffer_truncate(&joined, 0);
        for (int side = 0; side < 2; side++)
            qt_buffer_append(&joined, listing->merges[rank][side].data, listing->merges[rank][side].size);
        int64_t id = qt_name_map_find(&ids, qt_buffer_text(&joined), joined.size);
        if (id >= 0)
            scores[id] = -(float)rank;
    }
    qt_gguf_put_text(work->pairs, ".model", "llama");
    qt_gguf_put_bool(work->pairs, ".add_space_prefix", listing->adds_prefix_space);
    qt_gguf_put_array(work->pairs, ".scores", QT_GGUF_F32, (size_t)work->rows);
    qt_buffer_append(&work->pairs->bytes, scores, (size_t)work->rows * sizeof *scores);
    return qt_buffer_check(&joined, err);
}

static const qt_token_entry *token_at(const job *work, int64_t id) {
    return id < work->facts->size && work->listing.tokens[id].text.data ? &work->listing.tokens[id] : NULL;
}

// llama.cpp wants one distinct token for each embedding, also where the table was padded.
static void put_tokens(const job *work) {
    static const int32_t TYPES[] = {[QT_TOKEN_PLAIN] = NORMAL,
                                    [QT_TOKEN_ADDED] = USER_DEFINED,
                                    [QT_TOKEN_SPECIAL] = CONTROL,
                                    [QT_TOKEN_BYTE] = BYTE};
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
        bool unknown = id == work->facts->unknown && !work->listing.byte_level;
        qt_append_integer(&work->pairs->bytes, !token ? UNUSED : unknown ? UNKNOWN : TYPES[token->kind], 4);
    }
}

// The tokenizer's own, or else the config's; of a list, the first.
static int64_t special_id(const job *work, int32_t own, const char *config_key) {
    const json_t *value = json_object_get(work->out->dict->architecture, config_key);
    value = json_is_array(value) ? json_array_get(value, 0) : value;
    int64_t id = own != QT_NO_TOKEN || !json_is_integer(value) ? own : json_integer_value(value);
    return id >= 0 && id < work->rows ? id : QT_NO_TOKEN;
}

static qt_status put_special_ids(const job *work, qt_error *err) {
    const qt_tokenizer_facts *facts = work->facts;
    QT_AUTO(qt_ids) frame = {0};
    int32_t starts[2] = {0};
    QT_TRY(qt_tokenizer_frame(work->tokenizer, &(qt_id_run){&(int32_t){0}, 1}, 1, &frame, NULL, starts, err));
    size_t before = (size_t)starts[0];
    size_t after = frame.count - before - 1;
    if (before > 1 || after > 1)
        return refuse(work, "puts more than one token before or after a text", err);
    const struct {
        const char *key;
        int64_t id;
    } roles[] = {
        {".bos_token_id", before ? frame.items[0] : special_id(work, facts->bos, "bos_token_id")},
        {".eos_token_id",
         after ? frame.items[frame.count - 1] : special_id(work, facts->eos, "eos_token_id")},
        {".unknown_token_id", facts->unknown},
        {".padding_token_id", facts->pad},
    };
    for (size_t i = 0; i < QT_COUNT(roles); i++)
        if (roles[i].id != QT_NO_TOKEN)
            qt_gguf_put_u32(work->pairs, roles[i].key, roles[i].id);
    qt_gguf_put_bool(work->pairs, ".add_bos_token", before);
    qt_gguf_put_bool(work->pairs, ".add_eos_token", after);
    return QT_OK;
}

static qt_status put_chat_template(qt_gguf_export *out, qt_error *err) {
    QT_AUTO(qt_buffer) jinja = {0};
    QT_TRY(qt_chat_template_source(out->dict, &jinja, err));
    if (jinja.size)
        qt_gguf_put_text(&out->pairs, "tokenizer.chat_template", qt_buffer_text(&jinja));
    return QT_OK;
}

qt_status qt_gguf_describe_tokenizer(qt_gguf_export *out, int64_t rows, qt_error *err) {
    out->pairs.section = "tokenizer.ggml";
    if (!qt_has_tokenizer(out->dict)) {
        qt_gguf_put_text(&out->pairs, ".model", "none");
        qt_report(out->reporter, QT_LEVEL_WARNING,
                  "%s: the model has no tokenizer, so llama.cpp can run it on ids but not on text; put its "
                  "tokenizer.json in the model's folder",
                  out->path);
        return QT_OK;
    }
    job work = {.out = out, .pairs = &out->pairs, .arena = &out->made.arena, .rows = rows};
    QT_TRY(qt_tokenizer_open(out->dict, work.arena, &work.tokenizer, err));
    QT_TRY(qt_tokenizer_list(work.tokenizer, work.arena, &work.listing, err));
    work.facts = qt_tokenizer_facts_of(work.tokenizer);
    if (work.facts->size > rows)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: the tokenizer has %" PRId32 " tokens and the model only %" PRId64
                       " embeddings; use the tokenizer that belongs to it",
                       work.facts->origin, work.facts->size, rows);
    if (!work.listing.merge_count || !(work.listing.byte_level || work.listing.byte_fallback))
        return refuse(&work, "is neither byte-level BPE nor BPE with byte fallback", err);
    if (!work.listing.byte_level && (work.listing.splits_digits || work.listing.split_pattern))
        return refuse(&work, "splits words before its SentencePiece-style merges", err);
    QT_TRY(check_round_trip(&work, err));
    QT_TRY(work.listing.byte_level ? put_byte_level(&work, err) : put_sentencepiece(&work, err));
    put_tokens(&work);
    QT_TRY(put_special_ids(&work, err));
    return put_chat_template(out, err);
}
