// Prints, as JSON, the time of one call of the C API on a loaded model.
// Usage: bench_calls MODEL LOAD_OPTIONS generate OPTIONS PROMPT...
//        bench_calls MODEL LOAD_OPTIONS predict OPTIONS < ROWS
#include <qtool.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MODEL = 1, LOAD_OPTIONS, VERB, OPTIONS, PROMPTS };

static const double least_seconds = 0.2; // as in peers/answering.py

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static qtool_status call(qtool_model *model, int argc, char **argv, const char *rows, qtool_report *report) {
    char *answers = NULL;
    qtool_status status = rows ? qtool_predict(model, rows, argv[OPTIONS], &answers, report)
                               : qtool_generate(model, (const char *const *)argv + PROMPTS,
                                                (size_t)(argc - PROMPTS), argv[OPTIONS], &answers, report);
    qtool_free(answers);
    return status;
}

// The mean of the calls after the first.
static qtool_status time_calls(qtool_model *model, int argc, char **argv, const char *rows,
                               qtool_report *report) {
    qtool_status status = call(model, argc, argv, rows, report);
    double start = now();
    int count = 0;
    for (; status == QTOOL_OK && now() - start < least_seconds; count++)
        status = call(model, argc, argv, rows, report);
    if (status == QTOOL_OK)
        printf("{\"value\": %.5g}\n", 1e3 * (now() - start) / count);
    return status;
}

int main(int argc, char **argv) {
    char *rows = NULL;
    size_t room = 0;
    if (argc < PROMPTS || (strcmp(argv[VERB], "predict") == 0 && getline(&rows, &room, stdin) < 0)) {
        fputs("usage: bench_calls MODEL LOAD_OPTIONS generate|predict OPTIONS [PROMPT...] [< ROWS]\n",
              stderr);
        free(rows);
        return 2;
    }
    qtool_report report = {0};
    qtool_model *model = NULL;
    qtool_status status = qtool_load_model(argv[MODEL], argv[LOAD_OPTIONS], &model, &report);
    if (status == QTOOL_OK)
        status = time_calls(model, argc, argv, rows, &report);
    if (status != QTOOL_OK)
        fprintf(stderr, "%s\n", report.message);
    qtool_close_model(model);
    free(rows);
    return status != QTOOL_OK;
}
