#include "text/pipeline/bpe_codes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { NO_MERGE = INT32_MAX, NOT_LOOKED_UP = -1, MOST_FIELDS = 3 };
// What is remembered of the words that were split before.
enum { CACHED_WORDS = 1 << 20, CACHED_WORD_BYTES = 64 };

typedef struct merge {
    int32_t pair[2], result;
} merge;

// A part of the word that is being split.
typedef struct piece {
    int32_t symbol; // -1 if the codes do not know it
    int32_t rank;   // of its merge with the next
    size_t end;     // in the word
} piece;

struct qt_bpe {
    qt_arena *arena;
    bool end_stands_alone; // version 0.1: </w> starts as a symbol of its own
    qt_name_map symbols, ranks;
    merge *merges;
    int32_t merge_count;
    qt_buffer codes, pieces;
    qt_name_map cached_words;
    QT_VECTOR(qt_text) cached_splits;
};

static void release_buffers(void *resource) {
    qt_bpe *bpe = resource;
    qt_buffer_release(&bpe->codes);
    qt_buffer_release(&bpe->pieces);
}

static int32_t find_symbol(const qt_bpe *bpe, const char *text, size_t size) {
    return (int32_t)qt_name_map_find(&bpe->symbols, text, size);
}

// Borrows the text.
static qt_status intern(qt_bpe *bpe, const char *text, size_t size, int32_t *symbol, qt_error *err) {
    *symbol = find_symbol(bpe, text, size);
    if (*symbol >= 0)
        return QT_OK;
    *symbol = (int32_t)bpe->symbols.count;
    return qt_name_map_put(&bpe->symbols, bpe->arena, text, size, *symbol, err);
}

static int32_t rank_of(const qt_bpe *bpe, int32_t left, int32_t right) {
    int32_t pair[2] = {left, right};
    int64_t rank = qt_name_map_find(&bpe->ranks, (const char *)pair, sizeof pair);
    return rank < 0 ? NO_MERGE : (int32_t)rank;
}

static qt_status add_merge(qt_bpe *bpe, qt_text left, qt_text right, qt_error *err) {
    char *joined = NULL;
    QT_TRY(QT_NEW(bpe->arena, joined, left.size + right.size + 1, err));
    memcpy(joined, left.data, left.size);
    memcpy(joined + left.size, right.data, right.size);
    qt_buffer_format(&bpe->codes, "%.*s %s\n", (int)left.size, joined, joined + left.size);
    merge *added = &bpe->merges[bpe->merge_count];
    QT_TRY(intern(bpe, joined, left.size, &added->pair[0], err));
    QT_TRY(intern(bpe, joined + left.size, right.size, &added->pair[1], err));
    QT_TRY(intern(bpe, joined, left.size + right.size, &added->result, err));
    int32_t rank = bpe->merge_count++;
    if (rank_of(bpe, added->pair[0], added->pair[1]) != NO_MERGE)
        return QT_OK;
    return qt_name_map_put(&bpe->ranks, bpe->arena, (const char *)added->pair, sizeof added->pair, rank, err);
}

// Only the space parts fields: any other white space can be in a symbol. Counts them all, and keeps the
// first.
static int64_t take_fields(qt_text *file, qt_text fields[MOST_FIELDS]) {
    int64_t count = 0;
    size_t at = 0;
    while (at < file->size && file->data[at] != '\n') {
        size_t start = at;
        while (at < file->size && file->data[at] != ' ' && file->data[at] != '\n')
            at++;
        if (at == start)
            at++;
        else if (count++ < MOST_FIELDS)
            fields[count - 1] = (qt_text){file->data + start, at - start};
    }
    at += at < file->size;
    *file = (qt_text){file->data + at, file->size - at};
    return count;
}

static bool is_count(qt_text field) {
    for (size_t i = 0; i < field.size; i++)
        if (field.data[i] < '0' || field.data[i] > '9')
            return false;
    return true;
}

// Whether it is a character, perhaps a word's last, or what an earlier merge has made.
static bool can_occur(const qt_bpe *bpe, qt_text symbol) {
    qt_text rest = symbol;
    qt_next_character(&rest);
    return !rest.size || qt_text_equals(rest, QT_BPE_END_OF_WORD) ||
           qt_text_equals(symbol, QT_BPE_END_OF_WORD) || find_symbol(bpe, symbol.data, symbol.size) >= 0;
}

// The first line is subword-nmt's version, or already a merge: with a count it is fastBPE's.
static qt_status read_version(qt_bpe *bpe, const qt_text *fields, int64_t count, bool *is_header,
                              qt_error *err) {
    *is_header = count == 2 && qt_text_equals(fields[0], "#version:");
    bpe->end_stands_alone = *is_header ? qt_text_equals(fields[1], "0.1") : count == 2;
    if (*is_header && !bpe->end_stands_alone && !qt_text_equals(fields[1], "0.2"))
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "the version is unknown; give codes of version 0.1 or 0.2");
    qt_buffer_append_text(&bpe->codes, bpe->end_stands_alone ? "#version: 0.1\n" : QT_BPE_HEADER);
    return QT_OK;
}

static qt_status read_line(qt_bpe *bpe, qt_text *file, int64_t *impossible, qt_error *err) {
    qt_text fields[MOST_FIELDS];
    int64_t count = take_fields(file, fields);
    bool is_header = false;
    if (count && !bpe->codes.size)
        QT_TRY(read_version(bpe, fields, count, &is_header, err));
    if (!count || is_header)
        return QT_OK;
    if (count != 2 && !(count == 3 && is_count(fields[2])))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "expected two symbols with a space between them, as in \"t h\"; give the codes that "
                       "subword-nmt or fastBPE wrote");
    *impossible += !can_occur(bpe, fields[0]) || !can_occur(bpe, fields[1]);
    return add_merge(bpe, fields[0], fields[1], err);
}

qt_status qt_bpe_parse(qt_text file, const char *origin, qt_arena *arena, qt_bpe **parsed, qt_error *err) {
    size_t lines = 1;
    for (size_t i = 0; i < file.size; i++)
        lines += file.data[i] == '\n';
    if (lines > QT_MAX_BPE_MERGES + 2)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "%s: more than the limit of %d merges; check the path",
                       origin, QT_MAX_BPE_MERGES);
    qt_bpe *bpe = NULL;
    QT_TRY(QT_NEW(arena, bpe, 1, err));
    bpe->arena = arena;
    QT_TRY(qt_arena_adopt(arena, release_buffers, bpe, err));
    QT_TRY(QT_NEW(arena, bpe->merges, lines, err));
    int64_t impossible = 0;
    for (int64_t line = 1; file.size; line++)
        QT_TRY_AT(read_line(bpe, &file, &impossible, err), err, "%s: line %" PRId64, origin, line);
    QT_TRY(qt_buffer_check(&bpe->codes, err));
    if (!bpe->merge_count)
        return QT_FAIL(err, QT_ERR_INPUT, "%s: holds no merges; check the path", origin);
    if (impossible > bpe->merge_count / 2)
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "%s: most lines join symbols that no earlier line has made, so these are not BPE codes; "
            "give the codes, not a vocabulary",
            origin);
    *parsed = bpe;
    return QT_OK;
}

qt_text qt_bpe_codes(const qt_bpe *bpe) {
    return qt_text_in(&bpe->codes);
}

static size_t spell(const qt_bpe *bpe, qt_text word, piece *pieces) {
    size_t count = 0;
    for (qt_text rest = word; rest.size;) {
        char symbol[4 + sizeof QT_BPE_END_OF_WORD];
        const char *start = rest.data;
        qt_next_character(&rest);
        size_t size = (size_t)(rest.data - start);
        memcpy(symbol, start, size);
        memcpy(symbol + size, QT_BPE_END_OF_WORD, sizeof QT_BPE_END_OF_WORD);
        size += rest.size || bpe->end_stands_alone ? 0 : strlen(QT_BPE_END_OF_WORD);
        pieces[count++] = (piece){find_symbol(bpe, symbol, size), NOT_LOOKED_UP, word.size - rest.size};
    }
    if (bpe->end_stands_alone)
        pieces[count++] = (piece){find_symbol(bpe, QT_BPE_END_OF_WORD, strlen(QT_BPE_END_OF_WORD)),
                                  NOT_LOOKED_UP, word.size};
    return count;
}

// Applies the earliest merge that fits, wherever it does. Returns how many pieces are left.
static size_t merge_once(const qt_bpe *bpe, piece *pieces, size_t count) {
    int32_t best = NO_MERGE;
    for (size_t i = 0; i + 1 < count; i++) {
        if (pieces[i].rank == NOT_LOOKED_UP)
            pieces[i].rank = rank_of(bpe, pieces[i].symbol, pieces[i + 1].symbol);
        best = pieces[i].rank < best ? pieces[i].rank : best;
    }
    if (best == NO_MERGE)
        return count;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++, kept++) {
        bool merges = pieces[i].rank == best;
        i += merges;
        pieces[kept] = merges ? (piece){bpe->merges[best].result, NOT_LOOKED_UP, pieces[i].end} : pieces[i];
        if (merges && kept)
            pieces[kept - 1].rank = NOT_LOOKED_UP;
    }
    return kept;
}

static qt_status split_word(qt_bpe *bpe, qt_text word, qt_buffer *out, qt_error *err) {
    qt_buffer_truncate(&bpe->pieces, 0);
    piece *pieces = qt_buffer_extend(&bpe->pieces, (word.size + 1) * sizeof *pieces);
    if (!pieces)
        return QT_FAIL_MEMORY(err);
    size_t count = spell(bpe, word, pieces);
    for (size_t before = 0; before != count;) {
        before = count;
        count = merge_once(bpe, pieces, count);
    }
    for (size_t i = 0, start = 0; i < count && start < word.size; start = pieces[i++].end) {
        qt_buffer_append_text(out, i ? QT_BPE_MARKER " " : "");
        qt_buffer_append(out, word.data + start, pieces[i].end - start);
    }
    return qt_buffer_check(out, err);
}

static qt_status append_word(qt_bpe *bpe, qt_text word, qt_buffer *out, qt_error *err) {
    int64_t cached = qt_name_map_find(&bpe->cached_words, word.data, word.size);
    if (cached >= 0) {
        qt_buffer_append(out, bpe->cached_splits.items[cached].data, bpe->cached_splits.items[cached].size);
        return QT_OK;
    }
    size_t start = out->size;
    QT_TRY(split_word(bpe, word, out, err));
    size_t index = bpe->cached_splits.count;
    if (index == CACHED_WORDS || word.size > CACHED_WORD_BYTES)
        return QT_OK;
    const char *key = qt_arena_copy(bpe->arena, word.data, word.size);
    qt_text split = {qt_arena_copy(bpe->arena, out->data + start, out->size - start), out->size - start};
    if (!key || !split.data)
        return QT_FAIL_MEMORY(err);
    QT_TRY(QT_PUSH(bpe->arena, &bpe->cached_splits, split, err));
    return qt_name_map_put(&bpe->cached_words, bpe->arena, key, word.size, (int64_t)index, err);
}

qt_status qt_bpe_apply(qt_bpe *bpe, qt_text line, qt_buffer *out, qt_error *err) {
    bool first = true;
    for (qt_text word; qt_next_word(&line, &word); first = false) {
        qt_buffer_append(out, " ", !first);
        QT_TRY(append_word(bpe, word, out, err));
    }
    return qt_buffer_check(out, err);
}
