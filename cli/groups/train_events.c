// Showing what a training run reports.
#include "base/buffer.h"
#include "base/json.h"
#include "cli/groups/training.h"
#include "cli/output/print.h"

#include <inttypes.h>
#include <math.h>

static void describe(const qt_train_event *event, qt_buffer *line) {
    qt_buffer_format(line, "epoch %" PRId64 "  update %" PRId64 "  ", event->epoch, event->update);
    if (event->kind == QT_EVENT_DONE) {
        qt_buffer_format(line, "done: %s", event->reason);
        return;
    }
    qt_buffer_format(line, "%sloss %.3f  perplexity %.2f", event->kind == QT_EVENT_VALID ? "valid " : "",
                     event->loss, exp2(event->nll_loss));
    if (event->kind == QT_EVENT_UPDATE)
        qt_buffer_format(line, "  lr %.3g  gradient norm %.2f  %.0f tokens/s", event->rate,
                         event->gradient_norm, event->tokens_per_second);
    if (!isnan(event->bleu))
        qt_buffer_format(line, "  BLEU %.2f", event->bleu);
    if (event->best)
        qt_buffer_append_text(line, "  (best so far)");
}

static qt_status print_json(const qt_train_event *event, qt_error *err) {
    static const char *const names[] = {
        [QT_EVENT_UPDATE] = "update", [QT_EVENT_VALID] = "valid", [QT_EVENT_DONE] = "done"};
    json_auto_t *object =
        json_pack("{s:s, s:I, s:I, s:I, s:o, s:o, s:o, s:o}", "event", names[event->kind], "update",
                  (json_int_t)event->update, "epoch", (json_int_t)event->epoch, "tokens",
                  (json_int_t)event->tokens, "loss", cli_json_number(event->loss), "nll_loss",
                  cli_json_number(event->nll_loss), "perplexity", cli_json_number(exp2(event->nll_loss)),
                  "tokens_per_second", cli_json_number(event->tokens_per_second));
    if (!isnan(event->bleu))
        QT_TRY(qt_json_set(object, "bleu", cli_json_number(event->bleu), err));
    if (event->kind == QT_EVENT_UPDATE) {
        QT_TRY(qt_json_set(object, "lr", cli_json_number(event->rate), err));
        QT_TRY(qt_json_set(object, "gradient_norm", cli_json_number(event->gradient_norm), err));
    }
    if (event->kind == QT_EVENT_VALID)
        QT_TRY(qt_json_set(object, "best", json_boolean(event->best), err));
    if (event->kind == QT_EVENT_DONE)
        QT_TRY(qt_json_set(object, "reason", cli_json_string(event->reason), err));
    return cli_print_json(json_incref(object), err);
}

qt_status cli_print_train_event(void *user, const qt_train_event *event, qt_error *err) {
    const cli_context *context = user;
    if (context->common.json)
        return print_json(event, err);
    if (context->common.quiet && event->kind == QT_EVENT_UPDATE)
        return QT_OK;
    QT_AUTO(qt_buffer) line = {0};
    describe(event, &line);
    cli_print_line("%s", qt_buffer_text(&line));
    return cli_flush_stdout(err);
}

qt_status cli_report_train_event(void *user, const qt_train_event *event, qt_error *err) {
    const cli_context *context = user;
    QT_AUTO(qt_buffer) line = {0};
    describe(event, &line);
    qt_report(context->reporter, QT_LEVEL_INFO, "%s", qt_buffer_text(&line));
    return qt_buffer_check(&line, err);
}
