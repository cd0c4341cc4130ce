// The whole job of `qtool generate`: translate lines, or continue them.
#pragma once

#include "model/decoding/search.h"
#include "tasks/task.h"
#include "text/pipeline/detokenize.h"

// The answer to one line, valid during the call that hands it over.
typedef struct qt_generated {
    int64_t line;   // from 1
    qt_text text;   // NUL-terminated; a language model's begins with its prompt, unless it chats
    bool free_form; // the text may hold any character, line breaks and NUL too
    int32_t tokens; // that were generated, without the end
    double score;   // as fairseq prints it: bits over length^lenpen; NaN if nothing was searched for
    bool too_long;  // for the model, so the text is empty
} qt_generated;

typedef struct qt_generate_options {
    const char *checkpoint;
    const char *prompt;   // the one input; or NULL for the lines of `input`
    const char *input;    // a path; NULL for standard input
    qt_task_options task; // for the languages and the dictionaries
    qt_search_options search;
    qt_search_flags given;      // these override a pretrained model's own settings
    bool chat;                  // each input is a user's message, and its answer the reply
    bool messages;              // with `chat`: each input is a whole conversation instead, in JSON
    const char *system;         // with `chat`, and each may be NULL: a first message,
    const char *chat_template;  // the name of one of the model's templates,
    const char *chat_keywords;  // and a JSON object of variables for it
    qt_detokenizer detokenizer; // its language defaults to the target's
    qt_compute compute;
    const qt_reporter *reporter;
    // Takes every line's answer once, in order. It is called at the latest when the input pauses.
    qt_status (*answer)(void *user, const qt_generated *answers, size_t count, qt_error *err);
    void *user;
    const qt_error **told; // if given, set to the error where that only sums up what the answers said
} qt_generate_options;

// A line that is too long is an error, once all the others are answered.
qt_status qt_generate(const qt_generate_options *options, qt_error *err);
// The same on a model that is loaded, for prompts in memory. Here `too_long` alone tells of such a line.
qt_status qt_generate_with(const qt_model *model, qt_tape *tape, const qt_generate_options *options,
                           const char *const *prompts, size_t count, qt_error *err);
