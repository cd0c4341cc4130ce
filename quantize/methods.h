// A way to choose codes for each encoding. tensor.c has the table.
#pragma once

#include "quantize/tensor.h"

// `values` are the tensor's, finite and in its own order.
typedef qt_status (*qt_method)(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                               const qt_encoding *encoding, const float *values, qt_error *err);

qt_status qt_quantize_pq(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                         const qt_encoding *encoding, const float *values, qt_error *err);
qt_status qt_quantize_int(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                          const qt_encoding *encoding, const float *values, qt_error *err);
qt_status qt_quantize_blocks(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                             const qt_encoding *encoding, const float *values, qt_error *err);
