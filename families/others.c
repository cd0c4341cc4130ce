// The tables for models that qtool converts and quantizes, but cannot run.
#include "families/others.h"

#include "base/path.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define DECODER_OUTPUT(name, usually) \
    .output = {"model.decoder.embed_tokens.weight", (name), .by_default = (usually)}

static const struct other {
    const char *type;
    const char *axes_of; // the family whose layers it has
    bool has_experts_inputs_first, ties_by_default;
    qt_tie output; // if it has a name of its own, which replaces that of `other_ties`
} others[] = {
    // Names alone cannot tell: GPT-Neo and StarCoder have GPT-2's, on ordinary linear layers.
    {"openai-gpt", .axes_of = "gpt2"},
    {"imagegpt", .axes_of = "gpt2"},
    {"decision_transformer", .axes_of = "gpt2"},
    {"clvp", .axes_of = "gpt2"},
    {"gpt_oss", .has_experts_inputs_first = true},
    {"openai_privacy_filter", .has_experts_inputs_first = true},
    {"llama4", .has_experts_inputs_first = true},
    {"llama4_text", .has_experts_inputs_first = true},
    {"aria", .has_experts_inputs_first = true},
    {"aria_text", .has_experts_inputs_first = true},
    {"gpt_neo", .ties_by_default = true},
    {"gpt_bigcode", .ties_by_default = true},
    {"gemma", .ties_by_default = true},
    {"whisper", DECODER_OUTPUT("proj_out.weight", true)},
    {"moonshine", DECODER_OUTPUT("proj_out.weight", true)},
    {"moonshine_streaming", DECODER_OUTPUT("proj_out.weight", false)},
    {"canary", DECODER_OUTPUT("proj_out.weight", true)},
    {"cohere_asr", DECODER_OUTPUT("proj_out.weight", false)},
    {"cohere_asr_v2", DECODER_OUTPUT("proj_out.weight", true)},
    {"trocr", DECODER_OUTPUT("output_projection.weight", true)},
    {"t5gemma", DECODER_OUTPUT("lm_head.out_proj.weight", true)},
};

static const qt_tie other_ties[] = {
    {"gpt_neox.embed_in.weight", "embed_out.weight", .by_default = false},
    {"transformer.word_embeddings.weight", "lm_head.weight", .by_default = true},
    {"shared.weight", "encoder.embed_tokens.weight", .by_default = true},
    {"shared.weight", "decoder.embed_tokens.weight", .by_default = true},
    {"shared.weight", "lm_head.weight", .by_default = true},
    {"model.shared.weight", "model.encoder.embed_tokens.weight", .by_default = true},
    {"model.shared.weight", "model.decoder.embed_tokens.weight", .by_default = true},
    {"model.decoder.embed_tokens.weight", "lm_head.weight", .by_default = true},
};

static const struct other *other_named(const char *type) {
    static const struct other unknown;
    for (size_t i = 0; type && i < QT_COUNT(others); i++)
        if (strcasecmp(type, others[i].type) == 0)
            return &others[i];
    return &unknown;
}

// By the last two parts of the name, since a model may have the same layer in other modules too.
static bool is_weight_of(const qt_layer_row *row, const char *tensor) {
    const char *last_dot = strrchr(row->name, '.');
    const char *start = last_dot;
    while (start > row->name && start[-1] != '.')
        start--;
    char ending[128];
    snprintf(ending, sizeof ending, ".%.*s%s", (int)(last_dot - start), start,
             last_dot[1] == '*' ? ".weight" : last_dot);
    return qt_ends_with(tensor, ending);
}

static bool is_stack_of_experts(const qt_tensor *tensor) {
    static const char *const endings[] = {".experts.gate_up_proj", ".experts.down_proj",
                                          ".experts.fc1.weight", ".experts.fc2.weight"};
    for (size_t i = 0; tensor->shape.rank >= 3 && i < QT_COUNT(endings); i++)
        if (qt_ends_with(tensor->name, endings[i]))
            return true;
    return false;
}

bool qt_family_role(const qt_state_dict *dict, const qt_tensor *tensor, qt_role *role) {
    const char *type = qt_json_get_string(dict->architecture, "name");
    const struct other *other = other_named(type);
    if (other->has_experts_inputs_first && is_stack_of_experts(tensor)) {
        *role = (qt_role){QT_ROLE_STACK, .input_axes = 1 << 1};
        return true;
    }
    const qt_family *family = qt_family_named(other->axes_of ? other->axes_of : type);
    for (const qt_layer_row *row = family ? family->body.layers : NULL; row && row->name; row++) {
        bool has_its_axes = row->role.input_axes >> tensor->shape.rank == 0;
        if (row->role.kind && has_its_axes && is_weight_of(row, tensor->name)) {
            *role = row->role;
            return true;
        }
    }
    return false;
}

const qt_tie *qt_known_tie(const char *type, size_t index) {
    for (const qt_family *const *family = qt_families; *family; family++)
        for (const qt_tie *tie = (*family)->ties; tie && tie->name; tie++)
            if (index-- == 0)
                return tie;
    if (index >= QT_COUNT(other_ties))
        return NULL;
    const qt_tie *own = &other_named(type)->output;
    return own->target && strcmp(own->target, other_ties[index].target) == 0 ? own : &other_ties[index];
}

bool qt_ties_by_default(const char *type) {
    const qt_family *family = qt_family_named(type);
    const qt_setting *row = family && family->heads ? family->heads->settings : NULL;
    for (; row && row->hparam; row++)
        if (row->hparam == QT_HP_TIED)
            return row->usual != 0;
    return other_named(type)->ties_by_default;
}

qt_usual_tokenizer qt_tokenizer_of_type(const char *type) {
    const qt_family *family = qt_family_named(type);
    return family ? family->tokenizer : (qt_usual_tokenizer){0};
}
