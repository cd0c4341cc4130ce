// Reads a family's tables of settings from a config.
#include "families/hparams.h"

#include "kernels/kernels.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

// Where each group of qt_hparam ends, which says how its keys are read.
enum {
    END_OF_SIZES = QT_HP_CAUSAL,
    END_OF_STRICT_FLAGS = QT_HP_QKV_BIAS,
    END_OF_FLAGS = QT_HP_DROPOUT,
    END_OF_RATES = QT_HP_ACTIVATION,
    END_OF_ACTIVATIONS = QT_HP_EPSILON,
};

static const struct size_rule {
    int64_t lowest, highest;
    const char *common_key;
} size_rules[END_OF_SIZES] = {
    [QT_HP_VOCABULARY] = {1, QT_MAX_CLASSES, NULL},
    [QT_HP_LAYERS] = {0, QT_MAX_LAYERS, "num_hidden_layers"},
    [QT_HP_WIDTH] = {1, QT_MAX_WIDTH, "hidden_size"},
    [QT_HP_FFN_WIDTH] = {1, QT_MAX_WIDTH, NULL},
    [QT_HP_HEADS] = {1, QT_MAX_WIDTH, "num_attention_heads"},
    [QT_HP_KEY_HEADS] = {1, QT_MAX_WIDTH, NULL},
    [QT_HP_HEAD_WIDTH] = {2, QT_MAX_WIDTH, NULL},
    [QT_HP_TOKEN_WIDTH] = {1, QT_MAX_WIDTH, NULL},
    [QT_HP_OUTPUT_WIDTH] = {1, QT_MAX_WIDTH, NULL},
    [QT_HP_POSITIONS] = {1, QT_MAX_POSITIONS, "max_position_embeddings"},
    [QT_HP_FIRST_POSITION] = {0, QT_MAX_POSITIONS - 2, NULL},
    [QT_HP_SEGMENTS] = {1, QT_MAX_WIDTH, NULL},
    [QT_HP_EXPERTS] = {0, QT_MAX_EXPERTS, NULL},
    [QT_HP_CHOSEN_EXPERTS] = {1, QT_MAX_EXPERTS, NULL},
    [QT_HP_EXPERT_WIDTH] = {1, QT_MAX_WIDTH, NULL},
    [QT_HP_EXPERT_STEP] = {1, INT32_MAX, NULL},
    [QT_HP_FARTHEST] = {INT32_MIN, INT32_MAX, NULL},
    [QT_HP_BUCKETS] = {4, QT_MAX_WIDTH, NULL},
    [QT_HP_PADDING_ID] = {INT32_MIN, INT32_MAX, NULL},
    [QT_HP_WINDOW_PERIOD] = {1, INT32_MAX, NULL},
};

static const struct {
    const char *name;
    qt_activation_kind kind;
} activations[] = {
    {"gelu", QT_GELU},
    {"gelu_python", QT_GELU},
    {"gelu_new", QT_GELU_TANH},
    {"gelu_fast", QT_GELU_TANH},
    {"gelu_accurate", QT_GELU_TANH},
    {"gelu_pytorch_tanh", QT_GELU_TANH},
    {"gelu_python_tanh", QT_GELU_TANH},
    {"relu", QT_RELU},
    {"silu", QT_SILU},
    {"swish", QT_SILU},
    {"tanh", QT_TANH},
    {"linear", QT_IDENTITY},
};

void qt_config_refuse(qt_config *config, const char *format, ...) {
    char what[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    qt_settings_fail(
        &config->settings, QT_ERR_UNSUPPORTED, "the model uses %s, which qtool cannot run%s", what,
        config->for_export ? " or describe to llama.cpp; use --to qtool or --to hf"
                           : "; it can still be inspected, converted, and quantized without data");
}

void qt_config_require(qt_config *config, const char *key, const char *text) {
    const char *given = qt_settings_string(&config->settings, key, text);
    if (strcasecmp(given, text) != 0)
        qt_config_refuse(config, "%s '%s'", key, given);
}

float qt_read_rate(qt_settings *settings, const char *key, double fallback) {
    float rate = (float)qt_settings_number(settings, key, fallback);
    if (rate < 0 || rate >= 1)
        qt_settings_expect(settings, key, "at least 0 and below 1");
    return rate;
}

static qt_activation_kind read_activation(qt_config *config, const qt_setting *row) {
    const char *name = qt_settings_string(&config->settings, row->key, row->text);
    for (size_t i = 0; i < QT_COUNT(activations); i++)
        if (strcasecmp(name, activations[i].name) == 0)
            return activations[i].kind;
    qt_config_refuse(config, "%s '%s'", row->key, name);
    return QT_IDENTITY;
}

static int64_t read_size(qt_config *config, const qt_setting *row, const qt_hparams *hp, int64_t fallback) {
    const struct size_rule *rule = &size_rules[row->hparam];
    bool has_common_key = config->of_transformers && rule->common_key && !row->own_key_only &&
                          json_is_number(json_object_get(config->settings.object, rule->common_key));
    int64_t lowest = row->lowest ? row->lowest : rule->lowest;
    if (row->hparam == QT_HP_POSITIONS)
        lowest += qt_hp_int(hp, QT_HP_FIRST_POSITION);
    return row->plus + qt_settings_int(&config->settings, has_common_key ? rule->common_key : row->key,
                                       fallback, lowest, row->highest ? row->highest : rule->highest);
}

static bool read_flag(qt_config *config, const qt_setting *row, bool fallback) {
    const json_t *value = qt_json_get(config->settings.object, row->key);
    if (!value)
        return fallback;
    if ((int)row->hparam >= END_OF_STRICT_FLAGS || config->for_export)
        return qt_json_is_truthy(value);
    return qt_settings_bool(&config->settings, row->key, false) != row->negated;
}

static double read_row(qt_config *config, const qt_setting *row, const qt_hparams *hp) {
    qt_settings *settings = &config->settings;
    int which = row->hparam;
    bool is_null = row->key && json_is_null(json_object_get(settings->object, row->key));
    double fallback = row->same_as && (row->usual == 0 || is_null) ? hp->of[row->same_as] : row->usual;
    if (!row->key)
        return fallback;
    if (which == QT_HP_VOCABULARY && !config->for_export)
        fallback = hp->of[QT_HP_VOCABULARY]; // the rows of the checkpoint's table
    if (which == QT_HP_PADDING_ID && is_null)
        return -1;
    if (which < END_OF_SIZES)
        return (double)read_size(config, row, hp, (int64_t)fallback);
    if (which < END_OF_FLAGS)
        return read_flag(config, row, fallback != 0);
    if (which == QT_HP_SCORE_CAP || which == QT_HP_LOGIT_CAP)
        return is_null || (fallback == 0 && !json_object_get(settings->object, row->key))
                   ? 0
                   : qt_settings_positive(settings, row->key, fallback);
    if (which == QT_HP_QUERY_SCALAR)
        return qt_settings_positive(settings, row->key, fallback);
    if (config->for_export)
        return which == QT_HP_EPSILON ? qt_settings_positive(settings, row->key, fallback) : fallback;
    if (which < END_OF_RATES)
        return qt_read_rate(settings, row->key, fallback);
    if (which < END_OF_ACTIVATIONS)
        return read_activation(config, row);
    if (which != QT_HP_REQUIRED)
        return qt_settings_within(settings, row->key, fallback, 0, which == QT_HP_EPSILON ? 1 : 100);
    qt_config_require(config, row->key, row->text);
    return 0;
}

static void derive(qt_hparams *hp) {
    double *of = hp->of;
    double width = of[QT_HP_WIDTH];
    int64_t heads = qt_hp_int(hp, QT_HP_HEADS);
    int64_t width_per_head = heads ? qt_hp_int(hp, QT_HP_WIDTH) / heads : 0;
    of[QT_HP_ALWAYS] = true;
    of[QT_HP_ONE] = 1;
    of[QT_HP_TWO] = 2;
    of[QT_HP_TWO_WIDTHS] = 2 * width;
    of[QT_HP_THREE_WIDTHS] = 3 * width;
    of[QT_HP_FOUR_WIDTHS] = 4 * width;
    of[QT_HP_WIDTH_PER_HEAD] = (double)width_per_head;
    of[QT_HP_QUERY_WIDTH] = of[QT_HP_HEADS] * of[QT_HP_HEAD_WIDTH];
    of[QT_HP_KEY_WIDTH] = of[QT_HP_KEY_HEADS] * of[QT_HP_HEAD_WIDTH];
    of[QT_HP_QKV_WIDTH] = of[QT_HP_QUERY_WIDTH] + 2 * of[QT_HP_KEY_WIDTH];
    of[QT_HP_TWO_FFN_WIDTHS] = 2 * of[QT_HP_FFN_WIDTH];
    of[QT_HP_UNTIED] = !qt_hp_is(hp, QT_HP_TIED);
    of[QT_HP_PROJECTS_TOKENS] = of[QT_HP_TOKEN_WIDTH] != width;
    of[QT_HP_PROJECTS_OUTPUT] = of[QT_HP_OUTPUT_WIDTH] != width;
    of[QT_HP_MEMORY_IS_AS_WIDE] = of[QT_HP_MEMORY_WIDTH] == width;
}

void qt_read_settings(qt_config *config, const qt_setting *table, qt_hparams *hp) {
    for (const qt_setting *row = table; row && row->hparam; row++) {
        hp->of[row->hparam] = read_row(config, row, hp);
        derive(hp);
    }
}

void qt_settle_heads(qt_config *config, qt_hparams *hp) {
    int64_t width = qt_hp_int(hp, QT_HP_WIDTH);
    int64_t heads = qt_hp_int(hp, QT_HP_HEADS);
    if (!qt_hp_is(hp, QT_HP_KEY_HEADS))
        hp->of[QT_HP_KEY_HEADS] = (double)heads;
    if (!qt_hp_is(hp, QT_HP_HEAD_WIDTH)) {
        hp->of[QT_HP_HEAD_WIDTH] = hp->of[QT_HP_WIDTH_PER_HEAD];
        if (width % heads)
            qt_settings_fail(&config->settings, QT_ERR_INPUT,
                             "the model's width of %" PRId64 " cannot be split among its %" PRId64
                             " heads; check config.json",
                             width, heads);
    }
    int64_t key_heads = qt_hp_int(hp, QT_HP_KEY_HEADS);
    int64_t head_width = qt_hp_int(hp, QT_HP_HEAD_WIDTH);
    if (heads % key_heads || (qt_hp_is(hp, QT_HP_ROTARY) && head_width % 2))
        qt_settings_fail(&config->settings, QT_ERR_INPUT,
                         "the model has %" PRId64 " heads of width %" PRId64 " on %" PRId64
                         " key heads, but needs whole groups and an even width; check config.json",
                         heads, head_width, key_heads);
    derive(hp);
}

static void read_layer_types(qt_config *config, const json_t *types, qt_hparams *hp) {
    int64_t layers = qt_hp_int(hp, QT_HP_LAYERS);
    if (!json_is_array(types) || (int64_t)json_array_size(types) != layers)
        qt_settings_fail(&config->settings, QT_ERR_INPUT,
                         "config.json: layer_types must list the %" PRId64 " layers", layers);
    for (int64_t i = 0; i < layers; i++) {
        const char *type = json_string_value(json_array_get(types, (size_t)i));
        hp->slides[i] = type && strcmp(type, "sliding_attention") == 0;
        if (!hp->slides[i] &&
            !(type && (strcmp(type, "full_attention") == 0 || strcmp(type, "attention") == 0)))
            qt_config_refuse(config, "layer_types other than full_attention and sliding_attention");
    }
}

bool qt_slides_periodically(int64_t layer, int64_t period) {
    return (layer + 1) % period != 0;
}

void qt_read_window(qt_config *config, qt_window_rule rule, qt_hparams *hp) {
    enum { USUAL_WINDOW = 4096, USUAL_FULL_LAYERS = 28 };
    qt_settings *settings = &config->settings;
    int64_t layers = qt_hp_int(hp, QT_HP_LAYERS);
    const json_t *given = json_object_get(settings->object, "sliding_window");
    bool has_size = given ? !json_is_null(given) : rule >= QT_WINDOW_IF_USED;
    int64_t full_layers = 0;
    if (rule == QT_WINDOW_LATE_LAYERS || rule == QT_WINDOW_IF_USED)
        has_size &= qt_json_is_truthy(json_object_get(settings->object, "use_sliding_window"));
    if (rule == QT_WINDOW_LATE_LAYERS)
        full_layers = qt_settings_int(settings, "max_window_layers", USUAL_FULL_LAYERS, INT32_MIN, INT32_MAX);
    for (int64_t i = 0; i < layers; i++)
        hp->slides[i] = rule == QT_WINDOW_PERIODIC
                            ? qt_slides_periodically(i, qt_hp_int(hp, QT_HP_WINDOW_PERIOD))
                            : i >= full_layers;
    const json_t *types = qt_json_get(settings->object, "layer_types");
    if (types)
        read_layer_types(config, types, hp);
    bool any_slides = false;
    for (int64_t i = 0; i < layers; i++) {
        bool slides = hp->slides[i] || rule == QT_WINDOW_IF_GIVEN || rule == QT_WINDOW_IF_USED;
        if (slides && !has_size && rule == QT_WINDOW_PERIODIC)
            qt_settings_expect(settings, "sliding_window", "a number, since some layers slide");
        any_slides |= has_size && slides;
        hp->slides[i] = has_size && slides && rule != QT_WINDOW_IN_CACHE;
    }
    if (any_slides)
        *(rule == QT_WINDOW_IN_CACHE ? &hp->cache_window : &hp->window) =
            qt_settings_int(settings, "sliding_window", USUAL_WINDOW, 1, INT32_MAX);
}
