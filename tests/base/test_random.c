#include "base/random.h"

#include "tests/support/test.h"

#include <math.h>

enum { DRAWS = 100000 };

// Five standard errors of a mean of DRAWS values.
static double tolerance(double variance) {
    return 5 * sqrt(variance / DRAWS);
}

static void keys_depend_on_every_part_and_its_place(void **state) {
    (void)state;
    assert_int_not_equal(qt_random_key(1, 2), qt_random_key(2, 1));
    assert_int_not_equal(qt_random_key(0, 0), 0);
    assert_int_not_equal(qt_random_key_named(1, "ab"), qt_random_key_named(1, "ba"));
    qt_random stream = {.key = 5};
    qt_random_next(&stream);
    assert_int_equal(qt_random_next(&stream), qt_random_next(&(qt_random){.key = 5, .counter = 1}));
}

static void draws_have_the_right_moments(void **state) {
    (void)state;
    qt_random stream = {.key = 3};
    double uniform = 0;
    double normal = 0;
    double squares = 0;
    for (int i = 0; i < DRAWS; i++) {
        uniform += qt_random_uniform(&stream);
        double draw = qt_random_normal(&stream);
        normal += draw;
        squares += draw * draw;
    }
    assert_close(uniform / DRAWS, 0.5, tolerance(1.0 / 12));
    assert_close(normal / DRAWS, 0, tolerance(1));
    assert_close(squares / DRAWS, 1, tolerance(2));
}

static void masks_are_fair_and_independent(void **state) {
    (void)state;
    uint64_t key = qt_random_key(1, 0);
    uint64_t other_key = qt_random_key(1, 1);
    for (int bit = 0; bit < 32; bit++) {
        double ones = 0;
        double unlike_neighbour = 0;
        double unlike_other_key = 0;
        for (uint32_t i = 0; i < DRAWS; i++) {
            uint32_t bits = qt_random_bits(key, i);
            ones += bits >> bit & 1;
            unlike_neighbour += (bits ^ qt_random_bits(key, i + 1)) >> bit & 1;
            unlike_other_key += (bits ^ qt_random_bits(other_key, i)) >> bit & 1;
        }
        assert_close(ones / DRAWS, 0.5, tolerance(0.25));
        assert_close(unlike_neighbour / DRAWS, 0.5, tolerance(0.25));
        assert_close(unlike_other_key / DRAWS, 0.5, tolerance(0.25));
    }
}

static void every_order_of_a_shuffle_is_as_likely(void **state) {
    (void)state;
    qt_random stream = {.key = 4};
    double seen[3][3] = {0};
    for (int i = 0; i < DRAWS; i++) {
        uint32_t items[] = {0, 1, 2};
        qt_random_shuffle(&stream, items, 3);
        seen[items[0]][items[1]]++;
    }
    for (int first = 0; first < 3; first++)
        for (int second = 0; second < 3; second++)
            assert_close(seen[first][second] / DRAWS, first == second ? 0 : 1.0 / 6, tolerance(5.0 / 36));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(keys_depend_on_every_part_and_its_place),
        TEST(draws_have_the_right_moments),
        TEST(masks_are_fair_and_independent),
        TEST(every_order_of_a_shuffle_is_as_likely),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
