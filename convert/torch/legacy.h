// The two containers that torch.save wrote before zip.
#pragma once

#include "convert/formats.h"

bool qt_torch_is_legacy(const qt_mapped_file *file);
qt_status qt_torch_read_legacy(qt_state_dict *dict, const qt_mapped_file *file,
                               const qt_open_options *options, qt_error *err);

bool qt_torch_is_tar(const qt_mapped_file *file);
qt_status qt_torch_read_tar(qt_state_dict *dict, const qt_mapped_file *file, const qt_open_options *options,
                            qt_error *err);
