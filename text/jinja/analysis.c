// What Jinja settles as it compiles a template.
//
// Scopes. A name is looked up from the innermost scope outwards, and then among the caller's variables. But
// if the first thing that a scope does with a name is to set it, outside any `if`, and no scope around it
// mentions the name, then the caller's variable is hidden from the scope's start.
//
// Filters and tests. An unknown one is an error at once, unless it lies in an `if` of its own scope.
#include "text/jinja/syntax.h"

// Not all of these can be run here.
static const char FILTERS[] =
    "abs attr batch capitalize center count d default dictsort e escape filesizeformat first float "
    "forceescape format groupby indent int items join last length list lower map max min pprint random "
    "reject rejectattr replace reverse round safe select selectattr slice sort string striptags sum title "
    "tojson trim truncate unique upper urlencode urlize wordcount wordwrap xmlattr";
static const char TESTS[] =
    "boolean callable defined divisibleby eq equalto escaped even false filter float ge greaterthan gt in "
    "integer iterable le lessthan lower lt mapping ne none number odd sameas sequence string test true "
    "undefined upper";

typedef qt_jinja_node node;

typedef struct frame {
    node *scope;
    const struct frame *outer;
    json_t *mentioned;        // an object, as a set of names
    QT_VECTOR(node *) within; // the statements that hold the scopes inside this one
    int depth, branches;      // around the node that is being visited
    qt_arena *arena;
} frame;

static qt_status mention(frame *in, qt_text name, bool sets, qt_error *err) {
    for (const frame *at = in; at; at = at->outer)
        if (json_object_getn(at->mentioned, name.data, name.size))
            return QT_OK;
    if (json_object_setn_new(in->mentioned, name.data, name.size, json_true()) != 0)
        return QT_FAIL_MEMORY(err);
    return sets && !in->branches ? QT_PUSH(in->arena, &in->scope->hidden, name, err) : QT_OK;
}

static qt_status visit_target(frame *in, const node *target, bool sets, qt_error *err) {
    if (target->kind == QT_NODE_NAME)
        return mention(in, target->text, sets, err);
    for (size_t i = 0; i < target->children.count; i++)
        QT_TRY(visit_target(in, target->children.items[i], sets && target->kind == QT_NODE_TUPLE, err));
    return QT_OK;
}

static qt_status check_name(const node *use, qt_error *err) {
    bool is_filter = use->kind == QT_NODE_FILTER;
    if (qt_is_among_words(use->text, is_filter ? FILTERS : TESTS))
        return QT_OK;
    return QT_FAIL(err, QT_ERR_UNSUPPORTED, "line %d: Jinja has no %s '%.*s'", use->line,
                   is_filter ? "filter" : "test", QT_JINJA_SHOWN(use->text));
}

static qt_status visit(frame *in, node *at, qt_error *err);

static qt_status visit_children(frame *in, const node *parent, size_t first, size_t end, qt_error *err) {
    for (size_t i = first; i < end; i++)
        QT_TRY(visit(in, parent->children.items[i], err));
    return QT_OK;
}

static qt_status visit_node(frame *in, node *at, qt_error *err) {
    switch (at->kind) {
    case QT_NODE_NAME:
        return mention(in, at->text, false, err);
    case QT_NODE_SET:
        QT_TRY(visit(in, at->children.items[1], err));
        return visit_target(in, at->children.items[0], true, err);
    case QT_NODE_FOR:
        QT_TRY(visit(in, at->children.items[1], err));
        break;
    case QT_NODE_MACRO:
        QT_TRY(mention(in, at->text, true, err));
        break;
    case QT_NODE_CAPTURE:
    case QT_NODE_SCOPE:
        break;
    default:
        if ((at->kind == QT_NODE_FILTER || at->kind == QT_NODE_TEST) && !in->branches)
            QT_TRY(check_name(at, err));
        return visit_children(in, at, 0, at->children.count, err);
    }
    return QT_PUSH(in->arena, &in->within, at, err);
}

static qt_status visit(frame *in, node *at, qt_error *err) {
    if (in->depth >= QT_JINJA_MAX_DEPTH)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "line %d: nests deeper than the limit of %d", at->line,
                       QT_JINJA_MAX_DEPTH);
    int is_branch = at->kind == QT_NODE_IF || at->kind == QT_NODE_CHOICE;
    in->depth++;
    in->branches += is_branch;
    qt_status status = visit_node(in, at, err);
    in->depth--;
    in->branches -= is_branch;
    return status;
}

// What a statement evaluates or binds within its scope, before the scope's own statements.
static qt_status visit_head(frame *in, const node *holder, qt_error *err) {
    if (holder->kind == QT_NODE_FOR && in->scope == holder->children.items[3]) {
        // The condition has a frame apart, so its names do not count.
        json_auto_t *apart = json_object();
        frame condition = {in->scope, .mentioned = apart, .depth = in->depth, .arena = in->arena};
        QT_TRY(visit(&condition, holder->children.items[2], err));
        return visit_target(in, holder->children.items[0], false, err);
    }
    if (holder->kind != QT_NODE_MACRO && holder->kind != QT_NODE_CAPTURE)
        return QT_OK;
    for (size_t i = 1; i < holder->children.count && holder->kind == QT_NODE_MACRO; i++)
        QT_TRY(mention(in, holder->children.items[i]->text, false, err));
    return visit_children(in, holder, 1, holder->children.count, err);
}

static qt_status analyse_scope(const frame *outer, const node *holder, node *scope, qt_arena *arena,
                               qt_error *err) {
    json_auto_t *mentioned = json_object();
    frame in = {scope, outer, mentioned, .depth = outer ? outer->depth + 1 : 0, .arena = arena};
    QT_TRY(visit_head(&in, holder, err));
    QT_TRY(visit_children(&in, scope, 0, scope->children.count, err));
    for (size_t i = 0; i < in.within.count; i++) {
        node *inner = in.within.items[i];
        if (inner->kind == QT_NODE_SCOPE)
            QT_TRY(analyse_scope(&in, inner, inner, arena, err));
        for (size_t c = 0; c < inner->children.count && inner->kind != QT_NODE_SCOPE; c++)
            if (inner->children.items[c]->kind == QT_NODE_SCOPE)
                QT_TRY(analyse_scope(&in, inner, inner->children.items[c], arena, err));
    }
    return QT_OK;
}

qt_status qt_jinja_analyse(qt_jinja_node *top, qt_arena *arena, qt_error *err) {
    return analyse_scope(NULL, top, top, arena, err);
}
