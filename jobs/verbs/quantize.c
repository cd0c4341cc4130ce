// `qtool quantize`: its options, the checks between them, and its result as JSON.
#include "jobs/quantize.h"

#include "convert/formats.h"
#include "jobs/batch.h"
#include "jobs/groups/groups.h"
#include "jobs/history.h"
#include "jobs/output/quantize_files.h"
#include "jobs/output/train_events.h"
#include "jobs/quantize/by_rule.h"
#include "jobs/results.h"
#include "jobs/verbs/steps.h"

#include <string.h>

typedef struct quantize_job {
    qt_quantize_options options;
    qt_tuning_options tuning; // its task is the calibration's too
} quantize_job;

#define FIELD(member) QT_FIELD(quantize_job, options.member)

// "2,3.5,20MB", or a JSON list of those. A plain number is bits per weight.
static qt_status parse_sweep(qt_options *options, const char *value, void *field, qt_error *err) {
    static const char *const separators = "[],\"";
    static const qt_option as_bits = {.kind = QT_OPTION_DOUBLE,
                                      QT_RANGE(QT_LEAST_BUDGET_BITS, QT_MOST_BUDGET_BITS)};
    static const qt_option as_bytes = {.kind = QT_OPTION_SIZE};
    qt_sweep_sizes *sizes = field;
    *sizes = (qt_sweep_sizes){0};
    char *copy = qt_arena_string(options->arena, value);
    if (!copy)
        return QT_FAIL_MEMORY(err);
    char *rest = NULL;
    for (char *word = strtok_r(copy, separators, &rest); word; word = strtok_r(NULL, separators, &rest)) {
        if (sizes->count == QT_MAX_SWEEP_SIZES)
            return QT_FAIL(err, QT_ERR_USAGE, "give at most %d sizes", QT_MAX_SWEEP_SIZES);
        qt_file_size *size = &sizes->items[sizes->count++];
        word += strspn(word, " ");
        QT_TRY(qt_parse_option_number(word, &(double){0}, err) == QT_OK
                   ? qt_store_option(options, &as_bits, word, &size->bits_per_weight, err)
                   : qt_store_option(options, &as_bytes, word, &size->bytes, err));
    }
    return sizes->count ? QT_OK : QT_FAIL(err, QT_ERR_USAGE, "give some sizes, such as 2,3,4,5 or 10MB,20MB");
}

static const qt_option own[] = {
    {"config", FIELD(recipe_path), "RECIPE", "a YAML recipe, in qtool's form or fairseq's",
     .aliases = "quantization-config-path"},
    {"preset", QT_BY_NAME(STRING), "NAME", "a built-in recipe, such as balanced, tiny, int8, pq or q4_k"},
    {"bits", FIELD(bits_per_weight), "N", "make the best model that takes N bits a weight, all in",
     QT_RANGE(QT_LEAST_BUDGET_BITS, QT_MOST_BUDGET_BITS)},
    {"target-size", QT_SIZE_FIELD(quantize_job, options.target_bytes), "SIZE",
     "make the best model that fits SIZE, such as 20MB"},
    {"sweep", QT_CUSTOM(quantize_job, options.sweep, parse_sweep), "SIZES",
     "write no model, but show the quality at each size, such as 2,3,4,5 (bits) or 10MB,20MB"},
    {"output", FIELD(output), "OUT", "where to write, instead of the recipe's output", .short_name = 'o'},
    {"to", FIELD(to), "FORMAT",
     "the output's format, if its name does not say: compressed-tensors, gptq, awq or mlx, for example"},
    {"graph", FIELD(graph), "FILE", "for an ONNX output: the model's exported graph, to put the codes into"},
    {"data", QT_BY_NAME(STRING), "DATA", "what to calibrate and fine-tune on, instead of the recipe's data"},
    {"report", FIELD(report), "FILE", "also write a page of HTML on size, quality and layers"},
    {"write-recipe", FIELD(recipe_output), "FILE", "also write each tensor's encoding as a recipe"},
    {"allow-collapse", FIELD(allow_collapse), NULL, "write the result even if its quality has collapsed"},
    {"max-memory", QT_SIZE_FIELD(quantize_job, options.max_memory), "SIZE",
     "take at most this much memory, such as 4GB; more than the usual 2 GiB makes a large model faster"},
    {"dry-run", FIELD(dry_run), NULL, "show what each rule takes and its size, and write nothing"},
};
static const qt_option_group group = QT_GROUP("Options", own);

static const qt_option calibration_options[] = {
    {"calibration", FIELD(calibration.data), "FILE",
     "calibrate on this, and not on --data: data, an importance matrix, or statistics from qtool collect"},
    {"calibration-tokens", FIELD(calibration.tokens), "N",
     "how much to calibrate on; default: by the model's size, 32768 for most", QT_RANGE(1, 1 << 24)},
    {"measurements", FIELD(calibration.measurements), "FILE",
     "keep the model's sensitivity here, or reuse it: trying another size is then faster"},
    {"self-calibration", QT_BY_NAME(BOOL), NULL,
     "calibrate on text that the model writes, as it does anyway without --data"},
    {"no-calibration", QT_BY_NAME(BOOL), NULL,
     "choose codes by the weights alone, even where nothing can check the result"},
};
static const qt_option_group calibration_group = QT_GROUP("Calibration", calibration_options);

static json_t *tensor_json(const void *item) {
    const qt_quantized_tensor *tensor = item;
    json_t *rule = tensor->rule ? json_pack("{s:i, s:o}", "line", tensor->rule->line, "match",
                                            qt_json_shown(tensor->match))
                                : json_null();
    return json_pack("{s:o, s:s, s:s, s:o, s:I, s:o, s:o, s:o, s:o, s:o}", "name",
                     qt_json_shown(tensor->name), "role", qt_role_name(tensor->role), "dtype",
                     qt_dtype_name(tensor->dtype), "encoding", qt_encoding_to_json(&tensor->encoding),
                     "bytes", (json_int_t)tensor->bytes, "error", qt_json_number(tensor->error),
                     "expected_kl", qt_json_number(tensor->expected_kl), "rule", rule, "stage",
                     tensor->stage ? json_integer(tensor->stage) : json_null(), "tied_to",
                     qt_json_shown(tensor->tied_to));
}

static json_t *calibration_json(const qt_quantize_result *result) {
    if (!result->calibration)
        return json_null();
    json_t *object = json_pack("{s:o, s:I}", "data", qt_json_shown(result->calibration), "tokens",
                               (json_int_t)result->calibration_tokens);
    json_auto_t *check = qt_check_to_json(result);
    if (json_is_null(check) || json_object_update_missing(object, check) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *costs_json(const qt_quantize_result *result) {
    const qt_costs *costs = &result->costs;
    if (!costs->count && !costs->unmeasured)
        return json_null();
    json_auto_t *names = json_array();
    for (size_t i = 0; i < costs->count; i++)
        if (json_array_append_new(names, qt_json_shown(qt_costliest(result, i)->name)) != 0)
            return NULL;
    return json_pack("{s:O, s:o, s:b, s:I, s:o}", "ranking", names, "expected_kl",
                     qt_json_number(costs->count ? costs->total : NAN), "relative", costs->are_relative,
                     "unmeasured", (json_int_t)costs->unmeasured, "why_unmeasured",
                     qt_json_shown(costs->why_unmeasured));
}

static json_t *point_json(const qt_quantize_result *result, const qt_sweep_point *point) {
    return json_pack("{s:I, s:I, s:o, s:o, s:o, s:b, s:b}", "budget_bytes", (json_int_t)point->budget_bytes,
                     "file_bytes", (json_int_t)point->file_bytes, "bits_per_weight",
                     qt_json_number(qt_bits_per_weight_of(result, point->file_bytes)), "kl",
                     qt_json_number(point->quality.divergence), "loss",
                     qt_json_number(point->quality.losses[1]), "measured", point->is_measured, "collapsed",
                     qt_has_collapsed(&point->quality, false));
}

// A quantizing's record of the size that was measured, with all the points.
json_t *qt_sweep_json(const qt_request *request, const void *answer) {
    const qt_quantize_result *result = answer;
    json_auto_t *points = json_array();
    for (size_t i = 0; i < result->point_count; i++)
        if (json_array_append_new(points, point_json(result, &result->points[i])) != 0)
            return NULL;
    return qt_json_with(qt_quantized_json(request, answer), "sweep", json_incref(points));
}

json_t *qt_quantized_json(const qt_request *request, const void *answer) {
    const qt_quantize_result *result = answer;
    bool dry_run = result->is_dry_run;
    json_t *record = json_pack(
        "{s:o, s:b, s:I, s:I, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "output",
        qt_json_shown(dry_run || result->is_written ? qt_output_name(request, result->output) : NULL),
        "dry_run", dry_run, "file_bytes", (json_int_t)result->file_bytes, "parameters",
        (json_int_t)result->parameters, "bits_per_weight", qt_json_number(qt_result_bits_per_weight(result)),
        "seconds", qt_json_number(result->seconds), "budget_bytes",
        result->budget_bytes ? json_integer((json_int_t)result->budget_bytes) : json_null(), "calibration",
        calibration_json(result), "check", qt_check_to_json(result), "costs", costs_json(result), "tensors",
        qt_json_list(result->tensors, result->tensor_count, sizeof *result->tensors, tensor_json));
    const qt_estimate *estimate = &result->estimate;
    if (dry_run)
        return qt_json_with_rules(record, result);
    return qt_json_with(record, "estimate",
                        json_pack("{s:o, s:I, s:I}", "seconds", qt_json_number(estimate->seconds),
                                  "memory_bytes", (json_int_t)estimate->memory_bytes, "disk_bytes",
                                  (json_int_t)estimate->disk_bytes));
}

qt_status qt_answer_quantized(qt_request *request, const qt_quantize_result *result, qt_status status,
                              qt_error *err) {
    if (status == QT_ERR_COLLAPSED)
        request->failure = err;
    if ((status == QT_OK && !request->ranks.rank) || (status == QT_ERR_COLLAPSED && request->common.json))
        QT_TRY(qt_answer(request, result->point_count ? qt_sweep_json : qt_quantized_json, result, err));
    return status;
}

qt_status qt_load_requested_recipe(const qt_request *request, qt_recipe *recipe, qt_error *err) {
    const char *config = qt_given_text(&request->options, "config");
    const char *preset = qt_given_text(&request->options, "preset");
    if (config && preset)
        return QT_FAIL_OPTIONS(&request->options, err, "--config and --preset each give a recipe; keep one");
    if (config)
        return qt_recipe_read(recipe, config, request->reporter, err);
    if (preset)
        return qt_recipe_preset(recipe, preset, request->reporter, err);
    *recipe = (qt_recipe){.name = "the budget"};
    return QT_OK;
}

static bool asks_for_budget(const qt_quantize_options *job) {
    return job->bits_per_weight > 0 || job->target_bytes || job->sweep.count;
}

static bool sets_length(const qt_recipe *recipe, const qt_options *known) {
    for (size_t i = 0; i < recipe->train.count; i++) {
        const char *name = recipe->train.items[i].name;
        const qt_bound_option *option = qt_find_option(known, name + strspn(name, "-"));
        if (option == qt_find_option(known, "finetune-updates") ||
            option == qt_find_option(known, "finetune-epochs"))
            return true;
    }
    return false;
}

// To be called before the recipe's flags are applied, since those may be meant for `train`.
static void notice_tuning_flags(const qt_options *flags) {
    static const qt_option_group *const groups[] = {
        &qt_finetune_group, &qt_series_group,       &qt_noise_group,    &qt_batch_group,
        &qt_dropout_group,  &qt_optimization_group, &qt_schedule_group, &qt_validation_group};
    for (size_t g = 0; g < QT_COUNT(groups); g++)
        for (size_t i = 0; i < groups[g]->count; i++)
            qt_notice_no_effect(flags, groups[g]->options[i].name,
                                " without --finetune-updates or --finetune-epochs");
}

// A length that the caller gives overrides the recipe's, in either unit. A program that calls the library
// must give one, since no recipe is to start a long training inside it.
static qt_status apply_recipe_flags(qt_request *request, const qt_recipe *recipe, qt_tuning_options *tuning,
                                    qt_error *err) {
    const qt_options *flags = &request->options;
    int64_t updates = tuning->updates;
    int64_t epochs = tuning->epochs;
    if (updates && epochs)
        return QT_FAIL_OPTIONS(flags, err,
                               "--finetune-updates and --finetune-epochs each give a length; keep one");
    if (qt_was_given(flags, "finetune-updates") || qt_was_given(flags, "finetune-epochs")) {
        QT_TRY(qt_apply_recipe_flags(request, recipe, err));
        tuning->updates = updates;
        tuning->epochs = epochs;
        return QT_OK;
    }
    if (flags->from_json || !sets_length(recipe, flags))
        notice_tuning_flags(flags);
    return flags->from_json ? QT_OK : qt_apply_recipe_flags(request, recipe, err);
}

static const char *data_of(const qt_request *request, const qt_recipe *recipe) {
    const char *given = qt_given_text(&request->options, "data");
    return given ? given : recipe->data;
}

static qt_status report_event(void *user, const qt_train_event *event, qt_error *err) {
    const qt_request *request = user;
    QT_AUTO(qt_buffer) line = {0};
    qt_describe_train_event(event, &line);
    qt_report(request->reporter, QT_LEVEL_INFO, "%s", qt_buffer_text(&line));
    return qt_buffer_check(&line, err);
}

static qt_status settle_tuning(qt_request *request, const qt_recipe *recipe, json_t *settings,
                               qt_tuning_options *tuning, qt_error *err) {
    const qt_options *flags = &request->options;
    tuning->data = data_of(request, recipe);
    if (!tuning->data)
        return QT_FAIL_OPTIONS(flags, err,
                               "nothing to fine-tune on; give --data, or put 'data:' in the recipe");
    QT_TRY(qt_settle_training(request, &tuning->training, &tuning->task, err));
    qt_notice_no_effect(flags, "quant-noise-pq-block-size", ": the noise takes the blocks of %s",
                        recipe->name);
    tuning->imitates = qt_option_is(flags, "quant-noise-kind", "imitate");
    tuning->training.on_event = report_event;
    tuning->settings = settings;
    return qt_collect_settings(flags, &qt_dropout_group, settings, err);
}

static qt_status settle_calibration(const qt_request *request, const qt_recipe *recipe,
                                    qt_calibration_options *calibration, qt_error *err) {
    const qt_options *flags = &request->options;
    bool never = qt_value_of(flags, "no-calibration").on;
    bool on_own_text = qt_value_of(flags, "self-calibration").on;
    if ((never && on_own_text) || (calibration->data && (never || on_own_text)))
        return QT_FAIL_OPTIONS(
            flags, err,
            "--calibration, --self-calibration and --no-calibration contradict each other; keep one");
    const char *data = data_of(request, recipe);
    // A recipe may come without its data, which these flags can do without.
    calibration->judge = qt_was_given(flags, "data") || (data && qt_path_exists(data)) ? data : NULL;
    if (never || on_own_text)
        calibration->when = never ? QT_CALIBRATE_NEVER : QT_CALIBRATE_ALWAYS;
    else if (!calibration->data)
        calibration->data = data;
    return QT_OK;
}

static qt_status check_sweep(const qt_request *request, qt_error *err) {
    static const char *const clashes[] = {"bits",    "target-size",      "output",          "write-recipe",
                                          "dry-run", "finetune-updates", "finetune-epochs", "out-dir"};
    for (size_t i = 0; i < QT_COUNT(clashes); i++) {
        if (!qt_was_given(&request->options, clashes[i]))
            continue;
        QT_AUTO(qt_buffer) message = {0};
        qt_buffer_format(&message,
                         "--sweep and --%s do not go together, since a sweep only compares sizes; "
                         "pick one from its table, and then quantize",
                         clashes[i]);
        QT_TRY(qt_buffer_check(&message, err));
        return QT_FAIL_OPTIONS(&request->options, err, message.data);
    }
    return QT_OK;
}

// Another runtime's format has a usual scheme, so --to alone says enough.
static qt_status load_usual_preset(const qt_request *request, qt_recipe *recipe, qt_error *err) {
    const qt_quantize_options *job = request->arguments;
    const qt_format *format = NULL;
    QT_TRY(qt_choose_format(job->output ? job->output : "", job->to, &format, err));
    if (!format->target)
        return QT_FAIL_OPTIONS(
            &request->options, err,
            "no recipe; give --bits 4 or --target-size SIZE, --config RECIPE, or --preset int8");
    return qt_recipe_preset(recipe, "w4a16", request->reporter, err);
}

// `settings` is an empty object, for the rates of dropout.
static qt_status settle(qt_request *request, qt_recipe *recipe, json_t *settings, qt_error *err) {
    const qt_options *flags = &request->options;
    quantize_job *whole = request->arguments;
    qt_quantize_options *job = &whole->options;
    qt_tuning_options *tuning = &whole->tuning;
    if (job->bits_per_weight > 0 && job->target_bytes)
        return QT_FAIL_OPTIONS(flags, err, "--bits and --target-size each give a budget; keep one");
    if (job->sweep.count)
        QT_TRY(check_sweep(request, err));
    bool has_choice = asks_for_budget(job) || qt_was_given(flags, "config") || qt_was_given(flags, "preset");
    QT_TRY(has_choice ? qt_load_requested_recipe(request, recipe, err)
                      : load_usual_preset(request, recipe, err));
    QT_TRY(apply_recipe_flags(request, recipe, tuning, err));
    if ((tuning->updates || tuning->epochs) && job->sweep.count) {
        qt_report(request->reporter, QT_LEVEL_NOTICE, "%s: a sweep leaves out the recipe's fine-tuning",
                  recipe->name);
    } else if (tuning->updates || tuning->epochs) {
        QT_TRY(settle_tuning(request, recipe, settings, tuning, err));
        job->tuning = tuning;
    }
    if (!asks_for_budget(job))
        job->bits_per_weight = recipe->bits;
    job->recipe = recipe;
    job->input = request->operands.count ? request->operands.items[0] : NULL;
    job->overwrite = request->common.force;
    job->compute = qt_request_compute(request);
    job->comm = job->dry_run || job->sweep.count ? NULL : request->comm;
    job->seed = request->common.seed;
    job->calibration.task = tuning->task;
    job->output_is_piped = request->output_is_piped;
    job->reporter = request->reporter;
    return settle_calibration(request, recipe, &job->calibration, err);
}

static void prepare(void *arguments, void *parts[QT_PARTS]) {
    quantize_job *job = arguments;
    job->options.keep_after = QT_USUAL_KEEP_AFTER;
    job->tuning.distillation = -1;
    job->tuning.training = qt_train_defaults();
    job->tuning.training.schedule.kind = QT_SCHEDULE_POLYNOMIAL;
    parts[QT_PART_TUNING] = &job->tuning;
    parts[QT_PART_TRAINING] = &job->tuning.training;
    parts[QT_PART_TASK] = &job->tuning.task;
}

static qt_status run(qt_request *request, qt_error *err) {
    const qt_quantize_options *job = request->arguments;
    QT_AUTO(qt_recipe) recipe = {0};
    json_auto_t *settings = json_object();
    QT_TRY(qt_check_batch_options(request, err));
    if (request->operands.count > 1 && !request->batch.out_folder)
        return QT_FAIL_OPTIONS(&request->options, err, "several inputs need --out-dir DIR");
    QT_TRY(settle(request, &recipe, settings, err));
    json_auto_t *step = NULL;
    QT_TRY(qt_step_of_request(request, &recipe, &step, err));
    ((quantize_job *)request->arguments)->options.step = step;
    if (request->batch.out_folder)
        return qt_quantize_many(request, err);
    bool is_first = !request->ranks.rank;
    QT_AUTO(qt_quantize_result) result = {0};
    qt_status status = job->comm || is_first ? qt_quantize(job, &result, err) : QT_OK;
    result.is_dry_run = job->dry_run;
    if (status == QT_OK && is_first && job->recipe_output)
        QT_TRY(qt_write_chosen_recipe(job->recipe_output, &result, job->overwrite, err));
    if (status == QT_OK && is_first && job->report)
        QT_TRY(qt_write_report(job->report, &result, job->overwrite, err));
    return qt_answer_quantized(request, &result, status, err);
}

const qt_job qt_job_quantize = {
    .name = "quantize",
    .summary = "make a checkpoint smaller, to a size or by a recipe",
    .operands = "[CKPT...]",
    .description =
        "Every tensor keeps its name, and the result runs without the recipe. Optimizer state is "
        "left out. A model that qtool runs is compared with the original first, and a collapse exits with 3. "
        "It ends with the tensors that cost most, by the KL divergence that each is expected to add.",
    .min_operands = 0,
    .max_operands = QT_ANY_NUMBER,
    .examples = {{"Make the best model of 20 MB",
                  "qtool quantize ./model --target-size 20MB --data text.txt -o model.bin"},
                 {"See what four sizes would cost, before choosing one",
                  "qtool quantize ./model --sweep 2,3,4,5 --data text.txt --report sizes.html"},
                 {"Follow a recipe that names its input and output", "qtool quantize --config pq.yaml"},
                 {"Make a file for llama.cpp", "qtool quantize ./SmolLM2-135M --preset q4_k_m -o model.gguf"},
                 {"Make a 4-bit folder for vLLM or transformers",
                  "qtool quantize ./SmolLM2-135M --to compressed-tensors -o SmolLM2-W4A16"},
                 {"Fine-tune between the stages", "qtool quantize run/checkpoint_best.bin --config pq.yaml "
                                                  "--data data --finetune-epochs 3 -o model.bin"},
                 {"Quantize a tree of runs",
                  "qtool quantize runs --preset int8 --out-dir small --skip-existing"},
                 {"See what a recipe would do", "qtool quantize model.pt --config pq.yaml --dry-run"}},
    .groups = {&group, &calibration_group, &qt_tree_group, &qt_mirror_group, &qt_finetune_group,
               QT_TRAINING_GROUPS},
    .prepare = prepare,
    .trains = true,
    .arguments_size = sizeof(quantize_job),
    .run = run,
};
