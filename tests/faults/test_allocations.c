#include "tests/faults/sweep.h"

static const char *judge_shortage(const sweep *s, run_result result) {
    return judge_failure(s, result, "memory");
}

static void fail_one(sweep *s) {
    sweep_steps(s, "allocation", "", 25, judge_shortage);
}

static void fail_the_rest(sweep *s) {
    sweep_steps(s, "allocation", "+", 8, judge_shortage);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    sweep_jobs("one allocation", fail_one);
}

static void memory_may_run_out_for_good(void **state) {
    (void)state;
    sweep_jobs("all later allocations", fail_the_rest);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(any_allocation_may_fail),
        TEST(memory_may_run_out_for_good),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
