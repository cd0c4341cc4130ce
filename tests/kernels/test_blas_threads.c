#include "kernels/host.h"
#include "tests/support/test.h"

#include <dlfcn.h>
#include <pthread.h>

enum { SIZE = 48, CALLERS = 4, HOSTS_COUNT = 2 };

static void *multiply(void *failed) {
    for (int round = 0; round < 500; round++) {
        float matrix[SIZE * SIZE] = {0};
        for (int i = 0; i < SIZE; i++)
            matrix[i * SIZE + i] = 4;
        float square[SIZE * SIZE];
        qt_blas_gemm(&(qt_backend){.threads = 1},
                     &(qt_gemm){SIZE, SIZE, SIZE, qt_rows(matrix, SIZE), qt_rows(matrix, SIZE), .c = square,
                                .c_stride = SIZE});
        *(bool *)failed |= square[0] != 16;
    }
    return NULL;
}

static void the_hosts_thread_count_survives_parallel_calls(void **state) {
    (void)state;
    assert_true(qt_blas_load());
    void *library = dlopen("libopenblas.so.0", RTLD_LAZY | RTLD_NOLOAD);
    assert_non_null(library);
    int (*get_threads)(void) = NULL;
    void (*set_threads)(int) = NULL;
    *(void **)&get_threads = dlsym(library, "openblas_get_num_threads");
    *(void **)&set_threads = dlsym(library, "openblas_set_num_threads");
    set_threads(HOSTS_COUNT);
    int before = get_threads();
    pthread_t callers[CALLERS];
    bool failed[CALLERS] = {false};
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&callers[i], NULL, multiply, &failed[i]), 0);
    for (int i = 0; i < CALLERS; i++)
        assert_true(pthread_join(callers[i], NULL) == 0 && !failed[i]);
    assert_int_equal(get_threads(), before);
    dlclose(library);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(the_hosts_thread_count_survives_parallel_calls)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
