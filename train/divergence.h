// How far a model's predictions lie from another's.
#pragma once

#include "train/task.h"

// KL(original || model) in bits per target token, with both fed the split's true tokens. The models share a
// back end and their vocabularies, and both take the split's longest sample. Otherwise as train/evaluate.h.
qt_status qt_evaluate_divergence(const qt_model *model, const qt_model *original, qt_tape *tape,
                                 const qt_split *split, const qt_reporter *reporter, double *bits,
                                 qt_error *err);
