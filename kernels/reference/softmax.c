// Softmax, the losses and top-k.
#include "kernels/reference/reference.h"
#include "kernels/shared/sequence_loss.h"

#include <math.h>

void qt_reference_log_softmax(qt_backend *backend, int64_t rows, int64_t width, float scale, float *x) {
    (void)backend;
    for (float *row = x; row < x + rows * width; row += width) {
        double largest = -INFINITY;
        double sum = 0;
        for (int64_t j = 0; j < width; j++)
            largest = fmax(largest, (double)scale * row[j]);
        for (int64_t j = 0; j < width; j++)
            sum += exp((double)scale * row[j] - largest);
        for (int64_t j = 0; j < width; j++)
            row[j] = (float)((double)scale * row[j] - largest - log(sum));
    }
}

void qt_reference_cross_entropy(qt_backend *backend, const qt_cross_entropy *loss) {
    qt_reference_log_softmax(backend, loss->rows, loss->classes, 1, loss->logits);
    double other_share = loss->classes > 1 ? loss->smoothing / (double)(loss->classes - 1) : 0;
    for (int64_t r = 0; r < loss->rows; r++) {
        float *log_p = loss->logits + r * loss->classes;
        double total = 0;
        loss->losses[2 * r + 1] = -log_p[loss->targets[r]];
        for (int64_t j = 0; j < loss->classes; j++) {
            double share = j == loss->targets[r] ? 1 - (double)loss->smoothing : other_share;
            total -= share * log_p[j];
            log_p[j] = (float)(exp((double)log_p[j]) - share);
        }
        loss->losses[2 * r] = (float)total;
    }
}

void qt_reference_divergence(qt_backend *backend, int64_t rows, int64_t width, const float *log_p,
                             const float *log_q, float *out) {
    (void)backend;
    for (int64_t r = 0; r < rows; r++) {
        double sum = 0;
        for (int64_t i = r * width; i < (r + 1) * width; i++)
            sum += exp((double)log_p[i]) * ((double)log_p[i] - log_q[i]);
        out[r] = (float)sum;
    }
}

static float log_sum(const float *row, int64_t width, float scale, float largest) {
    double sum = 0;
    float squares = 0;
    for (int64_t j = 0; j < width; j++) {
        sum += exp(scale * ((double)row[j] - largest));
        squares += row[j] * row[j];
    }
    return isfinite(squares) ? (float)log(sum) : NAN;
}

void qt_reference_top_k(qt_backend *backend, const qt_top_k *top) {
    (void)backend;
    for (int64_t r = 0; r < top->rows; r++) {
        for (int64_t j = 0; j < top->width; j++)
            qt_top_k_offer(top, r, j, j);
        if (top->log_sums)
            top->log_sums[r] =
                log_sum(top->x + r * top->width, top->width, top->scale, top->values[r * top->k]);
    }
}

void qt_reference_sequence_loss(qt_backend *backend, const qt_sequence_loss *loss) {
    (void)backend;
    for (int64_t s = 0; s < loss->sequences; s++)
        qt_add_sequence_loss(loss, s);
}
