// Mixtures of experts: which blocks have them, and what their tensors are called. Each of an expert's
// matrices is a tensor of its own, as in the folders that transformers saves. convert/experts.h splits
// stacks.
#pragma once

#include "families/family.h"

static inline bool qt_is_expert_place(qt_place place) {
    return place >= QT_AT_EXPERT_GATE && place <= QT_AT_EXPERT_DOWN;
}

bool qt_family_has_experts(const qt_family *family);

// Once the settings are read.
void qt_check_experts(qt_config *config, const qt_hparams *hp);

bool qt_block_has_experts(const qt_hparams *hp, int64_t block);
// A block has either a router and experts, or one feed-forward layer.
bool qt_block_has_place(const qt_hparams *hp, int64_t block, qt_place place);

// Each gives NULL when memory runs out. The first puts the number in place of the pattern's #.
const char *qt_name_of_expert(qt_arena *arena, const char *pattern, int64_t expert);
// Matrix 7 of GGUF's "blk.0.ffn_up_exps.weight" is "blk.0.ffn_up_exps.7.weight".
const char *qt_name_in_stack(qt_arena *arena, const char *stack, int64_t expert);

// The number in such a name, or -1 for any other name. `stem` gets the length of "blk.0.ffn_up_exps".
int64_t qt_number_in_stack(const char *name, size_t *stem);

#define QT_ROUTER_ROLE \
    { QT_ROLE_ROUTER, .input_axes = 1 << 1 }
