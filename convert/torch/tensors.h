// From the object graph of a torch file to tensors, whatever container holds its storages.
#pragma once

#include "base/reporter.h"
#include "ckpt/state_dict.h"
#include "convert/pickle/pickle.h"

typedef struct qt_torch_loader {
    qt_state_dict *dict;
    const qt_reporter *reporter;
    bool big_endian;
    // The bytes of the storage with this key, for the life of `dict`. Asked once per key.
    qt_status (*find_storage)(void *user, const char *key, qt_source *source, qt_error *err);
    void *user;
    // Private, and zero at the start.
    qt_arena scratch;
    QT_VECTOR(qt_source *) storages;
    qt_name_map storage_indices, view_owners;
} qt_torch_loader;

void qt_torch_loader_release(qt_torch_loader *loader);

// Finds the weights in `root` and adds them to the dict. A notice names what else the file held.
qt_status qt_torch_load_weights(qt_torch_loader *loader, qt_pickle_node *root, qt_error *err);

// Whether the node would rebuild a tensor of any kind.
bool qt_torch_is_tensor(const qt_pickle_node *node);
// Adds it, or a tie if an earlier tensor is the same view of the same storage.
qt_status qt_torch_add_tensor(qt_torch_loader *loader, const char *name, const qt_pickle_node *node,
                              qt_error *err);
