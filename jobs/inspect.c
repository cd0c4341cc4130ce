#include "jobs/inspect.h"

#include "base/json.h"
#include "base/numbers.h"
#include "ckpt/encodings/traits.h"
#include "convert/experts.h"
#include "convert/formats.h"
#include "convert/gguf/import/import.h"
#include "convert/history/recorded.h"
#include "families/family.h"
#include "jobs/history.h"
#include "regexes/families.h"
#include "regexes/plan.h"
#include "tasks/task.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK = 1024 };

static qt_status blame_pattern(qt_status status, qt_error *err) {
    if (status == QT_OK || status == QT_ERR_MEMORY)
        return status;
    qt_error cause = *err;
    return QT_FAIL(err, QT_ERR_USAGE, "--match: %s", cause.message);
}

static qt_status list_tensors(qt_inspection *inspection, qt_pattern *filter, qt_error *err) {
    qt_state_dict *dict = &inspection->dict;
    for (size_t i = 0; i < dict->tensors.count; i++) {
        const qt_tensor *tensor = dict->tensors.items[i];
        bool is_listed = true;
        if (filter)
            QT_TRY(blame_pattern(
                qt_pattern_match(filter, tensor->name, strlen(tensor->name), &is_listed, err), err));
        if (is_listed)
            QT_TRY(QT_PUSH(&dict->arena, &inspection->listed,
                           ((qt_listed_tensor){.tensor = tensor, .index = i}), err));
        inspection->has_checksums |= tensor->parts[0].has_crc;
    }
    return QT_OK;
}

static double rank_of(const qt_tensor *tensor, qt_tensor_order order) {
    double bytes = (double)qt_tensor_stored_bytes(tensor);
    if (order == QT_BY_BITS)
        return bytes / (double)qt_max(qt_tensor_elements(tensor), 1);
    return order == QT_BY_COST ? tensor->expected_kl : bytes;
}

static int compare_ranks(const void *a, const void *b, void *order) {
    const qt_listed_tensor *first = a;
    const qt_listed_tensor *second = b;
    double lead = rank_of(first->tensor, *(qt_tensor_order *)order) -
                  rank_of(second->tensor, *(qt_tensor_order *)order);
    if (lead != 0)
        return lead > 0 ? -1 : 1;
    return first->index < second->index ? -1 : 1;
}

static void sort_tensors(qt_inspection *inspection, qt_tensor_order order, const qt_reporter *reporter) {
    if (order == QT_AS_STORED || !inspection->listed.count)
        return;
    qsort_r(inspection->listed.items, inspection->listed.count, sizeof(qt_listed_tensor), compare_ranks,
            &order);
    if (order == QT_BY_COST && inspection->listed.items[0].tensor->expected_kl == 0)
        qt_report(
            reporter, QT_LEVEL_NOTICE,
            "%s: records no costs to sort by; quantize measures them when it calibrates, and only qtool's "
            "format keeps them",
            inspection->dict.path);
}

qt_encoding_text qt_storage_name(const qt_tensor *tensor) {
    qt_encoding_text name = qt_encoding_format(&tensor->encoding);
    const qt_encoding_traits *traits = qt_traits_of(&tensor->encoding);
    if (qt_is_dense(&tensor->encoding) || traits->has_fine_rates)
        snprintf(name.text, sizeof name.text, "%s",
                 qt_is_dense(&tensor->encoding) ? qt_dtype_name(tensor->dtype) : traits->name);
    return name;
}

const json_t *qt_training_scores(const qt_inspection *inspection) {
    const json_t *steps = qt_history(&inspection->dict);
    for (size_t i = json_array_size(steps); i-- > 0;) {
        const char *command = qt_json_get_string(json_array_get(steps, i), "command");
        if (command && strcmp(command, "train") == 0)
            return json_object_get(json_array_get(steps, i), "scores");
    }
    return NULL;
}

static int compare_shares(const void *a, const void *b) {
    const qt_storage_share *first = a;
    const qt_storage_share *second = b;
    if (first->bytes != second->bytes)
        return first->bytes < second->bytes ? 1 : -1;
    return strcmp(first->storage, second->storage);
}

static qt_status count_shares(qt_inspection *inspection, qt_error *err) {
    qt_state_dict *dict = &inspection->dict;
    qt_name_map indices = {0};
    uint64_t rest = dict->file_bytes;
    for (size_t i = 0; i < dict->tensors.count; i++) {
        const qt_tensor *tensor = dict->tensors.items[i];
        if (tensor->tied_to)
            continue;
        qt_encoding_text name = qt_storage_name(tensor);
        const char *storage = name.text;
        int64_t index = qt_name_map_find(&indices, storage, strlen(storage));
        if (index < 0) {
            index = (int64_t)inspection->shares.count;
            qt_storage_share fresh = {.storage = qt_arena_string(&dict->arena, storage)};
            QT_TRY(fresh.storage ? QT_PUSH(&dict->arena, &inspection->shares, fresh, err)
                                 : QT_FAIL_MEMORY(err));
            QT_TRY(qt_name_map_put(&indices, &dict->arena, fresh.storage, strlen(storage), index, err));
        }
        qt_storage_share *share = &inspection->shares.items[index];
        share->tensors++;
        share->parameters += qt_tensor_elements(tensor);
        share->bytes += qt_tensor_stored_bytes(tensor);
        rest -= qt_tensor_stored_bytes(tensor);
    }
    inspection->other_bytes = (int64_t)rest;
    if (inspection->shares.count)
        qsort(inspection->shares.items, inspection->shares.count, sizeof(qt_storage_share), compare_shares);
    return QT_OK;
}

static void fill_histogram(qt_dtype dtype, const qt_bytes *bytes, int64_t total, qt_value_stats *stats) {
    double range = stats->max / 2 - stats->min / 2; // halved, so that it cannot overflow
    for (int64_t start = 0; start < total; start += CHUNK) {
        size_t count = (size_t)qt_min(CHUNK, total - start);
        double values[CHUNK];
        qt_dtype_to_f64(dtype, bytes->data, (size_t)start, count, values);
        for (size_t i = 0; i < count; i++) {
            if (!isfinite(values[i]))
                continue;
            double position = range > 0 ? (values[i] / 2 - stats->min / 2) / range : 0;
            stats->histogram[qt_min((int64_t)(position * QT_HISTOGRAM_BINS), QT_HISTOGRAM_BINS - 1)]++;
        }
    }
}

static qt_status measure(const qt_tensor *tensor, qt_value_stats *stats, qt_error *err) {
    QT_AUTO(qt_bytes) bytes = {0};
    QT_TRY(qt_tensor_open_values(tensor, &bytes, err));
    *stats = (qt_value_stats){.min = NAN, .max = NAN};
    int64_t total = qt_tensor_elements(tensor) * (qt_dtype_is_complex(tensor->dtype) ? 2 : 1);
    // Sums are taken around the first value, so that a large mean does not drown the deviation.
    double origin = NAN;
    double sum = 0;
    double squares = 0;
    for (int64_t start = 0; start < total; start += CHUNK) {
        size_t count = (size_t)qt_min(CHUNK, total - start);
        double values[CHUNK];
        qt_dtype_to_f64(tensor->dtype, bytes.data, (size_t)start, count, values);
        for (size_t i = 0; i < count; i++) {
            double value = values[i];
            if (!isfinite(value)) {
                if (isnan(value))
                    stats->nans++;
                else
                    stats->infinities++;
                continue;
            }
            if (isnan(origin))
                origin = stats->min = stats->max = value;
            stats->min = value < stats->min ? value : stats->min;
            stats->max = value > stats->max ? value : stats->max;
            sum += value - origin;
            squares += (value - origin) * (value - origin);
        }
    }
    double finite = (double)(total - stats->nans - stats->infinities);
    stats->mean = finite > 0 ? origin + sum / finite : NAN;
    stats->deviation = finite > 0 ? sqrt(fmax(squares - sum * sum / finite, 0) / finite) : NAN;
    fill_histogram(tensor->dtype, &bytes, total, stats);
    return QT_OK;
}

static int64_t count_nans(const qt_tensor *tensor, const qt_bytes *bytes) {
    bool is_complex = qt_dtype_is_complex(tensor->dtype);
    if (!(is_complex || qt_dtype_is_float(tensor->dtype)) || qt_tensor_is_placeholder(tensor))
        return 0;
    int64_t nans = 0;
    int64_t total = qt_tensor_elements(tensor) * (is_complex ? 2 : 1);
    for (int64_t start = 0; start < total; start += CHUNK) {
        size_t count = (size_t)qt_min(CHUNK, total - start);
        float values[CHUNK];
        qt_dtype_to_f32(tensor->dtype, bytes->data, (size_t)start, count, values);
        for (size_t i = 0; i < count; i++)
            nans += isnan(values[i]) != 0;
    }
    return nans;
}

// Infinities pass, since masks hold them. Damage is told before NaN, which it may have caused.
static qt_status verify(const qt_state_dict *dict, const qt_reporter *reporter, qt_error *err) {
    QT_AUTO(qt_bytes) bytes = {0};
    const qt_tensor *first = NULL;
    int64_t nans_in_first = 0;
    size_t affected = 0;
    for (size_t i = 0; i < dict->tensors.count; i++) {
        const qt_tensor *tensor = dict->tensors.items[i];
        QT_TRY(qt_check_stop(reporter, err));
        if (!tensor->tied_to)
            QT_TRY(qt_tensor_open_values(tensor, &bytes, err));
        int64_t nans = tensor->tied_to ? 0 : count_nans(tensor, &bytes);
        if (nans && !affected++) {
            first = tensor;
            nans_in_first = nans;
        }
        qt_report_progress(reporter, "verifying", (int64_t)i + 1, (int64_t)dict->tensors.count, "tensors");
    }
    for (size_t i = 0; i < dict->attachments.count; i++)
        QT_TRY(qt_attachment_open(dict->attachments.items[i], &bytes, err));
    if (!first)
        return QT_OK;
    char others[64] = "";
    if (affected > 1)
        snprintf(others, sizeof others, ", and %zu more %s some", affected - 1,
                 affected == 2 ? "tensor has" : "tensors have");
    return QT_FAIL(err, QT_ERR_INPUT,
                   "%s: tensor %s: has %" PRId64 " NaN%s; take an earlier checkpoint, or see where they are "
                   "with --stats in place of --verify",
                   dict->path, first->name, nans_in_first, others);
}

static qt_status note_obstacle(qt_inspection *inspection, const qt_error *reason, qt_error *err) {
    inspection->cannot_run = qt_arena_string(&inspection->dict.arena, reason->message);
    return inspection->cannot_run && reason->status != QT_ERR_MEMORY ? QT_OK : QT_FAIL_MEMORY(err);
}

static qt_status try_binding(qt_inspection *inspection, qt_error *err) {
    qt_state_dict *dict = &inspection->dict;
    qt_error reason;
    if (qt_gguf_recognise(dict, &reason) != QT_OK)
        return note_obstacle(inspection, &reason, err);
    if (qt_has_gguf_names(dict)) // the tokenizer's files were made just now, and are not in the file
        qt_state_dict_detach(dict, QT_FOLDER_PREFIX);
    if (!qt_json_get_string(dict->architecture, "model_type") || qt_is_fairseq_model(dict))
        return QT_OK;
    QT_AUTO(qt_backend) backend = {.kernels = qt_kernels_available(0), .threads = 1};
    QT_AUTO(qt_state_dict) split = {0};
    QT_TRY(qt_state_dict_derive(&split, dict, err));
    split.path = dict->path;
    QT_TRY(qt_split_experts(&split, NULL, err));
    QT_AUTO(qt_model) model = {0};
    if (qt_model_bind(&model, &split, &backend, &reason) != QT_OK)
        return note_obstacle(inspection, &reason, err);
    inspection->head = qt_head_purpose(model.head_kind);
    return QT_OK;
}

qt_status qt_inspect(const char *path, const qt_inspect_options *options, qt_inspection *inspection,
                     qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_pattern *filter = NULL;
    if (options->match)
        QT_TRY(
            blame_pattern(qt_pattern_compile(&scratch, options->match, QT_ANCHOR_NONE, &filter, err), err));
    qt_state_dict *dict = &inspection->dict;
    qt_open_options opening = {.reporter = options->reporter,
                               .select = options->select,
                               .dictionary_folder = options->dictionary_folder,
                               .headers_only = options->headers_only};
    QT_TRY(qt_open_checkpoint(dict, path, &opening, err));
    QT_TRY(qt_read_recorded(dict, &inspection->recorded, err));
    QT_TRY(qt_history_adopt(dict, err));
    QT_TRY(count_shares(inspection, err));
    QT_TRY(try_binding(inspection, err));
    inspection->parameters = qt_state_dict_parameters(dict);
    inspection->bits_per_weight =
        inspection->parameters ? 8.0 * (double)dict->file_bytes / (double)inspection->parameters : NAN;
    QT_TRY(list_tensors(inspection, filter, err));
    sort_tensors(inspection, options->sort, options->reporter);
    size_t count = inspection->listed.count;
    if (options->match && count == 0)
        qt_report(options->reporter, QT_LEVEL_NOTICE, "%s: no tensor's name matches '%s'", path,
                  options->match);
    if (options->verify)
        QT_TRY(verify(dict, options->reporter, err));
    if (options->fingerprint) {
        uint64_t fingerprint = 0;
        QT_TRY(qt_model_fingerprint(dict, options->reporter, &fingerprint, err));
        inspection->fingerprint = qt_fingerprint_format(fingerprint);
    }
    for (size_t i = 0; options->stats && i < count; i++) {
        QT_TRY(qt_check_stop(options->reporter, err));
        QT_TRY(measure(inspection->listed.items[i].tensor, &inspection->listed.items[i].stats, err));
        qt_report_progress(options->reporter, "measuring", (int64_t)i + 1, (int64_t)count, "tensors");
    }
    return QT_OK;
}

void qt_inspection_release(qt_inspection *inspection) {
    json_decref(inspection->recorded);
    qt_state_dict_release(&inspection->dict);
    *inspection = (qt_inspection){0};
}
