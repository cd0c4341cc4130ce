// All memory and arithmetic of the engine, behind one table. A kernel may run asynchronously: only `download`
// waits. On the processor, results do not depend on the number of threads.
#pragma once

#include "base/error.h"
#include "kernels/coded/coded.h"
#include "kernels/descriptors.h"
#include "kernels/recurrent_descriptors.h"

typedef struct qt_backend qt_backend;

typedef struct qt_kernels {
    const char *name;
    bool host_memory; // whether kernels accept ordinary pointers
    // The type in which products are best made at that precision. NULL if it is always float32.
    qt_product_type (*operand_type)(qt_backend *, qt_product_type precision);
    // A device's first failure, and its end. NULL on the processor.
    qt_status (*check)(const qt_backend *, qt_error *);
    void (*close)(qt_backend *);

    void *(*allocate)(qt_backend *, size_t bytes); // 64-byte aligned; NULL when memory runs out
    void (*deallocate)(qt_backend *, void *memory);
    void (*upload)(qt_backend *, void *to, const void *host, size_t bytes);
    void (*download)(qt_backend *, void *host, const void *from, size_t bytes);
    void (*copy)(qt_backend *, void *to, const void *from, size_t bytes);
    void (*zero)(qt_backend *, void *memory, size_t bytes);

    void (*cast)(qt_backend *, const qt_cast *);
    void (*gemm)(qt_backend *, const qt_gemm *);
    void (*linear_backward)(qt_backend *, const qt_linear_gradients *);
    void (*batched_gemm)(qt_backend *, const qt_batched_gemm *);
    // A float32 b[k,n] in the layout that this table multiplies fastest, for a matrix that is used many
    // times.
    size_t (*packed_bytes)(int64_t k, int64_t n);
    void (*pack)(qt_backend *, qt_matrix b, int64_t k, int64_t n, void *packed);

    void (*coded_product)(qt_backend *, const qt_coded_product *);
    void (*coded_gather)(qt_backend *, const qt_coded_lookup *);

    void (*gather)(qt_backend *, const qt_lookup *);
    void (*scatter)(qt_backend *, const qt_lookup *);
    void (*norm)(qt_backend *, const qt_norm *);
    void (*norm_backward)(qt_backend *, const qt_norm *, const qt_norm_gradients *);
    void (*activation)(qt_backend *, const qt_activation *);
    void (*activation_backward)(qt_backend *, const qt_activation *);
    void (*sinusoids)(qt_backend *, const qt_sinusoids *);
    void (*rotate)(qt_backend *, const qt_rotation *);
    void (*cache_rows)(qt_backend *, const qt_cached_rows *);
    void (*attention)(qt_backend *, const qt_attention *);
    void (*attention_backward)(qt_backend *, const qt_attention *, const qt_attention_gradients *);

    // y += scale * x
    void (*add_scaled)(qt_backend *, int64_t count, float scale, const float *x, float *y);
    // sums[width] += the sum of x's rows
    void (*add_rows)(qt_backend *, int64_t rows, int64_t width, const float *x, float *sums);
    // *sum = the sum of the squares
    void (*sum_squares)(qt_backend *, int64_t count, const float *x, float *sum);

    void (*cross_entropy)(qt_backend *, const qt_cross_entropy *);
    void (*sequence_loss)(qt_backend *, const qt_sequence_loss *);
    // Each row becomes log softmax(scale * row).
    void (*log_softmax)(qt_backend *, int64_t rows, int64_t width, float scale, float *x);
    // out[row] = sum p (log p - log q), in nats
    void (*divergence)(qt_backend *, int64_t rows, int64_t width, const float *log_p, const float *log_q,
                       float *out);
    void (*top_k)(qt_backend *, const qt_top_k *);

    void (*block_noise)(qt_backend *, const qt_weight_noise *);
    void (*scalar_noise)(qt_backend *, const qt_weight_noise *);
    void (*adam)(qt_backend *, const qt_update *);
    void (*sgd)(qt_backend *, const qt_update *);

    void (*nearest)(qt_backend *, const qt_nearest *);
    void (*viterbi)(qt_backend *, const qt_viterbi *);

    void (*copy_block)(qt_backend *, const qt_block_copy *);
    void (*unfold)(qt_backend *, const qt_unfolding *);
    void (*pool)(qt_backend *, const qt_pooling *);
    void (*pool_backward)(qt_backend *, const qt_pooling *);
    void (*batch_norm)(qt_backend *, const qt_batch_norm *);
    void (*batch_norm_backward)(qt_backend *, const qt_batch_norm *);
    void (*round)(qt_backend *, const qt_rounding *);
    void (*round_backward)(qt_backend *, const qt_rounding *);
    void (*lstm)(qt_backend *, const qt_lstm *);
    void (*lstm_backward)(qt_backend *, const qt_lstm *);
} qt_kernels;

// How a job is to compute. A zeroed value is exact, on every core.
typedef struct qt_compute {
    int threads;
    // With 8 or 16, inference multiplies encoded weights as they are, by activations of that many bits or
    // more. With 32 or 0 it decodes them first.
    int activation_bits;
    bool cuda;
    int gpu; // an index among the visible ones, modulo their number
} qt_compute;

// One caller at a time. `QT_AUTO(qt_backend) backend = {.kernels = table, .threads = 1};` is a valid one.
struct qt_backend {
    const qt_kernels *kernels;
    int threads;
    qt_product_type precision; // what the operands of products may be rounded to
    int activation_bits;
    bool fixed_point;   // a large product may round its operands to 16-bit integers; see simd/fixed_gemm.h
    bool out_of_memory; // a kernel could not get its work space and did nothing; see qt_backend_check
    double flops;       // of the engine's products so far, for a profile
    void *scratch;
    size_t scratch_bytes;
    void *device; // the table's own
};

// QT_RUN(backend, gemm, &product)
#define QT_RUN(backend, kernel, ...) ((backend)->kernels->kernel((backend), __VA_ARGS__))

static inline qt_product_type qt_operand_type(qt_backend *backend, qt_product_type precision) {
    return backend->kernels->operand_type ? backend->kernels->operand_type(backend, precision) : QT_FLOAT32;
}

// The tables that this processor can run, from the reference (index 0) to the fastest; NULL past the last.
const qt_kernels *qt_kernels_available(size_t index);

// The fastest table that QTOOL_CPU allows.
qt_status qt_kernels_choose(const qt_kernels **kernels, qt_error *err);

// With the chosen table. 0 threads means all cores.
qt_status qt_backend_open(qt_backend *backend, int threads, qt_error *err);
qt_status qt_backend_open_for(qt_backend *backend, const qt_compute *compute, qt_error *err);
// The same, but always on host memory.
qt_status qt_backend_open_on_host(qt_backend *backend, const qt_compute *compute, qt_error *err);
// Call it before trusting results.
qt_status qt_backend_check(const qt_backend *backend, qt_error *err);
// After an allocation has failed: the device's own account, if it has one.
void qt_backend_explain_shortage(const qt_backend *backend, qt_error *err);
void qt_backend_release(qt_backend *backend);
