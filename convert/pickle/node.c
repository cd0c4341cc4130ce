#include "convert/pickle/pickle.h"

#include <string.h>

const char *qt_pickle_text(const qt_pickle_node *node) {
    return node && node->kind == QT_PICKLE_TEXT && strlen(node->text) == node->size ? node->text : NULL;
}

const char *qt_pickle_global(const qt_pickle_node *node) {
    return node && node->kind == QT_PICKLE_GLOBAL ? node->text : NULL;
}

const char *qt_pickle_callee(const qt_pickle_node *node) {
    return node ? qt_pickle_global(node->callee) : NULL;
}

bool qt_pickle_number(const qt_pickle_node *node, double *value) {
    if (!node || (node->kind != QT_PICKLE_INT && node->kind != QT_PICKLE_FLOAT))
        return false;
    *value = node->kind == QT_PICKLE_INT ? (double)node->integer : node->real;
    return true;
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
    size_t length = strlen(key);
    for (size_t i = 0; node && i < node->entries.count; i += 2) {
        const qt_pickle_node *name = node->entries.items[i];
        if (name->kind == QT_PICKLE_TEXT && name->size == length && memcmp(name->text, key, length) == 0)
            return node->entries.items[i + 1];
    }
    return NULL;
}
