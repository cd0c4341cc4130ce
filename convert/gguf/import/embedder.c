// From a GGUF file's pooling type to the modules of sentence-transformers. llama.cpp's programs normalise
// unless they are told not to, so the model does.
#include "convert/gguf/embedder.h"

#include "convert/gguf/import/keys.h"
#include "regexes/families.h"

#include <inttypes.h>

qt_status qt_gguf_read_pooling(qt_gguf_keys *keys, qt_state_dict *dict, const qt_family *family) {
    keys->section = family->gguf.name;
    int64_t type = qt_gguf_take_size(keys, ".pooling_type", 0);
    bool attends_back = family->gguf.only_embeds && qt_gguf_take_bool(keys, ".attention.causal", true);
    QT_TRY(keys->settings.status);
    if (!type && !family->gguf.only_embeds)
        return QT_OK;
    if (type < 1 || type > QT_GGUF_POOLINGS)
        return qt_gguf_refuse(keys, "the pooling type %" PRId64 " (and not mean, cls or last)", type);
    if (attends_back)
        return qt_gguf_refuse(keys, "causal attention in %s", family->gguf.name);
    const qt_shape *table = &qt_state_dict_find(dict, QT_GGUF_TOKEN_TABLE)->shape;
    return qt_embedder_attach(dict, qt_gguf_poolings[type - 1], table->rank == 2 ? table->dims[1] : 1,
                              keys->settings.err);
}
