#include "quantize/calibration/samples.h"

#include "base/numbers.h"
#include "model/recurrent/recurrent.h"

#include <string.h>

enum { MOST_COUNTED_TOKENS = 1 << 23, LONGEST_FAIRSEQ_SAMPLE = 4096, FEW_BATCHES = 4 };

static qt_status copy_integers(qt_arena *arena, const int32_t **items, int64_t count, qt_error *err) {
    if (!*items)
        return QT_OK;
    int32_t *copy = NULL;
    QT_TRY(QT_NEW(arena, copy, count, err));
    *items = memcpy(copy, *items, (size_t)count * sizeof *copy);
    return QT_OK;
}

static qt_status copy_sequences(qt_arena *arena, qt_sequences *sequences, qt_error *err) {
    QT_TRY(copy_integers(arena, &sequences->ids, qt_token_count(*sequences), err));
    return copy_integers(arena, &sequences->offsets, sequences->count + 1, err);
}

int64_t qt_label_count(const qt_model *model, const qt_model_input *input) {
    if (model->head_kind <= QT_HEAD_MASKED_TOKEN || model->head_kind == QT_HEAD_TAGS)
        return input->scored ? input->scored_count : qt_token_count(input->target);
    return (int64_t)input->target.count * (model->head_kind == QT_HEAD_SPAN ? 2 : 1);
}

int64_t qt_number_count(const qt_model *model, const qt_model_input *input) {
    return model->embedding ? input->target.count / input->texts
                            : input->target.count * qt_model_classes(model);
}

// Each batch of streams stands alone, since they are not run in order.
static qt_status copy_recurrent_input(qt_arena *arena, const qt_model *model, qt_model_input *input,
                                      qt_error *err) {
    int64_t tokens = qt_token_count(input->target);
    input->streams = QT_NO_STREAMS;
    if (input->series) {
        input->series = (const void *)qt_arena_copy(
            arena, input->series, (size_t)(tokens * model->recurrent->channels) * sizeof(float));
        return input->series ? QT_OK : QT_FAIL_MEMORY(err);
    }
    if (!input->words)
        return QT_OK;
    const char **words = NULL;
    QT_TRY(QT_NEW(arena, words, tokens, err));
    for (int64_t i = 0; i < tokens; i++) {
        words[i] = qt_arena_string(arena, input->words[i]);
        if (!words[i])
            return QT_FAIL_MEMORY(err);
    }
    input->words = words;
    return QT_OK;
}

static qt_status copy_input(qt_arena *arena, const qt_model *model, qt_model_input *input, qt_error *err) {
    if (!model->has_encoder)
        input->source = (qt_sequences){0};
    if (input->numbers) {
        input->labels = NULL;
        input->numbers = (const void *)qt_arena_copy(arena, input->numbers,
                                                     (size_t)qt_number_count(model, input) * sizeof(float));
        if (!input->numbers)
            return QT_FAIL_MEMORY(err);
    }
    QT_TRY(copy_recurrent_input(arena, model, input, err));
    QT_TRY(copy_sequences(arena, &input->source, err));
    QT_TRY(copy_sequences(arena, &input->target, err));
    QT_TRY(copy_integers(arena, &input->segments, qt_token_count(input->target), err));
    QT_TRY(copy_integers(arena, &input->scored, input->scored_count, err));
    return copy_integers(arena, &input->labels, qt_label_count(model, input), err);
}

static void count_ids(int64_t *occurrences, qt_sequences sequences) {
    for (int64_t i = 0; occurrences && i < qt_token_count(sequences); i++)
        occurrences[sequences.ids[i]]++;
}

static qt_status count_occurrences(qt_samples *samples, const qt_model *model, const qt_model_input *input,
                                   qt_error *err) {
    int64_t **counts = samples->occurrences;
    if (model->has_encoder && !counts[QT_SOURCE])
        QT_TRY(QT_NEW(&samples->arena, counts[QT_SOURCE], model->encoder.tokens->rows, err));
    if (model->body.tokens && !counts[QT_TARGET])
        QT_TRY(QT_NEW(&samples->arena, counts[QT_TARGET], model->body.tokens->rows, err));
    count_ids(counts[QT_SOURCE], input->source);
    count_ids(counts[QT_TARGET], input->target);
    return QT_OK;
}

qt_status qt_samples_add(qt_samples *samples, qt_batches *batches, const qt_model *model,
                         const qt_model_input *input, qt_error *err) {
    qt_model_input copy = *input;
    if (batches == &samples->batches)
        QT_TRY(count_occurrences(samples, model, input, err));
    QT_TRY(copy_input(&samples->arena, model, &copy, err));
    batches->tokens += qt_token_count(input->target);
    return QT_PUSH(&samples->arena, batches, copy, err);
}

// Small batches keep the memory of a backward pass small, and mix more lengths.
static void shrink_batches(qt_task *task, const qt_model *model) {
    int64_t longest = task->convention->pretrained
                          ? task->context
                          : qt_max(task->options.tokens_per_sample,
                                   qt_min(model->body.max_positions, LONGEST_FAIRSEQ_SAMPLE));
    task->options.max_tokens = qt_max(QT_SAMPLE_BATCH_TOKENS, model->recurrent ? 0 : longest);
    task->options.batch_size = 0;
    task->options.batch_size_multiple = 1;
}

// Data that runs short still spares a batch to judge by, if it has a few.
static qt_status hold_one_out(qt_samples *samples, qt_error *err) {
    if (samples->held_out.count || samples->batches.count < FEW_BATCHES)
        return QT_OK;
    qt_model_input last = samples->batches.items[--samples->batches.count];
    samples->batches.tokens -= qt_token_count(last.target);
    samples->held_out.tokens = qt_token_count(last.target);
    return QT_PUSH(&samples->arena, &samples->held_out, last, err);
}

// The first batches go to calibration, and the next are held out. The rest tell how often each id occurs.
static qt_status draw(qt_samples *samples, qt_task *task, const qt_model *model, const char *name,
                      qt_sample_order order, qt_error *err) {
    const qt_split unloaded = {task, .for_training = true, .seed = order.seed};
    QT_AUTO(qt_split) split = unloaded;
    QT_AUTO(qt_batch) batch = {0};
    QT_TRY(qt_split_load(&split, model, name, err));
    // A model that writes no text has no other judge, so a small table is cut finer.
    if (order.calibration && order.held_out && split.plan.batches < FEW_BATCHES &&
        model->head_kind != QT_HEAD_NEXT_TOKEN) {
        task->options.batch_size = qt_ceil_div(split.samples, QT_HELD_OUT_SHARE);
        task->reporter = NULL; // it has said all
        qt_split_release(&split);
        split = unloaded;
        QT_TRY(qt_split_load(&split, model, name, err));
    }
    const char *origin = task->dataset.single_file
                             ? qt_arena_string(&samples->arena, task->dataset.path)
                             : qt_arena_format(&samples->arena, "%s, split %s", task->dataset.path, name);
    if (!origin)
        return QT_FAIL_MEMORY(err);
    if (order.calibration)
        samples->batches.origin = origin;
    if (order.held_out)
        samples->held_out.origin = origin;
    int64_t most = order.calibration ? qt_max(MOST_COUNTED_TOKENS, 2 * order.calibration) : order.held_out;
    for (int64_t i = 0, seen = 0; i < (int64_t)split.plan.batches && seen < most; i++) {
        QT_TRY(qt_batch_fill(&batch, &split, 1, i, err));
        if (!qt_label_count(model, &batch.input))
            continue;
        qt_batches *batches = samples->batches.tokens < order.calibration ? &samples->batches
                              : samples->held_out.tokens < order.held_out ? &samples->held_out
                                                                          : NULL;
        QT_TRY(batches ? qt_samples_add(samples, batches, model, &batch.input, err)
                       : count_occurrences(samples, model, &batch.input, err));
        seen += qt_token_count(batch.input.target);
    }
    if (order.calibration && !samples->batches.count)
        return QT_FAIL(err, QT_ERR_INPUT, "%s: has nothing to calibrate on; give more text", origin);
    return order.calibration && order.held_out ? hold_one_out(samples, err) : QT_OK;
}

qt_status qt_samples_load(qt_samples *samples, const char *data, const qt_model *model,
                          const qt_sample_order *order, qt_error *err) {
    QT_AUTO(qt_task) task = {0};
    qt_task_options options = *order->task;
    options.labels_optional = true;
    QT_TRY(qt_task_open(&task, data, &options, model, order->reporter, err));
    QT_TRY(qt_task_check_head(&task, model, err));
    bool has_train = qt_dataset_has_split(&task.dataset, "train");
    bool has_valid = qt_dataset_has_split(&task.dataset, "valid");
    if (!has_train && !has_valid)
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "%s: has no split 'train' or 'valid' to calibrate on; add one, or name a file with --calibration",
            task.dataset.path);
    shrink_batches(&task, model);
    qt_sample_order rest = *order;
    if (has_valid && order->held_out && (has_train || !order->calibration)) {
        rest.calibration = 0;
        QT_TRY(draw(samples, &task, model, "valid", rest, err));
        rest.calibration = order->calibration;
        rest.held_out = samples->held_out.count ? 0 : rest.held_out;
    }
    if (rest.calibration)
        rest.held_out = qt_min(rest.held_out, qt_ceil_div(rest.calibration, QT_HELD_OUT_SHARE));
    return rest.calibration || rest.held_out
               ? draw(samples, &task, model, has_train ? "train" : "valid", rest, err)
               : QT_OK;
}

void qt_samples_release(qt_samples *samples) {
    qt_arena_release(&samples->arena);
    *samples = (qt_samples){0};
}
