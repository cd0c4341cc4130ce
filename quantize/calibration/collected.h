// Layer statistics that `qtool collect` or qtool.torch.collect has measured in PyTorch, on a model that we do
// not run. docs/python.md describes the file. An importance matrix of llama.cpp's may take its place; see
// imatrix.h.
#pragma once

#include "quantize/tensor.h"
#include "regexes/plan.h"

typedef struct qt_collected {
    qt_state_dict file;
    bool is_imatrix;
    const qt_state_dict *model;
    qt_layer_hint *hints;     // for each tensor of the model
    const char **names;       // likewise: its name in the file, which may be that of a tie; or NULL
    const float **importance; // likewise, from an importance matrix
    size_t layers, strangers; // of its layers, those that the model has and lacks
} qt_collected;

// Opens them for the model in `dict`. If `path` is NULL or names other data, `collected` stays zeroed.
qt_status qt_collected_open(qt_collected *collected, const char *path, const qt_state_dict *dict,
                            const qt_reporter *reporter, qt_error *err);
void qt_collected_release(qt_collected *collected);

// Leaves `statistics` zeroed if there are none for the tensor along the encoding's axis.
qt_status qt_collected_of_layer(const qt_collected *collected, size_t tensor, const qt_encoding *encoding,
                                qt_arena *owner, qt_layer_statistics *statistics, qt_error *err);
