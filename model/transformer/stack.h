// The one transformer: embeddings and a stack of blocks. A family configures it and names its tensors.
// A layer whose weight is NULL is left out.
#pragma once

#include "model/transformer/experts.h"

// Rotary positions: queries and keys turn by their position.
typedef struct qt_rotary {
    const qt_weight *frequencies; // [1, pairs], or with a second row for long sequences; NULL for none
    float amplitude;              // of the sines and cosines
} qt_rotary;

typedef struct qt_attention_layer {
    const char *name;
    qt_linear q, k, v, out;
    bool q_yields_all; // its product holds the queries, the keys and the values, side by side
    qt_layer_norm norm;
    qt_layer_norm result_norm;    // of what the sublayer adds to the residual stream
    qt_layer_norm q_norm, k_norm; // QK-norm: of each head by itself, before the rotation
    qt_relative_layer relative;
    float scale;      // of the scores; 0 for 1 / sqrt(head_width)
    bool slides;      // it attends within the stack's `window`
    qt_rotary rotary; // if it is not the stack's
} qt_attention_layer;

typedef struct qt_block {
    qt_attention_layer self, cross;
    qt_linear gate, up, down; // with a gate, the activation applies to that and multiplies `up`
    qt_linear gate_and_up;    // in their place, one below the other
    qt_experts experts;       // in place of all those, if it has a router
    qt_layer_norm feed_forward_norm, feed_forward_result_norm;
} qt_block;

typedef struct qt_stack {
    int64_t layers, width;
    int64_t heads, key_heads, head_width;
    int64_t max_positions;
    int64_t window; // of the layers that slide, in tokens; 0 if none does
    int64_t
        cache_window; // one that only transformers' cache has, so nothing may be generated beyond it; or 0
    int64_t longest_short;  // LongRoPE: a longer sequence takes the second row of frequencies; or 0
    int64_t segment_count;  // of token types; 0 if the model ignores them
    int32_t first_position; // the row of `positions` for a sequence's first token
    bool skips_padding;     // the id before that is padding, which takes the row of its id and is not counted
    bool pre_norm, causal;
    qt_activation_kind activation;
    float token_scale, output_scale;
    float score_cap; // as in qt_attention
    // Of the embeddings, the attention probabilities, attention's result, the feed-forward layer's inside and
    // result, and the stack's.
    float embedding_dropout, attention_dropout, attended_dropout, activation_dropout, dropout, final_dropout;

    const qt_weight *tokens, *positions;
    const qt_weight *segments; // if it is `tokens`, an input without segments gets none added
    qt_rotary rotary;
    bool interleaves_rotary;               // neighbours turn together, and not a head's halves
    const qt_weight *distance_frequencies; // attention is relative, as in XLNet
    int32_t farthest;                      // distances are clamped to this, unless it is 0
    const qt_weight *bucket_bias;          // [buckets, heads]: T5's relative positions
    qt_linear before_positions[2];
    qt_layer_norm embedding_norm;
    qt_linear after_embedding;
    qt_block *blocks;
    qt_layer_norm final_norm;
    qt_linear final_projection;
} qt_stack;

typedef struct qt_keys_and_values {
    qt_value *k, *v;
} qt_keys_and_values;

// Which rows attend to which. Of each qt_attention, only the sequences and their keys are read.
typedef struct qt_stack_input {
    int64_t rows;
    const int32_t *ids, *positions; // in back-end memory; positions include `first_position`
    const int32_t *segments;        // likewise; NULL for all 0
    const int32_t *is_long;         // likewise: whether the row's sequence is longer than `longest_short`
    qt_attention self, cross;
    qt_value *memory; // what cross attention reads
    // While decoding, one per layer: `memory` already projected, and the keys and values of earlier steps.
    const qt_kv_cache *projected_memory, *cache;
    const int32_t *cache_places; // [rows]: where those of this step go
    const int32_t *window_places,
        *window_rows; // in place of those and of `self.key_rows`, in a layer that slides
    // With a cache and no cross attention, the only rows whose results are wanted may be each sequence's
    // last.
    const int32_t *last_rows; // [sequences]; NULL for all rows
    const int32_t *counting;  // with them: 0, 1, ..., sequences
} qt_stack_input;

// Sequences on the host, packed end to end: sequence i is ids[offsets[i]] up to ids[offsets[i + 1]].
typedef struct qt_sequences {
    int32_t count;
    const int32_t *ids, *offsets;
} qt_sequences;

static inline int64_t qt_token_count(qt_sequences sequences) {
    return sequences.count ? sequences.offsets[sequences.count] : 0;
}

// Uploads whole sequences, each attending to itself.
qt_stack_input qt_stack_input_of(qt_tape *tape, const qt_stack *stack, qt_sequences sequences);

// [rows, width], or the `last_rows` of that.
qt_value *qt_stack_forward(qt_tape *tape, const qt_stack *stack, const qt_stack_input *input);

// The same a step at a time: the embeddings, each sublayer, and the final norm. `x` is the result of the step
// before, and is left as it is.
int64_t qt_stack_step_count(const qt_stack *stack);
qt_value *qt_stack_step(qt_tape *tape, const qt_stack *stack, const qt_stack_input *input, int64_t step,
                        qt_value *x);
// A sublayer's output projection, if the step adds its result as it is to the residual stream `x`; or NULL.
const qt_weight *qt_stack_step_output_projection(const qt_stack *stack, int64_t step);
// The rest of such a step, given the inputs of that projection.
qt_value *qt_stack_finish_step(qt_tape *tape, const qt_stack *stack, int64_t step, qt_value *x,
                               qt_value *inner);
const qt_experts *qt_stack_step_experts(const qt_stack *stack, int64_t step); // or NULL

qt_keys_and_values qt_project_keys_and_values(qt_tape *tape, const qt_attention_layer *layer, qt_value *x);
