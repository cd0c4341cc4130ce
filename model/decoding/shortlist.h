// The tokens that may come next. The back end finds the likeliest, so that little is downloaded, and the
// search's bans and penalties are applied to those on the host.
#pragma once

#include "model/decoding/search.h"

typedef struct qt_candidate {
    float score; // a log-probability in nats
    int32_t hypothesis, token;
    float weight; // while sampling: its probability over the likeliest one's
} qt_candidate;

// The highest score first; ties go by hypothesis and then by token.
void qt_candidates_sort(qt_candidate *candidates, size_t count);

// On the host, until the tape's next pass.
typedef struct qt_shortlist {
    const qt_searcher *searcher;
    qt_sequences hypotheses;
    int32_t generated; // tokens at the end of each
    int64_t width;
    float *scores;   // [hypotheses, width]
    int32_t *tokens; // likewise; NULL where a row holds the whole vocabulary in order
    float *special;  // [hypotheses, 2]: the scores of the end and of the unknown word
    bool *banned;    // [classes], all false between calls
} qt_shortlist;

// Lists enough for each hypothesis to have its `wanted` best candidates besides the end. Uses up the logits;
// one that is not finite is an error.
qt_status qt_shortlist_make(qt_shortlist *list, const qt_searcher *searcher, qt_sequences hypotheses,
                            int32_t generated, qt_value *logits, int64_t wanted, qt_error *err);

typedef enum qt_ending { QT_MUST_GO_ON, QT_MAY_END, QT_MUST_END } qt_ending;

// Writes at least one candidate and at most `width` + 2, in no order, and returns how many.
size_t qt_shortlist_candidates(const qt_shortlist *list, int32_t hypothesis, qt_ending ending,
                               qt_candidate *candidates);

// Keeps the `top_k` likeliest, then the fewest that hold `top_p` of what is left, then those that are at
// least `min_p` times as likely as the best, and draws by probability with `uniform` from [0, 1). A limit of
// 0 keeps all. Reorders the candidates, of which there is at least one.
qt_candidate qt_sample(qt_candidate *candidates, size_t count, const qt_search_options *options,
                       double uniform);
