#include "train/pretrained/examples.h"

#include <inttypes.h>

void qt_examples_release(qt_examples *examples) {
    qt_ids_release(&examples->ids);
    qt_ids_release(&examples->segments);
    qt_ids_release(&examples->spans);
    qt_squad_release(&examples->squad);
    qt_arena_release(&examples->arena);
    *examples = (qt_examples){0};
}

qt_status qt_examples_add(qt_examples *examples, const qt_task *task, const qt_model *model,
                          const qt_id_run *texts, int text_count, int32_t starts[2], qt_error *err) {
    size_t start = examples->ids.count;
    qt_ids *segments = model->body.segment_count > 1 ? &examples->segments : NULL;
    QT_TRY(qt_tokenizer_frame(task->tokenizer, texts, text_count, &examples->ids, segments, starts, err));
    qt_example example = {.start = (int64_t)start, .length = (int32_t)(examples->ids.count - start)};
    return QT_PUSH(&examples->arena, &examples->all, example, err);
}

qt_status qt_room_in_frame(const qt_task *task, int text_count, int64_t *room, qt_error *err) {
    int32_t frame = qt_tokenizer_facts_of(task->tokenizer)->frame_tokens[text_count - 1];
    *room = task->context - frame;
    if (*room >= text_count)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_USAGE,
                   "--context %" PRId64 " leaves no room for text beside the tokenizer's %d special tokens; "
                   "raise it",
                   task->context, frame);
}
