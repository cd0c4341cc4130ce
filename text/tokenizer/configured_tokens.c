// The tokens that a folder's settings name, gathered as transformers gathers them.
#include "text/tokenizer/settings.h"

#include <stdlib.h>
#include <string.h>

typedef struct gathering {
    const qt_tokenizer_settings *settings;
    json_t *map;      // special_tokens_map.json, if it counts
    json_t *tokens;   // the description's added_tokens
    json_t *known;    // an object with a key for each of them
    json_t *specials; // an object from each special token's text to its entry, in order
} gathering;

// A token is named by a string, or by an object with its flags. NULL if it is neither.
static const char *content_of(const json_t *token) {
    return json_is_string(token) ? json_string_value(token) : qt_json_get_string(token, "content");
}

static qt_status note_special(gathering *all, const json_t *token, const char *key, bool strips_left,
                              qt_error *err) {
    const char *content = content_of(token);
    if (!content)
        return QT_DAMAGED(err, "tokenizer_config.json or special_tokens_map.json: %.100s is not a token",
                          key);
    if (json_object_get(all->specials, content))
        return QT_OK;
    json_t *entry = json_is_string(token) ? json_pack("{sssb}", "content", content, "lstrip", strips_left)
                                          : json_deep_copy(token);
    QT_TRY(qt_json_set(all->specials, content, entry, err));
    return qt_json_set(entry, "special", json_true(), err);
}

static qt_status note_role(gathering *all, int role, json_t *description, qt_error *err) {
    const qt_tokenizer_family *family = all->settings->family;
    const char *key = QT_ROLE_KEYS[role];
    json_auto_t *usual = family->tokens[role] ? json_string(family->tokens[role]) : json_null();
    if (!usual)
        return QT_FAIL_MEMORY(err);
    const json_t *token = json_object_get(all->map, key);
    token = token ? token : json_object_get(all->settings->config, key);
    token = token ? token : usual;
    if (json_is_null(token))
        return QT_OK;
    QT_TRY(note_special(all, token, key, family->mask_strips_left && strcmp(key, "mask_token") == 0, err));
    return qt_json_set(description, key, json_string(content_of(token)), err);
}

static qt_status note_further_specials(gathering *all, qt_error *err) {
    static const char KEY[] = "additional_special_tokens";
    const json_t *lists[] = {json_object_get(all->settings->config, KEY), json_object_get(all->map, KEY)};
    for (size_t i = 0; i < QT_COUNT(lists); i++)
        for (size_t j = 0; j < json_array_size(lists[i]); j++)
            QT_TRY(note_special(all, json_array_get(lists[i], j), KEY, false, err));
    const qt_tokenizer_family *family = all->settings->family;
    for (size_t i = 0; !lists[0] && !lists[1] && i < QT_COUNT(family->more_tokens) && family->more_tokens[i];
         i++) {
        json_auto_t *token = json_string(family->more_tokens[i]);
        QT_TRY(token ? note_special(all, token, KEY, false, err) : QT_FAIL_MEMORY(err));
    }
    const char *key = NULL;
    json_t *token = NULL;
    json_t *extra = json_object_get(all->settings->config, "extra_special_tokens");
    json_object_foreach(extra, key, token) {
        QT_TRY(note_special(all, token, key, false, err));
    }
    return QT_OK;
}

// Takes over `entry`.
static qt_status add(gathering *all, const char *content, json_t *entry, qt_error *err) {
    QT_TRY(qt_json_append(all->tokens, entry, err));
    return qt_json_set(all->known, content, json_true(), err);
}

typedef struct numbered {
    long long id;
    const char *content;
    json_t *flags; // or NULL
} numbered;

static int compare_ids(const void *a, const void *b) {
    long long first = ((const numbered *)a)->id;
    long long second = ((const numbered *)b)->id;
    return (first > second) - (first < second);
}

// From added_tokens_decoder, which maps ids to entries, or else added_tokens.json, which maps texts to ids.
static qt_status add_numbered(gathering *all, json_t *decoder, qt_error *err) {
    json_t *source = decoder ? decoder : all->settings->added_tokens;
    QT_AUTO(qt_arena) scratch = {0};
    numbered *tokens = NULL;
    QT_TRY(QT_NEW(&scratch, tokens, json_object_size(source), err));
    size_t count = 0;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(source, key, value) {
        if (decoder ? !qt_json_get_string(value, "content") : !json_is_integer(value))
            return QT_DAMAGED(err, "%s: %.100s is not a token with its id",
                              decoder ? "tokenizer_config.json: added_tokens_decoder" : "added_tokens.json",
                              key);
        if (decoder)
            tokens[count++] = (numbered){strtoll(key, NULL, 10), content_of(value), value};
        else if (!json_object_get(all->known, key))
            tokens[count++] = (numbered){json_integer_value(value), key, NULL};
    }
    qsort(tokens, count, sizeof *tokens, compare_ids);
    for (size_t i = 0; i < count; i++) {
        const char *content = tokens[i].content;
        json_t *entry =
            tokens[i].flags ? json_deep_copy(tokens[i].flags) : json_pack("{ss}", "content", content);
        bool is_new = !json_object_get(all->known, content);
        QT_TRY(add(all, content, entry, err));
        if (is_new && json_object_get(all->specials, content))
            QT_TRY(qt_json_set(entry, "special", json_true(), err));
    }
    return QT_OK;
}

qt_status qt_add_configured_tokens(const qt_tokenizer_settings *settings, json_t *description,
                                   qt_error *err) {
    if (!qt_field(description, "added_tokens"))
        QT_TRY(qt_json_set(description, "added_tokens", json_array(), err));
    json_auto_t *known = json_object();
    json_auto_t *specials = json_object();
    // A folder with added_tokens_decoder has the two older files only for older programs.
    json_t *decoder = qt_field(settings->config, "added_tokens_decoder");
    gathering all = {settings, decoder ? NULL : settings->special_tokens,
                     json_object_get(description, "added_tokens"), known, specials};
    if (!json_is_array(all.tokens))
        return QT_DAMAGED(err, "tokenizer.json: added_tokens is not a list");
    for (size_t i = 0; i < json_array_size(all.tokens); i++) {
        const char *content = content_of(json_array_get(all.tokens, i));
        if (content)
            QT_TRY(qt_json_set(known, content, json_true(), err));
    }
    for (int role = 0; role < QT_ROLES; role++)
        QT_TRY(note_role(&all, role, description, err));
    QT_TRY(note_further_specials(&all, err));
    QT_TRY(add_numbered(&all, decoder, err));
    const char *content = NULL;
    json_t *entry = NULL;
    json_object_foreach(specials, content, entry) {
        if (!json_object_get(known, content))
            QT_TRY(add(&all, content, json_incref(entry), err));
    }
    return QT_OK;
}
