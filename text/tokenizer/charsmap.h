// SentencePiece's precompiled table of replacements.
//
// The table is the size of a trie in 4 bytes, that trie as a double array of 32-bit units, and the
// replacements, each ending with NUL. All numbers are little-endian. A unit is
//     bit 31 clear: offset (bits 10-30), offset is in 256s (bit 9), has a leaf (bit 8), label (bits 0-7)
//     bit 31 set:   a leaf; the other bits say where its replacement starts
#pragma once

#include "text/words.h"

#define QT_CHARSMAP_LEAF (1U << 31)

typedef struct qt_charsmap {
    qt_text trie, replacements;
} qt_charsmap;

// Borrows the table. False if it is too short for the trie that it announces.
bool qt_charsmap_split(qt_text table, qt_charsmap *charsmap);

// Appends a table as tokenizer.json holds it, in base 64.
void qt_charsmap_spell(qt_text table, qt_buffer *text);

// A key's way through the trie, a byte at a time.
typedef struct qt_charsmap_walk {
    qt_text trie;
    size_t node;
    bool at_key; // the bytes so far are a whole key
} qt_charsmap_walk;

// Beyond the trie there are only leaves, which end a search and point past any replacements.
static inline uint32_t qt_charsmap_unit(qt_text trie, size_t index) {
    uint32_t unit = UINT32_MAX;
    if (index < trie.size / sizeof unit)
        memcpy(&unit, trie.data + index * sizeof unit, sizeof unit);
    return unit;
}

static inline uint32_t qt_charsmap_offset(uint32_t unit) {
    return unit >> 10 << (unit & 0x200 ? 8 : 0);
}

static inline qt_charsmap_walk qt_charsmap_root(qt_text trie) {
    return (qt_charsmap_walk){.trie = trie, .node = qt_charsmap_offset(qt_charsmap_unit(trie, 0))};
}

// False if no key goes on that way.
static inline bool qt_charsmap_follow(qt_charsmap_walk *walk, char byte) {
    walk->node ^= (uint8_t)byte;
    uint32_t unit = qt_charsmap_unit(walk->trie, walk->node);
    if ((unit & (QT_CHARSMAP_LEAF | 0xff)) != (uint8_t)byte)
        return false;
    walk->node ^= qt_charsmap_offset(unit);
    walk->at_key = unit & 0x100;
    return true;
}

// Where the replacement of the key just reached starts. The caller checks that.
static inline size_t qt_charsmap_value(const qt_charsmap_walk *walk) {
    return qt_charsmap_unit(walk->trie, walk->node) & ~QT_CHARSMAP_LEAF;
}
