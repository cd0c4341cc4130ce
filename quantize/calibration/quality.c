#include "quantize/calibration/quality.h"

#include "quantize/calibration/hooked_model.h"
#include "quantize/calibration/predictions.h"
#include "tasks/evaluate.h"

#include <math.h>

typedef struct contender {
    qt_hooked_model hooked;
    double loss, scored;
    qt_value *logits;
} contender;

static void contender_release(contender *c) {
    qt_hooked_model_release(&c->hooked);
}

static qt_status run(contender *c, const qt_model_input *input, qt_error *err) {
    const qt_model *model = &c->hooked.model;
    qt_tape *tape = &c->hooked.tape;
    qt_hooked_model_start(&c->hooked, false, NULL, NULL);
    qt_value *features = qt_model_features(model, tape, input);
    const qt_value *losses = qt_model_loss_of_features(model, tape, input, features, 0);
    c->logits = qt_model_logits(model, tape, features);
    QT_TRY(qt_hooked_model_check(&c->hooked, err));
    for (int64_t row = 0; row < losses->rows; row++)
        c->loss += input->unlabelled ? NAN : losses->data[2 * row + 1];
    c->scored += (double)losses->rows;
    return QT_OK;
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
                             const qt_samples *samples, qt_backend *backend, const qt_reporter *reporter,
                             qt_error *err) {
    QT_AUTO(contender) before = {0};
    QT_AUTO(contender) after = {0};
    QT_TRY(qt_hooked_model_open(&before.hooked, dense, backend, err));
    QT_TRY(qt_hooked_model_open(&after.hooked, quantized, backend, err));
    const qt_model *model = &before.hooked.model;
    *quality = (qt_quality){.held_out = samples->held_out.count > 0,
                            .predicts_tokens = model->head_kind <= QT_HEAD_MASKED_TOKEN};
    const qt_batches *judges = qt_judges_of(samples);
    const qt_model_input *batches = judges->items;
    size_t count = judges->count;
    quality->on_own_text = judges->is_own_text;
    quality->translates = model->has_encoder;
    double nats = 0;
    for (size_t batch = 0; batch < count; batch++) {
        int64_t predictions = 0;
        QT_TRY(qt_check_stop(reporter, err));
        QT_TRY(run(&before, &batches[batch], err));
        QT_TRY(run(&after, &batches[batch], err));
        quality->agreement += qt_logits_agreement(model, before.logits, after.logits);
        nats += qt_logits_divergence(model, &batches[batch], before.logits, after.logits, &predictions);
        quality->predictions += predictions;
        qt_report_progress(reporter, "comparing with the dense model", (int64_t)batch + 1, (int64_t)count,
                           "batches");
    }
    bool of_numbers = model->head_kind == QT_HEAD_NUMBER;
    double variance = of_numbers ? variance_of_numbers(judges) : 1;
    quality->agreement /= (double)quality->predictions;
    quality->embeds = model->head_kind == QT_HEAD_EMBEDDING;
    quality->label_variance = variance;
    quality->divergence = (nats < 0 ? 0 : nats) / variance / M_LN2 / (double)quality->predictions;
    quality->loss_rise = (after.loss - before.loss) / before.scored / (of_numbers ? 2 * variance : 1) / M_LN2;
    quality->losses[0] = before.loss / before.scored / qt_loss_unit(model);
    quality->losses[1] = after.loss / after.scored / qt_loss_unit(model);
    return QT_OK;
}
