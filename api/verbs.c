// Whole jobs, as the command runs them.
#include "api/call.h"
#include "jobs/pytorch/worker.h"

#include <stdio.h>
#include <string.h>

typedef struct command {
    const char *verb;
    const char *const *operands;
    size_t count;
    const char *output, *options;
} command;

static qt_status find_verb(const char *verb, qt_function_id *function, qt_error *err) {
    QT_REQUIRE(verb);
    QT_AUTO(qt_buffer) known = {0};
    for (*function = 0; *function < QT_FUNCTIONS; ++*function) {
        const qt_function *row = &qt_functions[*function];
        if (row->is_verb && strcmp(row->job->name, verb) == 0)
            return QT_OK;
        if (row->is_verb)
            qt_buffer_format(&known, "%s%s", known.size ? ", " : "", row->job->name);
    }
    return QT_FAIL(err, QT_ERR_USAGE, "unknown verb '%.100s'; choose among %s", verb, qt_buffer_text(&known));
}

static qt_status take_arguments(qt_request *request, const command *given, qt_error *err) {
    for (size_t i = 0; i < given->count; i++) {
        QT_REQUIRE(given->operands && given->operands[i]);
        QT_TRY(QT_PUSH(&request->arena, &request->operands, given->operands[i], err));
    }
    qt_bound_option *output = qt_find_option(&request->options, "output");
    if (given->output && !output)
        return QT_FAIL(err, QT_ERR_USAGE, "%s takes no output; pass NULL", given->verb);
    if (given->output)
        QT_TRY(qt_apply_option(&request->options, output, given->output, "the output", err));
    return qt_request_take_operands(request, err);
}

// Its results go to `call->answers`.
static qt_status run_job(qt_call *call, const command *given, qt_error *err) {
    qt_function_id function = 0;
    QT_TRY(find_verb(given->verb, &function, err));
    QT_TRY(qt_call_read_options(call, function, given->options, err));
    qt_request *request = &call->request;
    request->common.json = true;
    QT_TRY(take_arguments(request, given, err));
    return request->job->run(request, err);
}

static qt_status run_for_records(qt_call *call, const command *given, char **records, qt_error *err) {
    if (records)
        *records = NULL;
    qt_status status = run_job(call, given, err);
    if (status == QT_OK)
        return qt_call_answer(json_incref(call->answers), records, err);
    if (json_array_size(call->answers))
        qt_call_answer(json_incref(call->answers), records, &(qt_error){0});
    return status;
}

qtool_status qtool_run(const char *verb, const char *const *operands, size_t count, const char *output,
                       const char *options, char **records, qtool_report *report) {
    qt_call call;
    qt_call_begin(&call, report);
    qt_status ran =
        run_for_records(&call, &(command){verb, operands, count, output, options}, records, &call.error);
    qt_outcome outcome = call.request.outcome;
    qtool_status status = qt_call_end(&call, ran);
    if (status != QTOOL_OK || outcome == QT_DONE)
        return status;
    if (report)
        snprintf(report->message, sizeof report->message, "%s",
                 call.failures ? call.first_failure.message
                               : "the check said no; the records have the details");
    return outcome == QT_SOME_FAILED ? QTOOL_SOME_FAILED : QTOOL_CHECK_SAID_NO;
}

static qt_status quantize(qt_call *call, const char *input, const char *output, const char *options,
                          char **summary, qt_error *err) {
    if (summary)
        *summary = NULL;
    QT_TRY(run_job(call, &(command){"quantize", &input, input ? 1 : 0, output, options}, err));
    if (call->failures) {
        *err = call->first_failure;
        return err->status;
    }
    json_t *last = json_array_get(call->answers, json_array_size(call->answers) - 1);
    return qt_call_answer(json_incref(last), summary, err);
}

qtool_status qtool_quantize(const char *input, const char *output, const char *options, char **summary,
                            qtool_report *report) {
    QT_PUBLIC_CALL(report, quantize(call, input, output, options, summary, err));
}

static qt_status choose_python(const char *interpreter, const char *folder, qt_error *err) {
    QT_REQUIRE(interpreter);
    return qt_choose_python(interpreter, folder, err);
}

qtool_status qtool_choose_python(const char *interpreter, const char *folder, qtool_report *report) {
    QT_PUBLIC_CALL(report, choose_python(interpreter, folder, err));
}
