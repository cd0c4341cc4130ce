// Unicode's four normal forms. utf8proc has the tables; its own loops would lose where each character came
// from.
#include "text/tokenizer/steps.h"
#include "text/tokenizer/unicode_age.h"

#include <stdlib.h>

enum { LONGEST_DECOMPOSITION = 18, NOT_A_HANGUL_FINAL = 0x11a7 };

typedef struct character {
    int32_t point;
    int32_t change; // as for qt_aligned_change
    int32_t combining_class;
    int32_t place; // keeps the sort stable
} character;

static void decompose(int32_t point, bool compatible, qt_buffer *characters) {
    int32_t parts[LONGEST_DECOMPOSITION] = {point};
    bool is_unknown = qt_is_later_than_unicode(point, 9);
    ptrdiff_t count =
        is_unknown ? 1
                   : utf8proc_decompose_char(point, parts, LONGEST_DECOMPOSITION,
                                             UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0), NULL);
    for (ptrdiff_t i = 0; i < count && i < LONGEST_DECOMPOSITION; i++) {
        character part = {parts[i], i > 0, is_unknown ? 0 : utf8proc_get_property(parts[i])->combining_class,
                          (int32_t)(characters->size / sizeof part)};
        qt_buffer_append(characters, &part, sizeof part);
    }
}

static int compare_marks(const void *first, const void *second) {
    const character *a = first;
    const character *b = second;
    return a->combining_class != b->combining_class ? a->combining_class - b->combining_class
                                                    : a->place - b->place;
}

static void order_marks(character *characters, size_t count) {
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && characters[end].combining_class)
            end++;
        if (end - start > 1)
            qsort(characters + start, end - start, sizeof *characters, compare_marks);
    }
}

static bool absorb(character *starter, character next) {
    int32_t pair[] = {starter->point, next.point};
    // Some releases of utf8proc let a syllable swallow U+11A7.
    if (next.point == NOT_A_HANGUL_FINAL || qt_is_later_than_unicode(next.point, 9) ||
        utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1)
        return false;
    starter->point = pair[0];
    starter->change += next.change - 1;
    return true;
}

// Returns how many are left.
static size_t compose(character *characters, size_t count) {
    size_t kept = 0;
    character *starter = NULL;
    for (size_t i = 0; i < count; i++) {
        character next = characters[i];
        if (starter &&
            (starter == &characters[kept - 1] ||
             characters[kept - 1].combining_class < next.combining_class) &&
            absorb(starter, next))
            continue;
        if (next.combining_class == 0)
            starter = &characters[kept];
        characters[kept++] = next;
    }
    return kept;
}

qt_status qt_to_normal_form(const qt_step *step, qt_stretch in, qt_aligned *out, qt_error *err) {
    QT_AUTO(qt_buffer) run = {0};
    const uint8_t *bytes = (const uint8_t *)in.text.data;
    for (size_t at = 0; at < in.text.size;) {
        // ASCII stays as it is, but for a last letter that marks may follow.
        size_t start = at;
        while (at < in.text.size && bytes[at] < 0x80)
            at++;
        at -= at > start && at < in.text.size;
        qt_aligned_keep(out, in, start, at);
        size_t source = at;
        qt_buffer_truncate(&run, 0);
        while (at < in.text.size && (at == source || bytes[at] >= 0x80))
            decompose(qt_take_character(in.text.data, &at), step->form.compatible, &run);
        QT_TRY(qt_buffer_check(&run, err));
        character *characters = (character *)run.data;
        size_t count = run.size / sizeof *characters;
        order_marks(characters, count);
        if (step->form.composed)
            count = compose(characters, count);
        for (size_t i = 0; i < count; i++)
            qt_aligned_change(out, characters[i].point, characters[i].change, in, &source);
    }
    return QT_OK;
}
