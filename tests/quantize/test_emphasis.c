// How much tokens count, from the energies of those that were probed.
#include "quantize/calibration/emphasis.h"
#include "tests/support/test.h"

enum { LENGTH = 4, TOKENS = 2 * LENGTH };

// Two batches of two sequences, of which the first batch was probed. Returns what the tokens count as.
static double weigh(bool causal, float energies[2 * TOKENS], float weights[2][TOKENS]) {
    static const int32_t offsets[] = {0, LENGTH, TOKENS};
    QT_AUTO(qt_state_dict) dict = {0};
    assert_ok(qt_state_dict_add_f32(&dict, "w", QT_SHAPE(1, 1), (float[]){1}, &test_error));
    const qt_model model = {&dict, .body.causal = causal};
    const qt_weight weight = {"w", .tensor = dict.tensors.items[0]};
    qt_model_input batches[] = {{.target = {2, .offsets = offsets}}, {.target = {2, .offsets = offsets}}};
    const qt_samples samples = {.batches = {batches, .count = 2}};
    qt_layer_sensitivity layer = {&weight, .energies = energies};
    for (int i = 0; i < TOKENS; i++)
        layer.energy += energies[i];
    const qt_layer_group group = {1, {&weight}, .kind = QT_TARGET_TOKENS};
    qt_emphasis emphasis = {&group, &samples, &(qt_sensitivity){&layer, .probed = 1}, .model = &model};
    qt_emphasis_find(&emphasis);
    double sums[QT_EMPHASIS_SUMS] = {0};
    for (size_t batch = 0; batch < 2; batch++)
        qt_emphasis_weigh(&emphasis, batch, TOKENS, weights[batch], sums);
    return sums[QT_SUM_OF_COUNTS];
}

static void a_sink_counts_in_full_and_other_tokens_by_their_root(void **state) {
    (void)state;
    float weights[2][TOKENS];
    assert_close(weigh(true, (float[2 * TOKENS]){400, 16, 1, 1, 800, 16, 1, 1}, weights), 2 * TOKENS, 1e-4);
    static const float expected[LENGTH] = {100, 2, 0.5F, 0.5F};
    for (int i = 0; i < 2 * TOKENS; i++)
        assert_close(weights[i / TOKENS][i % TOKENS], expected[i % LENGTH], 1e-4);
}

// As in a classifier's last layer.
static void a_position_that_no_gradient_reaches_counts_for_nothing(void **state) {
    (void)state;
    float weights[2][TOKENS];
    weigh(false, (float[2 * TOKENS]){1, 0, 0, 0, 9, 0, 0, 0}, weights);
    static const float expected[2][TOKENS] = {{0.5F, 0, 0, 0, 1.5F, 0, 0, 0}, {1, 0, 0, 0, 1, 0, 0, 0}};
    for (int i = 0; i < 2 * TOKENS; i++)
        assert_close(weights[i / TOKENS][i % TOKENS], expected[i / TOKENS][i % TOKENS], 1e-6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_sink_counts_in_full_and_other_tokens_by_their_root),
        TEST(a_position_that_no_gradient_reaches_counts_for_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
