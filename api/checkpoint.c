// Opening, reading, changing and writing checkpoints.
#include "api/call.h"
#include "base/json.h"
#include "ckpt/encodings/pq.h"
#include "ckpt/history.h"
#include "ckpt/matrix_view.h"
#include "convert/description.h"
#include "convert/formats.h"
#include "convert/standardisation.h"
#include "jobs/convert.h"
#include "jobs/history.h"

#include <stdlib.h>
#include <string.h>

// Whoever reads a recurrent model's tensors will run them elsewhere, as if they were exported.
static qt_status open_for_reading(qtool_checkpoint *made, const char *path, const qt_open_options *opening,
                                  bool keeps_standardisation, qt_error *err) {
    QT_TRY(qt_open_checkpoint(&made->dict, path, opening, err));
    if (!qt_needs_folding(&made->dict))
        return QT_OK;
    if (keeps_standardisation)
        return qt_json_set(made->dict.architecture, QT_KEEPS_STANDARDISATION, json_true(), err);
    qt_state_dict_release(&made->dict);
    QT_TRY(qt_open_checkpoint(&made->stored, path, &(qt_open_options){.select = opening->select}, err));
    QT_TRY(qt_state_dict_derive(&made->dict, &made->stored, err));
    qt_state_dict_detach(&made->dict, QT_TRAINING_PREFIX);
    made->dict.path = made->stored.path;
    made->is_folded = true;
    return qt_fold_standardisation(&made->dict, err);
}

static qt_status open_checkpoint(qt_call *call, const char *path, const char *text,
                                 qtool_checkpoint **checkpoint, qt_error *err) {
    QT_REQUIRE(checkpoint);
    *checkpoint = NULL;
    QT_TRY(qt_call_read_options(call, QT_FUNCTION_OPEN, text, err));
    const qt_convert_options *options = call->request.arguments;
    qt_open_options opening = {.reporter = &call->reporter,
                               .select = options->select,
                               .dictionary_folder = options->dictionary_folder};
    qtool_checkpoint *made = calloc(1, sizeof *made);
    if (!made)
        return QT_FAIL_MEMORY(err);
    qt_status status =
        path ? open_for_reading(made, path, &opening, options->task.keeps_standardisation, err) : QT_OK;
    status = qt_inputs_conclude(status, err);
    made->access = call->inputs.access;
    if (status == QT_OK)
        *checkpoint = made;
    else
        qtool_close(made);
    return status;
}

qtool_status qtool_open(const char *path, const char *options, qtool_checkpoint **checkpoint,
                        qtool_report *report) {
    QT_PUBLIC_CALL(report, open_checkpoint(call, path ? path : "", options, checkpoint, err));
}

qtool_status qtool_create(qtool_checkpoint **checkpoint, qtool_report *report) {
    QT_PUBLIC_CALL(report, open_checkpoint(call, NULL, NULL, checkpoint, err));
}

void qtool_close(qtool_checkpoint *checkpoint) {
    if (checkpoint) {
        qt_state_dict_release(&checkpoint->dict);
        qt_state_dict_release(&checkpoint->stored);
    }
    free(checkpoint);
}

size_t qtool_count(const qtool_checkpoint *checkpoint) {
    return checkpoint ? checkpoint->dict.tensors.count : 0;
}

static qt_status describe(const qtool_checkpoint *checkpoint, size_t index, qtool_tensor *description,
                          qt_error *err) {
    QT_REQUIRE(description);
    if (index >= qtool_count(checkpoint))
        return QT_FAIL(err, QT_ERR_USAGE, "there is no tensor %zu among %zu", index, qtool_count(checkpoint));
    const qt_tensor *tensor = checkpoint->dict.tensors.items[index];
    const qt_tensor *owner = qt_tensor_owner(tensor);
    *description = (qtool_tensor){tensor->name,
                                  qt_dtype_name(owner->dtype),
                                  qt_encoding_name(owner->encoding.kind),
                                  tensor->tied_to ? owner->name : NULL,
                                  tensor->shape.dims,
                                  tensor->shape.rank,
                                  qt_shape_bytes(&tensor->shape, owner->dtype)};
    return QT_OK;
}

qtool_status qtool_describe(const qtool_checkpoint *checkpoint, size_t index, qtool_tensor *tensor,
                            qtool_report *report) {
    QT_PUBLIC_CALL(report, describe(checkpoint, index, tensor, err));
}

qt_status qt_find_owner(const qtool_checkpoint *checkpoint, const char *name, qt_tensor **tensor,
                        qt_error *err) {
    QT_REQUIRE(checkpoint);
    QT_REQUIRE(name);
    *tensor = qt_state_dict_find(&checkpoint->dict, name);
    if (!*tensor)
        return QT_FAIL(err, QT_ERR_USAGE, "%s: has no tensor %.500s",
                       checkpoint->dict.path ? checkpoint->dict.path : "the checkpoint", name);
    *tensor = (*tensor)->tied_to ? (*tensor)->tied_to : *tensor;
    return QT_OK;
}

static qt_status check_room(const char *name, const void *values, size_t given, size_t needed,
                            const char *unit, qt_error *err) {
    if (given != needed)
        return QT_FAIL(err, QT_ERR_USAGE, "%s: has %zu %s, not %zu", name, needed, unit, given);
    if (needed)
        QT_REQUIRE(values);
    return QT_OK;
}

static qt_status read_values(const qtool_checkpoint *checkpoint, const char *name, void *values, size_t bytes,
                             qt_error *err) {
    qt_tensor *tensor = NULL;
    QT_TRY(qt_find_owner(checkpoint, name, &tensor, err));
    QT_TRY(check_room(name, values, bytes, qt_shape_bytes(&tensor->shape, tensor->dtype), "bytes", err));
    QT_AUTO(qt_bytes) decoded = {0};
    QT_TRY(qt_tensor_open_values(tensor, &decoded, err));
    if (bytes)
        memcpy(values, decoded.data, bytes);
    return QT_OK;
}

qtool_status qtool_read(const qtool_checkpoint *checkpoint, const char *name, void *values, size_t bytes,
                        qtool_report *report) {
    QT_PUBLIC_CALL(report, read_values(checkpoint, name, values, bytes, err));
}

static qt_status read_floats(const qtool_checkpoint *checkpoint, const char *name, float *values,
                             size_t count, qt_error *err) {
    qt_tensor *tensor = NULL;
    QT_TRY(qt_find_owner(checkpoint, name, &tensor, err));
    QT_TRY(check_room(name, values, count, (size_t)qt_tensor_elements(tensor), "elements", err));
    return qt_tensor_read_f32(tensor, values, err);
}

qtool_status qtool_read_floats(const qtool_checkpoint *checkpoint, const char *name, float *values,
                               size_t count, qtool_report *report) {
    QT_PUBLIC_CALL(report, read_floats(checkpoint, name, values, count, err));
}

static qt_status put(qtool_checkpoint *checkpoint, const char *name, const char *type, const int64_t *dims,
                     int rank, const void *values, qt_error *err) {
    QT_REQUIRE(checkpoint);
    QT_REQUIRE(name);
    QT_REQUIRE(type);
    checkpoint->is_edited = true;
    qt_dtype dtype;
    if (!qt_dtype_parse(type, &dtype))
        return QT_FAIL(err, QT_ERR_USAGE, "%s: '%.100s' is no dtype; write one such as F32, BF16 or I64",
                       name, type);
    qt_shape shape = {.rank = rank};
    if (rank > 0)
        QT_REQUIRE(dims);
    for (int axis = 0; axis < rank && axis < QT_MAX_RANK; axis++)
        shape.dims[axis] = dims[axis];
    QT_TRY_AT(qt_shape_check(&shape, dtype, err), err, "%s", name);
    qt_source source = qt_source_borrowed(values, qt_shape_bytes(&shape, dtype));
    if (!qt_state_dict_find(&checkpoint->dict, name))
        return qt_state_dict_add_dense(&checkpoint->dict, name, shape, dtype, source, err);
    qt_tensor *tensor = NULL;
    QT_TRY(qt_find_owner(checkpoint, name, &tensor, err));
    if (!qt_shapes_equal(&shape, &tensor->shape))
        return QT_FAIL(err, QT_ERR_USAGE, "%s: has the shape %s, not %s", name,
                       qt_shape_format(&tensor->shape).text, qt_shape_format(&shape).text);
    tensor->dtype = dtype;
    for (size_t i = 0; tensor->has_ties && i < checkpoint->dict.tensors.count; i++)
        if (checkpoint->dict.tensors.items[i]->tied_to == tensor)
            checkpoint->dict.tensors.items[i]->dtype = dtype;
    return qt_tensor_set_parts(tensor, &(qt_encoding){0}, &source, err);
}

qtool_status qtool_put(qtool_checkpoint *checkpoint, const char *name, const char *dtype,
                       const int64_t *shape, int rank, const void *values, qtool_report *report) {
    QT_PUBLIC_CALL(report, put(checkpoint, name, dtype, shape, rank, values, err));
}

static qt_status tie(qtool_checkpoint *checkpoint, const char *name, const char *target, qt_error *err) {
    qt_tensor *owner = NULL;
    QT_REQUIRE(name);
    QT_TRY(qt_find_owner(checkpoint, target, &owner, err));
    checkpoint->is_edited = true;
    return qt_state_dict_add_tie(&checkpoint->dict, name, owner->name, err);
}

qtool_status qtool_tie(qtool_checkpoint *checkpoint, const char *name, const char *target,
                       qtool_report *report) {
    QT_PUBLIC_CALL(report, tie(checkpoint, name, target, err));
}

static qt_status copy_attachment(qt_state_dict *to, const qt_attachment *attachment, qt_error *err) {
    size_t size = attachment->source.size;
    uint8_t *bytes = NULL;
    QT_TRY(QT_NEW(&to->arena, bytes, size + 1, err));
    QT_TRY(qt_attachment_read(attachment, bytes, size, err));
    return qt_state_dict_attach(to, attachment->name, qt_source_borrowed(bytes, size), attachment->deflate,
                                err);
}

static qt_status copy_description(qtool_checkpoint *checkpoint, const qtool_checkpoint *source,
                                  qt_error *err) {
    QT_REQUIRE(checkpoint);
    QT_REQUIRE(source);
    QT_AUTO(qt_state_dict) kept = {0};
    QT_TRY(qt_state_dict_copy_description(&kept, &source->dict, err));
    QT_TRY(qt_history_adopt(&kept, err));
    qt_state_dict_detach(&kept, QT_TRAINING_PREFIX);
    qt_state_dict_detach(&kept, QT_TORCH_PREFIX);
    checkpoint->is_edited = true;
    qt_access_merge(&checkpoint->access, &source->access);
    qt_state_dict_detach(&checkpoint->dict, "");
    for (size_t i = 0; i < kept.attachments.count; i++)
        QT_TRY(copy_attachment(&checkpoint->dict, kept.attachments.items[i], err));
    qt_state_dict_detach(&kept, ""); // which only borrows them
    return qt_state_dict_copy_description(&checkpoint->dict, &kept, err);
}

qtool_status qtool_copy_description(qtool_checkpoint *checkpoint, const qtool_checkpoint *source,
                                    qtool_report *report) {
    QT_PUBLIC_CALL(report, copy_description(checkpoint, source, err));
}

// The scores in a history are no longer those of the weights.
static qt_status write_edited(const qt_state_dict *dict, const char *path, const char *format,
                              const qt_write_options *writing, qt_error *err) {
    QT_AUTO(qt_state_dict) edited = {0};
    QT_TRY(qt_state_dict_derive(&edited, dict, err));
    edited.format = dict->format;
    edited.path = dict->path;
    edited.unknown_packing = dict->unknown_packing;
    QT_TRY(qt_history_adopt(&edited, err));
    json_auto_t *step = json_pack("{ss ss}", "command", "edit", "tool", QT_OWN_TOOL);
    if (!step)
        return QT_FAIL_MEMORY(err);
    if (qt_history(&edited))
        QT_TRY(qt_history_append(&edited, step, err));
    return qt_save_checkpoint(&edited, path, format, writing, err);
}

static qt_status write_checkpoint(qt_call *call, const qtool_checkpoint *checkpoint, const char *path,
                                  const char *text, qt_error *err) {
    QT_REQUIRE(checkpoint);
    QT_REQUIRE(path);
    QT_TRY(qt_call_read_options(call, QT_FUNCTION_WRITE, text, err));
    const qt_convert_options *options = call->request.arguments;
    qt_write_options writing = {.overwrite = call->request.common.force, .reporter = &call->reporter};
    call->inputs.access = checkpoint->access;
    if (checkpoint->is_edited)
        return write_edited(&checkpoint->dict, path, options->to, &writing, err);
    return qt_save_checkpoint(checkpoint->is_folded ? &checkpoint->stored : &checkpoint->dict, path,
                              options->to, &writing, err);
}

qtool_status qtool_write(const qtool_checkpoint *checkpoint, const char *path, const char *options,
                         qtool_report *report) {
    QT_PUBLIC_CALL(report, write_checkpoint(call, checkpoint, path, options, err));
}

static size_t codebook_count(const qt_tensor *tensor) {
    const qt_pq_parameters *pq = qt_as_pq(&tensor->encoding);
    return pq ? (size_t)pq->centroids * (size_t)pq->block_size : 0;
}

static qt_status read_codes(const qtool_checkpoint *checkpoint, const char *name, size_t *count,
                            int64_t *indices, qt_error *err) {
    qt_tensor *tensor = NULL;
    QT_REQUIRE(count);
    QT_TRY(qt_find_owner(checkpoint, name, &tensor, err));
    *count = codebook_count(tensor);
    if (!*count || !indices)
        return QT_OK;
    const qt_encoding *encoding = &tensor->encoding;
    QT_AUTO(qt_arena) scratch = {0};
    uint32_t *codes = NULL;
    QT_TRY(QT_NEW(&scratch, codes, qt_pq_block_count(encoding, &tensor->shape), err));
    QT_TRY(qt_tensor_read_pq_codes(tensor, codes, err));
    qt_matrix_view view = qt_encoding_view(encoding, &tensor->shape);
    qt_matrix_size size = view.size;
    int64_t block = encoding->pq.block_size;
    for (int64_t row = 0; row < size.rows; row++, codes += (size.columns + block - 1) / block)
        for (int64_t column = 0; column < size.columns; column++)
            indices[qt_matrix_view_index(&view, row, column)] =
                codes[column / block] * block + column % block;
    return QT_OK;
}

qtool_status qtool_read_codes(const qtool_checkpoint *checkpoint, const char *name, size_t *count,
                              int64_t *indices, qtool_report *report) {
    QT_PUBLIC_CALL(report, read_codes(checkpoint, name, count, indices, err));
}

static qt_status put_codebook(qtool_checkpoint *checkpoint, const char *name, const float *values,
                              size_t count, qt_error *err) {
    qt_tensor *tensor = NULL;
    QT_TRY(qt_find_owner(checkpoint, name, &tensor, err));
    if (!codebook_count(tensor))
        return QT_FAIL(err, QT_ERR_USAGE, "%s: has no codebook, since it is not stored as pq", name);
    QT_TRY(check_room(name, values, count, codebook_count(tensor), "values in its codebook", err));
    checkpoint->is_edited = true;
    return qt_tensor_set_pq_codebook(&checkpoint->dict, tensor, values, err);
}

qtool_status qtool_put_codebook(qtool_checkpoint *checkpoint, const char *name, const float *values,
                                size_t count, qtool_report *report) {
    QT_PUBLIC_CALL(report, put_codebook(checkpoint, name, values, count, err));
}
