// Beam search over one batch, by fairseq's rules or transformers'. Sampling is a beam of one whose next token
// is drawn.
#include "model/decoding/beam.h"

#include "base/numbers.h"
#include "base/random.h"
#include "model/decoding/shortlist.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// The search for one input.
typedef struct sentence_beam {
    const qt_search_job *job;
    int32_t first, live; // its hypotheses among those of the step
    int32_t finished;
    double *best_scores; // of a beam's worth of finished hypotheses, the best first
    qt_random draws;
} sentence_beam;

typedef struct beam_search {
    const qt_searcher *searcher;
    int32_t width, step;
    sentence_beam *sentences;
    int32_t sentence_count;
    // The hypotheses of this step and of the next. A score is the sum over the tokens so far.
    qt_candidate *current, *next;
    qt_step_input *steps;
    int32_t count;
    qt_arena *output_arena;
} beam_search;

// Each sentence starts with one hypothesis: the start, and then a language model's prompt.
static qt_status start_sentences(beam_search *search, const qt_search_job *jobs, qt_arena *scratch,
                                 qt_error *err) {
    const qt_searcher *searcher = search->searcher;
    for (int32_t s = 0; s < search->sentence_count; s++) {
        const qt_search_input *input = jobs[s].input;
        int32_t prompt = searcher->model->has_encoder ? 0 : input->length;
        int32_t *tokens = NULL;
        int32_t length = 0;
        double *best_scores = NULL;
        QT_TRY(QT_NEW(scratch, tokens, prompt + 1, err));
        QT_TRY(QT_NEW(scratch, best_scores, search->width, err));
        if (searcher->special.start != QT_NO_ID)
            tokens[length++] = searcher->special.start;
        for (int32_t i = 0; i < prompt; i++)
            tokens[length++] = input->ids[i];
        search->steps[s] = (qt_step_input){s, QT_NO_PARENT, tokens, length};
        search->sentences[s] =
            (sentence_beam){.job = &jobs[s],
                            .first = s,
                            .live = 1,
                            .best_scores = best_scores,
                            .draws.key = qt_random_key(searcher->options.seed, input->number)};
    }
    search->count = search->sentence_count;
    return QT_OK;
}

static qt_status pack_sources(const qt_search_job *jobs, int32_t count, qt_arena *scratch,
                              qt_sequences *sources, qt_error *err) {
    int32_t *offsets = NULL;
    int32_t *ids = NULL;
    QT_TRY(QT_NEW(scratch, offsets, count + 1, err));
    for (int32_t s = 0; s < count; s++)
        offsets[s + 1] = offsets[s] + jobs[s].input->length;
    QT_TRY(QT_NEW(scratch, ids, offsets[count], err));
    for (int32_t s = 0; s < count; s++)
        memcpy(ids + offsets[s], jobs[s].input->ids, (size_t)jobs[s].input->length * sizeof *ids);
    *sources = (qt_sequences){count, ids, offsets};
    return QT_OK;
}

static int32_t length_of(qt_sequences hypotheses, int32_t hypothesis) {
    return hypotheses.offsets[hypothesis + 1] - hypotheses.offsets[hypothesis];
}

// Or QT_NO_ID.
static int32_t forced_token(const beam_search *search, const sentence_beam *s, qt_sequences hypotheses) {
    const qt_constraints *constraints = search->searcher->options.constraints;
    if (!constraints)
        return QT_NO_ID;
    if (constraints->forced_last != QT_NO_ID && search->step + 1 == s->job->max_length)
        return constraints->forced_last;
    return length_of(hypotheses, s->first) == 1 ? constraints->forced_second : QT_NO_ID;
}

// What may follow the sentence's hypotheses, best first, with summed scores. Returns how many.
static size_t rank_candidates(const beam_search *search, sentence_beam *s, const qt_shortlist *list,
                              qt_candidate *candidates) {
    const qt_search_options *options = &search->searcher->options;
    qt_ending ending = search->step < s->job->min_length ? QT_MUST_GO_ON : QT_MAY_END;
    if (search->step >= s->job->max_length)
        ending = QT_MUST_END;
    int32_t forced = ending == QT_MUST_END ? QT_NO_ID : forced_token(search, s, list->hypotheses);
    size_t count = 0;
    for (int32_t h = s->first; h < s->first + s->live; h++)
        if (forced != QT_NO_ID)
            candidates[count++] = (qt_candidate){0, h, .token = forced};
        else
            count += qt_shortlist_candidates(list, h, ending, candidates + count);
    if (options->sampling) {
        candidates[0] = qt_sample(candidates, count, options, qt_random_uniform(&s->draws));
        count = 1;
    }
    for (size_t i = 0; i < count; i++)
        candidates[i].score += search->current[candidates[i].hypothesis].score;
    qt_candidates_sort(candidates, count);
    return count;
}

static void keep_score(sentence_beam *s, int32_t width, double score) {
    int32_t at = s->finished < width ? s->finished++ : width;
    for (; at > 0 && s->best_scores[at - 1] < score; at--)
        if (at < width)
            s->best_scores[at] = s->best_scores[at - 1];
    if (at < width)
        s->best_scores[at] = score;
}

// `last` is an end, or else the last token of the output.
static qt_status finish_hypothesis(const beam_search *search, sentence_beam *s, qt_sequences hypotheses,
                                   qt_candidate last, qt_error *err) {
    double score = last.score / pow(search->step + 1, search->searcher->options.lenpen);
    bool is_best = !s->finished || score > s->best_scores[0];
    keep_score(s, search->width, score);
    if (!is_best)
        return QT_OK;
    int32_t *ids = NULL;
    QT_TRY(QT_NEW(search->output_arena, ids, search->step + 1, err));
    memcpy(ids, hypotheses.ids + hypotheses.offsets[last.hypothesis + 1] - search->step,
           (size_t)search->step * sizeof *ids);
    ids[search->step] = last.token;
    bool ends = qt_is_end(&search->searcher->special, last.token);
    int32_t length = ends ? search->step : search->step + 1;
    *s->job->output = (qt_search_output){ids, length, score, ends ? last.token : QT_NO_ID};
    return QT_OK;
}

static bool finishes(const beam_search *search, const sentence_beam *s, qt_sequences hypotheses,
                     qt_candidate candidate) {
    const qt_search_options *options = &search->searcher->options;
    return qt_is_end(&search->searcher->special, candidate.token) ||
           (options->stops_at_limit && search->step + 1 >= s->job->max_length) ||
           (options->constraints &&
            qt_completes_stop_string(options->constraints,
                                     hypotheses.ids + hypotheses.offsets[candidate.hypothesis],
                                     length_of(hypotheses, candidate.hypothesis), candidate.token));
}

// How many of a step's best candidates count. It leaves a beam's worth that are no ends.
static int32_t ranks_counted(const beam_search *search) {
    return (2 + search->searcher->special.other_end_count) * search->width;
}

static bool is_done(const beam_search *search, const sentence_beam *s) {
    const qt_search_options *options = &search->searcher->options;
    if (!s->live)
        return true;
    if (s->finished < search->width)
        return false;
    if (!options->stops_at_limit || search->width == 1 || options->early_stopping == QT_STOP_AT_ONCE)
        return true;
    bool gains_by_length = options->early_stopping == QT_STOP_WHEN_HOPELESS && options->lenpen > 0;
    double length = gains_by_length ? s->job->max_length : search->step + 1;
    return search->next[s->first].score / pow(length, options->lenpen) <= s->best_scores[search->width - 1];
}

// A candidate finishes its hypothesis only if it ranks within the beam. The best of the others go on. fairseq
// takes no more than a beam's worth of finished ones, and transformers keeps the best so many.
static qt_status advance_sentence(beam_search *search, sentence_beam *s, const qt_shortlist *list,
                                  qt_candidate *candidates, qt_error *err) {
    const qt_search_options *options = &search->searcher->options;
    int64_t count = qt_min((int64_t)rank_candidates(search, s, list, candidates), ranks_counted(search));
    int32_t length = length_of(list->hypotheses, s->first);
    s->first = search->count;
    s->live = 0;
    for (int64_t rank = 0; rank < count && s->live < search->width; rank++) {
        qt_candidate candidate = candidates[rank];
        if (!finishes(search, s, list->hypotheses, candidate)) {
            int32_t h = s->first + s->live++;
            search->next[h] = candidate;
            search->steps[h] = (qt_step_input){(int32_t)(s - search->sentences), candidate.hypothesis,
                                               &search->next[h].token, 1};
        } else if (rank < search->width && (options->stops_at_limit || s->finished < search->width)) {
            QT_TRY(finish_hypothesis(search, s, list->hypotheses, candidate, err));
        }
    }
    if (is_done(search, s))
        s->live = 0;
    search->count += s->live;
    if (!s->live || !options->window || length < options->window)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                   "%s: the text of line %" PRIu64 " outgrows the sliding_window of %d tokens, which the "
                   "model's attention lacks and transformers' cache obeys; remove it from config.json",
                   qt_model_path(search->searcher->model), s->job->input->number, options->window);
}

static qt_status take_step(beam_search *search, qt_incremental_decoder *decoder, qt_error *err) {
    const qt_searcher *searcher = search->searcher;
    qt_value *logits = NULL;
    QT_TRY(qt_incremental_decoder_step(decoder, search->steps, search->count, &logits, err));
    int64_t wanted = searcher->options.sampling ? searcher->options.sampling_topk : search->width;
    const qt_constraints *constraints = searcher->options.constraints;
    if (!searcher->options.sampling && constraints && constraints->stop_strings.count)
        wanted = ranks_counted(search);
    qt_shortlist list;
    QT_TRY(qt_shortlist_make(&list, searcher, qt_incremental_decoder_hypotheses(decoder), search->step,
                             logits, wanted ? wanted : logits->width, err));
    qt_candidate *candidates =
        qt_tape_host(searcher->tape, (size_t)(search->width * (list.width + 2)) * sizeof *candidates);
    if (!candidates)
        return QT_FAIL_MEMORY(err);
    search->count = 0;
    for (int32_t s = 0; s < search->sentence_count; s++)
        if (search->sentences[s].live)
            QT_TRY(advance_sentence(search, &search->sentences[s], &list, candidates, err));
    qt_candidate *spare = search->current;
    search->current = search->next;
    search->next = spare;
    search->step++;
    return QT_OK;
}

qt_status qt_beam_search(const qt_searcher *searcher, qt_incremental_decoder *decoder,
                         const qt_search_job *jobs, int32_t count, qt_arena *arena, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    beam_search search = {.searcher = searcher,
                          .width = qt_beam_width(&searcher->options),
                          .sentence_count = count,
                          .output_arena = arena};
    int64_t most = (int64_t)count * search.width;
    QT_TRY(QT_NEW(&scratch, search.sentences, count, err));
    QT_TRY(QT_NEW(&scratch, search.current, most, err));
    QT_TRY(QT_NEW(&scratch, search.next, most, err));
    QT_TRY(QT_NEW(&scratch, search.steps, most, err));
    QT_TRY(start_sentences(&search, jobs, &scratch, err));
    qt_sequences sources = {0};
    if (searcher->model->has_encoder)
        QT_TRY(pack_sources(jobs, count, &scratch, &sources, err));
    double start = qt_seconds();
    double first_token = start;
    QT_TRY(qt_incremental_decoder_start(decoder, searcher->model, searcher->tape, sources, err));
    while (search.count) {
        QT_TRY(qt_check_stop(searcher->reporter, err));
        QT_TRY(take_step(&search, decoder, err));
        if (search.step == 1)
            first_token = qt_seconds();
    }
    qt_report(searcher->reporter, QT_LEVEL_DETAIL,
              "a batch of %d: first token in %.1f ms, %d more in %.1f ms", count, 1e3 * (first_token - start),
              (int)qt_max(search.step - 1, 0), 1e3 * (qt_seconds() - first_token));
    return QT_OK;
}
