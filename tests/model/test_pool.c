#include "base/random.h"
#include "model/model.h"
#include "tests/support/opaque_kernels.h"
#include "tests/support/test.h"

#include <math.h>

static qt_backend counted_backend(void) {
    opaque_memory = (opaque_memory_counts){0};
    return (qt_backend){.kernels = opaque_kernels(), .threads = 1};
}

static void blocks_in_use_are_aligned_and_never_overlap(void **state) {
    (void)state;
    QT_AUTO(qt_backend) backend = counted_backend();
    QT_AUTO(qt_pool) pool = {.backend = &backend};
    qt_pool_block held[32] = {0};
    qt_random stream = {.key = 1};
    for (int step = 0; step < 3000; step++) {
        qt_pool_block *slot = &held[qt_random_below(&stream, QT_COUNT(held))];
        if (slot->memory)
            qt_pool_give_back(&pool, slot->memory);
        slot->bytes = 1 + qt_random_below(&stream, (uint64_t)1 << qt_random_below(&stream, 22));
        slot->memory = qt_pool_take(&pool, slot->bytes);
        uintptr_t start = (uintptr_t)slot->memory;
        assert_true(start && start % 64 == 0);
        for (const qt_pool_block *other = held; other < held + QT_COUNT(held); other++)
            assert_true(other == slot || (uintptr_t)other->memory + other->bytes <= start ||
                        start + slot->bytes <= (uintptr_t)other->memory);
    }
    qt_pool_release(&pool);
    assert_int_equal(opaque_memory.live, 0);
}

static void what_was_given_back_is_taken_again(void **state) {
    (void)state;
    QT_AUTO(qt_backend) backend = counted_backend();
    QT_AUTO(qt_pool) pool = {.backend = &backend};
    void *early = qt_pool_take(&pool, 1000);
    int64_t mark = pool.serial;
    void *kept = qt_pool_take(&pool, 1000);
    void *dropped = qt_pool_take(&pool, 1000);
    qt_pool_give_back_since(&pool, mark, kept);
    assert_ptr_equal(qt_pool_take(&pool, 900), dropped);
    void *fresh = qt_pool_take(&pool, 1000);
    assert_true(fresh != early && fresh != kept && fresh != dropped);
    qt_pool_reset(&pool);
    assert_ptr_equal(qt_pool_take(&pool, 5000), early);
    assert_null(qt_pool_take(&pool, SIZE_MAX));
}

// As the logits of batches that differ in length do. Nothing is written, so it takes no real memory.
static void a_huge_block_that_grows_is_held_once(void **state) {
    (void)state;
    QT_AUTO(qt_backend) backend = {0};
    assert_ok(qt_backend_open(&backend, 1, &test_error));
    QT_AUTO(qt_pool) pool = {.backend = &backend};
    for (size_t megabytes = 100; megabytes < 105; megabytes++) {
        qt_pool_reset(&pool);
        assert_non_null(qt_pool_take(&pool, (megabytes - 99) << 20));
        assert_non_null(qt_pool_take(&pool, megabytes << 20));
    }
    size_t held = 0;
    for (size_t i = 0; i < pool.chunks.count; i++)
        held += pool.chunks.items[i].capacity;
    assert_in_range(held >> 20, 104, 104 + 64 + 2);
}

static void make_model(qt_state_dict *dict) {
    dict->architecture =
        json_pack("{s:s, s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:i}", "name", "transformer", "source_vocab_size",
                  50, "target_vocab_size", 50, "encoder_layers", 1, "decoder_layers", 1, "encoder_embed_dim",
                  64, "decoder_embed_dim", 64, "encoder_ffn_embed_dim", 128, "decoder_ffn_embed_dim", 128);
    assert_ok(qt_model_initialise(dict, 1, &test_error));
}

// Forward and backward. `loss` gets that of the first token.
static qt_status train_on(qt_model *model, qt_tape *tape, int32_t sequences, int32_t length, float *loss) {
    int32_t *ids = test_alloc((size_t)sequences * (size_t)length, sizeof *ids);
    int32_t *offsets = test_alloc((size_t)sequences + 1, sizeof *offsets);
    for (int32_t i = 0; i < sequences * length; i++)
        ids[i] = 4 + i % 46;
    for (int32_t i = 0; i <= sequences; i++)
        offsets[i] = i * length;
    qt_sequences text = {sequences, ids, offsets};
    qt_weights_view_for_update(&model->weights, 1);
    qt_tape_start(tape, (qt_pass){.gradients = true, .dropout = true, .key = 2});
    qt_model_input input = {.source = text, .target = text, .labels = ids};
    qt_value *losses = qt_model_loss(model, tape, &input, 0.1F);
    qt_tape_backward(tape);
    QT_TRY(qt_tape_check(tape, &test_error));
    QT_RUN(tape->backend, download, loss, losses->data, sizeof *loss);
    return QT_OK;
}

static void after_warm_up_a_pass_allocates_nothing(void **state) {
    (void)state;
    QT_AUTO(qt_backend) backend = counted_backend();
    QT_AUTO(qt_state_dict) dict = {0};
    QT_AUTO(qt_model) model = {0};
    QT_AUTO(qt_tape) tape = {.backend = &backend};
    make_model(&dict);
    assert_ok(qt_model_bind(&model, &dict, &backend, &test_error));
    assert_ok(qt_weights_load_for_training(&model.weights, &test_error));
    float first = 0;
    float loss = 0;
    assert_ok(train_on(&model, &tape, 16, 24, &first));
    assert_true(isfinite(first) && tape.memory.chunks.count > 1);
    int64_t allocations = opaque_memory.allocations;
    static const int32_t shapes[][2] = {{16, 24}, {3, 100}, {1, 1}, {70, 5}, {16, 24}};
    for (size_t i = 0; i < QT_COUNT(shapes); i++)
        assert_ok(train_on(&model, &tape, shapes[i][0], shapes[i][1], &loss));
    assert_int_equal(opaque_memory.allocations, allocations);
    assert_true(loss == first); // whatever the passes between left in the memory
}

static qt_status load_and_train(const qt_state_dict *dict, qt_backend *backend) {
    QT_AUTO(qt_model) model = {0};
    QT_AUTO(qt_tape) tape = {.backend = backend};
    QT_TRY(qt_model_bind(&model, dict, backend, &test_error));
    QT_TRY(qt_weights_load_for_training(&model.weights, &test_error));
    float loss = 0;
    return train_on(&model, &tape, 32, 24, &loss);
}

static void each_failed_allocation_is_reported_and_leaks_nothing(void **state) {
    (void)state;
    QT_AUTO(qt_backend) backend = counted_backend();
    QT_AUTO(qt_state_dict) dict = {0};
    make_model(&dict);
    assert_ok(load_and_train(&dict, &backend));
    for (int64_t refused = opaque_memory.allocations; refused > 0; refused--) {
        opaque_memory = (opaque_memory_counts){.refused = refused};
        assert_fails(load_and_train(&dict, &backend), QT_ERR_MEMORY, "out of memory");
        assert_int_equal(opaque_memory.live, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(blocks_in_use_are_aligned_and_never_overlap),
        TEST(what_was_given_back_is_taken_again),
        TEST(a_huge_block_that_grows_is_held_once),
        TEST(after_warm_up_a_pass_allocates_nothing),
        TEST(each_failed_allocation_is_reported_and_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
