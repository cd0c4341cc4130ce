#include "quantize/calibration/collected.h"

#include "base/buffer.h"
#include "base/file.h"
#include "base/path.h"
#include "convert/gguf/gguf.h"
#include "convert/gguf/imatrix.h"
#include "quantize/calibration/imatrix.h"

#include <math.h>
#include <string.h>

#define MARK "qtool/statistics"
#define LAYER "/layer"
#define REMEDY "; collect them for this model again"

enum { FACT_KIND, FACT_INPUT_AXIS, FACT_SAMPLES, FACTS };
enum { KIND_LINEAR = 1, KIND_CONVOLUTION, KIND_TABLE, KIND_BUFFER, KIND_OUTPUT_LAYER, KIND_TIED_TABLE };

static qt_status find_part(const qt_collected *collected, const char *name, const char *part, int64_t count,
                           const qt_tensor **found, qt_error *err) {
    QT_AUTO(qt_buffer) whole = {0};
    qt_buffer_format(&whole, "%s%s", name, part);
    QT_TRY(qt_buffer_check(&whole, err));
    *found = qt_state_dict_find(&collected->file, whole.data);
    if (*found && qt_tensor_elements(*found) == count)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_INPUT, "%s: %s: %s" REMEDY, collected->file.path, whole.data,
                   *found ? "does not fit the weight's shape" : "is missing");
}

static qt_status read_part(const qt_collected *collected, const char *name, const char *part, int64_t count,
                           float *values, qt_error *err) {
    const qt_tensor *tensor = NULL;
    QT_TRY(find_part(collected, name, part, count, &tensor, err));
    QT_TRY(qt_tensor_read_f32(tensor, values, err));
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return QT_FAIL(err, QT_ERR_NUMERIC, "%s: %s: holds NaN or infinity" REMEDY, collected->file.path,
                           tensor->name);
    return QT_OK;
}

static qt_matrix_size size_of(const qt_collected *collected, size_t index) {
    return qt_encoding_matrix(&(qt_encoding){.transposed = collected->hints[index].input_major},
                              &collected->model->tensors.items[index]->shape);
}

static qt_status match_layer(qt_collected *collected, const char *name, const qt_tensor *tensor,
                             qt_error *err) {
    size_t index = (size_t)qt_state_dict_index(collected->model, qt_tensor_owner(tensor)->name);
    float facts[FACTS];
    QT_TRY(read_part(collected, name, LAYER, FACTS, facts, err));
    float kind = facts[FACT_KIND];
    collected->hints[index] =
        (qt_layer_hint){.known = true,
                        .input_major = facts[FACT_INPUT_AXIS] == 0,
                        .is_table = kind == KIND_TABLE || kind == KIND_TIED_TABLE,
                        .is_buffer = kind == KIND_BUFFER,
                        .is_output = kind == KIND_OUTPUT_LAYER || kind == KIND_TIED_TABLE};
    if (collected->hints[index].is_buffer || !(facts[FACT_SAMPLES] > 0) || collected->names[index])
        return QT_OK;
    if (tensor->shape.rank < 2)
        return QT_FAIL(err, QT_ERR_INPUT, "%s: %s: is no matrix in %s" REMEDY, collected->file.path, name,
                       collected->model->path);
    qt_matrix_size size = size_of(collected, index);
    const qt_tensor *found = NULL;
    QT_TRY(find_part(collected, name, "/sensitivity", size.rows, &found, err));
    QT_TRY(find_part(collected, name, "/moments", size.columns < INT32_MAX ? size.columns * size.columns : -1,
                     &found, err));
    collected->names[index] = name;
    collected->layers++;
    return QT_OK;
}

// Fails unless most of the file's layers are the model's.
static qt_status match_layers(qt_collected *collected, const qt_state_dict *model, qt_error *err) {
    qt_state_dict *file = &collected->file;
    float version = 0;
    QT_TRY(read_part(collected, MARK, "", 1, &version, err));
    if (version != 1)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "%s: is from a later qtool; upgrade this one", file->path);

    const char *stranger = "";
    size_t known = 0;
    for (size_t i = 0; i < file->tensors.count; i++) {
        const char *whole = file->tensors.items[i]->name;
        if (!qt_ends_with(whole, LAYER))
            continue;
        const char *name = qt_arena_copy(&file->arena, whole, strlen(whole) - strlen(LAYER));
        if (!name)
            return QT_FAIL_MEMORY(err);
        const qt_tensor *tensor = qt_state_dict_find(model, name);
        if (tensor)
            QT_TRY(match_layer(collected, name, tensor, err));
        else if (!collected->strangers++)
            stranger = name;
        known += tensor != NULL;
    }
    if (collected->layers && collected->strangers < known)
        return QT_OK;
    if (collected->layers)
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "%s: %zu of its %zu layers, such as %.200s, are not in %s; a library may rename them as "
            "it loads, so use qtool collect, or quantize what qtool.save wrote of the same model",
            file->path, collected->strangers, collected->strangers + known, stranger, model->path);
    return QT_FAIL(
        err, QT_ERR_INPUT,
        "%s: none of its layers%s%.200s is in %s; quantize what qtool.save wrote of the same model",
        file->path, *stranger ? " such as " : "", stranger, model->path);
}

qt_status qt_collected_open(qt_collected *collected, const char *path, const qt_state_dict *dict,
                            const qt_reporter *reporter, qt_error *err) {
    QT_AUTO(qt_mapped_file) file = {0};
    qt_error ignored;
    if (!path || qt_mapped_file_open(&file, path, &ignored) != QT_OK ||
        !(qt_checkpoint_detect(&file) || qt_gguf_detect(&file) || qt_old_imatrix_detect(&file)))
        return QT_OK;
    QT_TRY(qt_open_checkpoint(&collected->file, path, NULL, err));
    collected->is_imatrix = qt_is_imatrix(&collected->file);
    if (!collected->is_imatrix && !qt_state_dict_find(&collected->file, MARK))
        return QT_FAIL(
            err, QT_ERR_USAGE,
            "%s: is a checkpoint; calibrate on data, an importance matrix, or what qtool collect wrote",
            path);
    collected->model = dict;
    QT_TRY(QT_NEW(&collected->file.arena, collected->hints, dict->tensors.count, err));
    QT_TRY(QT_NEW(&collected->file.arena, collected->names, dict->tensors.count, err));
    QT_TRY(collected->is_imatrix ? qt_imatrix_match(collected, reporter, err)
                                 : match_layers(collected, dict, err));
    qt_report(reporter, QT_LEVEL_INFO, "calibrating by the statistics of %zu layers in %s", collected->layers,
              path);
    if (collected->strangers)
        qt_report(reporter, QT_LEVEL_NOTICE, "%s: %zu of its layers are not in %s, and go unused", path,
                  collected->strangers, dict->path);
    return QT_OK;
}

void qt_collected_release(qt_collected *collected) {
    qt_state_dict_release(&collected->file);
    *collected = (qt_collected){0};
}

qt_status qt_collected_of_layer(const qt_collected *collected, size_t tensor, const qt_encoding *encoding,
                                qt_arena *owner, qt_layer_statistics *statistics, qt_error *err) {
    const char *name = collected->names[tensor];
    *statistics = (qt_layer_statistics){0};
    if (!name || encoding->transposed != collected->hints[tensor].input_major)
        return QT_OK;
    if (collected->is_imatrix) {
        *statistics = qt_imatrix_of_layer(collected, tensor, encoding);
        return QT_OK;
    }
    qt_matrix_size size = size_of(collected, tensor);
    float facts[FACTS];
    float *hessian = NULL;
    float *rows = NULL;
    QT_TRY(QT_NEW(owner, hessian, size.columns * size.columns, err));
    QT_TRY(QT_NEW(owner, rows, size.rows, err));
    QT_TRY(read_part(collected, name, LAYER, FACTS, facts, err));
    QT_TRY(read_part(collected, name, "/moments", size.columns * size.columns, hessian, err));
    QT_TRY(read_part(collected, name, "/sensitivity", size.rows, rows, err));
    *statistics = (qt_layer_statistics){hessian, facts[FACT_SAMPLES], .row_weights = rows};
    return QT_OK;
}
