#include "base/random.h"

#include <math.h>

// The SplitMix64 finaliser.
static uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
    return x ^ (x >> 31);
}

uint64_t qt_random_key(uint64_t parent, uint64_t child) {
    const uint64_t golden = 0x9e3779b97f4a7c15ULL;
    return mix(mix(parent + golden) + (child + 1) * golden);
}

uint64_t qt_random_key_named(uint64_t parent, const char *name) {
    for (; *name; name++)
        parent = qt_random_key(parent, (unsigned char)*name);
    return parent;
}

uint64_t qt_random_next(qt_random *stream) {
    return qt_random_key(stream->key, stream->counter++);
}

uint64_t qt_random_below(qt_random *stream, uint64_t bound) {
    return qt_random_next(stream) % bound;
}

double qt_random_uniform(qt_random *stream) {
    return (double)(qt_random_next(stream) >> 11) * 0x1p-53;
}

double qt_random_normal(qt_random *stream) {
    double radius = sqrt(-2 * log(1 - qt_random_uniform(stream)));
    return radius * cos(2 * M_PI * qt_random_uniform(stream));
}

void qt_random_shuffle(qt_random *stream, uint32_t *items, size_t count) {
    for (size_t left = count; left > 1; left--) {
        size_t chosen = qt_random_below(stream, left);
        uint32_t item = items[chosen];
        items[chosen] = items[left - 1];
        items[left - 1] = item;
    }
}
