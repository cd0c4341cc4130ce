#include "train/options.h"

qt_train_options qt_train_defaults(void) {
    return (qt_train_options){
        .seed = 1,
        .train_subset = "train",
        .optimizer = {.betas = {0.9, 0.999}, .epsilon = 1e-8, .patience = 5},
        .schedule = {.lr = 5e-4,
                     .warmup_updates = -1,
                     .warmup_init_lr = -1,
                     .shrink = 0.1,
                     .power = 1,
                     .period_growth = 1,
                     .threshold = 1e-4},
        .noise = QT_NOISE_NOT_GIVEN,
        .label_smoothing = -1,
        .update_frequency = 1,
        .log_interval = 100,
        .validation = {.subset = "valid",
                       .interval_epochs = 1,
                       .bleu_options = {.search = QT_SEARCH_DEFAULTS, .tokenizer = QT_BLEU_TOKENIZE_13A}},
    };
}
