// Python's pickles, read as an inert graph: nothing is imported and nothing is called.
// Nodes may be shared and may form cycles, so whoever walks the graph bounds the walk.
#pragma once

#include "base/arena.h"
#include "ckpt/cursor.h"

typedef enum qt_pickle_kind {
    QT_PICKLE_NONE,
    QT_PICKLE_BOOL,        // `integer`
    QT_PICKLE_INT,         // `integer`
    QT_PICKLE_BIG_INT,     // `text`: two's complement, lowest byte first
    QT_PICKLE_BIG_DECIMAL, // `text`: digits, as protocol 1 writes them
    QT_PICKLE_FLOAT,       // `real`
    QT_PICKLE_TEXT,        // `text`; also Python 2's str
    QT_PICKLE_BYTES,       // `text`
    QT_PICKLE_GLOBAL,      // `text`: "module.name"
    QT_PICKLE_TUPLE,       // `items`
    QT_PICKLE_LIST,        // `items`
    QT_PICKLE_SET,         // `items`
    QT_PICKLE_DICT,        // `entries`
    QT_PICKLE_CALL,        // callee(*arguments), then given `items`, `entries` and `state`
    QT_PICKLE_NEW,         // the same through callee.__new__
    QT_PICKLE_PERSISTENT,  // `arguments` is the id
} qt_pickle_kind;

typedef struct qt_pickle_node qt_pickle_node;
typedef QT_VECTOR(qt_pickle_node *) qt_pickle_nodes;

struct qt_pickle_node {
    qt_pickle_kind kind;
    bool on_path; // for a walk's own use
    union {
        int64_t integer;
        double real;
        size_t size; // of `text`, which is also NUL-terminated
    };
    const char *text;
    qt_pickle_nodes items;
    qt_pickle_nodes entries; // key, value, key, value...
    qt_pickle_node *callee, *arguments, *keywords, *state;
};

enum { QT_PICKLE_MAX_NODES = 20000000 };

// Reads one pickle and leaves the cursor after it. The graph belongs to `arena`.
qt_status qt_pickle_read(qt_arena *arena, qt_cursor *cursor, qt_pickle_node **root, qt_error *err);

// All of these accept NULL, and give NULL or false for a node of another kind.
const char *qt_pickle_text(const qt_pickle_node *node);
const char *qt_pickle_global(const qt_pickle_node *node);
bool qt_pickle_integer(const qt_pickle_node *node, int64_t *value);
qt_pickle_node *qt_pickle_item(const qt_pickle_node *node, size_t index);
qt_pickle_node *qt_pickle_get(const qt_pickle_node *node, const char *key);
