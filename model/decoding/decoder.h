// Incremental decoding, with a KV cache. Keys and values never move within it: a hypothesis is a list of the
// cache's rows, so those that share a past share its rows. A row that no hypothesis lists is used again.
// Layers with a sliding window number their rows apart, and use a row again once the window has passed it.
#pragma once

#include "model/model.h"
#include "text/vocabulary.h"

enum { QT_FULL_LAYERS, QT_SLIDING_LAYERS, QT_CACHE_KINDS };

// Hypothesis h has the entries [offsets[h], offsets[h + 1]) of `tokens` and `rows`.
typedef struct qt_histories {
    qt_ids offsets, tokens, rows[QT_CACHE_KINDS];
} qt_histories;

typedef struct qt_incremental_decoder {
    const qt_model *model;
    qt_tape *tape;
    qt_kv_cache *memory, *cache; // one per layer
    qt_value states[2];          // of a recurrent model, in place of those: the last step's, and a spare
    qt_value features;           // of each prompt's last token
    const int32_t *source_offsets;
    int64_t cached_rows[QT_CACHE_KINDS]; // that have ever been used
    qt_ids is_listed;                    // for each of those, of one kind at a time
    qt_histories histories, spare;
    qt_arena arena;
} qt_incremental_decoder;

// A model that runs from quantized weights keeps its keys and values as f16, and any other as float32.
bool qt_caches_halves(const qt_model *model);

// Encodes the sources, if the model has an encoder. Borrows their offsets. The decoder is zeroed, or else was
// started before on the same model and tape, and then keeps its memory.
qt_status qt_incremental_decoder_start(qt_incremental_decoder *decoder, const qt_model *model, qt_tape *tape,
                                       qt_sequences sources, qt_error *err);
void qt_incremental_decoder_release(qt_incremental_decoder *decoder);

enum { QT_NO_PARENT = -1 };

// A hypothesis of this step: one of the step before, or none, and at least one more token. A model with
// an encoder takes just one.
typedef struct qt_step_input {
    int32_t source; // which of the sources it translates
    int32_t parent;
    const int32_t *tokens;
    int32_t length;
} qt_step_input;

// Restarts the tape, and gives the logits of each hypothesis's next token: [count, classes].
// No hypothesis may grow beyond the decoder's `max_positions`.
qt_status qt_incremental_decoder_step(qt_incremental_decoder *decoder, const qt_step_input *steps,
                                      int32_t count, qt_value **logits, qt_error *err);

// All the tokens of each hypothesis of the last step.
qt_sequences qt_incremental_decoder_hypotheses(const qt_incremental_decoder *decoder);
