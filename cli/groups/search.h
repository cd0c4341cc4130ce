// Options of the verbs that generate text.
#pragma once

#include "cli/verb.h"
#include "model/decoding/search.h"

// Both fill a qt_search_options that starts as QT_SEARCH_DEFAULTS.
extern const cli_option_group cli_search_group, cli_sampling_group;
// Fills a qt_detokenizer.
extern const cli_option_group cli_detokenizer_group;

// Call it after parsing: takes the seed, and refuses options that contradict each other.
qt_status cli_finish_search_options(const cli_context *context, qt_search_options *search, qt_error *err);
// For a verb that has the groups for both search and sampling.
qt_search_flags cli_given_search_flags(const cli_context *context);
