// Reads the settings of rotary positions as transformers 5 does, and works out each kind of scaling.
#include "families/rope.h"

#include "families/hparams.h"
#include "text/words.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define ORIGINAL "original_max_position_embeddings"

// Llama 3 goes by how often a pair turns within the original context.
static double llama3_kept_share(const qt_rope *rope, int64_t pair) {
    double turns =
        rope->original_positions * pow(rope->theta, -(double)pair / (double)rope->pairs) / (2 * M_PI);
    if (turns <= rope->low_freq_factor)
        return 0;
    if (turns >= rope->high_freq_factor)
        return 1;
    return (turns - rope->low_freq_factor) / (rope->high_freq_factor - rope->low_freq_factor);
}

// The pair, not a whole number, that turns so often within the original context.
static double pair_that_turns(const qt_rope *rope, double turns) {
    return (double)rope->pairs * log(rope->original_positions / (2 * M_PI * turns)) / log(rope->theta);
}

// YaRN (Peng et al., 2023) goes down a ramp, from the pair that turns beta_fast times to the one that turns
// beta_slow times.
static double yarn_kept_share(const qt_rope *rope, int64_t pair) {
    double first = pair_that_turns(rope, rope->beta_fast);
    double last = pair_that_turns(rope, rope->beta_slow);
    first = fmax(rope->truncates ? floor(first) : first, 0);
    last = fmin(rope->truncates ? ceil(last) : last, (double)(2 * rope->pairs - 1));
    double length = last == first ? 0.001 : last - first;
    return 1 - fmin(fmax(((double)pair - first) / length, 0), 1);
}

// Llama 3 and YaRN keep the fast frequencies, divide the slow ones by `factor`, and blend between. LongRoPE
// (Ding et al., 2024) lists its divisors. Dynamic scaling begins beyond max_position_embeddings, where qtool
// does not go.
double qt_rope_divisor(const qt_rope *rope, int64_t pair, bool is_long) {
    if (rope->type == QT_ROPE_LONG)
        return json_number_value(json_array_get(rope->divisors[is_long], (size_t)pair));
    if (rope->type != QT_ROPE_LLAMA3 && rope->type != QT_ROPE_YARN)
        return rope->type == QT_ROPE_LINEAR ? rope->factor : 1;
    double kept = rope->type == QT_ROPE_YARN ? yarn_kept_share(rope, pair) : llama3_kept_share(rope, pair);
    return 1 / (kept + (1 - kept) / rope->factor);
}

static double weighted_amplitude(double factor, double weight) {
    return factor <= 1 ? 1 : 1 + 0.1 * weight * log(factor);
}

double qt_yarn_amplitude(double factor) {
    return weighted_amplitude(factor, 1);
}

int64_t qt_rope_positions(const qt_rope *rope, int64_t max_position_embeddings) {
    double stretched = rope->type == QT_ROPE_YARN ? rope->factor * rope->original_positions : 0;
    return (int64_t)fmax((double)max_position_embeddings, fmin(stretched, QT_MAX_POSITIONS));
}

// ---- Reading one set of parameters. The function of each kind of scaling returns its usual amplitude.

static void read_type(qt_config *config, qt_rope_form form, qt_rope *rope) {
    static const char *const names[] = {
        [QT_ROPE_DEFAULT] = "default", [QT_ROPE_DYNAMIC] = "dynamic", [QT_ROPE_LINEAR] = "linear",
        [QT_ROPE_LLAMA3] = "llama3",   [QT_ROPE_YARN] = "yarn",       [QT_ROPE_LONG] = "longrope"};
    const json_t *parameters = config->settings.object;
    const json_t *type =
        qt_json_get(parameters, json_object_get(parameters, "rope_type") ? "rope_type" : "type");
    const char *name = type ? json_string_value(type) : "default";
    // A factor without a type is a mistake, and so is a set of parameters for each type of layer.
    bool is_plain = name && (json_is_object(parameters) || !qt_json_is_truthy(parameters)) &&
                    (type || !json_object_get(parameters, "factor")) &&
                    !json_object_get(parameters, "full_attention") &&
                    !json_object_get(parameters, "sliding_attention");
    if (is_plain && form.as_phi3 && qt_is_among_words(qt_text_of(name), "su yarn"))
        name = names[QT_ROPE_LONG];
    for (qt_rope_type i = 0; is_plain && i < QT_COUNT(names); i++) {
        bool is_had = i == QT_ROPE_LONG ? form.sliding_theta == 0 : i == QT_ROPE_DEFAULT || !form.as_phi3;
        if (is_had && strcmp(name, names[i]) == 0) {
            rope->type = i;
            rope->type_name = names[i];
            return;
        }
    }
    qt_config_refuse(config, "rope_scaling '%.100s'", is_plain ? name : "without a type");
}

// As Python's `or`.
static double number_unless_zero(qt_settings *settings, const char *key, double fallback) {
    return qt_json_is_truthy(json_object_get(settings->object, key)) ? qt_settings_positive(settings, key, 0)
                                                                     : fallback;
}

static double read_yarn(qt_config *config, qt_rope_form form, qt_rope *rope) {
    qt_settings *settings = &config->settings;
    rope->beta_fast = number_unless_zero(settings, "beta_fast", QT_YARN_BETA_FAST);
    rope->beta_slow = number_unless_zero(settings, "beta_slow", QT_YARN_BETA_SLOW);
    const json_t *truncate = json_object_get(settings->object, "truncate");
    rope->truncates = !truncate || qt_json_is_truthy(truncate);
    if (form.sliding_theta > 0 && !rope->truncates) // transformers looks for the key elsewhere
        qt_config_refuse(config, "truncate false in the rope_parameters of a type of layer");
    if (rope->theta == 1)
        qt_settings_expect(settings, "rope_theta", "other than 1 with YaRN");
    double own = number_unless_zero(settings, "mscale", 0);
    double of_all = number_unless_zero(settings, "mscale_all_dim", 0);
    return own > 0 && of_all > 0
               ? weighted_amplitude(rope->factor, own) / weighted_amplitude(rope->factor, of_all)
               : qt_yarn_amplitude(rope->factor);
}

static double read_longrope(qt_settings *settings, qt_rope *rope) {
    static const char *const keys[] = {"short_factor", "long_factor"};
    for (size_t i = 0; i < QT_COUNT(keys); i++) {
        rope->divisors[i] = json_object_get(settings->object, keys[i]);
        bool fits = (int64_t)json_array_size(rope->divisors[i]) == rope->pairs;
        for (int64_t pair = 0; fits && pair < rope->pairs; pair++) {
            float divisor = (float)qt_rope_divisor(rope, pair, i == 1);
            fits = isnormal(divisor) && divisor > 0;
        }
        if (!fits)
            qt_settings_expect(settings, keys[i], "a list of %" PRId64 " positive numbers", rope->pairs);
    }
    if (rope->original_positions < 2 || rope->original_positions > INT32_MAX)
        qt_settings_expect(settings, ORIGINAL, "from 2 to %d", INT32_MAX);
    return rope->factor <= 1 ? 1 : sqrt(1 + log(rope->factor) / log(rope->original_positions));
}

static qt_rope read_parameters(qt_config *config, qt_rope_form form, const qt_hparams *hp,
                               const json_t *parameters, double theta) {
    enum { PHI3_ORIGINAL_POSITIONS = 4096 };
    qt_settings *settings = &config->settings;
    const json_t *outer = settings->object;
    double positions = hp->of[QT_HP_POSITIONS];
    double share = qt_settings_positive(settings, "partial_rotary_factor", 1);
    double outer_original = 0;
    if (form.as_phi3 || (form.sliding_theta == 0 && qt_json_get(outer, ORIGINAL)))
        outer_original = qt_settings_positive(settings, ORIGINAL, PHI3_ORIGINAL_POSITIONS);

    settings->object = parameters;
    qt_rope rope = {.theta = qt_settings_positive(settings, "rope_theta", theta), .amplitude = 1};
    read_type(config, form, &rope);
    share = qt_settings_positive(settings, "partial_rotary_factor", share);
    int64_t turned = (int64_t)(hp->of[QT_HP_HEAD_WIDTH] * fmin(share, 1));
    rope.pairs = turned / 2;
    if (share != 1 && (!form.as_phi3 || share > 1 || !turned || turned % 2))
        qt_config_refuse(config, "a partial_rotary_factor of %g", share);
    if (rope.type >= QT_ROPE_LLAMA3) // of this one, the outer wins
        rope.original_positions =
            outer_original > 0 ? outer_original : qt_settings_positive(settings, ORIGINAL, positions);
    if (rope.type >= QT_ROPE_LINEAR)
        rope.factor = qt_settings_positive(
            settings, "factor", rope.type >= QT_ROPE_YARN ? positions / rope.original_positions : 0);
    if (rope.type == QT_ROPE_LLAMA3) {
        rope.low_freq_factor = qt_settings_positive(settings, "low_freq_factor", 0);
        rope.high_freq_factor = qt_settings_positive(settings, "high_freq_factor", 0);
    }
    if (rope.type >= QT_ROPE_YARN) {
        double usual =
            rope.type == QT_ROPE_YARN ? read_yarn(config, form, &rope) : read_longrope(settings, &rope);
        rope.amplitude = qt_settings_positive(settings, "attention_factor", usual);
    }
    settings->object = outer;
    return rope;
}

// The older rope_scaling is for the layers with full attention.
static void read_both_kinds(qt_config *config, qt_rope_form form, qt_hparams *hp) {
    qt_settings *settings = &config->settings;
    const json_t *both = qt_json_get(settings->object, "rope_parameters");
    const json_t *full = qt_json_get(both, "full_attention");
    const json_t *sliding = qt_json_get(both, "sliding_attention");
    const json_t *older = qt_json_get(settings->object, "rope_scaling");
    if (qt_json_is_truthy(both) && !full && !sliding)
        qt_config_refuse(config, "rope_parameters that name no type of layer");
    if (qt_json_is_truthy(older) && (both || !json_object_get(older, "rope_type")))
        qt_config_refuse(config, "rope_scaling beside rope_parameters, or without a rope_type");
    hp->rope = read_parameters(config, form, hp, full ? full : older,
                               qt_settings_positive(settings, "rope_theta", form.theta));
    hp->sliding_rope =
        read_parameters(config, form, hp, sliding,
                        qt_settings_positive(settings, "rope_local_base_freq", form.sliding_theta));
}

void qt_read_rope(qt_config *config, qt_rope_form form, qt_hparams *hp) {
    qt_settings *settings = &config->settings;
    if (form.sliding_theta > 0) {
        read_both_kinds(config, form, hp);
        return;
    }
    // The older rope_scaling, unless it is empty, replaces the whole of rope_parameters, its rope_theta too.
    const json_t *parameters = json_object_get(settings->object, "rope_scaling");
    if (!qt_json_is_truthy(parameters))
        parameters = json_object_get(settings->object, "rope_parameters");
    hp->rope =
        read_parameters(config, form, hp, parameters,
                        qt_settings_positive(settings, "rope_theta", form.theta > 0 ? form.theta : 1e4));
}
