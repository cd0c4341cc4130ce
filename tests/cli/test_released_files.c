// Files that a release wrote give the values that it gave. tests/ckpt/golden/8b161b0/make.py made them.
#include "tests/support/toy_run.h"

static void copy_golden(const char *name, const char *to) {
    size_t size = 0;
    const char *bytes = read_bytes(source_path(test_format("tests/ckpt/golden/8b161b0/%s", name)), &size);
    write_bytes(to ? to : name, bytes, size);
}

static void copy_data(void) {
    static const char *const names[] = {"data/train.a", "data/train.b", "data/valid.a", "data/valid.b"};
    for (size_t i = 0; i < QT_COUNT(names); i++)
        copy_golden(names[i], NULL);
}

static double loss_of(const char *path, int activation_bits) {
    return last_number(QTOOL_LINE("eval %s data --json --activation-bits %d", path, activation_bits), NULL,
                       "loss");
}

static void each_encoding_decodes_to_its_values_also_once_rewritten(void **state) {
    (void)state;
    static const char *const kinds[] = {"dense", "pq", "int", "trellis", "ggml"};
    for (size_t i = 0; i < QT_COUNT(kinds); i++) {
        copy_golden(test_format("%s.bin", kinds[i]), "old.bin");
        copy_golden(test_format("%s.safetensors", kinds[i]), "values.safetensors");
        assert_exit(QTOOL_LINE("diff old.bin values.safetensors"), 0);
        assert_exit(QTOOL_LINE("convert old.bin -o new.bin --force"), 0);
        assert_exit(QTOOL_LINE("diff new.bin values.safetensors"), 0);
        assert_exit(QTOOL_LINE("diff new.bin old.bin --exact"), 0);
    }
}

// The release's trellis is smooth. Its codes stay so only as long as they are not searched for again.
static void a_trellis_is_kept_or_coded_anew_at_the_same_rate(void **state) {
    (void)state;
    copy_golden("trellis.bin", "old.bin");
    write_text("same.yaml", "rules: [{match: 1.fc, encoding: trellis, bits: 6, centred: true}]");
    assert_exit(QTOOL_LINE("quantize old.bin --config same.yaml --no-calibration -o same.bin"), 0);
    assert_exit(QTOOL_LINE("diff same.bin old.bin --exact"), 0);
    write_text("other.yaml", "rules: [{match: 1.fc, encoding: trellis, bits: 6}]");
    assert_exit(QTOOL_LINE("quantize old.bin --config other.yaml --no-calibration -o other.bin"), 0);
    assert_exit(QTOOL_LINE("diff other.bin old.bin"), 3);
    assert_exit(QTOOL_LINE("diff other.bin old.bin --tolerance 0.2"), 0);
}

static void a_quantized_model_runs_from_its_codes(void **state) {
    (void)state;
    copy_data();
    copy_golden("mixed.bin", NULL);
    assert_close(loss_of("mixed.bin", 32), 2.595361, 1e-4);
    assert_close(loss_of("mixed.bin", 8), 2.595361, 0.01);
}

static void a_run_goes_on_as_it_would_have(void **state) {
    (void)state;
    copy_data();
    copy_golden("resumable.bin", "run/checkpoint_last.bin");
    assert_close(loss_of("run/checkpoint_last.bin", 32), 2.597070, 1e-4);
    run_result resumed =
        QTOOL_LINE("train data --batch-size 8 --lr 0.01 --warmup-updates 4 --max-update 50 --save-dir run");
    assert_exit(resumed, 0);
    assert_contains(resumed.err, "after update 45", "before checkpoints held their flags");
    assert_close(loss_of("run/checkpoint_last.bin", 32), 2.704695, 1e-3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_encoding_decodes_to_its_values_also_once_rewritten),
        TEST(a_trellis_is_kept_or_coded_anew_at_the_same_rate),
        TEST(a_quantized_model_runs_from_its_codes),
        TEST(a_run_goes_on_as_it_would_have),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
