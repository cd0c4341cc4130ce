// Byte pair encoding as subword-nmt and fastBPE do it: "lowest" becomes "low@@ est".
//
// Codes are kept as subword-nmt's text: a line with the version, then a merge a line, the first to apply
// first.
#pragma once

#include "base/reporter.h"
#include "text/vocabulary.h"

#define QT_BPE_MARKER "@@"
#define QT_BPE_END_OF_WORD "</w>"
#define QT_BPE_HEADER "#version: 0.2\n"

enum { QT_MAX_BPE_MERGES = 10000000 };

typedef struct qt_bpe qt_bpe;

// Reads the lines of a codes file of either program. `origin` is for messages. `arena` owns the result.
qt_status qt_bpe_parse(qt_text file, const char *origin, qt_arena *arena, qt_bpe **parsed, qt_error *err);
// The same text for any two files that have the same merges.
qt_text qt_bpe_codes(const qt_bpe *bpe);

// Appends the subwords of the line's words. One caller at a time.
qt_status qt_bpe_apply(qt_bpe *bpe, qt_text line, qt_buffer *out, qt_error *err);

// Appends codes with up to `merges` merges for the words of a tally, and says how many. As in subword-nmt, a
// pair must occur twice, and of equally frequent pairs the last in code point order is taken.
qt_status qt_bpe_learn(const qt_vocabulary *tally, int64_t merges, qt_buffer *codes, int64_t *learned,
                       const qt_reporter *reporter, qt_error *err);
