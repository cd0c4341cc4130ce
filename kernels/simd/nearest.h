// Distance and argmin in one pass. Lanes are points, and each minimises |c|^2 / 2 - x . c over the centroids.
#pragma once

#include "kernels/simd/vector.h"

enum { POINT_VECTORS = 2, POINT_TILE = POINT_VECTORS * LANES, CENTROID_TILE = 4, TASK_POINTS = 1024 };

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

// `columns` is [dimensions, POINT_TILE].
static void search_tile(const float *columns, int64_t dimensions, const float *packed, int64_t centroid_count,
                        float codes[POINT_TILE]) {
    vec least[POINT_VECTORS] = {splat(INFINITY), splat(INFINITY)};
    vec best[POINT_VECTORS] = {splat(0), splat(0)};
    vec code = splat(0); // codes only grow, so taking a new one is a maximum
    for (int64_t first = 0; first < centroid_count; first += CENTROID_TILE) {
        vec scores[CENTROID_TILE][POINT_VECTORS];
        QT_UNROLL(4)
        for (int c = 0; c < CENTROID_TILE; c++)
            scores[c][0] = scores[c][1] = splat(packed[c]);
        packed += CENTROID_TILE;
        for (int64_t j = 0; j < dimensions; j++, packed += CENTROID_TILE) {
            QT_UNROLL(4)
            for (int c = 0; c < CENTROID_TILE; c++) {
                scores[c][0] += packed[c] * load(columns + j * POINT_TILE);
                scores[c][1] += packed[c] * load(columns + j * POINT_TILE + LANES);
            }
        }
        QT_UNROLL(4)
        for (int c = 0; c < CENTROID_TILE; c++, code += 1) {
            QT_UNROLL(2)
            for (int v = 0; v < POINT_VECTORS; v++) {
                best[v] = larger(best[v], keep_where(scores[c][v] < least[v], code));
                least[v] = smaller(scores[c][v], least[v]);
            }
        }
    }
    store(codes, best[0]);
    store(codes + LANES, best[1]);
}

static void search_points(const qt_nearest *search, const float *packed, int64_t first, float *columns) {
    int64_t dimensions = search->dimensions;
    int64_t count = qt_min(POINT_TILE, search->count - first);
    const float *points = search->points + first * dimensions;
    for (int64_t i = 0; i < POINT_TILE; i++)
        for (int64_t j = 0; j < dimensions; j++)
            columns[j * POINT_TILE + i] = points[qt_min(i, count - 1) * dimensions + j];
    float codes[POINT_TILE];
    search_tile(columns, dimensions, packed, search->centroid_count, codes);
    for (int64_t i = 0; i < count; i++) {
        search->codes[first + i] = (uint32_t)codes[i];
        if (!search->distances)
            continue;
        const float *centroid = search->centroids + (int64_t)codes[i] * dimensions;
        vec squares = {0};
        for (int64_t j = 0; j < dimensions; j += LANES) {
            vec gap = load_some(points + i * dimensions + j, dimensions - j) -
                      load_some(centroid + j, dimensions - j);
            squares += gap * gap;
        }
        search->distances[first + i] = sum_lanes(squares);
    }
}

static void simd_nearest(qt_backend *backend, const qt_nearest *search) {
    int threads = qt_host_threads(backend, search->count * search->centroid_count);
    int64_t tile_floats = search->dimensions * POINT_TILE;
    int64_t packed_floats = qt_round_up(search->centroid_count, CENTROID_TILE) * (search->dimensions + 1);
    int64_t thread_floats =
        qt_round_up(tile_floats, 1024); // a page each, or prefetchers steal the others' lines
    float *scratch = qt_host_scratch(backend, threads * thread_floats + packed_floats);
    if (!scratch)
        return;
    float *packed = scratch + threads * thread_floats;
    pack_centroids(search, packed);
    QT_PARALLEL_FOR(threads)
    for (int64_t start = 0; start < search->count; start += TASK_POINTS)
        for (int64_t first = start; first < qt_min(start + TASK_POINTS, search->count); first += POINT_TILE)
            search_points(search, packed, first, scratch + qt_thread_index() * thread_floats);
}
