// Text to ids and back, behind one interface: by fairseq's dictionaries, by a recurrent model's word list, or
// by a Hugging Face tokenizer. Any model works with any of them.
#pragma once

#include "text/pipeline/preparer.h"
#include "text/tokenizer/tokenizer.h"

// Start from a zeroed one, and release it even after a failure. Whoever builds vocabularies from data sets
// `kind` and fills them in.
typedef struct qt_codec {
    const struct qt_codec_kind *kind;
    qt_vocabulary source, target;    // of the kinds that split words; only a translator has a `source`
    qt_pipeline *pipeline;           // from raw text to those words, or NULL; qt_pipeline_open makes it
    qt_tokenizer *tokenizer;         // serves both sides; NULL for the other kinds
    qt_tokenizer_registry *registry; // for opening it
    qt_arena arena;
} qt_codec;

// A model's table of embeddings. The names are for messages.
typedef struct qt_token_table {
    const char *model, *name;
    int64_t rows;
} qt_token_table;

// Turns the lines of one input into ids. Make it with qt_line_encoder_for.
typedef struct qt_line_encoder {
    const qt_codec *codec;
    qt_marks marks;
    qt_preparer preparer;
    const char *prefix;            // goes before each line that a tokenizer gets; or NULL
    qt_text prepared;              // the last line as it was looked up; valid until the next
    int64_t tokens, unknown_words; // so far
} qt_line_encoder;

typedef struct qt_codec_kind {
    const char *name;  // for messages: "dictionary"
    const char *unit;  // what messages call its ids: "words"
    bool splits_words; // it looks up what lies between spaces, so a pipeline may come before it
    bool free_form;    // its tokens may hold any character, line breaks too
    const char *attachments[QT_SIDES]; // that hold its words; NULL where it has none of its own
    bool (*is_in)(const qt_state_dict *dict);
    qt_status (*open)(qt_codec *codec, const qt_state_dict *dict, bool has_source, qt_error *err);
    qt_status (*attach)(const qt_codec *codec, qt_state_dict *dict, qt_error *err); // or NULL
    qt_status (*check_fit)(const qt_codec *codec, qt_side side, qt_token_table table, qt_error *err);
    qt_marks (*marks)(const qt_codec *codec);
    void (*spell)(const qt_codec *codec, qt_side side, qt_id_run run, qt_buffer *text);
} qt_codec_kind;

extern const qt_codec_kind qt_dictionary_codec, qt_word_list_codec, qt_tokenizer_codec;
extern const qt_codec_kind *const qt_codec_kinds[]; // ends with NULL

// The kind that a checkpoint carries. `usual` is its architecture's, which counts if it has that one or none.
const qt_codec_kind *qt_codec_kind_in(const qt_state_dict *dict, const qt_codec_kind *usual);

// Reads what the checkpoint carries, but for its pipeline. Missing words leave the codec empty, since they
// may come from elsewhere. A `tokenizer` that is set already is borrowed, and not read again.
qt_status qt_codec_open(qt_codec *codec, const qt_codec_kind *kind, const qt_state_dict *dict,
                        qt_tokenizer_registry *registry, bool has_source, qt_error *err);
// Stores the words and the pipeline. A tokenizer's files travel with the checkpoint that they came in.
qt_status qt_codec_attach(const qt_codec *codec, qt_state_dict *dict, qt_error *err);
void qt_codec_release(qt_codec *codec);

static inline const qt_vocabulary *qt_codec_words(const qt_codec *codec, qt_side side) {
    return side == QT_SOURCE ? &codec->source : &codec->target;
}

// One more than the largest id.
int32_t qt_codec_size(const qt_codec *codec, qt_side side);
// For messages: the file that it was read or built from.
const char *qt_codec_origin(const qt_codec *codec, qt_side side);
qt_marks qt_codec_marks(const qt_codec *codec);
// The marks' boundary, which closes each of a translator's sentences. It is an error if there is none.
qt_status qt_codec_sentence_end(const qt_codec *codec, int32_t *id, qt_error *err);

// The first id whose token differs or that only one of them has; -1 if there is none.
int32_t qt_codec_first_difference(const qt_codec *a, const qt_codec *b, qt_side side);
// Its `data` is NULL for an id that no token has.
qt_text qt_codec_token(const qt_codec *codec, qt_side side, int32_t id);

// `name` is the input's, for messages.
qt_line_encoder qt_line_encoder_for(const qt_codec *codec, qt_side side, const char *name,
                                    const qt_reporter *reporter);
// Takes the line through the pipeline and appends its ids, without any mark or frame.
qt_status qt_encode_line(qt_line_encoder *encoder, qt_text line, qt_ids *ids, qt_error *err);
// Appends the last line as the opening that qt_codec_decode is to extend.
void qt_append_opening(const qt_line_encoder *encoder, qt_buffer *text);
void qt_line_encoder_release(qt_line_encoder *encoder);

// Appends the ids of one text in the frame that a pretrained model expects, if the codec tells of one.
qt_status qt_codec_frame(const qt_codec *codec, qt_id_run run, qt_ids *ids, qt_error *err);

// Appends the tokens as the model sees them, with the pipeline's work left in.
void qt_codec_spell(const qt_codec *codec, qt_side side, qt_id_run run, qt_buffer *text);
// Fills in the bytes that each of the first `count` target ids adds in the middle of a text. They may be part
// of a character.
qt_status qt_codec_spell_each(const qt_codec *codec, int64_t count, qt_arena *arena, qt_text *spelled,
                              qt_error *err);
// Target ids as people write them. `text` holds the opening for the first `start` ids, and gets the rest.
// Then the pipeline is undone, and the steps of `asked` that it lacks. Check the buffer afterwards.
void qt_codec_decode(const qt_codec *codec, qt_id_run run, size_t start, qt_detokenizer asked,
                     qt_buffer *text);
