#include "tests/faults/sweep.h"

#include "base/path.h"
#include "base/random.h"
#include "base/reporter.h"
#include "convert/formats.h"
#include "tests/faults/injector/fault.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { KILLED_STATUS = 128 + SIGKILL };

static bool form_is(const char *name) {
    const char *form = getenv("QTOOL_SWEEP");
    return form && strcmp(form, name) == 0;
}

bool sweep_is_quick(void) {
    return !form_is("full") && !form_is("stacks");
}

test_process *start_job(const swept_job *job, const char *fault) {
    const char **variables = test_alloc(2, sizeof *variables);
    run_options options = {.environment = variables};
    if (fault) {
        options.program = test_format("%s_faulty", qtool_program());
        variables[0] = test_format("QTOOL_FAULT=%s", fault);
    }
    return start_line(options, test_format("%s --threads 1 --device cpu", job->command));
}

static sweep prepare(const swept_job *job) {
    sweep s = {.job = job};
    restore_snapshot(OUTPUT_FOLDER, &s.earlier);
    assert_ok(qt_make_folders(OUTPUT_FOLDER, &test_error));
    if (job->earlier)
        assert_exit(QTOOL_LINE("%s --threads 1 --device cpu", job->earlier), 0);
    s.earlier = take_snapshot(OUTPUT_FOLDER);
    double start = qt_seconds();
    run_result result = finish_process(start_job(job, NULL));
    s.seconds = qt_seconds() - start;
    assert_exit(result, 0);
    s.final = take_snapshot(OUTPUT_FOLDER);
    assert_false(snapshots_are_equal(&s.earlier, &s.final));
    return s;
}

void print_counts(const char *title, const sweep *s) {
    printf("%s, %s: %d runs, %d stopped, %d with a problem\n", title, s->job->name, s->runs, s->stopped,
           s->problems);
    fflush(stdout);
}

qt_arena begin_run(void) {
    qt_arena outer = test_arena;
    test_arena = (qt_arena){0};
    return outer;
}

void end_run(qt_arena outer) {
    qt_arena_release(&test_arena);
    test_arena = outer;
}

void sweep_jobs(const char *title, void (*sweep_one)(sweep *)) {
    const char *only = getenv("QTOOL_SWEEP_JOB");
    int stopped = 0;
    int problems = 0;
    for (const swept_job *job = write_swept_jobs(); job->name; job++) {
        if (only && *only && strcmp(only, job->name) != 0)
            continue;
        sweep s = prepare(job);
        sweep_one(&s);
        print_counts(title, &s);
        stopped += s.stopped;
        problems += s.problems;
    }
    assert_int_equal(problems, 0);
    assert_true(stopped > 0);
}

void record_run(sweep *s, const char *fault, run_result result, const char *problem) {
    s->runs++;
    s->stopped += result.status != 0;
    s->problems += problem != NULL;
    if (problem)
        printf("%s with %s: %s; exit status %d after:\n%s\n", s->job->name, fault, problem, result.status,
               result.err);
}

typedef QT_VECTOR(uint32_t) step_list;

static step_list choose_steps(const sweep *s, const char *kind, size_t sample) {
    restore_snapshot(OUTPUT_FOLDER, &s->earlier);
    run_result census = finish_process(start_job(s->job, test_format("%s:0", kind)));
    assert_exit(census, 0);
    const char *count_line = strstr(census.err, COUNT_LINE);
    assert_non_null(count_line);
    uint32_t count = strtoul(count_line + strlen(COUNT_LINE), NULL, 10);
    step_list steps = {0};
    if (form_is("full") || count <= sample) {
        for (uint32_t step = 1; step <= count; step++)
            assert_ok(QT_PUSH(&test_arena, &steps, step, &test_error));
        return steps;
    }
    for (char *at = strstr(census.err, NEW_STACK_LINE); at; at = strstr(at, NEW_STACK_LINE)) {
        uint32_t step = strtoul(at + strlen(NEW_STACK_LINE), &at, 10);
        assert_ok(QT_PUSH(&test_arena, &steps, step, &test_error));
    }
    if (sweep_is_quick() && steps.count > sample) {
        qt_random_shuffle(&(qt_random){.key = qt_random_key_named(1, s->job->name)}, steps.items,
                          steps.count);
        steps.count = sample;
    }
    return steps;
}

void sweep_steps(sweep *s, const char *kind, const char *ending, size_t sample, judge *judge_run) {
    step_list steps = choose_steps(s, kind, sample);
    for (size_t i = 0; i < steps.count; i++) {
        qt_arena outer = begin_run();
        const char *fault = test_format("%s:%u%s", kind, steps.items[i], ending);
        restore_snapshot(OUTPUT_FOLDER, &s->earlier);
        run_result result = finish_process(start_job(s->job, fault));
        record_run(s, fault, result, judge_run(s, result));
        end_run(outer);
    }
}

static qt_status read_whole(const char *path, qt_error *err) {
    QT_AUTO(qt_state_dict) dict = {0};
    QT_TRY(qt_open_checkpoint(&dict, path, NULL, err));
    for (size_t i = 0; i < dict.tensors.count; i++) {
        QT_AUTO(qt_bytes) values = {0};
        QT_TRY(qt_tensor_open_values(dict.tensors.items[i], &values, err));
    }
    for (size_t i = 0; i < dict.attachments.count; i++) {
        QT_AUTO(qt_bytes) bytes = {0};
        QT_TRY(qt_attachment_open(dict.attachments.items[i], &bytes, err));
    }
    return QT_OK;
}

static snapshot without_hidden_files(snapshot files) {
    size_t kept = 0;
    for (size_t i = 0; i < files.count; i++)
        if (!strstr(files.items[i].path, "/.qtool-"))
            files.items[kept++] = files.items[i];
    files.count = kept;
    return files;
}

// A folder's files must all be of one run; a file of its own may be of either.
static const char *judge_files(const sweep *s, bool *is_halfway) {
    const swept_job *job = s->job;
    if (job->model_folder && qt_path_exists(job->model_folder) &&
        read_whole(job->model_folder, &test_error) != QT_OK)
        return test_error.message;
    snapshot now = without_hidden_files(take_snapshot(OUTPUT_FOLDER));
    *is_halfway = !snapshots_are_equal(&now, &s->earlier) && !snapshots_are_equal(&now, &s->final) &&
                  (now.count || job->earlier);
    if (!*is_halfway)
        return NULL;
    if (job->model_folder)
        return "the folder is neither the earlier nor the new one";
    for (size_t i = 0; i < s->earlier.count; i++) {
        const char *path = s->earlier.items[i].path;
        if (snapshot_find(&s->final, path) && !snapshot_find(&now, path) && job->earlier)
            return test_format("%s is gone", path);
    }
    for (size_t i = 0; i < now.count; i++) {
        const saved_file *file = &now.items[i];
        if (snapshot_holds(&s->earlier, file) || snapshot_holds(&s->final, file))
            continue;
        if (!job->saves_as_it_goes)
            return test_format("%s is neither the earlier nor the new one", file->path);
        if (read_whole(file->path, &test_error) != QT_OK)
            return test_error.message;
    }
    return NULL;
}

static const char *judge_rerun(const sweep *s) {
    run_result again = finish_process(start_job(s->job, NULL));
    if (again.status != 0)
        return test_format("the same command then failed: %s", again.err);
    snapshot now = take_snapshot(OUTPUT_FOLDER);
    if (snapshot_find(&now, "/.qtool-"))
        return test_format("the same command then left %s", snapshot_find(&now, "/.qtool-"));
    return snapshots_are_equal(&now, &s->final) ? NULL : "the same command then gave another result";
}

static const char *judge_message(const char *text, const char *cause) {
    const char *message = strstr(text, "qtool: error: ");
    if (!message)
        return "there is no message";
    if (strchr(message, '\n')[1])
        return "the message is not the last line";
    return strstr(message, cause) ? NULL : "the message names another cause";
}

const char *judge_failure(const sweep *s, run_result result, const char *cause) {
    snapshot now = take_snapshot(OUTPUT_FOLDER);
    if (result.status == 0)
        return snapshots_are_equal(&now, &s->final) ? NULL : "it succeeded with another result";
    if (result.status != 1)
        return result.status == LEAK_STATUS ? "it leaked" : "it crashed, or blamed its user";
    const char *left = snapshot_find(&now, ".tmp");
    if (left || snapshot_find(&now, "-lock"))
        return test_format("it left %s", left ? left : "its lock");
    bool is_halfway = false;
    const char *problem = judge_message(result.err, cause);
    problem = problem ? problem : judge_files(s, &is_halfway);
    return problem || !is_halfway ? problem : judge_rerun(s);
}

const char *judge_kill(const sweep *s, run_result result) {
    if (result.status != 0 && result.status != KILLED_STATUS)
        return "it failed by itself";
    const char *problem = judge_files(s, &(bool){false});
    return problem ? problem : judge_rerun(s);
}
