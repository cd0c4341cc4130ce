#include "quantize/calibration/quality.h"

#include "quantize/calibration/footprint.h"
#include "quantize/calibration/hooked_model.h"
#include "quantize/calibration/predictions.h"
#include "quantize/fingerprint.h"
#include "quantize/pieces.h"
#include "tasks/evaluate.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

// In a batch's result, an embedder's are followed by the sum of its dense embeddings.
typedef struct sums {
    double losses[2], scored, nats, agreement, predictions;
} sums;

typedef struct contest {
    qt_hooked_model models[2]; // the dense one, and the quantized one
    const qt_batches *judges;
    sums totals;
    double *embeddings; // their sum, of `width` values
    size_t width;
    qt_arena arena;
} contest;

static void contest_release(contest *c) {
    qt_hooked_model_release(&c->models[0]);
    qt_hooked_model_release(&c->models[1]);
    qt_arena_release(&c->arena);
}

// The logits are on the host, in the tape's memory or in `copy`.
static qt_status run(qt_hooked_model *hooked, const qt_model_input *input, double *loss, double *scored,
                     qt_value *logits, qt_bytes *copy, qt_error *err) {
    const qt_model *model = &hooked->model;
    qt_tape *tape = &hooked->tape;
    qt_hooked_model_start(hooked, false, NULL, NULL);
    qt_value *features = qt_model_features(model, tape, input);
    const qt_value *losses = qt_model_loss_of_features(model, tape, input, features, 0);
    const qt_value *found = qt_model_logits(model, tape, features);
    QT_TRY(qt_hooked_model_check(hooked, err));
    const float *each = qt_on_host(tape, losses->data, 2 * losses->rows, copy);
    for (int64_t row = 0; each && row < losses->rows; row++)
        *loss += input->unlabelled ? NAN : each[2 * row + 1];
    *scored = (double)losses->rows;
    *logits = *found;
    logits->data = qt_on_host(tape, found->data, found->rows * found->width, copy);
    if (!hooked->room)
        qt_hooked_model_unload(hooked);
    return qt_hooked_model_check(hooked, err);
}

static qt_status compare_batch(void *user, int64_t batch, qt_buffer *result, qt_error *err) {
    contest *c = user;
    const qt_model_input *input = &c->judges->items[batch];
    const qt_model *model = &c->models[0].model;
    QT_AUTO(qt_bytes) first = {0};
    QT_AUTO(qt_bytes) second = {0};
    qt_value logits[2];
    sums own = {0};
    int64_t predictions = 0;
    for (int i = 0; i < 2; i++)
        QT_TRY(run(&c->models[i], input, &own.losses[i], &own.scored, &logits[i], i ? &second : &first, err));
    own.agreement = qt_logits_agreement(model, &logits[0], &logits[1]);
    own.nats = qt_logits_divergence(c->models[0].host, model, input, &logits[0], &logits[1], &predictions);
    own.predictions = (double)predictions;
    int64_t width = model->head_kind == QT_HEAD_EMBEDDING ? logits[0].width : 0;
    qt_buffer_append(result, &own, sizeof own);
    for (int64_t i = 0; i < width; i++) {
        double sum = 0;
        for (int64_t row = 0; row < logits[0].rows; row++)
            sum += logits[0].data[row * width + i];
        qt_buffer_append(result, &sum, sizeof sum);
    }
    return QT_OK;
}

static qt_status add_batch(void *user, int64_t batch, const qt_bytes *result, qt_error *err) {
    (void)batch;
    contest *c = user;
    sums *totals = &c->totals;
    const sums *own = (const void *)result->data;
    size_t stored = result->size > sizeof *own ? (result->size - sizeof *own) / sizeof(double) : 0;
    c->width = c->embeddings ? c->width : stored;
    QT_TRY(qt_check_piece(result, sizeof *own + c->width * sizeof(double), err));
    if (!c->embeddings && c->width)
        QT_TRY(QT_NEW(&c->arena, c->embeddings, c->width, err));
    for (size_t i = 0; i < c->width; i++)
        c->embeddings[i] += ((const double *)(own + 1))[i];
    *totals = (sums){{totals->losses[0] + own->losses[0], totals->losses[1] + own->losses[1]},
                     totals->scored + own->scored,
                     totals->nats + own->nats,
                     totals->agreement + own->agreement,
                     totals->predictions + own->predictions};
    return QT_OK;
}

// The embeddings have length 1, so the square of their sum is their number plus the cosines of all pairs.
static double spread_of_embeddings(const contest *c) {
    double count = c->totals.predictions;
    double square = 0;
    for (size_t i = 0; i < c->width; i++)
        square += c->embeddings[i] * c->embeddings[i];
    return c->width && count > 1 ? 1 - (square - count) / (count * (count - 1)) : 1;
}

// Of the labels, in the units of the model's output; 1 if they are all alike.
static double variance_of_numbers(const qt_batches *batches) {
    double count = 0;
    double mean = 0;
    double squares = 0;
    for (const qt_model_input *batch = batches->items; batch < batches->items + batches->count; batch++)
        for (int32_t i = 0; i < batch->target.count; i++) {
            double step = batch->numbers[i] - mean;
            mean += step / ++count;
            squares += step * (batch->numbers[i] - mean);
        }
    return squares > 0 ? squares / count : 1;
}

qt_status qt_quality_measure(qt_quality *quality, const qt_state_dict *dense, const qt_state_dict *quantized,
                             const qt_samples *samples, const qt_quantizer *quantizer, qt_spool *spool,
                             qt_error *err) {
    const qt_batches *judges = qt_judges_of(samples);
    QT_AUTO(contest) c = {.judges = judges};
    QT_TRY(qt_hooked_model_open(&c.models[0], dense, quantizer, err));
    QT_TRY(qt_hooked_model_open(&c.models[1], quantized, quantizer, err));
    const qt_model *model = &c.models[0].model;
    c.models[0].room = c.models[1].room = qt_footprint_of_runs(model, judges, 2, quantizer->memory).weights;
    char name[32]; // the spool may be of a run with other judges
    snprintf(name, sizeof name, "check/%" PRIx64, qt_judges_fingerprint(model, judges));
    qt_pieces batches = {name,
                         (int64_t)judges->count,
                         compare_batch,
                         add_batch,
                         &c,
                         quantizer->reporter,
                         "comparing with the dense model"};
    QT_TRY(qt_work_through(&batches, spool, err));
    const sums *all = &c.totals;
    bool of_numbers = model->head_kind == QT_HEAD_NUMBER;
    double variance = of_numbers ? variance_of_numbers(judges) : 1;
    double unit = all->scored * qt_loss_unit(model);
    *quality =
        (qt_quality){.predictions = (int64_t)all->predictions,
                     .held_out = samples->held_out.count > 0,
                     .divergence = (all->nats < 0 ? 0 : all->nats) / variance / M_LN2 / all->predictions,
                     .label_variance = variance,
                     .losses = {all->losses[0] / unit, all->losses[1] / unit},
                     .loss_rise = (all->losses[1] - all->losses[0]) / all->scored /
                                  (of_numbers ? 2 * variance : 1) / M_LN2,
                     .agreement = all->agreement / all->predictions,
                     .spread = spread_of_embeddings(&c),
                     .embeds = model->head_kind == QT_HEAD_EMBEDDING,
                     .predicts_tokens = model->head_kind <= QT_HEAD_MASKED_TOKEN,
                     .on_own_text = judges->is_own_text,
                     .translates = model->has_encoder};
    return QT_OK;
}
