// Compares, shows and stores an encoding by its list of parameters.
#include "ckpt/encodings/parameters.h"

#include "base/json.h"
#include "ckpt/encodings/ggml.h"
#include "ckpt/encodings/traits.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <strings.h>

static bool is_bool(const qt_parameter *parameter) {
    return parameter->type == QT_PARAMETER_SWITCH || parameter->type == QT_PARAMETER_LACK ||
           parameter->type == QT_PARAMETER_TABLE_DTYPE;
}

int qt_parameter_get(const qt_parameter *parameter, const qt_encoding *encoding) {
    const void *field = (const char *)encoding + parameter->offset;
    if (parameter->type == QT_PARAMETER_BLOCK_TYPE)
        return (int)(*(const qt_ggml_type *const *)field - qt_ggml_types);
    return is_bool(parameter) ? *(const bool *)field : *(const int *)field;
}

void qt_parameter_set(const qt_parameter *parameter, qt_encoding *encoding, int value) {
    void *field = (char *)encoding + parameter->offset;
    if (parameter->type == QT_PARAMETER_BLOCK_TYPE)
        *(const qt_ggml_type **)field = &qt_ggml_types[value];
    else if (is_bool(parameter))
        *(bool *)field = value;
    else
        *(int *)field = value;
}

bool qt_parameter_applies(const qt_parameter *parameter, const qt_encoding *encoding) {
    return !parameter->needs || qt_parameter_get(parameter->needs, encoding) == parameter->needed_value;
}

bool qt_encodings_equal(const qt_encoding *a, const qt_encoding *b) {
    if (a->kind != b->kind)
        return false;
    for (const qt_parameter *p = qt_traits_of(a)->parameters; p->name; p++)
        if (qt_parameter_applies(p, a) && qt_parameter_get(p, a) != qt_parameter_get(p, b))
            return false;
    return qt_is_dense(a) || (a->transposed == b->transposed && a->input_axes == b->input_axes);
}

// ---- As text

// NULL for a number.
static const char *word_for(const qt_parameter *parameter, int value) {
    switch (parameter->type) {
    case QT_PARAMETER_CHOICE:
        return parameter->choices[value];
    case QT_PARAMETER_SWITCH:
        return value ? "true" : "false";
    case QT_PARAMETER_TABLE_DTYPE:
        return qt_dtype_name(qt_table_dtype(value));
    case QT_PARAMETER_BLOCK_TYPE:
        return qt_ggml_types[value].name;
    default:
        return NULL;
    }
}

qt_encoding_text qt_parameter_format(const qt_parameter *parameter, const qt_encoding *encoding, int digits) {
    qt_encoding_text out;
    int value = qt_parameter_get(parameter, encoding);
    if (parameter->type == QT_PARAMETER_WHOLE)
        snprintf(out.text, sizeof out.text, "%d", value);
    else if (parameter->type == QT_PARAMETER_BITS)
        snprintf(out.text, sizeof out.text, "%.*g", digits, (double)value / QT_TRELLIS_STEPS_PER_BIT);
    else
        snprintf(out.text, sizeof out.text, "%s", word_for(parameter, value));
    return out;
}

void qt_encoding_text_append(qt_encoding_text *out, const char *format, ...) {
    size_t used = strlen(out->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out->text + used, sizeof out->text - used, format, arguments);
    va_end(arguments);
}

static void describe_by_labels(const qt_encoding *encoding, qt_encoding_text *out) {
    qt_encoding_text_append(out, "%s", qt_encoding_name(encoding->kind));
    for (const qt_parameter *p = qt_traits_of(encoding)->parameters; p->name; p++) {
        bool is_flag = is_bool(p) || p->optional;
        if (qt_parameter_applies(p, encoding) && (!is_flag || qt_parameter_get(p, encoding)))
            qt_encoding_text_append(out, "%s%s", p->label,
                                    is_flag ? "" : qt_parameter_format(p, encoding, 3).text);
    }
}

qt_encoding_text qt_encoding_format(const qt_encoding *encoding) {
    qt_encoding_text out = {""};
    if (qt_traits_of(encoding)->describe)
        qt_traits_of(encoding)->describe(encoding, &out);
    else
        describe_by_labels(encoding, &out);
    qt_axes axes = encoding->transposed ? 1 : encoding->input_axes;
    const char *before = __builtin_popcount(axes) > 1 ? " axes " : " axis ";
    for (int axis = 0; axis < QT_MAX_RANK && !qt_is_dense(encoding); axis++) {
        if (axes >> axis & 1) {
            qt_encoding_text_append(&out, "%s%d", before, axis);
            before = ",";
        }
    }
    return out;
}

// ---- In a file

static int add_axes_to_json(json_t *object, const qt_encoding *encoding) {
    if (!encoding->input_axes)
        return json_object_set_new(object, "input_axis", json_integer(encoding->transposed ? 0 : 1));
    json_t *list = json_array();
    int failed = json_object_set_new(object, "input_axes", list);
    for (int axis = 0; axis < QT_MAX_RANK && !failed; axis++)
        if (encoding->input_axes >> axis & 1)
            failed = json_array_append_new(list, json_integer(axis));
    return failed;
}

static bool axes_from_json(const json_t *object, qt_encoding *encoding) {
    const json_t *list = json_object_get(object, "input_axes");
    int64_t axis = 1;
    if (!list) {
        bool found = qt_json_get_integer(object, "input_axis", 0, 1, &axis);
        encoding->transposed = axis == 0;
        return found;
    }
    for (size_t i = 0; i < json_array_size(list); i++) {
        axis = json_integer_value(json_array_get(list, i));
        if (!json_is_integer(json_array_get(list, i)) || axis < 0 || axis >= QT_MAX_RANK ||
            encoding->input_axes >> axis)
            return false;
        encoding->input_axes |= (qt_axes)(1 << axis);
    }
    return encoding->input_axes && !json_object_get(object, "input_axis");
}

static json_t *value_to_json(const qt_parameter *parameter, int value) {
    switch (parameter->type) {
    case QT_PARAMETER_WHOLE:
        return json_integer(value);
    case QT_PARAMETER_BITS:
        return json_real((double)value / QT_TRELLIS_STEPS_PER_BIT);
    case QT_PARAMETER_SWITCH:
        return json_boolean(value);
    case QT_PARAMETER_LACK:
        return json_boolean(!value);
    default:
        return json_string(word_for(parameter, value));
    }
}

json_t *qt_encoding_to_json(const qt_encoding *encoding) {
    json_auto_t *object = json_pack("{ss}", "kind", qt_encoding_name(encoding->kind));
    for (const qt_parameter *p = qt_traits_of(encoding)->parameters; p->name; p++) {
        int value = qt_parameter_get(p, encoding);
        bool left_out = p->type == QT_PARAMETER_LACK ? value : p->optional && !value;
        if (qt_parameter_applies(p, encoding) && !left_out &&
            json_object_set_new(object, p->name, value_to_json(p, value)) != 0)
            return NULL;
    }
    if (!qt_is_dense(encoding) && add_axes_to_json(object, encoding) != 0)
        return NULL;
    return json_incref(object);
}

enum { MALFORMED = -1 };

static int value_of_word(const qt_parameter *parameter, const char *word) {
    if (parameter->type == QT_PARAMETER_BLOCK_TYPE) {
        const qt_ggml_type *type = qt_ggml_type_named(word);
        return type ? (int)(type - qt_ggml_types) : MALFORMED;
    }
    qt_dtype dtype = QT_F16;
    if (parameter->type == QT_PARAMETER_TABLE_DTYPE)
        return qt_dtype_parse(word, &dtype) && (dtype == QT_F16 || dtype == QT_F32) ? dtype == QT_F32
                                                                                    : MALFORMED;
    for (int i = 0; parameter->choices[i]; i++)
        if (strcasecmp(word, parameter->choices[i]) == 0)
            return i;
    return MALFORMED;
}

// The range that suits the encoding is for its `check` to say.
static int value_from_json(const qt_parameter *parameter, const json_t *object) {
    const json_t *value = json_object_get(object, parameter->name);
    if (parameter->type == QT_PARAMETER_LACK)
        return !value || json_is_boolean(value) ? !json_is_true(value) : MALFORMED;
    if (!value)
        return parameter->optional ? 0 : MALFORMED;
    if (parameter->type == QT_PARAMETER_SWITCH)
        return json_is_boolean(value) ? json_is_true(value) : MALFORMED;
    if (parameter->type == QT_PARAMETER_WHOLE) {
        json_int_t whole = json_integer_value(value);
        int least = parameter->optional ? parameter->least : 0;
        return json_is_integer(value) && whole >= least && whole <= INT_MAX ? (int)whole : MALFORMED;
    }
    if (parameter->type == QT_PARAMETER_BITS) {
        double steps = json_number_value(value) * QT_TRELLIS_STEPS_PER_BIT;
        return steps >= 1 && steps <= INT16_MAX && steps == floor(steps) ? (int)steps : MALFORMED;
    }
    const char *word = qt_json_get_string(object, parameter->name);
    return word ? value_of_word(parameter, word) : MALFORMED;
}

static bool parameters_from_json(const json_t *object, qt_encoding *encoding) {
    for (const qt_parameter *p = qt_traits_of(encoding)->parameters; p->name; p++) {
        int value = qt_parameter_applies(p, encoding) ? value_from_json(p, object) : 0;
        if (value == MALFORMED)
            return false;
        qt_parameter_set(p, encoding, value);
    }
    return qt_is_dense(encoding) || axes_from_json(object, encoding);
}

static bool knows_key(const qt_encoding *encoding, const char *key) {
    for (const qt_parameter *p = qt_traits_of(encoding)->parameters; p->name; p++)
        if (strcmp(p->name, key) == 0)
            return true;
    return strcmp(key, "kind") == 0 || strcmp(key, "input_axis") == 0 || strcmp(key, "input_axes") == 0;
}

qt_status qt_encoding_from_json(const json_t *object, qt_encoding *encoding, qt_error *err) {
    *encoding = (qt_encoding){0};
    const char *name = qt_json_get_string(object, "kind");
    if (!name)
        return QT_FAIL(err, QT_ERR_INPUT, "its encoding has no kind");
    int kind = 0;
    while (kind < QT_ENCODING_COUNT && strcmp(name, qt_encoding_name((qt_encoding_kind)kind)) != 0)
        kind++;
    if (kind == QT_ENCODING_COUNT)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "unknown encoding '%s'; use a newer qtool", name);
    encoding->kind = (qt_encoding_kind)kind;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)object, key, value) {
        if (!knows_key(encoding, key))
            return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                           "unknown parameter '%s' of encoding %s; use a newer qtool", key, name);
    }
    if (!parameters_from_json(object, encoding))
        return QT_FAIL(err, QT_ERR_INPUT, "a parameter of its %s encoding is missing or malformed", name);
    return QT_OK;
}
