// The files of torch.save: zip, the legacy stream and the still older tar. Only zip is written.
#pragma once

#include "convert/formats.h"

// A record, beside PyTorch's own, that holds the model's description.
#define QT_TORCH_DESCRIPTION_RECORD "qtool/description.json"

bool qt_torch_detect(const qt_mapped_file *file);
qt_status qt_torch_read(qt_state_dict *dict, const qt_mapped_file *file, const qt_open_options *options,
                        qt_error *err);
qt_status qt_torch_write(const qt_state_dict *dict, const char *path, const qt_write_options *options,
                         qt_error *err);
