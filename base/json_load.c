// When Jansson 2.14 cannot enlarge the token that it is reading, it drops the character and reads on: a name
// or a number changes silently, or it overruns a string that has lost its quote. So an allocation that fails
// is served from a reserve, and the text then ends before the parser can need another.
#include "base/json_load.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct parse {
    const char *at, *end;
    void *reserve;
    size_t reserve_bytes;
    bool ran_out;
} parse;

static _Thread_local parse *current;
static json_malloc_t usual_allocate;
static json_free_t usual_free;

static void *allocate(size_t size) {
    void *memory = usual_allocate(size);
    if (memory || !current)
        return memory;
    current->ran_out = true;
    if (size <= current->reserve_bytes) {
        memory = current->reserve;
        current->reserve = NULL;
    }
    return memory;
}

// Jansson has one allocator for the process. Its other users see no difference.
static void watch_allocations(void) {
    json_get_alloc_funcs(&usual_allocate, &usual_free);
    json_set_alloc_funcs(allocate, usual_free);
}

// A byte at a time, so that the parser has nothing in hand when memory runs out.
static size_t feed(void *buffer, size_t room, void *user) {
    (void)room;
    parse *state = user;
    if (state->ran_out || state->at == state->end)
        return 0;
    *(char *)buffer = *state->at++;
    return 1;
}

qt_status qt_json_load(const char *text, size_t size, size_t flags, json_t **value, json_error_t *fault,
                       qt_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_allocations);
    *value = NULL;
    // A token's room doubles. The reserve's pages are not touched unless it is needed.
    parse state = {.at = text, .end = size ? text + size : text, .reserve_bytes = 2 * size + 64};
    state.reserve = usual_allocate(state.reserve_bytes);
    if (!state.reserve)
        return QT_FAIL_MEMORY(err);
    current = &state;
    json_auto_t *parsed = json_load_callback(feed, &state, flags, fault);
    current = NULL;
    if (state.reserve)
        usual_free(state.reserve);
    if (state.ran_out)
        return QT_FAIL_MEMORY(err);
    *value = json_incref(parsed);
    return QT_OK;
}
