// Finds the values that would spoil a quantized checkpoint, before any time is spent on it.
#pragma once

#include "regexes/plan.h"

// QT_ERR_NUMERIC, naming the tensor, for a NaN, an infinity or a value that its planned dtype cannot hold.
// Tensors that a `keep` rule names are exempt, since masks hold infinities on purpose.
qt_status qt_check_values(const qt_state_dict *dict, const qt_plan *plan, const qt_reporter *reporter,
                          qt_error *err);
