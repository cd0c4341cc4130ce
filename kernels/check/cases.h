// What the files of cases share. Private to this folder.
#pragma once

#include "base/numbers.h"
#include "kernels/check/trial.h"

enum { LONG = 49157, WIDE = 1025, BLOCKS = 513, TALL = 257 }; // limits for qt_trial_size

static const qt_trial_values unit = {.spread = 1};

static inline bool flag(qt_trial *t, const char *name) {
    return qt_trial_option(t, name, 2);
}

static inline float *output(qt_trial *t, const char *name, int64_t count) {
    return qt_trial_output(t, name, count, QT_AGREE_CLOSELY);
}

// b[k,n] in the table's own layout.
static inline const void *packed_matrix(qt_trial *t, const char *name, qt_matrix b, int64_t k, int64_t n) {
    int64_t words = qt_ceil_div((int64_t)t->backend->kernels->packed_bytes(k, n), sizeof(float));
    void *memory = qt_trial_output(t, name, words, QT_AGREE_IN_GUARDS);
    QT_TRIAL_PREPARE(t, pack, b, k, n, memory);
    return memory;
}

void qt_try_sinusoids(qt_trial *t);
void qt_try_rotate(qt_trial *t);
void qt_try_cache_rows(qt_trial *t);
void qt_try_cached_attention(qt_trial *t);
void qt_try_attention(qt_trial *t);
void qt_try_attention_backward(qt_trial *t);
void qt_try_relative_attention(qt_trial *t);
void qt_try_relative_attention_backward(qt_trial *t);
void qt_try_copy_block(qt_trial *t);
void qt_try_unfold(qt_trial *t);
void qt_try_pool(qt_trial *t);
void qt_try_pool_backward(qt_trial *t);
void qt_try_batch_norm(qt_trial *t);
void qt_try_batch_norm_backward(qt_trial *t);
void qt_try_round(qt_trial *t);
void qt_try_round_backward(qt_trial *t);
void qt_try_lstm(qt_trial *t);
void qt_try_lstm_backward(qt_trial *t);
void qt_try_float_product(qt_trial *t);
void qt_try_fused_product(qt_trial *t);
void qt_try_integer_product(qt_trial *t);
void qt_try_block_product(qt_trial *t);
void qt_try_trellis_product(qt_trial *t);
void qt_try_coded_gather(qt_trial *t);
