// Training and quantizing under mpirun.
#include "base/path.h"
#include "kernels/ranks/mpi.h"
#include "tests/support/toy_zoo.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// With its usual epsilon, Adam would magnify the rounding in gradients that are truly 0.
#define LOGGED " --adam-eps 1e-4 --log-interval 1 --json --threads 1 --save-interval 999 "

static test_process *start_ranks(run_options options, int count, const char *line) {
    if (qt_mpi_check_built(&test_error) != QT_OK)
        skip_without("Open MPI");
    write_text("rank.sh", "echo $$ > pid$OMPI_COMM_WORLD_RANK; exec \"$@\"\n");
    options.program = "mpirun";
    // Open MPI keeps some memory to the end.
    return start_line(
        options, test_format("--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 "
                             "-x LSAN_OPTIONS=detect_leaks=0 -n %d sh rank.sh %s %s",
                             count, qtool_program(), line));
}

#define ON_RANKS(count, ...) finish_process(start_ranks((run_options){0}, count, test_format(__VA_ARGS__)))

// A batch norm's running statistics are rank 0's alone.
static void assert_near_weights(const char *a, const char *b) {
    run_result result =
        QTOOL_LINE("diff %s/checkpoint_last.bin %s/checkpoint_last.bin --tolerance 1e-4 --json", a, b);
    assert_contains(result.out, "\"missing\": [], \"unexpected\": []");
    json_auto_t *found = json_loads(result.out, 0, NULL);
    const json_t *names = json_object_get(found, "mismatched");
    assert_true(json_is_array(names));
    for (size_t i = 0; i < json_array_size(names); i++)
        assert_contains(json_string_value(json_array_get(names, i)), ".running_");
}

static void two_ranks_are_one_process_with_two_batches_an_update(void **state) {
    (void)state;
    for (const toy_architecture *toy = write_toy_zoo(); toy->name; toy++) {
        run_result shared = ON_RANKS(2, "%s" LOGGED "--max-update 10 --update-freq 1 --save-dir two-%s",
                                     toy->command, toy->name);
        if (toy->carries_state) {
            assert_int_not_equal(shared.status, 0);
            assert_contains(shared.err, "carries its state");
            assert_lacks(shared.err, "rank 1");
            continue;
        }
        run_result alone = QTOOL_LINE("%s" LOGGED "--max-update 10 --update-freq 2 --save-dir one-%s",
                                      toy->command, toy->name);
        assert_same_losses(toy->name, alone, shared, 10, 1e-4);
        assert_near_weights(test_format("one-%s", toy->name), test_format("two-%s", toy->name));
    }
}

static void a_run_resumes_on_another_number_of_ranks(void **state) {
    (void)state;
    const char *command = test_format("%s" LOGGED "--optimizer sgd --lr 0.1", write_toy_zoo()->command);
    assert_exit(QTOOL_LINE("%s --update-freq 6 --max-update 12 --save-dir one", command), 0);
    assert_exit(ON_RANKS(2, "%s --update-freq 3 --max-update 4 --save-dir many", command), 0);
    assert_exit(ON_RANKS(3, "%s --update-freq 2 --max-update 9 --save-dir many", command), 0);
    assert_exit(QTOOL_LINE("%s --update-freq 6 --max-update 12 --save-dir many", command), 0);
    assert_near_weights("one", "many");
}

static void fairseqs_flag_starts_the_ranks(void **state) {
    (void)state;
    run_options leaky = {.environment = RUN_ARGUMENTS("LSAN_OPTIONS=detect_leaks=0")};
    run_result result =
        finish_process(start_toy_training(leaky, "--max-update 2 --distributed-world-size 2"));
    bool built = qt_mpi_check_built(&test_error) == QT_OK;
    assert_exit(result, !built);
    assert_contains(result.err, built ? "2 ranks, each on cpu" : "this build has no MPI");
}

static void fine_tuning_in_quantize_is_shared_too(void **state) {
    (void)state;
    assert_exit(TRAIN_TOY("--max-update 30 --save-dir run"), 0);
    write_text("pq.yaml", "rules:\n- {match: '.*fc[12]', encoding: pq, block_size: 4, centroids: 16}\n");
    const char *command = "quantize run/checkpoint_last.bin --config pq.yaml --data data --finetune-updates "
                          "6 --batch-size 8 --threads 1 --json";
    run_result shared = ON_RANKS(2, "%s -o two.bin", command);
    only_json_line(shared);
    assert_exit(QTOOL_LINE("%s -o one.bin --update-freq 2", command), 0);
    assert_close(last_number(QTOOL_LINE("eval one.bin data --json"), NULL, "loss"),
                 last_number(QTOOL_LINE("eval two.bin data --json"), NULL, "loss"), 1e-4);
}

static double divergence_of(run_result result) {
    assert_exit(result, 0);
    return json_number_value(json_object_get(json_object_get(only_json_line(result), "check"), "kl"));
}

// They sum in another order, so a few codes may differ. Three ranks are more than a mixture has batches.
static void ranks_share_calibration_and_coding(void **state) {
    (void)state;
    for (const toy_architecture *toy = write_toy_zoo(); toy->name; toy++) {
        bool has_experts = strcmp(toy->name, "mixtral") == 0;
        if (!has_experts && strcmp(toy->name, "transformer") != 0)
            continue;
        assert_exit(QTOOL_LINE("%s --max-update 10 --save-dir %s", toy->command, toy->name), 0);
        write_text("int.yaml", "rules:\n- {role: matrix, encoding: int, bits: 4}\n");
        const char *command =
            test_format("quantize %s/checkpoint_last.bin --config int.yaml --threads 1 --json "
                        "--calibration-tokens %d --force -o",
                        toy->name, has_experts ? 2000 : 6000);
        double alone = divergence_of(QTOOL_LINE("%s one.bin", command));
        assert_close(divergence_of(ON_RANKS(2 + has_experts, "%s shared.bin", command)) / alone, 1, 0.05);
        assert_exit(QTOOL_LINE("diff one.bin shared.bin --tolerance 0.02"), 0);
    }
}

static void stages_agree_on_a_batch_norms_statistics(void **state) {
    (void)state;
    write_toy_zoo();
    assert_exit(QTOOL_LINE("train rows.tsv --arch awd_lstm --embed-dim 16 --hidden-size 24 --lstm-layers 2 "
                           "--max-update 4 --save-dir run"),
                0);
    assert_exit(ON_RANKS(2, "quantize run/checkpoint_last.bin --data rows.tsv --bits 12 --finetune-updates "
                            "20 --batch-size 8 --threads 1 -o two.bin"),
                0);
}

static void gpus_sum_by_nccl_unless_ranks_share_one(void **state) {
    (void)state;
    const char *command = test_format("%s" LOGGED "--max-update 6 --no-save", write_toy_zoo()->command);
    run_result alone = QTOOL_LINE("%s --update-freq 2", command);
    for (int gpus = 1; gpus <= 2; gpus++) {
        run_result shared =
            finish_process(start_ranks(on_emulator(test_format("QTOOL_EMULATED_GPUS=%d", gpus)), 2,
                                       test_format("%s --device cuda", command)));
        assert_same_losses("cards", alone, shared, 6, 1e-3);
        assert_int_equal(strstr(shared.err, "joined by NCCL") != NULL, gpus == 2);
    }
}

static void killing_a_rank_ends_the_job_and_leaves_a_whole_checkpoint(void **state) {
    (void)state;
    const char *command =
        test_format("%s --json --threads 1 --log-interval 1 --save-interval-updates 2 --save-dir run",
                    write_toy_zoo()->command);
    for (int victim = 0; victim < 2; victim++) {
        test_process *job = start_ranks((run_options){0}, 2, test_format("%s --max-update 100000", command));
        await_output(job, "\"event\": \"valid\"");
        while (!qt_path_exists("run/checkpoint_last.bin"))
            usleep(1000);
        kill((pid_t)strtol(read_bytes(test_format("pid%d", victim), NULL), NULL, 10), SIGKILL);
        run_result result = finish_process(job);
        assert_int_not_equal(result.status, 0);
        assert_contains(result.err, test_format("rank %d", victim), "signal 9");
        assert_exit(QTOOL_LINE("inspect run/checkpoint_last.bin --verify"), 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(two_ranks_are_one_process_with_two_batches_an_update),
        TEST(a_run_resumes_on_another_number_of_ranks),
        TEST(fairseqs_flag_starts_the_ranks),
        TEST(fine_tuning_in_quantize_is_shared_too),
        TEST(ranks_share_calibration_and_coding),
        TEST(stages_agree_on_a_batch_norms_statistics),
        TEST(gpus_sum_by_nccl_unless_ranks_share_one),
        TEST(killing_a_rank_ends_the_job_and_leaves_a_whole_checkpoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
