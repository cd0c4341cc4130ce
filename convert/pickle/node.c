#include "convert/pickle/pickle.h"

#include <string.h>

const char *qt_pickle_text(const qt_pickle_node *node) {
    return node && node->kind == QT_PICKLE_TEXT && strlen(node->text) == node->size ? node->text : NULL;
}

const char *qt_pickle_global(const qt_pickle_node *node) {
    return node && node->kind == QT_PICKLE_GLOBAL ? node->text : NULL;
}

bool qt_pickle_integer(const qt_pickle_node *node, int64_t *value) {
    if (!node || node->kind != QT_PICKLE_INT)
        return false;
    *value = node->integer;
    return true;
}

qt_pickle_node *qt_pickle_item(const qt_pickle_node *node, size_t index) {
    return node && index < node->items.count ? node->items.items[index] : NULL;
}

qt_pickle_node *qt_pickle_get(const qt_pickle_node *node, const char *key) {
    for (size_t i = 0; node && i < node->entries.count; i += 2) {
        const char *text = qt_pickle_text(node->entries.items[i]);
        if (text && strcmp(text, key) == 0)
            return node->entries.items[i + 1];
    }
    return NULL;
}
