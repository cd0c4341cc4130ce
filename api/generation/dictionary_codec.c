#include "api/generation/codec.h"

#include "text/pipeline/preparer.h"
#include "train/task_vocabularies.h"

#include <inttypes.h>

// More unknown words than one in this many suggest that the input was not prepared like the training text.
enum { WORDS_PER_UNKNOWN = 4 };

typedef struct dictionary_codec {
    bool translates;
    qt_vocabularies vocabularies;
    qt_preparer preparer;
    qt_detokenizer detokenizer;
    int64_t words, unknown_words;
    bool warned;
} dictionary_codec;

static void release(void *self) {
    dictionary_codec *c = self;
    qt_preparer_release(&c->preparer);
    qt_vocabularies_release(&c->vocabularies);
}

// A language model's answer begins with its prompt's words, unknown ones too, and its ids have no </s>.
static qt_status encode(void *self, qt_text line, qt_ids *ids, qt_buffer *opening, qt_error *err) {
    dictionary_codec *c = self;
    QT_TRY(qt_prepare_line(&c->preparer, &line, err));
    QT_TRY(qt_vocabulary_encode(c->translates ? &c->vocabularies.source : &c->vocabularies.target, line, ids,
                                &c->unknown_words, err));
    c->words += (int64_t)ids->count - 1;
    if (c->translates)
        return QT_OK;
    ids->count--;
    for (qt_text word; qt_next_word(&line, &word);) {
        qt_buffer_append_text(opening, opening->size ? " " : "");
        qt_buffer_append(opening, word.data, word.size);
    }
    return QT_OK;
}

static qt_status decode(void *self, const qt_search_input *input, const qt_search_output *output,
                        qt_buffer *answer, qt_error *err) {
    (void)input;
    const dictionary_codec *c = self;
    QT_AUTO(qt_buffer) words = {0};
    qt_vocabulary_decode(&c->vocabularies.target, output->ids, (size_t)output->length, NULL, &words);
    qt_buffer_append_text(answer, answer->size && words.size ? " " : "");
    qt_buffer_append_text(answer, qt_buffer_text(&words));
    qt_detokenize(&c->detokenizer, answer);
    return qt_buffer_check(&words, err);
}

static void warn_of_unknown_words(void *self) {
    dictionary_codec *c = self;
    if (c->warned || c->unknown_words * WORDS_PER_UNKNOWN <= c->words)
        return;
    c->warned = true;
    qt_report(
        c->preparer.reporter, QT_LEVEL_WARNING,
        "%s: %" PRId64 " of %" PRId64 " words are unknown to the model; tokenize the input like its "
        "training text, with the same letter case and BPE: --tokenizer, --lowercase and --bpe-codes do that",
        c->preparer.name, c->unknown_words, c->words);
}

static qt_detokenizer choose_detokenizer(const qt_generate_options *options, const qt_state_dict *dict) {
    qt_detokenizer chosen = options->detokenizer;
    if (!chosen.language)
        chosen.language = options->task.dataset.target_language;
    if (!chosen.language)
        chosen.language = json_string_value(json_object_get(dict->architecture, "target_lang"));
    return chosen;
}

qt_status qt_dictionary_codec_open(qt_codec *codec, const qt_generate_options *options,
                                   const char *input_name, qt_searcher *searcher, qt_arena *arena,
                                   qt_error *err) {
    const qt_model *model = searcher->model;
    if (options->chat)
        return QT_FAIL(err, QT_ERR_USAGE, "%s: a model of fairseq's has no chat template; leave out --chat",
                       options->checkpoint);
    dictionary_codec *c = NULL;
    QT_TRY(QT_NEW(arena, c, 1, err));
    QT_TRY(qt_arena_adopt(arena, release, c, err));
    QT_TRY(qt_task_vocabularies(&options->task, model, &c->vocabularies, options->reporter, err));
    c->translates = model->has_encoder;
    c->preparer = (qt_preparer){.pipeline = c->vocabularies.pipeline,
                                .side = c->translates ? QT_SOURCE : QT_TARGET,
                                .name = input_name,
                                .reporter = options->reporter};
    c->detokenizer = qt_pipeline_detokenizer(c->preparer.pipeline, choose_detokenizer(options, model->dict));
    searcher->options = options->search;
    searcher->special = QT_FAIRSEQ_SPECIAL_IDS;
    *codec = (qt_codec){.self = c,
                        .unit = "words",
                        .encode = encode,
                        .decode = decode,
                        .before_search = warn_of_unknown_words};
    return QT_OK;
}
