// The names by which a folder is known to hold one model.
#include "convert/formats.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static const char *const ENTRY_NAMES[] = {"model.safetensors", "model.safetensors.index.json",
                                          "pytorch_model.bin", "pytorch_model.bin.index.json"};

bool qt_is_model_folder(const char *path) {
    for (size_t i = 0; i < QT_COUNT(ENTRY_NAMES); i++) {
        char entry[PATH_MAX];
        if (snprintf(entry, sizeof entry, "%s/%s", path, ENTRY_NAMES[i]) < PATH_MAX &&
            access(entry, F_OK) == 0)
            return true;
    }
    return false;
}
