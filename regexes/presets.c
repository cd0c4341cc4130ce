#include "regexes/presets.h"

#include "base/buffer.h"

#include <strings.h>

const qt_preset qt_recipe_presets[] = {
#include "regexes/presets.inc"
    {NULL, NULL},
};

qt_status qt_preset_find(const qt_preset *table, const char *name, const qt_preset **preset, qt_error *err) {
    QT_AUTO(qt_buffer) names = {0};
    for (const qt_preset *row = table; row->name; row++) {
        if (strcasecmp(row->name, name) == 0) {
            *preset = row;
            return QT_OK;
        }
        qt_buffer_format(&names, "%s%s", row == table ? "" : ", ", row->name);
    }
    return QT_FAIL(err, QT_ERR_USAGE, "there is no preset '%s'; use one of: %s", name,
                   qt_buffer_text(&names));
}
