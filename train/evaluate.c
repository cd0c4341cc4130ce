#include "train/evaluate.h"

#include <math.h>

qt_status qt_evaluate_loss(const qt_model *model, qt_tape *tape, const qt_split *split, float smoothing,
                           const qt_reporter *reporter, qt_loss_scores *scores, qt_error *err) {
    QT_AUTO(qt_batch) batch = {0};
    *scores = (qt_loss_scores){0};
    for (int64_t index = 0; index < split->plan.batches; index++) {
        QT_TRY(qt_check_stop(reporter, err));
        QT_TRY(qt_batch_fill(&batch, &split->corpus, &split->plan, index, err));
        qt_tape_start(tape, (qt_pass){0});
        qt_model_input input = qt_batch_input(&batch);
        const qt_value *losses = qt_model_loss(model, tape, &input, smoothing);
        size_t bytes = (size_t)batch.target_tokens * 2 * sizeof(float);
        float *host = qt_tape_host(tape, bytes);
        QT_TRY(qt_tape_check(tape, err));
        QT_RUN(tape->backend, download, host, losses->data, bytes);
        for (int64_t token = 0; token < batch.target_tokens; token++) {
            scores->loss += host[2 * token];
            scores->nll_loss += host[2 * token + 1];
        }
        scores->tokens += batch.target_tokens;
        qt_report_progress(reporter, "scoring", index + 1, split->plan.batches, "batches");
    }
    scores->loss /= (double)scores->tokens * M_LN2;
    scores->nll_loss /= (double)scores->tokens * M_LN2;
    return QT_OK;
}
