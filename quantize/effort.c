#include "quantize/effort.h"

#include "quantize/encodings/methods.h"

#include <math.h>

// In the time of a large product's operations. The products here are thin, and those with a panel's own block
// are not in fixed point.
static const double THIN_COST = 1.3;
enum { READING_COST = 600, PANEL_COST = 400, FACTOR_COST = 1000 }; // for each weight, and each entry of H

static double factoring(double n) {
    return n * n * (THIN_COST * n / 3 + FACTOR_COST);
}

// The factor's panels, one of which is being worked on, and a product's operands in fixed point.
static double factor_floats(double n) {
    return 2.5 * QT_PANEL_STEPS * n;
}

qt_effort qt_effort_to_code(const qt_tensor *tensor, const qt_encoding *encoding, qt_knowledge known) {
    const qt_method *method = qt_method_of(encoding);
    qt_matrix_size size = qt_encoding_matrix(encoding, &tensor->shape);
    qt_encoding of_chunk = *encoding;
    int64_t chunk_rows = method->split_rows ? method->split_rows(&of_chunk, size.rows, true) : size.rows;
    double n = (double)size.columns;
    double chunk = fmin((double)size.rows, (double)chunk_rows) * n;
    // Error feedback is one triangular product, and the drift takes two more.
    double triangles = known == QT_KNOWS_DRIFT ? 3 : known == QT_KNOWS_HESSIAN;
    double each = READING_COST + method->operations_per_weight + triangles * (THIN_COST * n + PANEL_COST);
    // A layer that is not narrowing most likely has the drift of its inputs, to be multiplied by its weights.
    each += known == QT_KNOWS_DRIFT && size.rows >= size.columns ? 2 * n : 0;
    // A trellis holds a section's targets. Others hold a chunk's weights and targets, and its codes as bytes.
    double floats = method->decode_rows ? fmin(chunk, QT_TRELLIS_SECTION_ROWS * n) : 2.5 * chunk;
    floats += (known ? factor_floats(n) : 0) + (known == QT_KNOWS_DRIFT ? chunk : 0);
    return (qt_effort){(double)size.rows * n * each + (known ? factoring(n) : 0),
                       (size_t)floats * sizeof(float) +
                           2 * qt_encoding_bytes(encoding, &tensor->shape, tensor->dtype)};
}

qt_effort qt_effort_to_forecast(const qt_tensor *tensor, const qt_encoding *encoding, qt_knowledge known) {
    qt_matrix_size size = qt_encoding_matrix(encoding, &tensor->shape);
    double n = (double)size.columns;
    return (qt_effort){(double)size.rows * n * READING_COST + (known ? factoring(n) : 0),
                       (size_t)factor_floats(n) * sizeof(float)};
}
