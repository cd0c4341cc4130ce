// The view of an encoded weight whose scales are trained: its decoded values, times a factor for each row and
// each column. What the optimizer sees is how far each factor is from 1. Private to weights.c.
#pragma once

#include "model/engine/weights.h"

// How many numbers are trained; 0 if the encoding has no scales.
int64_t qt_scales_count(const qt_weight *weight);
// The weight's `decoded`, `buffer` and `gradient` are in place.
qt_status qt_scales_load(qt_weights *weights, qt_weight *weight, qt_error *err);
void qt_scales_view(const qt_weights *weights, qt_weight *weight);
void qt_scales_collect_gradient(const qt_weights *weights, const qt_weight *weight);
qt_status qt_scales_export(const qt_weights *weights, const qt_weight *weight, qt_state_dict *dict,
                           qt_error *err);
