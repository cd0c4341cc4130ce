// From a step's logits to its candidates: penalties, the softmax, top-k and bans.
#include "model/decoding/shortlist.h"

#include "base/numbers.h"
#include "model/decoding/decoder.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// The end, the padding and the unknown word may each take a place on the list.
enum { SPECIAL_PLACES = 3 };
// Beyond this, keeping a row's best in order costs more than downloading all of it.
enum { WIDEST_LIST = 256 };

static int compare_candidates(const void *left, const void *right) {
    const qt_candidate *a = left;
    const qt_candidate *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return a->hypothesis != b->hypothesis ? a->hypothesis - b->hypothesis : a->token - b->token;
}

void qt_candidates_sort(qt_candidate *candidates, size_t count) {
    qsort(candidates, count, sizeof *candidates, compare_candidates);
}

// Sets `banned` to `value` for each token that would repeat an n-gram or break a constraint, and counts the
// flags that changed.
static int64_t mark_banned(const qt_shortlist *list, int32_t hypothesis, bool value) {
    int64_t size = list->searcher->options.no_repeat_ngram_size;
    const int32_t *tokens = list->hypotheses.ids + list->hypotheses.offsets[hypothesis];
    int32_t length = list->hypotheses.offsets[hypothesis + 1] - list->hypotheses.offsets[hypothesis];
    int64_t changed = 0;
    for (int64_t start = 0; size && start + size <= length; start++) {
        bool *flag = &list->banned[tokens[start + size - 1]];
        if (*flag != value &&
            memcmp(tokens + start, tokens + length - (size - 1), (size_t)(size - 1) * sizeof *tokens) == 0) {
            *flag = value;
            changed++;
        }
    }
    const qt_constraints *constraints = list->searcher->options.constraints;
    for (size_t i = 0; constraints && i < constraints->bans.count; i++) {
        const qt_banned_run *ban = &constraints->bans.items[i];
        bool *flag = &list->banned[ban->ids[ban->length - 1]];
        if (*flag != value && qt_ban_applies(constraints, ban, tokens, length, list->generated)) {
            *flag = value;
            changed++;
        }
    }
    return changed;
}

static int64_t most_banned(const qt_shortlist *list) {
    int64_t most = 0;
    for (int32_t h = 0; h < list->hypotheses.count; h++) {
        most = qt_max(most, mark_banned(list, h, true));
        mark_banned(list, h, false);
    }
    return most;
}

// NULL once the tape has failed. Floats and ids are of one size.
static void *downloaded(qt_tape *tape, const void *from, int64_t count) {
    void *host = qt_tape_host(tape, (size_t)count * sizeof(float));
    if (host)
        QT_RUN(tape->backend, download, host, from, (size_t)count * sizeof(float));
    return host;
}

// On the host, since a token counts once however often it has occurred. To fairseq the start is no repeat.
static void penalize_repeats(const qt_shortlist *list, qt_value *logits) {
    const qt_searcher *searcher = list->searcher;
    float penalty = (float)searcher->options.repetition_penalty;
    int64_t count = logits->rows * logits->width;
    float *host = downloaded(searcher->tape, logits->data, count);
    if (!host)
        return;
    int32_t passed_over = searcher->options.stops_at_limit ? 0 : qt_start_token_count(searcher);
    const int32_t *tokens = list->hypotheses.ids;
    for (int32_t h = 0; h < list->hypotheses.count; h++) {
        int32_t first = list->hypotheses.offsets[h] + passed_over;
        for (int32_t i = first; i < list->hypotheses.offsets[h + 1]; i++) {
            float *logit = &host[h * logits->width + tokens[i]];
            if (!list->banned[tokens[i]])
                *logit = *logit < 0 ? *logit * penalty : *logit / penalty;
            list->banned[tokens[i]] = true;
        }
        memset(list->banned, 0, (size_t)logits->width * sizeof *list->banned);
    }
    QT_RUN(searcher->tape->backend, upload, logits->data, host, (size_t)count * sizeof *host);
}

// Leaves the tokens that may not follow no share of the next softmax. The kernels want finite logits.
static void drop_banned(const qt_shortlist *list, qt_value *logits) {
    static const float no_chance = -1e9F;
    const qt_searcher *searcher = list->searcher;
    const qt_special_ids *special = &searcher->special;
    int64_t count = logits->rows * logits->width;
    float *host = downloaded(searcher->tape, logits->data, count);
    if (!host)
        return;
    for (int32_t h = 0; h < list->hypotheses.count; h++) {
        float *row = host + h * logits->width;
        mark_banned(list, h, true);
        for (const bool *ban = list->banned, *end = ban + logits->width;
             (ban = memchr(ban, true, (size_t)(end - ban))); ban++)
            row[ban - list->banned] = no_chance;
        mark_banned(list, h, false);
        int32_t length = list->hypotheses.offsets[h + 1] - list->hypotheses.offsets[h];
        bool may_end =
            list->generated >= searcher->options.min_len && length >= searcher->options.min_total_length;
        for (int i = 0; !may_end && special->end != QT_NO_ID && i <= special->other_end_count; i++)
            row[i ? special->other_ends[i - 1] : special->end] = no_chance;
    }
    QT_RUN(searcher->tape->backend, upload, logits->data, host, (size_t)count * sizeof *host);
}

static float *special_scores(qt_tape *tape, const qt_value *scores, qt_special_ids special) {
    int64_t count = 2 * scores->rows;
    int32_t *places = qt_tape_host(tape, (size_t)count * sizeof *places);
    for (int64_t row = 0; places && row < scores->rows; row++) {
        places[2 * row] = (int32_t)(row * scores->width + qt_max(special.end, 0));
        places[2 * row + 1] = (int32_t)(row * scores->width + qt_max(special.unknown, 0));
    }
    qt_value column = {.rows = scores->rows * scores->width, .width = 1, .data = scores->data};
    const qt_value *chosen = qt_op_select(tape, &column, qt_tape_upload(tape, places, count), count);
    return chosen ? downloaded(tape, chosen->data, count) : NULL;
}

// The `k` largest logits of each row, and what its softmax needs, on the host.
static qt_top_k find_likeliest(const qt_searcher *searcher, const qt_value *logits, int64_t k) {
    qt_tape *tape = searcher->tape;
    int64_t count = logits->rows * k;
    qt_top_k top = {logits->rows, logits->width, k, logits->data,
                    .scale = (float)(1 / searcher->options.temperature)};
    top.values = qt_tape_floats(tape, count);
    top.indices = (void *)qt_tape_floats(tape, count);
    top.log_sums = qt_tape_floats(tape, top.rows);
    if (!tape->failed)
        QT_RUN(tape->backend, top_k, &top);
    top.values = downloaded(tape, top.values, count);
    top.indices = downloaded(tape, top.indices, count);
    top.log_sums = downloaded(tape, top.log_sums, top.rows);
    return top;
}

static qt_status check_finite(const qt_searcher *searcher, const qt_top_k *top, qt_error *err) {
    QT_TRY(qt_tape_check(searcher->tape, err));
    assert(top->log_sums);
    for (int64_t row = 0; row < top->rows; row++)
        if (isnan(top->log_sums[row]))
            return QT_FAIL(err, QT_ERR_NUMERIC,
                           "%s: its scores for the next token are not finite; %slook for NaN or huge weights "
                           "with `qtool inspect --stats`",
                           qt_model_path(searcher->model),
                           qt_caches_halves(searcher->model)
                               ? "try --activation-bits 32, in case keys or values are too large for f16, or "
                               : "");
    return QT_OK;
}

// Logits [rows, width] on the host become log-probabilities. Those of `top` itself must come last.
static void normalise(const qt_top_k *top, float *logits, int64_t width) {
    assert(top->values && top->log_sums && logits);
    for (int64_t row = 0; row < top->rows; row++) {
        float largest = top->values[row * top->k];
        for (float *x = logits + row * width; x < logits + (row + 1) * width; x++)
            *x = (*x - largest) * top->scale - top->log_sums[row];
    }
}

static bool penalizes_late(const qt_search_options *options) {
    return options->stops_at_limit && !options->sampling && options->beam > 1;
}

qt_status qt_shortlist_make(qt_shortlist *list, const qt_searcher *searcher, qt_sequences hypotheses,
                            int32_t generated, qt_value *logits, int64_t wanted, qt_error *err) {
    qt_tape *tape = searcher->tape;
    const qt_search_options *options = &searcher->options;
    *list = (qt_shortlist){.searcher = searcher, .hypotheses = hypotheses, .generated = generated};
    list->banned = qt_tape_host(tape, (size_t)logits->width * sizeof *list->banned);
    QT_TRY(qt_tape_check(tape, err));
    list->width = wanted + SPECIAL_PLACES + searcher->special.other_end_count + most_banned(list);
    bool lists_all = list->width >= qt_min(logits->width, WIDEST_LIST);
    bool penalizes = options->repetition_penalty > 0 && options->repetition_penalty != 1;
    if (penalizes && !penalizes_late(options))
        penalize_repeats(list, logits);
    // As a rule, only the logits that are downloaded need become log-probabilities.
    bool in_place = penalizes && penalizes_late(options);
    bool renormalizes = options->renormalizes && penalizes_late(options);
    if (renormalizes && !in_place)
        drop_banned(list, logits);
    qt_top_k top = find_likeliest(searcher, logits, lists_all ? 1 : list->width);
    QT_TRY(check_finite(searcher, &top, err));
    if (in_place) {
        QT_RUN(tape->backend, log_softmax, logits->rows, logits->width, top.scale, logits->data);
        penalize_repeats(list, logits);
        if (renormalizes) {
            drop_banned(list, logits);
            QT_RUN(tape->backend, log_softmax, logits->rows, logits->width, 1, logits->data);
        }
        top = find_likeliest(searcher, logits, top.k);
    }
    list->special = special_scores(tape, logits, searcher->special);
    list->width = lists_all ? logits->width : list->width;
    list->scores = lists_all ? downloaded(tape, logits->data, logits->rows * logits->width) : top.values;
    list->tokens = lists_all ? NULL : top.indices;
    QT_TRY(qt_tape_check(tape, err));
    if (!in_place) {
        normalise(&top, list->special, 2);
        normalise(&top, list->scores, list->width);
    }
    return QT_OK;
}

static size_t list_words(const qt_shortlist *list, int32_t hypothesis, bool may_end,
                         qt_candidate *candidates) {
    const qt_special_ids *special = &list->searcher->special;
    size_t count = 0;
    for (int64_t i = 0; i < list->width; i++) {
        int64_t at = hypothesis * list->width + i;
        int32_t token = list->tokens ? list->tokens[at] : (int32_t)i;
        if (token != special->end && token != special->pad && token != special->unknown &&
            !list->banned[token] && (may_end || !qt_is_end(special, token)))
            candidates[count++] = (qt_candidate){list->scores[at], hypothesis, .token = token};
    }
    if (special->unknown != QT_NO_ID && !list->banned[special->unknown]) {
        float score = list->special[2 * (int64_t)hypothesis + 1] - (float)list->searcher->options.unkpen;
        candidates[count++] = (qt_candidate){score, hypothesis, .token = special->unknown};
    }
    return count;
}

size_t qt_shortlist_candidates(const qt_shortlist *list, int32_t hypothesis, qt_ending ending,
                               qt_candidate *candidates) {
    int32_t end = list->searcher->special.end;
    bool as_transformers = list->searcher->options.stops_at_limit;
    mark_banned(list, hypothesis, true);
    size_t count = ending == QT_MUST_END ? 0 : list_words(list, hypothesis, ending == QT_MAY_END, candidates);
    // fairseq starts from the end token, which is no reason to ban it.
    bool may_end = ending == QT_MAY_END && end != QT_NO_ID && !(as_transformers && list->banned[end]);
    mark_banned(list, hypothesis, false);
    if (as_transformers && ending == QT_MUST_END)
        end = QT_NO_ID;
    if (count == 0 || may_end)
        candidates[count++] = (qt_candidate){end == QT_NO_ID ? 0 : list->special[2 * (int64_t)hypothesis],
                                             hypothesis, .token = end};
    return count;
}
