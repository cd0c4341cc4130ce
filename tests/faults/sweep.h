// Runs each job again and again with one fault, and judges what it leaves. QTOOL_SWEEP chooses how many
// faults: a sample by default, "stacks" for the first with each call stack, or "full". QTOOL_SWEEP_JOB names
// one job.
#pragma once

#include "tests/faults/jobs.h"
#include "tests/faults/snapshot.h"

typedef struct sweep {
    const swept_job *job;
    snapshot earlier, final; // OUTPUT_FOLDER before and after a run without faults
    double seconds;          // that run's
    int runs, stopped, problems;
} sweep;

// Sweeps each job, prints the counts, and fails if any run had a problem or none was stopped by its fault.
void sweep_jobs(const char *title, void (*sweep_one)(sweep *));
bool sweep_is_quick(void);

// The job, in qtool_faulty with that QTOOL_FAULT, or in qtool itself if `fault` is NULL.
test_process *start_job(const swept_job *job, const char *fault);

// What is wrong after a run with a fault; or NULL.
typedef const char *judge(const sweep *, run_result);
// Puts a fault of `kind` at each step, or at `sample` of them in the quick form. `ending` is "" or "+".
void sweep_steps(sweep *, const char *kind, const char *ending, size_t sample, judge *);
// Counts a run, and prints its problem if it has one.
void record_run(sweep *, const char *fault, run_result result, const char *problem);
void print_counts(const char *title, const sweep *);
// Between the two, test_arena is a fresh one, or what thousands of runs leave in it would fill the memory.
qt_arena begin_run(void);
void end_run(qt_arena outer);

// The run either gave the usual result, or ended with one message that holds `cause` and did no harm.
const char *judge_failure(const sweep *, run_result result, const char *cause);
// All files open, and the same command then gives the usual result with nothing left over.
const char *judge_kill(const sweep *, run_result result);
