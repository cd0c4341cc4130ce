// Feed-forward layers, and sparse mixtures of them (Shazeer et al., 2017). A router gives each token a few
// experts and a weight for each, and the result is the weighted sum of what those experts compute.
#pragma once

#include "model/engine/routing.h"

// dropout(activation(gate(x)) up(x)), or dropout(activation(up(x))) if the gate has no weight.
qt_value *qt_expand(qt_tape *tape, const qt_linear *gate, const qt_linear *up, qt_activation_kind activation,
                    float dropout, qt_value *x);

typedef struct qt_expert {
    qt_linear gate, up, down;
} qt_expert;

typedef struct qt_experts {
    qt_linear router;
    int64_t count, chosen;
    bool normalises; // as in qt_choose_experts
    float jitter;    // with dropout on, each input is multiplied by a random number within this of 1
    qt_activation_kind activation;
    qt_expert *each;
} qt_experts;

// An expert that no token chooses is not read.
qt_value *qt_experts_forward(qt_tape *tape, const qt_experts *experts, qt_value *x);
