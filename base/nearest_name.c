#include "base/nearest_name.h"

#include "base/numbers.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { COMPARED_BYTES = 255 };

// Levenshtein distance, without regard to letter case.
static size_t edit_distance(const char *a, const char *b) {
    size_t a_length = strnlen(a, COMPARED_BYTES);
    size_t b_length = strnlen(b, COMPARED_BYTES);
    int64_t row[COMPARED_BYTES + 1] = {0};
    for (size_t j = 0; j <= b_length; j++)
        row[j] = (int64_t)j;
    for (size_t i = 0; i < a_length; i++) {
        int64_t diagonal = row[0]++;
        for (size_t j = 0; j < b_length; j++) {
            int64_t replaced = diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]));
            diagonal = row[j + 1];
            row[j + 1] = qt_min(replaced, qt_min(row[j], diagonal) + 1);
        }
    }
    return (size_t)row[b_length];
}

void qt_nearest_name_offer(qt_nearest_name *nearest, const char *name) {
    size_t distance = edit_distance(nearest->wanted, name);
    for (int place = QT_NEAREST_NAMES - 1; place >= 0; place--) {
        if (nearest->names[place] && nearest->distances[place] <= distance)
            return;
        if (place + 1 < QT_NEAREST_NAMES) {
            nearest->names[place + 1] = nearest->names[place];
            nearest->distances[place + 1] = nearest->distances[place];
        }
        nearest->names[place] = name;
        nearest->distances[place] = distance;
    }
}

const char *qt_nearest_name_typo(const qt_nearest_name *nearest) {
    size_t allowed = 2 + strnlen(nearest->wanted, COMPARED_BYTES) / 5;
    return nearest->names[0] && nearest->distances[0] <= allowed ? nearest->names[0] : NULL;
}

static int compare_by_number(const void *left, const void *right) {
    return strverscmp(*(const char *const *)left, *(const char *const *)right);
}

void qt_order_names_by_number(void *records, size_t count, size_t stride) {
    for (const char *at = records; count > 1 && at < (const char *)records + (count - 1) * stride;
         at += stride)
        if (strcmp(*(const char *const *)(const void *)at,
                   *(const char *const *)(const void *)(at + stride)) > 0)
            return;
    if (count)
        qsort(records, count, stride, compare_by_number);
}
