#include "train/divergence.h"

#include "base/numbers.h"

#include <math.h>

enum { TILE_ROWS = 256 }; // whose logits are held at once

static const float *log_probabilities(const qt_model *model, qt_tape *tape, const qt_value *features,
                                      int64_t first, int64_t rows) {
    qt_value tile = {
        .rows = rows, .width = features->width, .data = features->data + first * features->width};
    const qt_value *logits = qt_model_logits(model, tape, &tile);
    if (!logits)
        return NULL;
    QT_RUN(tape->backend, log_softmax, rows, logits->width, 1, logits->data);
    return logits->data;
}

static qt_status add_batch(const qt_model *model, const qt_model *original, qt_tape *tape,
                           const qt_batch *batch, double *nats, qt_error *err) {
    qt_tape_start(tape, (qt_pass){0});
    qt_model_input input = qt_batch_input(batch);
    const qt_value *features = qt_model_features(model, tape, &input);
    const qt_value *original_features = qt_model_features(original, tape, &input);
    float *divergences = qt_tape_floats(tape, TILE_ROWS);
    QT_TRY(qt_tape_check(tape, err));
    int64_t mark = qt_tape_mark(tape);
    for (int64_t first = 0; first < batch->target_tokens; first += TILE_ROWS) {
        int64_t rows = qt_min(TILE_ROWS, batch->target_tokens - first);
        const float *log_p = log_probabilities(original, tape, original_features, first, rows);
        const float *log_q = log_probabilities(model, tape, features, first, rows);
        QT_TRY(qt_tape_check(tape, err));
        QT_RUN(tape->backend, divergence, rows, qt_model_classes(model), log_p, log_q, divergences);
        float host[TILE_ROWS];
        QT_RUN(tape->backend, download, host, divergences, (size_t)rows * sizeof *host);
        for (int64_t row = 0; row < rows; row++)
            *nats += host[row];
        qt_tape_forget(tape, mark, NULL);
    }
    return QT_OK;
}

qt_status qt_evaluate_divergence(const qt_model *model, const qt_model *original, qt_tape *tape,
                                 const qt_split *split, const qt_reporter *reporter, double *bits,
                                 qt_error *err) {
    QT_AUTO(qt_batch) batch = {0};
    double nats = 0;
    for (int64_t index = 0; index < split->plan.batches; index++) {
        QT_TRY(qt_check_stop(reporter, err));
        QT_TRY(qt_batch_fill(&batch, &split->corpus, &split->plan, index, err));
        QT_TRY(add_batch(model, original, tape, &batch, &nats, err));
        qt_report_progress(reporter, "comparing", index + 1, split->plan.batches, "batches");
    }
    *bits = nats / ((double)split->plan.tokens[QT_TARGET] * M_LN2);
    return QT_OK;
}
