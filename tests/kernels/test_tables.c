// Every table agrees with the reference, and so does AVX-512's shape in generic code, on any processor.
#include "kernels/check/check.h"
#include "tests/support/opaque_kernels.h"
#include "tests/support/test.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define LANES 16
#define TILE_ROWS 8
#include "kernels/simd/table.h"

static const qt_kernels sixteen_lanes = {.name = "sixteen lanes", SIMD_ENTRIES, SIMD_GEMM_ENTRIES};

static void assert_agrees(const qt_kernels *table, uint64_t seed) {
    for (size_t kernel = 0; kernel < qt_checked_kernel_count(); kernel++) {
        qt_kernel_check check;
        assert_ok(qt_check_kernel(&(qt_backend){.kernels = table}, kernel, seed, &check, &test_error));
        if (*check.fault)
            fail_test("%s, %s, seed %d: error %g: %s", table->name, check.kernel, (int)seed, check.error,
                      check.fault);
    }
}

static void this_processors_tables_agree(void **state) {
    (void)state;
    assert_non_null(qt_kernels_available(1));
    for (size_t i = 1; qt_kernels_available(i); i++)
        assert_agrees(qt_kernels_available(i), 10 + i);
}

static void sixteen_lanes_agree(void **state) {
    (void)state;
    assert_agrees(&sixteen_lanes, 20);
}

static void a_table_with_its_own_memory_agrees(void **state) {
    (void)state;
    assert_agrees(opaque_kernels(), 30);
    assert_true(opaque_memory.allocations > 0);
    assert_int_equal(opaque_memory.live, 0);
}

static int signal_that_ends(void (*misuse)(qt_backend *)) {
    fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(SIGSEGV, SIG_DFL);
        signal(SIGBUS, SIG_DFL);
        close(STDERR_FILENO);
        misuse(&(qt_backend){.kernels = opaque_kernels(), .threads = 1});
        _exit(0);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static void touch_its_memory(qt_backend *backend) {
    *(volatile char *)QT_RUN(backend, allocate, 1) = 1;
}

static void hand_it_host_memory(qt_backend *backend) {
    float x = 1;
    QT_RUN(backend, add_scaled, 1, 1, &x, &x);
}

static void the_opaque_table_keeps_the_two_memories_apart(void **state) {
    (void)state;
    int touched = signal_that_ends(touch_its_memory);
    assert_true(touched == SIGSEGV || touched == SIGBUS);
    assert_int_equal(signal_that_ends(hand_it_host_memory), SIGABRT);
}

static void the_environment_caps_the_choice(void **state) {
    (void)state;
    const qt_kernels *table = NULL;
    setenv("QTOOL_CPU", "ref", 1);
    assert_ok(qt_kernels_choose(&table, &test_error));
    assert_string_equal(table->name, "ref");
    setenv("QTOOL_CPU", "NEON", 1);
    assert_ok(qt_kernels_choose(&table, &test_error));
#ifdef __aarch64__
    assert_string_equal(table->name, "neon");
#else
    assert_string_equal(table->name, "portable");
#endif
    setenv("QTOOL_CPU", "sse9", 1);
    assert_fails(qt_kernels_choose(&table, &test_error), QT_ERR_USAGE, "QTOOL_CPU", "sse9", "avx2");
    unsetenv("QTOOL_CPU");
    assert_ok(qt_kernels_choose(&table, &test_error));
    size_t fastest = 0;
    while (qt_kernels_available(fastest + 1))
        fastest++;
    assert_ptr_equal(table, qt_kernels_available(fastest));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_opaque_table_keeps_the_two_memories_apart),
        TEST(this_processors_tables_agree),
        TEST(sixteen_lanes_agree),
        TEST(a_table_with_its_own_memory_agrees),
        TEST(the_environment_caps_the_choice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
