#include "families/experts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define STACK_ENDING "_exps"
#define WEIGHT ".weight"

bool qt_family_has_experts(const qt_family *family) {
    for (const qt_layer_row *row = family->body.layers; row && row->name; row++)
        if (row->place == QT_AT_ROUTER)
            return true;
    return false;
}

void qt_check_experts(qt_config *config, const qt_hparams *hp) {
    int64_t experts = qt_hp_int(hp, QT_HP_EXPERTS);
    int64_t chosen = qt_hp_int(hp, QT_HP_CHOSEN_EXPERTS);
    if (experts && chosen > experts)
        qt_settings_fail(&config->settings, QT_ERR_INPUT,
                         "the model sends each token to %" PRId64 " experts, but has only %" PRId64
                         "; check num_experts_per_tok in config.json",
                         chosen, experts);
    if (experts * qt_hp_int(hp, QT_HP_LAYERS) > QT_MAX_EXPERTS_IN_ALL)
        qt_config_refuse(config, "more than %d experts in all", QT_MAX_EXPERTS_IN_ALL);
}

bool qt_block_has_experts(const qt_hparams *hp, int64_t block) {
    if (!qt_hp_is(hp, QT_HP_EXPERTS) || (block + 1) % qt_hp_int(hp, QT_HP_EXPERT_STEP))
        return false;
    for (size_t i = 0; i < json_array_size(hp->dense_blocks); i++)
        if (json_integer_value(json_array_get(hp->dense_blocks, i)) == block)
            return false;
    return true;
}

bool qt_block_has_place(const qt_hparams *hp, int64_t block, qt_place place) {
    if (place == QT_AT_ROUTER || qt_is_expert_place(place))
        return qt_block_has_experts(hp, block);
    bool is_dense = place == QT_AT_GATE || place == QT_AT_UP || place == QT_AT_DOWN;
    return !is_dense || !qt_block_has_experts(hp, block);
}

const char *qt_name_of_expert(qt_arena *arena, const char *pattern, int64_t expert) {
    int stem = (int)strcspn(pattern, "#");
    return qt_arena_format(arena, "%.*s%" PRId64 "%s", stem, pattern, expert,
                           pattern[stem] ? pattern + stem + 1 : "");
}

const char *qt_name_in_stack(qt_arena *arena, const char *stack, int64_t expert) {
    const char *dot = strrchr(stack, '.');
    return qt_arena_format(arena, "%.*s.%" PRId64 WEIGHT, dot ? (int)(dot - stack) : 0, stack, expert);
}

int64_t qt_number_in_stack(const char *name, size_t *stem) {
    const char *found = strstr(name, STACK_ENDING ".");
    if (!found)
        return -1;
    *stem = (size_t)(found - name) + strlen(STACK_ENDING);
    const char *digits = name + *stem + 1;
    size_t count = strspn(digits, "0123456789");
    return count && strcmp(digits + count, WEIGHT) == 0 ? strtoll(digits, NULL, 10) : -1;
}
