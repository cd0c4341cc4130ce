#pragma once

#include "model/engine/profile.h"

// A finished profile, as a table or as one event of JSON.
qt_status cli_print_profile(const qt_profile *profile, bool json, qt_error *err);
