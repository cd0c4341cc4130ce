// Lloyd's iteration needs dozens of steps to settle, but only the last few need to be precise. So each step
// looks at a small, fresh batch, and a centroid goes to the mean of the points that it has won lately, as in
// mini-batch k-means (Sculley, 2010). Its memory grows from step to step, so that the batches' noise dies
// away.
#include "quantize/encodings/kmeans.h"

#include "base/arena.h"
#include "base/numbers.h"
#include "base/threads.h"

#include <math.h>
#include <string.h>

enum {
    // In points per centroid.
    START_SAMPLE = 16,
    BATCH = 32,
    EMPTY_AFTER = 96, // a centroid that wins none of so many is moved

    STEPS = 112,
    STEPS_ON_ONE_BATCH = 48, // where that holds every point
    MAX_FULL_STEPS = 24,

    // Members are summed in shards, whose number depends on the batch and not on the threads.
    SHARD_POINTS = 16, // per centroid, at least
    MAX_SHARDS = 16,
};

// Stepping past the mean, by less than twice the distance, still lowers the error and converges sooner.
static const double OVERSHOOT = 1.8, LAST_OVERSHOOT = 1.5;
static const double SMALL_CLUSTER = 0.25; // of the mean weight of members
// A step over all the points is taken only if it lowers the error by this share.
static const double SETTLED_GAIN = 0.002;

typedef struct fit {
    const qt_kmeans *kmeans;
    float *centroids;
    qt_random random;
    qt_point_sample sample;
    int64_t batches;
    uint32_t *codes;
    float *distances;
    double *sums;   // [shard, centroid_count, dimensions + 1]; the last is the members' total weight
    double *masses; // [centroid_count]: the weight of the points that each remembers
    int64_t *unwon; // [centroid_count]: points seen since each last won one
} fit;

qt_status qt_kmeans_assign(qt_backend *backend, qt_points points, qt_points centroids, uint32_t *codes,
                           float *distances, qt_error *err) {
    qt_nearest search = {.count = points.count,
                         .dimensions = points.dimensions,
                         .centroid_count = centroids.count,
                         .points = points.values,
                         .centroids = centroids.values,
                         .codes = codes,
                         .distances = distances};
    QT_RUN(backend, nearest, &search);
    return qt_backend_check(backend, err);
}

static qt_point_sample next_batch(fit *state, int64_t size) {
    qt_point_sample sample = state->sample;
    // Equal parts, so that no point is left out.
    int64_t parts = qt_ceil_div(sample.points.count, size);
    int64_t part = state->batches++ % parts;
    int64_t first = sample.points.count * part / parts;
    size = sample.points.count * (part + 1) / parts - first;
    return (qt_point_sample){qt_points_slice(sample.points, first, size), sample.weights + first};
}

static int64_t shards_for(const qt_kmeans *kmeans, int64_t points) {
    return qt_max(1, qt_min(MAX_SHARDS, points / (SHARD_POINTS * kmeans->centroid_count)));
}

// Returns their error.
static inline double sum_shard(const fit *state, qt_points batch, const float *weights, int64_t first,
                               double *restrict sums, const int64_t dimensions) {
    double error = 0;
    for (int64_t i = first; i < batch.count; i++) {
        double *sum = sums + state->codes[i] * (dimensions + 1);
        double weight = weights ? weights[i] : 1;
        sum[dimensions] += weight;
        error += state->distances[i];
#pragma omp simd
        for (int64_t d = 0; d < dimensions; d++)
            sum[d] += weight * batch.values[i * dimensions + d];
    }
    return error;
}

typedef struct summing {
    const fit *state;
    qt_points batch;
    const float *weights;
    int64_t shards, size;
    double *errors;
} summing;

static void sum_any_shard(void *context, int64_t shard, int thread) {
    (void)thread;
    const summing *s = context;
    qt_points batch = s->batch;
    double *sums = memset(s->state->sums + shard * s->size, 0, (size_t)s->size * sizeof *sums);
    int64_t first = batch.count * shard / s->shards;
    qt_points until = qt_points_slice(batch, 0, batch.count * (shard + 1) / s->shards);
    s->errors[shard] = batch.dimensions == 4 ? sum_shard(s->state, until, s->weights, first, sums, 4)
                       : batch.dimensions == 8
                           ? sum_shard(s->state, until, s->weights, first, sums, 8)
                           : sum_shard(s->state, until, s->weights, first, sums, batch.dimensions);
}

// Leaves the totals in the first shard, and returns the error.
static double sum_members(fit *state, qt_points batch, const float *weights) {
    int64_t shards = shards_for(state->kmeans, batch.count);
    int64_t size = state->kmeans->centroid_count * (batch.dimensions + 1);
    double errors[MAX_SHARDS];
    qt_parallel(state->kmeans->backend->threads, shards, sum_any_shard,
                &(summing){state, batch, weights, shards, size, errors});
    for (int64_t shard = 1; shard < shards; shard++) {
        errors[0] += errors[shard];
#pragma omp simd
        for (int64_t i = 0; i < size; i++)
            state->sums[i] += state->sums[shard * size + i];
    }
    return errors[0];
}

// How much the error of the batch would fall, were each centroid put on the mean of its members.
static double gain_of_moving(const fit *state) {
    int64_t dimensions = state->kmeans->points.dimensions;
    double gain = 0;
    for (int64_t c = 0; c < state->kmeans->centroid_count; c++) {
        const double *sum = state->sums + c * (dimensions + 1);
        for (int64_t d = 0; sum[dimensions] > 0 && d < dimensions; d++) {
            double pull = sum[d] - sum[dimensions] * state->centroids[c * dimensions + d];
            gain += pull * pull / sum[dimensions];
        }
    }
    return gain;
}

// `memory` is the share of its earlier points that a centroid still counts.
static void move_centroids(fit *state, double memory, double overshoot) {
    int64_t dimensions = state->kmeans->points.dimensions;
    double usual = 0;
    for (int64_t c = 0; c < state->kmeans->centroid_count; c++)
        usual += state->sums[c * (dimensions + 1) + dimensions];
    usual /= (double)state->kmeans->centroid_count;
    for (int64_t c = 0; c < state->kmeans->centroid_count; c++) {
        const double *sum = state->sums + c * (dimensions + 1);
        float *centroid = state->centroids + c * dimensions;
        state->masses[c] = memory * state->masses[c] + sum[dimensions];
        // A centroid of a few outliers would lose them by stepping past them.
        double step = sum[dimensions] > SMALL_CLUSTER * usual ? overshoot : 1;
        double rate = sum[dimensions] > 0 ? step / state->masses[c] : 0;
        for (int64_t d = 0; d < dimensions; d++)
            centroid[d] = (float)(centroid[d] + rate * (sum[d] - sum[dimensions] * centroid[d]));
    }
}

// Moves the centroids that nobody uses onto points drawn in proportion to their error, one from each equal
// share of it. Returns whether there were any.
static bool repair_empty(fit *state, qt_points batch, double error) {
    int64_t patience = qt_min(state->sample.points.count, EMPTY_AFTER * state->kmeans->centroid_count);
    int64_t empty = 0;
    for (int64_t c = 0; c < state->kmeans->centroid_count; c++) {
        bool has_won = state->sums[c * (batch.dimensions + 1) + batch.dimensions] > 0;
        state->unwon[c] = has_won ? 0 : state->unwon[c] + batch.count;
        empty += state->unwon[c] >= patience;
    }
    if (!empty || error == 0)
        return false;

    double share = error / (double)empty;
    double until_next = share * qt_random_uniform(&state->random);
    for (int64_t i = 0, c = 0; i < batch.count && empty; i++) {
        until_next -= state->distances[i];
        if (until_next >= 0 || state->distances[i] == 0)
            continue;
        while (state->unwon[c] < patience)
            c++;
        memcpy(state->centroids + c * batch.dimensions, batch.values + i * batch.dimensions,
               (size_t)batch.dimensions * sizeof(float));
        state->unwon[c] = 0;
        state->masses[c] = 0;
        until_next += share;
        empty--;
    }
    return true;
}

// Fills the codes, distances and sums.
static qt_status assign(fit *state, qt_point_sample batch, double *error, qt_error *err) {
    const qt_kmeans *kmeans = state->kmeans;
    QT_TRY(qt_check_stop(kmeans->reporter, err));
    qt_points centroids = {state->centroids, kmeans->centroid_count, batch.points.dimensions};
    QT_TRY(qt_kmeans_assign(kmeans->backend, batch.points, centroids, state->codes, state->distances, err));
    *error = sum_members(state, batch.points, batch.weights);
    return QT_OK;
}

static qt_status anneal(fit *state, qt_error *err) {
    int64_t size = BATCH * state->kmeans->centroid_count;
    int steps = state->sample.points.count > size ? STEPS : STEPS_ON_ONE_BATCH;
    for (int step = 0; step < steps; step++) {
        qt_point_sample batch = next_batch(state, size);
        double error = 0;
        QT_TRY(assign(state, batch, &error, err));
        move_centroids(state, (double)step / steps, OVERSHOOT);
        repair_empty(state, batch.points, error);
    }
    return QT_OK;
}

// Steps over all the points, with the centroids as they will be stored. Of many points, the first usually
// finds nothing to gain, and so just gives the codes.
static qt_status settle(fit *state, qt_error *err) {
    const qt_kmeans *kmeans = state->kmeans;
    double before = INFINITY;
    for (int step = 1;; step++) {
        double error = 0;
        kmeans->round(kmeans->user, state->centroids);
        QT_TRY(assign(state, (qt_point_sample){kmeans->points, NULL}, &error, err));
        if (step == MAX_FULL_STEPS)
            return QT_OK;
        bool gains = fmin(gain_of_moving(state), before - error) > SETTLED_GAIN * error;
        if (gains)
            move_centroids(state, 0, LAST_OVERSHOOT);
        if (!repair_empty(state, kmeans->points, error) && !gains)
            return QT_OK;
        before = error;
    }
}

static qt_status prepare(fit *state, qt_arena *arena, qt_error *err) {
    const qt_kmeans *kmeans = state->kmeans;
    QT_TRY(QT_NEW(arena, state->distances, kmeans->points.count, err));
    int64_t shard_size = kmeans->centroid_count * (kmeans->points.dimensions + 1);
    QT_TRY(QT_NEW(arena, state->sums, shards_for(kmeans, kmeans->points.count) * shard_size, err));
    QT_TRY(QT_NEW(arena, state->masses, kmeans->centroid_count, err));
    QT_TRY(QT_NEW(arena, state->unwon, kmeans->centroid_count, err));
    return qt_kmeans_sample(kmeans, arena, &state->sample, err);
}

qt_status qt_kmeans_fit(const qt_kmeans *kmeans, float *centroids, uint32_t *codes, qt_error *err) {
    bool fits = false;
    QT_TRY(qt_kmeans_copy_distinct(kmeans, centroids, &fits, err));
    if (fits) {
        kmeans->round(kmeans->user, centroids);
        qt_points stored = {centroids, kmeans->centroid_count, kmeans->points.dimensions};
        return qt_kmeans_assign(kmeans->backend, kmeans->points, stored, codes, NULL, err);
    }
    QT_AUTO(qt_arena) scratch = {0};
    fit state = {.kmeans = kmeans, .centroids = centroids, .random.key = kmeans->key, .codes = codes};
    QT_TRY(prepare(&state, &scratch, err));
    qt_points start = next_batch(&state, START_SAMPLE * kmeans->centroid_count).points;
    QT_TRY(qt_kmeans_spread(kmeans, start, &state.random, centroids, err));
    QT_TRY(anneal(&state, err));
    return settle(&state, err);
}
