// What an encoding supplies: one such row each, listed in encoding.c. Private to ckpt/.
#pragma once

#include "ckpt/coded.h"

typedef struct qt_encoding_traits {
    const char *name;
    const char *const *parameter_names; // ends with NULL; a file that has any other is refused
    qt_status (*check)(const qt_encoding *encoding, qt_matrix_size matrix, qt_error *err);
    qt_layout (*layout)(const qt_encoding *encoding, qt_matrix_size matrix);
    // Fills the matrix row by row.
    qt_status (*decode)(const qt_encoding *encoding, qt_matrix_size matrix, const qt_bytes *parts,
                        float *values, qt_error *err);
    // The matrix has its size. Its kind stays QT_CODED_NONE if the kernels have no layout for these
    // parameters.
    qt_status (*code)(const qt_encoding *encoding, const qt_bytes *parts, const qt_coding *coding,
                      qt_coded *matrix, qt_error *err);
    bool (*equal)(const qt_encoding *a, const qt_encoding *b);
    json_t *(*to_json)(const qt_encoding *encoding);
    bool (*from_json)(const json_t *object, qt_encoding *encoding);
    void (*format)(const qt_encoding *encoding, qt_encoding_text *out);
} qt_encoding_traits;

extern const qt_encoding_traits qt_pq_traits, qt_int_traits, qt_ggml_traits, qt_trellis_traits;

// Decodes the opened parts of an untied tensor that is not dense, in the tensor's own order.
qt_status qt_encoding_decode(const qt_tensor *tensor, const qt_bytes *parts, float *values, qt_error *err);

// As qt_tensor_read_coded, from the opened parts of an untied tensor.
qt_status qt_encoding_code(const qt_tensor *tensor, const qt_bytes *parts, const qt_coding *coding,
                           qt_coded *matrix, qt_error *err);

// Codebooks and scales are f16 or f32.
static inline qt_dtype qt_table_dtype(bool is_f32) {
    return is_f32 ? QT_F32 : QT_F16;
}

bool qt_table_dtype_from_json(const json_t *object, const char *key, bool *is_f32);
// Copies finite values into memory that `dict` owns. `what` names them in a message.
qt_status qt_table_store(qt_state_dict *dict, const char *what, const float *values, size_t count,
                         bool is_f32, qt_source *stored, qt_error *err);

// Puts "FILE: tensor NAME: " before the message if `status` is a failure, and returns `status`.
qt_status qt_tensor_locate(const qt_tensor *tensor, qt_status status, qt_error *err);
