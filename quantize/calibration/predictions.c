#include "quantize/calibration/predictions.h"

#include "base/random.h"
#include "base/threads.h"
#include "tasks/scores.h"

#include <math.h>

// Logit i is at first + i * stride.
typedef struct prediction {
    int64_t first, count, stride;
} prediction;

static int64_t prediction_count(const qt_model *model, const qt_model_input *input, const qt_value *logits) {
    return model->head_kind == QT_HEAD_SPAN ? input->target.count * logits->width : logits->rows;
}

static prediction prediction_at(const qt_model *model, const qt_model_input *input, const qt_value *logits,
                                int64_t index) {
    int64_t width = logits->width;
    if (model->head_kind != QT_HEAD_SPAN)
        return (prediction){index * width, width, 1};
    const int32_t *offsets = input->target.offsets + index / width;
    return (prediction){offsets[0] * width + index % width, offsets[1] - offsets[0], width};
}

static void take_log_softmax(qt_backend *host, const qt_model *model, const qt_model_input *input,
                             qt_value *logits) {
    if (model->head_kind != QT_HEAD_SPAN) {
        QT_RUN(host, log_softmax, logits->rows, logits->width, 1, logits->data);
        return;
    }
    for (int64_t index = 0; index < prediction_count(model, input, logits); index++) {
        prediction p = prediction_at(model, input, logits, index);
        float *x = logits->data + p.first;
        double largest = -INFINITY;
        double sum = 0;
        for (int64_t i = 0; i < p.count; i++)
            largest = fmax(largest, x[i * p.stride]);
        for (int64_t i = 0; i < p.count; i++)
            sum += exp(x[i * p.stride] - largest);
        for (int64_t i = 0; i < p.count; i++)
            x[i * p.stride] -= (float)(largest + log(sum));
    }
}

static float random_sign(uint64_t key, int64_t index) {
    return qt_random_bits(key, (uint32_t)index) & 1 ? 1.0F : -1.0F;
}

// With random signs s, the gradient s √p - p (s . √p) has the covariance diag(p) - p p^T. Unlike the gradient
// of a sampled label, it has no rare huge values.
static void probe(float *x, prediction p, uint64_t key) {
    const float least_log = -40; // keeps denormal numbers out of the backward pass
    double sum = 0;
    for (int64_t i = 0; i < p.count; i++) {
        x[i * p.stride] = random_sign(key, i) * expf(fmaxf(x[i * p.stride], least_log) / 2);
        sum += x[i * p.stride];
    }
    for (int64_t i = 0; i < p.count; i++)
        x[i * p.stride] -= x[i * p.stride] * x[i * p.stride] * (float)sum;
}

typedef struct probing {
    const qt_model *model;
    const qt_model_input *input;
    qt_value *logits;
    uint64_t key;
} probing;

static void probe_prediction(void *context, int64_t index, int thread) {
    (void)thread;
    const probing *all = context;
    prediction p = prediction_at(all->model, all->input, all->logits, index);
    probe(all->logits->data + p.first, p, qt_random_key(all->key, (uint64_t)index));
}

static bool is_gaussian(const qt_model *model) {
    return model->head_kind == QT_HEAD_NUMBER || model->head_kind == QT_HEAD_EMBEDDING;
}

int64_t qt_probe_logits(qt_backend *host, const qt_model *model, const qt_model_input *input,
                        qt_value *logits, uint64_t key) {
    int64_t count = prediction_count(model, input, logits);
    if (is_gaussian(model) || model->head_kind == QT_HEAD_LABELS) {
        for (int64_t i = 0; i < logits->rows * logits->width; i++) {
            // A label's deviation is sqrt(p (1 - p)).
            float deviation = is_gaussian(model) ? 1 : 0.5F / coshf(fminf(fabsf(logits->data[i]), 40) / 2);
            logits->data[i] = random_sign(key, i) * deviation;
        }
        return count;
    }
    take_log_softmax(host, model, input, logits);
    qt_parallel(host->threads, count, probe_prediction, &(probing){model, input, logits, key});
    return count;
}

double qt_logits_divergence(qt_backend *host, const qt_model *model, const qt_model_input *input,
                            qt_value *dense, qt_value *other, int64_t *predictions) {
    *predictions = prediction_count(model, input, dense);
    bool is_number = is_gaussian(model);
    bool are_labels = model->head_kind == QT_HEAD_LABELS;
    if (!is_number && !are_labels) {
        take_log_softmax(host, model, input, dense);
        take_log_softmax(host, model, input, other);
    }
    double sum = 0;
    for (int64_t i = 0; i < dense->rows * dense->width; i++) {
        float difference = dense->data[i] - other->data[i];
        sum += are_labels ? qt_divergence_of_label(dense->data[i], other->data[i])
                          : difference * (is_number ? difference / 2 : expf(dense->data[i]));
    }
    return sum;
}

static double agreement_of_row(qt_head_kind head, const float *a, const float *b, int64_t width) {
    double cosine = 0;
    bool same_signs = true;
    int64_t best[2] = {0};
    for (int64_t i = 0; i < width; i++) {
        cosine += (double)a[i] * b[i];
        same_signs &= (a[i] > 0) == (b[i] > 0);
        best[0] = a[i] > a[best[0]] ? i : best[0];
        best[1] = b[i] > b[best[1]] ? i : best[1];
    }
    if (head == QT_HEAD_EMBEDDING)
        return cosine;
    return head == QT_HEAD_LABELS ? same_signs : best[0] == best[1];
}

double qt_logits_agreement(const qt_model *model, const qt_value *dense, const qt_value *other) {
    qt_head_kind head = model->head_kind;
    if (head != QT_HEAD_EMBEDDING && head != QT_HEAD_LABELS && head != QT_HEAD_TAGS)
        return NAN;
    double sum = 0;
    for (int64_t at = 0; at < dense->rows * dense->width; at += dense->width)
        sum += agreement_of_row(head, dense->data + at, other->data + at, dense->width);
    return sum;
}
