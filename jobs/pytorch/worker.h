// Has the Python module run a model that qtool does not, in a process of its own. The request is its
// arguments, as NAME=VALUE, and it answers in lines of JSON. python/qtool/_worker.py is the other side.
#pragma once

#include "base/json.h"
#include "quantize/calibration/sources.h"

typedef struct qt_pytorch_request {
    const char *model;
    const char *data;       // to calibrate on; or NULL
    const char *judge;      // to compare on, which may be the same; or NULL
    const char *statistics; // where to write them; or NULL
    const char *quantized;  // to compare with the model; or NULL. With neither, it only tries the data
    int64_t tokens;         // 0 for the usual amount
    const qt_task_options *task;
    int threads;
    uint64_t seed;
    const qt_reporter *reporter;
} qt_pytorch_request;

// `*answer` is a new reference. `*is_absent` says that it failed since Python, the module, PyTorch or
// transformers is not installed.
qt_status qt_run_in_pytorch(const qt_pytorch_request *request, json_t **answer, bool *is_absent,
                            qt_error *err);

// For the whole process, in place of python3. $QTOOL_PYTHON still comes first. `folder` holds the module, or
// is NULL.
qt_status qt_choose_python(const char *interpreter, const char *folder, qt_error *err);

// Whether the checkpoint has the config from which transformers would build it.
bool qt_is_for_transformers(const qt_state_dict *dict);
