// A small model's operations are too short to share well, so each thread takes whole batches. Otherwise the
// batches go one by one, and the threads share each operation. The outputs are the same either way.
#include "model/decoding/batches.h"

#include "base/threads.h"

#include <stdatomic.h>

// Layers times width squared. It also keeps the threads' caches small together.
enum { LARGEST_SMALL_MODEL = 1 << 22 };
// With this many batches for each thread, it matters little that some finish early.
enum { MANY_BATCHES = 4 };

typedef struct batch_queue {
    const qt_searcher *searcher;
    const qt_search_batch *batches;
    struct worker *workers;
    int64_t count;
    atomic_int_fast64_t next, lines_done;
    atomic_bool failed, stopping;
} batch_queue;

// What one thread searches with.
typedef struct worker {
    batch_queue *queue;
    qt_backend backend;
    qt_tape tape;
    qt_reporter reporter;
    qt_searcher searcher;
    qt_incremental_decoder decoder;
    qt_arena outputs;
    qt_status status;
    int64_t batch; // its latest
    qt_error error;
} worker;

static void release_worker(void *resource) {
    worker *w = resource;
    qt_incremental_decoder_release(&w->decoder);
    qt_tape_release(&w->tape);
    qt_backend_release(&w->backend);
    qt_arena_release(&w->outputs);
}

static void report_lines(const qt_searcher *searcher, int64_t done) {
    const qt_search_progress *progress = &searcher->progress;
    if (progress->task)
        qt_report_progress(searcher->reporter, progress->task, progress->done + done, progress->total,
                           "lines");
}

// The first worker is the caller's thread, and only that one may use the caller's reporter.
static bool stop_requested(void *user) {
    const worker *w = user;
    if (w == w->queue->workers && qt_stop_requested(w->queue->searcher->reporter))
        w->queue->stopping = true;
    return w->queue->stopping;
}

// Batches start in order, whichever chunk this is.
static void search_next_batch(void *context, int64_t chunk, int thread) {
    (void)chunk;
    batch_queue *queue = context;
    worker *w = &queue->workers[thread];
    if (queue->failed)
        return;
    w->batch = queue->next++;
    qt_search_batch batch = queue->batches[w->batch];
    w->status = qt_beam_search(&w->searcher, &w->decoder, batch.jobs, batch.count, &w->outputs, &w->error);
    if (w->status != QT_OK) {
        queue->failed = true;
        return;
    }
    queue->lines_done += batch.count;
    if (thread == 0 && queue->next < queue->count)
        report_lines(queue->searcher, queue->lines_done);
}

static qt_status open_worker(worker *w, batch_queue *queue, qt_arena *owner, qt_error *err) {
    const qt_backend *backend = queue->searcher->tape->backend;
    *w = (worker){.queue = queue,
                  .backend = {backend->kernels, .threads = 1, .precision = backend->precision,
                              .activation_bits = backend->activation_bits},
                  .tape = {.backend = &w->backend},
                  .reporter = {.user = w, .stop_requested = stop_requested},
                  .searcher = *queue->searcher};
    w->searcher.tape = &w->tape;
    w->searcher.reporter = &w->reporter;
    return qt_arena_adopt(owner, release_worker, w, err);
}

// The failure of the earliest batch, as on one thread.
static qt_status first_failure(const worker *workers, int count, qt_error *err) {
    const worker *first = NULL;
    for (const worker *w = workers; w < workers + count; w++)
        if (w->status != QT_OK && (!first || w->batch < first->batch))
            first = w;
    if (!first)
        return QT_OK;
    *err = first->error;
    return first->status;
}

static qt_status keep_outputs(qt_search_batch batch, qt_arena *arena, qt_error *err) {
    for (int32_t i = 0; i < batch.count; i++) {
        qt_search_output *output = batch.jobs[i].output;
        output->ids =
            (const void *)qt_arena_copy(arena, output->ids, (size_t)output->length * sizeof(int32_t));
        if (!output->ids)
            return QT_FAIL_MEMORY(err);
    }
    return QT_OK;
}

static qt_status search_side_by_side(batch_queue *queue, qt_arena *arena, qt_error *err) {
    int threads = queue->searcher->tape->backend->threads;
    QT_AUTO(qt_arena) scratch = {0};
    QT_TRY(QT_NEW(&scratch, queue->workers, threads, err));
    for (int i = 0; i < threads; i++)
        QT_TRY(open_worker(&queue->workers[i], queue, &scratch, err));
    qt_parallel(threads, queue->count, search_next_batch, queue);
    QT_TRY(first_failure(queue->workers, threads, err));
    QT_TRY(qt_check_stop(queue->searcher->reporter, err)); // the caller's thread may have had no batch
    for (int64_t i = 0; i < queue->count; i++)
        QT_TRY(keep_outputs(queue->batches[i], arena, err));
    report_lines(queue->searcher, queue->lines_done);
    return QT_OK;
}

static bool is_small_on_host(const qt_searcher *searcher) {
    const qt_backend *backend = searcher->tape->backend;
    const qt_stack *body = &searcher->model->body;
    return backend->kernels->host_memory && !backend->device && !searcher->model->recurrent &&
           body->layers * body->width * body->width <= LARGEST_SMALL_MODEL;
}

int qt_default_search_batch(const qt_searcher *searcher) {
    return is_small_on_host(searcher) ? QT_DEFAULT_SEARCH_BATCH / 2 : QT_DEFAULT_SEARCH_BATCH;
}

// Batches that would leave threads idle are shared among them instead.
static int64_t batches_side_by_side(const qt_searcher *searcher, int64_t count) {
    const qt_tape *tape = searcher->tape;
    int64_t threads = tape->backend->threads;
    if (threads == 1 || !is_small_on_host(searcher) || tape->observer || tape->profile)
        return 0;
    return count >= MANY_BATCHES * threads ? count : count - count % threads;
}

qt_status qt_search_batches(const qt_searcher *searcher, const qt_search_batch *batches, int64_t count,
                            qt_arena *arena, qt_error *err) {
    batch_queue queue = {searcher, batches, .count = batches_side_by_side(searcher, count)};
    if (queue.count)
        QT_TRY(search_side_by_side(&queue, arena, err));
    QT_AUTO(qt_incremental_decoder) decoder = {0};
    for (int64_t i = queue.count; i < count; i++) {
        QT_TRY(qt_beam_search(searcher, &decoder, batches[i].jobs, batches[i].count, arena, err));
        queue.lines_done += batches[i].count;
        report_lines(searcher, queue.lines_done);
    }
    return QT_OK;
}
