// A caller borrows a team of workers, deals each member a run of chunks, and works as member 0. Whoever has
// finished its own run takes from the end of another's. The caller waits for chunks and never for threads, so
// a worker that is asleep or off its core holds up nobody, unless it is in the middle of a chunk.
#include "base/threads.h"

#include "base/cores.h"
#include "base/error.h"
#include "base/host_threads.h"
#include "base/numbers.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// Times, in nanoseconds.
enum {
    MICROSECOND = 1000,
    MILLISECOND = 1000 * MICROSECOND,
    SECOND = 1000 * MILLISECOND,
    CALLER_SPIN = 200 * MICROSECOND, // before it sleeps
    WORKER_SPIN = 500 * MICROSECOND,
    GREEDY_SPIN = 30 * MICROSECOND, // the part of that in which a worker does not offer its core to others
    REVIEW_PERIOD = 8 * MILLISECOND,
    SHORTEST_RETREAT = 8 * MILLISECOND,
    LONGEST_RETREAT = 512 * MILLISECOND,
    LONG_CALL = 4 * MILLISECOND, // about a time slice
};

enum { APART = 128 }; // bytes: processors fetch cache lines in pairs
enum { CHUNK_BITS = 26, MOST_CHUNKS = (1 << CHUNK_BITS) - 1, CALLER_SLEEPS = 1 << 30 };

// The chunks [next, end) that nobody has claimed. It is swapped as one word, which also says who may claim
// them, so a worker that is late for one call can safely find itself in the next.
typedef union run {
    struct {
        uint64_t next : CHUNK_BITS, end : CHUNK_BITS, members : 64 - 2 * CHUNK_BITS;
    };
    uint64_t word;
} run;

typedef struct task {
    qt_chunk_work *work;
    void *context;
    int64_t first_chunk;
} task;

// All that a worker needs to start is in one cache line.
typedef struct member {
    _Alignas(APART) _Atomic uint64_t run;
    task task;               // may be read only while holding an unfinished chunk of `run`
    _Atomic uint32_t calls;  // how many it has been dealt into
    _Atomic uint32_t sleeps; // whether it must be woken for the next
    atomic_int callers_core;
    struct thread_team *team; // these two never change
    int index;
} member;

// There are as many teams as there have been callers at one time. They last as long as the process.
typedef struct thread_team {
    struct thread_team *next;
    atomic_bool borrowed;
    int workers;
    int64_t hire_after; // the time before which the system is not asked again for a thread that it refused
    _Alignas(APART) _Atomic uint32_t unfinished; // chunks, plus CALLER_SLEEPS
    member members[QT_MAX_THREADS];
} thread_team;

static thread_team *_Atomic teams;
static _Thread_local bool in_team;
static _Thread_local qt_host_pool *host_pool;

int qt_thread_count(int requested) {
    const char *setting = getenv("OMP_NUM_THREADS");
    int64_t count = requested <= 0 && setting ? strtol(setting, NULL, 10) : requested;
    if (count <= 0) {
        int quota = qt_quota_cores("");
        count = qt_min(qt_allowed_cores(), quota ? quota : QT_MAX_THREADS);
    }
    return (int)qt_min(count, QT_MAX_THREADS);
}

static int64_t read_clock(clockid_t clock) {
    struct timespec time = {0};
    clock_gettime(clock, &time);
    return (int64_t)time.tv_sec * SECOND + time.tv_nsec;
}

static int64_t now(void) {
    return read_clock(CLOCK_MONOTONIC);
}

// May return early.
static void sleep_while(_Atomic uint32_t *word, uint32_t value) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

static void wake(_Atomic uint32_t *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

// Watches for about a microsecond. True if the word has changed.
static bool changes_soon(_Atomic uint32_t *word, uint32_t value) {
    for (int i = 0; i < 64; i++) {
        if (atomic_load_explicit(word, memory_order_acquire) != value)
            return true;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
    }
    return false;
}

// Of what is left, an owner claims the first eighth and any other thread the last quarter.
static bool claim(member *owner, int thread, run *claimed) {
    run seen = {.word = atomic_load_explicit(&owner->run, memory_order_relaxed)};
    while (seen.next < seen.end && thread < (int)seen.members) {
        run left = *claimed = seen;
        if (thread == owner->index)
            claimed->end = left.next += (seen.end - seen.next + 7) / 8;
        else
            claimed->next = left.end -= (seen.end - seen.next + 3) / 4;
        if (atomic_compare_exchange_weak(&owner->run, &seen.word, left.word))
            return true;
    }
    return false;
}

static void do_chunks(thread_team *team, int thread) {
    run own = {.word = atomic_load_explicit(&team->members[thread].run, memory_order_acquire)};
    int members = own.members;
    for (int i = 0; i < members; i++) {
        member *owner = &team->members[thread + i < members ? thread + i : thread + i - members];
        uint32_t done = 0;
        for (run claimed; claim(owner, thread, &claimed);)
            for (int64_t chunk = claimed.next; chunk < claimed.end; chunk++, done++)
                owner->task.work(owner->task.context, owner->task.first_chunk + chunk, thread);
        if (!done)
            continue;
        uint32_t unfinished = atomic_fetch_sub(&team->unfinished, done) - done;
        if (unfinished == CALLER_SLEEPS)
            wake(&team->unfinished);
        if (unfinished % CALLER_SLEEPS == 0)
            return;
    }
}

// Where no core is idle, Linux often wakes a worker on its caller's core, and is slow to part them, even if
// the other cores have only background work to do.
static void leave_callers_core(const member *self) {
    int core = atomic_load_explicit(&self->callers_core, memory_order_relaxed);
    cpu_set_t allowed;
    if (core < 0 || core != sched_getcpu() || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    cpu_set_t others = allowed;
    CPU_CLR(core, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

// A worker that must share its core loses it in the middle of chunks, and each time the whole team waits for
// a time slice. So it keeps account, and retreats from short calls while the machine is crowded.
typedef struct account {
    int64_t opened; // moved on by the time that it has slept since
    int64_t processor_time, preemptions;
    int64_t retreat; // how long the last one was
} account;

static account open_account(int64_t retreat) {
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return (account){now(), read_clock(CLOCK_THREAD_CPUTIME_ID), usage.ru_nivcsw, retreat};
}

// Nobody wakes it meanwhile. It looks in now and then, and helps with a call that has lasted since last time.
static void retreat(member *self, int64_t duration) {
    for (int64_t end = now() + duration; now() < end;) {
        uint32_t calls = atomic_load(&self->calls);
        nanosleep(&(struct timespec){.tv_nsec = LONG_CALL}, NULL);
        if (atomic_load(&self->calls) == calls)
            do_chunks(self->team, self->index);
    }
}

static void review(member *self, account *past) {
    int64_t awake = now() - past->opened;
    if (awake < REVIEW_PERIOD)
        return;
    account present = open_account(past->retreat / 2);
    int64_t running = present.processor_time - past->processor_time;
    // Without a preemption, the time went to reading a file.
    if (running < awake * 3 / 4 && present.preemptions > past->preemptions) {
        int64_t duration = qt_min(qt_max(4 * past->retreat, SHORTEST_RETREAT), LONGEST_RETREAT);
        retreat(self, duration);
        present = open_account(duration);
    }
    *past = present;
}

// Returns how long it slept.
static int64_t await_call(member *self, uint32_t calls) {
    int64_t start = now();
    for (int64_t waited = 0; waited < WORKER_SPIN; waited = now() - start) {
        if (changes_soon(&self->calls, calls))
            return 0;
        if (waited > GREEDY_SPIN)
            sched_yield();
    }
    start = now();
    while (atomic_load(&self->calls) == calls) {
        atomic_store(&self->sleeps, true);
        sleep_while(&self->calls, calls);
    }
    atomic_store(&self->sleeps, false);
    return now() - start;
}

static void *serve(void *argument) {
    member *self = argument;
    in_team = true;
    pthread_setname_np(pthread_self(), "qtool worker");
    account time = open_account(0);
    while (true) {
        uint32_t calls = atomic_load(&self->calls);
        leave_callers_core(self);
        do_chunks(self->team, self->index);
        review(self, &time);
        time.opened += await_call(self, calls);
    }
    return NULL;
}

// A worker takes only the signals that its own instructions raise. The rest are for the program's threads.
static bool start_worker(member *worker) {
    static const int faults[] = {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    for (size_t i = 0; i < QT_COUNT(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, serve, worker) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

// Returns how many of those members there are. If the system refuses a thread, fewer will do.
static int hire(thread_team *team, int members) {
    while (team->workers + 1 < members && now() >= team->hire_after) {
        member *worker = &team->members[team->workers + 1];
        worker->team = team;
        worker->index = team->workers + 1;
        if (start_worker(worker))
            team->workers++;
        else
            team->hire_after = now() + SECOND;
    }
    return (int)qt_min(members, team->workers + 1);
}

// A forked child has none of its parent's threads.
static void forget_teams(void) {
    atomic_store(&teams, NULL);
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, forget_teams);
}

// NULL if there is no memory for one.
static thread_team *borrow_team(void) {
    for (thread_team *team = atomic_load(&teams); team; team = team->next)
        if (!atomic_exchange(&team->borrowed, true))
            return team;
    // Mapped, so that only the members in use take memory.
    thread_team *team = mmap(NULL, sizeof *team, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (team == MAP_FAILED)
        return NULL;
    atomic_init(&team->borrowed, true);
    while (!atomic_compare_exchange_weak(&teams, &team->next, team))
        continue;
    return team;
}

static void deal(thread_team *team, int members, task work, int64_t count) {
    atomic_store_explicit(&team->unfinished, (uint32_t)count, memory_order_relaxed);
    int core = sched_getcpu();
    for (int i = 0; i < members; i++) {
        member *m = &team->members[i];
        run share = {.next = count * i / members, .end = count * (i + 1) / members, .members = members};
        m->task = work;
        atomic_store_explicit(&m->callers_core, core, memory_order_relaxed);
        atomic_store_explicit(&m->run, share.word, memory_order_release);
        uint32_t calls = atomic_load_explicit(&m->calls, memory_order_relaxed);
        atomic_store_explicit(&m->calls, calls + 1, memory_order_release);
    }
    // Either a worker sees its call before it sleeps, or it is seen to sleep.
    atomic_thread_fence(memory_order_seq_cst);
    for (member *m = &team->members[1]; m < &team->members[members]; m++)
        if (atomic_load(&m->sleeps) && atomic_exchange(&m->sleeps, false))
            wake(&m->calls);
}

static void await_chunks(thread_team *team) {
    int64_t deadline = 0;
    for (uint32_t left; (left = atomic_load(&team->unfinished)) % CALLER_SLEEPS;) {
        if (left & CALLER_SLEEPS)
            sleep_while(&team->unfinished, left);
        else if (changes_soon(&team->unfinished, left))
            continue;
        else if (!deadline)
            deadline = now() + CALLER_SPIN;
        else if (now() > deadline)
            atomic_fetch_or(&team->unfinished, CALLER_SLEEPS);
    }
}

void qt_use_host_pool(qt_host_pool *pool) {
    host_pool = pool;
}

typedef struct hosted_call {
    task task;
    int64_t count;
    int threads;
    atomic_int arrivals;
    _Atomic int64_t next;
} hosted_call;

// Each thread takes runs of neighbouring chunks, which get shorter towards the end.
static void do_hosted_chunks(void *argument) {
    hosted_call *call = argument;
    int thread = atomic_fetch_add(&call->arrivals, 1);
    bool was_in_team = in_team;
    in_team = true;
    for (int64_t first = atomic_load(&call->next); first < call->count && thread < call->threads;) {
        int64_t end = first + qt_ceil_div(call->count - first, 2 * (int64_t)call->threads);
        if (!atomic_compare_exchange_weak(&call->next, &first, end))
            continue;
        for (; first < end; first++)
            call->task.work(call->task.context, first, thread);
    }
    in_team = was_in_team;
}

void qt_parallel(int threads, int64_t count, qt_chunk_work *work, void *context) {
    if (host_pool && threads > 1 && count > 1 && !in_team) {
        // All of the pool takes part, since GNU's ends the threads that a smaller team leaves out.
        host_pool(do_hosted_chunks, &(hosted_call){{work, context, 0}, count, .threads = threads}, 0, 0);
        return;
    }
    thread_team *team = threads > 1 && count > 1 && !in_team ? borrow_team() : NULL;
    if (!team) {
        for (int64_t chunk = 0; chunk < count; chunk++)
            work(context, chunk, 0);
        return;
    }
    in_team = true;
    int members = hire(team, (int)qt_min(qt_min(threads, count), QT_MAX_THREADS));
    for (int64_t first = 0; first < count; first += MOST_CHUNKS) {
        deal(team, members, (task){work, context, first}, qt_min(count - first, MOST_CHUNKS));
        do_chunks(team, 0);
        await_chunks(team);
    }
    in_team = false;
    atomic_store_explicit(&team->borrowed, false, memory_order_release);
}

typedef struct ranges {
    qt_range_work *work;
    const void *context;
    int64_t count, size;
} ranges;

static void do_range(void *context, int64_t chunk, int thread) {
    const ranges *r = context;
    r->work(r->context, chunk * r->size, qt_min((chunk + 1) * r->size, r->count), thread);
}

void qt_parallel_ranges(int threads, int64_t count, int64_t size, qt_range_work *work, const void *context) {
    if (count > size)
        qt_parallel(threads, qt_ceil_div(count, size), do_range, &(ranges){work, context, count, size});
    else if (count > 0)
        work(context, 0, count, 0);
}
