// How to train. The names are fairseq-train's.
#pragma once

#include "train/evaluate.h"
#include "train/noise.h"
#include "train/optimizer.h"
#include "train/schedule.h"

typedef enum qt_metric { QT_METRIC_LOSS, QT_METRIC_NLL_LOSS, QT_METRIC_PERPLEXITY, QT_METRIC_BLEU } qt_metric;

// An interval or a limit of 0 is none.
typedef struct qt_validation_options {
    const char *subset;
    bool disabled;
    int64_t interval_epochs, interval_updates, after_updates;
    bool bleu;
    qt_bleu_options bleu_options;
    qt_metric metric; // BLEU is maximised, the others minimised
    int64_t patience; // validations without a new best, after which training stops
} qt_validation_options;

typedef enum qt_train_event_kind { QT_EVENT_UPDATE, QT_EVENT_VALID, QT_EVENT_DONE } qt_train_event_kind;

// Losses are in bits per target token: since the last such event, on the validation split, or the latest
// known. What does not apply is NaN.
typedef struct qt_train_event {
    qt_train_event_kind kind;
    int64_t update, epoch;
    int64_t tokens; // that the losses cover
    double loss, nll_loss, bleu;
    double tokens_per_second, rate, gradient_norm;
    bool best;          // valid
    const char *reason; // done
} qt_train_event;

typedef struct qt_train_options {
    uint64_t seed;
    const char *train_subset;
    qt_optimizer_options optimizer;
    qt_schedule schedule;
    qt_noise_options noise;
    double label_smoothing; // below 0: the model's own
    double clip_norm;
    bool sentence_average;
    int64_t update_frequency;
    int64_t max_epoch, max_update, log_interval;
    double stop_min_lr, stop_time_hours;
    qt_validation_options validation;

    const qt_reporter *reporter;
    qt_status (*on_event)(void *user, const qt_train_event *event, qt_error *err); // or NULL
    void *user;
} qt_train_options;

qt_train_options qt_train_defaults(void);
