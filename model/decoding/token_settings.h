// The settings of generation that name tokens or texts: those to ban, to force and to stop at.
#pragma once

#include "model/decoding/search.h"
#include "text/codec.h"

// `arena` owns the result.
qt_status qt_constraints_read(const json_t *settings, const qt_model *model, const qt_special_ids *special,
                              const qt_codec *codec, qt_arena *arena, const qt_constraints **constraints,
                              qt_error *err);
