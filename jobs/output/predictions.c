// The answers of `qtool predict`, as JSON and as CSV.
#include "jobs/output/escape.h"
#include "jobs/predict.h"
#include "jobs/results.h"
#include "text/tokenizer/characters.h"

#include <inttypes.h>

static bool applies(const qt_prediction *p, size_t label) {
    return p->probabilities[label] > 0.5F;
}

// Counts characters, as Python does, for places that only grow.
typedef struct ruler {
    qt_text text;
    size_t bytes;
    json_int_t characters;
} ruler;

static json_int_t characters_before(ruler *r, size_t place) {
    for (; r->bytes < place; r->bytes++)
        r->characters += !qt_continues_character(r->text.data[r->bytes]);
    return r->characters;
}

typedef struct stretch {
    qt_text text;
    json_int_t start, end; // in characters
    double probability;    // the mean of its words'
} stretch;

static stretch stretch_of(const qt_tagging *t, ruler *r, size_t first, size_t end) {
    size_t start = t->words[first].start;
    size_t stop = t->words[end - 1].end;
    stretch s = {{t->text.data + start, stop - start}, .start = characters_before(r, start)};
    ruler ahead = *r;
    s.end = characters_before(&ahead, stop);
    for (size_t i = first; i < end; i++)
        s.probability += t->probabilities[i] / (double)(end - first);
    return s;
}

// ---- JSON

// Takes over both, and is NULL if memory ran out.
static json_t *with_item(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *stretch_json(stretch s, const char *label) {
    return json_pack("{s:s%, s:I, s:I, s:o, s:f}", "text", s.text.data, s.text.size, "start", s.start, "end",
                     s.end, "label", qt_json_text(label), "probability", s.probability);
}

static json_t *with_tagging(json_t *object, const qt_prediction *p) {
    const qt_tagging *t = &p->tagging;
    json_t *words = json_array();
    json_t *entities = json_array();
    ruler r = {.text = t->text};
    for (size_t i = 0; i < t->count; i++)
        words = with_item(words, stretch_json(stretch_of(t, &r, i, i + 1), p->classes->items[t->tags[i]]));
    r = (ruler){.text = t->text};
    for (qt_entity e = {0}; t->scheme->has_entities && qt_next_entity(t->scheme, t->tags, t->count, &e);)
        entities = with_item(entities,
                             stretch_json(stretch_of(t, &r, e.first, e.end), t->scheme->types.items[e.type]));
    return qt_json_with(qt_json_with(object, "entities", entities), "words", words);
}

static json_t *choice_json(const qt_prediction *p) {
    if (p->kind == QT_HEAD_CLASSES)
        return qt_json_text(p->classes->items[p->choice]);
    json_t *labels = json_array();
    for (size_t i = 0; i < p->classes->count; i++)
        if (applies(p, i))
            labels = with_item(labels, qt_json_text(p->classes->items[i]));
    return labels;
}

json_t *qt_prediction_json(const qt_request *request, const void *answer) {
    const qt_prediction *p = answer;
    (void)request;
    json_t *object = json_pack("{s:I}", "row", (json_int_t)p->row);
    if (p->sequence)
        object = qt_json_with(object, "sequence", qt_json_text(p->sequence));
    if (p->kind == QT_HEAD_NUMBER)
        return qt_json_with(object, "prediction", json_real(p->number));
    if (p->kind == QT_HEAD_TAGS)
        return with_tagging(object, p);
    if (p->kind == QT_HEAD_EMBEDDING) {
        json_t *values = json_array();
        for (int64_t i = 0; i < p->width; i++)
            values = with_item(values, json_real(p->embedding[i]));
        return qt_json_with(object, "embedding", values);
    }
    json_t *probabilities = json_object();
    for (size_t i = 0; i < p->classes->count; i++)
        probabilities = qt_json_with(probabilities, p->classes->items[i], json_real(p->probabilities[i]));
    object = qt_json_with(object, "prediction", choice_json(p));
    return qt_json_with(object, "probabilities", probabilities);
}

// ---- CSV

static void add_cell(qt_buffer *line, const qt_buffer *text) {
    qt_buffer_append_text(line, ",");
    qt_append_csv_cell(line, qt_buffer_text(text));
    line->failed |= text->failed;
}

static void format_header(const qt_prediction *p, qt_buffer *line) {
    qt_buffer_append_text(line, p->sequence ? "sequence" : "row");
    if (p->kind == QT_HEAD_TAGS) {
        qt_buffer_append_text(line, ",word,start,end,prediction,probability");
        return;
    }
    if (p->kind != QT_HEAD_EMBEDDING)
        qt_buffer_append_text(line, ",prediction");
    for (int64_t i = 0; p->kind == QT_HEAD_EMBEDDING && i < p->width; i++)
        qt_buffer_format(line, ",e%" PRId64, i);
    for (size_t i = 0; i < p->classes->count; i++) {
        QT_AUTO(qt_buffer) name = {0};
        qt_buffer_format(&name, "p(%s)", p->classes->items[i]);
        add_cell(line, &name);
    }
}

static void format_row(const qt_prediction *p, qt_buffer *line) {
    if (p->sequence)
        qt_append_csv_cell(line, p->sequence);
    else
        qt_buffer_format(line, "%" PRId64, p->row);
    if (p->kind == QT_HEAD_NUMBER)
        qt_buffer_format(line, ",%.9g", p->number);
    for (int64_t i = 0; p->kind == QT_HEAD_EMBEDDING && i < p->width; i++)
        qt_buffer_format(line, ",%.9g", p->embedding[i]);
    QT_AUTO(qt_buffer) chosen = {0};
    for (size_t i = 0; i < p->classes->count; i++)
        if (p->kind == QT_HEAD_LABELS ? applies(p, i) : i == (size_t)p->choice)
            qt_buffer_format(&chosen, "%s%s", chosen.size ? "|" : "", p->classes->items[i]);
    if (p->classes->count)
        add_cell(line, &chosen);
    for (size_t i = 0; i < p->classes->count; i++)
        qt_buffer_format(line, ",%.6g", p->probabilities[i]);
}

static qt_status write_words(const qt_prediction *p, qt_line_sink *write_line, void *user, qt_error *err) {
    const qt_tagging *t = &p->tagging;
    ruler r = {.text = t->text};
    for (size_t i = 0; i < t->count; i++) {
        QT_AUTO(qt_buffer) line = {0};
        QT_AUTO(qt_buffer) word = {0};
        stretch s = stretch_of(t, &r, i, i + 1);
        qt_buffer_append(&word, s.text.data, s.text.size);
        qt_buffer_format(&line, "%" PRId64, p->row);
        add_cell(&line, &word);
        qt_buffer_format(&line, ",%" JSON_INTEGER_FORMAT ",%" JSON_INTEGER_FORMAT ",", s.start, s.end);
        qt_append_csv_cell(&line, p->classes->items[t->tags[i]]);
        qt_buffer_format(&line, ",%.6g", s.probability);
        QT_TRY(write_line(user, &line, err));
    }
    return QT_OK;
}

qt_status qt_write_prediction(const qt_prediction *p, bool as_json, qt_line_sink *write_line, void *user,
                              qt_error *err) {
    QT_AUTO(qt_buffer) line = {0};
    if (as_json) {
        json_auto_t *object = qt_prediction_json(NULL, p);
        QT_TRY(qt_json_format(object, &line, err));
        return write_line(user, &line, err);
    }
    if (p->row == 1) {
        format_header(p, &line);
        QT_TRY(write_line(user, &line, err));
        qt_buffer_truncate(&line, 0);
    }
    if (p->kind == QT_HEAD_TAGS)
        return write_words(p, write_line, user, err);
    format_row(p, &line);
    return write_line(user, &line, err);
}
