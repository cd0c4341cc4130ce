// Where k-means starts from.
#pragma once

#include "base/arena.h"
#include "base/random.h"
#include "quantize/kmeans.h"

// Sets `*fits` if the distinct points are no more than the centroids, which then hold them all.
qt_status qt_kmeans_copy_distinct(const qt_kmeans *kmeans, float *centroids, bool *fits, qt_error *err);

// Points in random order, any stretch of which stands in for all the points.
typedef struct qt_sample {
    qt_points points;
    const float *weights;
} qt_sample;

// Few points are just shuffled. Of many, the large ones are drawn more often and weigh less, since they hold
// much of the error and an even sample would miss them. The points must not all be zero.
qt_status qt_kmeans_sample(const qt_kmeans *kmeans, qt_arena *arena, qt_random *random, qt_sample *sample,
                           qt_error *err);

// k-means++: draws centroids from `sample`, each point with a chance in proportion to its squared distance
// from those drawn so far.
qt_status qt_kmeans_spread(const qt_kmeans *kmeans, qt_points sample, qt_random *random, float *centroids,
                           qt_error *err);
