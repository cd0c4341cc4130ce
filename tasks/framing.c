#include "tasks/framing.h"

#include <inttypes.h>

qt_status qt_room_in_frame(const qt_task *task, int text_count, int64_t *room, qt_error *err) {
    int32_t frame = qt_tokenizer_facts_of(task->codec.tokenizer)->frame_tokens[text_count - 1];
    *room = task->context - frame;
    if (*room >= text_count)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_USAGE,
                   "--context %" PRId64 " leaves no room for text beside the tokenizer's %d special tokens; "
                   "raise it",
                   task->context, frame);
}

qt_status qt_add_framed(qt_split *split, const qt_model *model, const qt_id_run *texts, int text_count,
                        int32_t starts[2], int32_t *length, qt_error *err) {
    const qt_tokenizer *tokenizer = split->task->codec.tokenizer;
    qt_example_side *side = &split->examples.sides[QT_TARGET];
    bool has_segments = model->body.segment_count > 1 && qt_tokenizer_facts_of(tokenizer)->gives_segments;
    QT_AUTO(qt_ids) ids = {0};
    QT_AUTO(qt_ids) segments = {0};
    QT_TRY(
        qt_tokenizer_frame(tokenizer, texts, text_count, &ids, has_segments ? &segments : NULL, starts, err));
    QT_TRY(qt_pack_ids(&side->ids, ids.items, ids.count, err));
    QT_TRY(qt_pack_ids(&split->examples.segments, segments.items, segments.count, err));
    *length = (int32_t)ids.count;
    return qt_end_example(side, side->ids.count, err);
}

static qt_status check_ids(const qt_split *split, const qt_packed_ids *ids, int64_t rows, const char *what,
                           qt_error *err) {
    for (int64_t i = 0; ids->limit > rows && i < ids->count; i++)
        if (qt_packed_id(ids, i) >= rows)
            return QT_FAIL(err, QT_ERR_INPUT,
                           "%s: does not fit the model: it gives %s %d for %s, and the model has embeddings "
                           "for %" PRId64 "; put the model's own tokenizer in its folder",
                           qt_codec_origin(&split->task->codec, QT_TARGET), what, qt_packed_id(ids, i),
                           split->examples.path, rows);
    return QT_OK;
}

qt_status qt_check_tokenized(const qt_split *split, const qt_model *model, qt_error *err) {
    const qt_examples *examples = &split->examples;
    QT_TRY(check_ids(split, &examples->sides[QT_TARGET].ids, model->body.tokens->rows, "the id", err));
    if (model->has_encoder)
        QT_TRY(check_ids(split, &examples->sides[QT_SOURCE].ids, model->encoder.tokens->rows, "the id", err));
    return check_ids(split, &examples->segments, model->body.segment_count, "the token type", err);
}
