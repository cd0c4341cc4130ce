// What the functions of include/qtool.h share: the caller's report, and a request made from JSON.
#pragma once

#include "api/listener.h"
#include "base/inputs.h"
#include "ckpt/state_dict.h"
#include "jobs/functions.h"
#include "tasks/task.h"

struct qtool_checkpoint {
    qt_state_dict dict;
    // If `dict` has had its standardisation folded in: what it borrows from. Else empty.
    qt_state_dict stored;
    bool
        is_folded; // then it is written from `stored` unless it is edited, and so keeps its codes and its run
    bool is_edited;
    qt_access access; // of the files that it was read from
};

typedef struct qt_call {
    qt_listener listener;
    qt_reporter reporter;
    qt_error error;
    qt_request request; // owns the texts of its options
    json_t *answers;    // an array of what --json would print; NULL when memory ran out
    qt_inputs inputs;
    size_t failures; // of single inputs, after which the job went on
    qt_error first_failure;
    void *locale, *callers_locale;
} qt_call;

// Numbers are read and written with a point during a call, whatever the caller's locale.
void qt_call_begin(qt_call *call, qtool_report *report);
qtool_status qt_call_end(qt_call *call, qt_status status);

// The whole body of a public function. The expression may use `call` and `err`.
#define QT_PUBLIC_CALL(report, expression) \
    qt_call own;                           \
    qt_call *call = &own;                  \
    qt_error *err = &own.error;            \
    qt_call_begin(call, report);           \
    return qt_call_end(call, expression)

// Opens the call's request for the function's job, and reads its options from JSON; `text` may be NULL.
qt_status qt_call_read_options(qt_call *call, qt_function_id function, const char *text, qt_error *err);
// The same for a model that is loaded. `task` is its options, which the job's then begin as.
qt_status qt_call_read_options_over(qt_call *call, qt_function_id function, const qt_task_options *task,
                                    const char *text, qt_error *err);

#define QT_REQUIRE(argument)                                                         \
    do {                                                                             \
        if (!(argument))                                                             \
            return QT_FAIL(err, QT_ERR_USAGE, "the argument " #argument " is NULL"); \
    } while (0)

// The tensor that holds the values.
qt_status qt_find_owner(const qtool_checkpoint *checkpoint, const char *name, qt_tensor **tensor,
                        qt_error *err);

// Takes over `value`. `text` may be NULL.
qt_status qt_call_answer(json_t *value, char **text, qt_error *err);
