// The spool: notes and tensors come back, and whatever a kill or damage leaves is sound up to some note.
#include "base/path.h"
#include "quantize/spool.h"
#include "tests/support/capture.h"
#include "tests/support/weights.h"

#include <math.h>
#include <string.h>

#define PATH "out.bin" QT_SPOOL_ENDING

static const char *const NOTES[] = {"first", "second", "third"};

static qt_status open_spool(qt_spool *spool, qt_spool_options options) {
    return qt_spool_open(spool, "out.bin", &options, &test_error);
}

// Each note holds its own name. Returns how many were there already.
static size_t complete_notes(qt_spool_options options) {
    QT_AUTO(qt_spool) spool = {0};
    assert_ok(open_spool(&spool, options));
    size_t found = 0;
    for (size_t i = 0; i < QT_COUNT(NOTES); i++) {
        if (qt_spool_find(&spool, NOTES[i]))
            assert_int_equal(found++, i);
        else
            assert_ok(qt_spool_put(&spool, NOTES[i], NOTES[i], strlen(NOTES[i]), &test_error));
        char text[16] = "";
        assert_ok(qt_spool_exchange(&spool, NOTES[i], text, strlen(NOTES[i]), &test_error));
        assert_string_equal(text, NOTES[i]);
    }
    return found;
}

static void a_file_that_is_cut_or_damaged_anywhere_is_mended(void **state) {
    (void)state;
    assert_int_equal(complete_notes((qt_spool_options){0}), 0);
    size_t size = 0;
    char *whole = read_bytes(PATH, &size);
    size_t previous = 0;
    for (size_t at = 0; at < size; at++) {
        write_bytes(PATH, whole, at);
        size_t found = complete_notes((qt_spool_options){0});
        assert_in_range(found, previous, QT_COUNT(NOTES) - 1);
        previous = found;
        whole[at] ^= 0x10;
        write_bytes(PATH, whole, size);
        whole[at] ^= 0x10;
        assert_int_equal(complete_notes((qt_spool_options){0}), found);
        assert_memory_equal(read_bytes(PATH, NULL), whole, size);
    }
    assert_int_equal(previous, QT_COUNT(NOTES) - 1);
}

static void a_short_run_and_a_follower_leave_the_folder_as_it_was(void **state) {
    (void)state;
    complete_notes((qt_spool_options){.keep_after = INFINITY});
    assert_int_equal(count_folder_entries("."), 0);
    complete_notes((qt_spool_options){0});
    size_t size = 0;
    const char *whole = read_bytes(PATH, &size);
    write_bytes(PATH, whole, size - 1);
    assert_int_equal(complete_notes((qt_spool_options){.comm = &(qt_communicator){.rank = 1, .size = 2}}), 2);
    assert_int_equal(complete_notes((qt_spool_options){.fingerprint = 1, .keep_after = INFINITY}), 0);
    assert_int_equal(count_folder_entries("."), 1);
    assert_int_equal(complete_notes((qt_spool_options){0}), 2);
}

static void two_runs_do_not_share_one(void **state) {
    (void)state;
    QT_AUTO(qt_spool) first = {0};
    QT_AUTO(qt_spool) second = {0};
    assert_ok(open_spool(&first, (qt_spool_options){0}));
    assert_true(qt_spool_keep(&first));
    assert_fails(open_spool(&second, (qt_spool_options){0}), QT_ERR_IO, "another run");
}

static void codes_are_read_back_from_the_file(void **state) {
    (void)state;
    enum { SIDE = 32 };
    QT_AUTO(qt_backend) backend = {0};
    QT_AUTO(qt_spool) spool = {0};
    QT_AUTO(qt_state_dict) dict = {0};
    assert_ok(qt_backend_open(&backend, 1, &test_error));
    assert_ok(open_spool(&spool, (qt_spool_options){0}));
    assert_ok(
        qt_state_dict_add_f32(&dict, "w", QT_SHAPE(SIDE, SIDE), normal_weights(SIDE * SIDE, 1), &test_error));
    qt_tensor recalled = *dict.tensors.items[0];
    qt_encoding encoding = {QT_ENCODING_INT, .integer = {.bits = 3, .zero_point = true}};
    qt_tensor_loss losses[2];
    bool found = true;
    assert_ok(qt_quantize_tensor(&(qt_quantizer){.backend = &backend}, &dict, dict.tensors.items[0],
                                 &encoding, NULL, &losses[0], &test_error));
    assert_ok(qt_spool_recall_tensor(&spool, "w", &recalled, &losses[1], &found, &test_error));
    assert_false(found);
    assert_ok(qt_spool_put_tensor(&spool, "w", dict.tensors.items[0], &losses[0], &test_error));
    assert_ok(qt_spool_recall_tensor(&spool, "w", &recalled, &losses[1], &found, &test_error));
    bool equal = false;
    assert_ok(qt_tensors_equal(&recalled, dict.tensors.items[0], &equal, &test_error));
    assert_true(found && equal && losses[1].error == losses[0].error);
    assert_null(recalled.parts[0].data);
    recalled.shape = QT_SHAPE(SIDE, 2 * SIDE);
    assert_fails(qt_spool_recall_tensor(&spool, "w", &recalled, &losses[1], &found, &test_error),
                 QT_ERR_INPUT, "does not fit");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_file_that_is_cut_or_damaged_anywhere_is_mended),
        TEST(a_short_run_and_a_follower_leave_the_folder_as_it_was),
        TEST(two_runs_do_not_share_one),
        TEST(codes_are_read_back_from_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
