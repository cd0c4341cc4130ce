#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void qt_error_set(qt_error *err, qt_status status, const char *format, ...) {
    char message[QT_MESSAGE_BYTES]; // the arguments may point into err->message
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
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
