// A pretrained model's settings for generation. As in transformers they are those of generation_config.json,
// or without that file those of config.json, and never a mixture.
#pragma once

#include "model/decoding/search.h"

// `*settings` is a new reference, and `*file` names where they lie.
qt_status qt_generation_settings(const qt_state_dict *dict, json_t **settings, const char **file,
                                 qt_error *err);

// The setting `name` as a token. The model can neither read nor write an id beyond its vocabulary, where a
// family's default may well lie, so that gives QT_NO_ID.
qt_status qt_generation_id(const json_t *value, const char *name, const qt_model *model, int32_t *id,
                           qt_error *err);

// What a translator's decoder is fed before a target: config.json's decoder_start_token_id.
qt_status qt_decoder_start(const qt_model *model, int32_t *id, qt_error *err);

// The ends that eos_token_id lists, and no other special id.
qt_status qt_generation_ends(const json_t *settings, const qt_model *model, qt_special_ids *special,
                             qt_error *err);
