// A hash table from pairs of numbers to numbers, and a trie of bytes made of one. An arena owns both.
#pragma once

#include "base/text_file.h"

typedef struct qt_pair_slot {
    int32_t first, second;
    int32_t successor; // the value plus 1; 0 in a free slot
} qt_pair_slot;

typedef struct qt_pair_map {
    qt_pair_slot *slots;
    size_t count, capacity;
} qt_pair_map;

// The slot that holds the pair, or the free one where it belongs.
static inline qt_pair_slot *qt_pair_probe(const qt_pair_map *map, int32_t first, int32_t second) {
    uint64_t hash = ((uint64_t)first << 24 ^ (uint64_t)second) * 0x9e3779b97f4a7c15ULL;
    for (size_t at = hash >> 36;; at++) {
        qt_pair_slot *slot = &map->slots[at & (map->capacity - 1)];
        if (!slot->successor || (slot->first == first && slot->second == second))
            return slot;
    }
}

// The value stored for the pair, or -1.
static inline int32_t qt_pair_find(const qt_pair_map *map, int32_t first, int32_t second) {
    return map->count ? qt_pair_probe(map, first, second)->successor - 1 : -1;
}

// Makes room for `count` pairs in all.
qt_status qt_pair_reserve(qt_pair_map *map, qt_arena *arena, size_t count, qt_error *err);
// Stores a value of 0 or more, replacing any earlier one.
qt_status qt_pair_put(qt_pair_map *map, qt_arena *arena, int32_t first, int32_t second, int32_t value,
                      qt_error *err);

enum { QT_TRIE_ROOT = 0 };

typedef struct qt_trie {
    qt_pair_map edges;         // from a node and a byte to a node
    QT_VECTOR(int32_t) values; // by node; -1 where no key ends
} qt_trie;

// An empty key is left out.
qt_status qt_trie_put(qt_trie *trie, qt_arena *arena, qt_text key, int32_t value, qt_error *err);

// -1 if no key goes on that way.
static inline int32_t qt_trie_step(const qt_trie *trie, int32_t node, char byte) {
    return qt_pair_find(&trie->edges, node, (uint8_t)byte);
}

// The value of the longest key that `text` from `start` on leads to from `node`, and where it ends; or -1.
int32_t qt_trie_longest(const qt_trie *trie, int32_t node, qt_text text, size_t start, size_t *end);
