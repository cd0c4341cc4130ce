// Checkpoints that stack a layer's experts: GGUF files, and the state dicts of transformers 5, which also
// join gate and up. qtool runs, trains and calibrates one tensor for each matrix (families/experts.h).
#pragma once

#include "base/reporter.h"
#include "ckpt/state_dict.h"

// Replaces the stacks of a model that qtool runs by their matrices, and leaves any other dict as it is. No
// bytes are read. GGUF's blocks are kept, and other codes are decoded. A GGUF file that is written gets its
// stacks back, and transformers loads either form. `reporter` may be NULL.
qt_status qt_split_experts(qt_state_dict *dict, const qt_reporter *reporter, qt_error *err);
