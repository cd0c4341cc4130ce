// The simple steps that rewrite text.
#include "text/tokenizer/steps.h"

qt_step qt_map_step(qt_character_map function) {
    qt_step step = {.rewrite = qt_map_characters, .map.function = function};
    for (int32_t point = 0; point < 0x80; point++) {
        int32_t mapped[3];
        step.map.ascii[point] = (int16_t)(function(point, mapped) == 1 && mapped[0] < 0x80 ? mapped[0] : -1);
    }
    return step;
}

qt_status qt_map_characters(const qt_step *step, qt_stretch in, qt_aligned *out, qt_error *err) {
    (void)err;
    const uint8_t *bytes = (const uint8_t *)in.text.data;
    for (size_t at = 0; at < in.text.size;) {
        size_t start = at;
        while (at < in.text.size && bytes[at] < 0x80 && step->map.ascii[bytes[at]] >= 0)
            at++;
        if (at > start) {
            char *copy = qt_aligned_keep(out, in, start, at);
            for (size_t i = start; copy && i < at; i++)
                copy[i - start] = (char)step->map.ascii[bytes[i]];
            continue;
        }
        int32_t mapped[3];
        int count = step->map.function(qt_take_character(in.text.data, &at), mapped);
        for (int i = 0; i < count; i++)
            qt_aligned_put_character(out, mapped[i], in, start);
    }
    return QT_OK;
}

// A replacement stands for the last character of its match.
qt_status qt_replace_matches(const qt_step *step, qt_stretch in, qt_aligned *out, qt_error *err) {
    for (qt_match match = {0};;) {
        size_t done = match.end;
        QT_TRY(qt_finder_next(&step->pattern, in.text, &match, err));
        qt_aligned_keep(out, in, done, match.start);
        if (!match.found)
            return QT_OK;
        qt_aligned_put(out, step->text, in, match.end ? match.end - 1 : QT_BEFORE_START);
    }
}

qt_status qt_prepend_text(const qt_step *step, qt_stretch in, qt_aligned *out, qt_error *err) {
    (void)err;
    bool is_there = qt_text_starts_with(in.text, step->text);
    if (!(step->prepend.unless_there && is_there) &&
        !(step->prepend.only_at_start && qt_stretch_span(in, 0).start > 0))
        qt_aligned_put(out, step->text, in, 0);
    qt_aligned_keep(out, in, 0, in.text.size);
    return QT_OK;
}

qt_status qt_strip_white_space(const qt_step *step, qt_stretch in, qt_aligned *out, qt_error *err) {
    (void)err;
    size_t start = step->strip.left ? qt_skip_class(in.text, 0, qt_is_white_space) : 0;
    size_t end = in.text.size;
    qt_aligned_keep(out, in, start,
                    step->strip.right ? qt_skip_class_back(in.text, end, start, qt_is_white_space) : end);
    return QT_OK;
}

qt_status qt_spell_bytes(const qt_step *step, qt_stretch in, qt_aligned *out, qt_error *err) {
    (void)step;
    (void)err;
    qt_aligned_spell_bytes(out, in);
    return QT_OK;
}
