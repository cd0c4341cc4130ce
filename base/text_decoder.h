// Turns the bytes of a text file, in pieces of any size, into UTF-8: inflates gzip, drops a byte order mark
// and converts UTF-16. Bytes that claim to be UTF-8 pass through unchecked.
#pragma once

#include "base/buffer.h"

typedef enum qt_compression { QT_COMPRESSION_UNKNOWN, QT_UNCOMPRESSED, QT_GZIP } qt_compression;
typedef enum qt_charset { QT_CHARSET_UNKNOWN, QT_UTF8, QT_UTF16_LITTLE, QT_UTF16_BIG } qt_charset;

// Start from a zeroed value.
typedef struct qt_text_decoder {
    qt_compression compression;
    qt_charset charset;
    qt_buffer stored, plain; // what is left over before and after inflating
    struct z_stream_s *inflater;
    bool inside_member; // a gzip file is any number of members
} qt_text_decoder;

// Appends to `text` what can be decoded so far, even on failure. A `size` of 0 says that the file has ended.
qt_status qt_text_decoder_feed(qt_text_decoder *decoder, const void *bytes, size_t size, qt_buffer *text,
                               qt_error *err);
void qt_text_decoder_release(qt_text_decoder *decoder);

// How many bytes from the start are valid UTF-8 without NUL.
size_t qt_valid_text_prefix(const char *text, size_t size);
