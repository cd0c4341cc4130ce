// Writes what torch.save(state_dict) would, in the opcodes that weights_only=True accepts.
#include "base/numbers.h"
#include "convert/description.h"
#include "convert/pickle/opcodes.h"
#include "convert/torch/dtypes.h"
#include "convert/torch/torch.h"
#include "convert/zip/zip.h"

#include "ckpt/cursor.h"

#include <inttypes.h>
#include <string.h>

#define FOLDER "archive/"

enum { PROTOCOL = 2, KEY_BYTES = 48 };

static void emit(qt_buffer *out, qt_pickle_opcode opcode) {
    qt_append_integer(out, opcode, 1);
}

static void emit_text(qt_buffer *out, const char *text) {
    emit(out, QT_OPCODE_BINUNICODE);
    qt_append_integer(out, strlen(text), 4);
    qt_buffer_append_text(out, text);
}

static void emit_size(qt_buffer *out, int64_t size) {
    bool wide = size > INT32_MAX;
    emit(out, wide ? QT_OPCODE_LONG1 : QT_OPCODE_BININT);
    if (wide)
        qt_append_integer(out, sizeof size, 1);
    qt_append_integer(out, (uint64_t)size, wide ? 8 : 4);
}

static void emit_sizes(qt_buffer *out, const int64_t *sizes, int count) {
    emit(out, QT_OPCODE_MARK);
    for (int i = 0; i < count; i++)
        emit_size(out, sizes[i]);
    emit(out, QT_OPCODE_TUPLE);
}

static void emit_global(qt_buffer *out, const char *module, const char *name) {
    emit(out, QT_OPCODE_GLOBAL);
    qt_buffer_format(out, "%s\n%s\n", module, name);
}

static void emit_ordered_dict(qt_buffer *out) {
    emit_global(out, "collections", "OrderedDict");
    emit(out, QT_OPCODE_EMPTY_TUPLE);
    emit(out, QT_OPCODE_REDUCE);
}

// ("storage", class, key, device, count); an untyped storage counts bytes.
static void emit_storage(qt_buffer *out, const qt_tensor *tensor, const qt_torch_dtype *type, int64_t key) {
    char key_text[KEY_BYTES];
    snprintf(key_text, sizeof key_text, "%" PRId64, key);
    emit(out, QT_OPCODE_MARK);
    emit_text(out, "storage");
    emit_global(out, type->storage ? "torch" : "torch.storage",
                type->storage ? type->storage : "UntypedStorage");
    emit_text(out, key_text);
    emit_text(out, "cpu");
    emit_size(out, type->storage ? qt_tensor_elements(tensor)
                                 : (int64_t)qt_shape_bytes(&tensor->shape, tensor->dtype));
    emit(out, QT_OPCODE_TUPLE);
    emit(out, QT_OPCODE_BINPERSID);
}

static qt_status emit_tensor(qt_buffer *out, const qt_tensor *tensor, int64_t key, qt_error *err) {
    const qt_torch_dtype *type = qt_torch_dtype_of(tensor->dtype);
    qt_shape shape = tensor->shape;
    int packing = qt_torch_values_per_element(tensor->dtype);
    if (!type || (shape.rank && shape.dims[shape.rank - 1] % packing))
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "tensor %s: PyTorch cannot hold %s %s; add --dtype f16",
                       tensor->name, qt_dtype_name(tensor->dtype), qt_shape_format(&shape).text);
    if (shape.rank)
        shape.dims[shape.rank - 1] /= packing;
    int64_t strides[QT_MAX_RANK] = {0};
    for (int64_t axis = shape.rank - 1, stride = 1; axis >= 0; stride *= qt_max(shape.dims[axis--], 1))
        strides[axis] = stride;
    emit_global(out, "torch._utils", type->storage ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
    emit(out, QT_OPCODE_MARK);
    emit_storage(out, tensor, type, key);
    emit_size(out, 0); // offset
    emit_sizes(out, shape.dims, shape.rank);
    emit_sizes(out, strides, shape.rank);
    emit(out, QT_OPCODE_NEWFALSE); // requires_grad
    emit_ordered_dict(out);        // hooks
    if (!type->storage)
        emit_global(out, "torch", type->name);
    emit(out, QT_OPCODE_TUPLE);
    emit(out, QT_OPCODE_REDUCE);
    return QT_OK;
}

// A storage's key is the index of the tensor that owns it, so tied tensors share one.
static qt_status format_pickle(const qt_state_dict *dict, qt_buffer *out, qt_error *err) {
    emit(out, QT_OPCODE_PROTO);
    qt_append_integer(out, PROTOCOL, 1);
    emit_ordered_dict(out);
    for (size_t i = 0; i < dict->tensors.count; i++) {
        const qt_tensor *tensor = dict->tensors.items[i];
        emit_text(out, tensor->name);
        QT_TRY(emit_tensor(out, tensor, qt_state_dict_index(dict, qt_tensor_owner(tensor)->name), err));
        emit(out, QT_OPCODE_SETITEM);
    }
    emit(out, QT_OPCODE_STOP);
    return qt_buffer_check(out, err);
}

static qt_status write_storage(qt_zip_writer *zip, const qt_tensor *tensor, size_t key, qt_error *err) {
    char name[KEY_BYTES];
    snprintf(name, sizeof name, FOLDER "data/%zu", key);
    QT_AUTO(qt_bytes) values = {0};
    QT_TRY(qt_tensor_open_values(tensor, &values, err));
    return qt_zip_writer_add(zip, name, values.data, values.size, err);
}

qt_status qt_torch_write(const qt_state_dict *dict, const char *path, const qt_write_options *options,
                         qt_error *err) {
    QT_AUTO(qt_buffer) pickle = {0};
    QT_AUTO(qt_buffer) description = {0};
    QT_TRY_AT(format_pickle(dict, &pickle, err), err, "%s", path);
    QT_TRY(qt_description_pack(dict, true, &description, err));
    QT_AUTO(qt_zip_writer) zip = {0};
    QT_TRY(qt_zip_writer_open(&zip, path, options->overwrite, err));
    QT_TRY(qt_zip_writer_add(&zip, FOLDER "data.pkl", pickle.data, pickle.size, err));
    QT_TRY(qt_zip_writer_add(&zip, FOLDER "byteorder", "little", strlen("little"), err));
    for (size_t i = 0; i < dict->tensors.count; i++) {
        QT_TRY(qt_check_stop(options->reporter, err));
        if (!dict->tensors.items[i]->tied_to)
            QT_TRY(write_storage(&zip, dict->tensors.items[i], i, err));
        qt_report_progress(options->reporter, "writing", (int64_t)i + 1, (int64_t)dict->tensors.count,
                           "tensors");
    }
    if (description.size)
        QT_TRY(qt_zip_writer_add(&zip, FOLDER QT_TORCH_DESCRIPTION_RECORD, description.data, description.size,
                                 err));
    QT_TRY(qt_zip_writer_add(&zip, FOLDER "version", "3\n", strlen("3\n"), err));
    QT_TRY(qt_zip_writer_commit(&zip, err));
    qt_description_report_losses(dict, path, options->reporter);
    return QT_OK;
}
