// Drawing one token.
#pragma once

#include "model/decoding/shortlist.h"

// Keeps the `top_k` likeliest, then the fewest that hold `top_p` of what is left, and draws by probability
// with `uniform` from [0, 1). A limit of 0 keeps all. Reorders the candidates, of which there is at least
// one.
qt_candidate qt_sample(qt_candidate *candidates, size_t count, int top_k, double top_p, double uniform);
