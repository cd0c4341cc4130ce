// Text that remembers, for each of its bytes, the character of the caller's text that it came from.
#pragma once

#include "base/buffer.h"
#include "text/tokenizer/characters.h"

typedef struct qt_span {
    int32_t start, end;
} qt_span;

// A view of whole characters.
typedef struct qt_stretch {
    qt_text text;
    const qt_span *spans; // one a byte; if NULL, the text is the caller's own from `origin` on
    size_t origin;
} qt_stretch;

static inline qt_stretch qt_stretch_part(qt_stretch whole, size_t start, size_t end) {
    return (qt_stretch){{whole.text.data + start, end - start},
                        whole.spans ? whole.spans + start : NULL,
                        whole.origin + start};
}

// In place of a byte's index: the empty span at the start.
#define QT_BEFORE_START SIZE_MAX

qt_span qt_stretch_span(qt_stretch stretch, size_t at);

// What a step writes. Failures are remembered until qt_aligned_finish.
typedef struct qt_aligned {
    qt_buffer bytes, spans;
    bool tracks;  // if not, the result's spans tell only whether a part is at the very start
    size_t limit; // of bytes
    bool too_long;
} qt_aligned;

// Appends bytes that come from the character at `at` of `source`.
void qt_aligned_put(qt_aligned *out, qt_text bytes, qt_stretch source, size_t at);
void qt_aligned_put_character(qt_aligned *out, int32_t point, qt_stretch source, size_t at);
// Appends a part of `source` as it is. Returns the copy, or NULL if it is empty or failed.
char *qt_aligned_keep(qt_aligned *out, qt_stretch source, size_t start, size_t end);
// Appends all of `source`, spelled in GPT-2's alphabet.
void qt_aligned_spell_bytes(qt_aligned *out, qt_stretch source);

// Appends a character in the way that Hugging Face's tokenizers align one. With a `change` of 1 it is
// inserted after the last character taken from `source`; otherwise it takes the one at `*at` and -`change`
// more.
void qt_aligned_change(qt_aligned *out, int32_t point, int64_t change, qt_stretch source, size_t *at);

// Makes `*stretch`, which was the source, the text written. That lasts until the next write.
qt_status qt_aligned_finish(qt_aligned *out, qt_stretch *stretch, qt_error *err);
void qt_aligned_release(qt_aligned *out);
