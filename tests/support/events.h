// What a run prints with --json. All values are owned by test_arena.
#pragma once

#include "tests/support/run.h"

#include <jansson.h>

// The objects of a successful run, one a line.
json_t *json_lines(run_result result);
json_t *only_json_line(run_result result);
// The last line that has `field` and that "event", or any if `event` is NULL.
json_t *last_event(run_result result, const char *event, const char *field);
double last_number(run_result result, const char *event, const char *field);
double number_in(const json_t *object, const char *key);
