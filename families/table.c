// The table of families.
#include "base/buffer.h"
#include "families/family.h"
#include "families/recurrent/settings.h"

#include <assert.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#define FAMILIES(ROW)              \
    ROW(qt_fairseq_transformer)    \
    ROW(qt_fairseq_transformer_lm) \
    ROW(qt_gpt2)                   \
    ROW(qt_llama)                  \
    ROW(qt_mistral)                \
    ROW(qt_qwen2)                  \
    ROW(qt_mixtral)                \
    ROW(qt_qwen3_moe)              \
    ROW(qt_qwen3)                  \
    ROW(qt_gemma2)                 \
    ROW(qt_gemma3_text)            \
    ROW(qt_gemma3)                 \
    ROW(qt_phi3)                   \
    ROW(qt_bert)                   \
    ROW(qt_roberta)                \
    ROW(qt_xlm_roberta)            \
    ROW(qt_mpnet)                  \
    ROW(qt_distilbert)             \
    ROW(qt_xlnet)                  \
    ROW(qt_bart)                   \
    ROW(qt_marian)                 \
    ROW(qt_t5)                     \
    ROW(qt_series_lstm)            \
    ROW(qt_quant_lstm)             \
    ROW(qt_awd_lstm)               \
    ROW(qt_bilstm)

#define DECLARATION(family) extern const qt_family family;
FAMILIES(DECLARATION)

#define ADDRESS(family) &(family),
const qt_family *const qt_families[] = {FAMILIES(ADDRESS) NULL};

const qt_family *qt_family_named(const char *name) {
    for (const qt_family *const *family = qt_families; name && *family; family++)
        if (strcasecmp(name, (*family)->name) == 0)
            return *family;
    return NULL;
}

const qt_family *qt_fairseq_family(const json_t *architecture) {
    const char *name = qt_json_get_string(architecture, "name");
    const qt_family *family = qt_family_named(name);
    return family && family->fairseq_task && strcmp(name, family->name) == 0 ? family : NULL;
}

bool qt_is_fairseq_model(const qt_state_dict *dict) {
    return qt_fairseq_family(dict->architecture) != NULL;
}

qt_status qt_family_of(const qt_state_dict *dict, const qt_family **family, qt_error *err) {
    const char *name = qt_json_get_string(dict->architecture, "name");
    if (!name)
        return QT_FAIL(
            err, QT_ERR_UNSUPPORTED,
            "records no architecture, so it cannot be run; it can still be inspected, converted, and "
            "quantized without data");
    if (qt_is_recurrent_name(name) && !qt_is_recurrent(dict))
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "its architecture '%s' is another library's of that name, which qtool cannot run; the "
                       "file can still be inspected, converted, and quantized without data",
                       name);
    *family = qt_family_named(name);
    if (*family)
        return QT_OK;
    QT_AUTO(qt_buffer) known = {0};
    for (size_t i = 0; qt_families[i]; i++)
        qt_buffer_format(&known, "%s%s", i ? ", " : "", qt_families[i]->name);
    return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                   "qtool cannot run the architecture '%s' (it runs %s); the file can still be inspected, "
                   "converted, and quantized without data",
                   name, qt_buffer_text(&known));
}

json_t *qt_body_config(const qt_family *family, const json_t *config) {
    return family->text_config ? json_object_get(config, family->text_config) : (json_t *)config;
}

bool qt_is_spare(const qt_family *family, const char *tensor) {
    for (const char *const *pattern = family->spare; *pattern; pattern++) {
        bool denies = **pattern == '!';
        if (fnmatch(denies ? *pattern + 1 : *pattern, tensor, 0) == 0)
            return !denies;
    }
    return false;
}

const char *qt_tokens_name(const qt_stack_form *stack) {
    const qt_layer_row *row = stack->layers;
    while (row->name && row->place != QT_AT_TOKENS)
        row++;
    assert(row->name);
    return row->name;
}

const char *qt_stored_tokens_name(const qt_family *family, const qt_state_dict *dict, const char *name) {
    if (!dict || qt_state_dict_find(dict, name))
        return name;
    for (const char *const *other = family->token_tables; other && *other; other++)
        if (qt_state_dict_find(dict, *other))
            return *other;
    return name;
}
