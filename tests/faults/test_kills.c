#include "tests/faults/sweep.h"

#include "base/random.h"

#include <signal.h>
#include <unistd.h>

static void kill_before_each_step(sweep *s) {
    sweep_steps(s, "kill", "", 6, judge_kill);
}

// A run that ends before its moment does not count, and shortens the span that the next is drawn from.
static void kill_at_random(sweep *s) {
    qt_random moments = {.key = qt_random_key_named(1, s->job->name)};
    double span = s->seconds;
    for (int wanted = sweep_is_quick() ? 3 : 200; s->stopped < wanted && !s->problems;) {
        restore_snapshot(OUTPUT_FOLDER, &s->earlier);
        useconds_t delay = (useconds_t)(1e6 * span * qt_random_uniform(&moments));
        test_process *process = start_job(s->job, NULL);
        usleep(delay);
        send_signal(process, SIGKILL);
        run_result result = finish_process(process);
        record_run(s, test_format("a kill after %u microseconds", delay), result, judge_kill(s, result));
        span *= result.status == 0 ? 0.9 : 1.02;
    }
}

static void a_kill_before_any_step_on_disk_loses_nothing(void **state) {
    (void)state;
    sweep_jobs("kills between steps", kill_before_each_step);
}

static void a_kill_at_a_random_moment_loses_nothing(void **state) {
    (void)state;
    sweep_jobs("kills at random", kill_at_random);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_kill_before_any_step_on_disk_loses_nothing),
        TEST(a_kill_at_a_random_moment_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
