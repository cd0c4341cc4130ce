// The head of a sentence embedder: pooling, and the modules after it.
#pragma once

#include "families/embedder.h"
#include "model/model.h"

typedef struct qt_embedding_step {
    qt_linear dense; // its weights are constants, since they are none of the checkpoint's tensors
    qt_activation_kind activation;
    qt_layer_norm unit; // in its place, for Normalize
} qt_embedding_step;

typedef struct qt_embedding_head {
    qt_embedder settings;
    qt_embedding_step *steps; // one for each of its modules
    qt_layer_norm unit;       // gives an embedding the length 1
} qt_embedding_head;

// [sequences, width], from the body's states.
qt_value *qt_embed_sequences(const qt_embedding_head *head, qt_tape *tape, const qt_model_input *input,
                             qt_value *states);
// Of two embeddings on the host, by the model's own function. A distance counts negatively.
double qt_embedding_similarity(const qt_embedding_head *head, const float *a, const float *b);
