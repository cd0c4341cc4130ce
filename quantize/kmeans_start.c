#include "quantize/kmeans_start.h"

#include "base/name_map.h"
#include "base/numbers.h"

#include <string.h>

// A round adds this share of the centroids so far, so that the search kernel has several to work on.
enum { ROUND_DIVISOR = 8 };

qt_status qt_kmeans_copy_distinct(const qt_kmeans *kmeans, float *centroids, bool *fits, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_name_map seen = {0};
    int64_t dimensions = kmeans->points.dimensions;
    size_t point_bytes = (size_t)dimensions * sizeof(float);
    int64_t found = 0;
    *fits = false;
    for (int64_t i = 0; i < kmeans->points.count; i++) {
        const char *point = (const char *)(kmeans->points.values + i * dimensions);
        if (qt_name_map_find(&seen, point, point_bytes) >= 0)
            continue;
        if (found == kmeans->centroid_count)
            return QT_OK;
        QT_TRY(qt_name_map_put(&seen, &scratch, point, point_bytes, found, err));
        memcpy(centroids + found++ * dimensions, point, point_bytes);
    }
    for (; found < kmeans->centroid_count; found++)
        memcpy(centroids + found * dimensions, centroids, point_bytes);
    *fits = true;
    return QT_OK;
}

// The first index whose running total exceeds `target`.
static int64_t search_totals(const double *totals, int64_t count, double target) {
    int64_t low = 0;
    int64_t high = count - 1;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (totals[middle] > target)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

qt_status qt_kmeans_spread(const qt_kmeans *kmeans, qt_points sample, qt_random *random, float *centroids,
                           qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    uint32_t *codes = NULL;
    float *to_newest = NULL;
    float *to_nearest = NULL;
    double *totals = NULL;
    QT_TRY(QT_NEW(&scratch, codes, sample.count, err));
    QT_TRY(QT_NEW(&scratch, to_newest, sample.count, err));
    QT_TRY(QT_NEW(&scratch, to_nearest, sample.count, err));
    QT_TRY(QT_NEW(&scratch, totals, sample.count, err));
    for (int64_t i = 0; i < sample.count; i++)
        totals[i] = (double)(i + 1);

    int64_t dimensions = sample.dimensions;
    for (int64_t drawn = 0; drawn < kmeans->centroid_count;) {
        QT_TRY(qt_check_stop(kmeans->reporter, err));
        int64_t round = qt_min(1 + drawn / ROUND_DIVISOR, kmeans->centroid_count - drawn);
        float *newest = centroids + drawn * dimensions;
        for (int64_t c = 0; c < round; c++) {
            // One draw from each equal share of the total, so that a round seldom repeats a point.
            double target =
                totals[sample.count - 1] * ((double)c + qt_random_uniform(random)) / (double)round;
            const float *point = sample.values + search_totals(totals, sample.count, target) * dimensions;
            memcpy(newest + c * dimensions, point, (size_t)dimensions * sizeof(float));
        }
        QT_TRY(qt_kmeans_assign(kmeans->backend, sample, (qt_points){newest, round, dimensions}, codes,
                                to_newest, err));
        double total = 0;
        for (int64_t i = 0; i < sample.count; i++) {
            to_nearest[i] = drawn && to_nearest[i] < to_newest[i] ? to_nearest[i] : to_newest[i];
            totals[i] = total += to_nearest[i];
        }
        drawn += round;
    }
    return QT_OK;
}
