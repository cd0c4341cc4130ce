// An architecture is one file here and one row in table.c.
#pragma once

#include "model/architectures/binder.h"
#include "model/model.h"

typedef struct qt_architecture {
    const char *name;
    // Reads the settings and asks the binder for each tensor, in the order in which they are saved.
    void (*build)(qt_model *model, qt_binder *binder);
    // Whether a tensor that `build` did not ask for is known to have no bearing on the function.
    bool (*is_spare)(const char *name);
    const struct qt_family *family; // NULL unless it comes from transformers
} qt_architecture;

extern const qt_architecture qt_fairseq_transformer, qt_fairseq_transformer_lm;
extern const qt_architecture qt_gpt2, qt_llama, qt_mistral, qt_qwen2;
extern const qt_architecture qt_bert, qt_roberta, qt_xlm_roberta, qt_distilbert, qt_xlnet;
extern const qt_architecture qt_series_lstm, qt_quant_lstm, qt_awd_lstm, qt_bilstm;

qt_status qt_architecture_of(const qt_state_dict *dict, const qt_architecture **architecture, qt_error *err);
