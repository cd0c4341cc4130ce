#include "train/optimizer.h"

#include "model/engine/pool.h"

#include <math.h>

qt_status qt_optimizer_start(qt_optimizer *optimizer, const qt_optimizer_options *options,
                             qt_weights *weights, qt_error *err) {
    *optimizer = (qt_optimizer){.options = *options};
    bool adam = options->kind == QT_OPTIMIZER_ADAM;
    if (adam || options->momentum > 0)
        QT_TRY(QT_NEW_ON(weights->backend, &weights->arena, optimizer->first, weights->count, err));
    if (adam)
        QT_TRY(QT_NEW_ON(weights->backend, &weights->arena, optimizer->second, weights->count, err));
    return QT_OK;
}

void qt_optimizer_step(qt_optimizer *optimizer, qt_weights *weights, double rate, double gradient_scale) {
    const qt_optimizer_options *options = &optimizer->options;
    double steps = (double)++optimizer->steps;
    qt_update update = {weights->count,   weights->master,   weights->gradient,
                        optimizer->first, optimizer->second, .gradient_scale = (float)gradient_scale};
    if (options->kind == QT_OPTIMIZER_SGD) {
        update.step = (float)rate;
        update.decay = (float)options->weight_decay;
        update.beta1 = (float)options->momentum;
        QT_RUN(weights->backend, sgd, &update);
        return;
    }
    update.step =
        (float)(rate * sqrt(1 - pow(options->betas[1], steps)) / (1 - pow(options->betas[0], steps)));
    update.decay = (float)(rate * options->weight_decay);
    update.beta1 = (float)options->betas[0];
    update.beta2 = (float)options->betas[1];
    update.epsilon = (float)options->epsilon;
    QT_RUN(weights->backend, adam, &update);
}

const char *qt_optimizer_name(qt_optimizer_kind kind) {
    return kind == QT_OPTIMIZER_ADAM ? "adam" : "sgd";
}
