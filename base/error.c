#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A message that is too long loses its middle: the file comes first, and the cause and remedy last.
static void keep_both_ends(char *message, const char *whole, size_t length) {
    enum { END_BYTES = QT_MESSAGE_BYTES / 2 };
    snprintf(message + QT_MESSAGE_BYTES - END_BYTES - sizeof "...", END_BYTES + sizeof "...", "...%.*s",
             END_BYTES, whole + length - END_BYTES);
}

void qt_error_set(qt_error *err, qt_status status, const char *format, ...) {
    char message[QT_MESSAGE_BYTES]; // the arguments may point into err->message
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    char *whole = NULL;
    va_start(arguments, format);
    if (length >= QT_MESSAGE_BYTES && vasprintf(&whole, format, arguments) == length) {
        keep_both_ends(message, whole, (size_t)length);
        free(whole);
    }
    va_end(arguments);
    err->status = status;
    memcpy(err->message, message, strlen(message) + 1);
}

void qt_error_locate(qt_error *err, const char *format, ...) {
    char place[QT_MESSAGE_BYTES / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(place, sizeof place, format, arguments);
    va_end(arguments);
    qt_error_set(err, err->status, "%s: %s", place, err->message);
}
