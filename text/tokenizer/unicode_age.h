// Hugging Face's tokenizers class characters by the tables of Unicode 8, and normalise by those of Unicode 9.
// To them a later mark or sign is a letter like any other, so it has to be one here too.
#pragma once

#include "base/error.h"

#include <utf8proc.h>

// Each is exact only for marks, punctuation, controls and characters that decompose. `version` is 8 or 9.
bool qt_is_later_than_unicode(int32_t point, int version);
utf8proc_category_t qt_category_in_unicode(int32_t point, int version);
