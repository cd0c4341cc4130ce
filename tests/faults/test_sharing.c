// Runs that meet in one folder. One of them is held still between two of its steps on disk.
#include "tests/faults/sweep.h"

#include "base/file.h"
#include "base/path.h"
#include "tests/faults/injector/fault.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { AFTER_LOCKING = 4, WITHIN_A_SAVE = 4 };

static const swept_job *job_named(const swept_job *job, const char *name) {
    while (strcmp(job->name, name) != 0)
        job++;
    return job;
}

static test_process *start_paused(const swept_job *job, int step) {
    test_process *process = start_job(job, test_format("pause:%d", step));
    await_output(process, PAUSE_LINE);
    // It announces its stop, so a SIGCONT could otherwise come first.
    siginfo_t stop;
    assert_int_equal(waitid(P_ALL, 0, &stop, WSTOPPED), 0);
    return process;
}

static run_result finish_after(test_process *process, int signal_number) {
    send_signal(process, signal_number);
    return finish_process(process);
}

static void two_runs_cannot_share_a_save_folder(void **state) {
    (void)state;
    const swept_job *jobs = write_swept_jobs();
    const swept_job *users[] = {job_named(jobs, "train"), job_named(jobs, "train-quantized")};
    for (size_t first = 0; first < QT_COUNT(users); first++) {
        restore_snapshot(OUTPUT_FOLDER, &(snapshot){0});
        test_process *holder = start_paused(users[first], AFTER_LOCKING);
        snapshot before = take_snapshot(OUTPUT_FOLDER);
        for (size_t second = 0; second < QT_COUNT(users); second++) {
            run_result refused = QTOOL_LINE("%s --force", users[second]->command);
            assert_exit(refused, 1);
            assert_contains(refused.err, "out: is in use by another run (process ", "another --save-dir");
        }
        assert_exit(QTOOL_LINE("%s --no-save --threads 1", users[0]->command), 0);
        snapshot after = take_snapshot(OUTPUT_FOLDER);
        assert_true(snapshots_are_equal(&before, &after));
        assert_exit(finish_after(holder, SIGCONT), 0);
        assert_false(qt_path_exists(OUTPUT_FOLDER "/.qtool-lock"));
    }
}

static void the_lock_dies_with_its_run(void **state) {
    (void)state;
    const swept_job *train = job_named(write_swept_jobs(), "train");
    assert_exit(finish_after(start_paused(train, AFTER_LOCKING), SIGKILL), 128 + SIGKILL);
    assert_true(qt_path_exists(OUTPUT_FOLDER "/.qtool-lock"));
    assert_exit(finish_process(start_job(train, NULL)), 0);
    assert_false(qt_path_exists(OUTPUT_FOLDER "/.qtool-lock"));
}

static void a_live_run_keeps_its_temporary_files(void **state) {
    (void)state;
    const swept_job *jobs = write_swept_jobs();
    static const char *const writers[] = {"convert", "convert-new-folder"};
    for (size_t i = 0; i < QT_COUNT(writers); i++) {
        assert_ok(qt_make_folders(OUTPUT_FOLDER, &test_error));
        test_process *writer = start_paused(job_named(jobs, writers[i]), WITHIN_A_SAVE);
        assert_ok(qt_write_file(OUTPUT_FOLDER "/other.bin", "", 0, true, &test_error));
        snapshot files = take_snapshot(OUTPUT_FOLDER);
        assert_non_null(snapshot_find(&files, ".tmp"));
        assert_exit(finish_after(writer, SIGCONT), 0);
    }
}

static void only_abandoned_temporary_files_are_removed(void **state) {
    (void)state;
    static const char *const kept[] = {".qtool-0badcafe-1-0.tmp", ".qtool-notes.tmp", "qtool-1-0.tmp"};
    static const char *const old[] = {".qtool-0badcafe-2-0.tmp", ".qtool-3-0.tmp"};
    const struct timespec long_ago[] = {{.tv_sec = 1}, {.tv_sec = 1}};
    for (size_t i = 0; i < QT_COUNT(kept); i++)
        write_text(kept[i], "of another machine's live run, or of the user");
    for (size_t i = 1; i < QT_COUNT(kept); i++)
        assert_int_equal(utimensat(AT_FDCWD, kept[i], long_ago, 0), 0);
    for (size_t i = 0; i < QT_COUNT(old); i++)
        assert_int_equal(utimensat(AT_FDCWD, write_text(old[i], ""), long_ago, 0), 0);
    write_text("mine/precious", "");
    assert_int_equal(symlink("mine", ".qtool-4-0.tmp"), 0);
    assert_int_equal(utimensat(AT_FDCWD, ".qtool-4-0.tmp", long_ago, AT_SYMLINK_NOFOLLOW), 0);

    assert_ok(qt_write_file("new.bin", "", 0, false, &test_error));
    for (size_t i = 0; i < QT_COUNT(kept); i++)
        assert_true(qt_path_exists(kept[i]));
    for (size_t i = 0; i < QT_COUNT(old); i++)
        assert_false(qt_path_exists(old[i]));
    assert_true(qt_path_exists("mine/precious"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(two_runs_cannot_share_a_save_folder),
        TEST(the_lock_dies_with_its_run),
        TEST(a_live_run_keeps_its_temporary_files),
        TEST(only_abandoned_temporary_files_are_removed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
