#include "tasks/task.h"

#include "base/numbers.h"
#include "model/codec.h"
#include "model/recurrent/recurrent.h"
#include "tasks/framing.h"
#include "tasks/open/open.h"
#include "text/pipeline/attached_pipeline.h"

enum { DEFAULT_ANSWER_LENGTH = 30 };
static const double default_mask_probability = 0.15;

const qt_convention qt_conventions[QT_CONVENTIONS] = {
    {QT_FAIRSEQ, "fairseq", qt_open_fairseq_task,
     .flags = QT_USES_CONTEXT | QT_USES_WORDS | QT_USES_FAIRSEQ_DATA, .reads_corpora = true},
    {QT_TRANSFORMERS, "Hugging Face", qt_open_transformers_task, qt_check_tokenized, .flags = QT_USES_CONTEXT,
     .pretrained = true},
    {QT_RECURRENT_WORDS, "recurrent", qt_open_recurrent_task,
     .flags = QT_USES_CONTEXT | QT_USES_WORDS | QT_USES_RECURRENT_FILES},
    {QT_RECURRENT_SERIES, "recurrent", qt_open_recurrent_task, .flags = QT_USES_RECURRENT_FILES,
     .reads_arrays = true},
};

static qt_convention_id convention_of(const qt_model *model) {
    if (model && model->recurrent)
        return model->recurrent->channels ? QT_RECURRENT_SERIES : QT_RECURRENT_WORDS;
    return model && qt_model_is_pretrained(model) ? QT_TRANSFORMERS : QT_FAIRSEQ;
}

static qt_task_flags flags_in_use(const qt_task *task, const qt_model *model) {
    qt_task_flags used = task->convention->flags | qt_task_reader(task)->flags;
    if (task->format == QT_DATA_TABLE && !task->convention->reads_arrays)
        used |= QT_USES_TEXT_COLUMNS;
    if (model && model->recurrent && model->recurrent->heads->name)
        used |= QT_USES_HEAD;
    return used;
}

static void notice_unused_flags(const qt_task *task, qt_task_flags used) {
    const qt_task_options *options = &task->options;
    const qt_vocabulary_options *words = &options->vocabulary;
    bool names_dictionaries = words->paths[QT_SOURCE] || words->paths[QT_TARGET];
    bool shapes_words = words->joined;
    for (qt_side side = QT_SOURCE; side < QT_SIDES; side++)
        shapes_words |= words->thresholds[side] > 0 || words->max_symbols[side] > 0;
    const struct {
        const char *name;
        bool given;
        qt_task_flags group;
    } flags[] = {
        {"stride", options->stride, QT_USES_STRIDE},
        {"first-tokens", options->first_tokens, QT_USES_FIRST_TOKENS},
        {"mask-prob", options->mask_probability > 0, QT_USES_MASKS},
        {"label", options->label_column, QT_USES_LABELS},
        {"text", options->text_columns[0], QT_USES_TEXT_COLUMNS},
        {"text-pair", options->text_columns[1], QT_USES_TEXT_COLUMNS},
        {"doc-stride", options->doc_stride, QT_USES_PASSAGES},
        {"max-answer-length", options->max_answer_length, QT_USES_PASSAGES},
        {"sample-break-mode", options->break_mode, QT_USES_FAIRSEQ_DATA},
        {"required-batch-size-multiple", options->batch_size_multiple, QT_USES_FAIRSEQ_DATA},
        {"truncate-source", options->truncate_source, QT_USES_PAIRS},
        {"upsample-primary", options->upsample_primary > 1, QT_USES_PAIRS},
        {"skip-invalid-size-inputs-valid-test", options->skip_overlong, QT_USES_FAIRSEQ_DATA | QT_USES_PAIRS},
        {"tokenizer, like the other flags for raw text,", qt_pipeline_is_asked_for(&words->pipeline),
         QT_USES_WORDS},
        {"pretokenized", words->pipeline.pretokenized, QT_USES_WORDS},
        {"source-lang", options->dataset.source_language, QT_USES_FAIRSEQ_DATA | QT_USES_PREFIX},
        {"target-lang", options->dataset.target_language, QT_USES_WORDS | QT_USES_PREFIX},
        {"model-task", options->model_task, QT_USES_PREFIX},
        {"prefix", options->prefix, QT_USES_PREFIX},
        {"srcdict, like the other flags for vocabularies,", names_dictionaries || shapes_words,
         names_dictionaries ? QT_USES_FAIRSEQ_DATA : QT_USES_WORDS},
        {"dict-dir", options->dictionary_folder, QT_USES_FAIRSEQ_DATA},
        {"context", options->tokens_per_sample, QT_USES_CONTEXT},
        {"sequence", options->sequence_column, QT_USES_SERIES},
        {"time", options->time_column, QT_USES_SERIES},
        {"decimal-mark", options->decimal_mark, QT_USES_LABELS},
        {"window", options->window, QT_USES_SERIES},
        {"features", options->features, QT_USES_SERIES},
        {"no-standardize", options->no_standardise, QT_USES_SERIES},
        {"variable-windows", options->variable_windows, QT_USES_VARIABLE_WINDOWS},
        {"vocab", options->vocab_file, QT_USES_RECURRENT_FILES},
        {"classes", options->classes, QT_USES_RECURRENT_FILES | QT_USES_CLASS_NAMES},
        {"prompt", options->prompt, QT_USES_PROMPTS},
        {"prompt-name", options->prompt_name, QT_USES_PROMPTS},
        {"document-prompt", options->document_prompt, QT_USES_PROMPTS},
        {"word-vectors", options->word_vectors, QT_USES_RECURRENT_FILES},
        {"head", options->head, QT_USES_HEAD},
    };
    for (size_t i = 0; i < QT_COUNT(flags); i++)
        if (flags[i].given && !(used & flags[i].group))
            qt_report(task->reporter, QT_LEVEL_NOTICE, "--%s has no effect on the task %s of a %s model",
                      flags[i].name, task->kind->name, task->convention->name);
}

qt_status qt_task_open(qt_task *task, const char *path, const qt_task_options *options, const qt_model *model,
                       const qt_reporter *reporter, qt_error *err) {
    *task = (qt_task){.kind = qt_task_kind_named(options->name),
                      .convention = &qt_conventions[convention_of(model)],
                      .options = *options,
                      .reporter = reporter};
    if (options->part_count && !(model && model->recurrent))
        return QT_FAIL(err, QT_ERR_USAGE, "a recipe's tasks are for --arch bilstm; name that, or give DATA");
    QT_TRY(task->convention->open(task, path, model, err));
    if (task->codec.tokenizer)
        task->usable_ids = qt_min(qt_codec_size(&task->codec, QT_TARGET), model->body.tokens->rows);
    if (!task->part_count)
        notice_unused_flags(task, flags_in_use(task, model));
    if (options->mask_probability <= 0)
        task->options.mask_probability = default_mask_probability;
    if (!options->max_answer_length)
        task->options.max_answer_length = DEFAULT_ANSWER_LENGTH;
    return QT_OK;
}

bool qt_task_has_split(const qt_task *task, const char *name) {
    for (size_t i = 0; i < task->part_count; i++)
        if (qt_dataset_has_split(&task->parts[i].dataset, name))
            return true;
    return !task->part_count && qt_dataset_has_split(&task->dataset, name);
}

void qt_task_release(qt_task *task) {
    for (size_t i = 0; i < task->part_count; i++)
        qt_task_release(&task->parts[i]);
    qt_codec_release(&task->codec);
    qt_dataset_release(&task->dataset);
    qt_arena_release(&task->arena);
    *task = (qt_task){0};
}
