// How a pretrained model wants to be searched: transformers' defaults, then its generation_config.json (or
// without one its config.json), then the settings of its task, then the flags.
#pragma once

#include "model/decoding/search.h"
#include "text/codec.h"

enum { QT_DEFAULT_NEW_TOKENS = 20, QT_DEFAULT_REPLY_TOKENS = 256 };

typedef struct qt_generation_config {
    qt_search_options search; // its constraints live in the arena
    qt_special_ids special;
    int32_t bos;            // or QT_NO_ID
    bool has_default_limit; // nobody has said how many tokens
} qt_generation_config;

typedef struct qt_generation_request {
    qt_search_options search; // from the flags...
    qt_search_flags given;    // ...of which these count
    const json_t *task;       // as in qt_model_task
    bool chat;
    const qt_reporter *reporter;
} qt_generation_request;

qt_status qt_generation_config_read(qt_generation_config *config, const qt_generation_request *options,
                                    const qt_model *model, const qt_codec *codec, qt_arena *arena,
                                    qt_error *err);
