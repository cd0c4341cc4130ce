// The flags that shape a model. Each is the architecture's setting of the same name.
#pragma once

#include "cli/options/options.h"

#include <jansson.h>

typedef struct cli_side_flags {
    int64_t layers, embed_dim, ffn_embed_dim, attention_heads, max_positions;
    bool normalize_before, learned_pos;
} cli_side_flags;

typedef struct cli_recurrent_flags {
    int64_t hidden_size, layers, weight_bits, act_bits, relu_bits, embed_dim, char_dim, highway_layers,
        char_output_dim;
    const char *head_dims, *readout, *char_filters;
    bool bidirectional, no_batch_norm, unsigned_io, freeze_char_cnn, freeze_word_vectors, no_pair_attention;
    double drop_mult, embed_dropout, input_dropout, weight_dropout, hidden_dropout, output_dropout, ar_alpha,
        tar_beta;
} cli_recurrent_flags;

typedef struct cli_model_flags {
    cli_recurrent_flags recurrent;
    cli_side_flags encoder, decoder;
    int64_t decoder_input_dim, decoder_output_dim;
    bool share_decoder_input_output_embed, share_all_embeddings, no_token_positional_embeddings;
    bool layernorm_embedding, no_scale_embedding, no_decoder_final_norm;
    const char *activation_fn;
    double dropout, attention_dropout, activation_dropout;
} cli_model_flags;

// Each fills a cli_model_flags.
extern const cli_option_group cli_shape_group, cli_dropout_group, cli_recurrent_group;

// Adds to the object `settings` those of a group's flags that were given.
qt_status cli_collect_settings(const cli_options *options, const cli_option_group *group,
                               const cli_model_flags *flags, json_t *settings, qt_error *err);
