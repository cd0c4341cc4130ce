// Reads the normalisers of tokenizer.json into steps, and runs them.
#include "text/tokenizer/steps.h"

#include <string.h>
#include <utf8proc.h>

enum { REPLACEMENT_CHARACTER = 0xfffd, DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307 };

static int clean_for_bert(int32_t point, int32_t mapped[3]) {
    mapped[0] = qt_is_white_space(point) ? ' ' : point;
    return point == '\t' || point == '\n' || point == '\r' ||
           !(point == REPLACEMENT_CHARACTER || qt_is_control(point));
}

static int clean_for_nmt(int32_t point, int32_t mapped[3]) {
    bool is_blank = point == '\t' || point == '\n' || point == '\f' || point == '\r' || point == 0x1680 ||
                    (point >= 0x200b && point <= 0x200f) || point == 0x2028 || point == 0x2029 ||
                    point == 0x2581 || point == 0xfeff || point == REPLACEMENT_CHARACTER;
    mapped[0] = is_blank ? ' ' : point;
    return is_blank || !((point > 0 && point < ' ') || point == 0x7f || point == 0x8f || point == 0x9f);
}

static int space_ideographs(int32_t point, int32_t mapped[3]) {
    mapped[0] = point;
    if (!qt_is_ideograph(point))
        return 1;
    mapped[0] = mapped[2] = ' ';
    mapped[1] = point;
    return 3;
}

static int drop_marks(int32_t point, int32_t mapped[3]) {
    mapped[0] = point;
    return !qt_is_mark(point);
}

static int drop_nonspacing_marks(int32_t point, int32_t mapped[3]) {
    mapped[0] = point;
    return !qt_is_nonspacing_mark(point);
}

static int lower_case(int32_t point, int32_t mapped[3]) {
    mapped[0] = utf8proc_tolower(point);
    mapped[1] = DOT_ABOVE;
    return point == DOTTED_CAPITAL_I ? 2 : 1;
}

static qt_status add(qt_preparation *to, qt_step step, qt_error *err) {
    return QT_PUSH(to->arena, &to->normalizer, step, err);
}

static qt_status add_bert(qt_preparation *to, qt_settings *fields) {
    qt_error *err = fields->err;
    bool lowers = qt_settings_bool(fields, "lowercase", true);
    if (qt_settings_bool(fields, "clean_text", true))
        QT_TRY(add(to, qt_map_step(clean_for_bert), err));
    if (qt_settings_bool(fields, "handle_chinese_chars", true))
        QT_TRY(add(to, qt_map_step(space_ideographs), err));
    if (qt_settings_bool(fields, "strip_accents", lowers)) {
        QT_TRY(add(to, (qt_step){.rewrite = qt_to_normal_form}, err));
        QT_TRY(add(to, qt_map_step(drop_nonspacing_marks), err));
    }
    return lowers ? add(to, qt_map_step(lower_case), err) : QT_OK;
}

static bool maps_by(const qt_steps *steps, size_t index, qt_character_map function) {
    return index < steps->count && steps->items[index].rewrite == qt_map_characters &&
           steps->items[index].map.function == function;
}

bool qt_is_bert_normalizer(const qt_steps *steps, bool *strips_accents, bool *lowers_case) {
    *strips_accents = maps_by(steps, 3, drop_nonspacing_marks) &&
                      steps->items[2].rewrite == qt_to_normal_form && !steps->items[2].form.compatible &&
                      !steps->items[2].form.composed;
    size_t next = *strips_accents ? 4 : 2;
    *lowers_case = maps_by(steps, next, lower_case);
    return maps_by(steps, 0, clean_for_bert) && maps_by(steps, 1, space_ideographs) &&
           steps->count == next + *lowers_case;
}

static qt_status read_normalizer(void *context, const char *type, qt_settings *fields) {
    qt_preparation *to = context;
    qt_step step = {0};
    if (strcmp(type, "BertNormalizer") == 0)
        return add_bert(to, fields);
    if (strcmp(type, "NFC") == 0 || strcmp(type, "NFD") == 0 || strcmp(type, "NFKC") == 0 ||
        strcmp(type, "NFKD") == 0) {
        step = (qt_step){.rewrite = qt_to_normal_form, .form = {type[2] == 'K', strchr(type, 'C') != NULL}};
    } else if (strcmp(type, "Lowercase") == 0) {
        step = qt_map_step(lower_case);
    } else if (strcmp(type, "StripAccents") == 0) {
        step = qt_map_step(drop_marks);
    } else if (strcmp(type, "Nmt") == 0) {
        step = qt_map_step(clean_for_nmt);
    } else if (strcmp(type, "Strip") == 0) {
        step.rewrite = qt_strip_white_space;
        step.strip.left = qt_settings_bool(fields, "strip_left", true);
        step.strip.right = qt_settings_bool(fields, "strip_right", true);
    } else if (strcmp(type, "Replace") == 0) {
        step = (qt_step){.rewrite = qt_replace_matches,
                         .text = qt_settings_token(fields, to->arena, "content", NULL)};
        QT_TRY(qt_finder_read(&step.pattern, fields, to->arena));
    } else if (strcmp(type, "Prepend") == 0) {
        step = (qt_step){.rewrite = qt_prepend_text,
                         .text = qt_settings_token(fields, to->arena, "prepend", NULL)};
    } else if (strcmp(type, "Precompiled") == 0) {
        qt_text encoded = qt_settings_text(fields, "precompiled_charsmap", "");
        if (encoded.size == 0)
            return QT_OK;
        QT_TRY(qt_charsmap_step(&step, encoded, to->arena, fields->err));
    } else {
        return qt_refuse_part(fields->err);
    }
    return add(to, step, fields->err);
}

qt_status qt_read_normalizer(qt_preparation *preparation, const json_t *description, qt_error *err) {
    return qt_read_parts(description, "normalizer", "normalizers", read_normalizer, preparation, err);
}

qt_status qt_normalize(const qt_steps *normalizer, qt_stretch *stretch, qt_aligned scratch[2],
                       qt_error *err) {
    for (size_t i = 0; i < normalizer->count && stretch->text.size; i++) {
        const qt_step *step = &normalizer->items[i];
        QT_TRY(step->rewrite(step, *stretch, &scratch[i % 2], err));
        QT_TRY(qt_aligned_finish(&scratch[i % 2], stretch, err));
    }
    return QT_OK;
}
