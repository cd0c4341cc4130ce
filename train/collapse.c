#include "train/collapse.h"

#include <math.h>

// A healthy run passes through this loss too, so only one that stays there is called out.
enum { WINDOW_UPDATES = 25, STALLED_WINDOWS = 4 };
static const double near_frequency = 0.9; // position alone, as of the final full stop, gains a little
static const double real_gain = 0.97;

qt_status qt_collapse_watch_start(qt_collapse_watch *watch, const qt_split *split, qt_error *err) {
    *watch = (qt_collapse_watch){.task = split->task->kind, .last_gain_at = INFINITY};
    return split->source->blind_loss(split, &watch->blind_loss, err);
}

static void warn(const qt_collapse_watch *watch, double loss, const qt_reporter *reporter) {
    bool of_numbers = watch->task == QT_TASK_REGRESSION;
    bool of_classes = watch->task == QT_TASK_CLASSIFICATION;
    qt_report(
        reporter, QT_LEVEL_WARNING,
        "the loss has stayed at %.2f%s for %d updates, and guessing %s alone gives %.2f: the model is not "
        "learning from its input; check --lr and --warmup-updates, lower the noise, and check that the %s",
        loss, of_numbers ? "" : " bits", WINDOW_UPDATES * STALLED_WINDOWS,
        of_numbers   ? "the mean"
        : of_classes ? "by the labels' frequency"
                     : "by word frequency",
        watch->blind_loss,
        of_numbers || of_classes ? "labels belong to the texts" : "lines of the data match");
}

void qt_collapse_watch_observe(qt_collapse_watch *watch, double loss_sum, int64_t predictions,
                               const qt_reporter *reporter) {
    watch->window_loss += loss_sum;
    watch->window_predictions += predictions;
    if (watch->blind_loss <= 0 || ++watch->window_updates < WINDOW_UPDATES)
        return;
    double loss = watch->window_loss / (double)watch->window_predictions;
    watch->window_loss = 0;
    watch->window_predictions = watch->window_updates = 0;
    if (loss < near_frequency * watch->blind_loss || loss < real_gain * watch->last_gain_at) {
        watch->last_gain_at = loss;
        watch->stalled_windows = 0;
    } else if (++watch->stalled_windows >= STALLED_WINDOWS && !watch->warned) {
        watch->warned = true;
        warn(watch, loss, reporter);
    }
}
