#include "model/similarity_loss.h"

#include <math.h>

static const double SCALE = 20;

typedef struct similarities {
    const qt_model_input *input;
    int64_t texts, examples, width;
    const float *units;
    double *scores;  // one for each sequence
    float *losses;   // [examples, 2]
    float *gradient; // of their sum, like `units`
    double share;    // of the labels in it
} similarities;

static double score(const similarities *s, const float *a, const float *b) {
    double sum = 0;
    for (int64_t i = 0; i < s->width; i++)
        sum += (double)a[i] * b[i];
    return SCALE * sum;
}

static const float *unit(const similarities *s, int64_t sequence) {
    return s->units + sequence * s->width;
}

// `slope` is the loss's by the score of this sequence with `other`.
static void pull(const similarities *s, int64_t sequence, const float *other, double slope) {
    float factor = (float)(SCALE * slope);
    for (int64_t i = 0; i < s->width; i++)
        s->gradient[sequence * s->width + i] += factor * other[i];
}

static void pull_both(const similarities *s, int64_t a, int64_t b, double slope) {
    pull(s, a, unit(s, b), s->share * slope);
    pull(s, b, unit(s, a), s->share * slope);
}

// Scores lie within 20 of 0, so no exponential overflows.
static void order_pairs(const similarities *s) {
    const float *wanted = s->input->numbers;
    double *raised = s->scores;
    for (int64_t i = 0; i < s->examples; i++)
        raised[i] = exp(score(s, unit(s, 2 * i), unit(s, 2 * i + 1)));
    double sum = 1;
    for (int64_t i = 0; i < s->examples; i++)
        for (int64_t k = 0; k < s->examples; k++)
            sum += wanted[i] < wanted[k] ? raised[i] / raised[k] : 0;
    for (int64_t i = 0; i < s->examples; i++) {
        double slope = 0;
        for (int64_t k = 0; k < s->examples; k++) {
            slope += wanted[i] < wanted[k] ? raised[i] / raised[k] : 0;
            slope -= wanted[k] < wanted[i] ? raised[k] / raised[i] : 0;
        }
        pull_both(s, 2 * i, 2 * i + 1, (double)s->examples * slope / sum);
        s->losses[2 * i] = s->losses[2 * i + 1] = (float)log(sum);
    }
}

static void rank_documents(const similarities *s, int64_t example) {
    const int32_t *identities = s->input->labels;
    int64_t query = example * s->texts;
    int64_t own = query + 1;
    double *raised = s->scores;
    double sum = 0;
    for (int64_t other = 0; other < s->examples * s->texts; other++) {
        bool competes = other == own || (other % s->texts && identities[other] != identities[own]);
        raised[other] = competes ? exp(score(s, unit(s, query), unit(s, other))) : 0;
        sum += raised[other];
    }
    for (int64_t other = 0; other < s->examples * s->texts; other++)
        if (raised[other] > 0)
            pull_both(s, query, other, raised[other] / sum - (other == own));
    s->losses[2 * example] = s->losses[2 * example + 1] = (float)log(sum / raised[own]);
}

static void imitate(const similarities *s, const float *taught) {
    double weight = (1 - s->share) / (double)s->texts;
    for (int64_t example = 0; example < s->examples; example++) {
        double loss = s->share * s->losses[2 * example];
        for (int64_t i = example * s->texts; i < (example + 1) * s->texts; i++) {
            loss += weight * (SCALE - score(s, unit(s, i), taught + i * s->width));
            pull(s, i, taught + i * s->width, -weight);
        }
        s->losses[2 * example] = s->losses[2 * example + 1] = (float)loss;
    }
}

static const float *download(qt_tape *tape, const qt_value *x) {
    size_t bytes = (size_t)(x->rows * x->width) * sizeof(float);
    float *host = qt_tape_host(tape, bytes);
    if (host)
        QT_RUN(tape->backend, download, host, x->data, bytes);
    return host;
}

qt_value *qt_op_similarity_loss(qt_tape *tape, const qt_model_input *input, qt_value *units,
                                const qt_value *taught) {
    int64_t examples = input->target.count / input->texts;
    qt_node *node = units ? qt_tape_record(tape, sizeof *node, "loss", NULL, examples, 2) : NULL;
    if (!node)
        return NULL;
    similarities s = {input,        input->texts,          examples,
                      units->width, download(tape, units), .share = taught ? 1 - input->teaching->share : 1};
    const float *teachers = taught ? download(tape, taught) : NULL;
    s.scores = qt_tape_host(tape, (size_t)units->rows * sizeof *s.scores);
    s.losses = qt_tape_host(tape, (size_t)(2 * examples) * sizeof *s.losses);
    s.gradient = qt_tape_host(tape, (size_t)(units->rows * units->width) * sizeof *s.gradient);
    if (tape->failed)
        return NULL;
    if (!input->unlabelled && input->numbers)
        order_pairs(&s);
    for (int64_t example = 0; !input->unlabelled && !input->numbers && example < examples; example++)
        rank_documents(&s, example);
    if (teachers)
        imitate(&s, teachers);
    node->output.data = (float *)qt_tape_upload_floats(tape, s.losses, 2 * examples);
    float *gradient = tape->pass.gradients
                          ? (float *)qt_tape_upload_floats(tape, s.gradient, units->rows * units->width)
                          : NULL;
    if (tape->failed)
        return NULL;
    if (gradient)
        qt_tape_pass_gradient(tape, units, gradient);
    return qt_tape_finish(tape, node);
}
