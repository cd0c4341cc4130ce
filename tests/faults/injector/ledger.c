#include "tests/faults/injector/ledger.h"

#include "tests/faults/injector/fault.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

enum { SLOT_BITS = 16, SLOTS = 1 << SLOT_BITS, WATCHED_DESCRIPTORS = 64 };

// A set with linear probing. An address keeps its slot, since the allocator soon hands it out again.
typedef struct slot {
    _Atomic(const void *) memory;
    bool is_held;
    long step;
} slot;

static slot slots[SLOTS];
static atomic_long held;
static long descriptors_at_start;

static slot *find(const void *memory, bool adds) {
    size_t at = (uintptr_t)memory * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SLOT_BITS);
    for (int tries = 0; tries < SLOTS; tries++, at = (at + 1) % SLOTS) {
        const void *there = slots[at].memory;
        if (!there && !adds)
            return NULL;
        if ((!there && atomic_compare_exchange_strong(&slots[at].memory, &there, memory)) || there == memory)
            return &slots[at];
    }
    say("injector: the job is too large for a ledger of ", SLOTS);
    abort();
}

void ledger_enter(const void *memory) {
    if (memory) {
        slot *entry = find(memory, true);
        entry->is_held = true;
        entry->step = steps_so_far();
        held++;
    }
}

void ledger_strike(const void *memory) {
    slot *entry = memory ? find(memory, false) : NULL;
    if (entry && entry->is_held) {
        entry->is_held = false;
        held--;
    }
}

static long count_descriptors(void) {
    long count = 0;
    for (int descriptor = 0; descriptor < WATCHED_DESCRIPTORS; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

__attribute__((constructor)) static void open_ledger(void) {
    descriptors_at_start = count_descriptors();
}

void __libc_freeres(void); // glibc frees what it keeps for itself

// The lowest priority runs last.
__attribute__((destructor(101))) static void close_ledger(void) {
    if (!QTOOL_SANITIZE)
        __libc_freeres();
    long descriptors = count_descriptors() - descriptors_at_start;
    for (int at = 0; held && at < SLOTS; at++)
        if (slots[at].is_held)
            say("injector: leaked what was allocated at step ", slots[at].step);
    if (descriptors)
        say("injector: leaked descriptors: ", descriptors);
    if (held || descriptors)
        _exit(LEAK_STATUS);
}
