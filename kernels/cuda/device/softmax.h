// Losses. A block takes a row of logits.
#pragma once

#include "kernels/cuda/device/common.h"
#include "kernels/shared/sequence_loss.h"

// Each thread leaves log softmax(scale * row) in the places that it visits.
DEVICE void to_log_probabilities(float *row, int64_t width, float scale) {
    float largest = -INFINITY;
    IN_BLOCK (j, width)
        largest = fmaxf(largest, scale * row[j]);
    largest = block_max(largest);
    float sum = 0;
    IN_BLOCK (j, width)
        sum += expf(fmaf(scale, row[j], -largest));
    float logarithm = logf(block_sum(sum));
    IN_BLOCK (j, width)
        row[j] = fmaf(scale, row[j], -largest) - logarithm;
}

KERNEL(log_softmax, qt_softmax_rows) {
    to_log_probabilities(a.x + blockIdx.x * a.width, a.width, a.scale);
}

KERNEL(cross_entropy, qt_cross_entropy) {
    int64_t row = blockIdx.x;
    float *logits = a.logits + row * a.classes;
    to_log_probabilities(logits, a.classes, 1);
    float other_share = a.classes > 1 ? a.smoothing / (float)(a.classes - 1) : 0;
    float loss = 0;
    IN_BLOCK (j, a.classes) {
        bool right = j == a.targets[row];
        if (right)
            a.losses[2 * row + 1] = -logits[j];
        loss -= (right ? 1 - a.smoothing : other_share) * logits[j];
        if (a.gradient)
            logits[j] = expf(logits[j]) - (right ? 1 - a.smoothing : other_share);
    }
    loss = block_sum(loss);
    if (threadIdx.x == 0)
        a.losses[2 * row] = loss;
}

KERNEL(divergence, qt_divergence_rows) {
    int64_t at = blockIdx.x * a.width;
    float sum = 0;
    IN_BLOCK (j, a.width)
        sum += expf(a.log_p[at + j]) * (a.log_p[at + j] - a.log_q[at + j]);
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        a.out[blockIdx.x] = sum;
}

KERNEL(sequence_loss, qt_sequence_loss) {
    IN_GRID (sequence, a.sequences)
        qt_add_sequence_loss(&a, sequence);
}
