// "Did you mean": offer each real name in turn, then read the closest.
#pragma once

#include <stddef.h>

enum { QT_NEAREST_NAMES = 3 };

// Start from `qt_nearest_name nearest = {.wanted = typed};`. The names are borrowed.
typedef struct qt_nearest_name {
    const char *wanted;
    const char *names[QT_NEAREST_NAMES]; // closest first; NULL where fewer were offered
    size_t distances[QT_NEAREST_NAMES];
} qt_nearest_name;

void qt_nearest_name_offer(qt_nearest_name *nearest, const char *name);

// The closest name if it is close enough to be a slip of the hand, else NULL.
const char *qt_nearest_name_typo(const qt_nearest_name *nearest);

// If the names are in byte order, as safetensors writes them, puts layer 2 before layer 10. Any other order
// is somebody's choice, and stays. `stride` is the size of a record that starts with its name.
void qt_order_names_by_number(void *records, size_t count, size_t stride);
