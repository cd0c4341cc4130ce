// `qtool eval`: its options, and its result as JSON.
#include "jobs/eval.h"

#include "jobs/groups/groups.h"
#include "jobs/results.h"

#include <math.h>

#define FIELD(member) QT_FIELD(qt_eval_options, member)

static const qt_option own[] = {
    {"split", FIELD(split), "NAME", "the split to score", .aliases = "gen-subset valid-subset"},
    {"against", FIELD(against), "CKPT",
     "also measure the KL divergence from this model, such as the original"},
    {"take", FIELD(take), "PATTERN",
     "use another model's tensors with these names, and show what that changes; may be repeated"},
    {"take-from", FIELD(take_from), "CKPT", "the model to take them from; default: that of --against"},
    {"no-before", FIELD(skip_before), NULL, "with --take, do not also score the model as it is"},
    {"label-smoothing", FIELD(label_smoothing), "X", "the smoothing of `loss`; default: as in training",
     QT_RANGE(0, 1)},
    {"no-bleu", FIELD(skip_bleu), NULL, "do not translate, which takes most of the time"},
    {"bleu-tokenizer", FIELD(bleu.tokenizer), "NAME",
     "sacreBLEU's tokenizer; auto is 13a if the model's pipeline detokenizes",
     QT_CHOICES("auto", "none", "13a")},
};
static const qt_option_group group = QT_GROUP("Options", own);

static json_t *with_figures(json_t *object, const qt_eval_figures *figures) {
    const double *scores = figures->scores.of;
    for (qt_metric metric = 0; metric < QT_METRICS; metric++)
        if (!isnan(scores[metric]))
            object = qt_json_with(object, qt_metric_name(metric), qt_json_number(scores[metric]));
    if (!isnan(figures->kl))
        object = qt_json_with(object, "kl", qt_json_number(figures->kl));
    return qt_json_with(object, "tensor_bytes", json_integer((json_int_t)figures->tensor_bytes));
}

static json_t *taken_json(const void *item) {
    const qt_taken_tensor *taken = item;
    return json_pack("{s:o, s:I, s:I}", "name", qt_json_shown(taken->name), "bytes", (json_int_t)taken->bytes,
                     "bytes_before", (json_int_t)taken->bytes_before);
}

json_t *qt_eval_json(const qt_request *request, const void *answer) {
    const qt_eval_result *result = answer;
    const qt_eval_options *job = request->arguments;
    json_t *object =
        json_pack("{s:o, s:s, s:I, s:I, s:I, s:o}", "split", qt_json_shown(job->split), "task",
                  result->task->name, "samples", (json_int_t)result->samples, "skipped",
                  (json_int_t)result->skipped, "tokens", (json_int_t)result->figures.scores.tokens,
                  "label_smoothing", qt_json_number(result->label_smoothing));
    object = with_figures(object, &result->figures);
    if (!isnan(qt_eval_cosine(result)))
        object = qt_json_with(object, "cosine", json_real(qt_eval_cosine(result)));
    if (*result->positive_class)
        object = qt_json_with(object, "positive_class", qt_json_shown(result->positive_class));
    if (result->taken.count) {
        object = qt_json_with(object, "taken", QT_JSON_LIST(result->taken, taken_json));
        object = qt_json_with(object, "before", with_figures(json_object(), &result->before));
    }
    return qt_json_with(object, "seconds", qt_json_number(result->seconds));
}

static void prepare(void *arguments, void *parts[QT_PARTS]) {
    qt_eval_options *job = arguments;
    job->split = "valid";
    job->label_smoothing = QT_SMOOTHING_AS_TRAINED;
    job->bleu.search = QT_SEARCH_DEFAULTS;
    parts[QT_PART_TASK] = &job->task;
    parts[QT_PART_SEARCH] = &job->bleu.search;
    parts[QT_PART_DETOKENIZER] = &job->bleu.detokenizer;
}

static qt_status settle_taking(const qt_options *options, qt_eval_options *job, qt_error *err) {
    if (!job->take.count && (job->take_from || job->skip_before))
        return QT_FAIL_OPTIONS(options, err,
                               "--take-from and --no-before need --take, which says what tensors to take");
    if (!job->take_from)
        job->take_from = job->against;
    if (job->take.count && !job->take_from)
        return QT_FAIL_OPTIONS(options, err,
                               "--take needs a model to take from; give --against or --take-from");
    return QT_OK;
}

static qt_status run(qt_request *request, qt_error *err) {
    qt_eval_options *job = request->arguments;
    QT_TRY(settle_taking(&request->options, job, err));
    QT_TRY(qt_settle_search(request, &job->bleu.search, err));
    job->bleu.given = qt_given_search_flags(&request->options);
    job->bleu.search.batch_size = (int)job->task.batch_size;
    job->task.batch_size_valid = job->task.batch_size;
    job->task.labels_optional = job->against != NULL;
    job->checkpoint = request->operands.items[0];
    job->data = request->operands.items[1];
    job->compute = qt_request_compute(request);
    job->reporter = request->reporter;
    QT_AUTO(qt_eval_result) result = {0};
    QT_TRY(qt_eval(job, &result, err));
    return qt_answer(request, qt_eval_json, &result, err);
}

const qt_job qt_job_eval = {
    .name = "eval",
    .summary = "measure a model on data",
    .operands = "CKPT DATA",
    .description = "Losses are in bits per target token, and perplexity is never smoothed. A translation "
                   "model also gets BLEU, for which --remove-bpe and --detokenize apply to its output and to "
                   "the references alike. For a Hugging Face model DATA is plain text (perplexity), a table "
                   "with a label (accuracy and F1, or mse and pearson) or SQuAD's JSON (exact match and F1). "
                   "A token classifier takes CoNLL's columns (F1 of entities), and an embedder pairs of "
                   "texts (Spearman's correlation with a score, or nDCG of retrieval).",
    .min_operands = 2,
    .max_operands = 2,
    .examples = {{"Score the test split", "qtool eval model.bin data --split test"},
                 {"See what quantizing has changed", "qtool eval small.bin data --against model.bin"},
                 {"See what restoring one layer buys",
                  "qtool eval small.bin data --against model.bin --take 'decoder.layers.0.*'"},
                 {"Perplexity over overlapping windows",
                  "qtool eval ./gpt2 test.txt --context 1024 --stride 512"},
                 {"A classifier's accuracy",
                  "qtool eval ./classifier reviews.csv --text body --label verdict"},
                 {"BLEU on detokenized text",
                  "qtool eval model.bin data --remove-bpe --detokenize moses --bleu-tokenizer 13a"}},
    .groups = {&group, &qt_task_group, &qt_series_group, QT_LANGUAGE_GROUPS, &qt_batch_group,
               &qt_search_group, &qt_detokenizer_group},
    .arguments_size = sizeof(qt_eval_options),
    .prepare = prepare,
    .runs_codes = true,
    .run = run,
};
