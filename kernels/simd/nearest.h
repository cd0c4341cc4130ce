// Distance and argmin in one pass. Lanes are points, and each minimises |c|^2 / 2 - x . c over the centroids.
// The pass finds only the best tile of centroids, which takes one operation for each instead of three.
#pragma once

#include "kernels/simd/vector.h"

enum {
    POINT_VECTORS = LANES == 8 ? 2 : 4,
    POINT_TILE = POINT_VECTORS * LANES,
    CENTROID_TILE = LANES,
    CENTROID_STEP = 4,
    TASK_POINTS = 128,
};

// Per tile of centroids: their |c|^2 / 2, then -c, dimension by dimension. Padding can never win.
static void pack_centroids(const qt_nearest *search, float *packed) {
    int64_t dimensions = search->dimensions;
    for (int64_t c = 0; c < qt_round_up(search->centroid_count, CENTROID_TILE); c++) {
        float *out = packed + c / CENTROID_TILE * CENTROID_TILE * (dimensions + 1) + c % CENTROID_TILE;
        bool real = c < search->centroid_count;
        out[0] = real ? 0 : INFINITY;
        for (int64_t j = 0; j < dimensions; j++) {
            float value = real ? search->centroids[c * dimensions + j] : 0;
            out[0] += value * value / 2;
            out[(j + 1) * CENTROID_TILE] = -value;
        }
    }
}

// Lowers `least` to the scores of CENTROID_STEP centroids. `columns` is [dimensions, POINT_TILE].
INLINE void score_centroids(const float *columns, const int64_t dimensions, const float *packed, vec *least) {
    vec scores[CENTROID_STEP][POINT_VECTORS];
    QT_UNROLL(16)
    for (int i = 0; i < CENTROID_STEP * POINT_VECTORS; i++)
        scores[i / POINT_VECTORS][i % POINT_VECTORS] = splat(packed[i / POINT_VECTORS]);
    QT_UNROLL(4)
    for (int64_t j = 0; j < dimensions; j++) {
        QT_UNROLL(16)
        for (int64_t i = 0; i < (int64_t)CENTROID_STEP * POINT_VECTORS; i++)
            scores[i / POINT_VECTORS][i % POINT_VECTORS] +=
                packed[(j + 1) * CENTROID_TILE + i / POINT_VECTORS] *
                load(columns + j * POINT_TILE + i % POINT_VECTORS * LANES);
    }
    QT_UNROLL(4)
    for (int v = 0; v < POINT_VECTORS; v++)
        least[v] = smaller(smaller(smaller(scores[0][v], scores[1][v]), smaller(scores[2][v], scores[3][v])),
                           least[v]);
}

// It keeps track with integer operations, which leave the multipliers free.
INLINE void find_tiles(const float *columns, const int64_t dimensions, const float *packed,
                       int64_t centroid_count, int32_t tiles[POINT_TILE]) {
    vec least[POINT_VECTORS];
    vec_int since[POINT_VECTORS] = {0}; // how many tiles have not lowered it
    for (int v = 0; v < POINT_VECTORS; v++)
        least[v] = splat(INFINITY);
    int64_t count = qt_ceil_div(centroid_count, CENTROID_TILE);
    for (int64_t tile = 0; tile < count; tile++, packed += CENTROID_TILE * (dimensions + 1)) {
        vec before[POINT_VECTORS];
        QT_UNROLL(4)
        for (int v = 0; v < POINT_VECTORS; v++)
            before[v] = least[v];
        QT_UNROLL(2)
        for (int c = 0; c < CENTROID_TILE; c += CENTROID_STEP)
            score_centroids(columns, dimensions, packed + c, least);
        QT_UNROLL(4)
        for (int v = 0; v < POINT_VECTORS; v++)
            since[v] = (since[v] + 1) & ((vec_int)least[v] == (vec_int)before[v]);
    }
    for (int v = 0; v < POINT_VECTORS; v++) {
        vec_int best = (int32_t)count - 1 - since[v];
        best &= best > 0; // a NaN never lowers it
        memcpy(tiles + (int64_t)v * LANES, &best, sizeof best);
    }
}

// Now the lanes are the centroids of one tile. Of equals, the first wins.
INLINE int64_t best_in_tile(const float *point, const int64_t dimensions, const float *packed) {
    vec scores = load(packed);
    QT_UNROLL(8)
    for (int64_t j = 0; j < dimensions; j++)
        scores += load(packed + (j + 1) * CENTROID_TILE) * point[j];
    return first_largest_lane(-scores);
}

INLINE float squared_distance(const float *x, const float *y, const int64_t dimensions) {
    quad squares = {0};
    int64_t j = 0;
    for (quad a, b; j + 4 <= dimensions; j += 4) {
        memcpy(&a, x + j, sizeof a);
        memcpy(&b, y + j, sizeof b);
        squares += (a - b) * (a - b);
    }
    squares += SHUFFLE(squares, squares, 2, 3, 0, 1);
    float sum = squares[0] + squares[1];
    for (; j < dimensions; j++)
        sum += (x[j] - y[j]) * (x[j] - y[j]);
    return sum;
}

INLINE void search_points_of(const qt_nearest *search, const float *packed, int64_t first, float *columns,
                             const int64_t dimensions) {
    int64_t count = qt_min(POINT_TILE, search->count - first);
    const float *points = search->points + first * dimensions;
    for (int64_t i = 0; i < count; i++) {
        QT_UNROLL(8)
        for (int64_t j = 0; j < dimensions; j++)
            columns[j * POINT_TILE + i] = points[i * dimensions + j];
    }
    for (int64_t j = 0; count < POINT_TILE && j < dimensions; j++)
        memset(columns + j * POINT_TILE + count, 0, (size_t)(POINT_TILE - count) * sizeof *columns);
    for (int64_t i = 0; i < POINT_TILE * dimensions; i += 64 / sizeof(float))
        __builtin_prefetch(points + count * dimensions + i);
    int32_t tiles[POINT_TILE];
    find_tiles(columns, dimensions, packed, search->centroid_count, tiles);
    uint32_t *codes = search->codes + first;
    for (int64_t i = 0; i < count; i++) {
        int64_t base = (int64_t)tiles[i] * CENTROID_TILE;
        int64_t code =
            base + best_in_tile(points + i * dimensions, dimensions, packed + base * (dimensions + 1));
        codes[i] = (uint32_t)qt_min(code, search->centroid_count - 1); // a NaN may prefer the padding
    }
    for (int64_t i = 0; search->distances && i < count; i++)
        search->distances[first + i] =
            squared_distance(points + i * dimensions, search->centroids + codes[i] * dimensions, dimensions);
}

// The usual sizes of a block are constants, so that their loops unroll.
static void search_points(const qt_nearest *search, const float *packed, int64_t first, float *columns) {
    if (search->dimensions == 2)
        search_points_of(search, packed, first, columns, 2);
    else if (search->dimensions == 4)
        search_points_of(search, packed, first, columns, 4);
    else if (search->dimensions == 8)
        search_points_of(search, packed, first, columns, 8);
    else
        search_points_of(search, packed, first, columns, search->dimensions);
}

typedef struct packed_search {
    const qt_nearest *search;
    const float *packed;
    float *scratch;
    int64_t thread_floats;
} packed_search;

static void search_range(const void *context, int64_t start, int64_t end, int thread) {
    const packed_search *s = context;
    for (int64_t first = start; first < end; first += POINT_TILE)
        search_points(s->search, s->packed, first, s->scratch + thread * s->thread_floats);
}

static void simd_nearest(qt_backend *backend, const qt_nearest *search) {
    int threads = qt_host_threads(backend, search->count * search->centroid_count);
    int64_t tile_floats = search->dimensions * POINT_TILE;
    int64_t packed_floats = qt_round_up(search->centroid_count, CENTROID_TILE) * (search->dimensions + 1);
    // A page for each thread, or the prefetchers would take the others' cache lines.
    int64_t thread_floats = qt_round_up(tile_floats, 1024);
    float *scratch = qt_host_scratch(backend, threads * thread_floats + packed_floats);
    if (!scratch)
        return;
    float *packed = scratch + threads * thread_floats;
    pack_centroids(search, packed);
    qt_parallel_ranges(threads, search->count, TASK_POINTS, search_range,
                       &(packed_search){search, packed, scratch, thread_floats});
}
