// SentencePiece's normaliser as Hugging Face's tokenizers apply it: a grapheme at a time.
#include "text/tokenizer/charsmap.h"

#include "text/tokenizer/steps.h"

#include <string.h>
#include <utf8proc.h>

enum { LONGEST_GRAPHEME_LOOKED_UP = 5 };

bool qt_charsmap_split(qt_text table, qt_charsmap *charsmap) {
    size_t trie_size = qt_charsmap_unit(table, 0);
    size_t trie_end = sizeof(uint32_t) + trie_size;
    if (trie_end > table.size)
        return false;
    charsmap->trie = (qt_text){table.data + sizeof(uint32_t), trie_size};
    charsmap->replacements = (qt_text){table.data + trie_end, table.size - trie_end};
    return true;
}

// The replacement for the shortest key that starts `text`; its `data` is NULL if there is none.
static qt_status look_up(const qt_step *step, qt_text text, qt_text *replacement, qt_error *err) {
    qt_text replacements = step->charsmap.replacements;
    *replacement = (qt_text){0};
    qt_charsmap_walk walk = qt_charsmap_root(step->charsmap.trie);
    for (size_t i = 0; !walk.at_key; i++)
        if (i == text.size || !text.data[i] || !qt_charsmap_follow(&walk, text.data[i]))
            return QT_OK;
    size_t start = qt_charsmap_value(&walk);
    if (start >= replacements.size || qt_continues_character(replacements.data[start]))
        return QT_DAMAGED(err, "precompiled_charsmap: an entry points outside its replacements");
    *replacement = qt_text_of(replacements.data + start);
    return QT_OK;
}

// The last character is held back, since what is removed after it counts as a part of it.
typedef struct writer {
    qt_stretch in;
    qt_aligned *out;
    size_t taken;
    int32_t held; // -1 for none
    int64_t change;
} writer;

static void hold(writer *to, int32_t point, int64_t change) {
    if (to->held >= 0)
        qt_aligned_change(to->out, to->held, to->change, to->in, &to->taken);
    to->held = point;
    to->change = change;
}

static void replace(writer *to, qt_text old, qt_text replacement) {
    int64_t unmatched = 0;
    for (size_t i = 0; i < old.size; i++)
        unmatched += !qt_continues_character(old.data[i]);
    for (size_t at = 0; at < replacement.size;) {
        hold(to, qt_take_character(replacement.data, &at), unmatched == 0);
        unmatched -= unmatched > 0;
    }
    to->change -= unmatched;
}

static size_t grapheme_end(qt_text text, size_t at) {
    int32_t state = 0;
    for (int32_t point = qt_take_character(text.data, &at); at < text.size;) {
        size_t after = at;
        int32_t next = qt_take_character(text.data, &after);
        if ((point < 0x80 && next < 0x80 && point != '\r') ||
            utf8proc_grapheme_break_stateful(point, next, &state))
            break;
        point = next;
        at = after;
    }
    return at;
}

static qt_status replace_grapheme(const qt_step *step, qt_text grapheme, writer *to, qt_error *err) {
    qt_text replacement = {0};
    if (grapheme.size <= LONGEST_GRAPHEME_LOOKED_UP)
        QT_TRY(look_up(step, grapheme, &replacement, err));
    if (replacement.data || grapheme.size == qt_character_size(grapheme.data[0])) {
        replace(to, grapheme, replacement.data ? replacement : grapheme);
        return QT_OK;
    }
    for (size_t at = 0, size = 0; at < grapheme.size; at += size) {
        size = qt_character_size(grapheme.data[at]);
        QT_TRY(replace_grapheme(step, (qt_text){grapheme.data + at, size}, to, err));
    }
    return QT_OK;
}

static qt_status apply_charsmap(const qt_step *step, qt_stretch in, qt_aligned *out, qt_error *err) {
    writer to = {.in = in, .out = out, .held = -1};
    for (size_t start = 0, end = 0; start < in.text.size; start = end) {
        end = grapheme_end(in.text, start);
        QT_TRY(replace_grapheme(step, (qt_text){in.text.data + start, end - start}, &to, err));
    }
    hold(&to, -1, 0);
    return QT_OK;
}

static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void qt_charsmap_spell(qt_text table, qt_buffer *text) {
    for (size_t at = 0; at < table.size; at += 3) {
        uint32_t bits = 0;
        for (size_t i = at; i < at + 3; i++)
            bits = bits << 8 | (i < table.size ? (uint8_t)table.data[i] : 0U);
        for (size_t i = 0; i < 4; i++)
            qt_buffer_append(text, at + i <= table.size ? &DIGITS[bits >> (18 - 6 * i) & 63] : "=", 1);
    }
}

static bool decode_base64(qt_text encoded, uint8_t *bytes, size_t *size) {
    while (encoded.size && encoded.data[encoded.size - 1] == '=')
        encoded.size--;
    uint32_t bits = 0;
    for (size_t i = 0; i < encoded.size; i++) {
        const char *digit = memchr(DIGITS, encoded.data[i], sizeof DIGITS - 1);
        if (!digit)
            return false;
        bits = bits << 6 | (uint32_t)(digit - DIGITS);
        if (i % 4)
            bytes[(*size)++] = (uint8_t)(bits >> (6 - 2 * (i % 4)));
    }
    return true;
}

qt_status qt_charsmap_step(qt_step *step, qt_text encoded, qt_arena *arena, qt_error *err) {
    uint8_t *bytes = NULL; // zeroed beyond the table, so that even a cut replacement ends
    QT_TRY(QT_NEW(arena, bytes, encoded.size + 4, err));
    size_t size = 0;
    if (!decode_base64(encoded, bytes, &size))
        return QT_DAMAGED(err, "precompiled_charsmap is not base 64");
    *step = (qt_step){.rewrite = apply_charsmap};
    qt_charsmap *map = &step->charsmap;
    if (!qt_charsmap_split((qt_text){(const char *)bytes, size}, map) || !map->trie.size ||
        map->trie.size % 4)
        return QT_DAMAGED(err, "precompiled_charsmap has %zu bytes, which cannot hold its trie of %zu", size,
                          (size_t)qt_charsmap_unit((qt_text){(const char *)bytes, 4}, 0));
    if (qt_valid_utf8_prefix(map->replacements) < map->replacements.size)
        return QT_DAMAGED(err, "precompiled_charsmap has replacements that are not UTF-8");
    return QT_OK;
}

qt_text qt_charsmap_of(const qt_step *step) {
    if (step->rewrite != apply_charsmap)
        return (qt_text){0};
    const qt_charsmap *map = &step->charsmap;
    return (qt_text){map->trie.data - sizeof(uint32_t),
                     sizeof(uint32_t) + map->trie.size + map->replacements.size};
}
