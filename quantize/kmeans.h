// k-means on host memory. The result follows from the points and the key, whatever the number of threads.
#pragma once

#include "base/reporter.h"
#include "kernels/kernels.h"

typedef struct qt_points {
    const float *values; // [count, dimensions]
    int64_t count, dimensions;
} qt_points;

typedef struct qt_kmeans {
    qt_backend *backend;
    qt_points points; // at least one; distances are computed in f32, so keep the values near 1 in size
    int64_t centroid_count;
    uint64_t key;
    const qt_reporter *reporter; // asked whether to stop
} qt_kmeans;

// Fills `centroids` [centroid_count, dimensions]. With no more distinct points than centroids, each point is
// one of them exactly.
qt_status qt_kmeans_fit(const qt_kmeans *kmeans, float *centroids, qt_error *err);

// The nearest centroid to each point. `distances`, which are squared, may be NULL.
qt_status qt_kmeans_assign(qt_backend *backend, qt_points points, qt_points centroids, uint32_t *codes,
                           float *distances, qt_error *err);

static inline qt_points qt_points_slice(qt_points points, int64_t first, int64_t count) {
    return (qt_points){points.values + first * points.dimensions, count, points.dimensions};
}
