// A job is what a verb does, whichever front asks for it: one file in jobs/verbs/, and one row of qt_jobs.
// A front opens a request, sets its options from flags or from JSON, runs it, and is handed its results.
#pragma once

#include "jobs/options/options.h"
#include "kernels/ranks/communicator.h"

typedef struct qt_request qt_request;

typedef struct qt_job_example {
    const char *purpose, *command;
} qt_job_example;

enum { QT_MAX_JOB_EXAMPLES = 8, QT_MAX_GROUPS = 24, QT_ANY_NUMBER = INT32_MAX };

typedef struct qt_job {
    const char *name;
    const char *summary;     // one line, without a full stop
    const char *operands;    // as the usage line shows them: "CKPT DATA"
    const char *description; // optional; wrapped, and "\n" begins a new line
    size_t min_operands, max_operands;
    qt_job_example examples[QT_MAX_JOB_EXAMPLES];
    const qt_option_group *groups[QT_MAX_GROUPS];
    bool trains;           // so mpirun's ranks share it
    bool runs_codes;       // it takes --activation-bits
    size_t arguments_size; // of the struct that the groups fill; it starts zeroed
    // Optional. Sets the defaults, and says where the parts lie that shared groups fill.
    void (*prepare)(void *arguments, void *parts[QT_PARTS]);
    // Checks the options against each other, does the work, and gives each result to qt_answer.
    qt_status (*run)(qt_request *request, qt_error *err);
} qt_job;

extern const qt_job qt_job_train, qt_job_quantize, qt_job_inspect, qt_job_convert, qt_job_diff, qt_job_eval,
    qt_job_generate, qt_job_predict, qt_job_collect, qt_job_imatrix, qt_job_selftest;

// In the order of the help, then NULL.
extern const qt_job *const qt_jobs[];

// Makes the object that --json prints of one kind of result. NULL when memory runs out.
typedef json_t *qt_result_json(const qt_request *request, const void *result);

// What a job needs of whoever runs it. All but the first may be NULL.
typedef struct qt_front {
    // `to_json` also tells which kind of result it is.
    qt_status (*answer)(qt_request *request, qt_result_json *to_json, const void *result, qt_error *err);
    // The job may now have to wait, so what it has answered should reach the user.
    qt_status (*flush)(qt_error *err);
    // One input of many has failed, and the job goes on.
    void (*tell_failure)(const qt_request *request, const qt_error *failure);
    // The flags are final. `ranks` is --distributed-world-size, or 0.
    qt_status (*before_training)(qt_request *request, int ranks, qt_error *err);
} qt_front;

// The options of every job.
typedef struct qt_common_options {
    bool json, quiet, verbose, force, help;
    int threads; // 0 for every core, as in qt_thread_count
    enum { QT_DEVICE_AUTO, QT_DEVICE_CPU, QT_DEVICE_CUDA } device;
    enum { QT_ACTIVATIONS_8, QT_ACTIVATIONS_16, QT_ACTIVATIONS_32 } activation_bits;
    uint64_t seed;
} qt_common_options;

// The options of the jobs that take many inputs; see jobs/batch.h.
typedef struct qt_tree_options {
    const char *out_folder, *root;
    qt_names excludes;
    int jobs; // inputs at a time; 0 is 1
    bool skip_existing, keep_going, stop_on_error, dry_run;
} qt_tree_options;

// How a job has ended that yields QT_OK.
typedef enum qt_outcome { QT_DONE, QT_SOME_FAILED, QT_CHECK_SAID_NO } qt_outcome;

// One call of a job. The front fills in the first three fields.
struct qt_request {
    const qt_front *front;
    void *user;
    const qt_reporter *reporter;
    const qt_job *job;
    qt_arena arena;
    void *arguments; // the job's own struct
    void *parts[QT_PARTS];
    qt_common_options common;
    qt_tree_options batch;
    qt_options options;
    qt_names operands;
    qt_communicator ranks, *comm; // the second is NULL for one process
    bool output_is_piped;         // `-o -`: the job has been given a temporary file
    qt_outcome outcome;
    // Set by a job whose last result goes with the error that it is about to yield. JSON makes one record of
    // the two.
    const qt_error *failure;
};

// Binds the job's groups and the common one to their defaults.
qt_status qt_request_open(qt_request *request, const qt_job *job, qt_error *err);
void qt_request_release(qt_request *request);

// Both come between setting the options and `job->run`. The second turns `auto` into one of the others.
qt_status qt_request_take_operands(const qt_request *request, qt_error *err);
qt_status qt_request_choose_device(qt_request *request, qt_error *err);

// How the options ask a job to compute.
qt_compute qt_request_compute(const qt_request *request);

#define QT_STANDARD_OUTPUT "standard output"

// What a result calls the job's output. With `-o -`, that is not the temporary file which the job wrote.
static inline const char *qt_output_name(const qt_request *request, const char *path) {
    if (!request->output_is_piped || !path)
        return path;
    return request->common.json ? "-" : QT_STANDARD_OUTPUT;
}

static inline qt_status qt_answer(qt_request *request, qt_result_json *to_json, const void *result,
                                  qt_error *err) {
    return request->front->answer(request, to_json, result, err);
}

static inline void qt_tell_failure(const qt_request *request, const qt_error *failure) {
    if (request->front->tell_failure)
        request->front->tell_failure(request, failure);
}
