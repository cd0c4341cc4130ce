// Rotary positions, from a GGUF file's keys and from its tensor of divisors.
//
// That tensor is all that is left of Llama 3's scaling. With F the largest divisor, a pair of frequency f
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

// Leaves `*scaling` alone if no divisor changes anything.
static qt_status read_divisors(qt_gguf_keys *keys, const qt_tensor *tensor, divisors all, json_t **scaling) {
    qt_error *err = keys->settings.err;
    if (!qt_shapes_equal(&tensor->shape, &QT_SHAPE(all.count)) || !qt_dtype_is_float(tensor->dtype))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "tensor %s: is not %" PRId64
                       " floats, one for each pair of a head; " QT_GGUF_GET_FRESH,
                       tensor->name, all.count);
    float *values = NULL;
    QT_TRY(QT_NEW(&keys->read.arena, values, all.count, err));
    QT_TRY(qt_tensor_read_f32(tensor, values, err));
    all.values = values;
    all.factor = values[all.count - 1];
    qt_rope rope = {QT_ROPE_DEFAULT, .original_positions = 1, .low_freq_factor = 1};
    if (gives_again(&all, &rope))
        return QT_OK;
    if (!fit_llama3(&all, &rope))
        return qt_gguf_refuse(keys, "a %s that is not Llama 3's scaling", tensor->name);
    *scaling = json_pack("{ss sf sf sf sI}", "rope_type", "llama3", "factor", rope.factor, "low_freq_factor",
                         rope.low_freq_factor, "high_freq_factor", rope.high_freq_factor,
                         "original_max_position_embeddings", (json_int_t)rope.original_positions);
    return *scaling ? QT_OK : QT_FAIL_MEMORY(err);
}

qt_status qt_gguf_read_rope(qt_gguf_keys *keys, const qt_state_dict *dict, const qt_family *family,
                            int64_t head_width, json_t *config) {
    qt_error *err = keys->settings.err;
    int64_t turned = qt_gguf_take_size(keys, ".rope.dimension_count", head_width);
    double theta = qt_gguf_take_number(keys, ".rope.freq_base", 1e4);
    const char *type = qt_gguf_take_text(keys, ".rope.scaling.type", "linear");
    double older_factor = qt_gguf_take_number(keys, ".rope.scale_linear", 0);
    double factor = qt_gguf_take_number(keys, ".rope.scaling.factor", older_factor);
    QT_TRY(keys->settings.status);
    if (turned != head_width)
        return qt_gguf_refuse(keys, "a %s.rope.dimension_count of %" PRId64 " in heads of %" PRId64,
                              keys->section, turned, head_width);
    if (!qt_is_among_words(qt_text_of(type), "none linear"))
        return qt_gguf_refuse(keys, "the %s.rope.scaling.type '%.60s'", keys->section, type);
    bool is_linear = strcmp(type, "linear") == 0 && factor != 0 && factor != 1;
    QT_TRY(qt_json_set(config, "rope_theta", json_real(theta), err));
    const qt_tensor *tensor = qt_state_dict_find(dict, QT_GGUF_ROPE_DIVISORS);
    if (tensor && (is_linear || !(family->gguf.rope_types >> QT_ROPE_LLAMA3 & 1)))
        return qt_gguf_refuse(keys, "%s together with %s", tensor->name,
                              is_linear ? "linear scaling" : keys->section);
    if (is_linear)
        return qt_json_set(config, "rope_scaling",
                           json_pack("{ss sf}", "rope_type", "linear", "factor", factor), err);
    json_t *scaling = NULL;
    if (tensor)
        QT_TRY(read_divisors(keys, tensor, (divisors){.count = head_width / 2, .theta = theta}, &scaling));
    return scaling ? qt_json_set(config, "rope_scaling", scaling, err) : QT_OK;
}
