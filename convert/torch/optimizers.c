#include "convert/torch/optimizers.h"

#include "convert/torch/rest.h"

typedef qt_pickle_node node;

// `on_path` marks the nodes that were reached, as the graph may have cycles.
typedef struct pruning {
    qt_torch_rest rest;
    qt_pickle_nodes reached;
    node none;
    bool only_by_name, dropped;
} pruning;

static void pruning_release(pruning *p) {
    qt_torch_rest_release(&p->rest);
}

// `tally` remembers the answer, for an object that is referred to many times.
static bool must_go(pruning *p, node *object) {
    enum { UNSEEN, STAYS, GOES };
    if (object->tally == UNSEEN) {
        const node *optimizer = object == p->rest.slot ? NULL : qt_torch_optimizer_in(object);
        const node *moments = qt_pickle_get(optimizer, "state");
        bool by_name = moments && moments->entries.count && qt_pickle_text(moments->entries.items[0]);
        object->tally = optimizer && (by_name || !p->only_by_name) ? GOES : STAYS;
    }
    p->dropped |= object->tally == GOES;
    return object->tally == GOES;
}

static qt_status reach(pruning *p, node *object, qt_error *err) {
    if (!object || object->on_path)
        return QT_OK;
    object->on_path = true;
    return QT_PUSH(&p->rest.arena, &p->reached, object, err);
}

// A dict loses the entry; a sequence keeps its length.
static qt_status prune(pruning *p, node *parent, qt_error *err) {
    node **entries = parent->entries.items;
    size_t kept = 0;
    for (size_t i = 0; i < parent->entries.count; i += 2) {
        if (must_go(p, entries[i + 1]))
            continue;
        QT_TRY(reach(p, entries[i + 1], err));
        entries[kept++] = entries[i];
        entries[kept++] = entries[i + 1];
    }
    parent->entries.count = kept;
    for (size_t i = 0; i < parent->items.count; i++) {
        if (must_go(p, parent->items.items[i]))
            parent->items.items[i] = &p->none;
        QT_TRY(reach(p, parent->items.items[i], err));
    }
    return reach(p, parent->state, err);
}

qt_status qt_torch_drop_optimizers(qt_state_dict *dict, bool only_by_name, bool *dropped, qt_error *err) {
    QT_AUTO(pruning) p = {.none = {.kind = QT_PICKLE_NONE}, .only_by_name = only_by_name};
    QT_TRY(qt_torch_rest_open(&p.rest, dict, err));
    QT_TRY(reach(&p, p.rest.root, err));
    QT_TRY(reach(&p, p.rest.others, err));
    for (size_t i = 0; i < p.reached.count; i++)
        QT_TRY(prune(&p, p.reached.items[i], err));
    // One whose tensors were read as the weights, under --select, is the user's to rename.
    *dropped = p.dropped;
    for (size_t i = 0; i < p.rest.placeholders.count; i++)
        *dropped &= p.rest.placeholders.items[i]->on_path;
    for (size_t i = 0; i < p.reached.count; i++) {
        p.reached.items[i]->on_path = false;
        p.reached.items[i]->tally = 0;
    }
    return *dropped ? qt_torch_rest_store(&p.rest, dict, err) : QT_OK;
}
