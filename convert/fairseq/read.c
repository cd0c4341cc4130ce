#include "convert/fairseq/parts.h"

qt_status qt_fairseq_adopt(qt_state_dict *dict, const qt_state_dict *stored, const json_t *settings,
                           const qt_open_options *options, qt_error *err) {
    if (!dict->architecture)
        QT_TRY(qt_json_copy(settings, &dict->architecture, err));
    for (size_t i = 0; i < stored->tensors.count; i++) {
        bool taken = false;
        QT_TRY(qt_fairseq_join_pq(dict, stored, stored->tensors.items[i], &taken, options->reporter, err));
        if (!taken)
            QT_TRY(qt_fairseq_add_tensor(dict, stored->tensors.items[i], err));
    }
    QT_TRY(qt_fairseq_settle_sharing(dict, dict->path, options->reporter, err));
    return qt_fairseq_attach_dictionaries(dict, options, err);
}
