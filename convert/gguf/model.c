// Describes a model from transformers to llama.cpp, by its family's tables.
#include "base/path.h"
#include "convert/gguf/embedder.h"
#include "convert/gguf/gguf.h"
#include "convert/gguf/t5.h"
#include "families/architecture.h"
#include "families/experts.h"
#include "regexes/families.h"
#include "text/words.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct exporter {
    qt_gguf_export *out;
    const qt_family *family;
    bool *taken; // by the index in the dict
} exporter;

void qt_gguf_list_families(qt_buffer *names) {
    for (size_t i = 0; qt_families[i]; i++)
        if (qt_families[i]->gguf.name)
            qt_buffer_format(names, "%s%s", names->size ? ", " : "", qt_families[i]->name);
}

static qt_status find_family(const char *type, const qt_family **family, qt_error *err) {
    *family = qt_family_named(type);
    if (*family && (*family)->gguf.name)
        return QT_OK;
    QT_AUTO(qt_buffer) known = {0};
    qt_gguf_list_families(&known);
    if (!type)
        return QT_FAIL(
            err, QT_ERR_UNSUPPORTED,
            "GGUF needs to know the architecture, and the input does not say; give the model's folder, "
            "with its config.json (%s), or use another format",
            qt_buffer_text(&known));
    return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                   "qtool cannot write the architecture '%.200s' as GGUF, only %s; use another format", type,
                   qt_buffer_text(&known));
}

// ---- Settings

static qt_status check_assumption(const json_t *config, struct qt_gguf_assumption assumed, qt_error *err) {
    const json_t *value = assumed.key ? qt_json_get(config, assumed.key) : NULL;
    if (!value)
        return QT_OK;
    QT_AUTO(qt_buffer) text = {0};
    if (json_is_string(value))
        qt_buffer_append_text(&text, json_string_value(value));
    else
        QT_TRY(qt_json_format(value, &text, err));
    QT_TRY(qt_buffer_check(&text, err));
    if (qt_is_among_words(qt_text_of(qt_buffer_text(&text)), assumed.values))
        return QT_OK;
    return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                   "config.json: %s is %.200s, and llama.cpp would compute this model as if it were "
                   "%.*s; " QT_GGUF_OTHER_FORMATS,
                   assumed.key, qt_buffer_text(&text), (int)strcspn(assumed.values, " "), assumed.values);
}

static qt_status check_settings(const qt_gguf_form *form, const qt_hparams *hp, qt_error *err) {
    const char *objection = form->objection ? form->objection(hp) : NULL;
    if (objection)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "config.json: llama.cpp's %s %s; " QT_GGUF_OTHER_FORMATS,
                       form->name, objection);
    if (form->query_scalar && form->query_scalar(hp) != hp->of[QT_HP_QUERY_SCALAR])
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "config.json: query_pre_attn_scalar is %g, and llama.cpp would compute this model as "
                       "if it were %g; " QT_GGUF_OTHER_FORMATS,
                       hp->of[QT_HP_QUERY_SCALAR], form->query_scalar(hp));
    return QT_OK;
}

static qt_status put_settings(const exporter *model, qt_hparams *hp, qt_error *err) {
    const qt_gguf_form *form = &model->family->gguf;
    qt_gguf_pairs *pairs = &model->out->pairs;
    pairs->section = form->name;
    qt_gguf_put_text(pairs, "general.architecture", form->name);
    qt_gguf_put_u32(pairs, "general.quantization_version", 2);
    QT_TRY(qt_gguf_describe_positions(model->out, model->family, hp, err));
    for (const qt_gguf_key *key = form->keys; key->key; key++) {
        if (key->value < QT_HP_EPSILON)
            qt_gguf_put_u32(pairs, key->key, qt_hp_int(hp, key->value));
        else if (qt_hp_is(hp, key->value)) // a cap of 0 is none
            qt_gguf_put_f32(pairs, key->key, hp->of[key->value]);
    }
    return QT_OK;
}

// ---- Tensors

// `tensor` has all but its source.
static qt_status take(const exporter *model, const char *name, qt_shape shape, qt_gguf_tensor tensor,
                      qt_error *err) {
    qt_gguf_export *out = model->out;
    const char *prefixed = qt_arena_format(&out->made.arena, "%s%s", model->family->body.prefix, name);
    if (!prefixed || !tensor.name)
        return QT_FAIL_MEMORY(err);
    int64_t index = qt_state_dict_index(out->dict, prefixed);
    index = index >= 0 ? index : qt_state_dict_index(out->dict, name);
    if (index < 0)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "the %s model lacks tensor %s; check that config.json belongs to these weights",
                       model->family->name, name);
    tensor.source = out->dict->tensors.items[index];
    if (!qt_shapes_equal(&tensor.source->shape, &shape) || !qt_dtype_is_float(tensor.source->dtype))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "tensor %s: is %s %s, and config.json asks for floating point %s; check that it "
                       "belongs to these weights",
                       tensor.source->name, qt_dtype_name(tensor.source->dtype),
                       qt_shape_format(&tensor.source->shape).text, qt_shape_format(&shape).text);
    tensor.needs_f32 = qt_llama_cpp_needs_f32(tensor.name) || tensor.source->dtype == QT_F64;
    model->taken[index] = true;
    return QT_PUSH(&out->made.arena, &out->tensors, tensor, err);
}

int64_t qt_gguf_rotary_head(const qt_family *family, const qt_layer_row *row, const qt_hparams *hp) {
    bool turns = row->place == QT_AT_Q || row->place == QT_AT_K;
    return turns && family->gguf.interleaves_rotary_rows ? qt_hp_int(hp, QT_HP_HEAD_WIDTH) : 0;
}

static qt_status take_layer(const exporter *model, const qt_layer *layer, const qt_architecture *arch,
                            qt_error *err) {
    const qt_hparams *hp = &arch->body;
    qt_arena *arena = &model->out->made.arena;
    int64_t rotary_head = qt_gguf_rotary_head(model->family, layer->row, hp);
    qt_gguf_tensor weight = {qt_gguf_name_of(arena, layer->row, layer->block, "weight"),
                             .transposes = qt_has_inputs_first(layer->row), .added = layer->gain_offset,
                             .rotary_head = rotary_head};
    if (weight.name && qt_is_expert_place(layer->row->place))
        weight.name = qt_name_in_stack(arena, weight.name, layer->expert);
    weight.factor = qt_gguf_gain_factor(arch, layer);
    const char *name = layer->row->place == QT_AT_TOKENS
                           ? qt_stored_tokens_name(model->family, model->out->dict, layer->weight)
                           : layer->weight;
    QT_TRY(take(model, name, layer->shape, weight, err));
    if (!layer->bias)
        return QT_OK;
    qt_gguf_tensor bias = {qt_gguf_name_of(arena, layer->row, layer->block, "bias"),
                           .rotary_head = rotary_head};
    return take(model, layer->bias, layer->bias_shape, bias, err);
}

// llama.cpp uses the token table, which was taken first, where a file has no output layer, and in both
// stacks of a translator.
static bool skip_tied_output(const exporter *model, const qt_layer *output) {
    const qt_gguf_export *out = model->out;
    int64_t index = qt_state_dict_index(out->dict, output->weight);
    if (index < 0)
        return output->tied_to != NULL;
    if (qt_tensor_owner(out->dict->tensors.items[index]) != qt_tensor_owner(out->tensors.items[0].source))
        return false;
    model->taken[index] = true;
    return true;
}

// Within a stack, what lies outside the blocks comes first, and the head last.
static int64_t rank_in_file(const qt_layer *layer) {
    int64_t rank = (layer->in_head ? QT_MAX_LAYERS : layer->block) * QT_PLACE_COUNT + layer->row->place;
    return rank * QT_MAX_EXPERTS + layer->expert;
}

static int compare_layers(const void *a, const void *b) {
    if (((const qt_layer *)a)->in_encoder != ((const qt_layer *)b)->in_encoder)
        return ((const qt_layer *)a)->in_encoder ? -1 : 1;
    return (rank_in_file(a) > rank_in_file(b)) - (rank_in_file(a) < rank_in_file(b));
}

static qt_status take_layers(const exporter *model, qt_architecture *arch, qt_error *err) {
    qsort(arch->layers.items, arch->layers.count, sizeof(qt_layer), compare_layers);
    for (size_t i = 0; i < arch->layers.count; i++) {
        const qt_layer *layer = &arch->layers.items[i];
        bool shares_tokens = layer->row->place == QT_AT_TOKENS && layer->tied_to;
        if ((layer->row->place == QT_AT_OUTPUT || shares_tokens) && skip_tied_output(model, layer))
            continue;
        if (shares_tokens)
            return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                           "tensor %s: is not tied to the encoder's, and llama.cpp has one table for "
                           "both; " QT_GGUF_OTHER_FORMATS,
                           layer->weight);
        QT_TRY(take_layer(model, layer, arch, err));
    }
    return QT_OK;
}

static bool is_of_other_part(const qt_family *family, const qt_tensor *tensor) {
    return family->text_config && qt_is_spare(family, tensor->name);
}

static void report_other_parts(const qt_reporter *reporter, const char *path, size_t count) {
    if (count)
        qt_report(reporter, QT_LEVEL_NOTICE,
                  "%s: holds only the language model, without the %zu tensors that read images, which "
                  "llama.cpp takes from a file of their own",
                  path, count);
}

qt_status qt_gguf_keep_language_model(qt_state_dict *dict, const char *path, const qt_reporter *reporter,
                                      qt_error *err) {
    const qt_family *family = qt_family_named(qt_json_get_string(dict->architecture, "name"));
    if (!family || !family->text_config)
        return QT_OK;
    QT_VECTOR(const qt_tensor *) kept = {0};
    for (size_t i = 0; i < dict->tensors.count; i++)
        if (!is_of_other_part(family, dict->tensors.items[i]))
            QT_TRY(QT_PUSH(&dict->arena, &kept, dict->tensors.items[i], err));
    report_other_parts(reporter, path, dict->tensors.count - kept.count);
    qt_state_dict_clear_tensors(dict);
    for (size_t i = 0; i < kept.count; i++)
        QT_TRY(qt_state_dict_add_like(dict, kept.items[i], err));
    return QT_OK;
}

// llama.cpp makes masks and frequencies itself, and refuses tensors that it has no use for.
static qt_status check_leftovers(const exporter *model, qt_error *err) {
    const qt_state_dict *dict = model->out->dict;
    size_t of_other_parts = 0;
    for (size_t i = 0; i < dict->tensors.count; i++) {
        const qt_tensor *tensor = dict->tensors.items[i];
        if ((model->family->encoder.layers || model->family->gguf.only_embeds) &&
            qt_is_spare(model->family, tensor->name))
            continue;
        if (is_of_other_part(model->family, tensor))
            of_other_parts++;
        else if (!model->taken[i] && !qt_tensor_is_mask(tensor) &&
                 !qt_ends_with(tensor->name, ".attn.masked_bias") &&
                 !qt_ends_with(tensor->name, ".rotary_emb.inv_freq"))
            return QT_FAIL(
                err, QT_ERR_UNSUPPORTED,
                "tensor %s: llama.cpp's %s language model has no place for it; " QT_GGUF_OTHER_FORMATS
                ", or drop it with `qtool convert --rename`",
                tensor->name, model->family->name);
    }
    report_other_parts(model->out->reporter, model->out->path, of_other_parts);
    return QT_OK;
}

qt_status qt_gguf_describe_model(qt_gguf_export *out, qt_error *err) {
    const json_t *config = out->dict->architecture;
    exporter model = {.out = out};
    QT_TRY(find_family(qt_json_get_string(config, "name"), &model.family, err));
    QT_AUTO(qt_architecture) arch = {model.family, .use = QT_TO_EXPORT};
    QT_TRY(qt_architecture_make(&arch, config, err));
    for (size_t i = 0; i < QT_COUNT(model.family->gguf.assumes); i++)
        QT_TRY(check_assumption(qt_body_config(model.family, config), model.family->gguf.assumes[i], err));
    qt_hparams *hp = &arch.body;
    out->alignment = QT_GGUF_DEFAULT_ALIGNMENT;
    QT_TRY(check_settings(&model.family->gguf, hp, err));
    QT_TRY(QT_NEW(&out->made.arena, model.taken, out->dict->tensors.count, err));
    QT_TRY(take_layers(&model, &arch, err));
    QT_TRY(put_settings(&model, hp, err));
    if (model.family->encoder.layers)
        QT_TRY(qt_gguf_put_t5_keys(out, &arch, err));
    QT_TRY(qt_gguf_describe_pooling(out, model.family, hp, err));
    QT_TRY(check_leftovers(&model, err));
    qt_gguf_put_u32(&out->pairs, ".vocab_size", qt_hp_int(hp, QT_HP_VOCABULARY));
    return qt_gguf_describe_tokenizer(out, qt_hp_int(hp, QT_HP_VOCABULARY), err);
}
