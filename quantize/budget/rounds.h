#pragma once

#include "regexes/plan.h"

// Spreads a plan's budgeted tensors over stages, so that those still dense can learn to make up for the
// others. The largest go first, and each round takes half of the weights that are left. With more than one
// round, a stage that quantizes nothing comes before them, in which all weights settle. 0 rounds leaves the
// choice open.
qt_status qt_spread_over_rounds(qt_plan *plan, const qt_state_dict *dict, int rounds, qt_error *err);
