// Python's numbers, as far as 64-bit integers and finite floats reach.
#include "text/jinja/value.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <utf8proc.h>

jinja_value qt_real_value(qt_jinja_run *run, double real) {
    return isfinite(real) ? (jinja_value){QT_VALUE_REAL, .real = real}
                          : qt_jinja_fail(run, "a float that is not finite is not supported");
}

double qt_number_as_real(jinja_value number) {
    return number.kind == QT_VALUE_REAL ? number.real : (double)number.number;
}

// Jinja misplaces the sign of a negative base, so that is left out.
static bool raise_to(int64_t base, int64_t exponent, int64_t *result) {
    *result = 1;
    bool fits = base >= 0 && exponent >= 0 && exponent < 64;
    for (int64_t i = 0; i < exponent && fits; i++)
        fits = !__builtin_mul_overflow(*result, base, result);
    return fits;
}

static bool calculate_whole(qt_text symbol, int64_t a, int64_t b, int64_t *result) {
    if (qt_text_equals(symbol, "+"))
        return !__builtin_add_overflow(a, b, result);
    if (qt_text_equals(symbol, "-"))
        return !__builtin_sub_overflow(a, b, result);
    if (qt_text_equals(symbol, "*"))
        return !__builtin_mul_overflow(a, b, result);
    if (qt_text_equals(symbol, "**"))
        return raise_to(a, b, result);
    if (b == 0 || a == INT64_MIN)
        return false;
    bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
    *result = qt_text_equals(symbol, "%") ? a % b + (rounds_down ? b : 0) : a / b - rounds_down;
    return true;
}

// NaN where there is no result.
static double calculate_real(qt_text symbol, double a, double b) {
    if (qt_is_among_words(symbol, "+ -"))
        return symbol.data[0] == '+' ? a + b : a - b;
    if (qt_is_among_words(symbol, "* /"))
        return symbol.data[0] == '*' ? a * b : b != 0 ? a / b : NAN;
    if (qt_text_equals(symbol, "**"))
        return signbit(a) ? NAN : pow(a, b);
    double rest = fmod(a, b);
    bool rounds_down = rest != 0 && (rest < 0) != (b < 0);
    if (qt_text_equals(symbol, "%"))
        return rounds_down ? rest + b : copysign(rest, b);
    return b != 0 ? copysign(round((a - rest) / b - rounds_down), a / b) : NAN;
}

jinja_value qt_calculate(qt_jinja_run *run, qt_text symbol, jinja_value a, jinja_value b) {
    static const double LARGEST_EXACT = 0x1p53;
    bool are_whole = qt_value_is_whole(a) && qt_value_is_whole(b);
    double x = qt_number_as_real(a);
    double y = qt_number_as_real(b);
    if (are_whole && !qt_text_equals(symbol, "/")) {
        int64_t result = 0;
        if (calculate_whole(symbol, a.number, b.number, &result))
            return qt_integer_value(result);
    } else if (!are_whole || fmax(fabs(x), fabs(y)) < LARGEST_EXACT) {
        double result = calculate_real(symbol, x, y);
        if (isfinite(result))
            return qt_real_value(run, result);
    }
    return qt_jinja_fail(run, "%g %.*s %g has no result that is supported", x, QT_JINJA_SHOWN(symbol), y);
}

jinja_value qt_apply_sign(qt_jinja_run *run, bool negates, jinja_value value) {
    if (!qt_value_is_number(value))
        return qt_jinja_refuse(run, "a sign before", value);
    return qt_calculate(run, qt_text_of("*"), value, qt_integer_value(negates ? -1 : 1));
}

// The fewest digits that read back as the magnitude, which is then 0.DIGITS * 10^point.
static void find_digits(double magnitude, char digits[static 24], int *point) {
    for (int count = 1;; count++) {
        char text[40];
        snprintf(text, sizeof text, "%.*e", count - 1, magnitude);
        *point = (int)strtol(strchr(text, 'e') + 1, NULL, 10) + 1;
        int64_t nearest = 0;
        for (const char *at = text; *at != 'e'; at++)
            nearest = *at == '.' ? nearest : 10 * nearest + (*at - '0');
        // Floats lie twice as far apart above a power of two, so there the next decimal up may serve.
        for (int64_t tried = nearest; tried <= nearest + 1; tried++) {
            snprintf(digits, 24, "%" PRId64, tried);
            snprintf(text, sizeof text, "%se%d", digits, *point - count);
            if (strtod(text, NULL) == magnitude || count == 17) {
                *point += (int)strlen(digits) - count;
                return;
            }
        }
    }
}

void qt_append_real(qt_jinja_run *run, qt_buffer *out, double real) {
    enum { STEPS = 500 };
    static const char ZEROS[] = "0000000000000000";
    if (!qt_jinja_spend(run, STEPS, 0))
        return;
    char digits[24];
    int point = 0;
    find_digits(fabs(real), digits, &point);
    int count = (int)strlen(digits);
    while (count > 1 && digits[count - 1] == '0')
        digits[--count] = '\0';
    qt_buffer_append_text(out, signbit(real) ? "-" : "");
    if (point <= -4 || point > 16)
        qt_buffer_format(out, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1, point - 1);
    else if (point <= 0)
        qt_buffer_format(out, "0.%.*s%s", -point, ZEROS, digits);
    else if (point >= count)
        qt_buffer_format(out, "%s%.*s.0", digits, point - count, ZEROS);
    else
        qt_buffer_format(out, "%.*s.%s", point, digits, digits + point);
}

// Python also reads other scripts' digits, underscores, inf and nan.
static bool may_be_unusual_number(qt_text text) {
    size_t signs = text.size && (text.data[0] == '+' || text.data[0] == '-');
    static const char *const WORDS[] = {"inf", "infinity", "nan"};
    for (size_t i = 0; i < QT_COUNT(WORDS); i++)
        if (text.size - signs == strlen(WORDS[i]) &&
            !strncasecmp(text.data + signs, WORDS[i], text.size - signs))
            return true;
    bool is_unusual = false;
    for (size_t at = 0; at < text.size;) {
        int32_t point = qt_take_character(text.data, &at);
        if (point >= 0x80 ? utf8proc_category(point) != UTF8PROC_CATEGORY_ND
                          : !point || !strchr("0123456789+-._eE", point))
            return false;
        is_unusual |= point >= 0x80 || point == '_';
    }
    return is_unusual;
}

jinja_value qt_read_number(qt_jinja_run *run, qt_text text) {
    qt_jinja_spend(run, text.size, 0);
    text = qt_text_trim(text);
    char *copy = qt_jinja_allocate(run, text.size + 1);
    if (!copy || !text.size)
        return QT_NONE_VALUE;
    memcpy(copy, text.data, text.size);
    char *end = NULL;
    errno = 0;
    int64_t integer = strtoll(copy, &end, 10);
    bool is_whole = end == copy + text.size;
    if ((is_whole && errno) || may_be_unusual_number(text))
        return qt_jinja_fail(run, "reading '%.*s' as a number is not supported", QT_JINJA_SHOWN(text));
    if (is_whole && (integer || copy[0] != '-')) // -0 has a sign as a float
        return qt_integer_value(integer);
    double real = strtod(copy, &end);
    bool is_real = end == copy + text.size && strspn(copy, "0123456789+-.eE") == text.size;
    return is_real ? qt_real_value(run, real) : QT_NONE_VALUE;
}
