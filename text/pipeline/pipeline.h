// Between raw text and the words of a fairseq dictionary: the Moses tokenizer, lower case, then subwords.
// Each step is optional, and a NULL pipeline has none.
#pragma once

#include "base/reporter.h"
#include "ckpt/state_dict.h"
#include "text/pipeline/detokenize.h"
#include "text/vocabulary.h"

// The flags, as fairseq spells them. Zeroed, they ask for what the checkpoint has.
typedef struct qt_pipeline_options {
    const char *tokenizer; // "moses", or "space" for none
    bool moses_no_dash_splits, moses_no_escape, lowercase;
    const char *bpe; // "subword_nmt", "fastbpe" or "sentencepiece"; the file decides without it
    const char *bpe_codes, *sentencepiece_model;
    int64_t learn_bpe; // merges
    bool pretokenized; // the input has been through the pipeline already
} qt_pipeline_options;

// Whether they ask for any step.
bool qt_pipeline_is_asked_for(const qt_pipeline_options *options);

typedef enum qt_subword_kind { QT_SUBWORDS_NONE, QT_SUBWORDS_BPE, QT_SUBWORDS_SENTENCEPIECE } qt_subword_kind;

// A language model's text is the target side, and has no source.
typedef struct qt_pipeline {
    bool moses, no_dash_splits, no_escape, lowercase;
    const char *languages[QT_SIDES]; // for Moses; NULL means English
    qt_subword_kind subwords;
    qt_text subword_file;   // empty while the codes are yet to be learned
    int64_t learned_merges; // as asked for by --learn-bpe; 0 for given codes
    bool pretokenized;      // not stored
    struct qt_bpe *bpe;
    struct qt_sentencepiece *sentencepiece;
    qt_arena *owner;
} qt_pipeline;

// The checkpoint's pipeline with the steps that the flags add; other subwords than its own are an error.
// `dict` is NULL for a model that is yet to be made, and a NULL language is the stored one.
qt_status qt_pipeline_open(const qt_pipeline_options *options, const qt_state_dict *dict,
                           const char *const languages[QT_SIDES], qt_arena *owner, qt_pipeline **pipeline,
                           const qt_reporter *reporter, qt_error *err);

// Whether --learn-bpe has yet to do its work.
static inline bool qt_pipeline_awaits_codes(const qt_pipeline *pipeline) {
    return pipeline && pipeline->subwords && !pipeline->subword_file.size;
}

// `origin` is for messages.
qt_status qt_pipeline_set_subwords(qt_pipeline *pipeline, qt_subword_kind kind, qt_text file,
                                   const char *origin, qt_error *err);

// Appends the flags that ask for it, or "no pipeline".
void qt_pipeline_describe(const qt_pipeline *pipeline, qt_buffer *text);

// The pipeline's steps backwards, and those of `asked` that it lacks. Lower case cannot be undone.
qt_detokenizer qt_pipeline_detokenizer(const qt_pipeline *pipeline, qt_detokenizer asked);
