// How `generate` gets from a line to the ids that a search starts from, and from its output back to text.
#pragma once

#include "jobs/generate.h"
#include "model/decoding/generation_config.h"
#include "text/chat/chat.h"
#include "text/codec.h"

typedef struct qt_prompter {
    const qt_generate_options *options;
    const qt_model *model;
    const char *input_name;
    qt_codec codec;
    qt_line_encoder encoder;
    qt_detokenizer detokenizer;
    qt_generation_config config; // from the flags alone, unless the model is pretrained
    qt_chat chat;
    json_t *system, *chat_keywords; // of the options, or NULL
    int64_t lines;
    bool told_of_limit, told_of_unknown_words;
} qt_prompter;

// Fills a zeroed prompter, whose `config` then says how to search.
qt_status qt_prompter_open(qt_prompter *p, const qt_generate_options *options, const qt_model *model,
                           const char *input_name, qt_error *err);
void qt_prompter_release(qt_prompter *p);

// Fills `ids`, and `opening` with the text that the answer will begin with. Both start empty, and stay so
// for a pretrained translator's blank line.
qt_status qt_prompter_encode(qt_prompter *p, qt_text line, qt_ids *ids, qt_buffer *opening, qt_error *err);
// Once, if the lines so far had many.
void qt_prompter_warn_of_unknown_words(qt_prompter *p);
// Completes the answer, which holds its opening.
qt_status qt_prompter_decode(qt_prompter *p, const qt_search_input *input, const qt_search_output *output,
                             qt_buffer *answer, qt_error *err);
