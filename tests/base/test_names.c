#include "base/name_map.h"
#include "base/nearest_name.h"

#include "tests/support/test.h"

#include <string.h>

static void a_map_finds_all_that_was_put(void **state) {
    (void)state;
    qt_name_map map = {0};
    assert_int_equal(qt_name_map_find(&map, "0", 1), -1);
    for (int i = 0; i < 5000; i++) {
        const char *name = test_format("%d", i % 4000);
        assert_ok(qt_name_map_put(&map, &test_arena, name, strlen(name), i, &test_error));
    }
    assert_int_equal(map.count, 4000);
    for (int i = 1000; i < 5000; i++) {
        const char *name = test_format("%d", i % 4000);
        assert_int_equal(qt_name_map_find(&map, name, strlen(name)), i);
    }
    assert_int_equal(qt_name_map_find(&map, "4000", 4), -1);
    assert_int_equal(qt_name_map_find(&map, "1234 and more", 4), 1234);
}

static qt_nearest_name nearest_to(const char *wanted) {
    static const char *const names[] = {"quantize", "train", "drain", "generate", "trains"};
    qt_nearest_name nearest = {.wanted = wanted};
    for (size_t i = 0; i < QT_COUNT(names); i++)
        qt_nearest_name_offer(&nearest, names[i]);
    return nearest;
}

static void the_nearest_names_come_first(void **state) {
    (void)state;
    qt_nearest_name nearest = nearest_to("TRAINS");
    assert_string_equal(nearest.names[0], "trains");
    assert_string_equal(nearest.names[1], "train");
    assert_string_equal(nearest.names[2], "drain");
}

static void only_a_near_miss_is_a_typo(void **state) {
    (void)state;
    qt_nearest_name nearest = nearest_to("qauntise");
    assert_string_equal(qt_nearest_name_typo(&nearest), "quantize");
    nearest = nearest_to("upload");
    assert_null(qt_nearest_name_typo(&nearest));
    nearest = nearest_to(test_format("%0*d", 2000, 0));
    assert_null(qt_nearest_name_typo(&nearest));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_map_finds_all_that_was_put),
        TEST(the_nearest_names_come_first),
        TEST(only_a_near_miss_is_a_typo),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
