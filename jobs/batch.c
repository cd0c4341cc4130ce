#include "jobs/batch.h"

#include "base/inputs.h"
#include "base/numbers.h"
#include "base/temporary.h"
#include "base/threads.h"
#include "jobs/batch/parts.h"
#include "jobs/results.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct said {
    qt_level level;
    const char *text;
} said;

// One input, from its start until the front has heard of it.
typedef struct attempt {
    struct batch *batch;
    qt_batch_event event;
    bool has_run;
    qt_reporter reporter;
    qt_arena arena;
    QT_VECTOR(said) held; // messages that wait for the caller's thread
    bool has_lost_message;
} attempt;

typedef struct batch {
    qt_request *request;
    const qt_batch_verb *verb;
    qt_tree_plan *plan;
    attempt **attempts; // for each item; NULL where memory ran out
    int workers, threads;
    bool dry_run, shows_own_progress;
    uint64_t options_hash;
    qt_names option_files;
    pthread_mutex_t message_lock;
    atomic_bool is_halted, is_interrupted; // the first lets running tasks end
    // For the caller's thread alone.
    qt_batch_summary *summary;
    size_t delivered;
    qt_status status;
    qt_error *err;
} batch;

// ---- What a task says

static bool names_its_file(const qt_batch_task *task, const char *text) {
    return task->count == 1 || qt_starts_with(text, task->input) ||
           (task->output && qt_starts_with(text, task->output));
}

static void hear_message(void *user, qt_level level, const char *text) {
    attempt *a = user;
    const qt_batch_task *task = &a->event.task;
    pthread_mutex_lock(&a->batch->message_lock);
    const char *kept = names_its_file(task, text) ? qt_arena_string(&a->arena, text)
                                                  : qt_arena_format(&a->arena, "%s: %s", task->input, text);
    qt_error ignored;
    a->has_lost_message |=
        !kept ||
        (level >= QT_LEVEL_NOTICE && QT_PUSH(&a->arena, &a->event.notices, kept, &ignored) != QT_OK) ||
        (task->has_company && QT_PUSH(&a->arena, &a->held, ((said){level, kept}), &ignored) != QT_OK);
    pthread_mutex_unlock(&a->batch->message_lock);
    if (!task->has_company)
        qt_report(a->batch->request->reporter, level, "%s", kept ? kept : text);
}

static void hear_progress(void *user, const char *task, int64_t done, int64_t total, const char *unit) {
    const batch *b = ((const attempt *)user)->batch;
    if (b->shows_own_progress)
        qt_report_progress(b->request->reporter, task, done, total, unit);
}

static bool must_stop(void *user) {
    const batch *b = ((const attempt *)user)->batch;
    return b->is_interrupted || (b->workers == 1 && qt_stop_requested(b->request->reporter));
}

// ---- Running one

// An output is replaced without --force only if it is known to have been made of this input.
static qt_status judge_existing(const batch *b, qt_batch_event *event, const qt_batch_record *made,
                                qt_error *err) {
    static const char *const reasons[] = {[QT_OUTPUT_IS_CURRENT] = "up to date",
                                          [QT_OUTPUT_OF_EARLIER_INPUT] = "input changed",
                                          [QT_OUTPUT_OF_OTHER_OPTIONS] = "options changed",
                                          [QT_OUTPUT_OF_ANOTHER_INPUT] = "forced",
                                          [QT_OUTPUT_IS_UNKNOWN] = "forced"};
    const qt_batch_task *task = &event->task;
    bool skips = b->request->batch.skip_existing;
    qt_output_standing standing = QT_OUTPUT_IS_UNKNOWN;
    if (skips)
        QT_TRY(qt_judge_output(made, task->output, &standing, err));
    if (standing == QT_OUTPUT_IS_CURRENT)
        event->outcome = QT_BATCH_SKIPPED;
    event->reason = reasons[standing];
    if (standing < QT_OUTPUT_OF_ANOTHER_INPUT || b->request->common.force)
        return QT_OK;
    if (!skips)
        return QT_FAIL(err, QT_ERR_IO, "%s: already exists; pass --skip-existing or --force", task->output);
    if (standing == QT_OUTPUT_OF_ANOTHER_INPUT)
        return QT_FAIL(err, QT_ERR_IO,
                       "%s: was made from another input than %s; give --root, so that their paths tell them "
                       "apart, or replace it with --force",
                       task->output, task->input);
    return QT_FAIL(
        err, QT_ERR_IO,
        "%s: already exists, and is not as a batch left it, so it may not be made from %s; --force "
        "replaces it",
        task->output, task->input);
}

static qt_status run_verb(attempt *a, qt_error *err) {
    const batch *b = a->batch;
    qt_batch_task *task = &a->event.task;
    task->result = qt_arena_alloc(&a->arena, 1, b->verb->result_size);
    if (!task->result)
        return QT_FAIL_MEMORY(err);
    a->has_run = true;
    QT_TRY(b->verb->run(b->request, task, err));
    return a->has_lost_message ? QT_FAIL_MEMORY(err) : QT_OK;
}

// The options' files were read before the task began, and still bound who may read its output.
static qt_status enter_inputs(const batch *b, const qt_batch_item *item, qt_error *err) {
    const char *folders[] = {item->named, b->request->batch.root};
    for (size_t i = 0; i < QT_COUNT(folders); i++)
        if (folders[i])
            QT_TRY(qt_inputs_add_folders(folders[i], item->input, err));
    if (qt_path_is_folder(item->input))
        QT_TRY(qt_inputs_add_path(item->input, err));
    for (size_t i = 0; i < b->option_files.count; i++)
        if (!qt_path_is_folder(b->option_files.items[i]))
            QT_TRY(qt_inputs_add_path(b->option_files.items[i], err));
    return QT_OK;
}

static qt_status make_output(attempt *a, const qt_batch_item *item, qt_error *err) {
    const batch *b = a->batch;
    qt_batch_event *event = &a->event;
    QT_TRY(enter_inputs(b, item, err));
    qt_batch_record made;
    QT_TRY(qt_batch_record_begin(&made, item, b->request->batch.out_folder, b->options_hash, err));
    bool exists = qt_path_exists(item->output);
    event->reason = "new";
    if (exists)
        QT_TRY(judge_existing(b, event, &made, err));
    if (event->outcome == QT_BATCH_SKIPPED)
        return QT_OK;
    event->task.overwrite |= exists;
    QT_TRY(run_verb(a, err));
    return b->dry_run ? QT_OK : qt_batch_record_store(made, item->output, err);
}

// Each item is a job of its own, so that one private input does not make the others' outputs private.
static qt_status run_as_job(attempt *a, const qt_batch_item *item, qt_error *err) {
    if (item->failure)
        return QT_FAIL(err, item->failure_kind, "%s", item->failure);
    QT_AUTO(qt_inputs) inputs = {0};
    qt_inputs_begin(&inputs);
    inputs.writes_into_tidy_folder = true;
    return qt_inputs_conclude(item->output ? make_output(a, item, err) : run_verb(a, err), err);
}

static attempt attempt_for(batch *b, size_t index) {
    const qt_batch_item *item = &b->plan->items.items[index];
    qt_batch_task task = {item->input,
                          item->output,
                          index,
                          b->plan->items.count,
                          item->was_found,
                          .overwrite = b->request->common.force,
                          .dry_run = b->dry_run,
                          .has_company = b->workers > 1,
                          .threads = b->threads};
    return (attempt){b, .event = {b->verb, .task = task}};
}

static void run_item(void *user, size_t index) {
    batch *b = user;
    const qt_batch_item *item = &b->plan->items.items[index];
    attempt *a = b->attempts[index] = malloc(sizeof *a);
    if (!a)
        return;
    *a = attempt_for(b, index);
    qt_batch_event *event = &a->event;
    a->reporter = (qt_reporter){a, hear_message, hear_progress, must_stop};
    event->task.reporter = &a->reporter;
    if (item->is_excluded || b->is_halted || b->is_interrupted) {
        event->outcome = item->is_excluded ? QT_BATCH_SKIPPED : QT_BATCH_NOT_TRIED;
        event->reason = item->is_excluded ? "excluded" : NULL;
        return;
    }
    qt_status status = run_as_job(a, item, &event->error);
    if (status == QT_OK)
        return;
    event->error.status = status;
    event->outcome = status == QT_ERR_INTERRUPTED ? QT_BATCH_NOT_TRIED : QT_BATCH_FAILED;
    event->reason = NULL;
    if (status == QT_ERR_INTERRUPTED)
        b->is_interrupted = true;
    if (b->request->batch.stop_on_error)
        b->is_halted = true;
}

// ---- Telling the front

static qt_status answer(batch *b, attempt *a, qt_error *err) {
    qt_request *request = b->request;
    qt_batch_event *event = &a->event;
    qt_batch_task *task = &event->task;
    bool has_failed = event->outcome == QT_BATCH_FAILED;
    for (size_t i = 0; i < a->held.count; i++)
        qt_report(request->reporter, a->held.items[i].level, "%s", a->held.items[i].text);
    if (a->has_run && b->verb->review)
        QT_TRY(b->verb->review(request, task, has_failed ? &event->error : NULL, err));
    b->summary->counts[event->outcome]++;
    if (event->outcome == QT_BATCH_DONE) {
        b->summary->input_bytes += task->input_bytes;
        b->summary->output_bytes += task->output_bytes;
    }
    if (has_failed) {
        if (!names_its_file(task, event->error.message))
            qt_error_locate(&event->error, "%s", task->input);
        // What could not be done is worse than what a check found.
        bool said_no = task->said_no && request->outcome != QT_SOME_FAILED;
        request->outcome = said_no ? QT_CHECK_SAID_NO : QT_SOME_FAILED;
        qt_tell_failure(request, &event->error);
    }
    return qt_answer(request, qt_batch_event_json, event, err);
}

static void deliver_item(void *user, size_t index) {
    batch *b = user;
    attempt starved = attempt_for(b, index);
    attempt *a = b->attempts[index] ? b->attempts[index] : &starved;
    if (a == &starved) {
        a->event.outcome = QT_BATCH_FAILED;
        qt_error_set(&a->event.error, QT_ERR_MEMORY, "out of memory");
    }
    if (b->status == QT_OK && !(b->is_interrupted && a->event.outcome == QT_BATCH_NOT_TRIED))
        b->status = answer(b, a, b->err);
    if (b->status != QT_OK)
        b->is_halted = true;
    if (a->has_run)
        b->verb->release(a->event.task.result);
    qt_arena_release(&a->arena);
    free(b->attempts[index]);
    if (!b->shows_own_progress)
        qt_report_progress(b->request->reporter, b->verb->doing, (int64_t)++b->delivered,
                           (int64_t)b->plan->items.count, "files");
}

static void poll_for_stop(void *user) {
    batch *b = user;
    if (qt_stop_requested(b->request->reporter))
        b->is_interrupted = true;
}

// ---- The whole

// Each write would otherwise list its folder, which takes long once that holds thousands of outputs.
static qt_status tidy_output_folders(const qt_tree_plan *plan, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_name_map tidied = {0};
    for (size_t i = 0; i < plan->items.count; i++) {
        const char *output = plan->items.items[i].output;
        const char *folder = output ? qt_path_folder(&scratch, output) : "";
        if (!folder)
            return QT_FAIL_MEMORY(err);
        if (output && qt_name_map_find(&tidied, folder, strlen(folder)) < 0) {
            qt_remove_abandoned_temporaries(folder);
            QT_TRY(qt_name_map_put(&tidied, &scratch, folder, strlen(folder), 0, err));
        }
    }
    return QT_OK;
}

static qt_status check_folders(const qt_tree_options *options, qt_error *err) {
    const char *out = options->out_folder;
    if (out && (!*out || (qt_path_exists(out) && !qt_path_is_folder(out))))
        return QT_FAIL(err, QT_ERR_IO, "--out-dir: '%s' is not a folder; name one to write into", out);
    if (options->root && !qt_path_is_folder(options->root))
        return QT_FAIL(err, QT_ERR_IO, "--root: '%s' is not a folder; name the one that holds the inputs",
                       options->root);
    return QT_OK;
}

static qt_status plan_outputs(batch *b, const qt_batch_call *given, qt_error *err) {
    QT_TRY(qt_name_batch_outputs(b->plan, &b->request->batch, given->to, err));
    QT_TRY(qt_hash_neighbours(b->plan, b->request->batch.out_folder, err));
    QT_TRY(qt_hash_batch_options(b->request, given, &b->options_hash, &b->option_files, err));
    return b->dry_run ? QT_OK : tidy_output_folders(b->plan, err);
}

qt_status qt_run_batch(qt_request *request, const qt_batch_call *given, qt_batch_summary *summary,
                       qt_error *err) {
    double started = qt_seconds();
    const qt_tree_options *options = &request->batch;
    QT_TRY(check_folders(options, err));
    QT_AUTO(qt_tree_plan) plan = {0};
    QT_TRY(qt_find_batch_inputs(&plan, request, given->verb, err));
    size_t count = plan.items.count;
    batch b = {request,   given->verb, &plan, .message_lock = PTHREAD_MUTEX_INITIALIZER, .summary = summary,
               .err = err};
    b.dry_run = qt_is_asked_for(&request->options, "dry-run");
    b.workers = (int)qt_min(qt_max(options->jobs, 1), (int64_t)count);
    b.threads = (int)qt_max(qt_thread_count(request->common.threads) / b.workers, 1);
    b.shows_own_progress = b.workers == 1 && (count == 1 || b.verb->is_slow);
    *summary = (qt_batch_summary){b.verb, .dry_run = b.dry_run};
    if (options->out_folder)
        QT_TRY(plan_outputs(&b, given, err));
    QT_TRY(QT_NEW(&plan.arena, b.attempts, count, err));
    qt_work work = {count, b.workers, !options->out_folder, &b, run_item, deliver_item, poll_for_stop};
    QT_TRY(qt_share_work(&work, err));
    summary->seconds = qt_seconds() - started;
    if (b.status != QT_OK || !b.is_interrupted)
        return b.status;
    return QT_FAIL(err, QT_ERR_INTERRUPTED, "interrupted%s",
                   options->out_folder ? "; the same command with --skip-existing goes on from here" : "");
}
