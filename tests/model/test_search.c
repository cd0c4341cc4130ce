// What the comparison with fairseq does not reach: batching, sampling, bans, limits and failures.
#include "base/random.h"
#include "model/decoding/shortlist.h"
#include "tests/support/capture.h"
#include "tests/support/fairseq_fixture.h"

#include <math.h>
#include <string.h>

enum { INPUTS = 120 };

typedef struct running_model {
    qt_backend backend;
    qt_model model;
    qt_tape tape;
} running_model;

static void release_running(void *resource) {
    running_model *running = resource;
    qt_tape_release(&running->tape);
    qt_model_release(&running->model);
    qt_backend_release(&running->backend);
}

static qt_searcher searcher_of(const fairseq_fixture *fixture) {
    running_model *running = test_alloc(1, sizeof *running);
    assert_ok(qt_arena_adopt(&test_arena, release_running, running, &test_error));
    assert_ok(qt_backend_open(&running->backend, 1, &test_error));
    assert_ok(qt_model_open(&running->model, &fixture->dict, &running->backend, &test_error));
    running->tape.backend = &running->backend;
    return (qt_searcher){.model = &running->model,
                         .tape = &running->tape,
                         .options = QT_SEARCH_DEFAULTS,
                         .special = QT_FAIRSEQ_SPECIAL_IDS};
}

static qt_search_input *random_inputs(const qt_searcher *searcher) {
    qt_search_input *inputs = test_alloc(INPUTS, sizeof *inputs);
    qt_random random = {.key = 7};
    for (size_t i = 0; i < INPUTS; i++) {
        int32_t length = 1 + (int32_t)qt_random_below(&random, (uint64_t)qt_search_longest_input(searcher));
        int32_t *ids = test_alloc((size_t)length, sizeof *ids);
        for (int32_t t = 0; t < length; t++)
            ids[t] = QT_UNK + (int32_t)qt_random_below(&random, FIXTURE_SYMBOLS - QT_UNK);
        if (searcher->model->has_encoder)
            ids[length - 1] = QT_EOS;
        inputs[i] = (qt_search_input){ids, length, i};
    }
    return inputs;
}

static qt_search_output *search(const qt_searcher *searcher, const qt_search_input *inputs, size_t count) {
    qt_search_output *outputs = test_alloc(count, sizeof *outputs);
    assert_ok(qt_search(searcher, inputs, count, &test_arena, outputs, &test_error));
    return outputs;
}

static int count_differences(const qt_search_output *a, const qt_search_output *b) {
    int count = 0;
    for (size_t i = 0; i < INPUTS; i++)
        count += a[i].length != b[i].length || a[i].score != b[i].score ||
                 memcmp(a[i].ids, b[i].ids, (size_t)a[i].length * sizeof(int32_t)) != 0;
    return count;
}

static void an_output_does_not_depend_on_its_batch(void **state) {
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        qt_searcher searcher =
            searcher_of(open_fairseq_fixture(variant / 2 ? "language_model" : "post_norm"));
        searcher.options.sampling = variant % 2;
        searcher.options.max_len_a = 0.7;
        searcher.options.max_len_b = 2;
        const qt_search_input *inputs = random_inputs(&searcher);
        const qt_search_output *together = search(&searcher, inputs, INPUTS);
        searcher.options.batch_size = 1;
        assert_int_equal(count_differences(together, search(&searcher, inputs, INPUTS)), 0);
    }
}

static void nor_on_the_threads_that_take_the_batches(void **state) {
    (void)state;
    qt_searcher searcher = searcher_of(open_fairseq_fixture("post_norm"));
    const qt_search_input *inputs = random_inputs(&searcher);
    const qt_search_output *alone = search(&searcher, inputs, INPUTS);
    captured_reports *reports = capture_reports();
    searcher.reporter = &reports->reporter;
    searcher.progress = (qt_search_progress){"searching", .total = INPUTS};
    searcher.tape->backend->threads = 3;
    // Five batches leave two to be shared, and thirty none.
    for (int size = 24; size > 0; size -= 20) {
        searcher.options.batch_size = size;
        assert_int_equal(count_differences(alone, search(&searcher, inputs, INPUTS)), 0);
        assert_int_equal(reports->done, INPUTS);
    }
    reports->stop_at_poll = reports->stop_polls + 1;
    qt_search_output *outputs = test_alloc(INPUTS, sizeof *outputs);
    assert_int_equal(qt_search(&searcher, inputs, INPUTS, &test_arena, outputs, &test_error),
                     QT_ERR_INTERRUPTED);
}

static void the_seed_decides_samples_and_one_choice_is_greedy(void **state) {
    (void)state;
    qt_searcher searcher = searcher_of(open_fairseq_fixture("pre_norm"));
    const qt_search_input *inputs = random_inputs(&searcher);
    searcher.options.beam = 1;
    const qt_search_output *greedy = search(&searcher, inputs, INPUTS);
    searcher.options.sampling = true;
    const qt_search_output *first = search(&searcher, inputs, INPUTS);
    searcher.options.seed++;
    assert_true(count_differences(first, search(&searcher, inputs, INPUTS)) > INPUTS / 2);
    searcher.options.sampling_topk = 1;
    assert_int_equal(count_differences(greedy, search(&searcher, inputs, INPUTS)), 0);
    searcher.options.sampling_topk = 0;
    searcher.options.sampling_topp = 0.01;
    assert_int_equal(count_differences(greedy, search(&searcher, inputs, INPUTS)), 0);
}

static void any_of_several_ends_finishes_an_output(void **state) {
    (void)state;
    qt_searcher searcher = searcher_of(open_fairseq_fixture("language_model"));
    qt_search_input input = {(const int32_t[]){5}, 1, 0};
    searcher.options =
        (qt_search_options){.beam = 1, .max_len_b = 6, .temperature = 1, .stops_at_limit = true};
    searcher.special.end = QT_NO_ID;
    const qt_search_output *endless = search(&searcher, &input, 1);
    assert_int_equal(endless->length, 6);
    searcher.special.other_ends[searcher.special.other_end_count++] = endless->ids[0];
    assert_int_equal(search(&searcher, &input, 1)->length, 0);
    searcher.options.min_len = 1;
    assert_int_not_equal(search(&searcher, &input, 1)->ids[0], endless->ids[0]);
    searcher.options.min_len = 9;
    searcher.options.max_total_length = 5;
    assert_int_equal(search(&searcher, &input, 1)->length, 3);
}

static void a_repetition_penalty_changes_what_repeats(void **state) {
    (void)state;
    qt_searcher searcher = searcher_of(open_fairseq_fixture("language_model"));
    const qt_search_input *inputs = random_inputs(&searcher);
    const qt_search_output *plain = search(&searcher, inputs, INPUTS);
    searcher.options.repetition_penalty = 1;
    assert_int_equal(count_differences(plain, search(&searcher, inputs, INPUTS)), 0);
    searcher.options.repetition_penalty = 5;
    const qt_search_output *together = search(&searcher, inputs, INPUTS);
    assert_true(count_differences(plain, together) > INPUTS / 2);
    searcher.options.batch_size = 1;
    assert_int_equal(count_differences(together, search(&searcher, inputs, INPUTS)), 0);
}

static void assert_shares(int top_k, double top_p, double min_p, const double expected[4]) {
    enum { DRAWS = 2000 };
    static const float probabilities[4] = {0.15F, 0.5F, 0.05F, 0.3F};
    double shares[4] = {0};
    qt_search_options options = {.sampling_topk = top_k, .sampling_topp = top_p, .sampling_minp = min_p};
    for (int draw = 0; draw < DRAWS; draw++) {
        qt_candidate candidates[4];
        for (int32_t token = 0; token < 4; token++) // so low that their exponentials are 0
            candidates[token] = (qt_candidate){logf(probabilities[token]) - 900, 0, .token = token};
        shares[qt_sample(candidates, 4, &options, (draw + 0.5) / DRAWS).token] += 1.0 / DRAWS;
    }
    for (int token = 0; token < 4; token++)
        assert_close(shares[token], expected[token], 1e-3);
}

static void tokens_are_drawn_by_their_probability(void **state) {
    (void)state;
    assert_shares(0, 0, 0, (double[]){0.15, 0.5, 0.05, 0.3});
    assert_shares(0, 0, 0.2, (double[]){0.15 / 0.95, 0.5 / 0.95, 0, 0.3 / 0.95});
    assert_shares(9, 1, 0, (double[]){0.15, 0.5, 0.05, 0.3});
    assert_shares(2, 0, 0, (double[]){0, 0.5 / 0.8, 0, 0.3 / 0.8});
    assert_shares(0, 0.81, 0, (double[]){0.15 / 0.95, 0.5 / 0.95, 0, 0.3 / 0.95});
    assert_shares(3, 0.81, 0, (double[]){0, 0.5 / 0.8, 0, 0.3 / 0.8});
}

static int count_repeats(const qt_search_output *outputs, int32_t size) {
    int count = 0;
    for (const qt_search_output *output = outputs; output < outputs + INPUTS; output++)
        for (int32_t a = 0; a + size <= output->length; a++)
            for (int32_t b = 0; b < a; b++)
                count += memcmp(output->ids + a, output->ids + b, (size_t)size * sizeof(int32_t)) == 0;
    return count;
}

static void banned_runs_never_repeat(void **state) {
    (void)state;
    qt_searcher searcher = searcher_of(open_fairseq_fixture("post_norm"));
    const qt_search_input *inputs = random_inputs(&searcher);
    searcher.options.min_len = FIXTURE_POSITIONS;
    searcher.options.unkpen = -9;
    const qt_search_output *free_to_repeat = search(&searcher, inputs, INPUTS);
    for (int size = 1; size <= 3; size++) {
        searcher.options.no_repeat_ngram_size = size;
        const qt_search_output *outputs = search(&searcher, inputs, INPUTS);
        assert_true(count_repeats(free_to_repeat, size) > 0);
        assert_int_equal(count_repeats(outputs, size), 0);
        assert_int_equal(outputs[0].length, FIXTURE_POSITIONS - 1);
    }
}

static void a_prompt_leaves_the_remaining_positions(void **state) {
    (void)state;
    qt_searcher searcher = searcher_of(open_fairseq_fixture("language_model"));
    searcher.options.min_len = 100;
    searcher.options.beam = 2 * FIXTURE_SYMBOLS;
    for (int start = 1; start >= 0; start--) {
        searcher.special.start = start ? QT_EOS : QT_NO_ID;
        const qt_search_input *inputs = random_inputs(&searcher);
        const qt_search_output *outputs = search(&searcher, inputs, 20);
        for (size_t i = 0; i < 20; i++)
            assert_int_equal(start + inputs[i].length + outputs[i].length, FIXTURE_POSITIONS);
    }
}

static qt_status search_one(const qt_searcher *searcher, int32_t length) {
    qt_search_input input = {test_alloc((size_t)length, sizeof(int32_t)), length, 0};
    return qt_search(searcher, &input, 1, &test_arena, &(qt_search_output){0}, &test_error);
}

static void failures_are_errors(void **state) {
    (void)state;
    fairseq_fixture *fixture = open_fairseq_fixture("post_norm");
    qt_searcher searcher = searcher_of(fixture);
    assert_ok(search_one(&searcher, FIXTURE_POSITIONS));
    assert_fails(search_one(&searcher, FIXTURE_POSITIONS + 1), QT_ERR_INPUT, "15 tokens", "takes 14");
    assert_fails(search_one(&searcher, 0), QT_ERR_INPUT, "empty");
    captured_reports *reports = capture_reports();
    reports->stop_at_poll = 2;
    searcher.reporter = &reports->reporter;
    assert_int_equal(search_one(&searcher, 3), QT_ERR_INTERRUPTED);
    searcher.options.temperature = 0;
    assert_fails(search_one(&searcher, 3), QT_ERR_USAGE, "temperature");

    poison_fairseq_fixture(fixture, "decoder.output_projection.weight");
    searcher = searcher_of(fixture);
    assert_fails(search_one(&searcher, 3), QT_ERR_NUMERIC, "not finite");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(an_output_does_not_depend_on_its_batch),
        TEST(nor_on_the_threads_that_take_the_batches),
        TEST(the_seed_decides_samples_and_one_choice_is_greedy),
        TEST(any_of_several_ends_finishes_an_output),
        TEST(a_repetition_penalty_changes_what_repeats),
        TEST(tokens_are_drawn_by_their_probability),
        TEST(banned_runs_never_repeat),
        TEST(a_prompt_leaves_the_remaining_positions),
        TEST(failures_are_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
