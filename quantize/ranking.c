#include "quantize/ranking.h"

#include "base/arena.h"

#include <math.h>
#include <stdlib.h>

typedef struct entry {
    double value;
    int64_t index;
} entry;

static int compare(const void *left, const void *right) {
    const entry *a = left;
    const entry *b = right;
    if (a->value != b->value)
        return a->value > b->value ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

qt_status qt_rank_falling(const double *values, int64_t count, int64_t *order, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    entry *entries = NULL;
    QT_TRY(QT_NEW(&scratch, entries, count, err));
    for (int64_t i = 0; i < count; i++)
        entries[i] = (entry){isnan(values[i]) ? -INFINITY : values[i], i};
    qsort(entries, (size_t)count, sizeof *entries, compare);
    for (int64_t i = 0; i < count; i++)
        order[i] = entries[i].index;
    return QT_OK;
}
