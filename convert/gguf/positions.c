// Describes rotary positions and the sliding window to llama.cpp.
#include "convert/gguf/export.h"
#include "regexes/families.h"

#include <inttypes.h>

static qt_status refuse(const qt_family *family, const char *what, const char *name, qt_error *err) {
    return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                   "config.json: llama.cpp lacks %s%s for %s; " QT_GGUF_OTHER_FORMATS, what, name,
                   family->name);
}

static qt_status describe_window(qt_gguf_export *out, const qt_family *family, qt_hparams *hp,
                                 qt_error *err) {
    int period = family->gguf.window_period;
    if (qt_hp_int(hp, QT_HP_LAYERS) < period) // it aborts
        return refuse(family, "models without a layer of full attention", "", err);
    for (int64_t i = 0; period && i < qt_hp_int(hp, QT_HP_LAYERS); i++)
        if (hp->slides[i] != qt_slides_periodically(i, period))
            return refuse(family, "layer_types other than the usual ones", "", err);
    if (family->gguf.has_window)
        qt_gguf_put_u32(&out->pairs, ".attention.sliding_window", hp->window);
    // To attend to all earlier tokens is the same only up to the window's length.
    int64_t positions = qt_hp_int(hp, QT_HP_POSITIONS);
    if (period || !hp->window || hp->window >= positions)
        return QT_OK;
    qt_report(out->reporter, QT_LEVEL_NOTICE,
              "%s: llama.cpp has no sliding_window for %s, so the context length is the window's %" PRId64
              " tokens and not %" PRId64,
              out->path, family->name, hp->window, positions);
    hp->of[QT_HP_POSITIONS] = (double)hp->window;
    return QT_OK;
}

static qt_status add_divisors(qt_gguf_export *out, const char *name, const qt_rope *rope, bool is_long,
                              qt_error *err) {
    float *divisors = NULL;
    QT_TRY(QT_NEW(&out->made.arena, divisors, rope->pairs, err));
    for (int64_t i = 0; i < rope->pairs; i++)
        divisors[i] = (float)qt_rope_divisor(rope, i, is_long);
    QT_TRY(qt_state_dict_add_f32(&out->made, name, QT_SHAPE(rope->pairs), divisors, err));
    qt_gguf_tensor tensor = {name, .source = qt_state_dict_find(&out->made, name)};
    return QT_PUSH(&out->made.arena, &out->tensors, tensor, err);
}

static qt_status check_rotation(const qt_family *family, const qt_hparams *hp, qt_error *err) {
    const qt_rope *rope = &hp->rope;
    if (!((QT_GGUF_USUAL_ROPES | family->gguf.rope_types) >> rope->type & 1))
        return refuse(family, "the rope type ", rope->type_name, err);
    if (hp->sliding_rope.type != QT_ROPE_DEFAULT)
        return refuse(family, "the sliding layers' rope type ", hp->sliding_rope.type_name, err);
    if (rope->type != QT_ROPE_YARN)
        return QT_OK;
    if (hp->sliding_rope.pairs) // it would amplify those too
        return refuse(family, "a YaRN that leaves the sliding layers alone", "", err);
    if (rope->beta_fast != QT_YARN_BETA_FAST || rope->beta_slow != QT_YARN_BETA_SLOW || !rope->truncates ||
        rope->factor < 1)
        return refuse(family, "YaRN with another beta_fast, beta_slow or truncate, or a factor below 1,", "",
                      err);
    return QT_OK;
}

static qt_status describe_rotation(qt_gguf_export *out, const qt_hparams *hp, qt_error *err) {
    const qt_rope *rope = &hp->rope;
    qt_gguf_pairs *pairs = &out->pairs;
    qt_gguf_put_u32(pairs, ".rope.dimension_count", 2 * rope->pairs);
    qt_gguf_put_f32(pairs, ".rope.freq_base", rope->theta);
    if (hp->sliding_rope.pairs)
        qt_gguf_put_f32(pairs, ".rope.freq_base_swa", hp->sliding_rope.theta);
    if (rope->type == QT_ROPE_DEFAULT)
        return QT_OK;
    if (rope->type == QT_ROPE_LLAMA3)
        return add_divisors(out, QT_GGUF_ROPE_DIVISORS, rope, false, err);
    qt_gguf_put_text(pairs, ".rope.scaling.type", rope->type_name);
    if (rope->type != QT_ROPE_LONG)
        qt_gguf_put_f32(pairs, ".rope.scaling.factor", rope->factor);
    if (rope->type == QT_ROPE_LINEAR)
        return QT_OK;
    qt_gguf_put_u32(pairs, ".rope.scaling.original_context_length", (int64_t)rope->original_positions);
    // It multiplies YaRN's usual amplitude.
    double amplitude = rope->amplitude / (rope->type == QT_ROPE_YARN ? qt_yarn_amplitude(rope->factor) : 1);
    if (amplitude != 1)
        qt_gguf_put_f32(pairs, ".rope.scaling.attn_factor", amplitude);
    if (rope->type == QT_ROPE_YARN)
        return QT_OK;
    QT_TRY(add_divisors(out, QT_GGUF_LONG_DIVISORS, rope, true, err));
    return add_divisors(out, QT_GGUF_SHORT_DIVISORS, rope, false, err);
}

qt_status qt_gguf_describe_positions(qt_gguf_export *out, const qt_family *family, qt_hparams *hp,
                                     qt_error *err) {
    QT_TRY(describe_window(out, family, hp, err));
    if (!qt_hp_is(hp, QT_HP_ROTARY))
        return QT_OK;
    QT_TRY(check_rotation(family, hp, err));
    return describe_rotation(out, hp, err);
}
