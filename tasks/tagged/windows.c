// Tagged texts as examples. A word's first token predicts its tag, as in transformers' run_ner.py. A text
// that is too long is cut between words, so that every word has an answer.
#include "base/numbers.h"
#include "tasks/batch.h"
#include "tasks/framing.h"
#include "text/tokenizer/characters.h"

#include <inttypes.h>

typedef struct cutting {
    qt_split *split;
    const qt_model *model;
    qt_tokenizer *tokenizer;
    qt_tagged_file *file;
    int64_t room;
    qt_ids ids, tags; // of the window so far; the second as in qt_examples
    bool has_word;
    qt_ids tokens, spans;
    qt_buffer word;
    size_t cut_texts;
} cutting;

static void cutting_release(cutting *c) {
    qt_ids_release(&c->ids);
    qt_ids_release(&c->tags);
    qt_ids_release(&c->tokens);
    qt_ids_release(&c->spans);
    qt_buffer_release(&c->word);
}

static qt_status end_window(cutting *c, qt_error *err) {
    int32_t starts[2] = {0};
    int32_t length = 0;
    if (c->has_word)
        QT_TRY(qt_add_framed(c->split, c->model, &(qt_id_run){c->ids.items, c->ids.count}, 1, starts, &length,
                             err));
    for (int32_t i = -starts[0]; i < length - starts[0]; i++) {
        int32_t tag = i >= 0 && i < (int32_t)c->tags.count ? c->tags.items[i] : 0;
        QT_TRY(qt_pack_ids(&c->split->examples.tags, &tag, 1, err));
    }
    c->ids.count = c->tags.count = 0;
    c->has_word = false;
    return QT_OK;
}

static qt_status add_word(cutting *c, qt_id_run tokens, int32_t tag, qt_error *err) {
    tokens.count = (size_t)qt_min((int64_t)tokens.count, c->room);
    if ((int64_t)(c->ids.count + tokens.count) > c->room)
        QT_TRY(end_window(c, err));
    c->has_word |= tag >= 0;
    for (size_t i = 0; i < tokens.count; i++)
        QT_TRY(qt_ids_push(&c->tags, i ? 0 : tag + 1, err));
    return qt_ids_append(&c->ids, tokens, err);
}

// Each gets a space before it, as RoBERTa's add_prefix_space has it. One that gives no token is unknown.
static qt_status add_given_words(cutting *c, const qt_tagged_text *text, qt_error *err) {
    for (size_t i = 0; i < text->word_count; i++) {
        const qt_tagged_word *word = &c->file->words.items[text->first_word + i];
        qt_buffer_truncate(&c->word, 0);
        qt_buffer_append_text(&c->word, " ");
        qt_buffer_append(&c->word, text->text.data + word->start, word->end - word->start);
        QT_TRY(qt_buffer_check(&c->word, err));
        c->tokens.count = 0;
        QT_TRY(qt_tokenize(c->tokenizer, qt_text_in(&c->word), &c->tokens, NULL, err));
        if (!c->tokens.count)
            QT_TRY(qt_ids_push(&c->tokens, (int32_t)qt_max(qt_tokenizer_facts_of(c->tokenizer)->unknown, 0),
                               err));
        QT_TRY(add_word(c, (qt_id_run){c->tokens.items, c->tokens.count}, word->tag, err));
    }
    return QT_OK;
}

static bool joins_letters(int32_t point) {
    return point && !qt_is_white_space(point) && !qt_is_punctuation(point) && !qt_is_ideograph(point);
}

// A word ends at a space, at punctuation and at an ideograph, which is where BERT's tokenizer ends one.
static bool continues_word(const cutting *c, qt_text text, size_t token) {
    size_t start = (size_t)c->spans.items[2 * token];
    size_t before = (size_t)c->spans.items[2 * token - 1];
    if (start < before) // they share a character's bytes
        return true;
    for (qt_text gap = {text.data + before, start - before}; gap.size;)
        if (!joins_letters(qt_next_character(&gap)))
            return false;
    return joins_letters(qt_last_character((qt_text){text.data, before})) &&
           joins_letters(qt_first_character((qt_text){text.data + start, text.size - start}));
}

static qt_status find_words(cutting *c, qt_tagged_text *text, qt_error *err) {
    c->tokens.count = c->spans.count = 0;
    QT_TRY(qt_tokenize(c->tokenizer, text->text, &c->tokens, &c->spans, err));
    text->first_word = c->file->words.count;
    for (size_t first = 0, end = 0; first < c->tokens.count; first = end) {
        while (++end < c->tokens.count && continues_word(c, text->text, end))
            continue;
        int32_t start = c->spans.items[2 * first];
        qt_text spelled = qt_text_trim(
            (qt_text){text->text.data + start, (size_t)qt_max(c->spans.items[2 * end - 1] - start, 0)});
        qt_id_run tokens = {c->tokens.items + first, end - first};
        if (!spelled.size) { // a token for white space is context, and no word
            QT_TRY(add_word(c, tokens, -1, err));
            continue;
        }
        uint32_t at = (uint32_t)(spelled.data - text->text.data);
        QT_TRY(QT_PUSH(&c->split->examples.arena, &c->file->words,
                       ((qt_tagged_word){at, at + (uint32_t)spelled.size, 0}), err));
        QT_TRY(add_word(c, tokens, 0, err));
    }
    text->word_count = c->file->words.count - text->first_word;
    return QT_OK;
}

static qt_status tags_to_classes(const cutting *c, qt_error *err) {
    const qt_tagged_file *file = c->file;
    QT_AUTO(qt_classes) classes = {0};
    int32_t *class_of = NULL;
    QT_TRY(qt_classes_of_model(&classes, c->model, err));
    QT_TRY(QT_NEW(&classes.arena, class_of, file->tags.count, err));
    for (size_t i = 0; i < file->tags.count; i++)
        QT_TRY_AT(qt_class_of_label(&classes, qt_text_of(file->tags.items[i].name), &class_of[i], err), err,
                  "%s: %s %" PRId64, c->split->examples.path, file->line_noun, file->tags.items[i].line);
    for (size_t i = 0; i < file->words.count; i++)
        file->words.items[i].tag = class_of[file->words.items[i].tag];
    const char *first = file->tags.items[0].name;
    if (qt_whole_number_length(first) && !qt_whole_number_length(classes.names.items[class_of[0]]))
        qt_report(c->split->task->reporter, QT_LEVEL_NOTICE,
                  "%s: its tags are numbers, which are read in the model's order, so that %.20s is '%.40s'",
                  c->split->examples.path, first, classes.names.items[class_of[0]]);
    return QT_OK;
}

static qt_status read_tagged(qt_split *split, const qt_model *model, const char *name, qt_error *err) {
    (void)name;
    const qt_task *task = split->task;
    qt_examples *examples = &split->examples;
    qt_tagged_file *file = &examples->tagged;
    QT_AUTO(cutting) c = {split, model, task->codec.tokenizer, .file = file};
    QT_TRY(qt_room_in_frame(task, 1, &c.room, err));
    QT_TRY(qt_tagged_file_read(file, task, examples->path, &examples->arena, err));
    examples->unlabelled = !file->tags.count;
    if (file->tags.count)
        QT_TRY(tags_to_classes(&c, err));
    for (qt_tagged_text *text = file->texts.items; text < file->texts.items + file->texts.count; text++) {
        int64_t before = qt_example_count(examples);
        QT_TRY(qt_check_stop(task->reporter, err));
        QT_TRY_AT(file->has_words ? add_given_words(&c, text, err) : find_words(&c, text, err), err,
                  "%s: %s %" PRId64, examples->path, file->line_noun, text->line);
        QT_TRY(end_window(&c, err));
        c.cut_texts += qt_example_count(examples) > before + 1;
    }
    qt_report(task->reporter, QT_LEVEL_INFO, "%s: %zu texts of %zu words", examples->path, file->texts.count,
              file->words.count);
    if (c.cut_texts)
        qt_report(task->reporter, QT_LEVEL_NOTICE,
                  "%s: %zu of %zu texts have over %" PRId64 " tokens, and are read in several pieces",
                  examples->path, c.cut_texts, file->texts.count, task->context);
    return QT_OK;
}

const qt_reader qt_tagged_reader = {read_tagged, &qt_shuffled_batching,
                                    .flags = QT_USES_LABELS | QT_USES_TEXT_COLUMNS | QT_USES_CLASS_NAMES};

void qt_label_tags(const qt_split *split, qt_pick pick, qt_batch *batch) {
    int64_t first = (int64_t)batch->ids[QT_TARGET].count - pick.range.length;
    for (int64_t i = 0; i < pick.range.length; i++) {
        int32_t tag = qt_packed_id(&split->examples.tags, pick.range.start + i);
        if (!tag)
            continue;
        qt_batch_push(&batch->scored, first + i);
        qt_batch_push(&batch->labels, tag - 1);
    }
}
