// A hash table from names to indices. It borrows the names; an arena owns the slots.
#pragma once

#include "base/arena.h"

typedef struct qt_name_map {
    struct qt_name_slot *slots;
    size_t count, capacity;
} qt_name_map;

// The value stored for the name, or -1.
int64_t qt_name_map_find(const qt_name_map *map, const char *name, size_t length);

// Makes room for `count` names in all.
qt_status qt_name_map_reserve(qt_name_map *map, qt_arena *arena, size_t count, qt_error *err);

// Stores a value of 0 or more, replacing any earlier one.
qt_status qt_name_map_put(qt_name_map *map, qt_arena *arena, const char *name, size_t length, int64_t value,
                          qt_error *err);
