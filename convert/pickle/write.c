// A graph back into opcodes, in the order that Python's own pickler takes, so that cycles load as they did.
#include "convert/pickle/opcodes.h"
#include "convert/pickle/pickle.h"

#include <string.h>

enum { USUAL_PROTOCOL = 2, PROTOCOL_OF_NESTED_CLASSES = 4, BATCH = 1000 };

typedef qt_pickle_node node;

typedef struct writer {
    qt_buffer *out;
    qt_arena *arena;
    qt_pickle_nodes *persistent;
    qt_error *err;
    uint32_t memoized;
    int depth;
    bool has_nested_class;
} writer;

static qt_status save(writer *w, node *value);

static void emit(qt_buffer *out, qt_pickle_opcode opcode) {
    qt_append_integer(out, opcode, 1);
}

static void emit_counted(qt_buffer *out, qt_pickle_opcode opcode, int width, const char *bytes, size_t size) {
    emit(out, opcode);
    qt_append_integer(out, size, width);
    qt_buffer_append(out, bytes, size);
}

void qt_pickle_emit_text(qt_buffer *out, const char *text) {
    emit_counted(out, QT_OPCODE_BINUNICODE, 4, text, strlen(text));
}

void qt_pickle_emit_integer(qt_buffer *out, int64_t value) {
    if (value < INT32_MIN || value > INT32_MAX) {
        emit_counted(out, QT_OPCODE_LONG1, 1, (const char *)&value, sizeof value);
        return;
    }
    emit(out, QT_OPCODE_BININT);
    qt_append_integer(out, (uint64_t)value, 4);
}

// False for a node that has an identity, and so belongs in the memo.
static bool emit_anonymous(qt_buffer *out, const node *value) {
    uint64_t bits = 0;
    switch (value->kind) {
    case QT_PICKLE_NONE:
        emit(out, QT_OPCODE_NONE);
        return true;
    case QT_PICKLE_BOOL:
        emit(out, value->integer ? QT_OPCODE_NEWTRUE : QT_OPCODE_NEWFALSE);
        return true;
    case QT_PICKLE_INT:
        qt_pickle_emit_integer(out, value->integer);
        return true;
    case QT_PICKLE_FLOAT:
        memcpy(&bits, &value->real, sizeof bits);
        emit(out, QT_OPCODE_BINFLOAT);
        qt_append_integer(out, __builtin_bswap64(bits), sizeof bits);
        return true;
    default:
        return false;
    }
}

// The nodes whose whole content is their text.
static void emit_literal(writer *w, const node *value) {
    qt_buffer *out = w->out;
    bool is_short = value->size <= UINT8_MAX;
    if (value->kind == QT_PICKLE_OPCODES) {
        qt_buffer_append(out, value->text, value->size);
    } else if (value->kind == QT_PICKLE_GLOBAL) {
        qt_buffer_format(out, "%c%s", QT_OPCODE_GLOBAL, value->spelling);
        w->has_nested_class |= strchr(value->spelling + strcspn(value->spelling, "\n"), '.') != NULL;
    } else if (value->kind == QT_PICKLE_BIG_DECIMAL) {
        qt_buffer_format(out, "%c%sL\n", QT_OPCODE_LONG, value->text);
    } else if (value->kind == QT_PICKLE_BIG_INT) {
        emit_counted(out, is_short ? QT_OPCODE_LONG1 : QT_OPCODE_LONG4, is_short ? 1 : 4, value->text,
                     value->size);
    } else if (value->opcode == QT_OPCODE_BYTEARRAY8) {
        emit_counted(out, QT_OPCODE_BYTEARRAY8, 8, value->text, value->size);
    } else if (value->opcode == QT_OPCODE_SHORT_BINSTRING || value->opcode == QT_OPCODE_BINSTRING) {
        emit_counted(out, is_short ? QT_OPCODE_SHORT_BINSTRING : QT_OPCODE_BINSTRING, is_short ? 1 : 4,
                     value->text, value->size);
    } else {
        emit_counted(out, value->kind == QT_PICKLE_BYTES ? QT_OPCODE_BINBYTES : QT_OPCODE_BINUNICODE, 4,
                     value->text, value->size);
    }
}

static qt_status save_marked(writer *w, node *const *values, size_t count, qt_pickle_opcode closing) {
    emit(w->out, QT_OPCODE_MARK);
    for (size_t i = 0; i < count; i++)
        QT_TRY(save(w, values[i]));
    emit(w->out, closing);
    return QT_OK;
}

static qt_status save_batches(writer *w, const qt_pickle_nodes *values, qt_pickle_opcode closing) {
    for (size_t first = 0; first < values->count; first += BATCH)
        QT_TRY(save_marked(w, values->items + first,
                           values->count - first < BATCH ? values->count - first : BATCH, closing));
    return QT_OK;
}

static bool is_immutable(const node *value) {
    return value->kind == QT_PICKLE_TUPLE || value->opcode == QT_OPCODE_FROZENSET;
}

static qt_status save_call(writer *w, const node *call) {
    if (call->opcode == QT_OPCODE_OBJ || call->opcode == QT_OPCODE_INST) { // these skip __init__
        emit(w->out, QT_OPCODE_MARK);
        QT_TRY(save(w, call->callee));
        for (size_t i = 0; i < call->arguments->items.count; i++)
            QT_TRY(save(w, call->arguments->items.items[i]));
        emit(w->out, QT_OPCODE_OBJ);
        return QT_OK;
    }
    QT_TRY(save(w, call->callee));
    QT_TRY(save(w, call->arguments));
    if (call->keywords)
        QT_TRY(save(w, call->keywords));
    emit(w->out, call->kind == QT_PICKLE_CALL ? QT_OPCODE_REDUCE
                 : call->keywords             ? QT_OPCODE_NEWOBJ_EX
                                              : QT_OPCODE_NEWOBJ);
    return QT_OK;
}

// Puts the object on the stack, without what is added to it later.
static qt_status create(writer *w, node *value) {
    if (is_immutable(value))
        return save_marked(w, value->items.items, value->items.count,
                           value->kind == QT_PICKLE_TUPLE ? QT_OPCODE_TUPLE : QT_OPCODE_FROZENSET);
    if (value->kind == QT_PICKLE_CALL || value->kind == QT_PICKLE_NEW)
        return save_call(w, value);
    if (value->kind == QT_PICKLE_PERSISTENT) {
        QT_TRY(save(w, value->arguments));
        emit(w->out, QT_OPCODE_BINPERSID);
        return QT_PUSH(w->arena, w->persistent, value, w->err);
    }
    if (value->text)
        emit_literal(w, value);
    else
        emit(w->out, value->kind == QT_PICKLE_DICT   ? QT_OPCODE_EMPTY_DICT
                     : value->kind == QT_PICKLE_LIST ? QT_OPCODE_EMPTY_LIST
                                                     : QT_OPCODE_EMPTY_SET);
    return QT_OK;
}

static void emit_memo(qt_buffer *out, qt_pickle_opcode opcode, const node *value) {
    emit(out, opcode);
    qt_append_integer(out, value->memo - 1, 4);
}

static qt_status save_new(writer *w, node *value) {
    QT_TRY(create(w, value));
    if (value->memo) { // a cycle through its own arguments has made it already
        emit(w->out, QT_OPCODE_POP);
        emit_memo(w->out, QT_OPCODE_LONG_BINGET, value);
        return QT_OK;
    }
    value->memo = ++w->memoized;
    emit_memo(w->out, QT_OPCODE_LONG_BINPUT, value);
    if (!is_immutable(value))
        QT_TRY(save_batches(w, &value->items,
                            value->kind == QT_PICKLE_SET ? QT_OPCODE_ADDITEMS : QT_OPCODE_APPENDS));
    QT_TRY(save_batches(w, &value->entries, QT_OPCODE_SETITEMS));
    if (value->state) {
        QT_TRY(save(w, value->state));
        emit(w->out, QT_OPCODE_BUILD);
    }
    return QT_OK;
}

static qt_status save(writer *w, node *value) {
    QT_TRY(qt_buffer_check(w->out, w->err));
    if (w->depth > QT_PICKLE_MAX_WRITTEN_DEPTH || w->out->size > QT_PICKLE_MAX_BYTES)
        return QT_FAIL(w->err, QT_ERR_UNSUPPORTED, "its objects are over a limit (%d levels deep, %d bytes)",
                       QT_PICKLE_MAX_WRITTEN_DEPTH, QT_PICKLE_MAX_BYTES);
    if (emit_anonymous(w->out, value))
        return QT_OK;
    if (value->memo) {
        emit_memo(w->out, QT_OPCODE_LONG_BINGET, value);
        return QT_OK;
    }
    w->depth++;
    QT_TRY(save_new(w, value));
    w->depth--;
    return QT_OK;
}

qt_status qt_pickle_write(qt_pickle_node *root, qt_buffer *out, qt_arena *arena, qt_pickle_nodes *persistent,
                          qt_error *err) {
    writer w = {.out = out, .arena = arena, .persistent = persistent, .err = err};
    emit(out, QT_OPCODE_PROTO);
    size_t protocol_at = out->size;
    qt_append_integer(out, USUAL_PROTOCOL, 1);
    QT_TRY(save(&w, root));
    emit(out, QT_OPCODE_STOP);
    QT_TRY(qt_buffer_check(out, err));
    if (w.has_nested_class)
        out->data[protocol_at] = PROTOCOL_OF_NESTED_CLASSES;
    return QT_OK;
}
