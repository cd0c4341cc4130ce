// What a checkpoint does not record about its tensors, and a plan must know all the same.
#pragma once

#include "ckpt/state_dict.h"

// Whether the dict's architecture stores this weight as [inputs, outputs...].
bool qt_tensor_is_input_major(const qt_state_dict *dict, const qt_tensor *tensor);

// The causal mask [1, 1, N, N] that GPT-2 and its relatives save in each layer. It is no weight.
bool qt_tensor_is_mask(const qt_tensor *tensor);
// An encoding that holds such a mask exactly; dense if that would save nothing.
qt_encoding qt_mask_encoding(const qt_tensor *mask);
