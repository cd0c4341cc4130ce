#include "quantize/stages.h"

#include "ckpt/encodings/int.h"
#include "families/others.h"
#include "quantize/adapt_plan.h"
#include "quantize/calibration/input_peaks.h"
#include "quantize/encodings/methods.h"
#include "text/tokenizer/tokenizer.h"

#include <stdio.h>

typedef struct job {
    const qt_plan *plan;
    const qt_quantizer *quantizer;
    qt_state_dict *dict;
    qt_tensor_loss *losses;
    qt_spool *spool;
    int tuned; // how many stages have been fine-tuned
} job;

static qt_status start_output(const qt_state_dict *in, qt_state_dict *out, qt_error *err) {
    QT_TRY(qt_state_dict_derive(out, in, err));
    qt_state_dict_detach(out, QT_TRAINING_PREFIX);
    qt_state_dict_detach(out, QT_FOREIGN_PREFIX);
    // It is all that describes a model that came from GGUF.
    const qt_attachment *header = qt_state_dict_attachment(in, QT_GGUF_HEADER_ATTACHMENT);
    if (header)
        QT_TRY(qt_state_dict_attach(out, header->name, header->source, true, err));
    return qt_tokenizer_drop_twins(out, qt_tokenizer_of_type, err);
}

// A tensor that already has its encoding keeps its codes: choosing them again could only lose.
static bool needs_codes(const qt_tensor *tensor, const qt_plan_entry *entry) {
    return entry->stage && !tensor->tied_to && !qt_encodings_equal(&tensor->encoding, &entry->encoding);
}

static bool needs_cast(const qt_tensor *tensor, const qt_plan_entry *entry) {
    return !tensor->tied_to && qt_is_dense(&entry->encoding) &&
           (tensor->dtype != entry->dtype || !qt_is_dense(&tensor->encoding));
}

typedef struct spool_key {
    char text[64];
} spool_key;

// A tensor is spooled when it is "coded" after so many stages of fine-tuning, and when the last has "tuned"
// it.
static spool_key key_of(const char *event, int tuned, size_t index) {
    spool_key key;
    snprintf(key.text, sizeof key.text, "%s/%d/%zu", event, tuned, index);
    return key;
}

static qt_status recall(const job *work, const char *event, size_t index, bool *found, qt_error *err) {
    return qt_spool_recall_tensor(work->spool, key_of(event, work->tuned, index).text,
                                  work->dict->tensors.items[index], &work->losses[index], found, err);
}

static qt_status quantize_one(void *user, size_t index, const qt_encoding *encoding,
                              const qt_layer_statistics *statistics, qt_error *err) {
    const job *work = user;
    QT_AUTO(qt_state_dict) scratch = {0};
    qt_tensor coded = *work->dict->tensors.items[index];
    qt_tensor_loss loss;
    qt_encoding of_weights = *encoding;
    bool has_input_scale = qt_as_int(encoding) && encoding->integer.inputs.is_static;
    if (has_input_scale)
        of_weights.integer.inputs = (qt_input_rounding){0};
    QT_TRY(qt_quantize_tensor(work->quantizer, &scratch, &coded, &of_weights, statistics, &loss, err));
    if (has_input_scale)
        QT_TRY(qt_add_input_scale(&scratch, &coded, &work->plan->entries[index], err));
    return qt_spool_put_tensor(work->spool, key_of("coded", work->tuned, index).text, &coded, &loss, err);
}

static qt_status recall_coded(void *user, size_t index, bool *found, qt_error *err) {
    return recall(user, "coded", index, found, err);
}

static qt_status quantize_stages(const job *work, int first, int last, qt_calibration *calibration,
                                 qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    char task[64] = "quantizing";
    qt_layer_visitor visitor = {NULL,         work->plan->count, quantize_one, recall_coded,
                                (void *)work, work->spool,       work->dict,   work->quantizer->reporter,
                                task};
    QT_TRY(QT_NEW(&scratch, visitor.wanted, visitor.count, err));
    for (size_t i = 0; i < visitor.count; i++) {
        const qt_plan_entry *entry = &work->plan->entries[i];
        if (entry->stage >= first && entry->stage <= last && needs_codes(work->dict->tensors.items[i], entry))
            visitor.wanted[i] = &entry->encoding;
    }
    if (work->plan->stage_count > 1 && first == last)
        snprintf(task, sizeof task, "quantizing, stage %d of %d", first, work->plan->stage_count);
    return qt_calibration_walk(calibration, work->dict, &visitor, err);
}

// Fine-tuning has changed the model, so the stage answers to the model as it is now.
static qt_status quantize_tuned_stage(const job *work, int stage, qt_calibration *original, qt_error *err) {
    if (!original || !original->samples)
        return quantize_stages(work, stage, stage, original, err);
    QT_AUTO(qt_state_dict) before = {0};
    QT_AUTO(qt_calibration) calibration = {0};
    QT_TRY(qt_state_dict_derive(&before, work->dict, err));
    QT_TRY(qt_calibration_open(&calibration, &before, original->samples, work->quantizer, NULL, err));
    return quantize_stages(work, stage, stage, &calibration, err);
}

// The note that ends a stage of fine-tuning, and holds the tuner's state.
static spool_key end_of_stage(int stage) {
    return key_of(QT_SPOOL_PASSING "end", stage, 0);
}

static qt_status spool_tuned(const job *work, const qt_state_dict *tuned, qt_error *err) {
    for (size_t i = 0; i < work->plan->count; i++) {
        const qt_tensor *before = work->dict->tensors.items[i];
        if (before->tied_to)
            continue;
        const qt_tensor *found = qt_state_dict_find(tuned, before->name);
        const qt_tensor *after = found ? qt_tensor_owner(found) : NULL;
        if (!after || !qt_shapes_equal(&after->shape, &before->shape) ||
            qt_method_of(&after->encoding) != qt_method_of(&before->encoding))
            return QT_FAIL(err, QT_ERR_INPUT,
                           "after fine-tuning stage %d: %s: it was lost, or changed its shape or encoding",
                           work->tuned, before->name);
        QT_TRY(qt_spool_put_tensor(work->spool, key_of("tuned", work->tuned, i).text, after, &work->losses[i],
                                   err));
    }
    return QT_OK;
}

// Names, order, ties and description stay the original's.
static qt_status recall_tuned(const job *work, qt_error *err) {
    for (size_t i = 0; i < work->plan->count; i++) {
        qt_tensor *tensor = work->dict->tensors.items[i];
        bool found = false;
        QT_TRY(recall(work, "tuned", i, &found, err));
        tensor->dtype = qt_tensor_owner(tensor)->dtype;
    }
    return qt_check_values(work->dict, work->plan, work->quantizer->reporter, err);
}

static qt_status tune_next_stage(job *work, const qt_tuner *tuner, qt_error *err) {
    QT_AUTO(qt_state_dict) tuned = {0};
    int stage = ++work->tuned;
    qt_backend *backend = work->quantizer->backend;
    bool fixed_point = backend->fixed_point;
    backend->fixed_point = false; // training has its own flags for precision
    qt_status status = tuner->tune(tuner->user, stage, work->plan->stage_count, work->dict, &tuned, err);
    backend->fixed_point = fixed_point;
    QT_TRY(status);
    QT_TRY(spool_tuned(work, &tuned, err));
    QT_TRY_AT(recall_tuned(work, err), err, "after fine-tuning stage %d", stage);
    return qt_spool_put(work->spool, end_of_stage(stage).text, tuner->state, tuner->state_bytes, err);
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

// Goes on from the last stage that an earlier run fine-tuned, if any.
static qt_status resume(job *work, const qt_tuner *tuner, qt_error *err) {
    while (qt_spool_find(work->spool, end_of_stage(work->tuned + 1).text))
        work->tuned++;
    if (!work->tuned)
        return QT_OK;
    QT_TRY(qt_spool_exchange(work->spool, end_of_stage(work->tuned).text, tuner->state, tuner->state_bytes,
                             err));
    return recall_tuned(work, err);
}

qt_status qt_apply_plan(const qt_state_dict *in, const qt_plan *plan, const qt_plan_tools *tools,
                        qt_state_dict *out, qt_tensor_loss *losses, qt_error *err) {
    QT_TRY(start_output(in, out, err));
    for (size_t i = 0; i < plan->count; i++)
        losses[i] = (qt_tensor_loss){0};
    job work = {plan, tools->quantizer, out, losses, .spool = tools->spool};
    QT_TRY(resume(&work, &tools->tuner, err));
    // Stages mean nothing without fine-tuning between them.
    if (!work.tuned)
        QT_TRY(quantize_stages(&work, 1, tools->tuner.tune ? 1 : plan->stage_count, tools->calibration, err));
    while (tools->tuner.tune && work.tuned < plan->stage_count) {
        if (work.tuned)
            QT_TRY(quantize_tuned_stage(&work, work.tuned + 1, tools->calibration, err));
        QT_TRY(tune_next_stage(&work, &tools->tuner, err));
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

double qt_planned_bits(const qt_tensor *tensor, const qt_plan_entry *entry) {
    return 8 * (double)qt_encoding_bytes(&entry->encoding, &tensor->shape, entry->dtype) /
           (double)qt_tensor_elements(tensor);
}
