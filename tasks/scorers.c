// The scores of heads that give a row of logits for each prediction: tokens, classes and numbers.
#include "base/numbers.h"
#include "tasks/scoring.h"

#include <math.h>

enum { TILE_ROWS = 256 }; // whose logits are held at once

static qt_value *logits_of_tile(const qt_model *model, qt_tape *tape, const qt_value *features,
                                int64_t first) {
    qt_value tile = {.rows = qt_min(TILE_ROWS, features->rows - first),
                     .width = features->width,
                     .data = features->data + first * features->width};
    return qt_model_logits(model, tape, &tile);
}

// `p` has the original's logits, and `q` the model's.
typedef qt_status tile_comparer(qt_scoring *s, const qt_value *p, const qt_value *q, qt_error *err);

static qt_status compare_tiles(qt_scoring *s, tile_comparer *compare, qt_error *err) {
    qt_tape *tape = s->tape;
    const qt_value *features = qt_model_features(s->model, tape, &s->batch.input);
    const qt_value *original_features = qt_model_features(s->original, tape, &s->batch.input);
    QT_TRY(qt_tape_check(tape, err));
    int64_t mark = qt_tape_mark(tape);
    for (int64_t first = 0; first < s->batch.predictions; first += TILE_ROWS) {
        const qt_value *p = logits_of_tile(s->original, tape, original_features, first);
        const qt_value *q = logits_of_tile(s->model, tape, features, first);
        QT_TRY(qt_tape_check(tape, err));
        QT_TRY(compare(s, p, q, err));
        qt_tape_forget(tape, mark, NULL);
    }
    return QT_OK;
}

// In bits.
static qt_status entropy_of(const qt_packed_ids *ids, double *bits, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    int64_t *counts = NULL;
    QT_TRY(QT_NEW(&scratch, counts, ids->limit, err));
    for (int64_t i = 0; i < ids->count; i++)
        counts[qt_packed_id(ids, i)]++;
    *bits = 0;
    for (int64_t id = 0; id < ids->limit; id++) {
        double share = (double)counts[id] / (double)ids->count;
        *bits -= share > 0 ? share * log2(share) : 0;
    }
    return QT_OK;
}

// ---- Tokens and classes

static qt_status add_next_tokens(qt_scoring *s, qt_error *err) {
    return qt_add_losses(s, qt_model_loss(s->model, s->tape, &s->batch.input, s->smoothing), err);
}

static void add_choice(qt_scoring *s, const float *logits, int64_t classes, int64_t row) {
    int32_t label = s->batch.input.labels[row];
    int64_t best = 0;
    for (int64_t i = 1; i < classes; i++)
        best = logits[i] > logits[best] ? i : best;
    if (s->choices)
        s->choices[s->predictions + row] = (int32_t)best;
    if (best == label)
        s->correct++;
    if (best == 1 && label == 1)
        s->both_positive++;
}

static qt_status add_choices(qt_scoring *s, qt_error *err) {
    const qt_model_input *input = &s->batch.input;
    qt_tape *tape = s->tape;
    int64_t classes = qt_model_classes(s->model);
    qt_value *features = qt_model_features(s->model, tape, input);
    QT_TRY(qt_add_losses(s, qt_model_loss_of_features(s->model, tape, input, features, s->smoothing), err));
    float *host = qt_tape_host(tape, (size_t)classes * sizeof *host);
    int64_t mark = qt_tape_mark(tape);
    for (int64_t first = 0; first < s->batch.predictions; first += TILE_ROWS) {
        const qt_value *logits = logits_of_tile(s->model, tape, features, first);
        QT_TRY(qt_tape_check(tape, err));
        for (int64_t row = 0; row < logits->rows; row++) {
            QT_RUN(tape->backend, download, host, logits->data + row * classes,
                   (size_t)classes * sizeof *host);
            add_choice(s, host, classes, first + row);
        }
        qt_tape_forget(tape, mark, NULL);
    }
    return QT_OK;
}

// F1 is that of the second class. Of two classes, each wrong choice is a false positive or a false negative.
static qt_status finish_choices(qt_scoring *s, qt_scores *scores, qt_error *err) {
    (void)err;
    scores->of[QT_METRIC_ACCURACY] = 100 * (double)s->correct / (double)s->predictions;
    if (qt_model_has_metric(s->model, QT_METRIC_F1))
        scores->of[QT_METRIC_F1] = 200 * (double)s->both_positive /
                                   (double)qt_max(1, 2 * s->both_positive + s->predictions - s->correct);
    return QT_OK;
}

static qt_status compare_tile_of_choices(qt_scoring *s, const qt_value *p, const qt_value *q, qt_error *err) {
    float *divergences = qt_tape_floats(s->tape, p->rows);
    QT_TRY(qt_tape_check(s->tape, err));
    qt_backend *backend = s->tape->backend;
    QT_RUN(backend, log_softmax, p->rows, p->width, 1, p->data);
    QT_RUN(backend, log_softmax, q->rows, q->width, 1, q->data);
    QT_RUN(backend, divergence, p->rows, p->width, p->data, q->data, divergences);
    float host[TILE_ROWS];
    QT_RUN(backend, download, host, divergences, (size_t)p->rows * sizeof *host);
    for (int64_t row = 0; row < p->rows; row++)
        s->divergence += host[row];
    return QT_OK;
}

static qt_status compare_choices(qt_scoring *s, qt_error *err) {
    return compare_tiles(s, compare_tile_of_choices, err);
}

const qt_scorer qt_next_token_scorer = {add_next_tokens, NULL, compare_choices, .smooths = true};
const qt_scorer qt_choice_scorer = {add_choices, finish_choices, compare_choices, .smooths = true};

qt_status qt_entropy_of_tokens(const qt_split *split, double *loss, qt_error *err) {
    return entropy_of(&split->examples.sides[QT_TARGET].ids, loss, err);
}

qt_status qt_entropy_of_labels(const qt_split *split, double *loss, qt_error *err) {
    qt_packed_ids labels = {0};
    const int32_t *first = &qt_example_targets(&split->examples)->label;
    qt_status status = qt_pack_ids(&labels, first, (size_t)split->samples, err);
    if (status == QT_OK)
        status = entropy_of(&labels, loss, err);
    qt_buffer_release(&labels.bytes);
    return status;
}

// ---- Numbers

static qt_status add_numbers(qt_scoring *s, qt_error *err) {
    float *outputs = NULL;
    qt_value *features = qt_model_features(s->model, s->tape, &s->batch.input);
    QT_TRY(qt_download_value(s->tape, qt_model_logits(s->model, s->tape, features), &outputs, err));
    for (int64_t i = 0; i < s->batch.predictions; i++) {
        double predicted = outputs[i];
        double actual = s->batch.input.numbers[i];
        double step = predicted - s->predicted.mean;
        qt_moments_add(&s->predicted, predicted);
        qt_moments_add(&s->actual, actual);
        s->products += step * (actual - s->actual.mean);
        s->loss = s->nll_loss += (predicted - actual) * (predicted - actual);
    }
    return QT_OK;
}

static qt_status finish_numbers(qt_scoring *s, qt_scores *scores, qt_error *err) {
    (void)err;
    double spread = sqrt(s->predicted.squares * s->actual.squares);
    scores->of[QT_METRIC_MSE] = scores->of[QT_METRIC_LOSS];
    scores->of[QT_METRIC_PEARSON] = spread > 0 ? s->products / spread : 0;
    return QT_OK;
}

// Each number counts as the mean of a normal distribution of variance 1.
static qt_status compare_tile_of_numbers(qt_scoring *s, const qt_value *p, const qt_value *q, qt_error *err) {
    (void)err;
    float means[2][TILE_ROWS];
    QT_RUN(s->tape->backend, download, means[0], p->data, (size_t)p->rows * sizeof(float));
    QT_RUN(s->tape->backend, download, means[1], q->data, (size_t)p->rows * sizeof(float));
    for (int64_t row = 0; row < p->rows; row++)
        s->divergence += pow(means[0][row] - means[1][row], 2) / 2;
    return QT_OK;
}

static qt_status compare_numbers(qt_scoring *s, qt_error *err) {
    return compare_tiles(s, compare_tile_of_numbers, err);
}

const qt_scorer qt_number_scorer = {add_numbers, finish_numbers, compare_numbers, .smooths = false};

qt_status qt_variance_of_numbers(const qt_split *split, double *loss, qt_error *err) {
    (void)err;
    const qt_examples *examples = &split->examples;
    qt_moments moments = {0};
    for (int64_t i = 0; i < split->samples; i++)
        qt_moments_add(&moments, qt_example_targets(examples)[i].number);
    *loss = qt_variance(&moments) * examples->number_scale * examples->number_scale;
    return QT_OK;
}
