#include "quantize/fingerprint.h"

#include "base/deflate.h"
#include "base/random.h"

#include <stdlib.h>

enum { PIECE_BYTES = 8 << 20 };

static void mix_bytes(uint64_t *hash, const void *bytes, size_t size) {
    *hash = qt_random_key(*hash, bytes ? qt_crc32(0, bytes, size) : 0);
}

static void mix_text(uint64_t *hash, const char *text) {
    *hash = qt_random_key_named(*hash, text ? text : "");
}

static qt_status mix_tensor(uint64_t *hash, const qt_tensor *tensor, qt_error *err) {
    mix_text(hash, tensor->name);
    mix_text(hash, qt_shape_format(&tensor->shape).text);
    int parts =
        tensor->tied_to ? 0 : qt_encoding_layout(&tensor->encoding, &tensor->shape, tensor->dtype).count;
    for (int part = 0; part < parts && !qt_tensor_is_placeholder(tensor); part++) {
        QT_AUTO(qt_bytes) bytes = {0};
        QT_TRY(qt_tensor_open_part(tensor, part, &bytes, err));
        // A piece at a time, so that a large tensor is never in memory whole.
        for (size_t done = 0; done < bytes.size; done += PIECE_BYTES) {
            size_t size = bytes.size - done < PIECE_BYTES ? bytes.size - done : PIECE_BYTES;
            mix_bytes(hash, bytes.data + done, size);
            if (bytes.file && done + size < bytes.size)
                qt_mapped_file_evict(bytes.file, bytes.data + done, size);
        }
    }
    return QT_OK;
}

#define MIX_NUMBERS(hash, ...) mix_bytes(hash, (const double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}))

static void mix_task(uint64_t *hash, const qt_task_options *t) {
    MIX_NUMBERS(hash, t->max_tokens, t->batch_size, t->batch_size_multiple, t->tokens_per_sample,
                t->mask_probability, t->doc_stride, t->window, t->truncate_source, t->upsample_primary,
                t->joins_valid_shards);
    const char *const texts[] = {t->name,
                                 t->break_mode,
                                 t->dataset.source_language,
                                 t->dataset.target_language,
                                 t->label_column,
                                 t->text_columns[0],
                                 t->text_columns[1],
                                 t->sequence_column,
                                 t->features,
                                 t->head};
    for (size_t i = 0; i < QT_COUNT(texts); i++)
        mix_text(hash, texts[i]);
}

static void mix_steps(uint64_t *hash, const qt_optimizer_options *o, const qt_schedule *s) {
    MIX_NUMBERS(hash, o->kind, o->betas[0], o->betas[1], o->epsilon, o->patience, o->momentum,
                o->weight_decay);
    MIX_NUMBERS(hash, s->kind, s->lr, s->warmup_updates, s->warmup_init_lr, s->shrink, s->force_anneal,
                s->total_updates, s->power, s->end_lr, s->period, s->period_growth, s->min_lr, s->patience,
                s->threshold);
}

// Validation counts, since the last stage keeps its best model.
static void mix_validation(uint64_t *hash, const qt_validation_options *v) {
    MIX_NUMBERS(hash, v->disabled, v->interval_epochs, v->interval_updates, v->after_updates, v->metric,
                v->patience);
    mix_text(hash, v->subset);
}

static void mix_tuning(uint64_t *hash, const qt_tuning_options *tuning) {
    const qt_train_options *t = &tuning->training;
    MIX_NUMBERS(hash, tuning->updates, tuning->epochs, tuning->distillation, tuning->imitates,
                tuning->rounds);
    MIX_NUMBERS(hash, t->noise.pq, t->noise.scalar, t->noise.block_size, t->label_smoothing, t->clip_norm,
                t->precision, t->sentence_average, qt_batches_per_update(t));
    mix_text(hash, tuning->data);
    mix_text(hash, t->train_subset);
    mix_task(hash, &tuning->task);
    mix_steps(hash, &t->optimizer, &t->schedule);
    mix_validation(hash, &t->validation);
}

static void mix_batches(uint64_t *hash, const qt_state_dict *dict, const qt_batches *batches) {
    for (size_t i = 0; i < batches->count; i++) {
        const float *series = batches->items[i].series;
        if (series)
            mix_bytes(hash, series,
                      (size_t)(qt_token_count(batches->items[i].target) *
                               json_integer_value(json_object_get(dict->architecture, "input_size"))) *
                          sizeof *series);
        const qt_sequences sides[] = {batches->items[i].source, batches->items[i].target};
        for (size_t side = 0; side < QT_COUNT(sides); side++) {
            mix_bytes(hash, sides[side].ids, (size_t)qt_token_count(sides[side]) * sizeof(int32_t));
            mix_bytes(hash, sides[side].offsets, (size_t)(sides[side].count + 1) * sizeof(int32_t));
        }
    }
}

uint64_t qt_judges_fingerprint(const qt_model *model, const qt_batches *judges) {
    uint64_t hash = 0;
    mix_batches(&hash, model->dict, judges);
    for (const qt_model_input *input = judges->items; input < judges->items + judges->count; input++) {
        mix_bytes(&hash, input->labels, (size_t)qt_label_count(model, input) * sizeof *input->labels);
        if (input->numbers)
            mix_bytes(&hash, input->numbers, (size_t)qt_number_count(model, input) * sizeof *input->numbers);
    }
    return hash;
}

qt_status qt_input_fingerprint(const qt_state_dict *dict, const qt_samples *samples, uint64_t seed,
                               uint64_t *hash, qt_error *err) {
    *hash = qt_random_key_named(seed, QTOOL_VERSION);
    for (size_t i = 0; i < dict->tensors.count; i++)
        QT_TRY(mix_tensor(hash, dict->tensors.items[i], err));
    mix_batches(hash, dict, &samples->batches);
    return QT_OK;
}

static void mix_json(uint64_t *hash, const json_t *value) {
    char *text = json_dumps(value, JSON_SORT_KEYS);
    mix_text(hash, text);
    free(text);
}

uint64_t qt_self_calibration_fingerprint(uint64_t of_input, const qt_state_dict *dict,
                                         const qt_sample_order *order) {
    uint64_t hash = of_input;
    mix_json(&hash, dict->architecture);
    MIX_NUMBERS(&hash, order->calibration, order->task->tokens_per_sample);
    return hash;
}

uint64_t qt_run_fingerprint(uint64_t of_input, const qt_state_dict *dict, const qt_plan *plan,
                            const qt_run_choices *choices) {
    uint64_t hash = of_input;
    mix_json(&hash, dict->architecture); // with the rates of dropout
    MIX_NUMBERS(&hash, choices->bits_per_weight, choices->target_bytes, choices->tokens_per_sample);
    for (const qt_plan_entry *entry = plan->entries; entry < plan->entries + plan->count; entry++) {
        json_auto_t *encoding = qt_encoding_to_json(&entry->encoding);
        MIX_NUMBERS(&hash, entry->stage, entry->dtype, entry->budgeted);
        mix_json(&hash, encoding);
    }
    if (choices->tuning)
        mix_tuning(&hash, choices->tuning);
    return hash;
}
