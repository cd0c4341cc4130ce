// What each task predicts of a sequence in a batch.
#include "base/random.h"
#include "tasks/batch.h"

#include <string.h>

// The sequence holds the tokens to predict, and the model is fed them shifted by one. In front goes the token
// before them in the text, or the start of a text or of a translation, or the id that a window names.
void qt_label_next_tokens(const qt_split *split, qt_pick pick, qt_batch *batch) {
    const qt_examples *examples = &split->examples;
    int32_t only_context = 0;
    int32_t first_id = examples->sentence_start;
    if (examples->targets.size) {
        only_context = qt_example_targets(examples)[2 * pick.sample].label;
        first_id = qt_example_targets(examples)[2 * pick.sample + 1].label;
    } else if (pick.range.start > 0 && !qt_examples_are_parallel(examples)) {
        first_id = qt_packed_id(&examples->sides[QT_TARGET].ids, pick.range.start - 1);
    }
    int64_t first = (int64_t)batch->ids[QT_TARGET].count - pick.range.length;
    int32_t *ids = batch->ids[QT_TARGET].items + first;
    for (int64_t i = only_context; i < pick.range.length; i++) {
        qt_batch_push(&batch->scored, first + i);
        qt_batch_push(&batch->labels, ids[i]);
    }
    memmove(ids + 1, ids, (size_t)(pick.range.length - 1) * sizeof *ids);
    ids[0] = first_id;
}

// BERT's recipe: of the chosen tokens 80% are masked, 10% replaced at random and 10% left as they are.
static void mask_token(const qt_task *task, size_t at, qt_random *random, qt_batch *batch) {
    int32_t *id = &batch->ids[QT_TARGET].items[at];
    qt_batch_push(&batch->scored, (int64_t)at);
    qt_batch_push(&batch->labels, *id);
    double draw = qt_random_uniform(random);
    if (draw < 0.8)
        *id = qt_tokenizer_facts_of(task->codec.tokenizer)->mask;
    else if (draw < 0.9)
        *id = (int32_t)qt_random_below(random, (uint64_t)task->usable_ids);
}

void qt_label_masked_tokens(const qt_split *split, qt_pick pick, qt_batch *batch) {
    const qt_task *task = split->task;
    const qt_ids *ids = &batch->ids[QT_TARGET];
    qt_random random = {.key = pick.key};
    size_t first = ids->count - (size_t)pick.range.length;
    size_t before = batch->scored.count;
    size_t spare = first + (size_t)pick.range.length / 2; // masked if no other is, so that no batch is idle
    uint64_t plain_tokens = 0;
    for (size_t at = first; at < ids->count; at++) {
        if (qt_token_is_special(task->codec.tokenizer, ids->items[at]))
            continue;
        if (qt_random_below(&random, ++plain_tokens) == 0)
            spare = at;
        if (qt_random_uniform(&random) < task->options.mask_probability)
            mask_token(task, at, &random, batch);
    }
    if (batch->scored.count == before)
        mask_token(task, spare, &random, batch);
}

void qt_label_class(const qt_split *split, qt_pick pick, qt_batch *batch) {
    qt_batch_push(&batch->labels, qt_example_targets(&split->examples)[pick.sample].label);
}

void qt_label_number(const qt_split *split, qt_pick pick, qt_batch *batch) {
    qt_buffer_append(&batch->numbers, &qt_example_targets(&split->examples)[pick.sample].number,
                     sizeof(float));
}

void qt_label_span(const qt_split *split, qt_pick pick, qt_batch *batch) {
    const qt_label_target *span = qt_example_targets(&split->examples) + 2 * pick.sample;
    qt_batch_push(&batch->labels, span[0].label);
    qt_batch_push(&batch->labels, span[1].label);
}
