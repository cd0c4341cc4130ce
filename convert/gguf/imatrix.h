// llama.cpp's importance matrices: the mean square of each input of each weight. One is a GGUF file with the
// tensors NAME.in_sum2 [matrices, inputs] and NAME.counts [matrices], where a stack of experts has several
// matrices. The older imatrix.dat is read into the same tensors.
#pragma once

#include "convert/formats.h"

#define QT_IMATRIX_SUMS ".in_sum2"

bool qt_old_imatrix_detect(const qt_mapped_file *file);
qt_status qt_old_imatrix_read(qt_state_dict *dict, const qt_mapped_file *file, const qt_open_options *options,
                              qt_error *err);

bool qt_is_imatrix(const qt_state_dict *dict);
// `means` gets as many values as the weight's sums have; all 1 if no token reached it. Those of an expert
// that few tokens reached, or none, are drawn towards the means of its whole stack.
qt_status qt_imatrix_means(const qt_state_dict *dict, const char *weight, float *means, qt_error *err);

// These two make a dict that the GGUF writer turns into such a file. `sums` are F32.
qt_status qt_imatrix_add(qt_state_dict *dict, const char *weight, qt_source sums, const int64_t *counts,
                         int64_t matrices, qt_error *err);
qt_status qt_imatrix_describe(qt_state_dict *dict, const char *data, int64_t chunks, int64_t chunk_tokens,
                              qt_error *err);
