// The pool, and the number of threads that it gets by default.
#include "base/cores.h"
#include "base/threads.h"
#include "tests/support/test.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_THREADS = 5, MOST_CHUNKS = 67, PATIENCE_SECONDS = 120 };

typedef struct tally {
    int threads;
    int done[MOST_CHUNKS]; // plain, so that ThreadSanitizer checks the pool's ordering
    atomic_bool is_working[MOST_THREADS], is_wrong;
} tally;

static void count_chunk(void *context, int64_t chunk, int thread) {
    tally *t = context;
    if (thread >= t->threads || atomic_exchange(&t->is_working[thread], true)) {
        t->is_wrong = true;
        return;
    }
    if (chunk == 7)
        sched_yield(); // lets the others in, even on one core
    t->done[chunk]++;
    t->is_working[thread] = false;
}

// Calls of every size follow each other closely, so that workers are often late for one.
static bool shares_rightly(int calls) {
    for (int call = 0; call < calls; call++) {
        tally t = {.threads = 1 + call % MOST_THREADS};
        int count = call % MOST_CHUNKS;
        qt_parallel(t.threads, count, count_chunk, &t);
        for (int chunk = 0; chunk < MOST_CHUNKS; chunk++)
            if (t.done[chunk] != (chunk < count) || t.is_wrong)
                return false;
    }
    return true;
}

static void each_chunk_is_done_once_in_a_work_space_of_its_own(void **state) {
    (void)state;
    assert_true(shares_rightly(2000));
}

static void note_range(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    int64_t *const *ends = context;
    (*ends)[first] += end;
}

static void ranges_have_the_size_that_was_asked_for(void **state) {
    (void)state;
    for (int64_t count = 0; count < 14; count++) {
        int64_t *ends = test_alloc(14, sizeof *ends);
        qt_parallel_ranges(3, count, 4, note_range, (const void *)&ends);
        for (int64_t i = 0; i < 14; i++)
            assert_int_equal(ends[i], i % 4 || i >= count ? 0 : i + 4 < count ? i + 4 : count);
    }
}

typedef struct meeting {
    pthread_barrier_t all;
    sigset_t blocked[3];
} meeting;

// Against the rules, so that it ends only if each chunk has a thread.
static void meet(void *context, int64_t chunk, int thread) {
    (void)chunk;
    meeting *m = context;
    pthread_sigmask(SIG_BLOCK, NULL, &m->blocked[thread]);
    pthread_barrier_wait(&m->all);
    if (thread)
        usleep(2000); // until the caller sleeps
}

static meeting hold_meeting(void) {
    meeting m;
    pthread_barrier_init(&m.all, NULL, QT_COUNT(m.blocked));
    qt_parallel(QT_COUNT(m.blocked), QT_COUNT(m.blocked), meet, &m);
    pthread_barrier_destroy(&m.all);
    return m;
}

static void workers_wake_up_and_leave_signals_to_the_program(void **state) {
    (void)state;
    for (int round = 0; round < 3; round++) {
        meeting m = hold_meeting();
        assert_false(sigismember(&m.blocked[0], SIGINT));
        assert_true(sigismember(&m.blocked[2], SIGINT) && !sigismember(&m.blocked[2], SIGBUS));
        usleep(20000);
    }
}

static void call_again(void *context, int64_t chunk, int thread) {
    (void)thread;
    ((bool *)context)[chunk] = shares_rightly(50);
}

static void a_chunk_may_call_again(void **state) {
    (void)state;
    bool right[6] = {0};
    qt_parallel(3, QT_COUNT(right), call_again, right);
    for (size_t i = 0; i < QT_COUNT(right); i++)
        assert_true(right[i]);
}

static atomic_bool may_stop;

enum { CALLERS = 3 };

static pthread_barrier_t hired;

static void meet_all_teams(void *context, int64_t chunk, int thread) {
    (void)context, (void)chunk, (void)thread;
    pthread_barrier_wait(&hired);
}

// A thread that starts holds a lock of AddressSanitizer's, which a child that is forked just then never gets.
// So each caller's team is complete before the first fork.
static void hire_team(void) {
    qt_parallel(MOST_THREADS, MOST_THREADS, meet_all_teams, NULL);
}

static void *keep_calling(void *right) {
    hire_team();
    do
        *(bool *)right = shares_rightly(100);
    while (*(bool *)right && !may_stop);
    return NULL;
}

static bool holds_in_child(bool (*check)(void)) {
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_SECONDS);
        _exit(!check());
    }
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
}

static bool has_workers(void) {
    hold_meeting();
    return shares_rightly(50);
}

static void callers_and_forks_come_at_any_time(void **state) {
    (void)state;
    pthread_barrier_init(&hired, NULL, (CALLERS + 1) * MOST_THREADS);
    pthread_t callers[CALLERS];
    bool right[QT_COUNT(callers)];
    for (size_t i = 0; i < QT_COUNT(callers); i++)
        assert_int_equal(pthread_create(&callers[i], NULL, keep_calling, &right[i]), 0);
    hire_team();
    bool children_work = true;
    for (int i = 0; i < 5; i++)
        children_work &= shares_rightly(50) && holds_in_child(has_workers);
    may_stop = true;
    for (size_t i = 0; i < QT_COUNT(callers); i++)
        assert_true(pthread_join(callers[i], NULL) == 0 && right[i]);
    assert_true(children_work);
}

static bool works_alone(void) {
    pthread_attr_t impossible;
    pthread_attr_init(&impossible);
    pthread_attr_setstacksize(&impossible, (size_t)1 << 60);
    pthread_setattr_default_np(&impossible);
    pthread_t thread;
    return pthread_create(&thread, NULL, keep_calling, &(bool){0}) != 0 && shares_rightly(100);
}

static void the_caller_does_all_when_no_thread_can_start(void **state) {
    (void)state;
    assert_true(holds_in_child(works_alone));
}

static bool follows_mask_and_environment(void) {
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET(sched_getcpu(), &mask);
    sched_setaffinity(0, sizeof mask, &mask);
    static const struct {
        const char *setting;
        int count;
    } cases[] = {{"3", 3}, {"4,2", 4}, {"", 1}, {"0", 1}, {"many", 1}, {"99999999999", QT_MAX_THREADS}};
    for (size_t i = 0; i < QT_COUNT(cases); i++) {
        setenv("OMP_NUM_THREADS", cases[i].setting, 1);
        if (qt_thread_count(0) != cases[i].count || qt_thread_count(7) != 7)
            return false;
    }
    return true;
}

static void the_default_follows_the_mask_and_the_environment(void **state) {
    (void)state;
    assert_true(holds_in_child(follows_mask_and_environment));
}

static void the_tightest_quota_of_version_2_binds(void **state) {
    (void)state;
    assert_int_equal(qt_quota_cores("."), 0);
    write_text("proc/self/cgroup", "damaged\n0::/pod/job:1\n");
    write_text("proc/self/mountinfo", "1 0 8:1 / / rw - ext4 /dev/sda rw\n\n2 - cgroup2\n3 - \n"
                                      "4 1 0:2 / /all\\040groups rw shared:4 - cgroup2 cgroup2 rw\n");
    write_text("all groups/pod/job:1/cpu.max", "max 100000\n");
    assert_int_equal(qt_quota_cores("."), 0);
    write_text("all groups/pod/job:1/cpu.max", "400000 50000\n");
    assert_int_equal(qt_quota_cores("."), 8);
    write_text("all groups/pod/cpu.max", "250000 100000\n");
    assert_int_equal(qt_quota_cores("."), 3);
    write_text("all groups/pod/job:1/memory.max", "max\n");
    write_text("all groups/pod/memory.max", "104857600\n");
    assert_int_equal(qt_allowed_memory("."), 100 << 20);
    write_text("proc/self/cgroup", "0::/\n");
    write_text("all groups/cpu.max", "1000 100000\n");
    assert_int_equal(qt_quota_cores("."), 1);
}

// A container sees its own group at the top of the mount.
static void the_quota_of_version_1_is_found_in_a_container(void **state) {
    (void)state;
    write_text("proc/self/cgroup", "5:cpuset:/docker/a\n4:cpuacct,cpu:/docker/a\n0::/\n");
    write_text("proc/self/mountinfo", "1 0 0:1 /docker/a /set rw - cgroup cgroup rw,cpuset\n"
                                      "2 0 0:2 /docker/ab /other rw - cgroup cgroup rw,cpu,cpuacct\n"
                                      "3 0 0:2 /docker/a /own rw - cgroup cgroup rw,cpu,cpuacct\n");
    static const char *const folders[] = {"set", "other", "own"};
    for (size_t i = 0; i < QT_COUNT(folders); i++) {
        write_text(test_format("%s/cpu.cfs_quota_us", folders[i]), "100000\n");
        write_text(test_format("%s/cpu.cfs_period_us", folders[i]), "100000\n");
    }
    write_text("own/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(qt_quota_cores("."), 0);
    write_text("own/cpu.cfs_quota_us", "200000\n");
    assert_int_equal(qt_quota_cores("."), 2);
}

int main(void) {
    alarm(PATIENCE_SECONDS);
    const struct CMUnitTest tests[] = {
        TEST(each_chunk_is_done_once_in_a_work_space_of_its_own),
        TEST(ranges_have_the_size_that_was_asked_for),
        TEST(workers_wake_up_and_leave_signals_to_the_program),
        TEST(a_chunk_may_call_again),
        TEST(callers_and_forks_come_at_any_time),
        TEST(the_caller_does_all_when_no_thread_can_start),
        TEST(the_default_follows_the_mask_and_the_environment),
        TEST(the_tightest_quota_of_version_2_binds),
        TEST(the_quota_of_version_1_is_found_in_a_container),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
