#include "base/path.h"
#include "base/random.h"
#include "ckpt/checkpoint.h"
#include "ckpt/encodings/pq.h"
#include "tests/support/capture.h"
#include "tests/support/test.h"

#include <string.h>

static const qt_write_options REPLACE = {.overwrite = true};

static const char *golden(const char *name) {
    return source_path(test_format("tests/ckpt/golden/%s.bin", name));
}

static qt_status read_everything(const char *path) {
    QT_AUTO(qt_state_dict) dict = {0};
    QT_AUTO(qt_bytes) bytes = {0};
    QT_TRY(qt_checkpoint_read(&dict, path, &test_error));
    for (size_t i = 0; i < dict.tensors.count; i++)
        QT_TRY(qt_tensor_open_values(dict.tensors.items[i], &bytes, &test_error));
    for (size_t i = 0; i < dict.attachments.count; i++)
        QT_TRY(qt_attachment_open(dict.attachments.items[i], &bytes, &test_error));
    return QT_OK;
}

static void assert_values(const qt_state_dict *dict, const char *name, const float *expected) {
    const qt_tensor *tensor = qt_state_dict_find(dict, name);
    assert_non_null(tensor);
    float values[6];
    assert_ok(qt_tensor_read_f32(tensor, values, &test_error));
    assert_memory_equal(values, expected, (size_t)qt_tensor_elements(tensor) * sizeof(float));
}

static void assert_is_golden(const qt_state_dict *dict) {
    assert_int_equal(qt_state_dict_index(dict, "bias"), 2);
    assert_int_equal(qt_state_dict_parameters(dict), 14);
    assert_values(dict, "output", (float[]){5, 6, 3, 1, 2, 3});
    assert_values(dict, "fc", (float[]){-2, 0, 1.5F, 2, 3, -4});
    assert_values(dict, "bias", (float[]){1.5F, -2});
    assert_ptr_equal(qt_state_dict_find(dict, "output")->tied_to, qt_state_dict_find(dict, "embed"));
    char vocabulary[14] = "";
    assert_ok(qt_attachment_read(qt_state_dict_attachment(dict, "vocabulary"), vocabulary, 13, &test_error));
    assert_string_equal(vocabulary, "ein 2\nHund 1\n");
    assert_string_equal(json_string_value(json_object_get(dict->architecture, "name")), "golden");
    assert_int_equal(json_array_size(json_object_get(dict->unknown_fields, "later_section")), 2);
    assert_int_equal(
        json_integer_value(json_object_get(dict->tensors.items[2]->unknown_fields, "later_field")), 7);
}

static void the_golden_file_reads_and_survives_a_rewrite(void **state) {
    (void)state;
    QT_AUTO(qt_state_dict) dict = {0};
    QT_AUTO(qt_state_dict) derived = {0};
    QT_AUTO(qt_state_dict) again = {0};
    assert_ok(qt_checkpoint_read(&dict, golden("valid"), &test_error));
    assert_is_golden(&dict);
    assert_ok(qt_state_dict_derive(&derived, &dict, &test_error));
    assert_ok(qt_checkpoint_write(&derived, "a.bin", &REPLACE, &test_error));
    assert_ok(qt_checkpoint_read(&again, "a.bin", &test_error));
    assert_is_golden(&again);
}

// Each encoded tensor is followed by its values.
static void assert_decodes_as_listed(const char *name, size_t tensors) {
    QT_AUTO(qt_state_dict) dict = {0};
    assert_ok(qt_checkpoint_read(&dict, golden(name), &test_error));
    assert_int_equal(dict.tensors.count, tensors);
    for (size_t i = 0; i < dict.tensors.count; i += 2) {
        size_t count = (size_t)qt_tensor_elements(dict.tensors.items[i]);
        float *values = test_alloc(2 * count, sizeof(float));
        assert_ok(qt_tensor_read_f32(dict.tensors.items[i], values, &test_error));
        assert_ok(qt_tensor_read_f32(dict.tensors.items[i + 1], values + count, &test_error));
        for (size_t j = 0; j < count; j++)
            assert_close(values[j], values[count + j], 2e-6);
    }
}

static void golden_trellis_codes_decode_as_the_format_says(void **state) {
    (void)state;
    assert_decodes_as_listed("trellis", 4);
    assert_decodes_as_listed("stack", 2);
    assert_decodes_as_listed("byte_curve", 2);
}

static void golden_variants_of_int_decode_as_the_format_says(void **state) {
    (void)state;
    assert_decodes_as_listed("variants", 16);
}

static void bad_golden_files_are_refused_by_name(void **state) {
    (void)state;
    assert_fails(read_everything(golden("axis_out_of_range")), QT_ERR_INPUT, "tensor embed", "input axes");
    assert_fails(read_everything(golden("newer_version")), QT_ERR_UNSUPPORTED, "version 2", "newer qtool");
    assert_fails(read_everything(golden("unknown_encoding")), QT_ERR_UNSUPPORTED, "tensor embed",
                 "'lattice'");
    assert_fails(read_everything(golden("unknown_parameter")), QT_ERR_UNSUPPORTED, "'twist'");
    assert_fails(read_everything(golden("wrong_part_size")), QT_ERR_INPUT, "embed:codes");
    assert_fails(read_everything(golden("tie_to_nothing")), QT_ERR_INPUT, "tied to absent");
    assert_fails(read_everything(golden("unlisted_array")), QT_ERR_INPUT, "bias is not in the manifest");
    assert_fails(read_everything(golden("code_out_of_range")), QT_ERR_INPUT, "tensor embed", "code 3");
    assert_fails(read_everything(golden("group_out_of_range")), QT_ERR_INPUT, "tensor act_order", "group 2");
    assert_fails(read_everything(golden("offsets_with_zero_points")), QT_ERR_INPUT, "tensor fc", "not both");
}

static void every_cut_and_every_flipped_byte_is_noticed(void **state) {
    (void)state;
    size_t size = 0;
    char *bytes = read_bytes(golden("valid"), &size);
    for (size_t at = 0; at < size; at++) {
        assert_fails(read_everything(write_bytes("cut.bin", bytes, at)), QT_ERR_INPUT,
                     "cut.bin: ", "truncated");
        char original = bytes[at];
        bytes[at] = (char)(original ^ (1 << at % 8));
        if (read_everything(write_bytes("flip.bin", bytes, size)) == QT_OK)
            fail_test("damage at byte %zu went unnoticed", at);
        assert_contains(test_error.message, "flip.bin: ");
        bytes[at] = original;
    }
}

static qt_status produce_until_told(void *user, void *out, size_t size, qt_error *err) {
    if (*(const bool *)user)
        return QT_FAIL(err, QT_ERR_IO, "the device is gone");
    memset(out, 0, size);
    return QT_OK;
}

static void a_failed_or_stopped_write_keeps_the_old_file(void **state) {
    (void)state;
    bool fails = false;
    QT_AUTO(qt_state_dict) dict = {0};
    assert_ok(qt_state_dict_add_dense(&dict, "w", QT_SHAPE(4), QT_F32,
                                      qt_source_lazy(produce_until_told, &fails, 16), &test_error));
    assert_ok(qt_checkpoint_write(&dict, "a.bin", &REPLACE, &test_error));
    captured_reports *stopper = capture_reports();
    stopper->stop_at_poll = 1;
    assert_int_equal(qt_checkpoint_write(
                         &dict, "a.bin",
                         &(qt_write_options){.overwrite = true, .reporter = &stopper->reporter}, &test_error),
                     QT_ERR_INTERRUPTED);
    fails = true;
    assert_fails(qt_checkpoint_write(&dict, "a.bin", &REPLACE, &test_error), QT_ERR_IO, "tensor w", "gone");
    assert_ok(read_everything("a.bin"));
    assert_int_equal(count_folder_entries("."), 1);
}

static void colliding_names_are_refused(void **state) {
    (void)state;
    static const float ONE = 1;
    QT_AUTO(qt_state_dict) dict = {0};
    assert_ok(qt_state_dict_add_f32(&dict, "qtool/manifest", QT_SHAPE(1), &ONE, &test_error));
    assert_fails(qt_state_dict_add_f32(&dict, "qtool/manifest", QT_SHAPE(1), &ONE, &test_error), QT_ERR_INPUT,
                 "two tensors");
    assert_fails(qt_checkpoint_write(&dict, "a.bin", &REPLACE, &test_error), QT_ERR_UNSUPPORTED, "rename");
    assert_false(qt_path_exists("a.bin"));
}

static void training_state_can_be_dropped(void **state) {
    (void)state;
    QT_AUTO(qt_state_dict) dict = {0};
    assert_ok(qt_state_dict_attach_copy(&dict, "training/moments", "m", 1, &test_error));
    assert_ok(qt_state_dict_attach_copy(&dict, "vocabulary", "v", 1, &test_error));
    assert_int_equal(qt_state_dict_detach(&dict, QT_TRAINING_PREFIX), 1);
    assert_null(qt_state_dict_attachment(&dict, "training/moments"));
    assert_ptr_equal(qt_state_dict_attachment(&dict, "vocabulary"), dict.attachments.items[0]);
    assert_ok(qt_state_dict_attach_copy(&dict, "training/moments", "mm", 2, &test_error));
    assert_int_equal(qt_state_dict_attachment(&dict, "training/moments")->source.size, 2);
}

static void two_hundred_tensors_cost_little_and_a_dry_run_knows_the_size(void **state) {
    (void)state;
    const qt_encoding pq = {.kind = QT_ENCODING_PQ, .pq = {.block_size = 8, .centroids = 256}};
    QT_AUTO(qt_state_dict) dict = {0};
    QT_AUTO(qt_state_dict) again = {0};
    qt_random random = {.key = 1};
    uint32_t codes[64];
    float codebook[2048] = {0};
    size_t payload = 0;
    for (int i = 0; i < 200; i++) {
        qt_tensor *tensor = NULL;
        assert_ok(qt_state_dict_add_empty(&dict,
                                          test_format("decoder.layers.%d.encoder_attn.out_proj.weight", i),
                                          QT_SHAPE(8, 64), QT_F32, &tensor, &test_error));
        assert_ok(qt_tensor_set_parts(tensor, &pq, NULL, &test_error));
        payload += qt_tensor_stored_bytes(tensor);
    }
    uint64_t planned = 0;
    assert_ok(qt_checkpoint_measure(&dict, &planned, &test_error));
    assert_fails(qt_checkpoint_write(&dict, "a.bin", &REPLACE, &test_error), QT_ERR_USAGE, "only planned");
    for (size_t i = 0; i < dict.tensors.count; i++) {
        for (size_t block = 0; block < QT_COUNT(codes); block++)
            codes[block] = (uint32_t)qt_random_below(&random, 256);
        codebook[0] = (float)i;
        assert_ok(qt_tensor_set_pq(&dict, dict.tensors.items[i], &pq, codes, codebook, &test_error));
    }
    assert_ok(qt_checkpoint_write(&dict, "a.bin", &REPLACE, &test_error));
    assert_ok(qt_checkpoint_read(&again, "a.bin", &test_error));
    assert_close((double)again.file_bytes, (double)planned, 64);
    assert_in_range(again.file_bytes - payload, 1, 55000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_golden_file_reads_and_survives_a_rewrite),
        TEST(golden_trellis_codes_decode_as_the_format_says),
        TEST(golden_variants_of_int_decode_as_the_format_says),
        TEST(bad_golden_files_are_refused_by_name),
        TEST(every_cut_and_every_flipped_byte_is_noticed),
        TEST(a_failed_or_stopped_write_keeps_the_old_file),
        TEST(colliding_names_are_refused),
        TEST(training_state_can_be_dropped),
        TEST(two_hundred_tensors_cost_little_and_a_dry_run_knows_the_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
