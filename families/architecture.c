// Works out a family's tables: first the settings and the head, then the layers.
#include "families/architecture.h"

#include "base/path.h"
#include "families/embedder.h"
#include "families/experts.h"
#include "regexes/families.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// Their tensors look like a classifier's, so they are refused unless the family has such a head.
static const char *const unsupported_classes[] = {"ForTokenClassification", "ForMultipleChoice",
                                                  "DoubleHeadsModel"};

// What every family from transformers has, unless its own tables say otherwise.
static const qt_setting common_settings[] = {
    {QT_HP_DEVIATION, "initializer_range", .usual = 0.02},
    {QT_HP_SCALES_SCORES, .usual = true},
    {0},
};

static const bool is_norm[QT_PLACE_COUNT] = {
    [QT_AT_EMBEDDING_NORM] = true,  [QT_AT_FINAL_NORM] = true,
    [QT_AT_ATTENTION_NORM] = true,  [QT_AT_CROSS_NORM] = true,
    [QT_AT_FFN_NORM] = true,        [QT_AT_HEAD_NORM] = true,
    [QT_AT_END_NORM] = true,        [QT_AT_Q_NORM] = true,
    [QT_AT_K_NORM] = true,          [QT_AT_ATTENTION_RESULT_NORM] = true,
    [QT_AT_FFN_RESULT_NORM] = true,
};

static bool is_in_block(const qt_layer_row *row) {
    return row->place >= QT_AT_ATTENTION_NORM && row->place < QT_AT_TRANSFORM;
}

qt_init qt_uniform_for(int64_t inputs) {
    return (qt_init){.kind = QT_INIT_UNIFORM, .scale = 1 / sqrt((double)inputs)};
}

const char *qt_recorded_class(const json_t *config) {
    const char *name = json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    return name ? name : "";
}

const char *qt_problem_type(qt_head_kind kind) {
    if (kind == QT_HEAD_LABELS)
        return "multi_label_classification";
    return kind == QT_HEAD_NUMBER ? "regression" : "single_label_classification";
}

const qt_tensor *qt_architecture_find(const qt_architecture *arch, const char *name) {
    if (!arch->existing)
        return NULL;
    const qt_tensor *tensor = qt_state_dict_find(arch->existing, name);
    const char *prefix = arch->family->body.prefix;
    if (!tensor && arch->use == QT_TO_MAKE && qt_starts_with(name, prefix))
        return qt_state_dict_find(arch->existing, name + strlen(prefix));
    return tensor;
}

static int64_t rows_of(const qt_architecture *arch, const char *name) {
    const qt_tensor *tensor = qt_architecture_find(arch, name);
    return tensor && tensor->shape.rank ? tensor->shape.dims[0] : 0;
}

// Takes a name that was just made, and remembers if that failed.
static const char *checked(qt_architecture *arch, const char *name) {
    if (!name)
        qt_settings_fail(&arch->config.settings, QT_ERR_MEMORY, "out of memory");
    return name ? name : "";
}

// With `part` in place of the pattern's *, if it has one.
static const char *name_of(qt_architecture *arch, const char *prefix, const char *pattern, const char *part) {
    int stem = (int)strcspn(pattern, "*");
    return checked(
        arch, qt_arena_format(&arch->arena, "%s%.*s%s", prefix, stem, pattern, pattern[stem] ? part : ""));
}

const char *qt_gguf_name_of(qt_arena *arena, const qt_layer_row *row, int64_t block, const char *part) {
    if (block < 0)
        return qt_arena_format(arena, "%s.%s", row->gguf, part);
    const char *number = strchr(row->gguf, '#');
    if (number)
        return qt_arena_format(arena, "%.*s%" PRId64 "%s.%s", (int)(number - row->gguf), row->gguf, block,
                               number + 1, part);
    return qt_arena_format(arena, "blk.%" PRId64 ".%s.%s", block, row->gguf, part);
}

float qt_gguf_gain_factor(const qt_architecture *arch, const qt_layer *layer) {
    const qt_hparams *hp = layer->in_encoder ? &arch->encoder : &arch->body;
    bool scales = layer->row->place == QT_AT_FINAL_NORM && qt_hp_is(hp, QT_HP_SCALES_OUTPUT);
    return scales ? 1 / sqrtf(qt_hp_float(hp, QT_HP_WIDTH)) : 0;
}

static const char *tensor_of(qt_architecture *arch, const char *prefix, const qt_layer_row *row,
                             int64_t block, const char *part) {
    return arch->of_gguf && row->gguf ? checked(arch, qt_gguf_name_of(&arch->arena, row, block, part))
                                      : name_of(arch, prefix, row->name, part);
}

// A translator that is saved without its head has "encoder." for "model.encoder.".
static const char *prefix_in_translator(const qt_architecture *arch, const qt_stack_form *stack) {
    const char *inner = strchr(stack->prefix, '.') + 1;
    for (size_t i = 0; *inner && arch->use == QT_TO_RUN && i < arch->existing->tensors.count; i++)
        if (qt_starts_with(arch->existing->tensors.items[i]->name, inner))
            return inner;
    return stack->prefix;
}

static const char *prefix_of(const qt_architecture *arch, const qt_stack_form *stack) {
    if (arch->family->encoder.layers)
        return prefix_in_translator(arch, stack);
    bool is_bare = arch->use == QT_TO_RUN && arch->config.of_transformers &&
                   qt_architecture_find(arch, qt_tokens_name(stack));
    return is_bare || arch->use == QT_TO_EXPORT ? "" : stack->prefix;
}

// ---- Settings

static void read_stack(qt_architecture *arch, const qt_stack_form *stack, qt_hparams *hp) {
    qt_config *config = &arch->config;
    const char *tokens = name_of(arch, prefix_of(arch, stack), qt_tokens_name(stack), "weight");
    hp->of[QT_HP_VOCABULARY] =
        (double)rows_of(arch, qt_stored_tokens_name(arch->family, arch->existing, tokens));
    if (config->of_transformers)
        qt_read_settings(config, common_settings, hp);
    for (size_t i = 0; i < QT_COUNT(stack->settings); i++)
        qt_read_settings(config, stack->settings[i], hp);
    if (stack->adjust)
        stack->adjust(arch, hp);
    if (arch->of_gguf) // its gains are whole
        hp->of[QT_HP_GAIN_OFFSET] = 0;
    qt_settle_heads(config, hp);
    qt_check_experts(config, hp);
    if (arch->family->window)
        qt_read_window(config, arch->family->window, hp);
    if (qt_hp_is(hp, QT_HP_ROTARY))
        qt_read_rope(config, arch->family->rope, hp);
}

static bool is_named(const qt_architecture *arch, const qt_head_form *head) {
    return qt_ends_with(qt_recorded_class(arch->config.settings.object), head->class_ending);
}

// A checkpoint's tensors decide, since the class in config.json may be that of the model it started from.
// Only the class tells a token classifier's from a classifier's, though.
static bool has_head(const qt_architecture *arch, const qt_head_form *head) {
    if (!head->marker)
        return true;
    if (arch->use == QT_TO_MAKE)
        return is_named(arch, head);
    return qt_architecture_find(arch, head->marker) && (head->kind != QT_HEAD_TAGS || is_named(arch, head));
}

// sentence-transformers passes over a head of pretraining. Any other shows that the modules were left behind
// by the model that this one started from.
static bool embeds(qt_architecture *arch) {
    const qt_head_form *head = arch->head;
    qt_settings *settings = &arch->config.settings;
    bool has_modules = false;
    bool is_spare = !head || !head->marker || (head->kind == QT_HEAD_MASKED_TOKEN && !is_named(arch, head));
    if (arch->use == QT_TO_RUN && is_spare && arch->config.of_transformers && !arch->family->encoder.layers &&
        settings->status == QT_OK)
        settings->status = qt_is_embedder(arch->existing, &has_modules, settings->err);
    return has_modules;
}

static void count_classes(qt_architecture *arch) {
    int64_t named = (int64_t)json_object_size(json_object_get(arch->config.settings.object, "id2label"));
    int64_t classes = arch->use == QT_TO_MAKE ? named : rows_of(arch, arch->head->marker);
    arch->body.of[QT_HP_CLASSES] = classes ? (double)classes : 2;
    if (arch->head_kind == QT_HEAD_TAGS)
        return;
    const char *problem = qt_settings_string(&arch->config.settings, "problem_type", "");
    if (strcmp(problem, qt_problem_type(QT_HEAD_LABELS)) == 0)
        arch->head_kind = QT_HEAD_LABELS;
    else if (classes == 1)
        arch->head_kind = QT_HEAD_NUMBER;
    qt_config_require(&arch->config, "problem_type", qt_problem_type(arch->head_kind));
}

static void read_head(qt_architecture *arch) {
    for (const qt_head_form *head = arch->family->heads; head->layers; head++)
        if (has_head(arch, head))
            arch->head = head;
    if (embeds(arch)) {
        arch->head = NULL;
        arch->head_kind = QT_HEAD_EMBEDDING;
        return;
    }
    const qt_head_form *head = arch->head;
    arch->head_kind = head ? head->kind : QT_HEAD_NONE;
    if (!head)
        return;
    if (qt_head_has_classes(head->kind))
        count_classes(arch);
    qt_read_settings(&arch->config, head->settings, &arch->body);
    if (head->adjust)
        head->adjust(arch, &arch->body);
    // A decoder from transformers that is saved without its head still has it if it is tied.
    if (arch->use == QT_TO_RUN && arch->config.of_transformers && !head->marker &&
        qt_hp_is(&arch->body, QT_HP_UNTIED) &&
        !qt_architecture_find(arch, tensor_of(arch, "", head->layers, -1, "weight"))) {
        arch->head = NULL;
        arch->head_kind = QT_HEAD_NONE;
    }
}

static void check_class(qt_architecture *arch) {
    qt_config *config = &arch->config;
    const json_t *causal = qt_json_get(config->settings.object, "is_causal");
    if (causal && qt_json_is_truthy(causal) != qt_hp_is(&arch->body, QT_HP_CAUSAL))
        qt_config_refuse(config, "is_causal %s", qt_json_is_truthy(causal) ? "true" : "false");
    const char *class = qt_recorded_class(config->settings.object);
    for (const qt_head_form *head = arch->family->heads; head->layers; head++)
        if (is_named(arch, head))
            return;
    for (size_t i = 0; !config->for_export && i < QT_COUNT(unsupported_classes); i++)
        if (qt_ends_with(class, unsupported_classes[i]))
            qt_config_refuse(config, "the head of %s", class);
}

static void read_text_half(qt_architecture *arch) {
    const qt_family *family = arch->family;
    qt_settings *settings = &arch->config.settings;
    const json_t *whole = settings->object;
    settings->object = qt_body_config(family, whole);
    if (!json_is_object(settings->object))
        qt_settings_expect(settings, family->text_config, "an object");
    qt_check_keys(&arch->config, family);
    read_stack(arch, &family->body, &arch->body);
    check_class(arch);
    settings->object = whole;
}

// ---- Layers

// Where a walk through the tables is.
typedef struct walk {
    qt_architecture *arch;
    const qt_hparams *hp;
    const char *tokens; // the token table that came last
    bool in_head;
    bool filled[QT_PLACE_COUNT];
} walk;

static bool applies(const walk *at, const qt_layer_row *row, const char *weight) {
    if (at->filled[row->place] || (row->when && !qt_hp_is(at->hp, row->when)) ||
        qt_hp_is(at->hp, row->unless))
        return false;
    if (!row->optional)
        return true;
    return at->arch->use == QT_TO_RUN ? qt_architecture_find(at->arch, weight) != NULL
                                      : qt_hp_is(at->hp, row->made_if);
}

static void name_tensors(const walk *at, const char *prefix, qt_layer *layer) {
    qt_architecture *arch = at->arch;
    const qt_layer_row *row = layer->row;
    if (is_norm[row->place] ? !qt_hp_is(at->hp, QT_HP_RMS_NORM) : qt_hp_is(at->hp, row->bias))
        layer->bias = tensor_of(arch, prefix, row, layer->block, "bias");
    if (is_norm[row->place] && layer->bias && arch->config.of_transformers) {
        const char *gamma = name_of(arch, prefix, row->name, "gamma"); // as the first BERT models have it
        if (qt_architecture_find(arch, gamma)) {
            layer->weight = gamma;
            layer->bias = name_of(arch, prefix, row->name, "beta");
        }
    }
    if (qt_hp_is(at->hp, row->tied))
        layer->tied_to = at->tokens;
    if (row->place == QT_AT_TOKENS && qt_hp_is(at->hp, row->tied) && arch->use == QT_TO_RUN)
        layer->weight = qt_stored_tokens_name(arch->family, arch->existing, layer->weight);
    // A checkpoint may leave out a tied output layer.
    if (layer->tied_to && at->in_head && arch->use == QT_TO_RUN && !qt_architecture_find(arch, layer->weight))
        layer->weight = layer->tied_to;
    if (is_in_block(row))
        layer->module = checked(
            arch, qt_arena_format(&arch->arena, "%s%.*s", prefix, (int)strcspn(row->name, "."), row->name));
}

static void shape_tensors(const walk *at, qt_layer *layer) {
    const qt_hparams *hp = at->hp;
    const qt_layer_row *row = layer->row;
    qt_shape *shape = &layer->shape;
    for (size_t axis = 0; axis < QT_COUNT(row->shape) && row->shape[axis]; axis++)
        shape->dims[shape->rank++] = qt_hp_int(hp, row->shape[axis]);
    layer->inputs_first = qt_has_inputs_first(row) && !at->arch->of_gguf;
    if (qt_has_inputs_first(row) && at->arch->of_gguf)
        *shape = QT_SHAPE(shape->dims[1], shape->dims[0]);
    layer->bias_shape = QT_SHAPE(shape->dims[layer->inputs_first ? 1 : 0]);
    layer->gain_offset = is_norm[row->place] ? qt_hp_float(hp, QT_HP_GAIN_OFFSET) : 0;
    if (row->start)
        row->start(layer, hp);
    else if (shape->rank > 1)
        layer->init = (qt_init){.kind = QT_INIT_NORMAL, .scale = hp->of[QT_HP_DEVIATION]};
    else if (is_norm[row->place])
        layer->init.scale = 1 - layer->gain_offset;
}

static void add_layer(walk *at, const qt_layer_row *row, const char *prefix, int64_t block) {
    qt_architecture *arch = at->arch;
    qt_settings *settings = &arch->config.settings;
    qt_layer layer = {.row = row,
                      .in_encoder = at->hp == &arch->encoder,
                      .in_head = at->in_head,
                      .block = block,
                      .weight = tensor_of(arch, prefix, row, block, "weight")};
    if (!applies(at, row, layer.weight))
        return;
    name_tensors(at, prefix, &layer);
    shape_tensors(at, &layer);
    if (settings->status == QT_OK)
        settings->status = QT_PUSH(&arch->arena, &arch->layers, layer, settings->err);
    at->filled[row->place] = row->place != QT_AT_NOTHING;
    if (row->place == QT_AT_QKV || row->place == QT_AT_CROSS_QKV)
        at->filled[row->place + 1] = at->filled[row->place + 2] = at->filled[row->place + 3] = true;
    if (row->place == QT_AT_TOKENS)
        at->tokens = layer.weight;
}

static void add_experts(walk *at, const qt_layer_row *row, const char *prefix, int64_t block) {
    qt_architecture *arch = at->arch;
    qt_settings *settings = &arch->config.settings;
    const char *stack = arch->of_gguf ? tensor_of(arch, prefix, row, block, "weight") : NULL;
    const char *pattern = name_of(arch, prefix, row->name, "weight");
    for (int64_t expert = 0; settings->status == QT_OK && expert < qt_hp_int(at->hp, QT_HP_EXPERTS);
         expert++) {
        qt_layer layer = {.row = row, .block = block, .expert = expert};
        layer.weight = checked(arch, stack ? qt_name_in_stack(&arch->arena, stack, expert)
                                           : qt_name_of_expert(&arch->arena, pattern, expert));
        shape_tensors(at, &layer);
        if (settings->status == QT_OK)
            settings->status = QT_PUSH(&arch->arena, &arch->layers, layer, settings->err);
    }
}

static void add_block_row(walk *at, const qt_layer_row *row, const char *prefix, int64_t block) {
    if (!qt_block_has_place(at->hp, block, row->place))
        return;
    if (qt_is_expert_place(row->place))
        add_experts(at, row, prefix, block);
    else
        add_layer(at, row, prefix, block);
}

static void add_stack(walk *at, const qt_stack_form *stack, const qt_hparams *hp) {
    qt_architecture *arch = at->arch;
    const char *prefix = prefix_of(arch, stack);
    *at = (walk){arch, hp, .tokens = at->tokens};
    const qt_layer_row *row = stack->layers;
    for (; !is_in_block(row); row++)
        add_layer(at, row, prefix, -1);
    for (int64_t block = 0; block < qt_hp_int(hp, QT_HP_LAYERS); block++) {
        walk in_block = {arch, hp, .tokens = at->tokens};
        const char *name =
            checked(arch, qt_arena_format(&arch->arena, "%s%s.%" PRId64 ".", prefix, stack->blocks, block));
        for (const qt_layer_row *inner = row; is_in_block(inner); inner++)
            add_block_row(&in_block, inner, name, block);
    }
    for (; row->name; row++)
        if (!is_in_block(row))
            add_layer(at, row, prefix, -1);
}

qt_status qt_architecture_make(qt_architecture *arch, const json_t *config, qt_error *err) {
    const qt_family *family = arch->family;
    arch->config = (qt_config){.settings = {config, family->class_stem ? "config.json" : "architecture",
                                            .python_types = true, .err = err},
                               .of_transformers = family->class_stem != NULL,
                               .for_export = arch->use == QT_TO_EXPORT};
    arch->of_gguf = arch->use == QT_TO_RUN && arch->existing && qt_has_gguf_names(arch->existing);
    qt_check_keys(&arch->config, family);
    if (family->encoder.layers)
        read_stack(arch, &family->encoder, &arch->encoder);
    arch->body.of[QT_HP_MEMORY_WIDTH] = arch->encoder.of[QT_HP_WIDTH];
    if (family->text_config)
        read_text_half(arch);
    else
        read_stack(arch, &family->body, &arch->body);
    if (family->class_stem)
        check_class(arch);
    read_head(arch);
    QT_TRY(arch->config.settings.status);

    walk at = {.arch = arch};
    if (family->encoder.layers)
        add_stack(&at, &family->encoder, &arch->encoder);
    add_stack(&at, &family->body, &arch->body);
    at.in_head = true;
    for (const qt_layer_row *row = arch->head ? arch->head->layers : NULL; row && row->name; row++)
        add_layer(&at, row, "", -1);
    return arch->config.settings.status;
}

void qt_architecture_release(qt_architecture *arch) {
    qt_arena_release(&arch->arena);
    *arch = (qt_architecture){0};
}
