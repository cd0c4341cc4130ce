// Mixtures of experts: calibration where routing is skewed, and GGUF's stacks.
#include "base/buffer.h"
#include "base/random.h"
#include "convert/formats.h"
#include "tests/support/toy_pretrained.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#define SIZES "\"hidden_size\": 32, \"num_local_experts\": 12, \"num_hidden_layers\": 2"
#define DENSE "run/checkpoint_last.bin"

// A walk over `count` words from the `first` on, in which each word has two likely successors.
static const char *walk(uint64_t key, int first, int count, int length) {
    qt_random random = {.key = key};
    QT_AUTO(qt_buffer) text = {0};
    for (int i = 0, word = 0; i < length; i++) {
        word = (word + 1 + (qt_random_below(&random, 4) == 0)) % count;
        qt_buffer_format(&text, "w%d ", first + word);
    }
    return test_format("%s", text.data);
}

static double divergence_of(const char *checkpoint, const char *text) {
    return last_number(QTOOL_LINE("eval %s %s --json --against " DENSE, checkpoint, text), NULL, "kl");
}

static void assert_bits_follow_use_within_limits(const char *path) {
    QT_AUTO(qt_state_dict) dict = {0};
    assert_ok(qt_open_checkpoint(&dict, path, NULL, &test_error));
    double least = INFINITY;
    double most = 0;
    for (size_t i = 0; i < dict.tensors.count; i++) {
        const qt_tensor *tensor = dict.tensors.items[i];
        if (!strstr(tensor->name, ".experts."))
            continue;
        double bits = 8.0 * (double)qt_tensor_stored_bytes(tensor) / (double)qt_tensor_elements(tensor);
        least = fmin(least, bits);
        most = fmax(most, bits);
    }
    assert_true(most > least + 2);
    assert_true(least > 1.6); // of which scales take about 0.85 in matrices so small
}

static void calibration_helps_and_starves_no_expert(void **state) {
    (void)state;
    write_toy_pretrained("fresh", "MixtralForCausalLM", SIZES);
    write_text("data/train.txt", test_format("%s%s", walk(1, 0, 5, 1500), walk(2, 5, 4, 1500)));
    write_text("data/valid.txt", walk(3, 0, 5, 100));
    write_text("seen.txt", walk(4, 0, 5, 1500));
    write_text("usual.txt", walk(5, 0, 5, 500));
    write_text("other.txt", walk(6, 5, 4, 500));
    assert_exit(QTOOL_LINE("train data --finetune-from-model fresh --lr 0.003 --max-epoch 2 --save-dir run"),
                0);
    write_text("r.yaml", "rules: [{match: '.*experts.*', encoding: int, bits: 3}]\n");
    static const char *const sizes[] = {"--config r.yaml", "--bits 5"};
    for (size_t i = 0; i < QT_COUNT(sizes); i++) {
        const char *command = test_format("quantize " DENSE " %s --allow-collapse --force", sizes[i]);
        assert_exit(QTOOL_LINE("%s --no-calibration -o plain.bin", command), 0);
        assert_exit(QTOOL_LINE("%s --calibration seen.txt -o guided.bin", command), 0);
        assert_true(divergence_of("guided.bin", "usual.txt") < 0.5 * divergence_of("plain.bin", "usual.txt"));
        if (i == 0)
            assert_true(divergence_of("guided.bin", "other.txt") < divergence_of("plain.bin", "other.txt"));
    }
    assert_bits_follow_use_within_limits("guided.bin");
}

static void stacks_are_split_and_joined_without_a_change(void **state) {
    (void)state;
    write_toy_pretrained("model", "MixtralForCausalLM", SIZES);
    assert_int_equal(unlink("model/tokenizer.json"), 0);
    assert_exit(QTOOL_LINE("convert model -o dense.gguf"), 0);
    assert_non_null(strstr(QTOOL_LINE("inspect dense.gguf -v").out, "12x32x32"));
    assert_exit(QTOOL_LINE("diff model dense.gguf"), 0);
    const char *flags = "--preset q8_0 --no-calibration";
    assert_exit(QTOOL_LINE("quantize dense.gguf %s -o stacked.gguf", flags), 0);
    assert_exit(QTOOL_LINE("quantize dense.gguf %s -o split.bin", flags), 0);
    assert_exit(QTOOL_LINE("diff stacked.gguf split.bin"), 0);
    assert_exit(QTOOL_LINE("convert split.bin -o joined.gguf"), 0);
    assert_exit(QTOOL_LINE("diff stacked.gguf joined.gguf"), 0);
    // In qtool's own file a stack has a checksum, so its matrices are read in another way.
    assert_exit(QTOOL_LINE("convert stacked.gguf -o stacked.bin"), 0);
    assert_exit(QTOOL_LINE("convert stacked.bin --to hf -o first"), 0);
    assert_exit(QTOOL_LINE("convert split.bin --to hf -o second"), 0);
    assert_exit(QTOOL_LINE("diff first second"), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(calibration_helps_and_starves_no_expert),
        TEST(stacks_are_split_and_joined_without_a_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
