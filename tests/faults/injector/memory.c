// Stands in for the allocator, so that the allocations of Jansson, libyaml, PCRE2, zlib and libc fail too.
#include "tests/faults/injector/fault.h"
#include "tests/faults/injector/ledger.h"

#include <errno.h>
#include <link.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#if QTOOL_SANITIZE
#include <sanitizer/lsan_interface.h>
#define REAL(function) __interceptor_##function
#else
#define REAL(function) __libc_##function
#endif

void *REAL(malloc)(size_t size);
void *REAL(calloc)(size_t count, size_t size);
void *REAL(realloc)(void *memory, size_t size);
void *REAL(memalign)(size_t alignment, size_t size);
void REAL(free)(void *memory);
__typeof__(mmap) __real_mmap, __wrap_mmap;
__typeof__(munmap) __real_munmap, __wrap_munmap;

enum { MOST_SEGMENTS = 64 };

// The code whose allocations are swept. That leaves out the loader, OpenBLAS and its OpenMP, which end the
// process when they cannot allocate, and keep their memory until it ends.
static struct { uintptr_t start, size; } segments[MOST_SEGMENTS];
static int segment_count;

static int note_segments(struct dl_phdr_info *object, size_t size, void *user) {
    (void)size, (void)user;
    static const char *const swept[] = {"/libc.",   "/libz.",    "/libjansson",
                                        "/libyaml", "/libpcre2", "/libutf8"};
    bool is_swept = !*object->dlpi_name; // the program
    for (size_t i = 0; i < sizeof swept / sizeof *swept; i++)
        is_swept |= strstr(object->dlpi_name, swept[i]) != NULL;
    for (int i = 0; is_swept && i < object->dlpi_phnum && segment_count < MOST_SEGMENTS; i++) {
        if (object->dlpi_phdr[i].p_type != PT_LOAD || !(object->dlpi_phdr[i].p_flags & PF_X))
            continue;
        segments[segment_count].start = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr;
        segments[segment_count++].size = object->dlpi_phdr[i].p_memsz;
    }
    return 0;
}

__attribute__((constructor)) static void find_swept_code(void) {
    dl_iterate_phdr(note_segments, NULL);
}

static bool is_swept(const void *caller) {
    for (int i = 0; i < segment_count; i++)
        if ((uintptr_t)caller - segments[i].start < segments[i].size)
            return !is_exempt();
    return false;
}

static bool runs_out(const void *caller) {
    bool fails = is_swept(caller) && step_fails(STEP_ALLOCATION);
    if (fails)
        errno = ENOMEM;
    return fails;
}

static void *entered(void *memory, const void *caller) {
#if QTOOL_SANITIZE
    // LeakSanitizer keeps its own ledger, but from behind this file it cannot tell the loader's memory.
    if (memory && segment_count && !is_swept(caller))
        __lsan_ignore_object(memory);
#else
    if (is_swept(caller))
        ledger_enter(memory);
#endif
    return memory;
}

#define CALLER __builtin_return_address(0)

void *malloc(size_t size) {
    return runs_out(CALLER) ? NULL : entered(REAL(malloc)(size), CALLER);
}

void *calloc(size_t nmemb, size_t size) {
    return runs_out(CALLER) ? NULL : entered(REAL(calloc)(nmemb, size), CALLER);
}

void *realloc(void *ptr, size_t size) {
    if (runs_out(CALLER))
        return NULL;
    ledger_strike(ptr);
    return entered(REAL(realloc)(ptr, size), CALLER);
}

int posix_memalign(void **memptr, size_t alignment, size_t size) {
    *memptr = runs_out(CALLER) ? NULL : entered(REAL(memalign)(alignment, size), CALLER);
    return *memptr ? 0 : ENOMEM;
}

void free(void *ptr) {
    ledger_strike(ptr);
    REAL(free)(ptr);
}

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int descriptor, off_t offset) {
    void *memory =
        runs_out(CALLER) ? MAP_FAILED : __real_mmap(address, size, protection, flags, descriptor, offset);
    if (memory != MAP_FAILED && !(flags & MAP_FIXED))
        ledger_enter(memory);
    return memory;
}

int __wrap_munmap(void *memory, size_t size) {
    ledger_strike(memory);
    return __real_munmap(memory, size);
}
