#include "convert/gguf/import/import.h"

#include "convert/experts.h"
#include "convert/gguf/export.h"
#include "convert/gguf/import/keys.h"
#include "convert/view.h"
#include "families/architecture.h"
#include "families/experts.h"
#include "regexes/families.h"

#include <assert.h>

static bool is_named(const qt_family *family, const char *name) {
    return family && family->gguf.name && !family->text_config && name &&
           strcmp(family->gguf.name, name) == 0;
}

static bool fits(const qt_family *family, const char *name, bool has_experts) {
    return is_named(family, name) && qt_family_has_experts(family) == has_experts;
}

static const qt_family *family_of(const qt_state_dict *dict) {
    return dict ? qt_family_named(qt_json_get_string(dict->architecture, "name")) : NULL;
}

// The first with the file's name for it, unless `*family` has that name too.
static qt_status find_family(qt_gguf_keys *keys, const qt_family **family) {
    const char *name = qt_gguf_take_text(keys, "general.architecture", NULL);
    QT_TRY(keys->settings.status);
    keys->section = name;
    bool has_experts = qt_gguf_take_size(keys, ".expert_count", 0) > 0;
    QT_TRY(keys->settings.status);
    bool is_known = false;
    for (size_t i = 0; qt_families[i] && !fits(*family, name, has_experts); i++) {
        *family = qt_families[i];
        is_known |= is_named(*family, name);
    }
    if (fits(*family, name, has_experts))
        return QT_OK;
    if (is_known)
        return qt_gguf_refuse(keys, "the architecture '%s' with%s experts (expert_count)", name,
                              has_experts ? "" : "out");
    QT_AUTO(qt_buffer) known = {0};
    qt_gguf_list_families(&known);
    return qt_gguf_refuse(keys, "the architecture '%.100s' (and not one of %s)", name,
                          qt_buffer_text(&known));
}

static qt_status check_tensor(const qt_state_dict *dict, const char *name, const qt_shape *shape,
                              bool *placed, qt_error *err) {
    int64_t index = qt_state_dict_index(dict, name);
    if (index < 0)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "its keys ask for tensor %s, which is missing; export the model again", name);
    const qt_tensor *tensor = dict->tensors.items[index];
    if (!qt_shapes_equal(&tensor->shape, shape) || !qt_dtype_is_wide_float(tensor->dtype))
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "tensor %s: is %s %s, and the file's keys ask for floats of shape %s; export the model again",
            name, qt_dtype_name(tensor->dtype), qt_shape_format(&tensor->shape).text,
            qt_shape_format(shape).text);
    placed[index] = true;
    return QT_OK;
}

// Its stack may not have been split yet.
static qt_status check_expert(const qt_state_dict *dict, qt_architecture *arch, const qt_layer *layer,
                              bool *placed, qt_error *err) {
    if (qt_state_dict_find(dict, layer->weight))
        return check_tensor(dict, layer->weight, &layer->shape, placed, err);
    const char *name = qt_gguf_name_of(&arch->arena, layer->row, layer->block, "weight");
    qt_shape shape =
        QT_SHAPE(qt_hp_int(&arch->body, QT_HP_EXPERTS), layer->shape.dims[0], layer->shape.dims[1]);
    return name ? check_tensor(dict, name, &shape, placed, err) : QT_FAIL_MEMORY(err);
}

// Every layer has its tensors, and every tensor its layer. `arch` gets those layers.
static qt_status check_tensors(qt_gguf_keys *keys, const qt_state_dict *dict, qt_architecture *arch) {
    qt_error *err = keys->settings.err;
    QT_TRY_AT(qt_architecture_make(arch, dict->architecture, err), err, "its keys, read as a config");
    bool *placed = NULL;
    QT_TRY(QT_NEW(&arch->arena, placed, dict->tensors.count, err));
    for (size_t i = 0; i < arch->layers.count; i++) {
        const qt_layer *layer = &arch->layers.items[i];
        QT_TRY(qt_is_expert_place(layer->row->place)
                   ? check_expert(dict, arch, layer, placed, err)
                   : check_tensor(dict, layer->weight, &layer->shape, placed, err));
        if (layer->bias)
            QT_TRY(check_tensor(dict, layer->bias, &layer->bias_shape, placed, err));
    }
    for (size_t i = 0; i < dict->tensors.count; i++)
        if (!placed[i] && !qt_is_spare(arch->family, dict->tensors.items[i]->name))
            return qt_gguf_refuse(keys, "the tensor %.200s", dict->tensors.items[i]->name);
    return QT_OK;
}

// `arch` has the preferred family, or none.
static qt_status describe(qt_state_dict *dict, qt_architecture *arch, qt_error *err) {
    QT_AUTO(qt_gguf_keys) keys = {0};
    QT_TRY(qt_gguf_keys_open(&keys, dict, err));
    QT_TRY(find_family(&keys, &arch->family));
    assert(arch->family);
    if (arch->family->gguf.only_embeds) // DistilBERT is a BERT without token types
        arch->family = qt_family_named(qt_state_dict_find(dict, QT_GGUF_TOKEN_TYPES) ? "bert" : "distilbert");
    QT_TRY(qt_gguf_read_pooling(&keys, dict, arch->family));
    QT_TRY(qt_gguf_read_config(&keys, dict, arch->family, &dict->architecture));
    QT_TRY(qt_json_set(dict->architecture, "name", json_string(arch->family->name), err));
    QT_TRY(check_tensors(&keys, dict, arch));
    return qt_gguf_read_tokenizer(&keys, dict);
}

void qt_gguf_forget(qt_state_dict *dict) {
    if (!qt_has_gguf_names(dict))
        return;
    json_decref(dict->architecture);
    dict->architecture = NULL;
    qt_state_dict_detach(dict, QT_FOLDER_PREFIX);
}

static qt_status recognise(qt_state_dict *dict, qt_architecture *arch, qt_error *err) {
    qt_gguf_forget(dict);
    qt_status status = describe(dict, arch, err);
    if (status == QT_OK)
        return QT_OK;
    qt_gguf_forget(dict);
    qt_error_locate(err, "%s", qt_dict_path(dict));
    return status;
}

qt_status qt_gguf_recognise(qt_state_dict *dict, qt_error *err) {
    QT_AUTO(qt_architecture) arch = {.use = QT_TO_RUN, .existing = dict};
    return qt_has_gguf_names(dict) ? recognise(dict, &arch, err) : QT_OK;
}

// ---- Under the names of transformers

// Points the tensor's one part at a view of what it was.
static qt_status rearrange(qt_state_dict *dict, qt_tensor *tensor, qt_view view, qt_error *err) {
    QT_TRY(QT_NEW(&dict->arena, view.storage, 1, err));
    *view.storage = tensor->parts[0];
    return qt_view_source(&dict->arena, &view, &tensor->parts[0], err);
}

// Blocks lie row by row, as dense values do. Other codes are decoded.
static qt_status lay_out_by_rows(qt_state_dict *dict, qt_tensor *tensor, qt_error *err) {
    bool has_blocks = qt_as_ggml(&tensor->encoding) && !tensor->encoding.transposed;
    return has_blocks ? QT_OK : qt_tensor_cast(dict, tensor, tensor->dtype, err);
}

static qt_status transpose(qt_state_dict *dict, qt_tensor *tensor, qt_error *err) {
    QT_TRY(lay_out_by_rows(dict, tensor, err));
    tensor->shape = QT_SHAPE(tensor->shape.dims[1], tensor->shape.dims[0]);
    tensor->encoding.transposed = !qt_is_dense(&tensor->encoding);
    qt_view view = {.dtype = tensor->dtype, .shape = tensor->shape, .strides = {1, tensor->shape.dims[0]}};
    return tensor->encoding.transposed ? QT_OK : rearrange(dict, tensor, view, err);
}

// Rows 2i and 2i + 1 of each head become rows i and i + head / 2.
static qt_status part_rows(qt_state_dict *dict, qt_tensor *tensor, int64_t head, qt_error *err) {
    QT_TRY(lay_out_by_rows(dict, tensor, err));
    int64_t rows = tensor->shape.dims[0];
    int64_t bytes = (int64_t)tensor->parts[0].size / rows;
    qt_view view = {.dtype = QT_U8,
                    .shape = QT_SHAPE(rows / head, 2, head / 2, bytes),
                    .strides = {head * bytes, bytes, 2 * bytes, 1}};
    return rearrange(dict, tensor, view, err);
}

static qt_status undo_change(qt_state_dict *dict, qt_tensor *tensor, float factor, float added,
                             qt_error *err) {
    float *values = NULL;
    QT_TRY(QT_NEW(&dict->arena, values, qt_tensor_elements(tensor), err));
    QT_TRY(qt_tensor_read_f32(tensor, values, err));
    for (int64_t i = 0; i < qt_tensor_elements(tensor); i++)
        values[i] = (values[i] - added) / factor;
    qt_tensor_set_f32(dict, tensor, values);
    return QT_OK;
}

typedef struct restoring {
    const qt_architecture *stored; // its layers have llama.cpp's names
    const char *prefix;
    qt_state_dict *out;
    qt_error *err;
} restoring;

static qt_status move_tensor(const restoring *job, const qt_layer *layer, const char *from, const char *to) {
    const char *name = qt_arena_format(&job->out->arena, "%s%s", layer->in_head ? "" : job->prefix, to);
    if (!name)
        return QT_FAIL_MEMORY(job->err);
    if (layer->tied_to) // to the token table, which comes first
        return qt_state_dict_add_tie(job->out, name, job->out->tensors.items[0]->name, job->err);
    QT_TRY(qt_state_dict_add_copy(job->out, name, qt_state_dict_find(job->stored->existing, from), job->err));
    qt_tensor *tensor = qt_state_dict_find(job->out, name);
    if (layer->gain_offset != 0)
        return undo_change(job->out, tensor, 1, layer->gain_offset, job->err);
    if (qt_has_inputs_first(layer->row) && tensor->shape.rank == 2)
        return transpose(job->out, tensor, job->err);
    int64_t head = qt_gguf_rotary_head(job->stored->family, layer->row, &job->stored->body);
    return head ? part_rows(job->out, tensor, head, job->err) : QT_OK;
}

static qt_status move_tensors(const restoring *job) {
    QT_AUTO(qt_architecture) wanted = {job->stored->family, .use = QT_TO_EXPORT};
    QT_TRY(qt_architecture_make(&wanted, job->out->architecture, job->err));
    for (size_t i = 0; i < wanted.layers.count; i++) {
        const qt_layer *to = &wanted.layers.items[i];
        if (to->in_head && !job->stored->head) // an embedder
            break;
        const qt_layer *from = &job->stored->layers.items[i];
        if (to->tied_to && !*job->prefix) // a body that is saved alone, or a translator
            continue;
        bool is_shared = to->in_encoder && to->row->place == QT_AT_TOKENS;
        QT_TRY(move_tensor(job, to, from->weight, is_shared ? wanted.family->token_tables[0] : to->weight));
        float factor = qt_gguf_gain_factor(&wanted, to);
        if (factor != 0)
            QT_TRY(undo_change(job->out, qt_state_dict_find(job->out, to->weight), factor, 0, job->err));
        if (to->bias)
            QT_TRY(move_tensor(job, to, from->bias, to->bias));
    }
    return QT_OK;
}

static qt_status attach_config(qt_state_dict *dict, qt_error *err) {
    json_auto_t *config = NULL;
    QT_AUTO(qt_buffer) text = {0};
    QT_TRY(qt_json_copy(dict->architecture, &config, err));
    json_object_del(config, "name");
    QT_TRY(qt_json_format_as(config, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(15), &text, err));
    return qt_state_dict_attach_copy(dict, QT_FOLDER_PREFIX "config.json", text.data, text.size, err);
}

qt_status qt_gguf_restore(qt_state_dict *dict, const qt_state_dict *like, qt_error *err) {
    if (!qt_has_gguf_names(dict))
        return QT_OK;
    QT_AUTO(qt_architecture) stored = {family_of(like), QT_TO_RUN, .existing = dict};
    QT_TRY(recognise(dict, &stored, err));
    QT_TRY(qt_split_experts(dict, NULL, err));
    QT_AUTO(qt_state_dict) out = {.path = dict->path, .format = dict->format, .file_bytes = dict->file_bytes};
    QT_TRY(qt_state_dict_copy_description(&out, dict, err));
    qt_state_dict_detach(&out, QT_GGUF_HEADER_ATTACHMENT);
    json_object_clear(out.metadata);
    QT_TRY(attach_config(&out, err));
    const qt_stack_form *body = &stored.family->body;
    // A translator's layers have their whole names already.
    bool is_bare = stored.family->encoder.layers ||
                   (like ? qt_state_dict_find(like, qt_tokens_name(body)) != NULL : !stored.head);
    QT_TRY(move_tensors(&(restoring){&stored, is_bare ? "" : body->prefix, &out, err}));
    qt_state_dict *owner_of_bytes = NULL;
    QT_TRY(qt_state_dict_make_inner(&out, &owner_of_bytes, err));
    *owner_of_bytes = *dict;
    *dict = out;
    out = (qt_state_dict){0};
    return QT_OK;
}

bool qt_gguf_could_be_of(const qt_state_dict *dict, const qt_state_dict *like) {
    return qt_has_gguf_names(dict) && !qt_is_from_gguf(like) &&
           is_named(family_of(like), qt_json_get_string(dict->metadata, "general.architecture"));
}
