#include "jobs/pytorch/worker.h"

#include "base/inputs.h"
#include "base/path.h"
#include "base/threads.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EVENT "qtool-event "
#define INSTALL                                                                                       \
    "; install qtool's Python module with torch and transformers, or name a Python that has them in " \
    "QTOOL_PYTHON"

enum { POLL_MS = 100, MOST_LINE_BYTES = 1 << 16 };

// Python would import from the working folder, which may be that of a downloaded model.
static const char START[] = "import sys\n"
                            "sys.path[:] = filter(None, [*sys.path, sys.argv[1]])\n"
                            "try:\n"
                            "    from qtool._worker import main\n"
                            "except ImportError as error:\n"
                            "    import json\n"
                            "    print('" EVENT "' + json.dumps({'absent': str(error)}))\n"
                            "else:\n"
                            "    main(sys.argv[2:])\n";

static struct python { char interpreter[PATH_MAX], folder[PATH_MAX]; } chosen = {.interpreter = "python3"};
static pthread_mutex_t choosing = PTHREAD_MUTEX_INITIALIZER;

qt_status qt_choose_python(const char *interpreter, const char *folder, qt_error *err) {
    if (strlen(interpreter) >= PATH_MAX || (folder && strlen(folder) >= PATH_MAX))
        return QT_FAIL(err, QT_ERR_USAGE, "the path of Python or of its module is over %d bytes", PATH_MAX);
    pthread_mutex_lock(&choosing);
    snprintf(chosen.interpreter, PATH_MAX, "%s", interpreter);
    snprintf(chosen.folder, PATH_MAX, "%s", folder ? folder : "");
    pthread_mutex_unlock(&choosing);
    return QT_OK;
}

bool qt_is_for_transformers(const qt_state_dict *dict) {
    return qt_state_dict_attachment(dict, QT_FOLDER_PREFIX "config.json") != NULL;
}

typedef struct worker {
    const qt_pytorch_request *request;
    qt_arena arena;
    qt_names arguments;
    pid_t process; // 0 unless it runs
    int output;    // of both its streams; -1 unless it is open
    qt_buffer line;
    char last_words[300]; // its last line that was no event
    json_t *ending;       // the event with its result or its failure
} worker;

static void worker_release(worker *w) {
    if (w->process) {
        kill(w->process, SIGKILL);
        while (waitpid(w->process, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    if (w->output >= 0)
        close(w->output);
    json_decref(w->ending);
    qt_buffer_release(&w->line);
    qt_arena_release(&w->arena);
}

// A NULL `name` gives the value alone, and a NULL `value` nothing.
static qt_status add_argument(worker *w, const char *name, const char *value, qt_error *err) {
    if (!value)
        return QT_OK;
    QT_AUTO(qt_buffer) text = {0};
    qt_buffer_format(&text, "%s%s%s", name ? name : "", name ? "=" : "", value);
    QT_TRY(qt_buffer_check(&text, err));
    const char *copy = qt_arena_string(&w->arena, qt_buffer_text(&text));
    return copy ? QT_PUSH(&w->arena, &w->arguments, copy, err) : QT_FAIL_MEMORY(err);
}

static qt_status add_number(worker *w, const char *name, uint64_t value, qt_error *err) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, value);
    return add_argument(w, name, digits, err);
}

static qt_status list_arguments(worker *w, qt_error *err) {
    const qt_pytorch_request *request = w->request;
    pthread_mutex_lock(&choosing);
    struct python python = chosen;
    pthread_mutex_unlock(&choosing);
    const char *named = getenv("QTOOL_PYTHON");
    const char *const texts[][2] = {
        {NULL, named && *named ? named : python.interpreter},
        {NULL, "-c"},
        {NULL, START},
        {NULL, python.folder},
        {"model", request->model},
        {"data", request->data},
        {"judge", request->judge},
        {"statistics", request->statistics},
        {"quantized", request->quantized},
        {"select", request->task->select},
        {"text", request->task->text_columns[0]},
        {"text_pair", request->task->text_columns[1]},
    };
    for (size_t i = 0; i < QT_COUNT(texts); i++)
        QT_TRY(add_argument(w, texts[i][0], texts[i][1], err));
    QT_TRY(add_number(w, "tokens", (uint64_t)request->tokens, err));
    QT_TRY(add_number(w, "context", (uint64_t)request->task->tokens_per_sample, err));
    QT_TRY(add_number(w, "threads", (uint64_t)qt_thread_count(request->threads), err));
    QT_TRY(add_number(w, "seed", request->seed, err));
    return QT_PUSH(&w->arena, &w->arguments, NULL, err);
}

// Yields 0 or an errno.
static int spawn(worker *w, int to_us) {
    posix_spawn_file_actions_t files;
    int fault = posix_spawn_file_actions_init(&files);
    if (fault)
        return fault;
    fault = posix_spawn_file_actions_adddup2(&files, to_us, STDOUT_FILENO);
    if (!fault)
        fault = posix_spawn_file_actions_adddup2(&files, to_us, STDERR_FILENO);
    if (!fault)
        fault = posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    pid_t process = 0;
    if (!fault)
        fault = posix_spawnp(&process, w->arguments.items[0], &files, NULL, (char *const *)w->arguments.items,
                             environ);
    posix_spawn_file_actions_destroy(&files);
    w->process = fault ? 0 : process;
    return fault;
}

static qt_status start(worker *w, bool *is_absent, qt_error *err) {
    const char *python = w->arguments.items[0];
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return QT_FAIL_ERRNO(err, python, "start");
    w->output = ends[0];
    int fault = spawn(w, ends[1]);
    close(ends[1]);
    *is_absent = fault == ENOENT;
    if (*is_absent)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "there is no %s" INSTALL, python);
    errno = fault;
    return fault ? QT_FAIL_ERRNO(err, python, "start") : QT_OK;
}

static qt_status take_line(worker *w, qt_error *err) {
    const qt_reporter *reporter = w->request->reporter;
    QT_TRY(qt_buffer_check(&w->line, err));
    const char *line = qt_buffer_text(&w->line);
    json_auto_t *event = NULL;
    if (qt_starts_with(line, EVENT))
        QT_TRY(qt_json_load(line + strlen(EVENT), w->line.size - strlen(EVENT), 0, &event, NULL, err));
    const char *text = NULL;
    const char *unit = NULL;
    json_int_t done = 0;
    json_int_t total = 0;
    if (!event && *line) {
        snprintf(w->last_words, sizeof w->last_words, "%s", line);
        qt_report(reporter, QT_LEVEL_DETAIL, "python: %s", line);
    } else if (event && json_unpack(event, "{s:[sIIs]}", "progress", &text, &done, &total, &unit) == 0) {
        qt_report_progress(reporter, text, done, total, unit);
    } else if (qt_json_get_string(event, "notice")) {
        qt_report(reporter, QT_LEVEL_NOTICE, "%s", qt_json_get_string(event, "notice"));
    } else if (event && !w->ending) {
        w->ending = json_incref(event);
    }
    qt_buffer_truncate(&w->line, 0);
    return QT_OK;
}

// Until it closes its output.
static qt_status follow(worker *w, qt_error *err) {
    while (true) {
        int ready = poll(&(struct pollfd){.fd = w->output, .events = POLLIN}, 1, POLL_MS);
        QT_TRY(qt_check_stop(w->request->reporter, err));
        if (ready <= 0)
            continue;
        char bytes[4096];
        ssize_t count = read(w->output, bytes, sizeof bytes);
        if (count == 0)
            return take_line(w, err);
        if (count < 0 && errno != EINTR)
            return QT_FAIL_ERRNO(err, w->arguments.items[0], "read");
        for (ssize_t i = 0; i < count; i++) {
            if (bytes[i] == '\n')
                QT_TRY(take_line(w, err));
            else if (w->line.size < MOST_LINE_BYTES)
                qt_buffer_append(&w->line, bytes + i, 1);
        }
    }
}

static qt_status conclude(worker *w, json_t **answer, bool *is_absent, qt_error *err) {
    const char *python = w->arguments.items[0];
    int how = 0;
    while (waitpid(w->process, &how, 0) < 0 && errno == EINTR)
        continue;
    w->process = 0;
    QT_TRY(qt_check_stop(w->request->reporter, err)); // Ctrl-C reaches it too
    *answer = json_incref(qt_json_get(w->ending, "result"));
    if (*answer)
        return QT_OK;
    const char *absent = qt_json_get_string(w->ending, "absent");
    const char *failure = qt_json_get_string(w->ending, "failure");
    int64_t status = 0;
    *is_absent = absent != NULL;
    if (absent)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "%s says \"%.300s\"" INSTALL, python, absent);
    if (failure && qt_json_get_integer(w->ending, "status", QT_ERR_USAGE, QT_ERR_NUMERIC, &status))
        return QT_FAIL(err, (qt_status)status, "%s", failure);
    if (WIFSIGNALED(how) && WTERMSIG(how) == SIGKILL)
        return QT_FAIL(
            err, QT_ERR_MEMORY,
            "%s: %s was killed, which most often means that memory ran out; PyTorch holds the whole "
            "model in float32, and its statistics",
            w->request->model, python);
    return QT_FAIL(err, QT_ERR_IO, "%s: %s ended without an answer%s%s; -v shows all that it printed",
                   w->request->model, python, *w->last_words ? ", after: " : "", w->last_words);
}

qt_status qt_run_in_pytorch(const qt_pytorch_request *request, json_t **answer, bool *is_absent,
                            qt_error *err) {
    *answer = NULL;
    *is_absent = false;
    const char *const read_there[] = {request->data, request->judge};
    for (size_t i = 0; i < QT_COUNT(read_there); i++)
        if (read_there[i] && qt_path_exists(read_there[i]))
            QT_TRY(qt_inputs_add_path(read_there[i], err));
    QT_AUTO(worker) w = {request, .output = -1};
    QT_TRY(list_arguments(&w, err));
    QT_TRY(start(&w, is_absent, err));
    QT_TRY(follow(&w, err));
    return conclude(&w, answer, is_absent, err);
}
