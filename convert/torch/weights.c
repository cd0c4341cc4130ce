// Finds the weights in whatever was handed to torch.save, and names nested ones by their path.
#include "convert/torch/tensors.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_DEPTH = 100, MAX_VISITS = 2 * QT_PICKLE_MAX_NODES, MAX_NAME_BYTES = 4096, NAMES_IN_NOTICE = 8 };

// Keys under which people keep a state dict, likeliest first.
static const char *const WRAPPERS[] = {"state_dict", "model", "model_state_dict", "module", "net", "ema"};
// An nn.Module's attributes that hold its state, in the order of state_dict().
static const char *const MODULE_SLOTS[] = {"_parameters", "_buffers", "_modules"};

typedef struct walk {
    qt_torch_loader *loader; // NULL to count tensors only
    qt_buffer name, left_out;
    size_t tensors, others, visits;
    int depth;
} walk;

static void walk_release(walk *state) {
    qt_buffer_release(&state->name);
    qt_buffer_release(&state->left_out);
}

static void note_left_out(walk *state, const char *name) {
    if (state->others++ < NAMES_IN_NOTICE)
        qt_buffer_format(&state->left_out, "%s%s", state->left_out.size ? ", " : "", name ? name : "?");
}

static qt_status visit(walk *state, qt_pickle_node *node, qt_error *err);

// The step is `key` if that is a text or an integer, else `position`.
static qt_status visit_child(walk *state, const qt_pickle_node *key, size_t position, qt_pickle_node *child,
                             qt_error *err) {
    size_t parent_length = state->name.size;
    int64_t number = (int64_t)position;
    qt_pickle_integer(key, &number);
    qt_buffer_append_text(&state->name, parent_length ? "." : "");
    const char *text = qt_pickle_text(key);
    if (text)
        qt_buffer_append_text(&state->name, text);
    else
        qt_buffer_format(&state->name, "%" PRId64, number);
    QT_TRY(qt_buffer_check(&state->name, err));
    QT_TRY(visit(state, child, err));
    qt_buffer_truncate(&state->name, parent_length);
    return QT_OK;
}

// Before protocol 4 a set is a call of set() on a list.
static bool set_holds(const qt_pickle_node *set, const char *name) {
    if (set && set->kind == QT_PICKLE_CALL)
        set = qt_pickle_item(set->arguments, 0);
    for (size_t i = 0; set && name && i < set->items.count; i++) {
        const char *member = qt_pickle_text(set->items.items[i]);
        if (member && strcmp(member, name) == 0)
            return true;
    }
    return false;
}

static qt_status visit_entries(walk *state, const qt_pickle_node *node, const qt_pickle_node *skipped_keys,
                               qt_error *err) {
    for (size_t i = 0; node && i < node->entries.count; i += 2)
        if (!set_holds(skipped_keys, qt_pickle_text(node->entries.items[i])))
            QT_TRY(visit_child(state, node->entries.items[i], i / 2, node->entries.items[i + 1], err));
    return QT_OK;
}

static qt_status visit_contents(walk *state, const qt_pickle_node *node, qt_error *err) {
    if (qt_pickle_get(node->state, MODULE_SLOTS[0])) {
        const qt_pickle_node *transient = qt_pickle_get(node->state, "_non_persistent_buffers_set");
        for (size_t i = 0; i < QT_COUNT(MODULE_SLOTS); i++)
            QT_TRY(visit_entries(state, qt_pickle_get(node->state, MODULE_SLOTS[i]), transient, err));
        return QT_OK;
    }
    QT_TRY(visit_entries(state, node, NULL, err));
    for (size_t i = 0; i < node->items.count; i++)
        QT_TRY(visit_child(state, NULL, i, node->items.items[i], err));
    if (!node->entries.count && !node->items.count && node->kind != QT_PICKLE_NONE)
        note_left_out(state, qt_buffer_text(&state->name));
    return QT_OK;
}

static qt_status visit(walk *state, qt_pickle_node *node, qt_error *err) {
    if (++state->visits > MAX_VISITS || state->depth > MAX_DEPTH || state->name.size > MAX_NAME_BYTES)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "its objects are over a limit (%d in all, %d levels deep, names of %d bytes); save "
                       "the state dict alone",
                       MAX_VISITS, MAX_DEPTH, MAX_NAME_BYTES);
    if (qt_torch_is_tensor(node)) {
        state->tensors++;
        const char *name = state->depth ? qt_buffer_text(&state->name) : "tensor";
        return state->loader ? qt_torch_add_tensor(state->loader, name, node, err) : QT_OK;
    }
    if (node->on_path)
        return QT_OK;
    node->on_path = true;
    state->depth++;
    qt_status status = visit_contents(state, node, err);
    state->depth--;
    node->on_path = false;
    return status;
}

// Leaves `*chosen` NULL if no wrapper key holds tensors.
static qt_status choose_wrapper(const qt_torch_loader *loader, const qt_pickle_node *root,
                                const char **chosen, qt_error *err) {
    for (size_t i = 0; i < QT_COUNT(WRAPPERS); i++) {
        qt_pickle_node *candidate = qt_pickle_get(root, WRAPPERS[i]);
        if (!candidate || qt_torch_is_tensor(candidate))
            continue;
        QT_AUTO(walk) count = {0};
        QT_TRY(visit(&count, candidate, err));
        if (count.tensors && *chosen)
            qt_report(loader->reporter, QT_LEVEL_WARNING, "%s: both '%s' and '%s' hold weights; using '%s'",
                      loader->dict->path, *chosen, WRAPPERS[i], *chosen);
        else if (count.tensors)
            *chosen = WRAPPERS[i];
    }
    return QT_OK;
}

qt_status qt_torch_load_weights(qt_torch_loader *loader, qt_pickle_node *root, qt_error *err) {
    const char *wrapper = NULL;
    QT_TRY(choose_wrapper(loader, root, &wrapper, err));
    QT_AUTO(walk) state = {.loader = loader};
    for (size_t i = 0; wrapper && i < root->entries.count; i += 2) {
        const char *key = qt_pickle_text(root->entries.items[i]);
        if (!key || strcmp(key, wrapper) != 0)
            note_left_out(&state, key);
    }
    QT_TRY(visit(&state, wrapper ? qt_pickle_get(root, wrapper) : root, err));
    const char *callee = qt_pickle_global(root->callee);
    bool is_dict = root->kind == QT_PICKLE_DICT || (callee && strcmp(callee, "collections.OrderedDict") == 0);
    if (state.tensors == 0 && (!is_dict || root->entries.count))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "holds no tensors that qtool can find; save model.state_dict() instead");
    if (state.tensors && state.others)
        qt_report(loader->reporter, QT_LEVEL_NOTICE, "%s: read the weights%s%s%s and left out %s%s",
                  loader->dict->path, wrapper ? " under '" : "", wrapper ? wrapper : "", wrapper ? "'" : "",
                  qt_buffer_text(&state.left_out), state.others > NAMES_IN_NOTICE ? " and more" : "");
    return QT_OK;
}
