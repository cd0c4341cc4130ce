// Each key of a config is read, harmless or refused.
#include "base/path.h"
#include "families/family.h"
#include "text/words.h"

#include <string.h>

// Of every family from transformers. Generation's settings, which may lie here too, are listed with the code
// that generates.
static const qt_config_keys common_keys = {
    .read = "name model_type architectures auto_map vocab_size hidden_size num_hidden_layers "
            "num_attention_heads initializer_range tie_word_embeddings id2label problem_type is_causal "
            "bos_token_id eos_token_id pad_token_id transformers_weights",
    .harmless = "transformers_version dtype torch_dtype _name_or_path name_or_path _commit_hash label2id "
                "num_labels _num_labels finetuning_task task_specific_params tokenizer_class sep_token_id "
                "use_cache return_dict output_attentions output_hidden_states output_past "
                "chunk_size_feed_forward gradient_checkpointing attn_implementation _attn_implementation "
                "_attn_implementation_internal experts_implementation _experts_implementation "
                "_experts_implementation_internal init_std initializer_factor number_of_conv_states "
                "distributed_config",
    .refused = "add_cross_attention is_encoder_decoder pruned_heads quantization_config per_layer_config "
               "configuration_files fusion_config attention_chunk_size kv_sharing_modes text_config "
               "text_encoder decoder generator",
};

static bool lists(const char *names, const char *key) {
    return names && qt_is_among_words(qt_text_of(key), names);
}

static bool is_listed(const qt_config_keys *keys, const char *key) {
    return lists(keys->read, key) || lists(keys->harmless, key) || lists(keys->refused, key);
}

static bool is_in_table(const qt_setting *table, const char *key) {
    for (const qt_setting *row = table; row && row->hparam; row++)
        if (row->key && strcmp(row->key, key) == 0)
            return true;
    return false;
}

static bool knows(const qt_family *family, const char *key) {
    bool known = is_listed(&common_keys, key) || is_listed(&family->keys, key);
    for (size_t i = 0; i < QT_COUNT(family->body.settings); i++)
        known |= is_in_table(family->body.settings[i], key) || is_in_table(family->encoder.settings[i], key);
    for (const qt_head_form *head = family->heads; head->layers; head++)
        known |= is_in_table(head->settings, key);
    return known;
}

// transformers passes over a key that it does not know, and so does qtool, unless the folder brings code of
// its own that may read it.
void qt_check_keys(qt_config *config, const qt_family *family) {
    json_t *object = (json_t *)config->settings.object;
    bool has_own_code = false;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(json_object_get(object, "auto_map"), key, value) {
        has_own_code |= config->of_transformers && qt_starts_with(key, "AutoModel");
    }
    json_object_foreach(object, key, value) {
        if (!qt_json_is_truthy(value) || (family->text_config && strcmp(key, family->text_config) == 0))
            continue;
        bool refused_by_all = config->of_transformers && lists(common_keys.refused, key);
        if (lists(family->keys.refused, key) || (refused_by_all && !lists(family->keys.read, key)))
            qt_config_refuse(config, "%.200s", key);
        else if (has_own_code && !knows(family, key))
            qt_config_refuse(config, "%.200s with code of its own (auto_map)", key);
    }
}
