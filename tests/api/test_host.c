// The library within a host that has threads and signal handlers of its own.
#include "base/path.h"
#include "include/qtool.h"
#include "tests/support/test.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { VALUES = 1 << 14 };

static float values[VALUES];

static qtool_checkpoint *write_and_open(const char *path) {
    qtool_checkpoint *checkpoint = NULL;
    assert_int_equal(qtool_create(&checkpoint, NULL), QTOOL_OK);
    assert_int_equal(qtool_put(checkpoint, "w", "F32", (int64_t[]){VALUES}, 1, values, NULL), QTOOL_OK);
    assert_int_equal(qtool_write(checkpoint, path, "{\"force\": true}", NULL), QTOOL_OK);
    qtool_close(checkpoint);
    assert_int_equal(qtool_open(path, NULL, &checkpoint, NULL), QTOOL_OK);
    return checkpoint;
}

static sigjmp_buf escape;

static void hosts_handler(int number) {
    siglongjmp(escape, number);
}

static void a_file_that_shrinks_is_an_error(void **state) {
    (void)state;
    void (*earlier)(int) = signal(SIGBUS, hosts_handler);
    if (sigsetjmp(escape, 1))
        fail_test("the host got the library's fault");
    qtool_checkpoint *sound = write_and_open("sound.safetensors");
    const off_t sizes[] = {0, sizeof values / 2, sizeof values};
    for (size_t i = 0; i < QT_COUNT(sizes); i++) {
        qtool_checkpoint *checkpoint = write_and_open("a.safetensors");
        assert_int_equal(truncate("a.safetensors", sizes[i]), 0);
        qtool_report report = {0};
        assert_int_equal(qtool_read(checkpoint, "w", values, sizeof values, &report), QTOOL_IO);
        assert_contains(report.message, "a.safetensors: shrank");
        assert_int_equal(qtool_write(checkpoint, "b.pt", NULL, NULL), QTOOL_IO);
        assert_int_equal(qtool_read(sound, "w", values, sizeof values, NULL), QTOOL_OK);
        qtool_close(checkpoint);
    }
    qtool_close(sound);
    assert_false(qt_path_exists("b.pt"));
    assert_true(signal(SIGBUS, earlier) == hosts_handler);
}

static int touch_own_mapping(void *page) {
    return sigsetjmp(escape, 1) ? 1 : *(volatile char *)page;
}

static void the_hosts_own_fault_reaches_the_host(void **state) {
    (void)state;
    int descriptor = open(write_text("empty", ""), O_RDONLY);
    void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    void (*earlier)(int) = signal(SIGBUS, hosts_handler);
    qtool_checkpoint *checkpoint = write_and_open("a.bin");
    qtool_report report = {.should_stop = touch_own_mapping, .user = page};
    assert_int_equal(qtool_write(checkpoint, "b.bin", NULL, &report), QTOOL_INTERRUPTED);
    qtool_close(checkpoint);
    signal(SIGBUS, earlier);
    munmap(page, 1);
}

static void a_handle_remembers_that_its_file_is_private(void **state) {
    (void)state;
    qtool_close(write_and_open("a.bin"));
    qtool_checkpoint *checkpoint = NULL;
    assert_int_equal(chmod("a.bin", 0600), 0);
    assert_int_equal(qtool_open("a.bin", NULL, &checkpoint, NULL), QTOOL_OK);
    assert_int_equal(qtool_write(checkpoint, "b.pt", NULL, NULL), QTOOL_OK);
    qtool_close(checkpoint);
    struct stat status;
    assert_true(stat("b.pt", &status) == 0 && !(status.st_mode & 077));
}

static int always(void *user) {
    (void)user;
    return 1;
}

static void count_notice(void *count, const char *text) {
    (void)text;
    ++*(int *)count;
}

typedef struct writer {
    pthread_t thread;
    const char *path;
    qtool_checkpoint *checkpoint;
    qtool_status stopped;
    int notices;
} writer;

static void *write_twice(void *user) {
    writer *w = user;
    w->stopped = qtool_write(w->checkpoint, w->path, NULL, &(qtool_report){.should_stop = always});
    qtool_write(w->checkpoint, w->path, NULL,
                &(qtool_report){.on_notice = count_notice, .user = &w->notices});
    qtool_close(w->checkpoint);
    return NULL;
}

static void callbacks_work_on_each_of_the_hosts_threads(void **state) {
    (void)state;
    writer writers[] = {{.path = "0.safetensors"}, {.path = "1.safetensors"}, {.path = "2.safetensors"}};
    const writer *end = writers + QT_COUNT(writers);
    for (writer *w = writers; w < end; w++) {
        w->checkpoint = write_and_open("a.bin");
        assert_int_equal(qtool_tie(w->checkpoint, "tied", "w", NULL), QTOOL_OK);
    }
    for (writer *w = writers; w < end; w++)
        assert_int_equal(pthread_create(&w->thread, NULL, write_twice, w), 0);
    for (writer *w = writers; w < end; w++) {
        pthread_join(w->thread, NULL);
        assert_true(w->stopped == QTOOL_INTERRUPTED && w->notices == 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_file_that_shrinks_is_an_error),
        TEST(the_hosts_own_fault_reaches_the_host),
        TEST(a_handle_remembers_that_its_file_is_private),
        TEST(callbacks_work_on_each_of_the_hosts_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
