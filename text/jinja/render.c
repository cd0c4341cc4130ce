// Runs a template's tree.
#include "text/jinja/builtins.h"

typedef qt_jinja_node node;

// The variables of the template, of one turn of a loop, of a macro or of a captured block.
typedef struct scope {
    jinja_value variables;     // a dict, once there is one
    struct scope *outer;       // where other names are looked up
    const struct scope *below; // the scope that was running when this one began
    int64_t serial;
    jinja_value captured; // for QT_NODE_CAPTURED
} scope;

// A macro, and where it was defined. That scope lies on the stack, so it is looked for before it is used.
typedef struct jinja_closure {
    const node *macro;
    scope *home;
    int64_t serial;
} jinja_closure;

typedef struct renderer {
    qt_jinja_run run;
    const scope *running;
    int64_t scopes;
} renderer;

typedef enum flow { GOES_ON, BREAKS, CONTINUES } flow;

static jinja_value evaluate(renderer *r, scope *in, const node *expression);
static flow execute(renderer *r, scope *in, const node *statement, qt_buffer *out);

// ---- Variables

static void bind(renderer *r, scope *in, qt_text name, jinja_value value) {
    if (in->variables.kind == QT_VALUE_UNDEFINED)
        in->variables = qt_new_container(&r->run, QT_VALUE_DICT);
    qt_value_put(&r->run, in->variables, qt_string_value(name), value);
}

static jinja_value undefined(qt_text name) {
    return (jinja_value){QT_VALUE_UNDEFINED, .text = name};
}

// Each call is undone by `leave`.
static void enter(renderer *r, scope *inner, scope *outer, const node *block) {
    *inner = (scope){.outer = outer, .below = r->running, .serial = ++r->scopes};
    r->running = inner;
    for (size_t i = 0; i < block->hidden.count && r->run.status == QT_OK; i++)
        bind(r, inner, block->hidden.items[i], undefined(block->hidden.items[i]));
}

static void leave(renderer *r) {
    r->running = r->running->below;
}

static jinja_value look_up(renderer *r, const scope *in, qt_text name) {
    const jinja_value *found = NULL;
    for (; in && qt_jinja_spend(&r->run, 0, 1); in = in->outer)
        if (in->variables.kind == QT_VALUE_DICT &&
            (found = qt_value_find(&r->run, in->variables, qt_string_value(name))))
            return *found;
    return qt_is_jinja_function(name) ? (jinja_value){QT_VALUE_FUNCTION, .text = name} : undefined(name);
}

static void assign(renderer *r, scope *in, const node *target, jinja_value value) {
    qt_jinja_run *run = &r->run;
    if (target->kind == QT_NODE_NAME) {
        bind(r, in, target->text, value);
    } else if (target->kind == QT_NODE_ATTRIBUTE) {
        qt_namespace_put(run, evaluate(r, in, target->children.items[0]), qt_string_value(target->text),
                         value);
    } else {
        const jinja_values *parts = qt_value_items(run, value);
        if (parts->count != target->children.count)
            qt_jinja_fail(run, "unpacks %zu values into %zu names", parts->count, target->children.count);
        for (size_t i = 0; i < parts->count && qt_jinja_spend(run, 1, 0); i++)
            assign(r, in, target->children.items[i], parts->items[i]);
    }
}

// ---- Expressions

static flow run_statements(renderer *r, scope *in, const node *block, qt_buffer *out) {
    flow next = GOES_ON;
    for (size_t i = 0; i < block->children.count && next == GOES_ON; i++)
        next = execute(r, in, block->children.items[i], out);
    return next;
}

static jinja_value text_of(renderer *r, scope *in, const node *block) {
    qt_buffer text = {0};
    run_statements(r, in, block, &text);
    return qt_string_from(&r->run, &text);
}

static jinja_value capture(renderer *r, scope *in, const node *block, const node *filters) {
    scope inner;
    enter(r, &inner, in, block);
    inner.captured = text_of(r, &inner, block);
    jinja_value filtered = evaluate(r, &inner, filters);
    leave(r);
    return filtered;
}

// All the children of `call` but the first.
static qt_arguments evaluate_arguments(renderer *r, scope *in, const node *call) {
    qt_jinja_run *run = &r->run;
    if (call->children.count == 1)
        return (qt_arguments){&run->no_values, {QT_VALUE_DICT, .values = &run->no_values}};
    jinja_value list = qt_new_container(run, QT_VALUE_LIST);
    jinja_value keywords = qt_new_container(run, QT_VALUE_DICT);
    for (size_t i = 1; i < call->children.count && run->status == QT_OK; i++) {
        const node *argument = call->children.items[i];
        jinja_value name = qt_string_value(argument->text);
        if (argument->kind != QT_NODE_KEYWORD)
            qt_value_push(run, list, evaluate(r, in, argument));
        else if (qt_value_find(run, keywords, name))
            qt_jinja_fail(run, "the argument '%.*s' is given twice", QT_JINJA_SHOWN(name.text));
        else
            qt_value_put(run, keywords, name, evaluate(r, in, argument->children.items[0]));
    }
    return (qt_arguments){list.values, keywords};
}

// A default may use any parameter, so all that are given come first.
static void bind_parameters(renderer *r, scope *own, const node *macro, qt_arguments arguments) {
    size_t used = 0;
    for (int with_defaults = 0; with_defaults < 2; with_defaults++) {
        for (size_t i = 0; i + 1 < macro->children.count && qt_jinja_spend(&r->run, 1, 0); i++) {
            const node *parameter = macro->children.items[i + 1];
            const jinja_value *given =
                i < arguments.positional->count
                    ? &arguments.positional->items[i]
                    : qt_value_find(&r->run, arguments.keywords, qt_string_value(parameter->text));
            used += given && !with_defaults;
            if (!with_defaults)
                bind(r, own, parameter->text, given ? *given : undefined(parameter->text));
            else if (!given)
                bind(r, own, parameter->text, evaluate(r, own, parameter->children.items[0]));
        }
    }
    if (used < arguments.positional->count + arguments.keywords.values->count / 2)
        qt_jinja_fail(&r->run, "the macro '%.*s' gets an argument that it does not take",
                      QT_JINJA_SHOWN(macro->text));
}

static jinja_value call_macro(renderer *r, const jinja_closure *closure, qt_arguments arguments) {
    const node *macro = closure->macro;
    const scope *home = r->running;
    while (home && home->serial != closure->serial && qt_jinja_spend(&r->run, 0, 1))
        home = home->below;
    if (!home || r->run.status != QT_OK)
        return qt_jinja_fail(&r->run, "calling the macro '%.*s' after its block has ended is not supported",
                             QT_JINJA_SHOWN(macro->text));
    scope own;
    enter(r, &own, closure->home, macro->children.items[0]);
    bind_parameters(r, &own, macro, arguments);
    jinja_value text = text_of(r, &own, macro->children.items[0]);
    leave(r);
    return text;
}

static jinja_value call(renderer *r, scope *in, const node *expression, jinja_value callee) {
    const node *named = expression->children.items[0];
    if (callee.kind == QT_VALUE_UNDEFINED && named->kind == QT_NODE_ATTRIBUTE)
        return qt_jinja_fail(&r->run, "the method '%.*s' does not exist there, or would change its owner",
                             QT_JINJA_SHOWN(named->text));
    qt_arguments arguments = evaluate_arguments(r, in, expression);
    return callee.kind == QT_VALUE_MACRO ? call_macro(r, callee.closure, arguments)
                                         : qt_jinja_call(&r->run, callee, arguments);
}

static jinja_value build_container(renderer *r, scope *in, const node *expression, qt_value_kind kind) {
    jinja_value made = qt_new_container(&r->run, kind);
    for (size_t i = 0; i < expression->children.count && r->run.status == QT_OK; i++) {
        jinja_value item = evaluate(r, in, expression->children.items[i]);
        if (kind == QT_VALUE_DICT)
            qt_value_put(&r->run, made, item, evaluate(r, in, expression->children.items[++i]));
        else
            qt_value_push(&r->run, made, item);
    }
    return made;
}

static bool holds(renderer *r, scope *in, const node *chain, jinja_value left) {
    for (size_t i = 1; i < chain->children.count; i++) {
        const node *operand = chain->children.items[i];
        jinja_value right = evaluate(r, in, operand->children.items[0]);
        if (!qt_values_compare(&r->run, operand->text, left, right))
            return false;
        left = right;
    }
    return true;
}

static jinja_value slice(renderer *r, scope *in, const node *expression, jinja_value owner) {
    jinja_value bounds[3];
    for (int i = 0; i < 3; i++) {
        const node *bound = expression->children.items[i + 1];
        bounds[i] = bound->kind == QT_NODE_ABSENT ? QT_NONE_VALUE : evaluate(r, in, bound);
    }
    return qt_value_slice(&r->run, owner, bounds);
}

// One that starts from the value of its first child.
static jinja_value evaluate_operation(renderer *r, scope *in, const node *expression) {
    qt_jinja_run *run = &r->run;
    node *const *children = expression->children.items;
    jinja_value first = evaluate(r, in, children[0]);
    switch (expression->kind) {
    case QT_NODE_ATTRIBUTE:
        return qt_value_attribute(run, first, expression->text);
    case QT_NODE_ITEM:
        return qt_value_item(run, first, evaluate(r, in, children[1]));
    case QT_NODE_SLICE:
        return slice(r, in, expression, first);
    case QT_NODE_CALL:
        return call(r, in, expression, first);
    case QT_NODE_FILTER:
        return qt_jinja_filter(run, expression->text, first, evaluate_arguments(r, in, expression));
    case QT_NODE_TEST:
        return qt_jinja_test(run, expression->text, first, evaluate_arguments(r, in, expression));
    case QT_NODE_NOT:
        return qt_boolean_value(!qt_value_is_true(first));
    case QT_NODE_SIGN:
        return qt_apply_sign(run, qt_text_equals(expression->text, "-"), first);
    case QT_NODE_COMPARE:
        return qt_boolean_value(holds(r, in, expression, first));
    case QT_NODE_CHOICE:
        return evaluate(r, in, children[qt_value_is_true(first) ? 1 : 2]);
    default:
        break;
    }
    if (!qt_is_among_words(expression->text, "and or"))
        return qt_value_operate(run, expression->text, first, evaluate(r, in, children[1]));
    return qt_value_is_true(first) == qt_text_equals(expression->text, "or") ? first
                                                                             : evaluate(r, in, children[1]);
}

static jinja_value evaluate_node(renderer *r, scope *in, const node *expression) {
    switch (expression->kind) {
    case QT_NODE_ABSENT:
        return QT_UNDEFINED;
    case QT_NODE_NONE:
        return QT_NONE_VALUE;
    case QT_NODE_BOOLEAN:
        return qt_boolean_value(expression->integer);
    case QT_NODE_INTEGER:
        return qt_integer_value(expression->integer);
    case QT_NODE_REAL:
        return qt_real_value(&r->run, expression->real);
    case QT_NODE_STRING:
        return qt_string_value(expression->text);
    case QT_NODE_NAME:
        return look_up(r, in, expression->text);
    case QT_NODE_LIST:
        return build_container(r, in, expression, QT_VALUE_LIST);
    case QT_NODE_TUPLE:
        return build_container(r, in, expression, QT_VALUE_TUPLE);
    case QT_NODE_DICT:
        return build_container(r, in, expression, QT_VALUE_DICT);
    case QT_NODE_CAPTURE:
        return capture(r, in, expression->children.items[0], expression->children.items[1]);
    case QT_NODE_CAPTURED:
        return in->captured;
    default:
        return evaluate_operation(r, in, expression);
    }
}

static jinja_value evaluate(renderer *r, scope *in, const node *expression) {
    if (expression->kind != QT_NODE_ABSENT)
        r->run.line = expression->line;
    jinja_value value = qt_jinja_descend(&r->run) ? evaluate_node(r, in, expression) : QT_UNDEFINED;
    r->run.depth--;
    return r->run.status == QT_OK ? value : QT_UNDEFINED;
}

// ---- Statements

static void run_scope(renderer *r, scope *in, const node *block, qt_buffer *out) {
    scope inner;
    enter(r, &inner, in, block);
    run_statements(r, &inner, block, out);
    leave(r);
}

static bool passes(renderer *r, scope *in, const node *target, const node *condition, jinja_value item) {
    if (condition->kind == QT_NODE_ABSENT)
        return true;
    scope turn;
    enter(r, &turn, in, condition);
    assign(r, &turn, target, item);
    bool passed = qt_value_is_true(evaluate(r, &turn, condition));
    leave(r);
    return passed;
}

// The items that pass the loop's condition, as its variable `loop`.
static jinja_value choose_items(renderer *r, scope *in, const node *loop) {
    qt_jinja_run *run = &r->run;
    node *const *children = loop->children.items;
    const jinja_values *items = qt_value_items(run, evaluate(r, in, children[1]));
    jinja_value kept = qt_new_container(run, QT_VALUE_LOOP);
    int64_t uses = run->namespace_uses;
    for (size_t i = 0; i < items->count && run->status == QT_OK; i++)
        if (passes(r, in, children[0], children[2], items->items[i]))
            qt_value_push(run, kept, items->items[i]);
    if (run->namespace_uses != uses) // Jinja tests each item only when its turn comes
        qt_jinja_fail(run, "a namespace in the condition of a loop is not supported");
    return kept;
}

// In Jinja `else` runs unless a turn has reached the end of the body.
static void run_loop(renderer *r, scope *in, const node *loop, qt_buffer *out) {
    qt_jinja_run *run = &r->run;
    node *const *children = loop->children.items;
    jinja_value kept = choose_items(r, in, loop);
    bool has_finished = false;
    flow next = GOES_ON;
    for (size_t i = 0; i < kept.values->count && next != BREAKS && run->status == QT_OK; i++) {
        scope turn;
        enter(r, &turn, in, children[3]);
        kept.values->turn = i;
        assign(r, &turn, children[0], kept.values->items[i]);
        bind(r, &turn, qt_text_of("loop"), kept);
        next = run_statements(r, &turn, children[3], out);
        has_finished |= next == GOES_ON;
        leave(r);
    }
    if (!has_finished)
        run_scope(r, in, children[4], out);
}

static void define_macro(renderer *r, scope *in, const node *macro) {
    jinja_closure *closure = qt_jinja_allocate(&r->run, sizeof *closure);
    if (!closure)
        return;
    *closure = (jinja_closure){macro, in, in->serial};
    bind(r, in, macro->text, (jinja_value){QT_VALUE_MACRO, .closure = closure});
}

static flow execute_node(renderer *r, scope *in, const node *statement, qt_buffer *out) {
    node *const *children = statement->children.items;
    switch (statement->kind) {
    case QT_NODE_BLOCK:
        return run_statements(r, in, statement, out);
    case QT_NODE_IF:
        return execute(r, in, children[qt_value_is_true(evaluate(r, in, children[0])) ? 1 : 2], out);
    case QT_NODE_BREAK:
        return BREAKS;
    case QT_NODE_CONTINUE:
        return CONTINUES;
    case QT_NODE_SCOPE:
        run_scope(r, in, statement, out);
        break;
    case QT_NODE_PRINT:
        qt_jinja_append(&r->run, out, qt_value_text(&r->run, evaluate(r, in, children[0])));
        break;
    case QT_NODE_FOR:
        run_loop(r, in, statement, out);
        break;
    case QT_NODE_SET:
        assign(r, in, children[0], evaluate(r, in, children[1]));
        break;
    case QT_NODE_MACRO:
        define_macro(r, in, statement);
        break;
    default:
        break;
    }
    return GOES_ON;
}

static flow execute(renderer *r, scope *in, const node *statement, qt_buffer *out) {
    flow next = qt_jinja_descend(&r->run) ? execute_node(r, in, statement, out) : BREAKS;
    r->run.depth--;
    return next;
}

qt_status qt_jinja_render(const qt_jinja *program, const json_t *variables, qt_buffer *text, qt_error *err) {
    renderer r = {.run = {.line = 1, .err = err}};
    scope given = {.variables = qt_value_from_json(&r.run, variables)};
    execute(&r, &given, program, text);
    qt_arena_release(&r.run.arena);
    QT_TRY(r.run.status);
    return qt_buffer_check(text, err);
}
