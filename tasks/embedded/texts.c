#include "tasks/embedded/texts.h"

#include "model/embedding.h"
#include "tasks/batch.h"
#include "tasks/files/tables.h"
#include "tasks/framing.h"
#include "tasks/labelled/columns.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#define METRIC(name) (1U << QT_METRIC_##name)

enum { MOST_TEXTS = 3 };

// As the data sets of sentence-transformers and BEIR spell them, in the order of preference.
static const char *const query_names[] = {"anchor", "query", "question", NULL};
static const char *const document_names[] = {"positive", "document", "passage", "context", "answer", NULL};
static const char *const negative_names[] = {"negative", NULL};

typedef struct reading {
    qt_split *split;
    const qt_model *model;
    const qt_embedder *embedder;
    qt_text_examples *shape;
    qt_table table;
    int columns[MOST_TEXTS], score;
    const char *prompts[2]; // of an example's first text, and of its others
    int64_t room;
    size_t cut_texts;
    qt_buffer text;
    qt_ids tokens, framed;
    qt_name_map identities;
    qt_arena arena;
} reading;

static void reading_release(reading *r) {
    qt_table_release(&r->table);
    qt_buffer_release(&r->text);
    qt_ids_release(&r->tokens);
    qt_ids_release(&r->framed);
    qt_arena_release(&r->arena);
}

// ---- Columns

// `*count` is 0 if no text was found.
static qt_status find_texts(const qt_table *table, const qt_task_options *options, const qt_columns *found,
                            int columns[MOST_TEXTS], int32_t *count, qt_error *err) {
    QT_TRY(qt_guess_column(table, query_names, found->label, &columns[0], err));
    QT_TRY(qt_guess_column(table, document_names, found->label, &columns[1], err));
    *count = 2;
    if (options->text_columns[0] || columns[0] < 0 || columns[1] < 0) {
        *count = found->text_count;
        memcpy(columns, found->texts, sizeof found->texts);
    }
    QT_TRY(qt_guess_column(table, negative_names, found->label, &columns[2], err));
    if (*count == 2 && columns[2] >= 0 && columns[2] != columns[0] && columns[2] != columns[1])
        *count = 3;
    return QT_OK;
}

qt_status qt_holds_text_pairs(const qt_task *task, bool *holds, qt_error *err) {
    QT_AUTO(qt_table) table = {0};
    qt_columns found;
    int columns[MOST_TEXTS];
    int32_t count = 0;
    if (task->format == QT_DATA_TABLE) {
        QT_TRY(qt_read_columns(&table, &found, qt_task_main_file(task), &task->options, NULL, err));
        QT_TRY(find_texts(&table, &task->options, &found, columns, &count, err));
    }
    *holds = count > 1;
    return QT_OK;
}

static qt_status open_table(reading *r, qt_error *err) {
    const qt_task *task = r->split->task;
    const qt_task_options *options = &task->options;
    qt_text_examples *shape = r->shape;
    qt_columns found;
    QT_TRY(qt_read_columns(&r->table, &found, r->split->examples.path, options, task->reporter, err));
    QT_TRY(find_texts(&r->table, options, &found, r->columns, &shape->texts, err));
    if (!shape->texts)
        return qt_table_fail_columns(&r->table, "no column is named like a text",
                                     "name it with --text, and a second one with --text-pair", err);
    shape->are_queries = shape->texts > 1 && found.label < 0;
    if (shape->texts == 3 && (found.label >= 0 || options->unlabelled))
        return qt_table_fail_columns(
            &r->table, options->unlabelled ? "has three texts a row" : "has both negatives and a label",
            "name one text with --text, or remove a column", err);
    // A label that is no score is no obstacle to whoever needs only the texts.
    bool holds_scores =
        found.label >= 0 && (!options->labels_optional || !r->table.census[found.label].others);
    shape->scored = shape->texts == 2 && holds_scores && !options->unlabelled;
    r->score = found.label;
    return QT_OK;
}

// ---- Prompts

static qt_status fail_prompt_name(const reading *r, const char *name, qt_error *err) {
    QT_AUTO(qt_buffer) names = {0};
    for (size_t i = 0; i < r->embedder->prompts.count; i++)
        qt_buffer_format(&names, "%s'%.40s'", i ? ", " : "", r->embedder->prompts.items[i].name);
    return QT_FAIL(err, QT_ERR_USAGE,
                   "%s: has no prompt named '%.40s' (it has %.400s); give its text with --prompt",
                   qt_model_path(r->model), name, names.size ? qt_buffer_text(&names) : "none");
}

// The first of these that is not empty, or "".
static const char *prompt_among(const qt_embedder *embedder, const char *const *names) {
    for (; *names; names++) {
        const char *text = qt_embedder_prompt(embedder, *names);
        if (text && *text)
            return text;
    }
    return "";
}

static qt_status choose_prompts(reading *r, qt_error *err) {
    const qt_task_options *options = &r->split->task->options;
    const char **prompts = r->prompts;
    if (options->prompt && options->prompt_name)
        return QT_FAIL(err, QT_ERR_USAGE, "--prompt and --prompt-name both give the prompt; leave one out");
    prompts[0] =
        options->prompt_name ? qt_embedder_prompt(r->embedder, options->prompt_name) : options->prompt;
    if (options->prompt_name && !prompts[0])
        return fail_prompt_name(r, options->prompt_name, err);
    if (!prompts[0])
        prompts[0] = r->shape->are_queries ? prompt_among(r->embedder, (const char *const[]){"query", NULL})
                                           : r->embedder->default_prompt;
    prompts[1] = r->shape->are_queries
                     ? prompt_among(r->embedder, (const char *const[]){"document", "passage", "corpus", NULL})
                     : prompts[0];
    if (options->document_prompt)
        prompts[1] = options->document_prompt;
    return QT_OK;
}

// ---- Tokens

// Leaves them in `r->framed`.
static qt_status tokenize(reading *r, const char *prompt, qt_text text, qt_error *err) {
    qt_tokenizer *tokenizer = r->split->task->codec.tokenizer;
    const qt_text parts[] = {qt_text_of(prompt), text};
    qt_buffer_truncate(&r->text, 0);
    for (size_t i = 0; i < QT_COUNT(parts); i++) {
        if (r->embedder->lowers_case)
            qt_append_lowercase(&r->text, parts[i]);
        else
            qt_buffer_append(&r->text, parts[i].data, parts[i].size);
    }
    QT_TRY(qt_buffer_check(&r->text, err));
    r->tokens.count = r->framed.count = 0;
    QT_TRY(qt_tokenize(tokenizer, qt_text_in(&r->text), &r->tokens, NULL, err));
    qt_id_run run = {r->tokens.items, r->tokens.count};
    if (run.count > (size_t)r->room) {
        run.ids += qt_tokenizer_facts_of(tokenizer)->truncates_left ? run.count - (size_t)r->room : 0;
        run.count = (size_t)r->room;
        r->cut_texts++;
    }
    return qt_tokenizer_frame(tokenizer, &run, 1, &r->framed, NULL, NULL, err);
}

// A prompt's tokens are those that it has by itself, less a special one at their end.
static qt_status measure_prompts(reading *r, qt_error *err) {
    for (int i = 0; i < 2; i++) {
        if (r->embedder->pools_prompt || !*r->prompts[i])
            continue;
        QT_TRY(tokenize(r, r->prompts[i], qt_text_of(""), err));
        size_t count = r->framed.count;
        bool ends_special =
            count && qt_token_is_special(r->split->task->codec.tokenizer, r->framed.items[count - 1]);
        r->shape->unpooled[i] = (int32_t)count - ends_special;
    }
    return QT_OK;
}

static qt_status identify(reading *r, int32_t *identity, qt_error *err) {
    size_t bytes = r->framed.count * sizeof *r->framed.items;
    bool may_repeat = r->shape->texts > 1;
    *identity =
        may_repeat ? (int32_t)qt_name_map_find(&r->identities, (const char *)r->framed.items, bytes) : -1;
    if (*identity >= 0)
        return QT_OK;
    *identity = r->shape->distinct++;
    if (!may_repeat)
        return QT_OK;
    const char *key = qt_arena_copy(&r->arena, r->framed.items, bytes);
    return key ? qt_name_map_put(&r->identities, &r->arena, key, bytes, *identity, err) : QT_FAIL_MEMORY(err);
}

static qt_status add_text(reading *r, int which, qt_text text, qt_error *err) {
    qt_examples *examples = &r->split->examples;
    int32_t identity = 0;
    QT_TRY(tokenize(r, r->prompts[which > 0], text, err));
    if ((int32_t)r->framed.count <= r->shape->unpooled[which > 0])
        return QT_FAIL(err, QT_ERR_INPUT, "the text leaves no token to pool; fill it in, or remove it");
    QT_TRY(identify(r, &identity, err));
    QT_TRY(qt_pack_ids(&examples->sides[QT_TARGET].ids, r->framed.items, r->framed.count, err));
    return qt_add_target_pair(examples, (int32_t)r->framed.count, identity, err);
}

static qt_status end_example(reading *r, double score, qt_error *err) {
    qt_examples *examples = &r->split->examples;
    qt_label_target target = {.number = (float)fmin(fmax(score, -FLT_MAX), FLT_MAX)};
    qt_buffer_append(&examples->targets, &target, sizeof target);
    QT_TRY(qt_buffer_check(&examples->targets, err));
    QT_TRY(qt_check_stop(r->split->task->reporter, err));
    return qt_end_example(&examples->sides[QT_TARGET], examples->sides[QT_TARGET].ids.count, err);
}

// An empty line is a text only where each line needs its answer.
static qt_status add_lines(reading *r, qt_error *err) {
    const qt_task_options *options = &r->split->task->options;
    QT_AUTO(qt_line_reader) lines = {0};
    QT_TRY(qt_line_reader_open_data(&lines, r->split->examples.path, options->dataset.encoding, err));
    for (qt_text line;;) {
        QT_TRY(qt_line_reader_next(&lines, &line, err));
        if (!line.data)
            return QT_OK;
        if (!options->unlabelled && !qt_text_trim(line).size)
            continue;
        QT_TRY_AT(add_text(r, 0, line, err), err, "%s: line %" PRId64, lines.name, lines.line_number);
        QT_TRY(end_example(r, 0, err));
    }
}

static qt_status add_rows(reading *r, qt_error *err) {
    const qt_table *table = &r->table;
    r->shape->has_classes = r->shape->scored;
    for (size_t row = 0; row < table->rows.count; row++) {
        for (int i = 0; i < r->shape->texts; i++)
            if (add_text(r, i, qt_table_cell(table, row, r->columns[i]), err) != QT_OK)
                return qt_table_locate(table, row, r->columns[i], err);
        double score = 0;
        if (r->shape->scored)
            QT_TRY(qt_table_number(table, row, r->score, qt_table_cell(table, row, r->score), &score, err));
        r->shape->has_classes &= score == 0 || score == 1;
        QT_TRY(end_example(r, score, err));
    }
    return QT_OK;
}

static void report(const reading *r) {
    const qt_task *task = r->split->task;
    const qt_examples *examples = &r->split->examples;
    QT_AUTO(qt_buffer) text = {0};
    for (int i = 0; r->table.rows.count && i < r->shape->texts; i++)
        qt_buffer_format(&text, "%s '%s'",
                         i == 0   ? (r->shape->are_queries ? "; query" : "; text")
                         : i == 1 ? " with"
                                  : " and",
                         r->table.columns.items[r->columns[i]]);
    if (r->shape->scored)
        qt_buffer_format(&text, ", score '%s'", r->table.columns.items[r->score]);
    if (*r->prompts[0])
        qt_buffer_format(&text, "; prompt '%.200s'", r->prompts[0]);
    if (r->shape->texts > 1 && strcmp(r->prompts[0], r->prompts[1]) != 0)
        qt_buffer_format(&text, "; the documents' prompt '%.200s'", r->prompts[1]);
    qt_report(task->reporter, QT_LEVEL_INFO, "%s: %" PRId64 " rows%s", examples->path,
              qt_example_count(examples), qt_buffer_text(&text));
    if (r->cut_texts)
        qt_report(task->reporter, QT_LEVEL_NOTICE,
                  "%s: %zu of %" PRId64 " texts are cut to %" PRId64 " tokens", examples->path, r->cut_texts,
                  qt_example_count(examples) * r->shape->texts, task->context);
}

static unsigned metrics_of(const qt_text_examples *shape) {
    if (shape->are_queries)
        return METRIC(ACCURACY) | METRIC(RECALL_AT_10) | METRIC(MRR) | METRIC(NDCG);
    return METRIC(PEARSON) | METRIC(SPEARMAN) | (shape->has_classes ? METRIC(AVERAGE_PRECISION) : 0);
}

static qt_status read_texts(qt_split *split, const qt_model *model, const char *name, qt_error *err) {
    (void)name;
    qt_examples *examples = &split->examples;
    qt_text_examples *shape = &examples->embedded;
    QT_AUTO(reading) r = {split, model, &model->embedding->settings, .shape = shape};
    bool has_lines = split->task->format == QT_DATA_TEXT;
    shape->texts = 1;
    if (!has_lines)
        QT_TRY(open_table(&r, err));
    examples->targets_each = 2 * shape->texts + 1;
    examples->unlabelled = !shape->scored && !shape->are_queries;
    QT_TRY(qt_room_in_frame(split->task, 1, &r.room, err));
    QT_TRY(choose_prompts(&r, err));
    QT_TRY(measure_prompts(&r, err));
    QT_TRY(has_lines ? add_lines(&r, err) : add_rows(&r, err));
    examples->lacks = split->task->kind->metrics & ~metrics_of(shape);
    report(&r);
    return QT_OK;
}

const qt_reader qt_embedded_reader = {read_texts, &qt_shuffled_batching,
                                      .flags = QT_USES_LABELS | QT_USES_TEXT_COLUMNS | QT_USES_PROMPTS};

void qt_label_texts(const qt_split *split, qt_pick pick, qt_batch *batch) {
    const qt_examples *examples = &split->examples;
    const qt_text_examples *shape = &examples->embedded;
    const qt_label_target *targets = qt_targets_of_texts(examples, pick.sample);
    qt_ids *offsets = &batch->offsets[QT_TARGET];
    offsets->count--; // each text has an end of its own
    for (int64_t i = 0; i < shape->texts; i++) {
        qt_batch_push(offsets, offsets->items[offsets->count - 1] + targets[2 * i].label);
        qt_batch_push(&batch->labels, targets[2 * i + 1].label);
    }
    if (shape->scored)
        qt_buffer_append(&batch->numbers, &(float){qt_score_of_pair(examples, pick.sample)}, sizeof(float));
    batch->predictions++;
    batch->input.texts = shape->texts;
    memcpy(batch->input.unpooled, shape->unpooled, sizeof shape->unpooled);
}
