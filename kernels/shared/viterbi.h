// The serial parts of the Viterbi search, on any table.
#pragma once

#include "kernels/descriptors.h"

#include <math.h>

enum {
    QT_VITERBI_SEAM = 48, // weights around the ring's start that decide the bits with which it closes
    QT_VITERBI_ANY = -1,  // in place of those bits
};

// `count` weights of a ring of `size`, from weight `first` on.
typedef struct qt_ring_stretch {
    const qt_viterbi *search;
    int64_t ring, size, first, count;
} qt_ring_stretch;

QT_SHARED int64_t qt_stretch_index(const qt_ring_stretch *s, int64_t i) {
    return s->ring + (s->first + i) % s->size;
}

QT_SHARED int qt_stretch_bits(const qt_ring_stretch *s, int64_t i) {
    return s->search->fresh_bits[qt_stretch_index(s, i)];
}

QT_SHARED const float *qt_stretch_values(const qt_ring_stretch *s, int64_t i) {
    return s->search->values + (int64_t)s->search->value_rows[qt_stretch_index(s, i)] * QT_VITERBI_WINDOWS;
}

QT_SHARED int qt_cheapest(const float *costs, int count) {
    int best = 0;
    for (int r = 1; r < count; r++)
        best = costs[r] < costs[best] ? r : best;
    return best;
}

// Writes the windows of the first `count` weights, and returns the bits that the next one keeps.
QT_SHARED int qt_follow_costs(const qt_ring_stretch *s, const float *costs, int kept, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int next_bits = qt_stretch_bits(s, i + 1);
        const float *values = qt_stretch_values(s, i);
        float target = s->search->targets[qt_stretch_index(s, i)];
        costs -= QT_VITERBI_WINDOWS >> next_bits;
        int best = kept;
        float least = INFINITY;
        for (int window = kept; window < QT_VITERBI_WINDOWS;
             window += QT_VITERBI_WINDOWS >> qt_stretch_bits(s, i)) {
            float cost = (target - values[window]) * (target - values[window]) + costs[window >> next_bits];
            best = cost < least ? window : best;
            least = cost < least ? cost : least;
        }
        s->search->windows[qt_stretch_index(s, i)] = best;
        kept = best >> next_bits;
    }
    return kept;
}

// Both are empty for an empty ring. The seam is as long before the ring's start as after it.
QT_SHARED qt_ring_stretch qt_whole_ring(const qt_viterbi *search, int64_t ring) {
    int64_t size = search->offsets[ring + 1] - search->offsets[ring];
    qt_ring_stretch whole = {search, search->offsets[ring], size, 0, size};
    return whole;
}

QT_SHARED qt_ring_stretch qt_seam_of(qt_ring_stretch whole) {
    int64_t lead = whole.size < QT_VITERBI_SEAM / 2 ? whole.size : QT_VITERBI_SEAM / 2;
    qt_ring_stretch seam = {whole.search, whole.ring, whole.size, whole.size - lead, 2 * lead};
    return seam;
}
