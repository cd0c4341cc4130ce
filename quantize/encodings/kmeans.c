// Lloyd's iteration needs dozens of steps to settle, but only the last few need to be precise. So the early
// steps each look at a small, fresh batch, and every later phase halves the steps and doubles the batch.
#include "quantize/encodings/kmeans.h"

#include "base/arena.h"
#include "base/numbers.h"
#include "base/threads.h"

#include <string.h>

enum {
    // In points per centroid.
    START_SAMPLE = 16,
    FIRST_BATCH = 32,
    EMPTY_AFTER = 256, // a centroid that wins none of so many is moved

    FIRST_PHASE_STEPS = 32,
    SAMPLED_PHASES = 4,
    MAX_FULL_STEPS = 24,

    // Members are summed in shards, whose number depends on the batch and not on the threads.
    SHARD_POINTS = 16, // per centroid, at least
    MAX_SHARDS = 16,
};

// Stepping past the mean, by less than twice the distance, still lowers the error and converges sooner.
static const double OVERSHOOT = 1.7;
// A step that lowers the error by less than this share of it is the last.
static const double SETTLED_GAIN = 0.01;

typedef struct fit {
    const qt_kmeans *kmeans;
    float *centroids;
    qt_random random;
    qt_point_sample sample;
    int64_t next_batch;
    uint32_t *codes;
    float *distances;
    double *sums;   // [shard, centroid_count, dimensions + 1]; the last is the members' total weight
    int64_t *unwon; // [centroid_count]: points seen since each last won one
    bool settled;   // the last step changed little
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
    // Batches pay only when they leave most of the points out.
    if (2 * size > sample.points.count)
        return sample;
    int64_t first = state->next_batch + size > sample.points.count ? 0 : state->next_batch;
    state->next_batch = first + size;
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

// Returns how much the error of the batch would fall, were each centroid put on its mean.
static double move_centroids(fit *state, qt_points batch, double overshoot) {
    double gain = 0;
    for (int64_t c = 0; c < state->kmeans->centroid_count; c++) {
        const double *sum = state->sums + c * (batch.dimensions + 1);
        double members = sum[batch.dimensions];
        state->unwon[c] = members > 0 ? 0 : state->unwon[c] + batch.count;
        for (int64_t d = 0; members > 0 && d < batch.dimensions; d++) {
            int64_t at = c * batch.dimensions + d;
            double shift = sum[d] / members - state->centroids[at];
            state->centroids[at] = (float)(state->centroids[at] + overshoot * shift);
            gain += members * shift * shift;
        }
    }
    return gain;
}

// Moves the centroids that nobody uses onto points drawn in proportion to their error, one from each equal
// share of it. Returns whether there were any.
static bool repair_empty(fit *state, qt_points batch, double error) {
    int64_t patience = qt_min(state->sample.points.count, EMPTY_AFTER * state->kmeans->centroid_count);
    int64_t empty = 0;
    for (int64_t c = 0; c < state->kmeans->centroid_count; c++)
        empty += state->unwon[c] >= patience;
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
        until_next += share;
        empty--;
    }
    return true;
}

static qt_status step(fit *state, qt_points batch, const float *weights, double overshoot, qt_error *err) {
    const qt_kmeans *kmeans = state->kmeans;
    QT_TRY(qt_check_stop(kmeans->reporter, err));
    qt_points centroids = {state->centroids, kmeans->centroid_count, batch.dimensions};
    QT_TRY(qt_kmeans_assign(kmeans->backend, batch, centroids, state->codes, state->distances, err));
    double error = sum_members(state, batch, weights);
    double gain = move_centroids(state, batch, overshoot);
    state->settled = !repair_empty(state, batch, error) && gain <= SETTLED_GAIN * error;
    return QT_OK;
}

static qt_status prepare(fit *state, qt_arena *arena, qt_error *err) {
    const qt_kmeans *kmeans = state->kmeans;
    QT_TRY(QT_NEW(arena, state->codes, kmeans->points.count, err));
    QT_TRY(QT_NEW(arena, state->distances, kmeans->points.count, err));
    int64_t shard_size = kmeans->centroid_count * (kmeans->points.dimensions + 1);
    QT_TRY(QT_NEW(arena, state->sums, shards_for(kmeans, kmeans->points.count) * shard_size, err));
    QT_TRY(QT_NEW(arena, state->unwon, kmeans->centroid_count, err));
    return qt_kmeans_sample(kmeans, arena, &state->random, &state->sample, err);
}

qt_status qt_kmeans_fit(const qt_kmeans *kmeans, float *centroids, qt_error *err) {
    bool fits = false;
    QT_TRY(qt_kmeans_copy_distinct(kmeans, centroids, &fits, err));
    if (fits)
        return QT_OK;

    QT_AUTO(qt_arena) scratch = {0};
    fit state = {.kmeans = kmeans, .centroids = centroids, .random.key = kmeans->key};
    QT_TRY(prepare(&state, &scratch, err));
    qt_points start = next_batch(&state, START_SAMPLE * kmeans->centroid_count).points;
    QT_TRY(qt_kmeans_spread(kmeans, start, &state.random, centroids, err));

    for (int phase = 0; phase < SAMPLED_PHASES; phase++) {
        int64_t size = (FIRST_BATCH * kmeans->centroid_count) << phase;
        for (int i = 0; i < FIRST_PHASE_STEPS >> phase; i++) {
            qt_point_sample batch = next_batch(&state, size);
            // On a changing batch, overshooting would magnify its noise.
            double overshoot = batch.points.count == state.sample.points.count ? OVERSHOOT : 1;
            QT_TRY(step(&state, batch.points, batch.weights, overshoot, err));
        }
    }
    // Usually once is enough.
    state.settled = false;
    for (int i = 0; i < MAX_FULL_STEPS && !state.settled; i++)
        QT_TRY(step(&state, kmeans->points, NULL, 1, err));
    return QT_OK;
}
