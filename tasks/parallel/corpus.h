// A corpus as fairseq reads it: a sentence on each line, of one file or of two side by side, perhaps in
// shards, as text or as the ids of a data-bin.
#pragma once

#include "tasks/split.h"

// Gives the split an example for each line. The model is read only for --truncate-source.
qt_status qt_read_corpus(qt_split *split, const qt_model *model, const char *name, qt_error *err);

// Appends "FILE: line N" for the start of a sample.
void qt_corpus_locate(const qt_split *split, qt_side side, int64_t sample, qt_buffer *place);

// No hypothesis matches it, even once a BLEU tokenizer has split punctuation off.
#define QT_UNKNOWN_IN_REFERENCE "UNKNOWNTOKENINREF"

// Appends a sample's target as text: the line as it was written if references were kept, else its
// symbols, with QT_UNKNOWN_IN_REFERENCE for <unk>.
qt_status qt_corpus_reference(const qt_split *split, int64_t sample, qt_buffer *text, qt_error *err);

// ---- Between the files of this folder

// Where the sentences of one file go.
typedef struct qt_sentence_sink {
    qt_example_side *side;
    int32_t end;    // the id that closes each
    int64_t cut_at; // unless 0, a longer sentence keeps its first words and `end`
    bool framed;    // by its tokenizer, in place of `end`
} qt_sentence_sink;

qt_sentence_sink qt_sink_for(qt_split *split, const qt_model *model, qt_side side);
// With the task's prefix, for a source.
qt_line_encoder qt_side_encoder(const qt_task *task, qt_side side, const char *path);

// A text with its end, or in its tokenizer's frame for a pretrained model.
qt_status qt_add_text(qt_sentence_sink sink, qt_line_encoder *encoder, qt_text text, qt_error *err);
// `ids` may be cut.
qt_status qt_add_sentence(qt_sentence_sink sink, qt_ids *ids, qt_error *err);

// Once all of `reference_text` is there, if any is.
qt_status qt_index_references(qt_examples *examples, qt_error *err);

// fairseq's NAME.idx and the NAME.bin beside it, in the mmap or the legacy format. An item without ids is
// an empty line if it is one of a pair, and else adds nothing. Every <unk> counts as an unknown word.
qt_status qt_read_data_bin(qt_sentence_sink sink, const char *index_path, bool paired,
                           const qt_vocabulary *vocabulary, const qt_reporter *reporter, qt_error *err);
