#include "base/arena.h"

#include "base/numbers.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

// Under AddressSanitizer every allocation gets a block of its own, so that overruns are seen.
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SHARED_BLOCK_BYTES 0
#endif
#elif defined(__SANITIZE_ADDRESS__)
#define SHARED_BLOCK_BYTES 0
#endif
#ifndef SHARED_BLOCK_BYTES
#define SHARED_BLOCK_BYTES 32768
#endif

typedef struct qt_arena_block {
    struct qt_arena_block *next;
    size_t used, capacity;
    alignas(max_align_t) unsigned char bytes[];
} block;

typedef struct qt_arena_cleanup {
    struct qt_arena_cleanup *next;
    void (*release)(void *);
    void *resource;
} cleanup;

void qt_prefer_huge_pages(void *memory, size_t bytes) {
    size_t skipped = -(uintptr_t)memory % QT_HUGE_PAGE_BYTES;
    if (bytes >= skipped + QT_HUGE_PAGE_BYTES)
        madvise((char *)memory + skipped, (bytes - skipped) / QT_HUGE_PAGE_BYTES * QT_HUGE_PAGE_BYTES,
                MADV_HUGEPAGE);
}

void *qt_arena_alloc(qt_arena *arena, size_t count, size_t item_bytes) {
    size_t size = 0;
    if (!qt_checked_mul(count, item_bytes, &size) || size > PTRDIFF_MAX / 2)
        return NULL;
    block *head = arena->blocks;
    if (head) {
        size_t start = (size_t)qt_round_up((int64_t)head->used, alignof(max_align_t));
        if (start + size <= head->capacity) {
            head->used = start + size;
            return head->bytes + start;
        }
    }
    bool alone = size > SHARED_BLOCK_BYTES / 4;
    size_t capacity = alone ? size : SHARED_BLOCK_BYTES;
    block *fresh = calloc(1, sizeof(block) + capacity);
    if (!fresh)
        return NULL;
    // A full block goes behind the head, whose room is still of use.
    block **link = alone && head ? &head->next : &arena->blocks;
    *fresh = (block){.next = *link, .used = size, .capacity = capacity};
    *link = fresh;
    return fresh->bytes;
}

char *qt_arena_copy(qt_arena *arena, const void *bytes, size_t size) {
    char *copy = size < SIZE_MAX ? qt_arena_alloc(arena, size + 1, 1) : NULL;
    if (copy && size)
        memcpy(copy, bytes, size);
    return copy;
}

char *qt_arena_string(qt_arena *arena, const char *text) {
    return qt_arena_copy(arena, text, strlen(text));
}

char *qt_arena_format(qt_arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : qt_arena_alloc(arena, (size_t)length + 1, 1);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

qt_status qt_arena_adopt(qt_arena *arena, void (*release)(void *), void *resource, qt_error *err) {
    cleanup *entry = qt_arena_alloc(arena, 1, sizeof *entry);
    if (!entry) {
        release(resource);
        return QT_FAIL_MEMORY(err);
    }
    *entry = (cleanup){arena->cleanups, release, resource};
    arena->cleanups = entry;
    return QT_OK;
}

void qt_arena_release(qt_arena *arena) {
    for (cleanup *entry = arena->cleanups; entry; entry = entry->next)
        entry->release(entry->resource);
    for (block *current = arena->blocks, *next = NULL; current; current = next) {
        next = current->next;
        free(current);
    }
    *arena = (qt_arena){0};
}

bool qt_arena_make_room(qt_arena *arena, void *items, size_t count, size_t *capacity, size_t item_bytes) {
    if (count < *capacity)
        return true;
    size_t larger = count ? 2 * count : 4;
    void *old = NULL;
    void *fresh = qt_arena_alloc(arena, larger, item_bytes);
    if (!fresh)
        return false;
    memcpy(&old, items, sizeof old);
    if (count)
        memcpy(fresh, old, count * item_bytes);
    memcpy(items, &fresh, sizeof fresh);
    *capacity = larger;
    return true;
}

void qt_return_freed_memory(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
