// Marian, the family of the OPUS-MT translators: BART's blocks with sinusoidal positions, and no norm of the
// embeddings. Its two sides may have vocabularies of their own.
#include "families/translators.h"

static const qt_setting settings[] = {
    {QT_HP_POSITIONS, "max_position_embeddings", .usual = 1024},
    {QT_HP_SINUSOIDS, .usual = true},
    {QT_HP_VASWANI_SINUSOIDS, .usual = true},
    {QT_HP_SHARES_TOKENS, "share_encoder_decoder_embeddings", .usual = true},
    QT_BART_SETTINGS,
    {0},
};

static void read_vocabulary(qt_architecture *arch, qt_hparams *hp) {
    static const qt_setting source[] = {{QT_HP_VOCABULARY, "vocab_size", .usual = 58101}, {0}};
    static const qt_setting target[] = {{QT_HP_VOCABULARY, "decoder_vocab_size", .usual = 58101}, {0}};
    bool has_own = qt_hp_is(hp, QT_HP_CAUSAL) && !qt_hp_is(hp, QT_HP_SHARES_TOKENS);
    qt_read_settings(&arch->config, has_own ? target : source, hp);
    // Where the config unties the output layer, transformers unties the two tables too.
    if (json_is_false(json_object_get(arch->config.settings.object, "tie_word_embeddings")))
        hp->of[QT_HP_SHARES_TOKENS] = false;
    qt_check_translator_class(arch, hp);
}

static const qt_head_form heads[] = {{QT_HEAD_NEXT_TOKEN, "MTModel", .layers = qt_bart_output_layers}, {0}};

const qt_family qt_marian = {
    .name = "marian",
    .class_stem = "Marian",
    .encoder =
        {"model.encoder.", "layers", {qt_bart_encoder_settings, settings}, read_vocabulary, qt_bart_layers},
    .body =
        {"model.decoder.", "layers", {qt_bart_decoder_settings, settings}, read_vocabulary, qt_bart_layers},
    .heads = heads,
    .token_tables = qt_bart_token_tables,
    .keys = {.read = "decoder_vocab_size " QT_TRANSLATOR_KEYS,
             .harmless = QT_BART_HARMLESS,
             .refused = QT_TRANSLATOR_REFUSED},
    .spare = (const char *const[]){"*shared.weight", NULL},
    .tokenizer.class = "MarianTokenizer",
};
