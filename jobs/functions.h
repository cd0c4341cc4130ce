// Which options each function of qtool.h takes. They are those of a job, or some of them.
#pragma once

#include "jobs/job.h"

typedef enum qt_function_id {
    QT_FUNCTION_OPEN,
    QT_FUNCTION_WRITE,
    QT_FUNCTION_PLAN,
    QT_FUNCTION_INSPECT,
    QT_FUNCTION_DIFF,
    QT_FUNCTION_CONVERT,
    QT_FUNCTION_QUANTIZE,
    QT_FUNCTION_COLLECT,
    QT_FUNCTION_IMATRIX,
    QT_FUNCTION_EVAL,
    QT_FUNCTION_TRAIN,
    QT_FUNCTION_LOAD_MODEL,
    QT_FUNCTION_GENERATE,
    QT_FUNCTION_PREDICT,
    QT_FUNCTIONS,
} qt_function_id;

typedef struct qt_function {
    const qt_job *job;
    qt_option_filter filter;
    const char *python_type; // the TypedDict of its keywords; or NULL
    bool is_verb;            // qtool_run takes it by its job's name
    const char *python_own;  // options that the Python function declares itself; or NULL
} qt_function;

extern const qt_function qt_functions[QT_FUNCTIONS];
