// The rules of the Viterbi search, and its serial parts, on any table.
//
// A weight's state is what its window keeps of the one before: all but its fresh bits. The multiplier is odd,
// so the windows of one state have the hashes that are equal modulo the number of states. A code's values
// rise with the hash, so each state is a scalar quantizer with an offset of its own, and only its few levels
// near the target are worth trying. State s of a weight is the one that has the hash first + s.
//
// Costs run from the last weight to the first, in 16 bits that saturate, less the least of the weight after.
// No choice is stored: the way forward recomputes its own few. A short search across the ring's seam first
// fixes the state in which it closes, as QTIP does for tail-biting.
#pragma once

#include "kernels/descriptors.h"

enum {
    QT_VITERBI_SEAM = 48, // weights around the ring's start that decide the state in which it closes
    QT_VITERBI_ANY = -1,  // in place of that state
    QT_VITERBI_MOST_ERROR = 255,
    QT_VITERBI_MOST_COST = UINT16_MAX,
    QT_VITERBI_PADDING = 128, // after each weight's costs, for a table's own use
};

// The costs of all weights of a ring or its seam, the last one's first.
#define QT_VITERBI_SPACE(longest) \
    (((longest) + QT_VITERBI_SEAM + 1) * (int64_t)(QT_VITERBI_WINDOWS + QT_VITERBI_PADDING))

// `count` weights of a ring of `size`, from weight `first` on.
typedef struct qt_ring_stretch {
    const qt_viterbi_code *codes;
    const qt_viterbi_weight *weights;
    int32_t *windows;
    int64_t size, first, count;
} qt_ring_stretch;

QT_SHARED qt_ring_stretch qt_whole_ring(const qt_viterbi *search, int64_t ring) {
    int64_t start = search->offsets[ring];
    int64_t size = search->offsets[ring + 1] - start;
    qt_ring_stretch whole = {search->codes, search->weights + start, search->windows + start, size, 0, size};
    return whole;
}

// It is as long before the ring's start as after it.
QT_SHARED qt_ring_stretch qt_seam_of(qt_ring_stretch ring) {
    int64_t lead = ring.size <= QT_VITERBI_SEAM / 2 ? ring.size - 1 : QT_VITERBI_SEAM / 2;
    ring.first = ring.size - lead;
    ring.count = 2 * lead;
    return ring;
}

QT_SHARED const qt_viterbi_weight *qt_stretch_weight(const qt_ring_stretch *s, int64_t i) {
    return s->weights + (s->first + i < s->size ? s->first + i : s->first + i - s->size);
}

QT_SHARED int qt_states_of(const qt_viterbi_weight *weight) {
    return QT_VITERBI_WINDOWS >> weight->fresh_bits;
}

// A weight, and how it leads to the next.
typedef struct qt_viterbi_move {
    const qt_viterbi_code *code;
    int target, first, choices, states;
    int next_bits, next_states, next_multiplier, next_first;
} qt_viterbi_move;

QT_SHARED qt_viterbi_move qt_move_at(const qt_ring_stretch *s, int64_t i) {
    const qt_viterbi_weight *own = qt_stretch_weight(s, i);
    const qt_viterbi_weight *next = qt_stretch_weight(s, i + 1);
    qt_viterbi_move move = {
        s->codes + own->code, own->target,      own->first,         own->choices,
        qt_states_of(own),    next->fresh_bits, qt_states_of(next), s->codes[next->code].multiplier,
        next->first};
    return move;
}

QT_SHARED int qt_window_of(const qt_viterbi_move *move, int hash) {
    return hash * move->code->inverse & (QT_VITERBI_WINDOWS - 1);
}

QT_SHARED int qt_next_state(const qt_viterbi_move *move, int window) {
    return ((window >> move->next_bits) * move->next_multiplier - move->next_first) & (move->next_states - 1);
}

QT_SHARED int qt_squared_error(const qt_viterbi_move *move, int hash) {
    int error = move->target - move->code->values[hash >> move->code->shift];
    return error * error;
}

QT_SHARED uint16_t qt_closing_cost(int closing, int state) {
    return closing == QT_VITERBI_ANY || closing == state ? 0 : QT_VITERBI_MOST_COST;
}

// `floor` is the least of the `later` costs.
QT_SHARED uint16_t qt_state_cost(const qt_viterbi_move *move, int state, const uint16_t *later, int floor) {
    const int most = QT_VITERBI_MOST_ERROR * QT_VITERBI_MOST_ERROR;
    int least = QT_VITERBI_MOST_COST;
    for (int choice = 0, hash = move->first + state; choice < move->choices; choice++, hash += move->states) {
        int own = qt_squared_error(move, hash);
        int cost = (own < most ? own : most) + later[qt_next_state(move, qt_window_of(move, hash))];
        least = cost < least ? cost : least;
    }
    return (uint16_t)(least - floor);
}

// Takes a weight's cheapest choice, and returns its window. `state` becomes that of the next weight.
QT_SHARED int qt_follow_move(const qt_viterbi_move *move, const uint16_t *later, int *state) {
    // Below the cost, the window and its state ride along, so that choosing takes no branch.
    uint64_t least = UINT64_MAX;
    for (int choice = 0, hash = move->first + *state; choice < move->choices;
         choice++, hash += move->states) {
        int window = qt_window_of(move, hash);
        int next = qt_next_state(move, window);
        uint64_t cost = (uint64_t)qt_squared_error(move, hash) + later[next];
        cost = cost << 32 | (uint64_t)window << 16 | (uint64_t)next;
        least = cost < least ? cost : least;
    }
    *state = (uint16_t)least;
    return (uint16_t)(least >> 16);
}

// Both take the costs of the stretch's first weight. This returns the state in which the ring is to close.
QT_SHARED int qt_follow_seam(const qt_ring_stretch *seam, const uint16_t *costs) {
    int state = 0;
    for (int other = 1, least = costs[0]; other < qt_states_of(qt_stretch_weight(seam, 0)); other++)
        if (costs[other] < least) {
            state = other;
            least = costs[other];
        }
    for (int64_t i = 0; i < seam->count / 2; i++) {
        qt_viterbi_move move = qt_move_at(seam, i);
        costs -= move.next_states + QT_VITERBI_PADDING;
        qt_follow_move(&move, costs, &state);
    }
    return state;
}

QT_SHARED void qt_follow_ring(const qt_ring_stretch *ring, const uint16_t *costs, int closing) {
    int state = closing;
    for (int64_t i = 0; i < ring->size; i++) {
        qt_viterbi_move move = qt_move_at(ring, i);
        costs -= move.next_states + QT_VITERBI_PADDING;
        ring->windows[i] = qt_follow_move(&move, costs, &state);
    }
    // Now and then no choices close the ring. The last windows then take the first one's bits all the same.
    for (int64_t i = ring->size - 1; state != closing && i > 0; i--) {
        int64_t next = (i + 1) % ring->size;
        int bits = ring->weights[next].fresh_bits;
        ring->windows[i] =
            (ring->windows[next] << bits | (ring->windows[i] & ((1 << bits) - 1))) & (QT_VITERBI_WINDOWS - 1);
    }
}

// From the costs of a weight's successor, of which `floor` is the least, to its own. Returns their least.
typedef int qt_viterbi_step(const qt_viterbi_move *move, uint16_t *later, int floor, uint16_t *costs);

QT_SHARED int qt_plain_step(const qt_viterbi_move *move, uint16_t *later, int floor, uint16_t *costs) {
    int least = QT_VITERBI_MOST_COST;
    for (int state = 0; state < move->states; state++) {
        costs[state] = qt_state_cost(move, state, later, floor);
        least = costs[state] < least ? costs[state] : least;
    }
    return least;
}

// Returns the first weight's costs.
QT_SHARED uint16_t *qt_find_costs(const qt_ring_stretch *s, qt_viterbi_step *step, int closing,
                                  uint16_t *costs) {
    for (int state = 0; state < qt_states_of(qt_stretch_weight(s, s->count)); state++)
        costs[state] = qt_closing_cost(closing, state);
    int floor = 0;
    for (int64_t i = s->count - 1; i >= 0; i--) {
        qt_viterbi_move move = qt_move_at(s, i);
        uint16_t *earlier = costs + move.next_states + QT_VITERBI_PADDING;
        floor = step(&move, costs, floor, earlier);
        costs = earlier;
    }
    return costs;
}

// All of it on one thread.
QT_SHARED void qt_search_ring(const qt_viterbi *search, int64_t ring, qt_viterbi_step *step,
                              uint16_t *space) {
    qt_ring_stretch whole = qt_whole_ring(search, ring);
    qt_ring_stretch seam = qt_seam_of(whole);
    int closing = qt_follow_seam(&seam, qt_find_costs(&seam, step, QT_VITERBI_ANY, space));
    qt_follow_ring(&whole, qt_find_costs(&whole, step, closing, space), closing);
}
