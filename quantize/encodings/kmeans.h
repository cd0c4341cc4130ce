// k-means on host memory: Lloyd's iteration on mini-batches, from a k-means++ start (Arthur and
// Vassilvitskii, 2007). It seeks the least sum of |point - nearest centroid|^2. The result follows from the
// points and the key, whatever the number of threads.
#pragma once

#include "base/arena.h"
#include "base/random.h"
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
    const qt_reporter *reporter;                 // asked whether to stop
    void (*round)(void *user, float *centroids); // in place, to the values that will be stored
    void *user;
} qt_kmeans;

// Fills `centroids` [centroid_count, dimensions], rounded, and `codes` with the nearest of them to each
// point. With no more distinct points than centroids, each point is one of them but for that rounding.
qt_status qt_kmeans_fit(const qt_kmeans *kmeans, float *centroids, uint32_t *codes, qt_error *err);

// The nearest centroid to each point. `distances`, which are squared, may be NULL.
qt_status qt_kmeans_assign(qt_backend *backend, qt_points points, qt_points centroids, uint32_t *codes,
                           float *distances, qt_error *err);

static inline qt_points qt_points_slice(qt_points points, int64_t first, int64_t count) {
    return (qt_points){points.values + first * points.dimensions, count, points.dimensions};
}

// ---- Where it starts from: kmeans_start.c

// Sets `*fits` if the distinct points are no more than the centroids, which then hold them all.
qt_status qt_kmeans_copy_distinct(const qt_kmeans *kmeans, float *centroids, bool *fits, qt_error *err);

// Points in a scattered order, any stretch of which stands in for all the points.
typedef struct qt_point_sample {
    qt_points points;
    const float *weights;
} qt_point_sample;

// Few points are just reordered. Of many, the large ones are drawn more often and weigh less, since they hold
// much of the error and an even sample would miss them. The points must not all be zero.
qt_status qt_kmeans_sample(const qt_kmeans *kmeans, qt_arena *arena, qt_point_sample *sample, qt_error *err);

// k-means++: draws centroids from `sample`, each point with a chance in proportion to its squared distance
// from those drawn so far.
qt_status qt_kmeans_spread(const qt_kmeans *kmeans, qt_points sample, qt_random *random, float *centroids,
                           qt_error *err);
