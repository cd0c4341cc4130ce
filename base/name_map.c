#include "base/name_map.h"

#include <string.h>

typedef struct qt_name_slot {
    const char *name; // NULL in a free slot
    size_t length;
    int64_t value;
} slot;

// FNV-1a, folded so that the low bits depend on the high ones.
static uint64_t hash(const char *name, size_t length) {
    uint64_t state = 0xcbf29ce484222325ULL;
    for (size_t i = 0; i < length; i++)
        state = (state ^ (unsigned char)name[i]) * 0x100000001b3ULL;
    return state ^ (state >> 32);
}

// The slot that holds the name, or the free one where it belongs.
static slot *probe(const qt_name_map *map, const char *name, size_t length) {
    for (size_t at = hash(name, length);; at++) {
        slot *candidate = &map->slots[at & (map->capacity - 1)];
        if (!candidate->name || (candidate->length == length && memcmp(candidate->name, name, length) == 0))
            return candidate;
    }
}

int64_t qt_name_map_find(const qt_name_map *map, const char *name, size_t length) {
    const slot *found = map->count ? probe(map, name, length) : NULL;
    return found && found->name ? found->value : -1;
}

qt_status qt_name_map_reserve(qt_name_map *map, qt_arena *arena, size_t count, qt_error *err) {
    if (2 * count <= map->capacity)
        return QT_OK;
    qt_name_map larger = {.count = map->count, .capacity = 16};
    while (larger.capacity < 2 * count)
        larger.capacity *= 2;
    QT_TRY(QT_NEW(arena, larger.slots, larger.capacity, err));
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].name)
            *probe(&larger, map->slots[i].name, map->slots[i].length) = map->slots[i];
    *map = larger;
    return QT_OK;
}

qt_status qt_name_map_put(qt_name_map *map, qt_arena *arena, const char *name, size_t length, int64_t value,
                          qt_error *err) {
    QT_TRY(qt_name_map_reserve(map, arena, map->count + 1, err));
    slot *target = probe(map, name, length);
    map->count += target->name == NULL;
    *target = (slot){name, length, value};
    return QT_OK;
}
