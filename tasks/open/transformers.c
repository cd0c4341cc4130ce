// The task of a Hugging Face model, as its head and the files suggest it.
#include "base/numbers.h"
#include "families/limits.h"
#include "families/others.h"
#include "model/codec.h"
#include "model/embedding.h"
#include "tasks/embedded/texts.h"
#include "tasks/files/tables.h"
#include "tasks/labelled/columns.h"
#include "tasks/labelled/labels.h"
#include "tasks/open/open.h"
#include "tasks/plain/conversations.h"
#include "text/table/lists.h"

#include <inttypes.h>

enum { CONTEXT_WITHOUT_POSITIONS = 512 };

// For a model that is not yet a classifier. Without a label, the table is more text.
static qt_status kind_of_table(qt_task *task, const qt_task_kind *on_text, qt_error *err) {
    QT_AUTO(qt_table) table = {0};
    qt_columns columns;
    QT_TRY(qt_read_columns(&table, &columns, qt_task_main_file(task), &task->options, NULL, err));
    bool has_word_lists = false;
    QT_TRY(qt_has_word_lists(&table, task, &has_word_lists, err));
    if (columns.label < 0 ? has_word_lists : qt_cell_is_list(qt_table_cell(&table, 0, columns.label))) {
        task->kind = qt_task_kind_for(has_word_lists ? QT_HEAD_TAGS : QT_HEAD_LABELS, false);
        return QT_OK;
    }
    if (columns.label < 0 && columns.text_count && table.columns.count == (size_t)columns.text_count) {
        task->kind = on_text;
        return QT_OK;
    }
    if (columns.label < 0) {
        QT_AUTO(qt_buffer) remedy = {0};
        qt_buffer_format(&remedy, "name it with --label, or pass --task %s to use the text alone",
                         on_text->name);
        return qt_table_fail_columns(&table, "no column is named like a label", qt_buffer_text(&remedy), err);
    }
    bool continuous = false;
    QT_TRY(qt_column_is_continuous(&table, columns.label, &continuous, err));
    task->kind = qt_task_kind_for(continuous ? QT_HEAD_NUMBER : QT_HEAD_CLASSES, false);
    return QT_OK;
}

static qt_status choose_kind(qt_task *task, const qt_model *model, qt_error *err) {
    const qt_task_kind *own = qt_task_kind_of(model);
    const qt_task_kind *on_text =
        qt_task_kind_for(model->body.causal ? QT_HEAD_NEXT_TOKEN : QT_HEAD_MASKED_TOKEN, false);
    bool keeps_embedding = model->embedding && !task->options.may_fit_head;
    if (model->embedding && !keeps_embedding)
        QT_TRY(qt_holds_text_pairs(task, &keeps_embedding, err));
    if (model->embedding && !keeps_embedding)
        own = NULL;
    bool is_conll = false;
    if (task->options.may_fit_head && !model->body.causal && !(own && own->answers))
        QT_TRY(qt_is_surely_conll(task, qt_task_main_file(task), &is_conll, err));
    if (task->format == QT_DATA_QUESTIONS && !keeps_embedding)
        task->kind = qt_task_kind_for(QT_HEAD_SPAN, false);
    else if (own && own->answers)
        task->kind = own;
    else if (is_conll)
        task->kind = qt_task_kind_for(QT_HEAD_TAGS, false);
    else if (task->format == QT_DATA_TABLE || task->options.label_column)
        return kind_of_table(task, on_text, err);
    else
        task->kind = own && !own->predicts_tokens ? own : on_text;
    return QT_OK;
}

// They are for a language model alone. To a classifier, or with --label, the file is a table.
static qt_status find_conversations(qt_task *task, const qt_model *model, qt_error *err) {
    const qt_task_kind *language_modeling = qt_task_kind_for(QT_HEAD_NEXT_TOKEN, false);
    bool classifies = qt_task_kind_of(model) && qt_task_kind_of(model)->answers;
    bool holds = false;
    if (task->kind ? task->kind->predicts_tokens : !classifies && !task->options.label_column)
        QT_TRY(qt_holds_conversations(task, qt_task_main_file(task), &holds, err));
    if (!holds)
        return QT_OK;
    if (!model->body.causal || (task->kind && task->kind != language_modeling))
        return qt_refuse_conversations(task, err);
    task->format = QT_DATA_TABLE;
    task->kind = language_modeling;
    return QT_OK;
}

static qt_status choose_context(qt_task *task, const qt_model *model, qt_error *err) {
    int64_t positions = model->body.max_positions;
    int64_t usual = task->kind->context ? task->kind->context : positions;
    if (positions >= QT_MAX_POSITIONS)
        usual = qt_min(usual, CONTEXT_WITHOUT_POSITIONS);
    int32_t max_length = qt_tokenizer_facts_of(task->codec.tokenizer)->max_length;
    if (max_length && task->kind->truncates)
        usual = task->kind->context ? qt_min(usual, max_length) : max_length;
    if (model->embedding && task->kind->head == QT_HEAD_EMBEDDING && model->embedding->settings.max_length)
        usual = model->embedding->settings.max_length;
    task->context =
        task->options.tokens_per_sample ? task->options.tokens_per_sample : qt_min(usual, positions);
    if (task->context <= positions)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_USAGE,
                   "%s: has %" PRId64 " positions, so it cannot take a --context of %" PRId64 "; lower that",
                   qt_model_path(model), positions, task->context);
}

qt_status qt_open_transformers_task(qt_task *task, const char *path, const qt_model *model, qt_error *err) {
    if (task->kind && task->kind->parallel && !model->has_encoder)
        return QT_FAIL(err, QT_ERR_USAGE, "%s does not translate; leave out --task, or choose another",
                       qt_model_path(model));
    task->codec.tokenizer = task->options.tokenizer;
    QT_TRY(qt_codec_open(&task->codec, &qt_tokenizer_codec, model->dict, qt_tokenizer_of_type, false, err));
    QT_TRY(qt_model_check_codec(model, &task->codec, err));
    if (model->has_encoder) {
        QT_TRY(qt_open_translator_task(task, path, model, err));
        return choose_context(task, model, err);
    }
    bool prefers_text = task->kind ? task->kind->predicts_tokens : model->head_kind == QT_HEAD_NEXT_TOKEN;
    QT_TRY(qt_task_find_files(task, path, prefers_text, err));
    QT_TRY(find_conversations(task, model, err));
    if (!task->kind)
        QT_TRY(choose_kind(task, model, err));
    // The perplexity of JSON's own syntax is never what is wanted.
    bool wants_column = task->format == QT_DATA_QUESTIONS && task->kind->predicts_tokens;
    if (wants_column || (task->format == QT_DATA_TEXT && task->options.text_columns[0]))
        task->format = QT_DATA_TABLE;
    return choose_context(task, model, err);
}
