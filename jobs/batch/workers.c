// Runs pieces of work on threads, and hands each to the calling thread once it has ended. They are not the
// pool's threads, so that each piece can share out its own arithmetic.
#include "jobs/batch/parts.h"

#include <locale.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

// How many ended pieces may wait for delivery, since each holds its memory until then.
enum { BACKLOG = 64 };
enum { POLL_NANOSECONDS = 100000000, NANOSECONDS = 1000000000 };

typedef struct queue {
    const qt_work *work;
    locale_t locale; // the caller's
    pthread_mutex_t lock;
    pthread_cond_t has_room, has_ended;
    size_t started, ended, delivered;
    size_t *turns; // for each delivery, 1 + the index of its piece; 0 until that has ended
} queue;

static void *serve(void *argument) {
    queue *q = argument;
    const qt_work *work = q->work;
    uselocale(q->locale);
    pthread_mutex_lock(&q->lock);
    while (q->started < work->count) {
        if (q->started - q->delivered >= (size_t)work->workers + BACKLOG) {
            pthread_cond_wait(&q->has_room, &q->lock);
            continue;
        }
        size_t index = q->started++;
        pthread_mutex_unlock(&q->lock);
        work->run(work->user, index);
        pthread_mutex_lock(&q->lock);
        q->turns[work->in_order ? index : q->ended++] = index + 1;
        pthread_cond_signal(&q->has_ended);
    }
    pthread_mutex_unlock(&q->lock);
    return NULL;
}

// What `turns` holds for that delivery, after a short wait for it.
static size_t await_turn(queue *q, size_t turn) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + POLL_NANOSECONDS) / NANOSECONDS;
    until.tv_nsec = (until.tv_nsec + POLL_NANOSECONDS) % NANOSECONDS;
    pthread_mutex_lock(&q->lock);
    q->delivered = turn;
    pthread_cond_broadcast(&q->has_room);
    while (!q->turns[turn] && pthread_cond_timedwait(&q->has_ended, &q->lock, &until) == 0)
        continue;
    size_t found = q->turns[turn];
    pthread_mutex_unlock(&q->lock);
    return found;
}

static void deliver_all(queue *q) {
    for (size_t turn = 0; turn < q->work->count;) {
        q->work->poll(q->work->user);
        size_t found = await_turn(q, turn);
        if (found) {
            q->work->deliver(q->work->user, found - 1);
            turn++;
        }
    }
}

qt_status qt_share_work(const qt_work *work, qt_error *err) {
    if (work->workers <= 1) {
        for (size_t index = 0; index < work->count; index++) {
            work->poll(work->user);
            work->run(work->user, index);
            work->deliver(work->user, index);
        }
        return QT_OK;
    }
    QT_AUTO(qt_arena) scratch = {0};
    queue q = {work, uselocale((locale_t)0), PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
               .has_ended = PTHREAD_COND_INITIALIZER};
    pthread_t *threads = NULL;
    QT_TRY(QT_NEW(&scratch, q.turns, work->count, err));
    QT_TRY(QT_NEW(&scratch, threads, work->workers, err));
    int running = 0;
    int refusal = 0; // fewer threads will do
    while (running < work->workers && !refusal) {
        refusal = pthread_create(&threads[running], NULL, serve, &q);
        running += !refusal;
    }
    if (!running)
        return QT_FAIL(err, QT_ERR_MEMORY, "--jobs: cannot start a thread: %s; leave it out",
                       strerror(refusal));
    deliver_all(&q);
    while (running)
        pthread_join(threads[--running], NULL);
    return QT_OK;
}
