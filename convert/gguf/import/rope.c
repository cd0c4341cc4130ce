// Rotary positions, from a GGUF file's keys and from its tensors of divisors.
//
// One such tensor is all that is left of Llama 3's scaling. With F the largest divisor, a pair of frequency f
// and divisor d keeps the share k = (1/d - 1/F) / (1 - 1/F) of its speed. Between 0 and 1, k is a line:
// k = (original f / 2 pi - low) / (high - low). Settings are accepted only if they give every divisor again.
#include "convert/gguf/import/keys.h"
#include "regexes/families.h"

#include <inttypes.h>
#include <math.h>

typedef struct divisors {
    const float *values;
    int64_t count;
    double theta, factor;
} divisors;

static double turns_per_position(const divisors *all, int64_t pair) {
    return pow(all->theta, -(double)pair / (double)all->count) / (2 * M_PI);
}

static double kept_share(const divisors *all, int64_t pair) {
    return (1.0 / all->values[pair] - 1 / all->factor) / (1 - 1 / all->factor);
}

static bool gives_again(const divisors *all, const qt_rope *rope) {
    for (int64_t pair = 0; pair < all->count; pair++) {
        double divisor = qt_rope_divisor(rope, pair, false);
        if (!(fabs(divisor / all->values[pair] - 1) < 2e-5))
            return false;
    }
    return rope->original_positions >= 1 && rope->original_positions <= INT32_MAX &&
           rope->low_freq_factor > 0;
}

static bool fit_llama3(const divisors *all, qt_rope *rope) {
    int64_t first = 0; // of the blended pairs
    int64_t last = all->count - 1;
    while (first < last && all->values[first] == 1)
        first++;
    while (last > 0 && all->values[last] == (float)all->factor)
        last--;
    // Every Llama 3 has these two factors.
    *rope = (qt_rope){QT_ROPE_LLAMA3,        .pairs = all->count,  .theta = all->theta,
                      .factor = all->factor, .low_freq_factor = 1, .high_freq_factor = 4};
    rope->original_positions = round((1 + 3 * kept_share(all, first)) / turns_per_position(all, first));
    if (gives_again(all, rope))
        return true;
    if (first >= last) { // too few for a line, which may then start at the last pair that keeps its speed
        last = first;
        first = first ? first - 1 : 0;
    }
    double slope = (kept_share(all, first) - kept_share(all, last)) /
                   (turns_per_position(all, first) - turns_per_position(all, last));
    double intercept = slope * turns_per_position(all, last) - kept_share(all, last);
    rope->original_positions = fmax(round(slope / intercept), 1);
    rope->low_freq_factor = intercept * rope->original_positions / slope;
    rope->high_freq_factor = rope->low_freq_factor + rope->original_positions / slope;
    return gives_again(all, rope);
}

static qt_status read_list(qt_gguf_keys *keys, const qt_state_dict *dict, const char *name, int64_t pairs,
                           float **values) {
    qt_error *err = keys->settings.err;
    const qt_tensor *tensor = qt_state_dict_find(dict, name);
    if (!tensor || !qt_shapes_equal(&tensor->shape, &QT_SHAPE(pairs)) || !qt_dtype_is_float(tensor->dtype))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "tensor %s: is not %" PRId64
                       " floats, one for each pair of a head; " QT_GGUF_GET_FRESH,
                       name, pairs);
    QT_TRY(QT_NEW(&keys->read.arena, *values, pairs, err));
    return qt_tensor_read_f32(tensor, *values, err);
}

// Leaves `*scaling` alone if no divisor changes anything.
static qt_status read_llama3(qt_gguf_keys *keys, const qt_state_dict *dict, divisors all, json_t **scaling) {
    qt_error *err = keys->settings.err;
    float *values = NULL;
    QT_TRY(read_list(keys, dict, QT_GGUF_ROPE_DIVISORS, all.count, &values));
    all.values = values;
    all.factor = values[all.count - 1];
    qt_rope rope = {QT_ROPE_DEFAULT, .original_positions = 1, .low_freq_factor = 1};
    if (gives_again(&all, &rope))
        return QT_OK;
    if (!fit_llama3(&all, &rope))
        return qt_gguf_refuse(keys, "a " QT_GGUF_ROPE_DIVISORS " that is not Llama 3's scaling");
    *scaling = json_pack("{ss sf sf sf sI}", "rope_type", "llama3", "factor", rope.factor, "low_freq_factor",
                         rope.low_freq_factor, "high_freq_factor", rope.high_freq_factor,
                         "original_max_position_embeddings", (json_int_t)rope.original_positions);
    return *scaling ? QT_OK : QT_FAIL_MEMORY(err);
}

static qt_status add_longrope_lists(qt_gguf_keys *keys, const qt_state_dict *dict, int64_t pairs,
                                    json_t *scaling) {
    static const char *const lists[][2] = {{QT_GGUF_SHORT_DIVISORS, "short_factor"},
                                           {QT_GGUF_LONG_DIVISORS, "long_factor"}};
    qt_error *err = keys->settings.err;
    for (size_t i = 0; i < QT_COUNT(lists); i++) {
        float *values = NULL;
        QT_TRY(read_list(keys, dict, lists[i][0], pairs, &values));
        json_auto_t *list = json_array();
        for (int64_t pair = 0; pair < pairs; pair++) // a config's reader refuses the 0
            QT_TRY(qt_json_append(list, json_real(isfinite(values[pair]) ? values[pair] : 0), err));
        QT_TRY(qt_json_set(scaling, lists[i][1], json_incref(list), err));
    }
    return QT_OK;
}

// YaRN or LongRoPE.
static qt_status read_stretching(qt_gguf_keys *keys, const qt_family *family, const qt_hparams *hp,
                                 qt_rope rope, json_t *config, json_t **scaling) {
    static const char key[] = "original_max_position_embeddings";
    qt_error *err = keys->settings.err;
    int64_t original = qt_gguf_take_size(keys, ".rope.scaling.original_context_length", 0);
    double amplitude = qt_gguf_take_number(keys, ".rope.scaling.attn_factor", 1);
    QT_TRY(keys->settings.status);
    original = original ? original : qt_hp_int(hp, QT_HP_POSITIONS);
    bool is_yarn = rope.type == QT_ROPE_YARN;
    *scaling = json_pack("{ss sf sI}", "rope_type", rope.type_name, "factor",
                         is_yarn ? rope.factor : hp->of[QT_HP_POSITIONS] / (double)original, key,
                         (json_int_t)original);
    if (!is_yarn || amplitude != 1)
        QT_TRY(qt_json_set(*scaling, "attention_factor",
                           json_real(is_yarn ? amplitude * qt_yarn_amplitude(rope.factor) : amplitude), err));
    if (family->rope.as_phi3)
        QT_TRY(qt_json_set(config, key, json_integer(original), err));
    return *scaling ? QT_OK : QT_FAIL_MEMORY(err);
}

// Its type and factor, which the keys and the tensors must agree on.
static qt_status read_type(qt_gguf_keys *keys, const qt_state_dict *dict, const qt_family *family,
                           qt_rope *rope) {
    const char *name = qt_gguf_take_text(keys, ".rope.scaling.type", "linear");
    double older_factor = qt_gguf_take_number(keys, ".rope.scale_linear", 0);
    rope->factor = qt_gguf_take_number(keys, ".rope.scaling.factor", older_factor);
    QT_TRY(keys->settings.status);
    bool scales = strcmp(name, "none") != 0 && rope->factor != 0 && rope->factor != 1;
    bool is_long = strcmp(name, "longrope") == 0;
    bool is_yarn = strcmp(name, "yarn") == 0 && rope->factor >= 1 && family->rope.sliding_theta == 0;
    if (!is_long && !is_yarn && !qt_is_among_words(qt_text_of(name), "none linear"))
        return qt_gguf_refuse(keys, "the %s.rope.scaling.type '%.60s' with a factor of %g", keys->section,
                              name, rope->factor);
    // Phi-3's files may show LongRoPE by its tensors alone.
    bool has_lists =
        qt_state_dict_find(dict, QT_GGUF_LONG_DIVISORS) || qt_state_dict_find(dict, QT_GGUF_SHORT_DIVISORS);
    if (has_lists && !is_long && !family->rope.as_phi3)
        return qt_gguf_refuse(keys, QT_GGUF_LONG_DIVISORS " without LongRoPE");
    const struct {
        bool holds;
        qt_rope_type type;
        const char *name;
    } signs[] = {
        {is_yarn, QT_ROPE_YARN, "yarn"},
        {scales && !is_yarn, QT_ROPE_LINEAR, "linear"},
        {is_long || has_lists, QT_ROPE_LONG, "longrope"},
        {qt_state_dict_find(dict, QT_GGUF_ROPE_DIVISORS) != NULL, QT_ROPE_LLAMA3, QT_GGUF_ROPE_DIVISORS}};
    for (size_t i = 0; i < QT_COUNT(signs); i++) {
        if (!signs[i].holds)
            continue;
        bool is_had = (QT_GGUF_USUAL_ROPES | family->gguf.rope_types) >> signs[i].type & 1;
        if (rope->type_name || !is_had || (family->rope.as_phi3 && signs[i].type != QT_ROPE_LONG))
            return qt_gguf_refuse(keys, "%s together with %s", signs[i].name,
                                  rope->type_name ? rope->type_name : keys->section);
        rope->type = signs[i].type;
        rope->type_name = signs[i].name;
    }
    return QT_OK;
}

static qt_status read_pairs(qt_gguf_keys *keys, const qt_family *family, int64_t head_width, json_t *config,
                            qt_rope *rope) {
    int64_t turned = qt_gguf_take_size(keys, ".rope.dimension_count", head_width);
    rope->pairs = turned / 2;
    if (turned == head_width || keys->settings.status != QT_OK)
        return keys->settings.status;
    if (!family->rope.as_phi3 || turned > head_width || !rope->pairs || turned % 2)
        return qt_gguf_refuse(keys, "a %s.rope.dimension_count of %" PRId64 " in heads of %" PRId64,
                              keys->section, turned, head_width);
    // Its product with the width is rounded down.
    double share = ceil(1e6 * (double)turned / (double)head_width) / 1e6;
    if (share * (double)head_width < (double)turned)
        share += 1e-7;
    return qt_json_set(config, "partial_rotary_factor", json_real(share), keys->settings.err);
}

qt_status qt_gguf_read_rope(qt_gguf_keys *keys, const qt_state_dict *dict, const qt_family *family,
                            const qt_hparams *hp, json_t *config) {
    qt_error *err = keys->settings.err;
    qt_rope rope = {.theta = qt_gguf_take_number(keys, ".rope.freq_base", 1e4)};
    QT_TRY(read_pairs(keys, family, qt_hp_int(hp, QT_HP_HEAD_WIDTH), config, &rope));
    QT_TRY(read_type(keys, dict, family, &rope));
    QT_TRY(qt_json_set(config, "rope_theta", json_real(rope.theta), err));
    if (family->rope.sliding_theta > 0)
        QT_TRY(qt_json_set(config, "rope_local_base_freq",
                           json_real(qt_gguf_take_number(keys, ".rope.freq_base_swa", 1e4)), err));
    if (rope.type == QT_ROPE_LINEAR)
        return qt_json_set(config, "rope_scaling",
                           json_pack("{ss sf}", "rope_type", "linear", "factor", rope.factor), err);
    json_auto_t *scaling = NULL;
    if (rope.type == QT_ROPE_LLAMA3)
        QT_TRY(read_llama3(keys, dict, (divisors){.count = rope.pairs, .theta = rope.theta}, &scaling));
    if (rope.type == QT_ROPE_YARN || rope.type == QT_ROPE_LONG)
        QT_TRY(read_stretching(keys, family, hp, rope, config, &scaling));
    if (rope.type == QT_ROPE_LONG)
        QT_TRY(add_longrope_lists(keys, dict, rope.pairs, scaling));
    return scaling ? qt_json_set(config, "rope_scaling", json_incref(scaling), err) : QT_OK;
}
