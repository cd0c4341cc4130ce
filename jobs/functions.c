#include "jobs/functions.h"

// These are settled when a model is loaded, and no later call can change them.
#define LOADING "threads device activation-bits select dict-dir head"
// A loaded model reads and answers in memory.
#define FOR_FILES "encoding force"

const qt_function qt_functions[QT_FUNCTIONS] = {
    [QT_FUNCTION_OPEN] = {&qt_job_convert, {.only = "select dict-dir keep-standardization"}, NULL},
    [QT_FUNCTION_WRITE] = {&qt_job_convert, {.only = "to force"}, NULL},
    [QT_FUNCTION_PLAN] = {&qt_job_quantize, {.only = "config preset"}, NULL},
    [QT_FUNCTION_INSPECT] = {&qt_job_inspect, {0}, "InspectOptions", true},
    [QT_FUNCTION_DIFF] = {&qt_job_diff, {0}, "DiffOptions", true},
    [QT_FUNCTION_CONVERT] = {&qt_job_convert, {.except = "output"}, "ConvertOptions", true, "out-dir"},
    [QT_FUNCTION_QUANTIZE] =
        {&qt_job_quantize, {.except = "output"}, "QuantizeOptions", true, "out-dir tokenizer"},
    [QT_FUNCTION_COLLECT] = {&qt_job_collect, {.except = "output"}, "CollectOptions", true, "data"},
    [QT_FUNCTION_IMATRIX] = {&qt_job_imatrix, {.except = "output"}, "ImatrixOptions", true},
    [QT_FUNCTION_EVAL] = {&qt_job_eval, {0}, "EvaluateOptions", true},
    [QT_FUNCTION_TRAIN] = {&qt_job_train, {0}, "TrainOptions", true},
    [QT_FUNCTION_LOAD_MODEL] = {&qt_job_predict, {.only = LOADING}, "ModelOptions"},
    [QT_FUNCTION_GENERATE] = {&qt_job_generate,
                              {.except = LOADING " input prompt " FOR_FILES},
                              "GenerateOptions"},
    [QT_FUNCTION_PREDICT] = {&qt_job_predict,
                             {.except = LOADING " output split " FOR_FILES},
                             "PredictOptions"},
};
