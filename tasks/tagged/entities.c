#include "tasks/tagged/entities.h"

#include "tasks/scoring.h"

static bool has_prefix(const char *tag) {
    return *tag && strchr("BIMESLU", tag[0]) && tag[1] == '-';
}

qt_status qt_tag_scheme_of(qt_tag_scheme *scheme, qt_classes *classes, qt_error *err) {
    const char *const *names = classes->names.items;
    qt_name_map types = {0};
    *scheme = (qt_tag_scheme){0};
    QT_TRY(QT_NEW(&classes->arena, scheme->meanings, classes->names.count, err));
    for (size_t i = 0; i < classes->names.count; i++)
        scheme->has_entities |= has_prefix(names[i]) || strcmp(names[i], "O") == 0;
    for (size_t i = 0; i < classes->names.count; i++) {
        const char *prefix = scheme->has_entities ? "I" : "S";
        const char *type = names[i];
        bool is_bare_prefix = scheme->has_entities && qt_is_among_words(qt_text_of(type), "O B I E S");
        if (has_prefix(type) || is_bare_prefix) {
            prefix = type;
            type += is_bare_prefix ? 1 : 2;
        }
        int64_t index = qt_name_map_find(&types, type, strlen(type));
        if (index < 0) {
            index = (int64_t)scheme->types.count;
            QT_TRY(qt_name_map_put(&types, &classes->arena, type, strlen(type), index, err));
            QT_TRY(QT_PUSH(&classes->arena, &scheme->types, type, err));
        }
        scheme->meanings[i] = (qt_tag_meaning){*prefix == 'O', strchr("IMEL", *prefix) != NULL,
                                               strchr("ELSU", *prefix) != NULL, (int32_t)index};
    }
    return QT_OK;
}

bool qt_next_entity(const qt_tag_scheme *scheme, const int32_t *tags, size_t count, qt_entity *entity) {
    const qt_tag_meaning *of = scheme->meanings;
    size_t first = entity->end;
    while (first < count && of[tags[first]].is_outside)
        first++;
    if (first == count)
        return false;
    size_t end = first + 1;
    int32_t type = of[tags[first]].type;
    while (end < count && !of[tags[end - 1]].ends && of[tags[end]].continues && of[tags[end]].type == type)
        end++;
    *entity = (qt_entity){first, end, type};
    return true;
}

// ---- Scores. Outside training the batches keep the order of the file's words.

static qt_status add_tags(qt_scoring *s, qt_error *err) {
    if (!s->choices)
        QT_TRY(QT_NEW(&s->arena, s->choices, s->split->examples.tagged.words.count, err));
    return qt_choice_scorer.add(s, err);
}

static void count_hits(const qt_tag_scheme *scheme, const int32_t *wanted, const int32_t *found, size_t count,
                       qt_hits *hits) {
    qt_entity theirs = {0};
    bool has_more = qt_next_entity(scheme, wanted, count, &theirs);
    for (qt_entity own = {0}; qt_next_entity(scheme, found, count, &own);) {
        while (has_more && theirs.first < own.first)
            has_more = qt_next_entity(scheme, wanted, count, &theirs);
        hits[own.type].found++;
        hits[own.type].right +=
            has_more && theirs.first == own.first && theirs.end == own.end && theirs.type == own.type;
    }
    for (qt_entity entity = {0}; qt_next_entity(scheme, wanted, count, &entity);)
        hits[entity.type].wanted++;
}

static qt_status finish_tags(qt_scoring *s, qt_scores *scores, qt_error *err) {
    const qt_tagged_file *file = &s->split->examples.tagged;
    QT_AUTO(qt_classes) classes = {0};
    qt_tag_scheme scheme;
    int32_t *wanted = NULL;
    QT_TRY(qt_classes_of_model(&classes, s->model, err));
    QT_TRY(qt_tag_scheme_of(&scheme, &classes, err));
    QT_TRY(QT_NEW(&s->arena, s->hits, scheme.types.count, err));
    QT_TRY(QT_NEW(&s->arena, wanted, file->words.count, err));
    for (size_t i = 0; i < file->words.count; i++)
        wanted[i] = file->words.items[i].tag;
    for (const qt_tagged_text *text = file->texts.items; text < file->texts.items + file->texts.count; text++)
        count_hits(&scheme, wanted + text->first_word, s->choices + text->first_word, text->word_count,
                   s->hits);
    // The mean is over the types that occur.
    int64_t types = 0;
    for (size_t i = 0; i < scheme.types.count; i++)
        if (s->hits[i].found || s->hits[i].wanted)
            s->hits[types++] = s->hits[i];
    qt_score_hits(scores, s->hits, types);
    scores->of[QT_METRIC_ACCURACY] = 100 * (double)s->correct / (double)s->predictions;
    return QT_OK;
}

static qt_status compare_tags(qt_scoring *s, qt_error *err) {
    return qt_choice_scorer.compare(s, err);
}

const qt_scorer qt_tag_scorer = {add_tags, finish_tags, compare_tags, .smooths = true};
