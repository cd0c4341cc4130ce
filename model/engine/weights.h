// A model's tensors in back-end memory. Layers never read what is trained, only a view of it made once per
// update: noised, decoded from a codebook, cast, packed, or the same memory. The optimizer alone writes the
// master.
#pragma once

#include "ckpt/state_dict.h"
#include "kernels/kernels.h"

// See qt_weight_noise. A `block` of 0 is the whole tensor.
typedef struct qt_noise {
    float rate;
    int64_t block;
    int bits;
} qt_noise;

typedef struct qt_weight {
    const char *name;
    const qt_tensor *tensor;    // never a tied one; NULL for a constant that no checkpoint holds
    int64_t rows, columns;      // a vector is one row
    bool looked_up, multiplied; // its uses; a tied embedding has both
    bool routed;                // it is an expert's, so it meets only some tokens, and perhaps none
    bool frozen;
    bool running;      // a statistic that its layer keeps; it is frozen too
    bool derived;      // its layer reads the values and makes another weight of them, so it is never packed
    bool needs_floats; // an LSTM multiplies it at each step, or its parts meet different inputs
    bool transposed;   // the checkpoint holds [columns, rows], as GPT-2's do
    int parts;         // unless 0, that many layers of one size lie one below the other
    // Training with quantization; see rounding.h.
    int bits; // 0 unless its layer rounds it. Then it trains however it is stored
    const struct qt_weight *scale_partner; // shares its scale; or NULL
    int64_t collecting_calls;              // left to a threshold
    qt_noise block_noise, scalar_noise;
    qt_axes noise_axes;    // the tensor's axes that blocks of noise run along; 0 for the view's rows
    const float *imitated; // block noise puts these values in a block's place, and not zeros; or NULL

    // The view.
    float *values;      // NULL where only `packed` is needed
    const void *packed; // each part's transpose, for products; NULL while training
    qt_matrix halves;   // `values` in 16 bits, for the products of training; or no data
    qt_coded coded;     // unless it has no kind, this is all that there is of the weight
    float *gradient;    // of `values`, which all uses add to; NULL unless it is trained

    // What is trained: [offset, offset + count) of the set's arrays. Values, a codebook, scales or nothing.
    int64_t offset, count;
    float *buffer; // for a view that differs from the master
    void *packed_buffer;
    qt_cast casting;                // from `values` to `halves`
    qt_lookup decoding;             // from codebook to view
    qt_lookup to_noise, from_noise; // between the view and the order of `noise_axes`
    float *decoded, *factors;       // for scales; see scales.c
} qt_weight;

typedef struct qt_weights {
    qt_backend *backend;
    QT_VECTOR(qt_weight *) all; // in the checkpoint's order
    bool trains_scales;         // of encoded weights, which are otherwise frozen unless they have a codebook
    qt_product_type operand_type; // of the products of training
    // While training, everything that is trained, end to end.
    int64_t count;
    float *master, *gradient;
    qt_arena arena;
} qt_weights;

// Decodes [rows, columns] into host memory.
qt_status qt_weight_read(const qt_weight *weight, float *values, qt_error *err);

// The matrix whose rows the noise cuts into blocks.
qt_matrix_size qt_weight_noise_matrix(const qt_weight *weight);

static inline bool qt_weight_is_packed(const qt_weight *weight) {
    return weight->multiplied && !weight->derived;
}

// The steps of loading: `values` in memory that `owner` keeps, and `packed` from those.
qt_status qt_weight_load_decoded(qt_weights *weights, qt_weight *weight, qt_arena *owner, qt_error *err);
qt_status qt_weight_pack(qt_weights *weights, qt_weight *weight, qt_error *err);
// The bytes of each part's packed form.
size_t qt_weight_packed_stride(const qt_backend *backend, const qt_weight *weight);

// Call one of these once the uses and the noise of every weight are set.
qt_status qt_weights_load_for_inference(qt_weights *weights, qt_error *err);
qt_status qt_weights_load_for_training(qt_weights *weights, qt_error *err);
void qt_weights_release(qt_weights *weights);

// ---- After qt_weights_load_for_training

// Makes the views for one update. `key` draws the noise.
void qt_weights_view_for_update(qt_weights *weights, uint64_t key);
void qt_weights_view_plainly(qt_weights *weights); // without noise
// The same, packed for many small products.
qt_status qt_weights_view_for_evaluation(qt_weights *weights, qt_error *err);
// The views' own backward pass, into `weights->gradient`. Noise passes gradients straight through.
void qt_weights_collect_gradients(qt_weights *weights);

// Puts the trained values into a dict derived from the one that was loaded. Dense ones become F32.
// Unless `copy` is set they are downloaded when the dict is read, so the weights must stay as they are till
// then.
qt_status qt_weights_export(const qt_weights *weights, qt_state_dict *dict, bool copy, qt_error *err);

// Back-end floats as a source that downloads them on demand. The arena keeps what that takes.
qt_status qt_source_on_backend(qt_arena *arena, qt_backend *backend, const float *values, int64_t count,
                               qt_source *source, qt_error *err);

// ---- For weights.c: the view of a weight whose scales are trained, from scales.c

// How many numbers are trained; 0 if the encoding has no scales.
int64_t qt_scales_count(const qt_weight *weight);
// The weight's `decoded`, `buffer` and `gradient` are in place.
qt_status qt_scales_load(qt_weights *weights, qt_weight *weight, qt_error *err);
void qt_scales_view(const qt_weights *weights, qt_weight *weight);
void qt_scales_collect_gradient(const qt_weights *weights, const qt_weight *weight);
qt_status qt_scales_export(const qt_weights *weights, const qt_weight *weight, qt_state_dict *dict,
                           qt_error *err);
