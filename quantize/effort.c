#include "quantize/effort.h"

#include "quantize/encodings/methods.h"

#include <math.h>

enum { BAND_ROWS = 2048, READING_COST = 600 };

qt_effort qt_effort_to_code(const qt_tensor *tensor, const qt_encoding *encoding, qt_knowledge known) {
    const qt_method *method = qt_method_of(encoding);
    qt_matrix_size size = qt_encoding_matrix(encoding, &tensor->shape);
    double rows = (double)size.rows;
    double n = (double)size.columns;
    double operations = rows * n * (READING_COST + method->operations_per_weight);
    double floats = 2 * fmin(rows, BAND_ROWS) * n;
    if (known >= QT_KNOWS_HESSIAN) // the factor, and error feedback
        operations += n * n * n / 3 + rows * n * n;
    if (known == QT_KNOWS_DRIFT) { // two triangular solves, and the corrected weights
        operations += 2 * rows * n * n;
        floats += rows * n;
    }
    return (qt_effort){operations, (size_t)floats * sizeof(float) +
                                       2 * qt_encoding_bytes(encoding, &tensor->shape, tensor->dtype)};
}

qt_effort qt_effort_to_forecast(const qt_tensor *tensor, const qt_encoding *encoding, qt_knowledge known) {
    qt_matrix_size size = qt_encoding_matrix(encoding, &tensor->shape);
    double n = (double)size.columns;
    return (qt_effort){(double)size.rows * n * READING_COST + (known ? n * n * n / 3 : 0),
                       (size_t)(BAND_ROWS * n) * sizeof(float) / 4};
}
