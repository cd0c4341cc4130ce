// What transformers' encoder-decoders share: BART, Marian and T5.
#pragma once

#include "families/architecture.h"

// Refuses every class but the one that generates, and the bare body.
void qt_check_translator_class(qt_architecture *arch, qt_hparams *hp);

// BART's tables, which are Marian's too.
extern const qt_setting qt_bart_encoder_settings[], qt_bart_decoder_settings[];
extern const qt_layer_row qt_bart_layers[], qt_bart_output_layers[];
extern const char *const qt_bart_token_tables[];

// clang-format off
#define QT_BART_SETTINGS                                                                       \
    {QT_HP_ACTIVATION, "activation_function", .text = "gelu"},                                 \
    {QT_HP_SCALES_TOKENS, "scale_embedding", .usual = false},                                  \
    {QT_HP_EPSILON, .usual = 1e-5},                                                            \
    {QT_HP_DEVIATION, "init_std", .usual = 0.02},                                              \
    {QT_HP_DROPOUT, "dropout", .usual = 0.1, .flag = "dropout"},                               \
    {QT_HP_EMBEDDING_DROPOUT, .same_as = QT_HP_DROPOUT},                                       \
    {QT_HP_ATTENDED_DROPOUT, .same_as = QT_HP_DROPOUT},                                        \
    {QT_HP_ATTENTION_DROPOUT, "attention_dropout", .usual = 0, .flag = "attention_dropout"},   \
    {QT_HP_ACTIVATION_DROPOUT, "activation_dropout", .usual = 0, .flag = "activation_dropout"}
// clang-format on

#define QT_TRANSLATOR_KEYS "is_encoder_decoder decoder_start_token_id forced_eos_token_id"
#define QT_TRANSLATOR_REFUSED "is_decoder is_causal sliding_window layer_types"
#define QT_BART_HARMLESS "encoder_layerdrop decoder_layerdrop classifier_dropout"
