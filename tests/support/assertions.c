#include "tests/support/test.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

qt_error test_error;

void fail_test_at(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _fail(file, line);
    abort();
}

void skip_test(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("skipped because ", stdout);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    skip();
    abort();
}

void check_status(qt_status actual, qt_status expected, const char *call, const char *file, int line) {
    if (actual == QT_OK)
        fail_test_at(file, line, "%s should have failed", call);
    if (actual != expected)
        fail_test_at(file, line, "%s gave status %d, not %d: %s", call, actual, expected, test_error.message);
}

void check_contains(const char *text, const char *const *parts, const char *file, int line) {
    for (; *parts; parts++)
        if (!text || !strstr(text, *parts))
            fail_test_at(file, line, "\"%s\" is missing from:\n%s", *parts, text ? text : "(NULL)");
}

void check_lacks(const char *text, const char *part, const char *file, int line) {
    if (strstr(text, part))
        fail_test_at(file, line, "\"%s\" should not be in:\n%s", part, text);
}

void check_close(double actual, double expected, double tolerance, const char *name, const char *file,
                 int line) {
    if (actual != expected && !(fabs(actual - expected) <= tolerance))
        fail_test_at(file, line, "%s is %.9g, not within %g of %.9g", name, actual, tolerance, expected);
}
