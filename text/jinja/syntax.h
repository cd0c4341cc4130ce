// A template as tokens, and as a tree. Private to this folder.
#pragma once

#include "text/jinja/jinja.h"
#include "text/tokenizer/characters.h"

typedef enum qt_lexeme_kind {
    QT_LEXEME_TEXT, // between tags
    QT_LEXEME_MARK, // an operator, a bracket, or one of {{ }} {% %}
    QT_LEXEME_NAME,
    QT_LEXEME_STRING, // with its escapes undone
    QT_LEXEME_NUMBER,
    QT_LEXEME_END,
} qt_lexeme_kind;

typedef struct qt_lexeme {
    qt_lexeme_kind kind;
    qt_text text;
    int line;
} qt_lexeme;

// The last of `*lexemes` is QT_LEXEME_END. Comments are gone, and so is the white space that tags strip.
qt_status qt_jinja_lex(qt_text source, qt_arena *arena, const qt_lexeme **lexemes, qt_error *err);

// Beside each, what its `text` is and what its children are. A child in brackets may be QT_NODE_ABSENT.
typedef enum qt_node_kind {
    QT_NODE_ABSENT,
    QT_NODE_STRING,    // the string
    QT_NODE_INTEGER,   // `integer`
    QT_NODE_REAL,      // `real`
    QT_NODE_BOOLEAN,   // `integer`
    QT_NODE_NONE,      //
    QT_NODE_NAME,      // the name
    QT_NODE_LIST,      // the items
    QT_NODE_TUPLE,     // the items
    QT_NODE_DICT,      // keys and values in turn
    QT_NODE_ATTRIBUTE, // its name; the owner
    QT_NODE_ITEM,      // the owner, the index
    QT_NODE_SLICE,     // the owner, [start], [stop], [step]
    QT_NODE_CALL,      // what is called, the arguments
    QT_NODE_FILTER,    // its name; the input, the arguments
    QT_NODE_TEST,      // likewise
    QT_NODE_KEYWORD,   // the name of an argument or a parameter; [its value]
    QT_NODE_NOT,       // the operand
    QT_NODE_SIGN,      // + or -; the operand
    QT_NODE_BINARY,    // the operator; the operands
    QT_NODE_COMPARE,   // the first operand, then a QT_NODE_OPERAND for each further one
    QT_NODE_OPERAND,   // the operator, such as < or "not in"; the operand
    QT_NODE_CHOICE,    // the condition, the value, [the other value]
    QT_NODE_CAPTURE,   // a scope, and [filters] whose innermost input is QT_NODE_CAPTURED, the scope's text
    QT_NODE_CAPTURED,

    QT_NODE_BLOCK, // the statements
    QT_NODE_SCOPE, // likewise, with variables of their own
    QT_NODE_PRINT, // the value
    QT_NODE_IF,    // the condition, a block, [a block or another QT_NODE_IF]
    QT_NODE_FOR,   // a target, the items, [a condition], a scope, [the scope of `else`]
    QT_NODE_SET,   // a target, the value. A target is a name, a namespace's attribute, or a tuple of targets
    QT_NODE_MACRO, // its name; a scope, the parameters
    QT_NODE_BREAK,
    QT_NODE_CONTINUE,
} qt_node_kind;

typedef struct qt_jinja_node {
    qt_node_kind kind;
    int line;
    qt_text text;
    union {
        int64_t integer;
        double real;
    };
    QT_VECTOR(struct qt_jinja_node *) children;
    QT_VECTOR(qt_text) hidden; // of a scope: names that are undefined until it sets them
} qt_jinja_node;

// Of a tree, and of the calls that run it.
enum { QT_JINJA_MAX_DEPTH = 600 };

// What Jinja settles before it runs a template: fills `hidden`, and checks the names of filters and tests.
qt_status qt_jinja_analyse(qt_jinja_node *top, qt_arena *arena, qt_error *err);

// For "%.*s" in a message.
#define QT_JINJA_SHOWN(text) (int)qt_jinja_shown_size(text, 40), (text).data

static inline size_t qt_jinja_shown_size(qt_text text, size_t most) {
    size_t size = text.size < most ? text.size : most;
    while (size && size < text.size && qt_continues_character(text.data[size]))
        size--;
    return size;
}
