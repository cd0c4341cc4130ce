// WordPiece takes the longest token again and again; WordLevel takes a word whole. Both know all of it or
// none.
#include "text/tokenizer/subwords.h"

static qt_status give_up(const qt_subwords *model, qt_text word, qt_pieces *pieces, qt_error *err) {
    QT_TRY(qt_subwords_need_unknown(model, word, err));
    pieces->count = 0;
    return qt_pieces_add(pieces, model->unknown, 0, word.size, err);
}

static qt_status split_greedily(const qt_subwords *model, qt_text word, qt_pieces *pieces, qt_error *err) {
    int32_t characters = 0;
    for (size_t i = 0; i < word.size; i++)
        characters += !qt_continues_character(word.data[i]);
    if (characters > model->wordpiece.longest_word)
        return give_up(model, word, pieces, err);
    for (size_t start = 0, end = 0; start < word.size; start = end) {
        int32_t id = qt_trie_longest(&model->trie, start ? model->wordpiece.prefix_node : QT_TRIE_ROOT, word,
                                     start, &end);
        if (id < 0)
            return give_up(model, word, pieces, err);
        QT_TRY(qt_pieces_add(pieces, id, start, end, err));
    }
    return QT_OK;
}

static qt_status take_whole(const qt_subwords *model, qt_text word, qt_pieces *pieces, qt_error *err) {
    int32_t id = qt_subwords_find(model, word);
    return id == QT_NO_TOKEN ? give_up(model, word, pieces, err)
                             : qt_pieces_add(pieces, id, 0, word.size, err);
}

qt_status qt_read_wordpiece(qt_subwords *model, qt_settings *fields) {
    model->wordpiece.is_used = true;
    model->split = split_greedily;
    model->unknown = qt_subwords_find(model, qt_settings_text(fields, "unk_token", "[UNK]"));
    model->wordpiece.longest_word =
        (int32_t)qt_settings_int(fields, "max_input_chars_per_word", 100, 0, INT32_MAX);
    qt_text prefix = qt_settings_text(fields, "continuing_subword_prefix", "##");
    QT_TRY(fields->status);
    QT_TRY(qt_subwords_fill_trie(model, fields->err));
    int32_t node = QT_TRIE_ROOT;
    for (size_t i = 0; i < prefix.size && node >= 0; i++)
        node = qt_trie_step(&model->trie, node, prefix.data[i]);
    model->wordpiece.prefix_node = node;
    model->wordpiece.has_usual_prefix = qt_text_equals(prefix, "##");
    return QT_OK;
}

qt_status qt_read_word_level(qt_subwords *model, qt_settings *fields) {
    model->split = take_whole;
    model->unknown = qt_subwords_find(model, qt_settings_text(fields, "unk_token", NULL));
    return fields->status;
}
