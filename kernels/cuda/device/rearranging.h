// Lookups, blocks, windows and sets of rows.
#pragma once

#include "kernels/cuda/device/common.h"
#include "kernels/shared/pooling.h"

KERNEL(gather, qt_lookup) {
    IN_GRID (i, a.count * a.width)
        a.rows[i] =
            (a.accumulate ? a.rows[i] : 0) + a.scale * a.table[a.ids[i / a.width] * a.width + i % a.width];
}

KERNEL(scatter, qt_scattering) {
    const qt_lookup *lookup = &a.lookup;
    int64_t left = WARP / a.owners * QT_SCATTER_COLUMNS;
    int64_t columns = least_of(QT_SCATTER_COLUMNS, lookup->width - left);
    int32_t owner = (int32_t)(WARP % a.owners);
    for (int64_t first = 0; columns > 0 && first < lookup->count; first += QT_WARP_LANES) {
        bool owned = first + LANE < lookup->count && lookup->ids[first + LANE] % (int32_t)a.owners == owner;
        for (uint32_t rows = __ballot_sync(ALL_LANES, owned); rows; rows &= rows - 1) {
            int64_t row = first + __ffs((int)rows) - 1;
            float *to = lookup->table + lookup->ids[row] * lookup->width + left;
            IN_WARP (j, columns)
                to[j] += lookup->scale * lookup->rows[row * lookup->width + left + j];
        }
    }
}

KERNEL(scatter_runs, qt_scattered_runs) {
    const qt_lookup *lookup = &a.lookup;
    IN_GRID (i, a.runs * lookup->width) {
        int64_t column = i % lookup->width;
        float *table = a.tables + i / lookup->width * lookup->entries * lookup->width + column;
        for (int64_t row = i / lookup->width; row < lookup->count; row += a.runs)
            table[lookup->ids[row] * lookup->width] +=
                lookup->scale * lookup->rows[row * lookup->width + column];
    }
}

KERNEL(copy_block, qt_block_copy) {
    IN_GRID (i, a.rows * a.width) {
        float value = a.from[i / a.width * a.from_stride + i % a.width];
        float *to = a.to + i / a.width * a.to_stride + i % a.width;
        *to = a.accumulate ? *to + value : value;
    }
}

KERNEL(unfold, qt_unfolding) {
    IN_GRID (i, a.count * a.channels * a.length) {
        int64_t row = a.starts[i / (a.channels * a.length)] + i % a.length;
        a.windows[i] = a.x[row * a.channels + i / a.length % a.channels];
    }
}

KERNEL(refold, qt_refolding) {
    const qt_unfolding *u = &a.unfolding;
    IN_GRID (i, u->count * u->length * u->channels) {
        int64_t row = i / u->channels;
        int64_t channel = i % u->channels;
        a.rows[i] = u->windows[(row / u->length * u->channels + channel) * u->length + row % u->length];
        if (channel == 0)
            a.ids[row] = u->starts[row / u->length] + (int32_t)(row % u->length);
    }
}

KERNEL(pool, qt_pooling) {
    IN_GRID (i, a.sets * a.width)
        qt_pool_one(&a, i);
}

KERNEL(pool_backward, qt_pooling) {
    IN_GRID (i, a.sets * a.width)
        qt_pool_one_backward(&a, i);
}
