#include "regexes/plan.h"

#include "base/buffer.h"
#include "base/nearest_name.h"
#include "base/numbers.h"
#include "base/path.h"
#include "ckpt/encodings/ggml.h"
#include "regexes/fairseq_recipe.h"
#include "regexes/families.h"
#include "regexes/mixes.h"
#include "regexes/rule.h"
#include "regexes/selection.h"

#include <assert.h>
#include <string.h>

enum {
    MOST_SPARED_VALUES = 16384, // a budget decides on a small table that has more
};

typedef struct planner {
    qt_plan *plan;
    const qt_recipe *recipe;
    const qt_state_dict *dict;
    const qt_reporter *reporter;
    const qt_ggml_type **mixed; // for each tensor: its type in the mix of the rule at hand
} planner;

// What one pattern of a rule found.
typedef struct findings {
    const qt_rule_pattern *pattern;
    size_t selected;
    const qt_tensor *unsuitable; // the first match that it cannot encode
    const qt_tensor *taken;      // the first match that an earlier rule has
    qt_obstacle obstacle;        // the last in their order that any other match met
} findings;

bool qt_tensor_is_placeholder(const qt_tensor *tensor) {
    return qt_ends_with(tensor->name, "_float_tensor") && qt_tensor_elements(tensor) == 1;
}

static bool quantizes(const qt_rule *rule) {
    return rule && !qt_is_dense(&rule->encoding);
}

static bool can_have_codes(const qt_tensor *tensor) {
    return qt_dtype_is_wide_float(tensor->dtype) && tensor->shape.rank >= 2 && qt_tensor_elements(tensor) > 0;
}

// llama.cpp could not run a GGUF model without it.
static bool is_kept_for_llama_cpp(const planner *in, const qt_tensor *tensor) {
    return qt_is_from_gguf(in->dict) && qt_llama_cpp_never_quantizes(tensor->name);
}

static const qt_ggml_type *type_in_mix(const planner *in, const qt_tensor *tensor) {
    return in->mixed[qt_state_dict_index(in->dict, qt_tensor_owner(tensor)->name)];
}

static qt_dtype dtype_of(qt_precision precision, const qt_tensor *tensor) {
    if (precision == QT_PRECISION_KEEP)
        return tensor->dtype;
    return precision == QT_PRECISION_BF16 || (precision == QT_PRECISION_16_BITS && tensor->dtype == QT_BF16)
               ? QT_BF16
               : QT_F16;
}

// Only a rule for buffers changes one. An attention mask loses nothing in 16 bits.
static bool spares_buffer(const qt_rule *rule, const qt_tensor *tensor) {
    if (tensor->role.kind != QT_ROLE_BUFFER || rule->roles & 1U << QT_ROLE_BUFFER)
        return false;
    return quantizes(rule) ||
           (dtype_of(rule->precision, tensor) != tensor->dtype && !qt_tensor_is_mask(tensor));
}

static bool suits(const planner *in, const qt_rule *rule, const qt_tensor *tensor) {
    if (!quantizes(rule))
        return qt_dtype_is_float(tensor->dtype) && !spares_buffer(rule, tensor);
    return can_have_codes(tensor) && !spares_buffer(rule, tensor) && !qt_tensor_is_mask(tensor) &&
           !is_kept_for_llama_cpp(in, tensor) && (!rule->mix || type_in_mix(in, tensor));
}

// Statistics come from the model's own modules, which know better than any name.
static void follow_hints(const planner *in) {
    for (size_t i = 0; in->recipe->hints && i < in->dict->tensors.count; i++) {
        qt_tensor *tensor = in->dict->tensors.items[i];
        qt_layer_hint hint = in->recipe->hints[qt_state_dict_index(in->dict, qt_tensor_owner(tensor)->name)];
        qt_role *role = &tensor->role;
        if (!hint.known)
            continue;
        role->input_axes = hint.input_major ? 1 : qt_axes_from(1, tensor->shape.rank);
        if (hint.is_buffer)
            role->kind = QT_ROLE_BUFFER;
        else if (role->kind == QT_ROLE_STACK)
            role->kind = QT_ROLE_CONVOLUTION;
        else if (role->kind == QT_ROLE_MATRIX && hint.is_table)
            role->kind = QT_ROLE_TOKEN_TABLE;
        else if (role->kind == QT_ROLE_MATRIX && hint.is_output)
            role->kind = QT_ROLE_OUTPUT_LAYER;
        role->also_output |= role->kind == QT_ROLE_TOKEN_TABLE && hint.is_output;
    }
}

static qt_plan_entry *owner_entry(const planner *in, const qt_tensor *tensor) {
    return &in->plan->entries[qt_state_dict_index(in->dict, qt_tensor_owner(tensor)->name)];
}

static qt_status select_tensor(const planner *in, const qt_rule *rule, const qt_tensor *tensor,
                               qt_error *err) {
    qt_plan_entry *entry = owner_entry(in, tensor);
    entry->rule = rule;
    if (!quantizes(rule))
        return QT_OK;
    entry->encoding = rule->encoding;
    if (rule->mix)
        entry->encoding.ggml = type_in_mix(in, tensor);
    entry->asked_blocks = qt_as_ggml(&entry->encoding);
    int rank = tensor->shape.rank;
    // fairseq cuts every convolution as if its outputs came first, and looks its block sizes up that way.
    bool by_role = !rule->sets_axis && (!in->recipe->fairseq || tensor->role.input_axes == 1);
    qt_encoding_set_input_axes(&entry->encoding, rank,
                               by_role ? tensor->role.input_axes
                                       : qt_encoding_input_axes(&rule->encoding, rank));
    qt_encoding_fit_shape(&entry->encoding, &tensor->shape, tensor->role.kind == QT_ROLE_STACK);
    // A GGUF file's stack is read as one row for each matrix, which gives the very same blocks.
    if (by_role && qt_is_from_gguf(in->dict) && qt_as_ggml(&entry->encoding) &&
        qt_as_ggml(&tensor->encoding) == entry->encoding.ggml)
        entry->encoding = tensor->encoding;
    if (in->recipe->fairseq)
        QT_TRY(qt_fairseq_look_up(in->recipe, rule, tensor->name, &tensor->shape, &entry->encoding.pq, err));
    QT_TRY_AT(qt_encoding_check(&entry->encoding, &tensor->shape, tensor->dtype, err), err, "line %d: %s",
              rule->line, tensor->name);
    return QT_OK;
}

static qt_status apply_pattern(const planner *in, qt_selector *selector, const qt_rule *rule, size_t pattern,
                               findings *found, qt_error *err) {
    QT_TRY(qt_check_stop(in->reporter, err));
    QT_TRY(qt_selector_find(selector, rule, false, pattern, err));
    for (size_t i = 0; i < selector->found.count; i++) {
        const qt_tensor *tensor = in->dict->tensors.items[selector->found.items[i]];
        qt_plan_entry *entry = owner_entry(in, tensor);
        qt_obstacle obstacle = qt_selector_obstacle(selector, rule, tensor);
        if (obstacle) {
            found->obstacle = obstacle > found->obstacle ? obstacle : found->obstacle;
        } else if (!suits(in, rule, tensor)) {
            found->unsuitable = found->unsuitable ? found->unsuitable : tensor;
        } else if (entry->rule && entry->rule != rule) {
            found->taken = found->taken ? found->taken : tensor;
        } else {
            found->selected++;
            if (entry->rule)
                continue;
            entry->match = found->pattern->text;
            entry->matched_as = selector->found.items[i];
            QT_TRY(select_tensor(in, rule, tensor, err));
        }
    }
    return QT_OK;
}

// Names are compared with the pattern's text less its operators, as if it ended in ".weight".
static void list_nearest_names(const planner *in, const qt_rule *rule, const char *pattern, qt_buffer *list) {
    QT_AUTO(qt_buffer) wanted = {0};
    for (const char *c = pattern; *c; c++) {
        if (c[0] == '\\' && c[1] == 'd') {
            qt_buffer_append(&wanted, "0", 1);
            c++;
        } else if (!strchr("\\()[]?*+^$", *c)) {
            qt_buffer_append(&wanted, c, 1);
        }
    }
    if (!qt_ends_with(qt_buffer_text(&wanted), "weight"))
        qt_buffer_append_text(&wanted, ".weight");
    qt_nearest_name nearest = {.wanted = qt_buffer_text(&wanted)};
    for (size_t i = 0; i < in->dict->tensors.count; i++)
        if (suits(in, rule, in->dict->tensors.items[i]))
            qt_nearest_name_offer(&nearest, in->dict->tensors.items[i]->name);
    for (int i = 0; i < QT_NEAREST_NAMES && nearest.names[i]; i++)
        qt_buffer_format(list, "%s%.200s", i ? ", " : "the nearest names are ", nearest.names[i]);
    if (!nearest.names[0])
        qt_buffer_append_text(list, "the checkpoint has no floating-point matrix");
}

// Suggests a pattern that would match, where the rule's own fits a part of some name.
static qt_status add_partial_match_hint(const planner *in, const qt_rule *rule, const char *pattern,
                                        qt_buffer *text, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_pattern *anywhere = NULL;
    QT_TRY(qt_pattern_compile(&scratch, pattern, QT_ANCHOR_NONE, &anywhere, err));
    bool matched = false;
    for (size_t i = 0; i < in->dict->tensors.count && !matched; i++) {
        const qt_tensor *tensor = in->dict->tensors.items[i];
        if (suits(in, rule, tensor))
            QT_TRY(qt_pattern_match(anywhere, tensor->name, strlen(tensor->name), &matched, err));
    }
    if (matched)
        qt_buffer_format(text, "it must fit %s name, so try '.*(%.300s).*'; ",
                         in->recipe->fairseq ? "the start of a" : "a whole", pattern);
    return QT_OK;
}

// As other tools' recipes name them.
static bool is_layer_class(const char *text) {
    text += qt_starts_with(text, "nn.") ? strlen("nn.") : 0;
    return strcmp(text, "Linear") == 0 || strcmp(text, "Embedding") == 0 ||
           (qt_starts_with(text, "Conv") && strlen(text) == strlen("Conv2d"));
}

static bool suits_any(const planner *in, const qt_rule *rule) {
    for (size_t i = 0; i < in->dict->tensors.count; i++)
        if (suits(in, rule, in->dict->tensors.items[i]))
            return true;
    return false;
}

// For a pattern whose tensors the rule's other fields turn away. It may be the one that stands in for
// `match`.
static qt_status fail_obstructed(const qt_rule *rule, const findings *found, qt_error *err) {
    const qt_rule_pattern *pattern = found->pattern;
    bool is_any = strcmp(pattern->text, ".*") == 0;
    const char *cause = found->obstacle == QT_EXCEPTED    ? "'except' takes away all that it fits"
                        : found->obstacle == QT_TOO_SMALL ? "all that it fits are smaller than min_size"
                        : is_any
                            ? "none has one of its roles; a dry run of --preset int8 shows the roles"
                            : "none that it fits has one of the rule's roles, so select by 'match:' alone";
    if (is_any)
        return QT_FAIL(err, QT_ERR_INPUT, "line %d: the rule matches no tensor; %s", rule->line, cause);
    return QT_FAIL(err, QT_ERR_INPUT, "line %d: '%.300s' matches no tensor; %s", pattern->line, pattern->text,
                   cause);
}

static qt_status fail_unmatched(const planner *in, const qt_rule *rule, const findings *found,
                                qt_error *err) {
    assert(found->pattern); // every rule has one
    if (!found->unsuitable && quantizes(rule) && !suits_any(in, rule))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "there is nothing to quantize, since the checkpoint has no floating-point matrix");
    if (!found->unsuitable && found->obstacle)
        return fail_obstructed(rule, found, err);
    QT_AUTO(qt_buffer) text = {0};
    const qt_tensor *tensor = found->unsuitable;
    const qt_rule_pattern *pattern = found->pattern;
    if (tensor && quantizes(rule) && qt_tensor_is_mask(tensor))
        qt_buffer_format(&text, "%.200s is an attention mask, which is packed without a rule; ",
                         tensor->name);
    else if (tensor && quantizes(rule) && is_kept_for_llama_cpp(in, tensor))
        qt_buffer_format(&text, "llama.cpp does not take %.200s quantized; ", tensor->name);
    else if (tensor && qt_dtype_is_float(tensor->dtype) && spares_buffer(rule, tensor))
        qt_buffer_format(&text, "%.200s is a buffer, which stays exact unless the rule has 'role: buffer'; ",
                         tensor->name);
    else if (tensor)
        qt_buffer_format(&text, "%.200s is %s %s, and a rule needs floating point%s; ", tensor->name,
                         qt_dtype_name(tensor->dtype), qt_shape_format(&tensor->shape).text,
                         quantizes(rule) ? " in two or more dimensions" : "");
    else if (qt_starts_with(pattern->text, "re:"))
        qt_buffer_append_text(&text, "every pattern is a regular expression, so leave out 're:'; ");
    else if (is_layer_class(pattern->text))
        qt_buffer_append_text(
            &text,
            "a checkpoint does not record classes, so write 'role: matrix', token_table or convolution; ");
    else if (strstr(pattern->text, "\\\\"))
        qt_buffer_append_text(&text, "outside double quotes, write one backslash and not two; ");
    else if (qt_state_dict_find(in->dict, pattern->text))
        qt_buffer_append_text(&text, "for the tensor of that very name, put \\Q before it; ");
    else
        QT_TRY_AT(add_partial_match_hint(in, rule, pattern->text, &text, err), err, "line %d", pattern->line);
    list_nearest_names(in, rule, pattern->text, &text);
    return QT_FAIL(err, QT_ERR_INPUT, "line %d: '%.300s' matches no tensor%s; %s", pattern->line,
                   pattern->text, tensor ? " that it can encode" : "", qt_buffer_text(&text));
}

static qt_status judge_findings(const planner *in, const qt_rule *rule, const findings *found,
                                qt_error *err) {
    if (found->selected)
        return QT_OK;
    if (!found->taken && !rule->optional)
        return fail_unmatched(in, rule, found, err);
    if (found->taken && !rule->optional)
        qt_report(in->reporter, QT_LEVEL_WARNING,
                  "%s: line %d: '%s' has no effect, since the first match wins and line %d already has %s",
                  in->recipe->name, found->pattern->line, found->pattern->text,
                  owner_entry(in, found->taken)->rule->line, found->taken->name);
    else if (in->recipe->fairseq)
        qt_report(in->reporter, QT_LEVEL_WARNING,
                  "%s: line %d: '%s' matches no tensor, since the model has no adaptive input; skipping that "
                  "stage (write .*embed_tokens to quantize plain embeddings)",
                  in->recipe->name, found->pattern->line, found->pattern->text);
    return QT_OK;
}

static void warn_of_pattern(const planner *in, const qt_rule_pattern *pattern) {
    QT_AUTO(qt_buffer) place = {0};
    qt_buffer_format(&place, "%s: line %d", in->recipe->name, pattern->line);
    qt_pattern_warn(pattern->compiled, qt_buffer_text(&place), in->reporter);
}

// A slip in one would quantize just what was to be spared.
static qt_status find_exceptions(const planner *in, qt_selector *selector, const qt_rule *rule,
                                 qt_error *err) {
    for (size_t i = 0; i < rule->except.count; i++) {
        const qt_rule_pattern *pattern = &rule->except.items[i];
        warn_of_pattern(in, pattern);
        QT_TRY(qt_selector_find(selector, rule, true, i, err));
        if (!selector->found.count && !rule->optional)
            return fail_unmatched(in, rule, &(findings){.pattern = pattern}, err);
    }
    return QT_OK;
}

static qt_status apply_rules(const planner *in, qt_error *err) {
    QT_AUTO(qt_selector) selector = {0};
    QT_TRY(qt_selector_open(&selector, in->recipe, in->dict, err));
    const qt_rule *idle_rule = NULL; // the first that quantizes and found nothing
    findings idle = {0};
    bool any_quantized = false;
    for (size_t r = 0; r < in->recipe->rules.count; r++) {
        const qt_rule *rule = &in->recipe->rules.items[r];
        if (rule->mix && !in->recipe->llama_cpp)
            return QT_FAIL(err, QT_ERR_USAGE,
                           "line %d: only quantize takes a mix; here, name one block type, such as %s",
                           rule->line, rule->mix->type);
        if (rule->mix)
            QT_TRY(qt_mix_types(rule->mix, in->recipe->llama_cpp, in->mixed, err));
        QT_TRY(find_exceptions(in, &selector, rule, err));
        bool has_found = false;
        for (size_t i = 0; i < rule->match.count; i++) {
            findings found = {.pattern = &rule->match.items[i]};
            warn_of_pattern(in, found.pattern);
            QT_TRY(apply_pattern(in, &selector, rule, i, &found, err));
            QT_TRY(judge_findings(in, rule, &found, err));
            any_quantized |= quantizes(rule) && found.selected;
            has_found |= found.selected || found.taken;
            if (!i && !idle_rule)
                idle = (findings){found.pattern, .obstacle = found.obstacle};
        }
        if (quantizes(rule) && !has_found && !idle_rule)
            idle_rule = rule;
    }
    // Optional rules may each match nothing, but not all of them.
    return idle_rule && !any_quantized ? fail_unmatched(in, idle_rule, &idle, err) : QT_OK;
}

static bool gets_codes(const qt_plan_entry *entry) {
    return quantizes(entry->rule) && !qt_is_dense(&entry->encoding);
}

// Numbers the stages in use from 1, without gaps.
static qt_status number_stages(qt_plan *plan, qt_error *err) {
    int *numbers = NULL;
    QT_TRY(QT_NEW(&plan->arena, numbers, QT_MAX_STAGE + 1, err));
    for (size_t i = 0; i < plan->count; i++)
        if (gets_codes(&plan->entries[i]))
            numbers[plan->entries[i].rule->stage] = 1;
    for (int stage = 1; stage <= QT_MAX_STAGE; stage++)
        if (numbers[stage])
            numbers[stage] = ++plan->stage_count;
    for (size_t i = 0; i < plan->count; i++)
        if (gets_codes(&plan->entries[i]))
            plan->entries[i].stage = numbers[plan->entries[i].rule->stage];
    return QT_OK;
}

// A large table of positions may be much of a model. GGUF holds it as F32 in any case.
static bool is_spared(const planner *in, const qt_tensor *tensor, int64_t parameters) {
    if (tensor->role.kind == QT_ROLE_SMALL_TABLE)
        return in->recipe->budget == QT_BUDGET_OF_LIST ||
               qt_tensor_elements(tensor) <= qt_min(MOST_SPARED_VALUES, parameters / 16);
    return tensor->role.kind == QT_ROLE_ROUTER || tensor->role.kind == QT_ROLE_VECTOR ||
           tensor->role.kind == QT_ROLE_BUFFER;
}

// Tables have large mean rows, which are cheaper stored than coded.
static bool is_table(const qt_tensor *tensor) {
    qt_role_kind kind = tensor->role.kind;
    return tensor->shape.rank == 2 &&
           (kind == QT_ROLE_TOKEN_TABLE || kind == QT_ROLE_OUTPUT_LAYER || kind == QT_ROLE_SMALL_TABLE);
}

// They share the last stage.
static void leave_to_budget(const planner *in) {
    int stage = in->plan->stage_count ? in->plan->stage_count : 1;
    int64_t parameters = qt_state_dict_parameters(in->dict);
    for (size_t i = 0; in->recipe->budget && i < in->plan->count; i++) {
        const qt_tensor *tensor = in->dict->tensors.items[i];
        qt_plan_entry *entry = &in->plan->entries[i];
        if (entry->rule || tensor->tied_to || !can_have_codes(tensor) || is_spared(in, tensor, parameters) ||
            is_kept_for_llama_cpp(in, tensor))
            continue;
        entry->budgeted = entry->chooses_half = true;
        entry->half =
            in->recipe->budget == QT_BUDGET_OF_LIST ? QT_F16 : dtype_of(QT_PRECISION_16_BITS, tensor);
        entry->stage = in->plan->stage_count = stage;
        entry->encoding =
            (qt_encoding){QT_ENCODING_TRELLIS, .trellis = {QT_TRELLIS_MAX_STEPS, is_table(tensor)}};
        qt_encoding_set_input_axes(&entry->encoding, tensor->shape.rank, tensor->role.input_axes);
        qt_encoding_fit_shape(&entry->encoding, &tensor->shape, tensor->role.kind == QT_ROLE_STACK);
    }
}

// `rest` never expands what is already encoded; a rule that names the tensor does.
static void plan_precision(const planner *in, const qt_tensor *tensor, qt_plan_entry *entry) {
    qt_precision precision = entry->rule ? entry->rule->precision : in->recipe->rest;
    if (!entry->rule && in->recipe->budget == QT_BUDGET_OF_TRELLIS && precision == QT_PRECISION_KEEP)
        precision = QT_PRECISION_16_BITS;
    if (precision == QT_PRECISION_KEEP || !qt_dtype_is_wide_float(tensor->dtype) ||
        qt_tensor_is_placeholder(tensor) || (!entry->rule && !qt_is_dense(&tensor->encoding)) ||
        (qt_is_from_gguf(in->dict) && qt_llama_cpp_needs_f32(tensor->name)))
        return;
    entry->encoding = (qt_encoding){0};
    entry->chooses_half = precision == QT_PRECISION_16_BITS;
    entry->dtype = entry->half = quantizes(entry->rule) ? QT_F16 : dtype_of(precision, tensor);
}

static bool plan_mask(const qt_plan *plan, const qt_tensor *tensor, qt_plan_entry *entry) {
    if (plan->packs_masks && !entry->rule && qt_is_dense(&tensor->encoding) && qt_tensor_is_mask(tensor)) {
        entry->encoding = qt_mask_encoding(tensor);
        entry->packs_mask = !qt_is_dense(&entry->encoding);
    }
    return entry->packs_mask;
}

static const char *block_type_name(const qt_encoding *encoding) {
    return qt_as_ggml(encoding) ? encoding->ggml->name : "F16";
}

static void report_fallbacks(const planner *in) {
    size_t count = 0;
    size_t dense = 0;
    size_t first = 0;
    for (size_t i = 0; i < in->plan->count; i++) {
        const qt_plan_entry *entry = &in->plan->entries[i];
        if (!entry->asked_blocks || in->dict->tensors.items[i]->tied_to ||
            (entry->stage && entry->encoding.ggml == entry->asked_blocks))
            continue;
        if (count++ == 0)
            first = i;
        dense += !entry->stage;
    }
    if (!count)
        return;
    const qt_plan_entry *entry = &in->plan->entries[first];
    const qt_ggml_type *asked = entry->asked_blocks;
    qt_report(in->reporter, QT_LEVEL_NOTICE,
              "%zu %s rows that are not whole blocks, and rows are never padded, so %zu fell back to shorter "
              "blocks of more bits and %zu to F16; %s is %s, as %s needs a multiple of %d inputs",
              count, count == 1 ? "tensor has" : "tensors have", count - dense, dense,
              in->dict->tensors.items[first]->name, block_type_name(&entry->encoding), asked->name,
              asked->block_values);
}

qt_status qt_plan_make(qt_plan *plan, const qt_recipe *recipe, qt_state_dict *dict,
                       const qt_reporter *reporter, qt_error *err) {
    planner in = {plan, recipe, dict, .reporter = reporter};
    if (recipe->llama_cpp)
        QT_TRY(QT_NEW(&plan->arena, in.mixed, dict->tensors.count, err));
    follow_hints(&in);
    plan->count = dict->tensors.count;
    QT_TRY(QT_NEW(&plan->arena, plan->entries, plan->count, err));
    for (size_t i = 0; i < plan->count; i++) {
        const qt_tensor *tensor = dict->tensors.items[i];
        plan->entries[i] = (qt_plan_entry){.encoding = tensor->encoding, .dtype = tensor->dtype};
    }
    QT_TRY_AT(apply_rules(&in, err), err, "%s", recipe->name);
    QT_TRY(number_stages(plan, err));
    leave_to_budget(&in);
    plan->packs_masks = plan->stage_count || recipe->packs_masks;
    for (size_t i = 0; i < plan->count; i++) {
        const qt_tensor *tensor = dict->tensors.items[i];
        if (tensor->tied_to)
            plan->entries[i] = *owner_entry(&in, tensor);
        else if (!plan->entries[i].stage && !plan_mask(plan, tensor, &plan->entries[i]) &&
                 (plan->entries[i].rule || tensor->role.kind != QT_ROLE_BUFFER))
            plan_precision(&in, tensor, &plan->entries[i]);
    }
    report_fallbacks(&in);
    return QT_OK;
}

void qt_plan_repeat_for_ties(qt_plan *plan, const qt_state_dict *dict) {
    for (size_t i = 0; i < plan->count; i++)
        if (dict->tensors.items[i]->tied_to)
            plan->entries[i] =
                plan->entries[qt_state_dict_index(dict, dict->tensors.items[i]->tied_to->name)];
}

void qt_plan_release(qt_plan *plan) {
    qt_arena_release(&plan->arena);
    *plan = (qt_plan){0};
}
