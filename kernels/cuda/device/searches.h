// The largest values, the nearest centroids and the cheapest rings.
#pragma once

#include "kernels/cuda/device/common.h"
#include "kernels/shared/viterbi.h"

DEVICE float log_sum(const float *row, int64_t width, float scale, float largest) {
    float sum = 0;
    float squares = 0;
    IN_BLOCK (j, width) {
        sum += expf(scale * (row[j] - largest));
        squares += row[j] * row[j];
    }
    sum = block_sum(sum);
    return block_sum(squares) < INFINITY ? logf(sum) : NAN;
}

// A block takes a row, and each pass finds what follows the last find. A NaN counts as the least.
KERNEL(top_k, qt_top_k) {
    __shared__ uint32_t nearest_to_start;
    const float *row = a.x + blockIdx.x * a.width;
    float last = INFINITY;
    int64_t last_index = -1;
    for (int64_t place = blockIdx.x * a.k; place < (blockIdx.x + 1) * a.k; place++) {
        float best = -INFINITY;
        int64_t index = -1;
        IN_BLOCK (j, a.width) {
            float value = fmaxf(row[j], -INFINITY);
            if ((value < last || (value == last && j > last_index)) && (index < 0 || value > best)) {
                best = value;
                index = j;
            }
        }
        __syncthreads();
        if (threadIdx.x == 0)
            nearest_to_start = 0;
        last = block_max(best);
        if (index >= 0 && best == last)
            atomicMax(&nearest_to_start, (uint32_t)(a.width - index));
        __syncthreads();
        last_index = a.width - nearest_to_start;
        if (threadIdx.x == 0) {
            a.values[place] = row[last_index];
            a.indices[place] = (int32_t)last_index;
        }
        if (a.log_sums && place == blockIdx.x * a.k) {
            float logarithm = log_sum(row, a.width, a.scale, last);
            if (threadIdx.x == 0)
                a.log_sums[blockIdx.x] = logarithm;
        }
    }
}

KERNEL(nearest, qt_nearest) {
    IN_GRID (i, a.count) {
        const float *point = a.points + i * a.dimensions;
        const float *centroid = a.centroids;
        float least = INFINITY;
        uint32_t code = 0;
        for (uint32_t c = 0; c < a.centroid_count; c++, centroid += a.dimensions) {
            float distance = 0;
            for (int j = 0; j < a.dimensions; j++)
                distance = fmaf(point[j] - centroid[j], point[j] - centroid[j], distance);
            code = distance < least ? c : code;
            least = fminf(distance, least);
        }
        a.codes[i] = code;
        if (a.distances)
            a.distances[i] = least;
    }
}

// The plain steps of kernels/shared/viterbi.h, with the block's threads across the states.
DEVICE const uint16_t *find_ring_costs(const qt_ring_stretch *s, int closing, uint16_t *costs) {
    __syncthreads();
    IN_BLOCK (state, qt_states_of(qt_stretch_weight(s, s->count)))
        costs[state] = qt_closing_cost(closing, (int)state);
    int floor = 0;
    for (int64_t i = s->count - 1; i >= 0; i--) {
        qt_viterbi_move move = qt_move_at(s, i);
        uint16_t *earlier = costs + move.next_states + QT_VITERBI_PADDING;
        int least = QT_VITERBI_MOST_COST;
        __syncthreads();
        IN_BLOCK (state, move.states) {
            earlier[state] = qt_state_cost(&move, (int)state, costs, floor);
            least = earlier[state] < least ? earlier[state] : least;
        }
        floor = (int)-block_max((float)-least);
        costs = earlier;
    }
    __syncthreads();
    return costs;
}

KERNEL(viterbi, qt_ring_search) {
    __shared__ int closing;
    uint16_t *space = a.costs + blockIdx.x * a.block_costs;
    for (int64_t ring = blockIdx.x; ring < a.search.rings; ring += gridDim.x) {
        qt_ring_stretch whole = qt_whole_ring(&a.search, ring);
        if (!whole.size)
            continue;
        qt_ring_stretch seam = qt_seam_of(whole);
        const uint16_t *costs = find_ring_costs(&seam, QT_VITERBI_ANY, space);
        if (threadIdx.x == 0)
            closing = qt_follow_seam(&seam, costs);
        __syncthreads();
        costs = find_ring_costs(&whole, closing, space);
        if (threadIdx.x == 0)
            qt_follow_ring(&whole, costs, closing);
    }
}
