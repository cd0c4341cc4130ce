// Where k-means starts from: its sample of the points, and its first centroids.
#include "quantize/encodings/kmeans.h"

#include "base/name_map.h"
#include "base/numbers.h"
#include "base/threads.h"

#include <math.h>
#include <string.h>

// A round adds this share of the centroids so far, so that the search kernel has several to work on.
enum { ROUND_DIVISOR = 8 };
// In points per centroid.
enum { FEW_POINTS = 128, LARGEST_SAMPLE = 1024 };
enum { RANGE_POINTS = 16384, FETCHED_AHEAD = 16 };

qt_status qt_kmeans_copy_distinct(const qt_kmeans *kmeans, float *centroids, bool *fits, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_name_map seen = {0};
    int64_t dimensions = kmeans->points.dimensions;
    size_t point_bytes = (size_t)dimensions * sizeof(float);
    int64_t found = 0;
    *fits = false;
    float *values = NULL; // the distinct points, and the one that is being looked up
    QT_TRY(QT_NEW(&scratch, values, (kmeans->centroid_count + 1) * dimensions, err));
    for (int64_t i = 0; i < kmeans->points.count; i++) {
        // Adding 0 turns the -0 of a pruned weight into 0, so that equal points have equal bytes.
        for (int64_t d = 0; d < dimensions; d++)
            values[found * dimensions + d] = kmeans->points.values[i * dimensions + d] + 0.0F;
        const char *point = (const char *)(values + found * dimensions);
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

static inline float squared_norm(const float *point, int64_t dimensions) {
    typedef float quad __attribute__((vector_size(16)));
    quad sums = {0};
    int64_t d = 0;
    for (quad values; d + 4 <= dimensions; d += 4) {
        memcpy(&values, point + d, sizeof values);
        sums += values * values;
    }
    float sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    for (; d < dimensions; d++)
        sum += point[d] * point[d];
    return sum;
}

// Systematic sampling: a point is due base + slope * |x|^2 draws, and is drawn each time that the running
// total of those passes a whole number. Draw i goes to place i * stride, modulo `count`.
typedef struct sampling {
    qt_points all;
    double *totals; // for each range of points, first its own sum of |x|^2, then the total before it
    double base, slope;
    int64_t count, stride;
    float *values, *weights;
} sampling;

static void measure_range(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const sampling *s = context;
    double sum = 0;
    for (int64_t i = first; i < end; i++)
        sum += squared_norm(s->all.values + i * s->all.dimensions, s->all.dimensions);
    s->totals[first / RANGE_POINTS] = sum;
}

static inline int64_t step_on(int64_t place, int64_t step, int64_t count) {
    return place + step - (count & -(int64_t)(place + step >= count));
}

static void draw_from_range(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const sampling s = *(const sampling *)context;
    int64_t dimensions = s.all.dimensions;
    double total = s.totals[first / RANGE_POINTS];
    int64_t drawn = (int64_t)total;
    int64_t last = (int64_t)s.totals[first / RANGE_POINTS + 1];
    int64_t place = drawn * s.stride % s.count;
    int64_t ahead = FETCHED_AHEAD * s.stride % s.count;
    for (int64_t i = first; i < end; i++) {
        const float *point = s.all.values + i * dimensions;
        double due = s.base + s.slope * squared_norm(point, dimensions);
        total += due;
        // However the sums round, a range makes exactly its own draws.
        for (int64_t until = i + 1 < end ? qt_min((int64_t)total, last) : last; drawn < until; drawn++) {
            for (int64_t d = 0; d < dimensions; d++)
                s.values[place * dimensions + d] = point[d];
            s.weights[place] = 1 / (float)due;
            __builtin_prefetch(s.values + step_on(place, ahead, s.count) * dimensions, 1);
            __builtin_prefetch(s.weights + step_on(place, ahead, s.count), 1);
            place = step_on(place, s.stride, s.count);
        }
    }
}

// Steps of the golden ratio spread neighbours most evenly. With no common divisor they reach every place.
static int64_t golden_stride(int64_t count) {
    for (int64_t stride = (int64_t)((double)count * (sqrt(5) - 1) / 2);; stride++) {
        int64_t divisor = count;
        for (int64_t rest = stride, next = 0; rest; divisor = rest, rest = next)
            next = divisor % rest;
        if (divisor == 1)
            return stride;
    }
}

qt_status qt_kmeans_sample(const qt_kmeans *kmeans, qt_arena *arena, qt_point_sample *sample, qt_error *err) {
    qt_points all = kmeans->points;
    int64_t count = qt_min(all.count, LARGEST_SAMPLE * kmeans->centroid_count);
    int64_t ranges = qt_ceil_div(all.count, RANGE_POINTS);
    sampling s = {all, .base = 1, .count = count, .stride = golden_stride(count)};
    QT_TRY(QT_NEW(arena, s.totals, ranges + 1, err));
    QT_TRY(QT_NEW(arena, s.values, count * all.dimensions, err));
    QT_TRY(QT_NEW(arena, s.weights, count, err));
    qt_prefer_huge_pages(s.values, (size_t)(count * all.dimensions) * sizeof *s.values);
    if (all.count > FEW_POINTS * kmeans->centroid_count) {
        qt_parallel_ranges(kmeans->backend->threads, all.count, RANGE_POINTS, measure_range, &s);
        double energy = 0;
        for (int64_t range = 0; range < ranges; range++)
            energy += s.totals[range];
        // Half of all draws are shared evenly, and half by size.
        s.base = (double)count / 2 / (double)all.count;
        s.slope = (double)count / 2 / energy;
    }
    double total = 0.5;
    for (int64_t range = 0; range <= ranges; range++) {
        double due = s.base * (double)qt_min(RANGE_POINTS, all.count - range * RANGE_POINTS) +
                     s.slope * s.totals[range];
        s.totals[range] = fmin(total, (double)count + 0.5);
        total += due;
    }
    qt_parallel_ranges(kmeans->backend->threads, all.count, RANGE_POINTS, draw_from_range, &s);
    *sample = (qt_point_sample){{s.values, count, all.dimensions}, s.weights};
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
