#include "base/arena.h"

#include "base/random.h"
#include "tests/support/test.h"

#include <stdalign.h>
#include <string.h>

static void allocations_are_zeroed_aligned_and_apart(void **state) {
    (void)state;
    enum { COUNT = 300 };
    QT_AUTO(qt_arena) arena = {0};
    qt_random stream = {.key = 1};
    uint8_t *blocks[COUNT];
    size_t sizes[COUNT];
    for (int i = 0; i < COUNT; i++) {
        sizes[i] = qt_random_below(&stream, i % 10 ? 300 : 40000);
        assert_ok(QT_NEW(&arena, blocks[i], sizes[i], &test_error));
        assert_int_equal((uintptr_t)blocks[i] % alignof(max_align_t), 0);
        assert_memory_equal(blocks[i], test_alloc(sizes[i], 1), sizes[i]);
        memset(blocks[i], i % 255 + 1, sizes[i]);
    }
    for (int i = 0; i < COUNT; i++)
        assert_memory_equal(blocks[i], memset(test_alloc(sizes[i], 1), i % 255 + 1, sizes[i]), sizes[i]);
}

static void impossible_sizes_are_refused(void **state) {
    (void)state;
    QT_AUTO(qt_arena) arena = {0};
    double *items = NULL;
    assert_fails(QT_NEW(&arena, items, SIZE_MAX / 8 + 2, &test_error), QT_ERR_MEMORY, "out of memory");
    assert_null(items);
    assert_null(qt_arena_alloc(&arena, (size_t)-1, 1));
    assert_null(qt_arena_copy(&arena, "", SIZE_MAX));
    assert_non_null(qt_arena_alloc(&arena, 0, 1));
}

static void texts_are_terminated_copies(void **state) {
    (void)state;
    assert_string_equal(qt_arena_copy(&test_arena, "abcdef", 3), "abc");
    assert_string_equal(qt_arena_copy(&test_arena, NULL, 0), "");
    assert_int_equal(strlen(qt_arena_format(&test_arena, "%*d", 50000, 7)), 50000);
}

static void a_vector_keeps_its_items_as_it_grows(void **state) {
    (void)state;
    QT_VECTOR(int) squares = {0};
    for (int i = 0; i < 1000; i++)
        assert_ok(QT_PUSH(&test_arena, &squares, i * i, &test_error));
    assert_int_equal(squares.count, 1000);
    for (int i = 0; i < 1000; i++)
        assert_int_equal(squares.items[i], i * i);
}

static int releases;

static void record_turn(void *turn) {
    *(int *)turn = ++releases;
}

static void resources_are_released_once_in_reverse(void **state) {
    (void)state;
    qt_arena arena = {0};
    int turns[2] = {0};
    assert_ok(qt_arena_adopt(&arena, record_turn, &turns[0], &test_error));
    assert_ok(qt_arena_adopt(&arena, record_turn, &turns[1], &test_error));
    qt_arena_release(&arena);
    qt_arena_release(&arena);
    assert_int_equal(turns[0], 2);
    assert_int_equal(turns[1], 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(allocations_are_zeroed_aligned_and_apart),
        TEST(impossible_sizes_are_refused),
        TEST(texts_are_terminated_copies),
        TEST(a_vector_keeps_its_items_as_it_grows),
        TEST(resources_are_released_once_in_reverse),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
