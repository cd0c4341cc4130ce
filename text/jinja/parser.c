// Tokens to a tree, by recursive descent. After the first fault the parser sees only the end of the template,
// so that it unwinds without a check at each step.
#include "text/jinja/syntax.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

enum { MAX_NESTING = 200 };

typedef qt_jinja_node node;

typedef struct parser {
    const qt_lexeme *next;
    qt_arena *arena;
    int nesting;
    bool in_loop, in_macro;
    node absent;
    qt_status status;
    qt_error *err;
} parser;

static void stop(parser *in, qt_status status) {
    static const qt_lexeme END[2] = {{.kind = QT_LEXEME_END, {"", 0}}, {.kind = QT_LEXEME_END, {"", 0}}};
    in->status = status;
    in->next = END;
}

static node *fail(parser *in, const char *what, qt_text which) {
    if (in->status == QT_OK)
        stop(in, QT_FAIL(in->err, QT_ERR_UNSUPPORTED, "line %d: %s '%.*s'", in->next->line, what,
                         QT_JINJA_SHOWN(which)));
    return &in->absent;
}

static node *unexpected(parser *in) {
    return fail(in, "qtool's Jinja does not expect", in->next->text);
}

static void adopt(parser *in, node *parent, node *child) {
    if (in->status == QT_OK && QT_PUSH(in->arena, &parent->children, child, in->err) != QT_OK)
        stop(in, QT_ERR_MEMORY);
}

// `first` is its first child, or NULL.
static node *make(parser *in, qt_node_kind kind, qt_text text, node *first) {
    node *made = NULL;
    if (in->status == QT_OK && QT_NEW(in->arena, made, 1, in->err) != QT_OK)
        stop(in, QT_ERR_MEMORY);
    if (!made)
        return &in->absent;
    *made = (node){.kind = kind, .text = text, .line = in->next->line};
    if (first)
        adopt(in, made, first);
    return made;
}

static node *make_bare(parser *in, qt_node_kind kind, node *first) {
    return make(in, kind, qt_text_of(""), first);
}

// `words` has spaces between them.
static bool is_one_of(const qt_lexeme *lexeme, const char *words) {
    return (lexeme->kind == QT_LEXEME_MARK || lexeme->kind == QT_LEXEME_NAME) &&
           qt_is_among_words(lexeme->text, words);
}

static bool accept(parser *in, const char *words) {
    bool found = is_one_of(in->next, words);
    in->next += found;
    return found;
}

static void expect(parser *in, const char *word) {
    if (!accept(in, word))
        unexpected(in);
}

static qt_text take_name(parser *in) {
    if (in->next->kind == QT_LEXEME_NAME)
        return in->next++->text;
    return unexpected(in)->text;
}

static bool descend(parser *in) {
    if (++in->nesting > MAX_NESTING)
        fail(in, "the nesting is deeper than the limit of 200 at", in->next->text);
    return in->status == QT_OK;
}

// ---- Expressions

static node *parse_expression(parser *in);

// After an item, or before the first: whether another one comes before `closing_bracket`.
static bool has_more(parser *in, bool is_first, const char *closing_bracket) {
    if (!is_first && !accept(in, ",")) {
        expect(in, closing_bracket);
        return false;
    }
    return !accept(in, closing_bracket) && in->status == QT_OK;
}

// After the opening bracket.
static void parse_arguments(parser *in, node *call) {
    bool after_keyword = false;
    for (bool first = true; has_more(in, first, ")"); first = false) {
        bool is_keyword = in->next->kind == QT_LEXEME_NAME && is_one_of(in->next + 1, "=");
        qt_text name = in->next->text;
        if (after_keyword && !is_keyword)
            unexpected(in);
        in->next += is_keyword ? 2 : 0;
        node *value = parse_expression(in);
        adopt(in, call, is_keyword ? make(in, QT_NODE_KEYWORD, name, value) : value);
        after_keyword = is_keyword;
    }
}

static node *parse_items(parser *in, node *container, const char *closing_bracket) {
    for (bool first = true; has_more(in, first, closing_bracket); first = false) {
        adopt(in, container, parse_expression(in));
        if (container->kind == QT_NODE_DICT) {
            expect(in, ":");
            adopt(in, container, parse_expression(in));
        }
    }
    return container;
}

// Strings that follow each other are one.
static node *parse_strings(parser *in) {
    node *text = make(in, QT_NODE_STRING, in->next++->text, NULL);
    while (in->next->kind == QT_LEXEME_STRING) {
        node *more = make(in, QT_NODE_STRING, in->next++->text, NULL);
        text = make(in, QT_NODE_BINARY, qt_text_of("~"), text);
        adopt(in, text, more);
    }
    return text;
}

// Decimal only, with any underscores between digits.
static node *parse_number(parser *in) {
    static const char DIGITS[] = "0123456789";
    qt_text text = in->next->text;
    char digits[64] = "";
    for (size_t i = 0, size = 0; i < text.size && text.size < sizeof digits; i++)
        if (text.data[i] != '_' || !strspn(text.data + i - 1, DIGITS) || !strspn(text.data + i + 1, DIGITS))
            digits[size++] = text.data[i];
    bool is_real = strpbrk(digits, ".eE") && !strpbrk(digits, "xX");
    char *end = NULL;
    errno = 0;
    double real = is_real ? strtod(digits, &end) : 0;
    int64_t integer = is_real ? 0 : strtoll(digits, &end, 10);
    if (errno || *end || !digits[0] || (integer && digits[0] == '0'))
        return fail(in, "qtool's Jinja does not read the number", text);
    node *made = make(in, is_real ? QT_NODE_REAL : QT_NODE_INTEGER, in->next++->text, NULL);
    if (is_real)
        made->real = real;
    else
        made->integer = integer;
    return made;
}

static node *parse_name(parser *in) {
    qt_text name = in->next->text;
    if (is_one_of(in->next, in->in_macro ? "self varargs kwargs caller" : "self"))
        return unexpected(in);
    if (accept(in, "none None"))
        return make_bare(in, QT_NODE_NONE, NULL);
    if (!accept(in, "true True false False"))
        return make(in, QT_NODE_NAME, take_name(in), NULL);
    node *made = make_bare(in, QT_NODE_BOOLEAN, NULL);
    made->integer = name.size == strlen("true");
    return made;
}

static node *parse_primary(parser *in) {
    if (in->next->kind == QT_LEXEME_STRING)
        return parse_strings(in);
    if (in->next->kind == QT_LEXEME_NUMBER)
        return parse_number(in);
    if (in->next->kind == QT_LEXEME_NAME)
        return parse_name(in);
    if (accept(in, "["))
        return parse_items(in, make_bare(in, QT_NODE_LIST, NULL), "]");
    if (accept(in, "{"))
        return parse_items(in, make_bare(in, QT_NODE_DICT, NULL), "}");
    expect(in, "(");
    node *inner = is_one_of(in->next, ")") ? NULL : parse_expression(in);
    if (!inner || accept(in, ","))
        return parse_items(in, make_bare(in, QT_NODE_TUPLE, inner), ")");
    expect(in, ")");
    return inner;
}

static node *parse_bound(parser *in) {
    return is_one_of(in->next, ": ]") ? &in->absent : parse_expression(in);
}

static node *parse_subscript(parser *in, node *owner) {
    node *start = is_one_of(in->next, ":") ? &in->absent : parse_expression(in);
    node *made = make_bare(in, is_one_of(in->next, ":") ? QT_NODE_SLICE : QT_NODE_ITEM, owner);
    adopt(in, made, start);
    for (int i = 0; i < 2 && made->kind == QT_NODE_SLICE; i++)
        adopt(in, made, accept(in, ":") ? parse_bound(in) : &in->absent);
    expect(in, "]");
    return made;
}

static node *parse_postfix(parser *in, node *value) {
    for (;;) {
        if (accept(in, ".")) {
            bool is_index = in->next->kind == QT_LEXEME_NUMBER;
            value = is_index ? make_bare(in, QT_NODE_ITEM, value)
                             : make(in, QT_NODE_ATTRIBUTE, take_name(in), value);
            if (is_index)
                adopt(in, value, parse_primary(in));
        } else if (accept(in, "[")) {
            value = parse_subscript(in, value);
        } else if (accept(in, "(")) {
            value = make_bare(in, QT_NODE_CALL, value);
            parse_arguments(in, value);
        } else {
            return value;
        }
    }
}

static node *parse_filter(parser *in, qt_node_kind kind, node *input) {
    node *made = make(in, kind, take_name(in), input);
    bool is_operand = in->next->kind == QT_LEXEME_MARK
                          ? is_one_of(in->next, "[ {")
                          : in->status == QT_OK && !is_one_of(in->next, "else or and");
    if (accept(in, "("))
        parse_arguments(in, made);
    else if (kind == QT_NODE_TEST && is_operand)
        adopt(in, made, is_one_of(in->next, "is") ? unexpected(in) : parse_postfix(in, parse_primary(in)));
    return made;
}

// A sign binds more tightly than a filter.
static node *parse_signed(parser *in) {
    qt_text sign = in->next->text;
    if (!accept(in, "- +"))
        return parse_postfix(in, parse_primary(in));
    node *operand = descend(in) ? parse_signed(in) : NULL;
    in->nesting--;
    return make(in, QT_NODE_SIGN, sign, operand);
}

static node *parse_filtered(parser *in) {
    for (node *value = parse_signed(in);;) {
        if (accept(in, "|")) {
            value = parse_filter(in, QT_NODE_FILTER, value);
        } else if (accept(in, "is")) {
            bool negated = accept(in, "not");
            value = parse_filter(in, QT_NODE_TEST, value);
            value = negated ? make_bare(in, QT_NODE_NOT, value) : value;
        } else {
            return value;
        }
    }
}

// From the loosest to the tightest.
static const char *const OPERATORS[] = {"or", "and", "== != < <= > >= in", "+ -", "~", "* / // %", "**"};
enum { COMPARISON = 2 };

static node *parse_binary(parser *in, size_t level);

static node *parse_comparison(parser *in) {
    if (accept(in, "not")) {
        node *operand = descend(in) ? parse_comparison(in) : NULL;
        in->nesting--;
        return make_bare(in, QT_NODE_NOT, operand);
    }
    node *first = parse_binary(in, COMPARISON + 1);
    for (node *chain = NULL;;) {
        bool negated = is_one_of(in->next, "not") && is_one_of(in->next + 1, "in");
        in->next += negated;
        qt_text symbol = negated ? qt_text_of("not in") : in->next->text;
        if (!accept(in, OPERATORS[COMPARISON]))
            return chain ? chain : first;
        chain = chain ? chain : make_bare(in, QT_NODE_COMPARE, first);
        adopt(in, chain, make(in, QT_NODE_OPERAND, symbol, parse_binary(in, COMPARISON + 1)));
    }
}

static node *parse_binary(parser *in, size_t level) {
    if (level == QT_COUNT(OPERATORS))
        return parse_filtered(in);
    if (level == COMPARISON)
        return parse_comparison(in);
    for (node *left = parse_binary(in, level + 1);;) {
        qt_text symbol = in->next->text;
        if (!accept(in, OPERATORS[level]))
            return left;
        left = make(in, QT_NODE_BINARY, symbol, left);
        adopt(in, left, parse_binary(in, level + 1));
    }
}

// An expression without `if`, which there belongs to the statement.
static node *parse_condition(parser *in) {
    return parse_binary(in, 0);
}

static node *parse_expression(parser *in) {
    node *value = descend(in) ? parse_binary(in, 0) : &in->absent;
    while (accept(in, "if")) {
        node *choice = make_bare(in, QT_NODE_CHOICE, parse_condition(in));
        adopt(in, choice, value);
        adopt(in, choice, accept(in, "else") ? parse_expression(in) : &in->absent);
        value = choice;
    }
    in->nesting--;
    return value;
}

// One item, or with commas a tuple that needs no brackets.
static node *parse_bare_tuple(parser *in, node *(*parse_item)(parser *in)) {
    node *first = parse_item(in);
    if (!is_one_of(in->next, ","))
        return first;
    node *tuple = make_bare(in, QT_NODE_TUPLE, first);
    while (accept(in, ",") && !is_one_of(in->next, "%} }} )"))
        adopt(in, tuple, parse_item(in));
    return tuple;
}

// ---- Statements. Each function starts after the tag's name, and ends before the last %}.

static node *parse_statement(parser *in);

// Up to the name of a tag among `endings`, or with NULL to the end of the template.
static node *parse_block(parser *in, const char *endings) {
    node *block = make_bare(in, QT_NODE_BLOCK, NULL);
    if (endings) {
        accept(in, ":");
        expect(in, "%}");
    }
    for (descend(in); in->next->kind != QT_LEXEME_END;) {
        if (in->next->kind == QT_LEXEME_TEXT) {
            node *text = make(in, QT_NODE_STRING, in->next++->text, NULL);
            adopt(in, block, make_bare(in, QT_NODE_PRINT, text));
        } else if (accept(in, "{{")) {
            adopt(in, block, make_bare(in, QT_NODE_PRINT, parse_bare_tuple(in, parse_expression)));
            expect(in, "}}");
        } else {
            expect(in, "{%");
            if (endings && is_one_of(in->next, endings))
                break;
            adopt(in, block, parse_statement(in));
            expect(in, "%}");
        }
    }
    in->nesting--;
    return block;
}

static node *parse_scope(parser *in, bool is_loop, const char *endings) {
    bool was_in_loop = in->in_loop;
    in->in_loop = is_loop;
    node *block = parse_block(in, endings);
    in->in_loop = was_in_loop;
    if (in->status == QT_OK)
        block->kind = QT_NODE_SCOPE;
    return block;
}

// The text of the statements up to `ending`, through any filters that the tag names.
static node *parse_capture(parser *in, bool starts_with_filter, const char *ending) {
    node *filters = make_bare(in, QT_NODE_CAPTURED, NULL);
    for (bool first = starts_with_filter; first || accept(in, "|"); first = false)
        filters = parse_filter(in, QT_NODE_FILTER, filters);
    node *made = make_bare(in, QT_NODE_CAPTURE, parse_scope(in, false, ending));
    adopt(in, made, filters);
    expect(in, ending);
    return made;
}

static node *parse_if(parser *in) {
    node *made = make_bare(in, QT_NODE_IF, parse_condition(in));
    adopt(in, made, parse_block(in, "elif else endif"));
    if (accept(in, "elif")) {
        adopt(in, made, descend(in) ? parse_if(in) : &in->absent);
        in->nesting--;
        return made;
    }
    adopt(in, made, accept(in, "else") ? parse_block(in, "endif") : &in->absent);
    expect(in, "endif");
    return made;
}

static qt_text take_new_name(parser *in) {
    return is_one_of(in->next, "loop true false none True False None") ? unexpected(in)->text : take_name(in);
}

static node *parse_target(parser *in) {
    if (!accept(in, "("))
        return make(in, QT_NODE_NAME, take_new_name(in), NULL);
    node *target = descend(in) ? parse_bare_tuple(in, parse_target) : &in->absent;
    in->nesting--;
    expect(in, ")");
    return target;
}

static node *parse_for(parser *in) {
    node *made = make_bare(in, QT_NODE_FOR, parse_bare_tuple(in, parse_target));
    expect(in, "in");
    adopt(in, made, parse_bare_tuple(in, parse_condition));
    adopt(in, made, accept(in, "if") ? parse_expression(in) : &in->absent);
    adopt(in, made, parse_scope(in, true, "else endfor"));
    adopt(in, made, accept(in, "else") ? parse_scope(in, false, "endfor") : &in->absent);
    expect(in, "endfor");
    return made;
}

static node *parse_set_target(parser *in) {
    node *target = parse_target(in);
    bool has_attribute = target->kind == QT_NODE_NAME && accept(in, ".");
    return has_attribute ? make(in, QT_NODE_ATTRIBUTE, take_name(in), target) : target;
}

static node *parse_set(parser *in) {
    node *made = make_bare(in, QT_NODE_SET, parse_bare_tuple(in, parse_set_target));
    adopt(in, made,
          accept(in, "=") ? parse_bare_tuple(in, parse_expression) : parse_capture(in, false, "endset"));
    return made;
}

static node *parse_macro(parser *in) {
    node *made = make(in, QT_NODE_MACRO, take_new_name(in), &in->absent);
    expect(in, "(");
    bool has_default = false;
    for (bool first = true; has_more(in, first, ")"); first = false) {
        qt_text parameter = take_new_name(in);
        has_default |= is_one_of(in->next, "=");
        if (has_default)
            expect(in, "=");
        adopt(in, made,
              make(in, QT_NODE_KEYWORD, parameter, has_default ? parse_expression(in) : &in->absent));
    }
    bool was_in_macro = in->in_macro;
    in->in_macro = true;
    node *body = parse_scope(in, false, "endmacro");
    in->in_macro = was_in_macro;
    expect(in, "endmacro");
    if (in->status == QT_OK)
        made->children.items[0] = body;
    return made;
}

static node *parse_statement(parser *in) {
    if (accept(in, "if"))
        return parse_if(in);
    if (accept(in, "for"))
        return parse_for(in);
    if (accept(in, "set"))
        return parse_set(in);
    if (accept(in, "macro"))
        return parse_macro(in);
    if (accept(in, "filter"))
        return make_bare(in, QT_NODE_PRINT, parse_capture(in, true, "endfilter"));
    if (accept(in, "generation")) { // transformers' mark around the assistant's words
        node *scope = parse_scope(in, false, "endgeneration");
        expect(in, "endgeneration");
        return scope;
    }
    if (in->in_loop && accept(in, "break"))
        return make_bare(in, QT_NODE_BREAK, NULL);
    if (in->in_loop && accept(in, "continue"))
        return make_bare(in, QT_NODE_CONTINUE, NULL);
    if (is_one_of(in->next, "include import from extends"))
        return fail(in, "a chat template cannot read other files, as with", in->next->text);
    return unexpected(in);
}

qt_status qt_jinja_parse(qt_text source, qt_arena *arena, const qt_jinja **program, qt_error *err) {
    parser *in = NULL; // the tree points at its `absent`
    QT_TRY(QT_NEW(arena, in, 1, err));
    *in = (parser){.arena = arena, .absent.text = {"", 0}, .err = err};
    QT_TRY(qt_jinja_lex(source, arena, &in->next, err));
    node *top = parse_scope(in, false, NULL);
    QT_TRY(in->status);
    *program = top;
    return qt_jinja_analyse(top, arena, err);
}
