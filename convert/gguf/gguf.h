// GGUF versions 2 and 3, in either byte order.
#pragma once

#include "convert/formats.h"
#include "regexes/mixes.h"

bool qt_gguf_detect(const qt_mapped_file *file);
// The first part of a split model stands for all of it.
qt_status qt_gguf_read(qt_state_dict *dict, const qt_mapped_file *file, const qt_open_options *options,
                       qt_error *err);
// Whether the name is that of a later part of a split model, whose first part lies beside it.
bool qt_gguf_is_later_part(const char *path);
// Every pair of the file that `dict` came from, as text; an array is its size and checksum. NULL for any
// other dict.
qt_status qt_gguf_settings(const qt_state_dict *dict, json_t **settings, qt_error *err);
// Whether the writer would widen the tensor again after a cast.
bool qt_gguf_stays_f32(const qt_state_dict *dict, const qt_tensor *tensor);
// Takes out the tensors that read images, as the writer of `path` would, so that a budget does not count
// them.
qt_status qt_gguf_keep_language_model(qt_state_dict *dict, const char *path, const qt_reporter *reporter,
                                      qt_error *err);
// Fails for a model that cannot be written as GGUF.
qt_status qt_gguf_llama_cpp_model(const qt_state_dict *dict, qt_arena *owner, qt_llama_cpp_model *model,
                                  qt_error *err);
// Notes the mix in the metadata, for the general.file_type of a GGUF file made of it now or later.
qt_status qt_gguf_name_mix(qt_state_dict *dict, const qt_mix *mix, qt_error *err);
// Little-endian version 3, for llama.cpp: a model of a family that it runs, or one that came from GGUF.
qt_status qt_gguf_write(const qt_state_dict *dict, const char *path, const qt_write_options *options,
                        qt_error *err);
qt_status qt_gguf_measure(const qt_state_dict *dict, const char *path, uint64_t *file_bytes, qt_error *err);
