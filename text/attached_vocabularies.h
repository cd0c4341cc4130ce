// The vocabularies that a checkpoint carries.
#pragma once

#include "ckpt/state_dict.h"
#include "text/vocabulary.h"

#define QT_SOURCE_VOCABULARY "vocabulary.source"
#define QT_TARGET_VOCABULARY "vocabulary.target"

// An empty `source` is not stored, nor one that equals `target`.
qt_status qt_vocabularies_attach(qt_state_dict *dict, const qt_vocabulary *source,
                                 const qt_vocabulary *target, qt_error *err);

// `source` is NULL for a language model. A checkpoint without them leaves both empty.
qt_status qt_vocabularies_read(const qt_state_dict *dict, qt_vocabulary *source, qt_vocabulary *target,
                               qt_error *err);
