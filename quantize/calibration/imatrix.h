// llama.cpp's importance matrices (convert/gguf/imatrix.h), as statistics to calibrate by and as a result.
#pragma once

#include "quantize/calibration/collected.h"
#include "quantize/calibration/samples.h"
#include "regexes/mixes.h"

// For collected.c, where its `file` is one. The first fails unless most of the entries are the model's.
qt_status qt_imatrix_match(qt_collected *collected, const qt_reporter *reporter, qt_error *err);
qt_layer_statistics qt_imatrix_of_layer(const qt_collected *collected, size_t tensor,
                                        const qt_encoding *encoding);

// Runs the model of `dict` on the batches, and adds an entry to `imatrix` for each matrix that multiplies.
// A stack of experts has one entry, with a count for each.
qt_status qt_imatrix_measure(const qt_state_dict *dict, const qt_llama_cpp_model *theirs,
                             const qt_batches *batches, const qt_quantizer *quantizer, qt_state_dict *imatrix,
                             qt_error *err);
