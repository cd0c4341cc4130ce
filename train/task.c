#include "train/task.h"

#include "base/numbers.h"
#include "base/path.h"
#include "text/attached_vocabularies.h"

#include <inttypes.h>
#include <string.h>

enum { DEFAULT_TOKENS_PER_SAMPLE = 1024 };

static const char *const break_modes[] = {
    [QT_BREAK_NONE] = "none", [QT_BREAK_COMPLETE] = "complete", [QT_BREAK_EOS] = "eos"};

static const char *recorded_text(const qt_model *model, const char *name) {
    return model ? json_string_value(json_object_get(model->dict->architecture, name)) : NULL;
}

static qt_status check_size(const qt_model *model, const qt_vocabulary *vocabulary,
                            const qt_weight *embedding, qt_error *err) {
    if (qt_vocabulary_size(vocabulary) == embedding->rows)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_INPUT,
                   "%s: has %d symbols, but %s of %s has %" PRId64
                   " rows; give the model's own dictionaries with --dict-dir",
                   vocabulary->origin, qt_vocabulary_size(vocabulary), embedding->name,
                   model->dict->path ? model->dict->path : "the model", embedding->rows);
}

static qt_status check_sizes(const qt_model *model, const qt_vocabularies *vocabularies, qt_error *err) {
    if (model->has_encoder)
        QT_TRY(check_size(model, &vocabularies->source, model->encoder.tokens, err));
    return check_size(model, &vocabularies->target, model->decoder.tokens, err);
}

static const char *dictionary_path(qt_arena *arena, const char *folder, const char *language) {
    const char *name = language ? qt_arena_format(arena, "dict.%s.txt", language) : "dict.txt";
    return folder && name ? qt_path_join(arena, folder, name) : NULL;
}

// Leaves them empty if the target's file is not there, unless it is `required`.
static qt_status read_dictionaries(const char *folder, const char *const languages[QT_SIDES], bool parallel,
                                   bool required, qt_vocabularies *vocabularies, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    const char *source = dictionary_path(&scratch, folder, languages[QT_SOURCE]);
    const char *target = dictionary_path(&scratch, folder, parallel ? languages[QT_TARGET] : NULL);
    if (!source || !target)
        return QT_FAIL_MEMORY(err);
    if (!required && !qt_path_exists(target))
        return QT_OK;
    if (parallel && !languages[QT_TARGET])
        return QT_FAIL(err, QT_ERR_USAGE,
                       "%s: the model does not record its languages; name them with -s and -t", folder);
    if (parallel)
        QT_TRY(qt_vocabulary_read(&vocabularies->source, source, err));
    return qt_vocabulary_read(&vocabularies->target, target, err);
}

// The checkpoint's own, else those of --dict-dir, else those beside the file if `look_beside`, else none.
static qt_status find_vocabularies(const qt_task_options *options, const qt_model *model,
                                   const char *const languages[QT_SIDES], bool look_beside,
                                   qt_vocabularies *found, qt_error *err) {
    QT_TRY(
        qt_vocabularies_read(model->dict, model->has_encoder ? &found->source : NULL, &found->target, err));
    if (qt_vocabulary_size(&found->target))
        return QT_OK;
    if (options->dictionary_folder)
        return read_dictionaries(options->dictionary_folder, languages, model->has_encoder, true, found, err);
    if (!look_beside || !model->dict->path)
        return QT_OK;
    QT_AUTO(qt_arena) scratch = {0};
    return read_dictionaries(qt_path_folder(&scratch, model->dict->path), languages, model->has_encoder,
                             false, found, err);
}

static qt_status fail_without_vocabulary(const qt_model *model, qt_error *err) {
    return QT_FAIL(err, QT_ERR_INPUT,
                   "%s: holds no vocabulary; give the folder of its dict.*.txt with --dict-dir",
                   model->dict->path ? model->dict->path : "the model");
}

static qt_dataset_options dataset_options(const qt_task_options *options, const qt_model *model) {
    qt_dataset_options chosen = options->dataset;
    if (model)
        chosen.kind = model->has_encoder ? QT_DATA_PARALLEL : QT_DATA_MONOLINGUAL;
    if (!chosen.source_language && !chosen.target_language) {
        chosen.source_language = recorded_text(model, "source_lang");
        chosen.target_language = recorded_text(model, "target_lang");
    }
    return chosen;
}

qt_status qt_task_vocabularies(const qt_task_options *options, const qt_model *model,
                               qt_vocabularies *vocabularies, qt_error *err) {
    qt_dataset_options chosen = dataset_options(options, model);
    const char *languages[QT_SIDES] = {chosen.source_language, chosen.target_language};
    QT_TRY(find_vocabularies(options, model, languages, true, vocabularies, err));
    if (!qt_vocabulary_size(&vocabularies->target))
        return fail_without_vocabulary(model, err);
    return check_sizes(model, vocabularies, err);
}

// A vocabulary is never built for an existing model: ids that differ from its own would pass unnoticed.
static qt_status use_model_vocabularies(qt_task *task, const qt_model *model, qt_error *err) {
    const qt_dataset *dataset = &task->dataset;
    qt_vocabulary_options options = task->options.vocabulary;
    QT_AUTO(qt_arena) scratch = {0};
    const char *in_data =
        dictionary_path(&scratch, dataset->path, model->has_encoder ? dataset->languages[QT_TARGET] : NULL);
    bool named = options.paths[QT_SOURCE] || options.paths[QT_TARGET] || (in_data && qt_path_exists(in_data));
    QT_AUTO(qt_vocabularies) own = {0};
    QT_TRY(find_vocabularies(&task->options, model, dataset->languages, !named, &own, err));
    if (qt_vocabulary_size(&own.target)) {
        QT_TRY(check_sizes(model, &own, err));
        options.given[QT_SOURCE] = model->has_encoder ? &own.source : NULL;
        options.given[QT_TARGET] = &own.target;
    } else if (!named) {
        return fail_without_vocabulary(model, err);
    }
    QT_TRY(qt_dataset_vocabularies(dataset, &options, &task->vocabularies, task->reporter, err));
    return check_sizes(model, &task->vocabularies, err);
}

static qt_corpus_options corpus_options(const qt_task_options *options, const qt_model *model) {
    qt_corpus_options chosen = {.tokens_per_sample = options->tokens_per_sample};
    if (!chosen.tokens_per_sample && model) {
        int64_t recorded =
            json_integer_value(json_object_get(model->dict->architecture, "tokens_per_sample"));
        chosen.tokens_per_sample = qt_min(recorded > 0 ? recorded : INT64_MAX, model->decoder.max_positions);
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
    qt_dataset_options chosen = dataset_options(options, model);
    QT_TRY(qt_dataset_open(&task->dataset, path, &chosen, reporter, err));
    if (task->dataset.kind == QT_DATA_PARALLEL && (options->tokens_per_sample || options->break_mode))
        qt_report(reporter, QT_LEVEL_NOTICE, "--%s has no effect: a translation's samples are its lines",
                  options->tokens_per_sample ? "tokens-per-sample" : "sample-break-mode");
    if (model)
        return use_model_vocabularies(task, model, err);
    if (options->dictionary_folder)
        return read_dictionaries(options->dictionary_folder, task->dataset.languages,
                                 task->dataset.kind == QT_DATA_PARALLEL, true, &task->vocabularies, err);
    return qt_dataset_vocabularies(&task->dataset, &options->vocabulary, &task->vocabularies, reporter, err);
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
    return qt_vocabularies_attach(dict, &words->source, &words->target, err);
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
    batches.max_positions[QT_TARGET] = model->decoder.max_positions;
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
