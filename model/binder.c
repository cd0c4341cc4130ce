#include "model/binder.h"

#include "base/nearest_name.h"
#include "base/random.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// Remembers a failure, whose message is in the binder's `err` already.
static bool succeeds(qt_binder *binder, qt_status status) {
    binder->settings.status = status;
    return status == QT_OK;
}

qt_status qt_fail_unplaced_tensor(const char *name, qt_error *err) {
    return QT_FAIL(err, QT_ERR_INPUT,
                   "tensor %s has no place in the recorded architecture, and to run without it would "
                   "change the model; check how the file was made",
                   name);
}

static qt_status list_weights(qt_binder *binder, const qt_model *model, const qt_family *family) {
    for (size_t i = 0; !binder->fresh && i < binder->dict->tensors.count; i++) {
        const qt_tensor *tensor = binder->dict->tensors.items[i];
        qt_weight *weight = binder->by_tensor[i];
        bool is_unused_head = model->embedding && strcmp(tensor->name, "lm_head.weight") == 0;
        if (!weight && !is_unused_head && !qt_is_spare(family, tensor->name))
            return qt_fail_unplaced_tensor(tensor->name, binder->settings.err);
        if (weight && weight->tensor == tensor)
            QT_TRY(QT_PUSH(&binder->weights->arena, &binder->weights->all, weight, binder->settings.err));
    }
    return QT_OK;
}

qt_status qt_binder_run(qt_binder *binder, qt_model *model, qt_error *err) {
    static void (*const networks[])(qt_model *, qt_binder *) = {
        [QT_TRANSFORMER] = qt_bind_transformer, [QT_LSTM] = qt_bind_lstm,
        [QT_QUANT_LSTM] = qt_bind_quant_lstm,   [QT_AWD_LSTM] = qt_bind_awd_lstm,
        [QT_BILSTM] = qt_bind_bilstm,
    };
    const qt_family *family = NULL;
    QT_TRY(qt_family_of(binder->dict, &family, err));
    binder->weights = &model->weights;
    QT_TRY(QT_NEW(&binder->weights->arena, binder->by_tensor, binder->dict->tensors.count, err));
    binder->settings =
        (qt_settings){binder->dict->architecture, "architecture", .python_types = true, .err = err};
    binder->arch = binder->fresh ? (qt_architecture){family, QT_TO_MAKE, .existing = binder->donor}
                                 : (qt_architecture){family, QT_TO_RUN, .existing = binder->dict};
    networks[family->network](model, binder);
    qt_architecture_release(&binder->arch);
    QT_TRY(binder->settings.status);
    if (model->head_kind == QT_HEAD_EMBEDDING)
        QT_TRY(qt_bind_embedding_head(model, binder, err));
    return list_weights(binder, model, family);
}

void *qt_binder_alloc(qt_binder *binder, int64_t count, size_t item_bytes) {
    void *memory =
        qt_binder_ok(binder) ? qt_arena_alloc(&binder->weights->arena, (size_t)count, item_bytes) : NULL;
    if (!memory)
        qt_settings_fail(&binder->settings, QT_ERR_MEMORY, "out of memory");
    return memory;
}

const char *qt_binder_name(qt_binder *binder, const char *format, ...) {
    char name[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    const char *copy = qt_arena_string(&binder->weights->arena, name);
    if (!copy)
        qt_settings_fail(&binder->settings, QT_ERR_MEMORY, "out of memory");
    return copy ? copy : "";
}

typedef struct fresh_values {
    qt_init init;
    uint64_t key;
    int64_t columns;
} fresh_values;

static qt_status draw(void *user, void *out, size_t size, qt_error *err) {
    (void)err;
    const fresh_values *fresh = user;
    qt_random stream = {.key = fresh->key};
    for (int64_t i = 0; i < (int64_t)(size / sizeof(float)); i++) {
        double unit = 1;
        if (fresh->init.kind != QT_INIT_CONSTANT)
            unit = fresh->init.kind == QT_INIT_NORMAL ? qt_random_normal(&stream)
                                                      : 2 * qt_random_uniform(&stream) - 1;
        bool zeroed = fresh->init.zeroes_row && i / fresh->columns == fresh->init.row;
        ((float *)out)[i] = zeroed ? 0 : (float)(fresh->init.scale * unit);
    }
    return QT_OK;
}

static qt_status add_fresh(const qt_binder *binder, const char *name, qt_shape shape, qt_init init,
                           qt_error *err) {
    fresh_values *values = NULL;
    QT_TRY_AT(qt_shape_check(&shape, QT_F32, err), err, "tensor %s", name);
    QT_TRY(QT_NEW(&binder->fresh->arena, values, 1, err));
    *values = (fresh_values){init, qt_random_key_named(binder->seed, name),
                             shape.rank ? shape.dims[shape.rank - 1] : 1};
    return qt_state_dict_add_dense(binder->fresh, name, shape, QT_F32,
                                   qt_source_lazy(draw, values, qt_shape_bytes(&shape, QT_F32)), err);
}

static qt_status check_tensor(const qt_state_dict *dict, const char *name, const qt_shape *shape,
                              qt_error *err) {
    const qt_tensor *tensor = qt_state_dict_find(dict, name);
    if (!tensor) {
        qt_nearest_name nearest = {.wanted = name};
        for (size_t i = 0; i < dict->tensors.count; i++)
            qt_nearest_name_offer(&nearest, dict->tensors.items[i]->name);
        return QT_FAIL(err, QT_ERR_INPUT,
                       "the architecture needs tensor %s, which is missing (the nearest name is %s); check "
                       "how the file was made",
                       name, nearest.names[0] ? nearest.names[0] : "none");
    }
    if (!qt_shapes_equal(&tensor->shape, shape) || !qt_dtype_is_float(tensor->dtype))
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "tensor %s is %s %s, but the architecture needs floats of shape %s; check how the file was made",
            name, qt_dtype_name(tensor->dtype), qt_shape_format(&tensor->shape).text,
            qt_shape_format(shape).text);
    return QT_OK;
}

// A body's tensor must come from the donor; a head's does if it fits.
static qt_status add_own_or_donated(const qt_binder *binder, const char *name, qt_shape shape, qt_init init,
                                    qt_error *err) {
    const qt_tensor *donated = qt_architecture_find(&binder->arch, name);
    if (binder->donor && !binder->in_head)
        QT_TRY(check_tensor(binder->donor, donated ? donated->name : name, &shape, err));
    if (donated && qt_shapes_equal(&donated->shape, &shape))
        return qt_state_dict_add_copy(binder->fresh, name, donated, err);
    if (binder->made_names)
        qt_buffer_format(binder->made_names, "%s%s", binder->made_names->size ? ", " : "", name);
    return add_fresh(binder, name, shape, init, err);
}

qt_weight *qt_bind(qt_binder *binder, const char *name, qt_shape shape, qt_init init, const char *tie_to) {
    if (!qt_binder_ok(binder))
        return NULL;
    if (binder->fresh) {
        binder->settings.status =
            tie_to ? qt_state_dict_add_tie(binder->fresh, name, tie_to, binder->settings.err)
                   : add_own_or_donated(binder, name, shape, init, binder->settings.err);
        return NULL;
    }
    if (!succeeds(binder, check_tensor(binder->dict, name, &shape, binder->settings.err)))
        return NULL;
    const qt_tensor *owner = qt_tensor_owner(qt_state_dict_find(binder->dict, name));
    qt_weight **shared = &binder->by_tensor[qt_state_dict_index(binder->dict, owner->name)];
    if (!*shared) {
        *shared = qt_binder_alloc(binder, 1, sizeof **shared);
        int64_t rows = shape.rank > 1 ? shape.dims[0] : 1;
        if (*shared)
            **shared = (qt_weight){.name = owner->name,
                                   .tensor = owner,
                                   .rows = rows,
                                   .columns = qt_shape_elements(&shape) / rows};
    }
    return binder->by_tensor[qt_state_dict_index(binder->dict, name)] = *shared;
}

qt_weight *qt_bind_table(qt_binder *binder, const char *name, qt_shape shape, qt_init init,
                         const char *tie_to) {
    qt_weight *weight = qt_bind(binder, name, shape, init, tie_to);
    if (weight)
        weight->looked_up = true;
    return weight;
}

qt_weight *qt_bind_recurrent_matrix(qt_binder *binder, const char *name, qt_shape shape, qt_init init) {
    qt_weight *weight = qt_bind(binder, name, shape, init, NULL);
    if (weight)
        weight->multiplied = weight->needs_floats = true;
    return weight;
}

qt_weight *qt_bind_matrix(qt_binder *binder, const char *name, qt_shape shape, qt_init init,
                          const char *tie_to) {
    qt_weight *weight = qt_bind(binder, name, shape, init, tie_to);
    if (weight)
        weight->multiplied = true;
    return weight;
}

qt_linear qt_bind_linear(qt_binder *binder, const char *layer, int64_t out, int64_t in, qt_init weight,
                         const qt_init *bias) {
    qt_linear linear = {.weight = qt_bind_matrix(binder, qt_binder_name(binder, "%s.weight", layer),
                                                 QT_SHAPE(out, in), weight, NULL)};
    if (bias)
        linear.bias = qt_bind(binder, qt_binder_name(binder, "%s.bias", layer), QT_SHAPE(out), *bias, NULL);
    return linear;
}

qt_layer_norm qt_bind_layer_norm(qt_binder *binder, const char *layer, int64_t width, float epsilon) {
    qt_layer_norm norm = {.epsilon = epsilon};
    norm.gain = qt_bind(binder, qt_binder_name(binder, "%s.weight", layer), QT_SHAPE(width),
                        (qt_init){.scale = 1}, NULL);
    norm.bias =
        qt_bind(binder, qt_binder_name(binder, "%s.bias", layer), QT_SHAPE(width), (qt_init){0}, NULL);
    return norm;
}

const qt_weight *qt_bind_constant(qt_binder *binder, const char *name, int64_t rows, int64_t columns,
                                  void (*fill)(const void *user, float *values, int64_t rows,
                                               int64_t columns),
                                  const void *user) {
    qt_weight *weight = binder->fresh ? NULL : qt_binder_alloc(binder, 1, sizeof *weight);
    if (!weight)
        return NULL;
    *weight = (qt_weight){.name = name, .rows = rows, .columns = columns, .looked_up = true};
    QT_AUTO(qt_arena) scratch = {0};
    float *host = NULL;
    qt_backend *backend = binder->weights->backend;
    if (!succeeds(binder, QT_NEW(&scratch, host, rows * columns, binder->settings.err)) ||
        !succeeds(binder, QT_NEW_ON(backend, &binder->weights->arena, weight->values, rows * columns,
                                    binder->settings.err)))
        return NULL;
    fill(user, host, rows, columns);
    QT_RUN(backend, upload, weight->values, host, (size_t)(rows * columns) * sizeof *host);
    return weight;
}
