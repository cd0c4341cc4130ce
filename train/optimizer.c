#include "train/optimizer.h"

#include "model/engine/pool.h"

#include <math.h>

qt_status qt_optimizer_start(qt_optimizer *optimizer, const qt_optimizer_options *options,
                             qt_weights *weights, qt_error *err) {
    *optimizer = (qt_optimizer){.options = *options};
    bool adam = options->kind == QT_OPTIMIZER_ADAM;
    if (adam || options->momentum > 0)
        QT_TRY(QT_NEW_ON(weights->backend, &weights->arena, optimizer->first, weights->count, err));
    if (options->kind != QT_OPTIMIZER_SGD)
        QT_TRY(QT_NEW_ON(weights->backend, &weights->arena, optimizer->second, weights->count, err));
    return QT_OK;
}

void qt_optimizer_begin_averaging(qt_optimizer *optimizer, qt_weights *weights) {
    QT_RUN(weights->backend, copy, optimizer->second, weights->master,
           (size_t)weights->count * sizeof(float));
    optimizer->averaged = 1;
}

void qt_optimizer_show_average(qt_optimizer *optimizer, qt_weights *weights, bool shows) {
    if (!optimizer->averaged || shows == optimizer->shows_average)
        return;
    float *hidden = weights->master;
    weights->master = optimizer->second;
    optimizer->second = hidden;
    optimizer->shows_average = shows;
}

// The difference goes through the gradient, which is zero between updates: a mean that is scaled by
// 1 - 1 / n would stop moving in a long run.
static void add_to_average(qt_optimizer *optimizer, const qt_weights *weights) {
    QT_RUN(weights->backend, add_scaled, weights->count, 1, weights->master, weights->gradient);
    QT_RUN(weights->backend, add_scaled, weights->count, -1, optimizer->second, weights->gradient);
    QT_RUN(weights->backend, add_scaled, weights->count, 1 / (float)++optimizer->averaged, weights->gradient,
           optimizer->second);
    QT_RUN(weights->backend, zero, weights->gradient, (size_t)weights->count * sizeof(float));
}

void qt_optimizer_step(qt_optimizer *optimizer, qt_weights *weights, double rate, double gradient_scale) {
    const qt_optimizer_options *options = &optimizer->options;
    double steps = (double)++optimizer->steps;
    qt_update update = {weights->count,   weights->master,   weights->gradient,
                        optimizer->first, optimizer->second, .gradient_scale = (float)gradient_scale};
    if (options->kind != QT_OPTIMIZER_ADAM) {
        update.step = (float)rate;
        update.decay = (float)options->weight_decay;
        update.beta1 = (float)options->momentum;
        QT_RUN(weights->backend, sgd, &update);
        if (optimizer->averaged)
            add_to_average(optimizer, weights);
        return;
    }
    double beta1 = fmax(0, options->betas[0] - optimizer->momentum_dip);
    double debias = sqrt(1 - pow(options->betas[1], steps));
    update.step = (float)(rate * debias / (1 - pow(beta1, steps)));
    update.decay = (float)(rate * options->weight_decay);
    update.beta1 = (float)beta1;
    update.beta2 = (float)options->betas[1];
    update.epsilon = (float)(options->epsilon * (options->debiases_epsilon ? debias : 1));
    QT_RUN(weights->backend, adam, &update);
}

const char *qt_optimizer_name(qt_optimizer_kind kind) {
    return kind == QT_OPTIMIZER_ADAM ? "adam" : kind == QT_OPTIMIZER_SGD ? "sgd" : "asgd";
}
