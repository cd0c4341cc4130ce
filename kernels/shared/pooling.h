// One column of one set, as the reference and the GPU pool it.
#pragma once

#include "kernels/recurrent_descriptors.h"

QT_SHARED int64_t qt_pooled_place(const qt_pooling *p, int64_t member, int64_t column) {
    return (p->members ? p->members[member] : member) * p->width + column;
}

QT_SHARED void qt_pool_one(const qt_pooling *p, int64_t at) {
    const int32_t *set = p->offsets + at / p->width;
    double sum = 0;
    float largest = -INFINITY;
    for (int64_t i = set[0]; i < set[1]; i++) {
        float x = p->x[qt_pooled_place(p, i, at % p->width)];
        sum += x;
        largest = x > largest || isnan(x) ? x : largest;
    }
    p->y[at] = p->mean ? (float)(sum / (set[1] - set[0])) : largest;
}

QT_SHARED void qt_pool_one_backward(const qt_pooling *p, int64_t at) {
    const int32_t *set = p->offsets + at / p->width;
    for (int64_t i = set[0]; i < set[1]; i++) {
        int64_t place = qt_pooled_place(p, i, at % p->width);
        if (p->mean) {
            p->x_gradient[place] += p->y_gradient[at] / (float)(set[1] - set[0]);
        } else if (p->x[place] == p->y[at]) {
            p->x_gradient[place] += p->y_gradient[at];
            break;
        }
    }
}
