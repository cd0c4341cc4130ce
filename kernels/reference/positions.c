// Sinusoids and rotary positions.
#include "kernels/reference/reference.h"

#include <math.h>

void qt_reference_sinusoids(qt_backend *backend, const qt_sinusoids *sinusoids) {
    (void)backend;
    int64_t count = sinusoids->frequency_count;
    for (int64_t r = 0; r < sinusoids->rows; r++)
        for (int64_t i = 0; i < count; i++) {
            int64_t first = sinusoids->frequency_rows ? sinusoids->frequency_rows[r] * count : 0;
            // Rounded as in PyTorch.
            float angle = (float)sinusoids->positions[r] * sinusoids->frequencies[first + i];
            sinusoids->out[2 * r * count + i] = sinusoids->amplitude * sinf(angle);
            sinusoids->out[(2 * r + 1) * count + i] = sinusoids->amplitude * cosf(angle);
        }
}

void qt_reference_rotate(qt_backend *backend, const qt_rotation *rotation) {
    (void)backend;
    int64_t half = rotation->pairs;
    int64_t apart = rotation->interleaved ? 1 : half;
    for (int64_t head = 0; head < rotation->rows * rotation->heads; head++) {
        const float *angles = rotation->angles + head / rotation->heads * 2 * half;
        float *x = rotation->x + head * rotation->head_width;
        for (int64_t i = 0; i < half; i++) {
            double sine = rotation->inverse ? -angles[i] : angles[i];
            double cosine = angles[half + i];
            float *pair = x + (rotation->interleaved ? 2 * i : i);
            double first = pair[0];
            pair[0] = (float)(first * cosine - pair[apart] * sine);
            pair[apart] = (float)(pair[apart] * cosine + first * sine);
        }
    }
}
