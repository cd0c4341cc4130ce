// An encoding's parameters, each described once. From that they are compared, shown, stored in a file's JSON,
// and read from and written to recipes.
#pragma once

#include "ckpt/encoding.h"

typedef enum qt_parameter_type {
    QT_PARAMETER_WHOLE,  // an int
    QT_PARAMETER_BITS,   // an int that counts steps of 1 / QT_TRELLIS_STEPS_PER_BIT, and is written as bits
    QT_PARAMETER_CHOICE, // an enum, written as one of `choices`
    QT_PARAMETER_SWITCH, // a bool
    QT_PARAMETER_LACK,   // a bool that is set where a file's switch is absent or false
    QT_PARAMETER_TABLE_DTYPE, // a bool for f32 in place of f16.
    QT_PARAMETER_BLOCK_TYPE,  // a row of qt_ggml_types, written as its name
} qt_parameter_type;

enum { QT_MAX_PARAMETERS = 22 };

typedef struct qt_parameter {
    const char *name; // in a file; NULL ends a list
    qt_parameter_type type;
    size_t offset; // in qt_encoding
    // What comes before its value in qt_encoding_format(). One that is a bool or optional shows this text
    // alone, unless it is 0.
    const char *label;
    const char *recipe_name;           // NULL if a recipe cannot set it
    int least, most, usual;            // in a recipe. An optional one has its `least` in a file too
    const char *const *choices;        // ends with NULL
    const char *const *recipe_choices; // if a recipe has other words for them, or only the first few
    bool is_widened;                   // the search for codes may choose a wider type than it was asked for
    bool optional;                     // a file leaves it out while it is 0
    // If not NULL, it has a meaning only while that earlier parameter has `needed_value`.
    const struct qt_parameter *needs;
    int needed_value;
    const char *help; // for one that a recipe can set
} qt_parameter;

#define QT_PARAMETER(name, type, member) name, QT_PARAMETER_##type, offsetof(qt_encoding, member)

// Whatever its type, as a number.
int qt_parameter_get(const qt_parameter *parameter, const qt_encoding *encoding);
void qt_parameter_set(const qt_parameter *parameter, qt_encoding *encoding, int value);
bool qt_parameter_applies(const qt_parameter *parameter, const qt_encoding *encoding);

__attribute__((format(printf, 2, 3))) void qt_encoding_text_append(qt_encoding_text *out, const char *format,
                                                                   ...);

// Its value as a word or a number, with so many digits at most for bits.
qt_encoding_text qt_parameter_format(const qt_parameter *parameter, const qt_encoding *encoding, int digits);
