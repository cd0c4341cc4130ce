// The common forms of Python's two ways to fill a string.
#include "text/jinja/builtins.h"

#include <ctype.h>
#include <inttypes.h>

// Takes the text before the next of `marks` off `rest`, and appends it.
static void copy_until(qt_jinja_run *run, qt_buffer *out, qt_text *rest, const char *marks) {
    size_t size = 0;
    while (size < rest->size && !(rest->data[size] && strchr(marks, rest->data[size])))
        size++;
    qt_jinja_append(run, out, (qt_text){rest->data, size});
    *rest = (qt_text){rest->data + size, rest->size - size};
}

static bool take(qt_text *rest, const char *start) {
    size_t size = qt_text_starts_with(*rest, qt_text_of(start)) ? strlen(start) : 0;
    *rest = (qt_text){rest->data + size, rest->size - size};
    return size;
}

// Of up to two digits. -1 if there is none.
static int take_number(qt_text *rest) {
    int number = -1;
    for (int i = 0; i < 2 && rest->size && isdigit((uint8_t)*rest->data); i++, rest->size--)
        number = (number < 0 ? 0 : 10 * number) + (*rest->data++ - '0');
    return number;
}

// [0][width]d or [0][width][.precision]f, as both ways write them. False for anything else.
static bool put_number(qt_jinja_run *run, qt_buffer *out, qt_text *rest, jinja_value value) {
    enum { STEPS = 100, USUAL_PRECISION = 6 };
    bool zeros = take(rest, "0");
    int width = take_number(rest);
    width = width < 0 ? 0 : width;
    bool has_precision = take(rest, ".");
    int precision = has_precision ? take_number(rest) : USUAL_PRECISION;
    if (!qt_jinja_spend(run, STEPS, 0) || precision < 0)
        return false;
    if (qt_value_is_whole(value) && !has_precision && take(rest, "d"))
        qt_buffer_format(out, zeros ? "%0*" PRId64 : "%*" PRId64, width, value.number);
    else if (qt_value_is_number(value) && take(rest, "f"))
        qt_buffer_format(out, zeros ? "%0*.*f" : "%*.*f", width, precision, qt_number_as_real(value));
    else
        return false;
    return true;
}

static jinja_value finish(qt_jinja_run *run, qt_buffer *out, qt_text format, bool works) {
    jinja_value made = qt_string_from(run, out);
    return works ? made : qt_jinja_refuse_name(run, "format", format);
}

jinja_value qt_format_percent(qt_jinja_run *run, qt_text format, const jinja_values *values) {
    qt_buffer out = {0};
    size_t used = 0;
    bool works = true;
    for (qt_text rest = format; rest.size && works && qt_jinja_spend(run, 1, 0);) {
        if (!take(&rest, "%"))
            copy_until(run, &out, &rest, "%");
        else if (take(&rest, "%"))
            qt_jinja_append(run, &out, qt_text_of("%"));
        else if (used < values->count && take(&rest, "s"))
            qt_jinja_append(run, &out, qt_value_text(run, values->items[used++]));
        else
            works = used < values->count && put_number(run, &out, &rest, values->items[used++]);
    }
    return finish(run, &out, format, works && used == values->count);
}

// Takes the field's name or number. `next` counts the fields that have neither, or is -1 once one had a
// number.
static const jinja_value *take_field(qt_jinja_run *run, qt_text *rest, qt_arguments arguments, int *next) {
    int index = take_number(rest);
    size_t size = 0;
    while (index < 0 && size < rest->size && (isalnum((uint8_t)rest->data[size]) || rest->data[size] == '_'))
        size++;
    qt_text name = {rest->data, size};
    *rest = (qt_text){rest->data + size, rest->size - size};
    if (name.size)
        return qt_value_find(run, arguments.keywords, qt_string_value(name));
    if (index < 0 ? *next < 0 : *next > 0)
        return NULL;
    *next = index < 0 ? *next + 1 : -1;
    size_t place = (size_t)(index < 0 ? *next - 1 : index);
    return place < arguments.positional->count ? &arguments.positional->items[place] : NULL;
}

jinja_value qt_format_braces(qt_jinja_run *run, qt_text format, qt_arguments arguments) {
    qt_buffer out = {0};
    int next = 0;
    bool works = true;
    for (qt_text rest = format; rest.size && works && qt_jinja_spend(run, 1, 0);) {
        if (take(&rest, "{{") || take(&rest, "}}")) {
            qt_jinja_append(run, &out, (qt_text){rest.data - 1, 1});
        } else if (take(&rest, "{")) {
            const jinja_value *value = take_field(run, &rest, arguments, &next);
            if (value && take(&rest, ":"))
                works = put_number(run, &out, &rest, *value);
            else if (value)
                qt_jinja_append(run, &out, qt_value_text(run, *value));
            works = works && value && take(&rest, "}");
        } else {
            works = !take(&rest, "}");
            copy_until(run, &out, &rest, "{}");
        }
    }
    return finish(run, &out, format, works);
}
