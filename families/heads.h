// What a model's head predicts, and from which tokens.
#pragma once

#include <stdbool.h>

typedef enum qt_head_kind {
    QT_HEAD_NEXT_TOKEN, // translation and language models
    QT_HEAD_MASKED_TOKEN,
    QT_HEAD_CLASSES,   // one of them for each sequence
    QT_HEAD_NUMBER,    // one for each sequence
    QT_HEAD_SPAN,      // SQuAD: where the answer starts and ends
    QT_HEAD_LABELS,    // any number of the classes for each sequence
    QT_HEAD_TAGS,      // a class for each token
    QT_HEAD_EMBEDDING, // a vector for each sequence, by the modules of sentence-transformers
    QT_HEAD_NONE,      // a bare encoder, which must get a head before it runs
} qt_head_kind;

static inline bool qt_head_has_classes(qt_head_kind kind) {
    return kind == QT_HEAD_CLASSES || kind == QT_HEAD_LABELS || kind == QT_HEAD_TAGS;
}

// The token that stands for a sequence.
typedef enum qt_head_pooling {
    QT_POOL_NONE,
    QT_POOL_FIRST,
    QT_POOL_LAST,
    QT_POOL_LAST_UNPADDED,
} qt_head_pooling;

enum { QT_SPAN_BEAM = 5 }; // the starts that XLNet's full SQuAD head tries, and the ends for each
