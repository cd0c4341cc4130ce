// Cuts the inputs into batches of like length that fit in memory.
#include "model/decoding/search.h"
#include "base/json.h"
#include "base/numbers.h"
#include "model/decoding/batches.h"

#include <math.h>
#include <stdlib.h>

// What a batch of several inputs may need if every output runs to its limit.
enum { BATCH_FLOATS = 128 << 20, BATCH_INPUT_TOKENS = 8192 };

static qt_status check_range(const char *name, double value, double least, double most, qt_error *err) {
    if (value >= least && value <= most)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_USAGE, "the search's %s is %.10g; choose a value from %.10g to %.10g", name,
                   value, least, most);
}

qt_status qt_search_options_check(const qt_search_options *options, qt_error *err) {
    QT_TRY(check_range("beam", options->beam, 1, QT_MAX_BEAM, err));
    QT_TRY(check_range("max_len_a", options->max_len_a, 0, INT32_MAX, err));
    QT_TRY(check_range("max_len_b", options->max_len_b, 0, INT32_MAX, err));
    QT_TRY(check_range("min_len", options->min_len, 0, INT32_MAX, err));
    QT_TRY(check_range("lenpen", options->lenpen, -QT_MAX_LENPEN, QT_MAX_LENPEN, err));
    QT_TRY(check_range("unkpen", options->unkpen, -QT_MAX_UNKPEN, QT_MAX_UNKPEN, err));
    QT_TRY(check_range("repetition_penalty", options->repetition_penalty, 0, QT_MAX_REPETITION_PENALTY, err));
    QT_TRY(check_range("no_repeat_ngram_size", options->no_repeat_ngram_size, 0, INT32_MAX, err));
    QT_TRY(check_range("sampling_topk", options->sampling_topk, 0, INT32_MAX, err));
    QT_TRY(check_range("sampling_topp", options->sampling_topp, 0, 1, err));
    QT_TRY(check_range("min_p", options->sampling_minp, 0, 1, err));
    QT_TRY(check_range("batch_size", options->batch_size, 0, INT32_MAX, err));
    return check_range("temperature", options->temperature, QT_LEAST_TEMPERATURE, 1 / QT_LEAST_TEMPERATURE,
                       err);
}

bool qt_is_end(const qt_special_ids *special, int32_t token) {
    for (int i = 0; i < special->other_end_count; i++)
        if (token == special->other_ends[i])
            return true;
    return token == special->end || token == QT_NO_ID;
}

int32_t qt_start_token_count(const qt_searcher *searcher) {
    return searcher->special.start == QT_NO_ID ? 0 : 1;
}

int32_t qt_search_longest_input(const qt_searcher *searcher) {
    const qt_model *model = searcher->model;
    return (int32_t)(model->has_encoder ? model->encoder.max_positions
                                        : model->body.max_positions - qt_start_token_count(searcher) - 1);
}

static qt_status plan_job(const qt_searcher *searcher, qt_search_job *job, qt_error *err) {
    const qt_model *model = searcher->model;
    int32_t length = job->input->length;
    int64_t fed = qt_start_token_count(searcher) + (model->has_encoder ? 0 : length);
    if (length > qt_search_longest_input(searcher))
        return QT_FAIL(err, QT_ERR_INPUT, "an input has %d tokens, but the model takes %d; split it", length,
                       qt_search_longest_input(searcher));
    if (!fed || (model->has_encoder && !length))
        return QT_FAIL(err, QT_ERR_INPUT, "an input is empty, but the model needs a token to start from");
    double asked = searcher->options.max_len_a * length + searcher->options.max_len_b;
    if (searcher->options.max_total_length)
        asked = fmin(asked, fmax(0, (double)(searcher->options.max_total_length - fed)));
    // A window ends the search with an error, and only if it is reached.
    int64_t positions = searcher->options.window ? QT_MAX_POSITIONS : model->body.max_positions;
    job->max_length = (int32_t)fmin(asked, (double)(positions - fed));
    job->min_length = (int32_t)qt_max(searcher->options.min_len, searcher->options.min_total_length - fed);
    // The logits and the histories of a step are indexed with 32 bits.
    int64_t beam = qt_beam_width(&searcher->options);
    if (beam * qt_max(qt_model_classes(model), fed + job->max_length) > INT32_MAX)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "the beam is too wide for this model; lower --beam");
    return QT_OK;
}

// The longest first, so that memory is taken once and threads finish together.
static int compare_jobs(const void *left, const void *right) {
    const qt_search_input *a = ((const qt_search_job *)left)->input;
    const qt_search_input *b = ((const qt_search_job *)right)->input;
    return a->length != b->length ? b->length - a->length : (a > b) - (a < b);
}

// Its keys and values, its logits, and its histories.
static double floats_needed(const qt_searcher *searcher, const qt_search_job *job) {
    const qt_stack *stack = &searcher->model->body;
    double beam = qt_beam_width(&searcher->options);
    double length = job->input->length;
    return (length + beam * (job->max_length + 1)) * 2 *
               (double)(stack->layers * stack->key_heads * stack->head_width) +
           beam * ((double)qt_model_classes(searcher->model) + length + job->max_length);
}

static int32_t batch_size(const qt_searcher *searcher, const qt_search_job *jobs, size_t left) {
    int most =
        searcher->options.batch_size ? searcher->options.batch_size : qt_default_search_batch(searcher);
    double floats = 0;
    int64_t tokens = 0;
    int32_t count = 0;
    for (; count < qt_min((int64_t)left, most); count++) {
        floats += floats_needed(searcher, &jobs[count]);
        tokens += jobs[count].input->length;
        if (count && (floats > BATCH_FLOATS || tokens > BATCH_INPUT_TOKENS))
            break;
    }
    return count;
}

qt_status qt_search(const qt_searcher *searcher, const qt_search_input *inputs, size_t count, qt_arena *arena,
                    qt_search_output *outputs, qt_error *err) {
    QT_TRY(qt_search_options_check(&searcher->options, err));
    QT_AUTO(qt_arena) scratch = {0};
    qt_search_job *jobs = NULL;
    QT_TRY(QT_NEW(&scratch, jobs, count, err));
    for (size_t i = 0; i < count; i++) {
        jobs[i] = (qt_search_job){.input = &inputs[i], .output = &outputs[i]};
        QT_TRY(plan_job(searcher, &jobs[i], err));
    }
    qsort(jobs, count, sizeof *jobs, compare_jobs);
    QT_VECTOR(qt_search_batch) batches = {0};
    for (size_t done = 0; done < count;) {
        qt_search_batch batch = {jobs + done, batch_size(searcher, jobs + done, count - done)};
        QT_TRY(QT_PUSH(&scratch, &batches, batch, err));
        done += (size_t)batch.count;
    }
    return qt_search_batches(searcher, batches.items, (int64_t)batches.count, arena, err);
}
