#include "convert/torch/tensors.h"

#include "convert/torch/dtypes.h"
#include "convert/view.h"

#include <inttypes.h>
#include <string.h>

#define REBUILD "torch._utils._rebuild_"
#define FROM_TYPE "torch._tensor._rebuild_from_type"
#define FAIL_MALFORMED(err) \
    QT_FAIL(err, QT_ERR_INPUT, "its description is malformed; get a fresh copy of the file")

enum { MAX_WRAPPERS = 8, MAX_KEY_BYTES = 256 };
// Arguments of _rebuild_tensor and its later versions, and items of a storage's persistent id.
enum { STORAGE, OFFSET, SHAPE, STRIDES, V2_FLAGS = 6, V3_DTYPE = 6, V3_FLAGS = 7 };
enum { STORAGE_CLASS = 1, STORAGE_KEY = 2 };

typedef struct call {
    const char *function;
    const qt_pickle_node *arguments;
} call;

static bool starts_with(const char *text, const char *prefix) {
    return text && strncmp(text, prefix, strlen(prefix)) == 0;
}

static call call_of(const qt_pickle_node *node) {
    return node && node->kind == QT_PICKLE_CALL ? (call){qt_pickle_global(node->callee), node->arguments}
                                                : (call){0};
}

bool qt_torch_is_tensor(const qt_pickle_node *node) {
    const char *function = call_of(node).function;
    return starts_with(function, REBUILD) || starts_with(function, FROM_TYPE);
}

// Parameters and subclasses wrap the call that makes the tensor.
static call unwrap(call outer) {
    for (int depth = 0; depth < MAX_WRAPPERS; depth++) {
        if (starts_with(outer.function, REBUILD "parameter"))
            outer = call_of(qt_pickle_item(outer.arguments, 0));
        else if (starts_with(outer.function, FROM_TYPE))
            outer = (call){qt_pickle_global(qt_pickle_item(outer.arguments, 0)),
                           qt_pickle_item(outer.arguments, 2)};
    }
    return outer;
}

static qt_status read_geometry(const qt_pickle_node *arguments, qt_view *view, qt_error *err) {
    const qt_pickle_node *shape = qt_pickle_item(arguments, SHAPE);
    const qt_pickle_node *strides = qt_pickle_item(arguments, STRIDES);
    if (!shape || !strides || shape->kind != QT_PICKLE_TUPLE || shape->items.count != strides->items.count ||
        !qt_pickle_integer(qt_pickle_item(arguments, OFFSET), &view->offset) || view->offset < 0)
        return FAIL_MALFORMED(err);
    view->shape.rank = (int)shape->items.count;
    for (size_t axis = 0; axis < shape->items.count && axis < QT_MAX_RANK; axis++) {
        if (!qt_pickle_integer(qt_pickle_item(shape, axis), &view->shape.dims[axis]) ||
            !qt_pickle_integer(qt_pickle_item(strides, axis), &view->strides[axis]) ||
            view->strides[axis] < 0)
            return FAIL_MALFORMED(err);
        if (view->shape.dims[axis] == 1)
            view->strides[axis] = 0; // it means nothing, and must not hide a tie
    }
    return QT_OK;
}

static qt_status find_storage(qt_torch_loader *loader, const char *key, qt_source **storage, qt_error *err) {
    int64_t index = qt_name_map_find(&loader->storage_indices, key, strlen(key));
    if (index >= 0) {
        *storage = loader->storages.items[index];
        return QT_OK;
    }
    QT_TRY(QT_NEW(&loader->dict->arena, *storage, 1, err));
    QT_TRY(loader->find_storage(loader->user, key, *storage, err));
    QT_TRY(QT_PUSH(&loader->scratch, &loader->storages, *storage, err));
    return qt_name_map_put(&loader->storage_indices, &loader->scratch, key, strlen(key),
                           (int64_t)loader->storages.count - 1, err);
}

static qt_status read_view(qt_torch_loader *loader, call made, qt_view *view, qt_dtype *dtype,
                           qt_error *err) {
    if (!made.function)
        return FAIL_MALFORMED(err);
    bool is_v3 = strcmp(made.function, REBUILD "tensor_v3") == 0;
    if (!is_v3 && strcmp(made.function, REBUILD "tensor_v2") != 0 &&
        strcmp(made.function, REBUILD "tensor") != 0)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "is not a plain array of values (it is made by %s); save it as a dense tensor",
                       made.function);
    const qt_pickle_node *flags = qt_pickle_item(made.arguments, is_v3 ? V3_FLAGS : V2_FLAGS);
    if (qt_pickle_get(flags, "conj") || qt_pickle_get(flags, "neg"))
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "is a conjugated or negated view; save it after .resolve_conj().resolve_neg()");
    const qt_pickle_node *storage = qt_pickle_item(made.arguments, STORAGE);
    const qt_pickle_node *id = storage && storage->kind == QT_PICKLE_PERSISTENT ? storage->arguments : NULL;
    const char *key = qt_pickle_text(qt_pickle_item(id, STORAGE_KEY));
    const char *type_name = qt_pickle_global(is_v3 ? qt_pickle_item(made.arguments, V3_DTYPE)
                                                   : qt_pickle_item(id, STORAGE_CLASS));
    if (!key || !type_name || strlen(key) > MAX_KEY_BYTES)
        return FAIL_MALFORMED(err);
    const qt_torch_dtype *type = qt_torch_dtype_named(type_name);
    if (!type)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "qtool has no dtype for %s; cast it before saving",
                       type_name);
    *dtype = type->dtype;
    *view = (qt_view){.dtype = qt_torch_values_per_element(*dtype) > 1 ? QT_U8 : *dtype,
                      .big_endian = loader->big_endian};
    QT_TRY(read_geometry(made.arguments, view, err));
    return find_storage(loader, key, &view->storage, err);
}

// A text that two tensors share exactly if they are tied.
static const char *view_identity(qt_arena *arena, const qt_view *view, qt_dtype dtype) {
    qt_shape strides = {.rank = view->shape.rank};
    memcpy(strides.dims, view->strides, sizeof strides.dims);
    return qt_arena_format(arena, "%p %d %" PRId64 "%s%s", (void *)view->storage, dtype, view->offset,
                           qt_shape_format(&view->shape).text, qt_shape_format(&strides).text);
}

qt_status qt_torch_add_tensor(qt_torch_loader *loader, const char *name, const qt_pickle_node *node,
                              qt_error *err) {
    qt_state_dict *dict = loader->dict;
    qt_view view = {0};
    qt_dtype dtype = QT_F32;
    qt_source values = {0};
    QT_TRY_AT(read_view(loader, unwrap(call_of(node)), &view, &dtype, err), err, "tensor %s", name);
    QT_TRY_AT(qt_view_source(&dict->arena, &view, &values, err), err, "tensor %s", name);
    const char *identity = view_identity(&loader->scratch, &view, dtype);
    if (!identity)
        return QT_FAIL_MEMORY(err);
    int64_t owner = qt_name_map_find(&loader->view_owners, identity, strlen(identity));
    if (owner >= 0)
        return qt_state_dict_add_tie(dict, name, dict->tensors.items[owner]->name, err);
    if (view.shape.rank)
        view.shape.dims[view.shape.rank - 1] *= qt_torch_values_per_element(dtype);
    QT_TRY(qt_state_dict_add_dense(dict, name, view.shape, dtype, values, err));
    return qt_name_map_put(&loader->view_owners, &loader->scratch, identity, strlen(identity),
                           (int64_t)dict->tensors.count - 1, err);
}

void qt_torch_loader_release(qt_torch_loader *loader) {
    qt_arena_release(&loader->scratch);
    *loader = (qt_torch_loader){0};
}
