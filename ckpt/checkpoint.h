// qtool's own file, as docs/format.md specifies it. To open a file of any format, see convert/formats.h.
#pragma once

#include "base/reporter.h"
#include "ckpt/state_dict.h"

enum { QT_CHECKPOINT_VERSION = 1 };

typedef struct qt_write_options {
    bool overwrite;
    const qt_reporter *reporter; // for notices and progress; if it asks to stop, nothing is written
    uint64_t max_shard_bytes;    // for formats that write shards; 0 for the format's default
} qt_write_options;

// Fills an empty dict from the header and manifest. Tensor bytes are not touched.
qt_status qt_checkpoint_read(qt_state_dict *dict, const char *path, qt_error *err);
// Atomic: on failure, whatever was at `path` is still there. `path` may be the file that `dict` came from.
qt_status qt_checkpoint_write(const qt_state_dict *dict, const char *path, const qt_write_options *options,
                              qt_error *err);
// The size that qt_checkpoint_write() would give, without reading a tensor. The manifest's checksums
// deflate a little differently each time, so it is right to a few dozen bytes.
qt_status qt_checkpoint_measure(const qt_state_dict *dict, uint64_t *file_bytes, qt_error *err);

// For the table of formats. `file` must live as long as `dict`; the caller adds the path to a message.
bool qt_checkpoint_detect(const qt_mapped_file *file);
qt_status qt_checkpoint_parse(qt_state_dict *dict, const qt_mapped_file *file, qt_error *err);
