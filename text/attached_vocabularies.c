#include "text/attached_vocabularies.h"

static qt_status attach(qt_state_dict *dict, const char *name, const qt_vocabulary *vocabulary,
                        qt_error *err) {
    QT_AUTO(qt_buffer) blob = {0};
    QT_TRY(qt_vocabulary_to_blob(vocabulary, &blob, err));
    return qt_state_dict_attach_copy(dict, name, blob.data, blob.size, err);
}

qt_status qt_vocabularies_attach(qt_state_dict *dict, const qt_vocabulary *source,
                                 const qt_vocabulary *target, qt_error *err) {
    if (qt_vocabulary_size(source) && qt_vocabulary_first_difference(source, target) >= 0)
        QT_TRY(attach(dict, QT_SOURCE_VOCABULARY, source, err));
    return attach(dict, QT_TARGET_VOCABULARY, target, err);
}

static qt_status read_attached(const qt_state_dict *dict, const qt_attachment *attachment,
                               qt_vocabulary *vocabulary, qt_error *err) {
    QT_AUTO(qt_bytes) blob = {0};
    QT_TRY(qt_attachment_open(attachment, &blob, err));
    return qt_vocabulary_from_blob(vocabulary, blob.data, blob.size, dict->path ? dict->path : "the model",
                                   err);
}

qt_status qt_vocabularies_read(const qt_state_dict *dict, qt_vocabulary *source, qt_vocabulary *target,
                               qt_error *err) {
    const qt_attachment *of_source = qt_state_dict_attachment(dict, QT_SOURCE_VOCABULARY);
    const qt_attachment *of_target = qt_state_dict_attachment(dict, QT_TARGET_VOCABULARY);
    if (!of_target)
        return QT_OK;
    if (source)
        QT_TRY(read_attached(dict, of_source ? of_source : of_target, source, err));
    return read_attached(dict, of_target, target, err);
}
