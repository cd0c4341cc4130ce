// A loaded model, which generates and predicts, and the workers that let several threads use it at once.
#include "api/call.h"
#include "base/stand_in.h"
#include "families/recurrent/settings.h"
#include "jobs/verbs/steps.h"
#include "model/codec.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// All that a call changes. Workers are kept, so that a later call finds their memory and tokenizer ready.
typedef struct qt_worker {
    qtool_model *owner;
    struct qt_worker *next;
    qt_backend backend;
    qt_model model; // borrows the owner's weights
    qt_tape tape;
    qt_task_options task;
    qt_arena arena;
} qt_worker;

struct qtool_model {
    qt_compute compute;
    qt_task_options task;
    qt_backend backend;
    qt_state_dict dict;
    qt_model model;
    qt_arena texts; // of `task`
    qt_worker *idle;
};

// A worker until the end of the scope: `QT_AUTO(qt_lease) lease = {0};`.
typedef struct qt_lease {
    qt_worker *worker;
} qt_lease;

static void dismiss(qt_worker *worker) {
    qt_arena_release(&worker->arena);
    qt_tape_release(&worker->tape);
    qt_backend_release(&worker->backend);
    free(worker);
}

void qtool_close_model(qtool_model *model) {
    if (!model)
        return;
    for (qt_worker *worker; (worker = model->idle);) {
        model->idle = worker->next;
        dismiss(worker);
    }
    qt_model_release(&model->model);
    qt_state_dict_release(&model->dict);
    qt_backend_release(&model->backend);
    qt_arena_release(&model->texts);
    free(model);
}

static void borrow_model(qt_worker *worker) {
    worker->model = worker->owner->model;
    worker->model.weights.backend = worker->tape.backend = &worker->backend;
}

static qt_status equip(qt_worker *worker, qtool_model *model, qt_error *err) {
    *worker = (qt_worker){model, .task = model->task};
    borrow_model(worker);
    QT_TRY(qt_backend_open_for(&worker->backend, &model->compute, err));
    return qt_model_open_tokenizer(&worker->model, &worker->arena, &worker->task.tokenizer, err);
}

// Guards every model's idle workers. A fork takes it too, or the child could find it locked for good.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void take_lock(void) {
    pthread_mutex_lock(&lock);
}

static void drop_lock(void) {
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(take_lock, drop_lock, drop_lock);
}

static qt_status lease_worker(qt_lease *lease, qtool_model *model, qt_error *err) {
    QT_REQUIRE(model);
    take_lock();
    lease->worker = model->idle;
    if (lease->worker)
        model->idle = lease->worker->next;
    drop_lock();
    if (lease->worker)
        return QT_OK;
    qt_worker *worker = malloc(sizeof *worker);
    if (!worker)
        return QT_FAIL_MEMORY(err);
    qt_status status = equip(worker, model, err);
    if (status == QT_OK)
        lease->worker = worker;
    else
        dismiss(worker);
    return status;
}

// A back end stays failed once it has failed, so that worker is not kept.
static void qt_lease_release(qt_lease *lease) {
    qt_worker *worker = lease->worker;
    qt_error ignored;
    *lease = (qt_lease){0};
    if (!worker)
        return;
    if (qt_backend_check(&worker->backend, &ignored) != QT_OK) {
        dismiss(worker);
        return;
    }
    take_lock();
    worker->next = worker->owner->idle;
    worker->owner->idle = worker;
    drop_lock();
}

static qt_status load_into(qt_call *call, qtool_model *m, const char *path, const char *text, qt_error *err) {
    qt_request *request = &call->request;
    QT_TRY(qt_call_read_options(call, QT_FUNCTION_LOAD_MODEL, text, err));
    m->compute = qt_request_compute(request);
    m->task = *(const qt_task_options *)request->parts[QT_PART_TASK];
    m->texts = request->arena;
    request->arena = (qt_arena){0};
    QT_TRY(qt_backend_open_for(&m->backend, &m->compute, err));
    qt_open_options opening = qt_task_opening(&m->task, &call->reporter);
    QT_TRY(qt_open_to_run(&m->dict, path, &opening, err));
    QT_TRY(qt_choose_head(&m->dict, m->task.head, err));
    QT_TRY(qt_model_bind(&m->model, &m->dict, &m->backend, err));
    // Parsing a tokenizer takes much memory for a moment, so the first worker does it before the weights are
    // there. If it fails, the first call tries again, and says why.
    QT_AUTO(qt_lease) first = {0};
    (void)lease_worker(&first, m, &(qt_error){0});
    QT_TRY(qt_weights_load_for_inference(&m->model.weights, err));
    if (first.worker)
        borrow_model(first.worker);
    // The workers have streams of their own, so the uploads must be over. A download waits for them.
    QT_AUTO(qt_arena) scratch = {0};
    float *last = NULL;
    QT_TRY(QT_NEW_ON(&m->backend, &scratch, last, 1, err));
    QT_RUN(&m->backend, download, &(float){0}, last, sizeof *last);
    return qt_backend_check(&m->backend, err);
}

static qt_status load(qt_call *call, const char *path, const char *options, qtool_model **model,
                      qt_error *err) {
    QT_REQUIRE(model);
    *model = NULL;
    QT_REQUIRE(path);
    qtool_model *made = malloc(sizeof *made);
    if (!made)
        return QT_FAIL_MEMORY(err);
    *made = (qtool_model){0};
    qt_status status = qt_inputs_conclude(load_into(call, made, path, options, err), err);
    if (status == QT_OK)
        *model = made;
    else
        qtool_close_model(made);
    return status;
}

qtool_status qtool_load_model(const char *path, const char *options, qtool_model **model,
                              qtool_report *report) {
    QT_PUBLIC_CALL(report, load(call, path, options, model, err));
}

static qt_status generate(qt_call *call, qtool_model *model, const char *const *prompts, size_t count,
                          const char *options, char **answers, qt_error *err) {
    QT_REQUIRE(answers);
    *answers = NULL;
    for (size_t i = 0; i < count; i++)
        QT_REQUIRE(prompts && prompts[i]);
    QT_AUTO(qt_lease) lease = {0};
    QT_TRY(lease_worker(&lease, model, err));
    QT_TRY(qt_call_read_options_over(call, QT_FUNCTION_GENERATE, &lease.worker->task, options, err));
    QT_TRY(qt_settle_generate(&call->request, err));
    qt_generate_options *job = call->request.arguments;
    job->checkpoint = model->dict.path;
    QT_TRY(qt_generate_with(&lease.worker->model, &lease.worker->tape, job, prompts, count, err));
    return qt_call_answer(json_incref(call->answers), answers, err);
}

qtool_status qtool_generate(qtool_model *model, const char *const *prompts, size_t count, const char *options,
                            char **answers, qtool_report *report) {
    QT_PUBLIC_CALL(report, generate(call, model, prompts, count, options, answers, err));
}

// `name` is what messages call the file. Without a `path` there are no rows, and only the options are
// checked.
static qt_status predict_from(qt_call *call, qtool_model *model, const char *path, const char *name,
                              const char *options, char **answers, qt_error *err) {
    QT_AUTO(qt_lease) lease = {0};
    QT_TRY(lease_worker(&lease, model, err));
    QT_TRY(qt_call_read_options_over(call, QT_FUNCTION_PREDICT, &lease.worker->task, options, err));
    qt_predict_options *job = qt_settle_predict(&call->request, model->dict.path, path);
    if (path) {
        qt_stand_in in_file = {.path = path, .name = name, .listener = job->reporter};
        job->reporter = qt_stand_in_reporter(&in_file);
        qt_status status = qt_predict_with(&lease.worker->model, &lease.worker->tape, job, err);
        QT_TRY(qt_stand_in_conclude(&in_file, status, err));
    }
    return qt_call_answer(json_incref(call->answers), answers, err);
}

static qt_status predict_file(qt_call *call, qtool_model *model, const char *path, const char *options,
                              char **answers, qt_error *err) {
    QT_REQUIRE(answers);
    *answers = NULL;
    QT_REQUIRE(path);
    return predict_from(call, model, path, path, options, answers, err);
}

qtool_status qtool_predict_file(qtool_model *model, const char *path, const char *options, char **answers,
                                qtool_report *report) {
    QT_PUBLIC_CALL(report, predict_file(call, model, path, options, answers, err));
}

#define ENDING ".json"

// The readers of tables take a file, so the rows pass through a private one.
typedef struct table_file {
    char path[4096];
    bool exists;
} table_file;

static void table_file_release(table_file *file) {
    if (file->exists)
        unlink(file->path);
}

static qt_status write_rows(table_file *file, qt_text rows, qt_error *err) {
    const char *folder = getenv("TMPDIR");
    snprintf(file->path, sizeof file->path, "%s/qtool-XXXXXX" ENDING, folder && *folder ? folder : P_tmpdir);
    int descriptor = mkstemps(file->path, sizeof ENDING - 1);
    file->exists = descriptor >= 0;
    bool written = file->exists && write(descriptor, rows.data, rows.size) == (ssize_t)rows.size;
    qt_status status = written ? QT_OK : QT_FAIL_ERRNO(err, file->path, "write");
    if (file->exists)
        close(descriptor);
    return status;
}

// An array that begins with an object is parsed only once, by the reader of tables.
static qt_status find_whether_empty(const char *rows, bool *is_empty, qt_error *err) {
    static const char space[] = " \t\r\n";
    const char *start = rows + strspn(rows, space);
    *is_empty = !(*start == '[' && start[1 + strspn(start + 1, space)] == '{');
    if (!*is_empty)
        return QT_OK;
    json_auto_t *table = NULL;
    QT_TRY_AT(qt_json_parse(rows, strlen(rows), &table, err), err, "the rows");
    if (json_is_array(table) && !json_array_size(table))
        return QT_OK;
    return QT_FAIL(err, QT_ERR_USAGE,
                   "the rows are not a JSON array of objects; write [{\"text\": \"...\"}]");
}

static qt_status predict(qt_call *call, qtool_model *model, const char *rows, const char *options,
                         char **answers, qt_error *err) {
    QT_REQUIRE(answers);
    *answers = NULL;
    QT_REQUIRE(rows);
    bool is_empty = false;
    QT_TRY(find_whether_empty(rows, &is_empty, err));
    QT_AUTO(table_file) file = {0};
    if (!is_empty)
        QT_TRY(write_rows(&file, qt_text_of(rows), err));
    return predict_from(call, model, is_empty ? NULL : file.path, "the rows", options, answers, err);
}

qtool_status qtool_predict(qtool_model *model, const char *rows, const char *options, char **answers,
                           qtool_report *report) {
    QT_PUBLIC_CALL(report, predict(call, model, rows, options, answers, err));
}
