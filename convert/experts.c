#include "convert/experts.h"

#include "base/path.h"
#include "ckpt/encodings/ggml.h"
#include "convert/view.h"
#include "families/architecture.h"
#include "families/experts.h"

#include <inttypes.h>
#include <string.h>

enum { MATRICES = 3 }; // of an expert

// What transformers 5 calls them in memory, in every family.
#define JOINED_GATE_UP "mlp.experts.gate_up_proj"
#define JOINED_DOWN "mlp.experts.down_proj"
#define JOINED_ROUTER "mlp.gate.weight"

// What a stored tensor becomes: one or two runs of the architecture's layers.
typedef struct parting {
    const qt_layer *first[2];
} parting;

typedef struct splitter {
    qt_state_dict *dict;
    qt_architecture arch;
    parting *partings; // for each tensor
    int64_t experts, stacks;
    qt_view_cache *caches[MATRICES]; // an expert's matrices are read in turn
} splitter;

static void splitter_release(splitter *s) {
    qt_architecture_release(&s->arch);
}

static const char *stored_name(splitter *s, const qt_layer *layer) {
    qt_place place = layer->row->place;
    if (s->arch.of_gguf)
        return qt_gguf_name_of(&s->arch.arena, layer->row, layer->block, "weight");
    const char *own = place == QT_AT_ROUTER        ? JOINED_ROUTER
                      : place == QT_AT_EXPERT_DOWN ? JOINED_DOWN
                                                   : JOINED_GATE_UP;
    const char *body = s->arch.family->body.prefix;
    return qt_arena_format(&s->arch.arena, "%s%s.%" PRId64 ".%s",
                           qt_starts_with(layer->weight, body) ? body : "", s->arch.family->body.blocks,
                           layer->block, own);
}

// A stack that does not fit stays, for binding to report.
static qt_status find_stored(splitter *s, const qt_layer *layer, qt_error *err) {
    const char *name = stored_name(s, layer);
    if (!name)
        return QT_FAIL_MEMORY(err);
    int64_t index = qt_state_dict_index(s->dict, name);
    if (index < 0 || qt_state_dict_find(s->dict, layer->weight))
        return QT_OK;
    const qt_tensor *stored = s->dict->tensors.items[index];
    qt_place place = layer->row->place;
    bool is_joined = !s->arch.of_gguf && place != QT_AT_EXPERT_DOWN;
    qt_shape shape = QT_SHAPE(s->experts, layer->shape.dims[0] * (is_joined ? 2 : 1), layer->shape.dims[1]);
    if (place != QT_AT_ROUTER &&
        (!qt_shapes_equal(&stored->shape, &shape) || !qt_dtype_is_wide_float(stored->dtype)))
        return QT_OK;
    s->partings[index].first[is_joined && place == QT_AT_EXPERT_UP] = layer;
    s->stacks += place != QT_AT_ROUTER;
    return QT_OK;
}

// The `index`th of the stack's `count` matrices.
static qt_status add_matrix(splitter *s, qt_tensor *stack, const qt_layer *layer, int64_t index,
                            int64_t count, qt_error *err) {
    qt_source *whole = &stack->parts[0];
    int64_t bytes = (int64_t)whole->size / count;
    qt_source own = *whole;
    if (whole->data && !whole->has_crc) {
        own.data = (const char *)whole->data + index * bytes;
        own.size = (size_t)bytes;
    } else {
        qt_view view = {whole,           QT_U8,
                        QT_SHAPE(bytes), index * bytes,
                        .strides = {1},  .cache = s->caches[layer->row->place - QT_AT_EXPERT_GATE]};
        QT_TRY(qt_view_source(&s->dict->arena, &view, &own, err));
    }
    qt_tensor *matrix = NULL;
    QT_TRY(qt_state_dict_add_empty(s->dict, layer->weight, layer->shape, stack->dtype, &matrix, err));
    matrix->origin = stack->origin;
    qt_encoding encoding = stack->encoding;
    encoding.input_axes = 0;
    return qt_tensor_set_parts(matrix, &encoding, &own, err);
}

static qt_status add_parts(splitter *s, const qt_tensor *stored, const parting *into, qt_error *err) {
    const qt_layer *first = into->first[0];
    if (!first)
        return qt_state_dict_add_like(s->dict, stored, err);
    if (first->row->place == QT_AT_ROUTER)
        return qt_state_dict_add_copy(s->dict, first->weight, stored, err);
    qt_tensor *stack = NULL;
    QT_TRY(QT_NEW(&s->dict->arena, stack, 1, err));
    *stack = *qt_tensor_owner(stored);
    stack->has_ties = false;
    bool is_by_rows = qt_as_ggml(&stack->encoding) &&
                      qt_encoding_matrix(&stack->encoding, &stack->shape).columns == first->shape.dims[1] &&
                      qt_encoding_input_axes(&stack->encoding, 3) == 1 << 2;
    if (!is_by_rows)
        QT_TRY(qt_tensor_cast(s->dict, stack, stack->dtype, err));
    int64_t halves = into->first[1] ? 2 : 1;
    for (int64_t i = 0; i < s->experts * halves; i++)
        QT_TRY(add_matrix(s, stack, into->first[i % halves] + i / halves, i, s->experts * halves, err));
    return QT_OK;
}

static qt_status rebuild(splitter *s, qt_error *err) {
    qt_state_dict *dict = s->dict;
    size_t count = dict->tensors.count;
    qt_tensor **stored = NULL;
    QT_TRY(QT_NEW(&s->arch.arena, stored, count, err));
    memcpy((void *)stored, (const void *)dict->tensors.items, count * sizeof *stored);
    for (int i = 0; i < MATRICES; i++)
        QT_TRY(qt_view_cache_make(&dict->arena, &s->caches[i], err));
    qt_state_dict_clear_tensors(dict);
    for (size_t i = 0; i < count; i++)
        QT_TRY(add_parts(s, stored[i], &s->partings[i], err));
    return QT_OK;
}

qt_status qt_split_experts(qt_state_dict *dict, const qt_reporter *reporter, qt_error *err) {
    const qt_family *family = qt_family_named(qt_json_get_string(dict->architecture, "name"));
    if (!family || !qt_family_has_experts(family))
        return QT_OK;
    QT_AUTO(splitter) s = {dict, .arch = {family, QT_TO_RUN, .existing = dict}};
    qt_status status = qt_architecture_make(&s.arch, dict->architecture, err);
    if (status != QT_OK)
        return status == QT_ERR_MEMORY ? status : QT_OK;
    s.experts = qt_hp_int(&s.arch.body, QT_HP_EXPERTS);
    QT_TRY(QT_NEW(&s.arch.arena, s.partings, dict->tensors.count, err));
    for (size_t i = 0; i < s.arch.layers.count; i++) {
        const qt_layer *layer = &s.arch.layers.items[i];
        if (layer->row->place == QT_AT_ROUTER || (qt_is_expert_place(layer->row->place) && !layer->expert))
            QT_TRY(find_stored(&s, layer, err));
    }
    if (!s.stacks)
        return QT_OK;
    if (reporter && !s.arch.of_gguf)
        qt_report(reporter, QT_LEVEL_NOTICE,
                  "%s: its stacks of experts become a tensor for each matrix, as save_pretrained writes them",
                  qt_dict_path(dict));
    return rebuild(&s, err);
}
