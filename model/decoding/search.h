// Choosing an output, token by token.
#pragma once

#include "base/reporter.h"
#include "model/decoding/constraints.h"
#include "model/model.h"
#include "text/vocabulary.h"

enum { QT_MAX_BEAM = 1000, QT_MAX_LENPEN = 20, QT_MAX_UNKPEN = 1000000000, QT_DEFAULT_SEARCH_BATCH = 64 };
enum { QT_MAX_REPETITION_PENALTY = 1000 };
#define QT_LEAST_TEMPERATURE 1e-6

// With a beam's worth of finished hypotheses, a search ends:
typedef enum qt_early_stopping {
    QT_STOP_WHEN_BEHIND, // once the best running one, at its present length, is no better than all of them
    QT_STOP_AT_ONCE,
    QT_STOP_WHEN_HOPELESS, // likewise, at the length that suits it best
} qt_early_stopping;

// fairseq-generate's flags, with their meanings. Lengths and scores leave out a language model's prompt.
typedef struct qt_search_options {
    int beam;         // sampling draws one output, whatever this is
    double max_len_a; // at most max_len_a * source length + max_len_b tokens
    int max_len_b, min_len;
    int min_total_length, max_total_length; // with a language model's prompt; 0 for no such limit
    // transformers' search, which cuts an output off at the limit. fairseq's forces the end there, and scores
    // it.
    bool stops_at_limit;
    qt_early_stopping early_stopping;  // for transformers' beams
    bool renormalizes;                 // those beams' probabilities, after the bans and the penalty
    const qt_constraints *constraints; // for transformers' search; or NULL
    int window;                        // going on beyond so many tokens is an error; 0 for no such limit
    double lenpen, unkpen;
    // Divides the logits above 0 of tokens so far, and multiplies the others; 0 for none. In transformers'
    // beams it multiplies their log-probabilities.
    double repetition_penalty;
    int no_repeat_ngram_size; // 0 allows repeats
    bool sampling;
    int sampling_topk;    // 0 for all
    double sampling_topp; // 0 for all
    double sampling_minp; // the least share of the likeliest token's probability
    double temperature;
    uint64_t seed;
    int batch_size; // the most inputs that are searched together; 0 means QT_DEFAULT_SEARCH_BATCH, or half
} qt_search_options;

#define QT_SEARCH_DEFAULTS \
    ((qt_search_options){.beam = 5, .max_len_b = 200, .min_len = 1, .lenpen = 1, .temperature = 1})

// Which of the options a user has set.
typedef struct qt_search_flags {
    bool beam, sampling, limit, min_len, lenpen, no_repeats, temperature, topk, topp;
} qt_search_flags;

enum { QT_MAX_OTHER_ENDS = 31 };

// Each is QT_NO_ID if the vocabulary has none.
typedef struct qt_special_ids {
    int32_t start; // what the decoder is fed first, before any prompt
    int32_t end, pad, unknown;
    int32_t other_ends[QT_MAX_OTHER_ENDS]; // that finish an output as `end` does
    int other_end_count;
} qt_special_ids;

// QT_NO_ID, which stands for no token at all, is one too.
bool qt_is_end(const qt_special_ids *special, int32_t token);

enum { QT_NO_ID = -1 };
#define QT_FAIRSEQ_SPECIAL_IDS \
    ((qt_special_ids){.start = QT_EOS, .end = QT_EOS, .pad = QT_PAD, .unknown = QT_UNK})

// Inputs are counted on from `done`. A NULL task reports nothing, and a total of 0 is unknown.
typedef struct qt_search_progress {
    const char *task;
    int64_t done, total;
} qt_search_progress;

// All of it is borrowed. The model is loaded for inference, or viewed for evaluation.
typedef struct qt_searcher {
    const qt_model *model;
    qt_tape *tape; // restarted at every step
    qt_search_options options;
    qt_special_ids special;
    const qt_reporter *reporter;
    qt_search_progress progress;
} qt_searcher;

// A source with its closing </s>, or a language model's prompt without one.
typedef struct qt_search_input {
    const int32_t *ids;
    int32_t length;
    uint64_t number; // with the seed, decides what is sampled
} qt_search_input;

typedef struct qt_search_output {
    const int32_t *ids; // without the prompt and the end
    int32_t length;
    double score; // the log-probability in nats over length^lenpen, both counting the end
    int32_t end;  // the token that finished it; QT_NO_ID if something else did
} qt_search_output;

qt_status qt_search_options_check(const qt_search_options *options, qt_error *err);

// The most ids that an input may have.
int32_t qt_search_longest_input(const qt_searcher *searcher);

// The best output of each input, owned by `arena`. None depends on the other inputs.
qt_status qt_search(const qt_searcher *searcher, const qt_search_input *inputs, size_t count, qt_arena *arena,
                    qt_search_output *outputs, qt_error *err);

// 1 if the decoder is fed a start token, and else 0.
int32_t qt_start_token_count(const qt_searcher *searcher);

static inline int32_t qt_beam_width(const qt_search_options *options) {
    return options->sampling ? 1 : options->beam;
}
