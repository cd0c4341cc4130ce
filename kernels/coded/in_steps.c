#include "kernels/coded/in_steps.h"

#include "base/numbers.h"

int64_t qt_coded_result_floats(const qt_coded_product *product) {
    int64_t rows = 0;
    for (int i = 0; i < product->output_count; i++)
        rows = qt_max(rows, product->outputs[i].weights.rows);
    return (product->gated ? 2 : 1) * product->count * rows;
}

void qt_coded_product_in_steps(qt_backend *backend, const qt_coded_product *product,
                               qt_plain_coded_product *multiply, float *results) {
    for (int i = 0; i < (product->gated ? 1 : product->output_count); i++) {
        const qt_coded_output *out = &product->outputs[i];
        int64_t count = product->count * out->weights.rows;
        float *z = out->accumulate ? results : out->y;
        float *factor = product->gated ? results + count : NULL;
        multiply(backend, product, out, z);
        if (factor)
            multiply(backend, product, out + 1, factor);
        if (factor || product->activation != QT_IDENTITY)
            QT_RUN(backend, activation, &(qt_activation){count, product->activation, z, z, .factor = factor});
        if (out->accumulate)
            QT_RUN(backend, add_scaled, count, 1, z, out->y);
    }
}
