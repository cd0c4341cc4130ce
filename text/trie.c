#include "text/trie.h"

qt_status qt_pair_reserve(qt_pair_map *map, qt_arena *arena, size_t count, qt_error *err) {
    if (2 * count <= map->capacity)
        return QT_OK;
    qt_pair_map larger = {.count = map->count, .capacity = 64};
    while (larger.capacity < 2 * count)
        larger.capacity *= 2;
    QT_TRY(QT_NEW(arena, larger.slots, larger.capacity, err));
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].successor)
            *qt_pair_probe(&larger, map->slots[i].first, map->slots[i].second) = map->slots[i];
    *map = larger;
    return QT_OK;
}

qt_status qt_pair_put(qt_pair_map *map, qt_arena *arena, int32_t first, int32_t second, int32_t value,
                      qt_error *err) {
    QT_TRY(qt_pair_reserve(map, arena, map->count + 1, err));
    qt_pair_slot *slot = qt_pair_probe(map, first, second);
    map->count += !slot->successor;
    *slot = (qt_pair_slot){first, second, value + 1};
    return QT_OK;
}

qt_status qt_trie_put(qt_trie *trie, qt_arena *arena, qt_text key, int32_t value, qt_error *err) {
    if (trie->values.count == 0)
        QT_TRY(QT_PUSH(arena, &trie->values, -1, err));
    int32_t node = QT_TRIE_ROOT;
    for (size_t i = 0; i < key.size; i++) {
        int32_t child = qt_trie_step(trie, node, key.data[i]);
        if (child < 0) {
            child = (int32_t)trie->values.count;
            QT_TRY(QT_PUSH(arena, &trie->values, -1, err));
            QT_TRY(qt_pair_put(&trie->edges, arena, node, (uint8_t)key.data[i], child, err));
        }
        node = child;
    }
    trie->values.items[node] = key.size ? value : -1;
    return QT_OK;
}

int32_t qt_trie_longest(const qt_trie *trie, int32_t node, qt_text text, size_t start, size_t *end) {
    int32_t value = -1;
    for (size_t at = start; at < text.size && node >= 0;) {
        node = qt_trie_step(trie, node, text.data[at++]);
        if (node >= 0 && trie->values.items[node] >= 0) {
            value = trie->values.items[node];
            *end = at;
        }
    }
    return value;
}
