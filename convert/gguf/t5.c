// T5 is the one translator that llama.cpp has. These are its keys beyond the family's table, both ways.
#include "convert/gguf/t5.h"

#include "base/json.h"

enum { USUAL_CONTEXT = 512 };

qt_status qt_gguf_put_t5_keys(qt_gguf_export *out, const qt_architecture *arch, qt_error *err) {
    const json_t *config = out->dict->architecture;
    int64_t context = USUAL_CONTEXT;
    int64_t start = 0;
    qt_json_get_integer(config, "n_positions", 1, INT32_MAX, &context);
    if (!qt_json_get_integer(config, "decoder_start_token_id", 0,
                             qt_hp_int(&arch->body, QT_HP_VOCABULARY) - 1, &start))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "config.json: decoder_start_token_id is missing or names no token; set it");
    qt_gguf_put_u32(&out->pairs, ".context_length", context);
    qt_gguf_put_u32(&out->pairs, ".block_count", qt_hp_int(&arch->encoder, QT_HP_LAYERS));
    qt_gguf_put_u32(&out->pairs, ".decoder_block_count", qt_hp_int(&arch->body, QT_HP_LAYERS));
    qt_gguf_put_u32(&out->pairs, ".decoder_start_token_id", start);
    return QT_OK;
}

qt_status qt_gguf_read_t5_keys(qt_gguf_keys *keys, const qt_state_dict *dict, json_t *config) {
    json_int_t context = qt_gguf_take_size(keys, ".context_length", USUAL_CONTEXT);
    json_int_t layers = qt_gguf_take_size(keys, ".block_count", -1);
    json_int_t decoder_layers = qt_gguf_take_size(keys, ".decoder_block_count", layers);
    json_int_t start = qt_gguf_take_size(keys, ".decoder_start_token_id", -1);
    qt_gguf_take_number(keys, ".attention.layer_norm_epsilon", 0); // a copy, which llama.cpp does not read
    QT_TRY(keys->settings.status);
    bool gated = qt_state_dict_find(dict, "enc.blk.0.ffn_gate.weight") != NULL;
    json_auto_t *read =
        json_pack("{sI sI sI sI ss sb}", "n_positions", context, "num_layers", layers, "num_decoder_layers",
                  decoder_layers, "decoder_start_token_id", start, "feed_forward_proj",
                  gated ? "gated-gelu" : "relu", "is_encoder_decoder", true);
    return read && json_object_update(config, read) == 0 ? QT_OK : QT_FAIL_MEMORY(keys->settings.err);
}
