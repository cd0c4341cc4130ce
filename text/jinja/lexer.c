// Cuts a template into tokens, with Jinja's trim_blocks and lstrip_blocks on.
#include "base/path.h"
#include "text/jinja/syntax.h"

#include <ctype.h>
#include <utf8proc.h>

enum { MAX_SOURCE_BYTES = 1 << 20 };

typedef struct lexer {
    const char *start, *at; // in the source, which has a NUL at its end and no other
    const char *counted;    // `line` is that of this place
    int line;
    qt_arena *arena;
    QT_VECTOR(qt_lexeme) lexemes;
    qt_error *err;
} lexer;

static int line_of(lexer *in) {
    for (; in->counted < in->at; in->counted++)
        in->line += *in->counted == '\n';
    return in->line;
}

static qt_status fail(lexer *in, const char *what) {
    return QT_FAIL(in->err, QT_ERR_UNSUPPORTED, "line %d: %s", line_of(in), what);
}

static qt_status add(lexer *in, qt_lexeme_kind kind, qt_text text) {
    return QT_PUSH(in->arena, &in->lexemes, ((qt_lexeme){kind, text, line_of(in)}), in->err);
}

static qt_status take(lexer *in, qt_lexeme_kind kind, size_t size) {
    QT_TRY(add(in, kind, (qt_text){in->at, size}));
    in->at += size;
    return QT_OK;
}

static void skip_space(lexer *in) {
    while (*in->at && !qt_text_trim((qt_text){in->at, qt_character_size(*in->at)}).size)
        in->at += qt_character_size(*in->at);
}

static int32_t take_digits(lexer *in, int base, int least, int most) {
    int64_t value = 0;
    int count = 0;
    for (; count < most && *in->at && strchr(base == 8 ? "01234567" : "0123456789abcdefABCDEF", *in->at);
         count++) {
        int digit = tolower((uint8_t)*in->at++);
        value = value * base + (isdigit(digit) ? digit - '0' : digit - 'a' + 10);
    }
    return count >= least && value <= 0x10ffff ? (int32_t)value : -1;
}

// As in Python, where a backslash before any other character stays.
static qt_status take_escape(lexer *in, qt_buffer *text) {
    static const char LETTERS[] = "\\'\"abfnrtv";
    static const char MEANINGS[] = "\\'\"\a\b\f\n\r\t\v";
    char letter = *++in->at;
    int32_t point = '\\';
    if (letter == '\n') {
        in->at++;
        return QT_OK;
    }
    if (letter && strchr(LETTERS, letter)) {
        point = (uint8_t)MEANINGS[strchr(LETTERS, *in->at++) - LETTERS];
    } else if (letter >= '0' && letter <= '7') {
        point = take_digits(in, 8, 1, 3);
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
        int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
        in->at++;
        point = take_digits(in, 16, digits, digits);
    }
    if (letter == 'N' || (uint8_t)letter >= 0x80 || !utf8proc_codepoint_valid(point))
        return fail(in, "a string has an escape that is not supported");
    uint8_t bytes[4];
    qt_buffer_append(text, bytes, (size_t)utf8proc_encode_char(point, bytes));
    return QT_OK;
}

static qt_status take_string(lexer *in) {
    QT_AUTO(qt_buffer) text = {0};
    for (char quote = *in->at++; *in->at != quote;) {
        if (!*in->at)
            return fail(in, "a string does not end");
        if (*in->at == '\\')
            QT_TRY(take_escape(in, &text));
        else
            qt_buffer_append(&text, in->at++, 1);
    }
    in->at++;
    QT_TRY(qt_buffer_check(&text, in->err));
    qt_text copy;
    QT_TRY(qt_text_copy(in->arena, qt_text_in(&text), &copy, in->err));
    return add(in, QT_LEXEME_STRING, copy);
}

static size_t word_size(const char *text) {
    size_t size = 0;
    while ((uint8_t)text[size] < 0x80 && (isalnum((uint8_t)text[size]) || text[size] == '_'))
        size++;
    return size;
}

// In a.0.1 the digits are two indices. Any letters stay with the number, for the parser to refuse.
static size_t number_size(const char *at) {
    size_t size = word_size(at);
    if (at[-1] == '.')
        return size;
    if (at[size] == '.' && isdigit((uint8_t)at[size + 1]))
        size += 1 + word_size(at + size + 1);
    if (tolower(at[size - 1]) == 'e' && (at[size] == '-' || at[size] == '+'))
        size += 1 + word_size(at + size + 1);
    return size;
}

static qt_status take_lexeme(lexer *in, int *open_brackets) {
    static const char *const PAIRS[] = {"//", "**", "==", "!=", "<=", ">="};
    const char *at = in->at;
    if (*at == '\'' || *at == '"')
        return take_string(in);
    if (isdigit((uint8_t)*at))
        return take(in, QT_LEXEME_NUMBER, number_size(at));
    if (word_size(at))
        return take(in, QT_LEXEME_NAME, word_size(at));
    for (size_t i = 0; i < QT_COUNT(PAIRS); i++)
        if (qt_starts_with(at, PAIRS[i]))
            return take(in, QT_LEXEME_MARK, 2);
    if (!*at || !strchr("+-*/%~[](){}<>=.:|,", *at))
        return fail(in, *at ? "a tag has a character that is not supported" : "a tag does not end");
    if (strchr("[({", *at))
        ++*open_brackets;
    if (strchr("])}", *at))
        --*open_brackets;
    return take(in, QT_LEXEME_MARK, 1);
}

// Moves past the end of a tag, if that is next, and past the white space that it strips.
static bool take_ending(lexer *in, const char *ending) {
    bool is_print = *ending == '}';
    char sign = (char)(*in->at == '-' || (*in->at == '+' && !is_print) ? *in->at : 0);
    if (!qt_starts_with(in->at + !!sign, ending))
        return false;
    in->at += 2 + !!sign;
    if (sign == '-')
        skip_space(in);
    else if (!sign && !is_print)
        in->at += *in->at == '\n';
    return true;
}

static qt_status take_tag(lexer *in) {
    char kind = in->at[1];
    const char *ending = kind == '{' ? "}}" : kind == '%' ? "%}" : "#}";
    if (kind != '#')
        QT_TRY(add(in, QT_LEXEME_MARK, (qt_text){in->at, 2}));
    in->at += 2 + (in->at[2] == '-' || in->at[2] == '+');
    if (kind == '#') {
        while (!take_ending(in, ending))
            if (!*in->at || !*++in->at)
                return fail(in, "a comment does not end");
        return QT_OK;
    }
    for (int open_brackets = 0;;) {
        skip_space(in);
        if (!open_brackets && take_ending(in, ending))
            return add(in, QT_LEXEME_MARK, qt_text_of(ending));
        QT_TRY(take_lexeme(in, &open_brackets));
    }
}

// The text from here up to the tag, without what the tag strips before itself.
static qt_text text_before(const lexer *in, const char *tag) {
    qt_text text = {in->at, (size_t)(tag - in->at)};
    if (!*tag || tag[2] == '+' || (tag[2] != '-' && tag[1] == '{'))
        return text;
    qt_text core = qt_text_trim(text);
    size_t kept = core.size ? (size_t)(core.data - text.data) + core.size : 0;
    if (tag[2] == '-')
        return (qt_text){text.data, kept};
    const char *line = tag;
    while (line > text.data + kept && line[-1] != '\n')
        line--;
    return line == in->start || line[-1] == '\n' ? (qt_text){text.data, (size_t)(line - text.data)} : text;
}

// Moves past {% NAME and the space after it, if that is next.
static bool take_opening(lexer *in, const char *name) {
    lexer ahead = *in;
    if (!qt_starts_with(ahead.at, "{%"))
        return false;
    ahead.at += 2 + (ahead.at[2] == '-' || ahead.at[2] == '+');
    skip_space(&ahead);
    if (!qt_text_equals((qt_text){ahead.at, word_size(ahead.at)}, name))
        return false;
    in->at = ahead.at + strlen(name);
    skip_space(in);
    return true;
}

// After {% raw, whose ending keeps the line break behind it.
static qt_status take_raw(lexer *in) {
    if (qt_starts_with(in->at, "%}"))
        in->at += 2;
    else if (*in->at != '-' || !take_ending(in, "%}"))
        return fail(in, "the tag raw takes nothing");
    for (const char *tag = in->at; (tag = strstr(tag, "{%")); tag++) {
        lexer ahead = {.at = tag};
        if (take_opening(&ahead, "endraw") && take_ending(&ahead, "%}")) {
            QT_TRY(add(in, QT_LEXEME_TEXT, text_before(in, tag)));
            in->at = ahead.at;
            return QT_OK;
        }
    }
    return fail(in, "the tag raw does not end");
}

// Jinja reads every line ending as \n, and drops the last one.
static qt_status copy_source(qt_text source, qt_arena *arena, const char **copy, qt_error *err) {
    if (source.size > MAX_SOURCE_BYTES)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "is longer than the limit of %d bytes", MAX_SOURCE_BYTES);
    if (memchr(source.data, 0, source.size) || qt_valid_utf8_prefix(source) < source.size)
        return QT_FAIL(err, QT_ERR_INPUT, "is not UTF-8 text");
    char *text = NULL;
    size_t size = 0;
    QT_TRY(QT_NEW(arena, text, source.size + 1, err));
    for (size_t i = 0; i < source.size; i++)
        if (!(source.data[i] == '\n' && i && source.data[i - 1] == '\r'))
            text[size++] = (char)(source.data[i] == '\r' ? '\n' : source.data[i]);
    if (size && text[size - 1] == '\n')
        text[size - 1] = '\0';
    *copy = text;
    return QT_OK;
}

qt_status qt_jinja_lex(qt_text source, qt_arena *arena, const qt_lexeme **lexemes, qt_error *err) {
    lexer in = {.line = 1, .arena = arena, .err = err};
    QT_TRY(copy_source(source, arena, &in.start, err));
    for (in.at = in.counted = in.start; *in.at;) {
        const char *tag = in.at;
        while (*tag && !(tag[0] == '{' && (tag[1] == '{' || tag[1] == '%' || tag[1] == '#')))
            tag++;
        qt_text text = text_before(&in, tag);
        if (text.size)
            QT_TRY(add(&in, QT_LEXEME_TEXT, text));
        in.at = tag;
        if (*tag)
            QT_TRY(take_opening(&in, "raw") ? take_raw(&in) : take_tag(&in));
    }
    QT_TRY(add(&in, QT_LEXEME_END, qt_text_of("the end")));
    *lexemes = in.lexemes.items;
    return QT_OK;
}
