// Where k-means starts from.
#pragma once

#include "base/random.h"
#include "quantize/kmeans.h"

// Sets `*fits` if the distinct points are no more than the centroids, which then hold them all.
qt_status qt_kmeans_copy_distinct(const qt_kmeans *kmeans, float *centroids, bool *fits, qt_error *err);

// k-means++: draws centroids from `sample`, each point with a chance in proportion to its squared distance
// from those drawn so far.
qt_status qt_kmeans_spread(const qt_kmeans *kmeans, qt_points sample, qt_random *random, float *centroids,
                           qt_error *err);
