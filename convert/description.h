// A model's description as one JSON text, which rides along in a foreign file where other programs ignore it,
// so that the model still runs after a trip through that format.
#pragma once

#include "base/buffer.h"
#include "ckpt/checkpoint.h"

enum { QT_MAX_CARRIED_ATTACHMENT_BYTES = 16000000 }; // for all of them together

// Architecture, provenance, the attachments that fit and, if asked, metadata. Appends nothing if there is
// none.
qt_status qt_description_pack(const qt_state_dict *dict, bool with_metadata, qt_buffer *text, qt_error *err);
qt_status qt_description_unpack(qt_state_dict *dict, const void *text, size_t size, qt_error *err);
// A notice that names the attachments which qt_description_pack() leaves out.
void qt_description_report_losses(const qt_state_dict *dict, const char *path, const qt_reporter *reporter);
