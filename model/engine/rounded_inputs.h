// Schemes such as W8A8 and NVFP4 have the runtime round a layer's inputs too. qtool rounds them alike, so
// that it scores what will be served. Gradients pass straight through.
#pragma once

#include "ckpt/encodings/int_parameters.h"
#include "model/engine/tape.h"
#include "model/engine/weights.h"

// The level to which the largest input is scaled.
float qt_input_top(const qt_input_rounding *inputs);

bool qt_rounds_inputs(const qt_weight *weight);

// A buffer of the tape, or x's own data if the weight asks for no rounding or the tape has failed.
const float *qt_rounded_inputs(qt_tape *tape, const qt_weight *weight, const qt_value *x);
