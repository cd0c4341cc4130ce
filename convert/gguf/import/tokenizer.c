// From a GGUF file's tokenizer to the files of a folder, which give the ids that llama.cpp gives.
#include "base/path.h"
#include "base/text_decoder.h"
#include "ckpt/json_attachment.h"
#include "convert/gguf/import/keys.h"
#include "convert/gguf/vocabulary.h"
#include "text/tokenizer/charsmap.h"
#include "text/tokenizer/description.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define SECTION "tokenizer.ggml"
#define TEMPLATE_KEY "tokenizer.chat_template"

enum { MAX_PIECE_BYTES = 256, MAX_MERGES = 1 << 22 }; // SentencePiece's pieces have 16 characters

typedef struct reading {
    qt_gguf_keys *keys;
    qt_error *err;
    qt_text *tokens;
    double *types; // a qt_gguf_token_type each
    size_t count;
    int64_t bos, eos, unknown, pad; // -1 for none; a kind of tokenizer sets its usual ones first
    bool adds_bos, adds_eos;
    json_t *description, *model; // tokenizer.json, and its part
} reading;

static void reading_release(reading *in) {
    json_decref(in->description);
    json_decref(in->model);
}

static json_t *text_json(qt_text text) {
    return json_stringn(text.data, text.size);
}

static json_t *token_json(const reading *in, int64_t id) {
    return id < 0 ? json_null() : text_json(in->tokens[id]);
}

static bool is_valid(qt_text text) {
    return text.size <= 2 * QT_MAX_TOKEN_BYTES && qt_valid_text_prefix(text.data, text.size) == text.size;
}

static int64_t find_token(const reading *in, qt_text text) {
    const json_t *id = json_object_getn(json_object_get(in->model, "vocab"), text.data, text.size);
    return id ? json_integer_value(id) : -1;
}

// ---- Tokens

static qt_status read_lists(reading *in) {
    size_t types = 0;
    QT_TRY(qt_gguf_take_texts(in->keys, ".tokens", &in->tokens, &in->count));
    QT_TRY(qt_gguf_take_numbers(in->keys, ".token_type", &in->types, &types));
    if (!in->count || types < in->count)
        return QT_FAIL(in->err, QT_ERR_INPUT,
                       SECTION ".tokens and token_type have %zu and %zu items; export the model again",
                       in->count, types);
    // Those fill a padded embedding.
    while (in->count > 1 && in->types[in->count - 1] == QT_GGUF_UNUSED)
        in->count--;
    return QT_OK;
}

static qt_status list_tokens(const reading *in) {
    json_t *vocabulary = json_object_get(in->model, "vocab");
    bool strips = qt_gguf_name_strips(qt_gguf_take_text(in->keys, "general.name", ""));
    for (size_t id = 0; id < in->count; id++) {
        qt_text text = in->tokens[id];
        double type = in->types[id];
        if (!is_valid(text) || find_token(in, text) >= 0 || !(type >= QT_GGUF_NORMAL && type <= QT_GGUF_BYTE))
            return QT_FAIL(in->err, QT_ERR_INPUT,
                           SECTION
                           ".tokens: token %zu is repeated, too long, not UTF-8, or of no known type; "
                           "export the model again",
                           id);
        if (json_object_setn_new(vocabulary, text.data, text.size, json_integer((json_int_t)id)) != 0)
            return QT_FAIL_MEMORY(in->err);
        bool is_special = type == QT_GGUF_CONTROL || type == QT_GGUF_UNKNOWN;
        if (is_special || type == QT_GGUF_USER_DEFINED)
            QT_TRY(qt_json_append(json_object_get(in->description, "added_tokens"),
                                  json_pack("{sI so sb sb sb sb sb}", "id", (json_int_t)id, "content",
                                            text_json(text), "single_word", false, "lstrip", false, "rstrip",
                                            strips && qt_gguf_token_strips(text, true), "normalized", false,
                                            "special", is_special),
                                  in->err));
    }
    return QT_OK;
}

// llama.cpp too passes over an id that no token has.
static int64_t take_id(const reading *in, const char *key, int64_t usual) {
    int64_t count = (int64_t)in->count;
    int64_t id = (int64_t)fmin(qt_gguf_take_number(in->keys, key, (double)count), (double)count);
    return id < count ? id : usual < count ? usual : -1;
}

// ---- Byte-level BPE

static const qt_gguf_splitter *splitter_named(const char *name) {
    for (const qt_gguf_splitter *row = qt_gguf_splitters; row->name; row++)
        if (strcmp(name, row->name) == 0 || qt_is_among_words(qt_text_of(name), row->aliases))
            return row;
    return NULL;
}

static json_t *byte_level_json(void) {
    return json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false, "trim_offsets", false,
                     "use_regex", false);
}

static qt_status read_byte_level(reading *in) {
    const char *name = qt_gguf_take_text(in->keys, ".pre", "default");
    const qt_gguf_splitter *splitter = splitter_named(name);
    if (!splitter)
        return qt_gguf_refuse(in->keys, "the pre-tokenizer '%.60s' (" SECTION ".pre)", name);
    qt_gguf_take_bool(in->keys, ".add_space_prefix", false); // llama.cpp heeds it for SentencePiece alone
    in->adds_bos = splitter->adds_bos;
    qt_text *merges = NULL;
    size_t count = 0;
    QT_TRY(qt_gguf_take_texts(in->keys, ".merges", &merges, &count));
    for (size_t i = 0; i < count; i++) {
        if (!is_valid(merges[i]))
            return QT_FAIL(in->err, QT_ERR_INPUT,
                           SECTION ".merges: merge %zu is too long or not UTF-8; export the model again",
                           i + 1);
        QT_TRY(qt_json_append(json_object_get(in->model, "merges"), text_json(merges[i]), in->err));
    }
    json_auto_t *steps = json_array();
    if (splitter->splits_digits)
        QT_TRY(qt_json_append(steps, json_pack("{ss sb}", "type", "Digits", "individual_digits", true),
                              in->err));
    QT_TRY(qt_json_append(steps,
                          json_pack("{ss s{ss} ss sb}", "type", "Split", "pattern", "Regex",
                                    splitter->pattern, "behavior", "Isolated", "invert", false),
                          in->err));
    QT_TRY(qt_json_append(steps, byte_level_json(), in->err));
    QT_TRY(qt_json_set(in->description, "pre_tokenizer",
                       json_pack("{ss sO}", "type", "Sequence", "pretokenizers", steps), in->err));
    if (qt_gguf_take_bool(in->keys, ".normalizer.nfc", false))
        QT_TRY(qt_json_set(in->description, "normalizer", json_pack("{ss}", "type", "NFC"), in->err));
    QT_TRY(qt_json_set(in->model, "ignore_merges", json_boolean(splitter->ignores_merges), in->err));
    return qt_json_set(in->description, "decoder", byte_level_json(), in->err);
}

// ---- SentencePiece, which joins the pair whose result scores highest

typedef struct merge {
    double score;
    int32_t id;
    int32_t left_bytes;
} merge;

// Runs of spaces share a score, and SentencePiece then grows the leftmost piece.
static int compare_merges(const void *first, const void *second) {
    const merge *a = first;
    const merge *b = second;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return a->left_bytes != b->left_bytes ? b->left_bytes - a->left_bytes : a->id - b->id;
}

static bool is_piece(const reading *in, const char *data, size_t size) {
    int64_t id = find_token(in, (qt_text){data, size});
    return id >= 0 && in->types[id] == QT_GGUF_NORMAL;
}

static qt_status derive_merges(const reading *in, const double *scores) {
    QT_VECTOR(merge) merges = {0};
    for (size_t id = 0; id < in->count; id++) {
        qt_text text = in->tokens[id];
        if (in->types[id] != QT_GGUF_NORMAL)
            continue;
        if (text.size > MAX_PIECE_BYTES || merges.count > MAX_MERGES || isnan(scores[id]))
            return qt_gguf_refuse(in->keys, "a piece over %d bytes or without a score, or over %d merges",
                                  MAX_PIECE_BYTES, MAX_MERGES);
        for (size_t left = 1; left < text.size; left++)
            if (is_piece(in, text.data, left) && is_piece(in, text.data + left, text.size - left))
                QT_TRY(QT_PUSH(&in->keys->read.arena, &merges,
                               ((merge){scores[id], (int32_t)id, (int32_t)left}), in->err));
    }
    if (!merges.count)
        return QT_OK;
    qsort(merges.items, merges.count, sizeof *merges.items, compare_merges);
    const merge *last = &merges.items[merges.count - 1];
    if (merges.items->score == last->score && merges.items->id != last->id)
        return qt_gguf_refuse(in->keys, SECTION ".scores that are all alike, and so give merges no order");
    for (size_t i = 0; i < merges.count; i++) {
        qt_text text = in->tokens[merges.items[i].id];
        size_t left = (size_t)merges.items[i].left_bytes;
        QT_TRY(qt_json_append(json_object_get(in->model, "merges"),
                              json_pack("[s%s%]", text.data, left, text.data + left, text.size - left),
                              in->err));
    }
    return QT_OK;
}

static json_t *replacement_json(const char *from, const char *to) {
    return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", "String", from, "content", to);
}

static qt_status take_scores(const reading *in, double **scores) {
    size_t count = 0;
    QT_TRY(qt_gguf_take_numbers(in->keys, ".scores", scores, &count));
    if (count < in->count)
        return QT_FAIL(in->err, QT_ERR_INPUT,
                       SECTION ".scores has %zu items for %zu tokens; export the model again", count,
                       in->count);
    return QT_OK;
}

static qt_status read_sentencepiece(reading *in) {
    double *scores = NULL;
    QT_TRY(take_scores(in, &scores));
    QT_TRY(derive_merges(in, scores));
    in->unknown = 0;
    in->bos = 1;
    in->eos = 2;
    in->adds_bos = true;
    qt_gguf_take_text(in->keys, ".metaspace.prepend_scheme", ""); // llama.cpp heeds it for BPE alone
    json_auto_t *marking = json_array();
    json_auto_t *decoding = json_pack("[o {ss} {ss}]", replacement_json(QT_SPACE_MARK, " "), "type",
                                      "ByteFallback", "type", "Fuse");
    if (qt_gguf_take_bool(in->keys, ".add_space_prefix", true)) {
        QT_TRY(qt_json_append(marking, json_pack("{ss ss}", "type", "Prepend", "prepend", QT_SPACE_MARK),
                              in->err));
        QT_TRY(qt_json_append(
            decoding, json_pack("{ss ss si si}", "type", "Strip", "content", " ", "start", 1, "stop", 0),
            in->err));
    }
    QT_TRY(qt_json_append(marking, replacement_json(" ", QT_SPACE_MARK), in->err));
    QT_TRY(qt_json_set(in->model, "byte_fallback", json_true(), in->err));
    QT_TRY(qt_json_set(in->description, "normalizer",
                       json_pack("{ss sO}", "type", "Sequence", "normalizers", marking), in->err));
    return qt_json_set(in->description, "decoder",
                       json_pack("{ss sO}", "type", "Sequence", "decoders", decoding), in->err);
}

// ---- T5's unigram model

static json_t *metaspace_json(void) {
    return json_pack("{ss ss ss sb}", "type", "Metaspace", "replacement", QT_SPACE_MARK, "prepend_scheme",
                     "always", "split", true);
}

static qt_status read_unigram(reading *in) {
    double *scores = NULL;
    qt_text table = {0};
    QT_TRY(take_scores(in, &scores));
    QT_TRY(qt_gguf_take_bytes(in->keys, ".precompiled_charsmap", &table));
    if (!table.size || !qt_gguf_take_bool(in->keys, ".add_space_prefix", false) ||
        !qt_gguf_take_bool(in->keys, ".remove_extra_whitespaces", false))
        return qt_gguf_refuse(in->keys,
                              "the tokenizer 't5' (" SECTION ".model) without all of "
                              "precompiled_charsmap, add_space_prefix and remove_extra_whitespaces");
    in->pad = 0;
    in->eos = 1;
    in->unknown = take_id(in, ".unknown_token_id", 2);
    in->adds_eos = true;
    json_auto_t *vocabulary = json_array();
    for (size_t id = 0; id < in->count; id++) {
        if (!isfinite(scores[id]))
            return qt_gguf_refuse(in->keys, "a piece without a score");
        QT_TRY(qt_json_append(vocabulary, json_pack("[of]", text_json(in->tokens[id]), scores[id]), in->err));
    }
    QT_AUTO(qt_buffer) spelled = {0};
    qt_charsmap_spell(table, &spelled);
    QT_TRY(qt_buffer_check(&spelled, in->err));
    json_auto_t *parts =
        json_pack("{s{ss sI sO} s{ss ss} s{ss s[{ss} o]} so}", "model", "type", "Unigram", "unk_id",
                  (json_int_t)in->unknown, "vocab", vocabulary, "normalizer", "type", "Precompiled",
                  "precompiled_charsmap", spelled.data, "pre_tokenizer", "type", "Sequence", "pretokenizers",
                  "type", "WhitespaceSplit", metaspace_json(), "decoder", metaspace_json());
    return parts && json_object_update(in->description, parts) == 0 ? QT_OK : QT_FAIL_MEMORY(in->err);
}

// ---- WordPiece

// llama.cpp marks the pieces that start a word, and BERT those that do not.
static qt_status respell_pieces(reading *in) {
    const qt_text mark = qt_text_of(QT_SPACE_MARK);
    for (qt_text *text = in->tokens; text < in->tokens + in->count; text++) {
        double type = in->types[text - in->tokens];
        if (type != QT_GGUF_CONTROL && text->size > mark.size && qt_text_starts_with(*text, mark)) {
            *text = (qt_text){text->data + mark.size, text->size - mark.size};
        } else if (type == QT_GGUF_NORMAL && is_valid(*text)) {
            const char *piece = qt_arena_format(&in->keys->read.arena, "##%.*s", (int)text->size, text->data);
            if (!piece)
                return QT_FAIL_MEMORY(in->err);
            *text = qt_text_of(piece);
        }
    }
    return QT_OK;
}

static qt_status read_wordpiece(reading *in) {
    enum { USUAL_UNKNOWN = 100, USUAL_FIRST, USUAL_LAST };
    int64_t first = in->bos = take_id(in, ".bos_token_id", USUAL_FIRST);
    int64_t last = in->eos = take_id(in, ".seperator_token_id", USUAL_LAST);
    in->unknown = take_id(in, ".unknown_token_id", USUAL_UNKNOWN);
    if (first < 0 || last < 0 || in->unknown < 0)
        return QT_FAIL(in->err, QT_ERR_INPUT,
                       SECTION ": lacks a bos, seperator or unknown token; export the model again");
    bool lowers = qt_gguf_take_bool(in->keys, ".normalizer.lowercase", true);
    bool strips = qt_gguf_take_bool(in->keys, ".normalizer.strip_accents", lowers);
    json_auto_t *steps = json_pack(
        "{s{ss sb sb sb sb} s{ss} s{ss s[oI] s[oI]} s{ss ss sb} s{ss so ss si sO}}", "normalizer", "type",
        "BertNormalizer", "clean_text", true, "handle_chinese_chars", true, "strip_accents", strips,
        "lowercase", lowers, "pre_tokenizer", "type", "BertPreTokenizer", "post_processor", "type",
        "BertProcessing", "cls", token_json(in, first), (json_int_t)first, "sep", token_json(in, last),
        (json_int_t)last, "decoder", "type", "WordPiece", "prefix", "##", "cleanup", true, "model", "type",
        "WordPiece", "unk_token", token_json(in, in->unknown), "continuing_subword_prefix", "##",
        "max_input_chars_per_word", 100, "vocab", json_object_get(in->model, "vocab"));
    return steps && json_object_update(in->description, steps) == 0 ? QT_OK : QT_FAIL_MEMORY(in->err);
}

// ---- What all kinds share

static qt_status add_frame_token(const reading *in, int64_t id, json_t *pieces, json_t *named) {
    if (id < 0)
        return QT_FAIL(in->err, QT_ERR_INPUT,
                       SECTION
                       ": puts a token around each text, and does not say which; export the model again");
    const char *name = qt_arena_copy(&in->keys->read.arena, in->tokens[id].data, in->tokens[id].size);
    if (!name)
        return QT_FAIL_MEMORY(in->err);
    QT_TRY(
        qt_json_append(pieces, json_pack("{s{ss si}}", "SpecialToken", "id", name, "type_id", 0), in->err));
    return qt_json_set(
        named, name, json_pack("{ss s[I] s[s]}", "id", name, "ids", (json_int_t)id, "tokens", name), in->err);
}

static qt_status describe_frame(const reading *in) {
    bool adds_bos = qt_gguf_take_bool(in->keys, ".add_bos_token", in->adds_bos);
    bool adds_eos = qt_gguf_take_bool(in->keys, ".add_eos_token", in->adds_eos);
    if (json_object_get(in->description, "post_processor")) // WordPiece's, whatever those say
        return QT_OK;
    json_auto_t *named = json_object();
    json_auto_t *pair = json_array();
    json_auto_t *single = NULL;
    for (int text = 0; text < 2; text++) {
        if (adds_bos)
            QT_TRY(add_frame_token(in, in->bos, pair, named));
        QT_TRY(qt_json_append(pair, json_pack("{s{ss si}}", "Sequence", "id", text ? "B" : "A", "type_id", 0),
                              in->err));
        if (adds_eos)
            QT_TRY(add_frame_token(in, in->eos, pair, named));
        if (!text)
            QT_TRY(qt_json_copy(pair, &single, in->err));
    }
    return qt_json_set(in->description, "post_processor",
                       json_pack("{ss sO sO sO}", "type", "TemplateProcessing", "single", single, "pair",
                                 pair, "special_tokens", named),
                       in->err);
}

static qt_status attach_stops(const reading *in, qt_state_dict *dict) {
    int64_t keyed[QT_GGUF_STOP_KEYS] = {in->eos};
    for (size_t i = 1; i < QT_GGUF_STOP_KEYS; i++)
        keyed[i] = take_id(in, qt_gguf_stop_keys[i], -1);
    json_auto_t *stops = json_array();
    if (in->eos >= 0)
        QT_TRY(qt_json_append(stops, json_integer(in->eos), in->err));
    for (int64_t id = 0; id < (int64_t)in->count; id++) {
        bool stops_here = qt_gguf_stops_by_name(in->tokens[id]);
        for (size_t i = 0; i < QT_GGUF_STOP_KEYS; i++)
            stops_here |= keyed[i] == id;
        if (stops_here && id != in->eos)
            QT_TRY(qt_json_append(stops, json_integer(id), in->err));
    }
    json_auto_t *generation =
        json_pack("{so sO}", "bos_token_id", in->bos < 0 ? json_null() : json_integer(in->bos),
                  "eos_token_id", json_array_size(stops) ? stops : json_null());
    json_t *start = json_object_get(dict->architecture, "decoder_start_token_id");
    if (generation && start)
        QT_TRY(qt_json_set(generation, "decoder_start_token_id", json_incref(start), in->err));
    return generation ? qt_state_dict_attach_json(dict, QT_FOLDER_PREFIX "generation_config.json", generation,
                                                  in->err)
                      : QT_FAIL_MEMORY(in->err);
}

static qt_status add_templates(const reading *in, json_t *settings) {
    json_auto_t *named = json_array();
    const char *key = NULL;
    json_t *source = NULL;
    json_object_foreach(in->keys->read.metadata, key, source) {
        bool is_default = strcmp(key, TEMPLATE_KEY) == 0;
        if (is_default || qt_starts_with(key, TEMPLATE_KEY "."))
            QT_TRY(qt_json_append(named,
                                  json_pack("{ss sO}", "name",
                                            is_default ? "default" : key + sizeof TEMPLATE_KEY, "template",
                                            source),
                                  in->err));
    }
    source = json_object_get(in->keys->read.metadata, TEMPLATE_KEY);
    if (!json_array_size(named))
        return QT_OK;
    return qt_json_set(settings, "chat_template",
                       json_incref(source && json_array_size(named) == 1 ? source : named), in->err);
}

// Naming a token for a role makes it special, which llama.cpp does not do to an ordinary one.
static json_t *role_json(const reading *in, int64_t id) {
    return token_json(in, id >= 0 && in->types[id] != QT_GGUF_NORMAL ? id : -1);
}

static qt_status attach_settings(const reading *in, qt_state_dict *dict) {
    json_auto_t *settings = json_pack(
        "{ss so so so so sb}", "tokenizer_class", "PreTrainedTokenizerFast", "bos_token",
        role_json(in, in->bos), "eos_token", role_json(in, in->eos), "unk_token", role_json(in, in->unknown),
        "pad_token", role_json(in, in->pad), "clean_up_tokenization_spaces", false);
    QT_TRY(settings ? add_templates(in, settings) : QT_FAIL_MEMORY(in->err));
    return qt_state_dict_attach_json(dict, QT_FOLDER_PREFIX "tokenizer_config.json", settings, in->err);
}

// Each kind of tokenizer passes over the other's lists, and no text is split by a token's role.
static bool is_harmless(const char *key, const char *value) {
    return qt_ends_with(key, "_token_id") ||
           qt_is_among_words(qt_text_of(key),
                             "pre scores merges token_type_count add_sep_token clean_spaces") ||
           (strcmp(value, "false") == 0 &&
            (qt_starts_with(key, "normalizer.") || strcmp(key, "remove_extra_whitespaces") == 0));
}

// By llama.cpp's name for the kind.
static const struct {
    const char *name;
    qt_status (*read)(reading *in);
} KINDS[] = {
    {"gpt2", read_byte_level}, {"llama", read_sentencepiece}, {"t5", read_unigram}, {"bert", read_wordpiece}};

qt_status qt_gguf_read_tokenizer(qt_gguf_keys *keys, qt_state_dict *dict) {
    keys->section = SECTION;
    const char *kind = qt_gguf_take_text(keys, ".model", "none");
    if (qt_is_among_words(qt_text_of(kind), "none no_vocab"))
        return keys->settings.status;
    size_t row = 0;
    while (row < QT_COUNT(KINDS) && strcmp(kind, KINDS[row].name) != 0)
        row++;
    if (row == QT_COUNT(KINDS))
        return qt_gguf_refuse(keys, "the tokenizer '%.60s' (" SECTION ".model)", kind);
    QT_AUTO(reading) in = {keys, keys->settings.err, .bos = -1, .eos = -1, .unknown = -1, .pad = -1};
    in.model = json_pack("{ss s{} s[]}", "type", "BPE", "vocab", "merges");
    in.description = json_pack("{ss s[] sO}", "version", "1.0", "added_tokens", "model", in.model);
    QT_TRY(in.description ? read_lists(&in) : QT_FAIL_MEMORY(in.err));
    if (KINDS[row].read == read_wordpiece)
        QT_TRY(respell_pieces(&in));
    QT_TRY(list_tokens(&in));
    QT_TRY(KINDS[row].read(&in));
    in.bos = take_id(&in, ".bos_token_id", in.bos);
    in.eos = take_id(&in, qt_gguf_stop_keys[0], in.eos);
    in.unknown = take_id(&in, ".unknown_token_id", in.unknown);
    in.pad = take_id(&in, ".padding_token_id", in.pad);
    QT_TRY(keys->settings.status);
    QT_TRY(describe_frame(&in));
    QT_TRY(attach_stops(&in, dict));
    QT_TRY(qt_gguf_check_section(keys, is_harmless));
    QT_TRY(attach_settings(&in, dict));
    return qt_state_dict_attach_json(dict, QT_FOLDER_PREFIX "tokenizer.json", in.description, in.err);
}
