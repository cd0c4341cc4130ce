#include "train/task.h"

#include "base/numbers.h"
#include "train/task_vocabularies.h"

#include <string.h>

enum { DEFAULT_TOKENS_PER_SAMPLE = 1024 };

static const char *const break_modes[] = {
    [QT_BREAK_NONE] = "none", [QT_BREAK_COMPLETE] = "complete", [QT_BREAK_EOS] = "eos"};

static const char *recorded_text(const qt_model *model, const char *name) {
    return model ? json_string_value(json_object_get(model->dict->architecture, name)) : NULL;
}

qt_dataset_options qt_task_dataset_options(const qt_task_options *options, const qt_model *model) {
    qt_dataset_options chosen = options->dataset;
    if (model)
        chosen.kind = model->has_encoder ? QT_DATA_PARALLEL : QT_DATA_MONOLINGUAL;
    if (!chosen.source_language && !chosen.target_language) {
        chosen.source_language = recorded_text(model, "source_lang");
        chosen.target_language = recorded_text(model, "target_lang");
    }
    return chosen;
}

static qt_corpus_options corpus_options(const qt_task_options *options, const qt_model *model) {
    qt_corpus_options chosen = {.tokens_per_sample = options->tokens_per_sample};
    if (!chosen.tokens_per_sample && model) {
        int64_t recorded =
            json_integer_value(json_object_get(model->dict->architecture, "tokens_per_sample"));
        chosen.tokens_per_sample = qt_min(recorded > 0 ? recorded : INT64_MAX, model->body.max_positions);
    }
    if (!chosen.tokens_per_sample)
        chosen.tokens_per_sample = DEFAULT_TOKENS_PER_SAMPLE;
    const char *mode = options->break_mode ? options->break_mode : recorded_text(model, "sample_break_mode");
    for (size_t i = 0; mode && i < QT_COUNT(break_modes); i++)
        if (strcmp(mode, break_modes[i]) == 0)
            chosen.break_mode = (qt_break_mode)i;
    return chosen;
}

qt_status qt_task_open(qt_task *task, const char *path, const qt_task_options *options, const qt_model *model,
                       const qt_reporter *reporter, qt_error *err) {
    *task = (qt_task){.options = *options, .corpus = corpus_options(options, model), .reporter = reporter};
    if (!options->max_tokens && !options->batch_size)
        task->options.max_tokens = qt_max(QT_DEFAULT_MAX_TOKENS, task->corpus.tokens_per_sample);
    qt_dataset_options chosen = qt_task_dataset_options(options, model);
    QT_TRY(qt_dataset_open(&task->dataset, path, &chosen, reporter, err));
    if (task->dataset.kind == QT_DATA_PARALLEL && (options->tokens_per_sample || options->break_mode))
        qt_report(reporter, QT_LEVEL_NOTICE, "--%s has no effect: a translation's samples are its lines",
                  options->tokens_per_sample ? "tokens-per-sample" : "sample-break-mode");
    return qt_task_choose_vocabularies(task, model, err);
}

void qt_task_release(qt_task *task) {
    qt_vocabularies_release(&task->vocabularies);
    qt_dataset_release(&task->dataset);
    *task = (qt_task){0};
}

qt_status qt_task_describe(const qt_task *task, qt_state_dict *dict, qt_error *err) {
    const qt_vocabularies *words = &task->vocabularies;
    json_t *fields =
        task->dataset.kind == QT_DATA_PARALLEL
            ? json_pack("{s:s?, s:s?, s:i, s:i}", "source_lang", task->dataset.languages[QT_SOURCE],
                        "target_lang", task->dataset.languages[QT_TARGET], "source_vocab_size",
                        qt_vocabulary_size(&words->source), "target_vocab_size",
                        qt_vocabulary_size(&words->target))
            : json_pack("{s:I, s:s, s:i}", "tokens_per_sample", (json_int_t)task->corpus.tokens_per_sample,
                        "sample_break_mode", break_modes[task->corpus.break_mode], "target_vocab_size",
                        qt_vocabulary_size(&words->target));
    int failed = json_object_update(dict->architecture, fields);
    json_decref(fields);
    if (failed)
        return QT_FAIL_MEMORY(err);
    return qt_task_attach_vocabularies(task, dict, err);
}

// fairseq reads train1, train2 and so on as more of train.
static void notice_shards(const qt_task *task, const char *name) {
    QT_AUTO(qt_buffer) shard = {0};
    qt_buffer_format(&shard, "%s1", name);
    if (qt_dataset_has_split(&task->dataset, qt_buffer_text(&shard)))
        qt_report(
            task->reporter, QT_LEVEL_NOTICE,
            "%s: only the split '%s' is read, not '%s' or later shards; join their text to use them all",
            task->dataset.path, name, qt_buffer_text(&shard));
}

static qt_status load_split(qt_split *split, const qt_task *task, const qt_model *model, const char *name,
                            qt_batch_options batches, qt_error *err) {
    notice_shards(task, name);
    qt_corpus_options corpus = task->corpus;
    corpus.keep_references = !batches.shuffle && model->has_encoder;
    batches.batch_size_multiple = task->options.batch_size_multiple;
    batches.max_positions[QT_SOURCE] = model->encoder.max_positions;
    batches.max_positions[QT_TARGET] = model->body.max_positions;
    QT_TRY(qt_corpus_load(&split->corpus, &task->dataset, name, &task->vocabularies, &corpus, task->reporter,
                          err));
    return qt_batch_plan_make(&split->plan, &split->corpus, &batches, task->reporter, err);
}

qt_status qt_split_load_for_training(qt_split *split, const qt_task *task, const qt_model *model,
                                     const char *name, uint64_t seed, qt_error *err) {
    qt_batch_options batches = {.max_tokens = task->options.max_tokens,
                                .batch_size = task->options.batch_size,
                                .skip_overlong = true,
                                .shuffle = true,
                                .seed = seed};
    return load_split(split, task, model, name, batches, err);
}

qt_status qt_split_load_for_evaluation(qt_split *split, const qt_task *task, const qt_model *model,
                                       const char *name, qt_error *err) {
    const qt_task_options *options = &task->options;
    qt_batch_options batches = {
        .max_tokens = options->max_tokens_valid ? options->max_tokens_valid : options->max_tokens,
        .batch_size = options->batch_size_valid ? options->batch_size_valid : options->batch_size,
        .skip_overlong = options->skip_overlong};
    return load_split(split, task, model, name, batches, err);
}

void qt_split_release(qt_split *split) {
    qt_batch_plan_release(&split->plan);
    qt_corpus_release(&split->corpus);
}
