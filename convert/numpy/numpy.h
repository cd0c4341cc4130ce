// NumPy's files: an npy holds one array, and an npz is a zip of them.
#pragma once

#include "convert/formats.h"

// From a type code without its byte order, such as "f4". Opaque pairs of bytes, "V2", count as BF16.
bool qt_numpy_dtype(const char *code, qt_dtype *dtype);

bool qt_npy_detect(const qt_mapped_file *file);
// The one tensor has the empty name.
qt_status qt_npy_read(qt_state_dict *dict, const qt_mapped_file *file, const qt_open_options *options,
                      qt_error *err);

bool qt_npz_detect(const qt_mapped_file *file);
qt_status qt_npz_read(qt_state_dict *dict, const qt_mapped_file *file, const qt_open_options *options,
                      qt_error *err);
qt_status qt_npz_write(const qt_state_dict *dict, const char *path, const qt_write_options *options,
                       qt_error *err);
