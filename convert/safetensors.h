// Plain safetensors: dense tensors under their own names.
#pragma once

#include "convert/formats.h"

qt_status qt_safetensors_read(qt_state_dict *dict, const qt_mapped_file *file, const qt_open_options *options,
                              qt_error *err);
qt_status qt_safetensors_write(const qt_state_dict *dict, const char *path, const qt_write_options *options,
                               qt_error *err);
