// From tags to entities, as conlleval and seqeval find them. An entity goes on while the tag is I- or E- of
// the same type, and any other tag but O starts one. That reads IOB1, IOB2, IOBES and BILOU alike.
#pragma once

#include "tasks/labelled/labels.h"

typedef struct qt_tag_meaning {
    bool is_outside, continues, ends;
    int32_t type;
} qt_tag_meaning;

typedef struct qt_tag_scheme {
    qt_tag_meaning *meanings; // by class
    qt_names types;
    bool has_entities; // else, as for parts of speech, each word is one
} qt_tag_scheme;

// It borrows from the classes, and lives in their arena.
qt_status qt_tag_scheme_of(qt_tag_scheme *scheme, qt_classes *classes, qt_error *err);

typedef struct qt_entity {
    size_t first, end; // words
    int32_t type;
} qt_entity;

// Moves `*entity`, zeroed at first, on to the next. False if there is none.
bool qt_next_entity(const qt_tag_scheme *scheme, const int32_t *tags, size_t count, qt_entity *entity);
