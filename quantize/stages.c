#include "quantize/stages.h"

#include "convert/gguf/gguf.h"
#include "quantize/value_check.h"
#include "text/tokenizer/tokenizer.h"

#include <stdio.h>

typedef struct job {
    const qt_state_dict *original;
    const qt_plan *plan;
    const qt_quantizer *quantizer;
    qt_state_dict *dict;
    qt_tensor_loss *losses;
    qt_journal *journal; // NULL while a save could not be resumed from
    bool *changed;       // for each tensor, whether it differs from the original's
} job;

static qt_status start_output(const qt_state_dict *in, qt_state_dict *out, qt_error *err) {
    QT_TRY(qt_state_dict_derive(out, in, err));
    qt_state_dict_detach(out, QT_TRAINING_PREFIX);
    qt_state_dict_detach(out, QT_FOREIGN_PREFIX);
    // It is all that describes a model that came from GGUF.
    const qt_attachment *header = qt_state_dict_attachment(in, QT_GGUF_HEADER_ATTACHMENT);
    if (header)
        QT_TRY(qt_state_dict_attach(out, header->name, header->source, true, err));
    return qt_tokenizer_drop_twins(out, err);
}

// A tensor that already has its encoding keeps its codes: choosing them again could only lose.
static bool needs_codes(const qt_tensor *tensor, const qt_plan_entry *entry) {
    return entry->stage && !tensor->tied_to && !qt_encodings_equal(&tensor->encoding, &entry->encoding);
}

static bool needs_cast(const qt_tensor *tensor, const qt_plan_entry *entry) {
    return !tensor->tied_to && entry->encoding.kind == QT_ENCODING_DENSE &&
           (tensor->dtype != entry->dtype || tensor->encoding.kind != QT_ENCODING_DENSE);
}

static qt_status quantize_one(void *user, size_t index, const qt_encoding *encoding,
                              const qt_evidence *evidence, qt_error *err) {
    const job *work = user;
    qt_tensor *tensor = work->dict->tensors.items[index];
    QT_TRY(qt_quantize_tensor(work->quantizer, work->dict, tensor, encoding, evidence, &work->losses[index],
                              err));
    work->changed[index] = true;
    return qt_journal_save(work->journal, work->dict, work->changed, err);
}

static qt_status quantize_stages(const job *work, int first, int last, qt_calibration *calibration,
                                 qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    char task[64] = "quantizing";
    qt_layer_visitor visitor = {NULL,       work->plan->count,         quantize_one, (void *)work,
                                work->dict, work->quantizer->reporter, task};
    QT_TRY(QT_NEW(&scratch, visitor.wanted, visitor.count, err));
    for (size_t i = 0; i < visitor.count; i++) {
        const qt_plan_entry *entry = &work->plan->entries[i];
        if (entry->stage < first || entry->stage > last ||
            !needs_codes(work->dict->tensors.items[i], entry) || (work->journal && work->changed[i]))
            continue;
        visitor.wanted[i] = &entry->encoding;
    }
    if (work->plan->stage_count > 1 && first == last)
        snprintf(task, sizeof task, "quantizing, stage %d of %d", first, work->plan->stage_count);
    return qt_calibration_walk(calibration, work->dict, &visitor, err);
}

// Fine-tuning has changed the model, so the stage answers to the model as it is now.
static qt_status quantize_tuned_stage(const job *work, int stage, const qt_calibration *original,
                                      qt_error *err) {
    QT_AUTO(qt_state_dict) before = {0};
    QT_AUTO(qt_calibration) calibration = {.statistics = original ? original->statistics : NULL};
    if (original && !original->statistics) {
        QT_TRY(qt_state_dict_derive(&before, work->dict, err));
        QT_TRY(qt_calibration_open(&calibration, &before, original->samples, work->quantizer, NULL, err));
    }
    return quantize_stages(work, stage, stage, original ? &calibration : NULL, err);
}

// Gives `tensor`, of `dict`, its own copy of what `from` stores.
static qt_status copy_storage(qt_state_dict *dict, qt_tensor *tensor, const qt_tensor *from, qt_error *err) {
    qt_source parts[QT_MAX_PARTS] = {0};
    int count = qt_encoding_layout(&from->encoding, &from->shape, from->dtype).count;
    for (int part = 0; part < count; part++) {
        uint8_t *bytes = NULL;
        QT_TRY(QT_NEW(&dict->arena, bytes, from->parts[part].size, err));
        QT_TRY(qt_source_read(&from->parts[part], bytes, err));
        parts[part] = qt_source_borrowed(bytes, from->parts[part].size);
    }
    if (from->encoding.kind == QT_ENCODING_DENSE)
        tensor->dtype = from->dtype;
    tensor->origin = NULL;
    return qt_tensor_set_parts(tensor, &from->encoding, parts, err);
}

// Names, order, ties and description stay the original's. Copying lets the dicts of earlier stages go.
static qt_status adopt_tuned(const job *work, const qt_state_dict *tuned, qt_state_dict *next,
                             qt_error *err) {
    QT_TRY(start_output(work->original, next, err));
    for (size_t i = 0; i < next->tensors.count; i++) {
        const qt_tensor *before = work->dict->tensors.items[i];
        if (before->tied_to)
            continue;
        const qt_tensor *found = qt_state_dict_find(tuned, before->name);
        const qt_tensor *after = found ? qt_tensor_owner(found) : NULL;
        if (!after || !qt_shapes_equal(&after->shape, &before->shape) ||
            after->encoding.kind != before->encoding.kind)
            return QT_FAIL(err, QT_ERR_INPUT, "%s: it was lost, or changed its shape or encoding",
                           before->name);
        QT_TRY(copy_storage(next, next->tensors.items[i], after, err));
    }
    for (size_t i = 0; i < next->tensors.count; i++)
        next->tensors.items[i]->dtype = qt_tensor_owner(next->tensors.items[i])->dtype;
    return qt_check_values(next, work->plan, work->quantizer->reporter, err);
}

static qt_status tune_stage(const job *work, const qt_tuner *tuner, int stage, qt_error *err) {
    QT_AUTO(qt_state_dict) next = {0};
    QT_AUTO(qt_state_dict) tuned = {0};
    QT_TRY(tuner->tune(tuner->user, stage, work->plan->stage_count, work->dict, &tuned, err));
    QT_TRY_AT(adopt_tuned(work, &tuned, &next, err), err, "after fine-tuning stage %d", stage);
    qt_state_dict previous = *work->dict;
    *work->dict = next;
    next = previous;
    return QT_OK;
}

// A tensor that only looks like a causal mask stays as it was.
static qt_status pack_mask(const job *work, qt_tensor *mask, const qt_encoding *encoding, qt_error *err) {
    qt_tensor before = *mask;
    qt_tensor_loss loss;
    QT_TRY(qt_quantize_tensor(work->quantizer, work->dict, mask, encoding, NULL, &loss, err));
    if (loss.error > 0)
        *mask = before;
    return QT_OK;
}

static qt_status finish(const job *work, qt_error *err) {
    for (size_t i = 0; i < work->plan->count; i++) {
        qt_tensor *tensor = work->dict->tensors.items[i];
        const qt_plan_entry *entry = &work->plan->entries[i];
        if (entry->packs_mask && !tensor->tied_to)
            QT_TRY(pack_mask(work, tensor, &entry->encoding, err));
        if (needs_cast(tensor, entry))
            QT_TRY(qt_cast_tensor(work->dict, tensor, entry->dtype, &work->losses[i].error, err));
        // Fine-tuning leaves f32 behind; an encoded tensor goes back to decoding as it did.
        tensor->dtype = entry->dtype;
        if (tensor->tied_to)
            work->losses[i] = work->losses[qt_state_dict_index(work->dict, tensor->tied_to->name)];
    }
    return QT_OK;
}

// Returns through `tuned` the number of stages that an earlier run had fine-tuned.
static qt_status resume(const job *work, const qt_tuner *tuner, int *tuned, qt_error *err) {
    qt_journal *journal = work->journal;
    QT_TRY(qt_journal_recall(journal, "losses", work->losses, work->plan->count * sizeof *work->losses, err));
    QT_TRY(qt_journal_recall(journal, "tuned stages", tuned, sizeof *tuned, err));
    if (tuner->state)
        QT_TRY(qt_journal_recall(journal, "tuner", tuner->state, tuner->state_bytes, err));
    for (size_t i = 0; journal && i < work->plan->count; i++) {
        qt_tensor *tensor = work->dict->tensors.items[i];
        const qt_tensor *saved = qt_state_dict_find(&journal->earlier, tensor->name);
        work->changed[i] = saved && !tensor->tied_to && qt_shapes_equal(&saved->shape, &tensor->shape);
        if (work->changed[i])
            QT_TRY(copy_storage(work->dict, tensor, qt_tensor_owner(saved), err));
        tensor->dtype = qt_tensor_owner(tensor)->dtype;
    }
    return QT_OK;
}

qt_status qt_apply_plan(const qt_state_dict *in, const qt_plan *plan, const qt_plan_tools *tools,
                        qt_state_dict *out, qt_tensor_loss *losses, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    QT_TRY(start_output(in, out, err));
    for (size_t i = 0; i < plan->count; i++)
        losses[i] = (qt_tensor_loss){0};
    job work = {in, plan, tools->quantizer, out, losses, .journal = tools->journal};
    int tuned = 0;
    QT_TRY(QT_NEW(&scratch, work.changed, plan->count, err));
    QT_TRY(resume(&work, &tools->tuner, &tuned, err));
    // Stages mean nothing without fine-tuning between them.
    if (!tuned)
        QT_TRY(quantize_stages(&work, 1, tools->tuner.tune ? 1 : plan->stage_count, tools->calibration, err));
    work.journal = NULL;
    while (tools->tuner.tune && tuned < plan->stage_count) {
        if (tuned)
            QT_TRY(quantize_tuned_stage(&work, tuned + 1, tools->calibration, err));
        QT_TRY(tune_stage(&work, &tools->tuner, ++tuned, err));
        for (size_t i = 0; i < plan->count; i++)
            work.changed[i] = !out->tensors.items[i]->tied_to;
        QT_TRY(qt_journal_save(tools->journal, out, work.changed, err));
    }
    return finish(&work, err);
}

qt_status qt_preview_plan(const qt_state_dict *in, const qt_plan *plan, qt_state_dict *out, qt_error *err) {
    QT_TRY(start_output(in, out, err));
    for (size_t i = 0; i < plan->count; i++) {
        qt_tensor *tensor = out->tensors.items[i];
        const qt_plan_entry *entry = &plan->entries[i];
        if (needs_codes(tensor, entry) || (entry->packs_mask && !tensor->tied_to))
            QT_TRY(qt_tensor_set_parts(tensor, &entry->encoding, NULL, err));
        else if (needs_cast(tensor, entry))
            QT_TRY(qt_tensor_cast(out, tensor, entry->dtype, err));
    }
    return QT_OK;
}
