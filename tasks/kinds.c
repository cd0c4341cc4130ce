// The table of tasks.
#include "tasks/scoring.h"

#include <string.h>

#define METRIC(name) (1U << QT_METRIC_##name)
#define METRICS_OF_HITS (METRIC(F1) | METRIC(PRECISION) | METRIC(RECALL) | METRIC(MACRO_F1))

static const qt_baseline word_frequency = {qt_entropy_of_tokens, " bits", "by word frequency",
                                           "lines of the data match"};
static const qt_baseline label_frequency = {qt_entropy_of_labels, " bits", "by the labels' frequency",
                                            "labels belong to the texts"};
static const qt_baseline mean = {qt_variance_of_numbers, "", "the mean", "labels belong to the texts"};

static const qt_task_kind kinds[] = {
    {.name = "translation",
     .head = QT_HEAD_NEXT_TOKEN,
     .parallel = true,
     .predicts_tokens = true,
     .readers = {[QT_FAIRSEQ] = &qt_pair_reader, [QT_TRANSFORMERS] = &qt_text_pair_reader},
     .label = qt_label_next_tokens,
     .scorer = &qt_next_token_scorer,
     .metrics = METRIC(PERPLEXITY) | METRIC(BLEU),
     .baseline = &word_frequency},
    {.name = "language_modeling",
     .head = QT_HEAD_NEXT_TOKEN,
     .predicts_tokens = true,
     .readers = {[QT_FAIRSEQ] = &qt_block_reader,
                 [QT_TRANSFORMERS] = &qt_window_reader,
                 [QT_RECURRENT_WORDS] = &qt_stream_reader},
     .label = qt_label_next_tokens,
     .scorer = &qt_next_token_scorer,
     .metrics = METRIC(PERPLEXITY),
     .baseline = &word_frequency,
     .context = 1024},
    {.name = "masked_lm",
     .head = QT_HEAD_MASKED_TOKEN,
     .predicts_tokens = true,
     .readers = {[QT_TRANSFORMERS] = &qt_masked_reader},
     .label = qt_label_masked_tokens,
     .scorer = &qt_choice_scorer,
     .metrics = METRIC(PERPLEXITY) | METRIC(ACCURACY),
     .baseline = &word_frequency,
     .context = 1024,
     .truncates = true},
    {.name = "classification",
     .head = QT_HEAD_CLASSES,
     .labelled = true,
     .answers = true,
     .readers = {[QT_TRANSFORMERS] = &qt_token_row_reader,
                 [QT_RECURRENT_WORDS] = &qt_word_row_reader,
                 [QT_RECURRENT_SERIES] = &qt_series_reader},
     .label = qt_label_class,
     .scorer = &qt_choice_scorer,
     .metrics = METRIC(ACCURACY),
     .best_by = QT_METRIC_ACCURACY, // its loss turns up while its accuracy still gains
     .baseline = &label_frequency,
     .truncates = true},
    {.name = "regression",
     .head = QT_HEAD_NUMBER,
     .labelled = true,
     .answers = true,
     .readers = {[QT_TRANSFORMERS] = &qt_token_row_reader,
                 [QT_RECURRENT_WORDS] = &qt_word_row_reader,
                 [QT_RECURRENT_SERIES] = &qt_series_reader},
     .label = qt_label_number,
     .scorer = &qt_number_scorer,
     .metrics = METRIC(MSE) | METRIC(PEARSON),
     .baseline = &mean,
     .truncates = true},
    {.name = "squad",
     .head = QT_HEAD_SPAN,
     .readers = {[QT_TRANSFORMERS] = &qt_squad_reader},
     .label = qt_label_span,
     .scorer = &qt_span_scorer,
     .metrics = METRIC(EXACT_MATCH) | METRIC(F1),
     .best_by = QT_METRIC_F1,
     .context = 384,
     .truncates = true},
    {.name = "multi_label_classification",
     .head = QT_HEAD_LABELS,
     .answers = true,
     .readers = {[QT_TRANSFORMERS] = &qt_label_set_reader},
     .label = qt_label_classes,
     .scorer = &qt_label_set_scorer,
     .metrics = METRICS_OF_HITS | METRIC(EXACT_MATCH),
     .truncates = true,
     .find_classes = qt_classes_of_label_sets},
    {.name = "token_classification",
     .head = QT_HEAD_TAGS,
     .answers = true,
     .readers = {[QT_TRANSFORMERS] = &qt_tagged_reader},
     .label = qt_label_tags,
     .scorer = &qt_tag_scorer,
     .metrics = METRICS_OF_HITS | METRIC(ACCURACY),
     .best_by = QT_METRIC_F1,
     .truncates = true,
     .find_classes = qt_classes_of_tags,
     .needs = "a tag for each word; give CoNLL's columns, or a table with lists in `tokens` and `tags`"},
    {.name = "embedding",
     .head = QT_HEAD_EMBEDDING,
     .answers = true,
     .readers = {[QT_TRANSFORMERS] = &qt_embedded_reader},
     .label = qt_label_texts,
     .scorer = &qt_embedding_scorer,
     .metrics = METRIC(PEARSON) | METRIC(SPEARMAN) | METRIC(AVERAGE_PRECISION) | METRIC(ACCURACY) |
                METRIC(RECALL_AT_10) | METRIC(MRR) | METRIC(NDCG),
     .truncates = true,
     .needs = "pairs of texts; give a table with sentence1, sentence2 and a score, or with a query and a "
              "document"},
};

_Static_assert(QT_COUNT(kinds) == QT_COUNT(((const char *[]){QT_TASK_NAMES})),
               "each task is a choice of --task");

const qt_task_kind *qt_task_kind_named(const char *name) {
    for (size_t i = 0; name && i < QT_COUNT(kinds); i++)
        if (strcmp(name, kinds[i].name) == 0)
            return &kinds[i];
    return NULL;
}

const qt_task_kind *qt_task_kind_for(qt_head_kind head, bool parallel) {
    for (size_t i = 0; i < QT_COUNT(kinds); i++)
        if (kinds[i].head == head && kinds[i].parallel == parallel)
            return &kinds[i];
    return NULL;
}

const qt_task_kind *qt_task_kind_of(const qt_model *model) {
    return qt_task_kind_for(model->head_kind, model->has_encoder);
}

bool qt_model_has_metric(const qt_model *model, qt_metric metric) {
    const qt_task_kind *kind = qt_task_kind_of(model);
    unsigned metrics = METRIC(LOSS) | METRIC(NLL_LOSS) | (kind ? kind->metrics : 0);
    if (model->head_kind == QT_HEAD_CLASSES && qt_model_classes(model) == 2)
        metrics |= METRIC(F1);
    return (metrics & 1U << metric) != 0;
}
