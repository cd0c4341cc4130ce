// What a torch file holds besides its weights, kept as attachments and put back around the weights later.
//
//   foreign/torch/rest.pkl   the pickle (root, slot, others), never executed by qtool
//   foreign/torch/data/KEY   each storage that it refers to, little-endian
//
// `slot` is the object in `root` that held the weights, with each replaced by a persistent id that is its
// name. Under the same names they return to their places. Under other names the slot becomes a flat state
// dict of them, followed by the entries of `others`: all else that it held, by dotted path.
#pragma once

#include "convert/description.h"
#include "convert/torch/weights.h"

#define QT_TORCH_REST QT_TORCH_PREFIX "rest.pkl"
#define QT_TORCH_REST_STORAGES QT_TORCH_PREFIX "data/"

// Attaches nothing for a bare state dict. The graph is used up.
qt_status qt_torch_rest_attach(qt_torch_loader *loader, qt_state_dict *dict, qt_pickle_node *root,
                               qt_pickle_node *slot, const qt_torch_listing *listing, qt_error *err);
// Appends what lies in `root` outside `slot`, in words: "cfg, epoch".
void qt_torch_name_surroundings(const qt_pickle_node *root, const qt_pickle_node *slot, qt_buffer *text);

typedef struct qt_torch_rest {
    qt_pickle_node *root, *slot, *others; // `root` is NULL if there is no rest; `others` may be
    qt_pickle_nodes placeholders;
    QT_VECTOR(const qt_attachment *) storages; // after qt_torch_rest_fill(); their keys follow the tensors'
    qt_pickle_nodes storage_nodes;
    qt_arena arena;
} qt_torch_rest;

qt_status qt_torch_rest_open(qt_torch_rest *rest, const qt_state_dict *dict, qt_error *err);
// Replaces the attachments after a change to the graph, which is used up. Storages that it has lost go too.
qt_status qt_torch_rest_store(qt_torch_rest *rest, qt_state_dict *dict, qt_error *err);
// `weights` is a flat dict with an entry for each tensor of `dict`, in order.
qt_status qt_torch_rest_fill(qt_torch_rest *rest, const qt_state_dict *dict, const qt_pickle_node *weights,
                             qt_error *err);
void qt_torch_rest_release(qt_torch_rest *rest);

// Writes a torch file with the tensors of `dict` inside `rest`, which is used up.
qt_status qt_torch_write_within(const qt_state_dict *dict, qt_torch_rest *rest, const char *path,
                                const qt_write_options *options, qt_error *err);
