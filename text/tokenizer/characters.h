// Characters of valid UTF-8, and the classes that Hugging Face's tokenizers sort them into.
#pragma once

#include "base/text_file.h"

static inline bool qt_continues_character(char byte) {
    return (byte & 0xc0) == 0x80;
}

static inline size_t qt_character_size(char first_byte) {
    uint8_t byte = (uint8_t)first_byte;
    return byte < 0x80 ? 1 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
}

// The character at `*at`, which moves past it.
static inline int32_t qt_take_character(const char *text, size_t *at) {
    size_t size = qt_character_size(text[*at]);
    int32_t point = (uint8_t)text[*at] & (size == 1 ? 0x7f : 0x7f >> size);
    for (size_t i = 1; i < size; i++)
        point = point << 6 | (text[*at + i] & 0x3f);
    *at += size;
    return point;
}

// The character before `*at`, which moves to its start.
static inline int32_t qt_take_character_back(const char *text, size_t *at) {
    while (qt_continues_character(text[--*at]))
        continue;
    return qt_take_character(text, &(size_t){*at});
}

// How many bytes from the start are valid UTF-8, in which NUL is a character like any other.
size_t qt_valid_utf8_prefix(qt_text text);

typedef bool (*qt_character_class)(int32_t point);

bool qt_is_white_space(int32_t point);
bool qt_is_numeric(int32_t point);
bool qt_is_word_character(int32_t point);
bool qt_is_punctuation(int32_t point); // all of ASCII's signs too
bool qt_is_control(int32_t point);     // also format characters and those for private use
bool qt_is_mark(int32_t point);
bool qt_is_nonspacing_mark(int32_t point);
bool qt_is_ideograph(int32_t point);

// Where the run of such characters ends that starts at `at`, and where the one starts that ends there.
size_t qt_skip_class(qt_text text, size_t at, qt_character_class is_member);
size_t qt_skip_class_back(qt_text text, size_t at, size_t floor, qt_character_class is_member);

// GPT-2's alphabet: a printable character for each byte. Other characters have the byte -1.
int32_t qt_letter_of_byte(uint8_t byte);
int qt_byte_of_letter(int32_t point);
// The byte that a token such as <0x0A> stands for, or -1.
int qt_byte_of_token(qt_text token);
