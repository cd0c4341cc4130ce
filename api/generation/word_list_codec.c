// A recurrent language model's words. The mark that starts a text ends the answer.
#include "api/generation/codec.h"
#include "text/pipeline/preparer.h"
#include "text/word_list.h"

typedef struct word_codec {
    qt_vocabulary words;
    qt_word_marks marks;
    qt_preparer preparer;
    qt_detokenizer detokenizer;
} word_codec;

static void release(void *self) {
    word_codec *c = self;
    qt_preparer_release(&c->preparer);
    qt_vocabulary_release(&c->words);
}

static qt_status encode(void *self, qt_text line, qt_ids *ids, qt_buffer *opening, qt_error *err) {
    word_codec *c = self;
    QT_TRY(qt_prepare_line(&c->preparer, &line, err));
    for (qt_text word; qt_next_word(&line, &word);) {
        QT_TRY(qt_ids_reserve(ids, 1, err));
        ids->items[ids->count++] = qt_word_list_find(&c->words, &c->marks, word, &(int64_t){0});
        qt_buffer_append_text(opening, opening->size ? " " : "");
        qt_buffer_append(opening, word.data, word.size);
    }
    return QT_OK;
}

static qt_status decode(void *self, const qt_search_input *input, const qt_search_output *output,
                        qt_buffer *answer, qt_error *err) {
    (void)input;
    const word_codec *c = self;
    qt_word_list_spell(&c->words, output->ids, (size_t)output->length, answer);
    qt_detokenize(&c->detokenizer, answer);
    return qt_buffer_check(answer, err);
}

qt_status qt_word_list_codec_open(qt_codec *codec, const qt_generate_options *options, const char *input_name,
                                  qt_searcher *searcher, qt_arena *arena, qt_error *err) {
    const qt_model *model = searcher->model;
    if (options->chat)
        return QT_FAIL(err, QT_ERR_USAGE, "%s: a recurrent model has no chat template; leave out --chat",
                       options->checkpoint);
    word_codec *c = NULL;
    QT_TRY(QT_NEW(arena, c, 1, err));
    QT_TRY(qt_arena_adopt(arena, release, c, err));
    QT_TRY(qt_word_list_of_table(model->dict, model->body.tokens->rows, &c->words, err));
    c->marks = qt_word_list_marks(&c->words);
    c->preparer = (qt_preparer){.side = QT_TARGET, .name = input_name, .reporter = options->reporter};
    QT_TRY(qt_pipeline_open(&options->task.vocabulary.pipeline, model->dict,
                            (const char *const[QT_SIDES]){NULL}, arena, &c->preparer.pipeline,
                            options->reporter, err));
    c->detokenizer = qt_pipeline_detokenizer(c->preparer.pipeline, options->detokenizer);
    searcher->options = options->search;
    searcher->special =
        (qt_special_ids){c->marks.start, c->marks.start, c->marks.padding, .unknown = c->marks.unknown};
    *codec = (qt_codec){.self = c, .unit = "words", .free_form = true, .encode = encode, .decode = decode};
    return QT_OK;
}
