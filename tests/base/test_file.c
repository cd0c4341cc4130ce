#include "base/file.h"

#include "base/random.h"
#include "tests/support/test.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static void maps_regular_files_only(void **state) {
    (void)state;
    QT_AUTO(qt_mapped_file) file = {0};
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_fails(qt_mapped_file_open(&file, "absent", &test_error), QT_ERR_IO, "absent:", "check the path");
    assert_fails(qt_mapped_file_open(&file, ".", &test_error), QT_ERR_INPUT, "a folder");
    assert_fails(qt_mapped_file_open(&file, "pipe", &test_error), QT_ERR_INPUT, "a pipe");
    assert_ok(qt_mapped_file_open(&file, write_text("empty", ""), &test_error));
    assert_non_null(file.data);
    assert_int_equal(file.size, 0);
}

static void evicted_pages_come_back(void **state) {
    (void)state;
    const char *text = test_format("%0*d", 20000, 7);
    QT_AUTO(qt_mapped_file) file = {0};
    assert_ok(qt_mapped_file_open(&file, write_text("a", text), &test_error));
    qt_mapped_file_evict(&file, file.data + 5000, 15000);
    qt_mapped_file_evict(&file, text, 20000); // not the file's memory, so left alone
    assert_memory_equal(file.data, text, 20000);
    assert_int_equal(text[9000], '0');
}

static void appends_and_patches_match_a_copy_in_memory(void **state) {
    (void)state;
    enum { STEPS = 40, LARGEST = 400000 };
    qt_random stream = {.key = 2};
    uint8_t *expected = test_alloc(STEPS, LARGEST);
    QT_AUTO(qt_atomic_file) file = {0};
    assert_ok(qt_atomic_file_open(&file, "a", false, &test_error));
    for (int step = 1; step <= STEPS; step++) {
        size_t size = 1 + qt_random_below(&stream, step % 4 ? 5000 : LARGEST);
        assert_ok(qt_atomic_file_append(&file, memset(expected + file.size, step, size), size, &test_error));
        size_t back = 1 + qt_random_below(&stream, step % 3 ? size : file.size);
        size_t at = file.size - back;
        size = qt_random_below(&stream, back + 1);
        assert_ok(
            qt_atomic_file_patch(&file, at, memset(expected + at, 100 + step, size), size, &test_error));
    }
    assert_int_not_equal(access("a", F_OK), 0);
    assert_ok(qt_atomic_file_commit(&file, &test_error));
    size_t size = 0;
    assert_memory_equal(read_bytes("a", &size), expected, file.size);
    assert_int_equal(size, file.size);
    assert_int_equal(count_folder_entries("."), 1);
}

static void nothing_is_overwritten_unasked(void **state) {
    (void)state;
    QT_AUTO(qt_atomic_file) file = {0};
    assert_ok(qt_atomic_file_open(&file, "a", false, &test_error));
    write_text("a", "old");
    assert_fails(qt_atomic_file_commit(&file, &test_error), QT_ERR_IO, "a: already exists", "--force");
    assert_fails(qt_write_file("a", "new", 3, false, &test_error), QT_ERR_IO, "already exists");
    assert_string_equal(read_bytes("a", NULL), "old");
    assert_ok(qt_write_file("a", "new", 3, true, &test_error));
    assert_string_equal(read_bytes("a", NULL), "new");
}

static void a_replaced_file_stays_private(void **state) {
    (void)state;
    assert_int_equal(chmod(write_text("a", "old"), 0600), 0);
    assert_ok(qt_write_file("a", "new", 3, true, &test_error));
    struct stat status;
    assert_int_equal(stat("a", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
}

static void a_full_disk_harms_nothing_and_leaves_nothing(void **state) {
    (void)state;
    write_text("a", "old");
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, before.rlim_max}), 0);
    qt_status status = qt_write_file("a", test_alloc(5000, 1), 5000, true, &test_error);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    assert_fails(status, QT_ERR_IO, "a: cannot write", "ulimit -f");
    assert_string_equal(read_bytes("a", NULL), "old");
    assert_int_equal(count_folder_entries("."), 1);
}

static void a_bad_target_is_found_before_the_work(void **state) {
    (void)state;
    assert_ok(qt_check_writable("a", false, &test_error));
    assert_fails(qt_check_writable("absent/a", false, &test_error), QT_ERR_IO, "absent/a: cannot create");
    assert_fails(qt_check_writable(".", true, &test_error), QT_ERR_IO, "a folder");
    assert_fails(qt_check_writable("", true, &test_error), QT_ERR_IO, "name is empty");
    assert_fails(qt_check_writable(test_format("%0*d", 300, 0), true, &test_error), QT_ERR_IO, "too long");
    assert_int_equal(count_folder_entries("."), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(maps_regular_files_only),
        TEST(evicted_pages_come_back),
        TEST(appends_and_patches_match_a_copy_in_memory),
        TEST(nothing_is_overwritten_unasked),
        TEST(a_replaced_file_stays_private),
        TEST(a_full_disk_harms_nothing_and_leaves_nothing),
        TEST(a_bad_target_is_found_before_the_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
