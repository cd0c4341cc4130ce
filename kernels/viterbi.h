// The search for a ring's windows, around the one step that each table does in its own way.
//
// Costs run from the last weight to the first, so that a step takes its minimum over the window's highest
// bits, which lie in different vectors. No choice is stored: the way forward recomputes its own few.
#pragma once

#include "kernels/kernels.h"

// With kept = QT_VITERBI_WINDOWS >> fresh_bits, for each r below `kept`:
//   costs[r] = the least, over w = r + j kept, of (target - values[w])^2 + later[w >> next_fresh_bits]
// `later` can be read for 16 floats past its end.
typedef void qt_viterbi_step(float target, const float *values, int fresh_bits, const float *later,
                             int next_fresh_bits, float *costs);

void qt_viterbi_search(qt_backend *backend, const qt_viterbi *search, qt_viterbi_step *step);
