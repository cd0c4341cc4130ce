// The LSTM, with its recurrent matrix R [4 hidden, hidden]. While R fits a core's cache, each thread takes
// whole sequences and never waits for another. With a larger R the threads share each step's product.
#pragma once

#include "kernels/simd/gemm.h"
#include "kernels/simd/lstm_cells.h"

enum { SEQUENCES_OF_A_THREAD = 16, SEQUENCES_OF_A_TASK = 2 };

static lstm_work lstm_work_of(const qt_lstm *lstm) {
    lstm_work w = {.lstm = *lstm};
    for (int place = 0; lstm->thresholds && place < QT_LSTM_ROUNDINGS; place++)
        w.rounders[place] = rounder_of(lstm->grids[place], lstm->thresholds[place]);
    return w;
}

#ifdef BLAS_PRODUCTS
#define SHARED_PRODUCT qt_blas_gemm
enum { MOST_CACHED_UNITS = 0 }; // its packed form is not one that `multiply` reads
#else
#define SHARED_PRODUCT simd_gemm
enum { MOST_CACHED_UNITS = 128 };
#endif

static int lstm_threads(const qt_backend *backend, const qt_lstm *lstm, int64_t rows) {
    return qt_host_threads(backend, 8 * rows * lstm->hidden);
}

static void fetch(const float *first, int64_t count) {
    for (int64_t i = 0; i < count; i += 64 / sizeof(float))
        __builtin_prefetch(first + i, 1);
}

// A thread's rows lie apart from step to step, where the processor would not look for them.
static void fetch_step(const qt_lstm *lstm, int64_t turn, int64_t begin, bool forward) {
    if (turn < 0 || turn == lstm->steps)
        return;
    const int32_t *step = lstm->offsets + qt_lstm_step(lstm, turn);
    int64_t count = qt_min(SEQUENCES_OF_A_THREAD, step[1] - step[0] - begin) * lstm->hidden;
    int64_t first = count > 0 ? (step[0] + begin) * lstm->hidden : 0;
    fetch(lstm->gates + QT_GATES * first, QT_GATES * count);
    fetch(lstm->h + first, count);
    fetch(lstm->previous_c + first, count);
    fetch(lstm->previous_h + first, forward ? count : 0);
}

static void run_sequences(void *context, int64_t chunk, int thread) {
    (void)thread;
    const lstm_work *w = context;
    int64_t begin = chunk * SEQUENCES_OF_A_THREAD;
    const qt_lstm *lstm = &w->lstm;
    for (int64_t turn = 0; turn < lstm->steps; turn++) {
        const int32_t *step = lstm->offsets + qt_lstm_step(lstm, turn);
        int64_t end = qt_min(begin + SEQUENCES_OF_A_THREAD, step[1] - step[0]);
        if (end <= begin)
            continue;
        qt_gemm product = qt_lstm_product(lstm, step[0], begin, end);
        multiply(&product, NULL);
        fetch_step(lstm, turn + 1, begin, true);
        step_cells(w, step[0], begin, end);
    }
}

typedef struct lstm_turn {
    const lstm_work *work;
    int64_t first_row;
    float *scale_gradients; // [tasks, QT_LSTM_ROUNDINGS]
} lstm_turn;

static void step_sequences(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const lstm_turn *t = context;
    step_cells(t->work, t->first_row, begin, end);
}

static void simd_lstm(qt_backend *backend, const qt_lstm *lstm) {
    lstm_work w = lstm_work_of(lstm);
    if (lstm->hidden <= MOST_CACHED_UNITS) {
        qt_parallel(lstm_threads(backend, lstm, lstm->offsets[lstm->steps]),
                    qt_ceil_div(lstm->offsets[1], SEQUENCES_OF_A_THREAD), run_sequences, &w);
        return;
    }
    for (int64_t turn = 0; turn < lstm->steps; turn++) {
        const int32_t *step = lstm->offsets + qt_lstm_step(lstm, turn);
        int64_t count = step[1] - step[0];
        qt_gemm product = qt_lstm_product(lstm, step[0], 0, count);
        if (turn || !lstm->starts_at_zero)
            SHARED_PRODUCT(backend, &product);
        qt_parallel_ranges(lstm_threads(backend, lstm, count), count, SEQUENCES_OF_A_TASK, step_sequences,
                           &(lstm_turn){.work = &w, .first_row = step[0]});
    }
}

// Hands the gradient on to the step before. With a NULL back end the product stays on this thread.
static void pass_to_previous_step(qt_backend *backend, const qt_lstm *lstm, int64_t turn, int64_t begin,
                                  int64_t end) {
    int64_t hidden = lstm->hidden;
    if (qt_lstm_detaches(lstm, turn)) {
        memset(lstm->state_h + begin * hidden, 0, (size_t)((end - begin) * hidden) * sizeof(float));
        memset(lstm->state_c + begin * hidden, 0, (size_t)((end - begin) * hidden) * sizeof(float));
        return;
    }
    qt_gemm product = qt_lstm_product_backward(lstm, lstm->offsets[qt_lstm_step(lstm, turn)], begin, end);
    if (backend)
        SHARED_PRODUCT(backend, &product);
    else
        multiply(&product, NULL);
}

static void run_sequences_backward(void *context, int64_t chunk, int thread) {
    (void)thread;
    const lstm_turn *t = context;
    const lstm_work *w = t->work;
    int64_t begin = chunk * SEQUENCES_OF_A_THREAD;
    const qt_lstm *lstm = &w->lstm;
    float own[QT_LSTM_ROUNDINGS] = {0}; // apart from the other threads' cache lines
    for (int64_t turn = lstm->steps - 1; turn >= 0; turn--) {
        const int32_t *step = lstm->offsets + qt_lstm_step(lstm, turn);
        int64_t end = qt_min(begin + SEQUENCES_OF_A_THREAD, step[1] - step[0]);
        if (end <= begin)
            continue;
        fetch_step(lstm, turn - 1, begin, false);
        step_cells_backward(w, step[0], begin, end, own);
        pass_to_previous_step(NULL, lstm, turn, begin, end);
    }
    memcpy(t->scale_gradients + chunk * QT_LSTM_ROUNDINGS, own, sizeof own);
}

static void step_sequences_backward(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const lstm_turn *t = context;
    step_cells_backward(t->work, t->first_row, begin, end,
                        t->scale_gradients + begin / SEQUENCES_OF_A_TASK * QT_LSTM_ROUNDINGS);
}

enum { ALL_TURNS = -1 };

// Over one turn, or ALL_TURNS. False if there is no work space.
static bool backward_in_tasks(qt_backend *backend, const lstm_work *w, int64_t turn,
                              double *scale_gradients) {
    const qt_lstm *lstm = &w->lstm;
    const int32_t *step = lstm->offsets + (turn < 0 ? 0 : qt_lstm_step(lstm, turn));
    int64_t count = step[1] - step[0];
    int64_t size = turn < 0 ? SEQUENCES_OF_A_THREAD : SEQUENCES_OF_A_TASK;
    int64_t partials = qt_ceil_div(count, size) * QT_LSTM_ROUNDINGS;
    float *partial = qt_host_scratch(backend, partials);
    if (!partial)
        return false;
    memset(partial, 0, (size_t)partials * sizeof *partial);
    lstm_turn t = {w, step[0], partial};
    if (turn < 0)
        qt_parallel(lstm_threads(backend, lstm, lstm->offsets[lstm->steps]), qt_ceil_div(count, size),
                    run_sequences_backward, &t);
    else
        qt_parallel_ranges(lstm_threads(backend, lstm, count), count, size, step_sequences_backward, &t);
    for (int64_t i = 0; i < partials; i++)
        scale_gradients[i % QT_LSTM_ROUNDINGS] += partial[i];
    if (turn >= 0)
        pass_to_previous_step(backend, lstm, turn, 0, count);
    return true;
}

static void simd_lstm_backward(qt_backend *backend, const qt_lstm *lstm) {
    const lstm_work w = lstm_work_of(lstm);
    double scale_gradients[QT_LSTM_ROUNDINGS] = {0};
    if (lstm->hidden <= MOST_CACHED_UNITS)
        backward_in_tasks(backend, &w, ALL_TURNS, scale_gradients);
    else
        for (int64_t turn = lstm->steps - 1; turn >= 0; turn--)
            if (!backward_in_tasks(backend, &w, turn, scale_gradients))
                break;
    qt_reference_pass_to_lstm_thresholds(lstm, scale_gradients);
}
