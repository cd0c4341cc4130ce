// Blocks, windows and sets of rows.
#include "kernels/reference/reference.h"

#include <math.h>

void qt_reference_copy_block(qt_backend *backend, const qt_block_copy *c) {
    (void)backend;
    for (int64_t row = 0; row < c->rows; row++)
        for (int64_t j = 0; j < c->width; j++) {
            float *to = c->to + row * c->to_stride + j;
            *to = c->accumulate ? *to + c->from[row * c->from_stride + j] : c->from[row * c->from_stride + j];
        }
}

void qt_reference_unfold(qt_backend *backend, const qt_unfolding *u) {
    (void)backend;
    for (int64_t w = 0; w < u->count; w++)
        for (int64_t k = 0; k < u->length; k++) {
            float *x = u->x + (u->starts[w] + k) * u->channels;
            float *window = u->windows + w * u->channels * u->length + k;
            for (int64_t c = 0; u->backward && c < u->channels; c++)
                x[c] += window[c * u->length];
            for (int64_t c = 0; !u->backward && c < u->channels; c++)
                window[c * u->length] = x[c];
        }
}

static int64_t place_of(const qt_pooling *p, int64_t member, int64_t column) {
    return (p->members ? p->members[member] : member) * p->width + column;
}

void qt_reference_pool(qt_backend *backend, const qt_pooling *p) {
    (void)backend;
    for (int64_t set = 0; set < p->sets; set++)
        for (int64_t column = 0; column < p->width; column++) {
            double sum = 0;
            double largest = -INFINITY;
            for (int64_t i = p->offsets[set]; i < p->offsets[set + 1]; i++) {
                double x = p->x[place_of(p, i, column)];
                sum += x;
                largest = x > largest || isnan(x) ? x : largest;
            }
            p->y[set * p->width + column] =
                (float)(p->mean ? sum / (p->offsets[set + 1] - p->offsets[set]) : largest);
        }
}

void qt_reference_pool_backward(qt_backend *backend, const qt_pooling *p) {
    (void)backend;
    for (int64_t at = 0; at < p->sets * p->width; at++) {
        const int32_t *set = p->offsets + at / p->width;
        for (int64_t i = set[0]; i < set[1]; i++) {
            int64_t place = place_of(p, i, at % p->width);
            if (p->mean) {
                p->x_gradient[place] += p->y_gradient[at] / (float)(set[1] - set[0]);
            } else if (p->x[place] == p->y[at]) {
                p->x_gradient[place] += p->y_gradient[at];
                break;
            }
        }
    }
}
