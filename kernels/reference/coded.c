// Products and lookups on coded weights, decoded to float32 one by one.
#include "base/numbers.h"
#include "kernels/coded/in_steps.h"
#include "kernels/coded/read.h"
#include "kernels/host.h"
#include "kernels/reference/reference.h"

enum { GROUP = QT_CODED_GROUP_ROWS };

// The results by place, then a group's weights.
static int64_t space_floats(const qt_coded_product *product, const qt_coded *w) {
    return (product->count * qt_coded_groups(w) + w->columns) * GROUP;
}

// Its work space starts the scratch memory, which is large enough already.
static void multiply(qt_backend *backend, const qt_coded_product *product, const qt_coded_output *output,
                     float *z) {
    const qt_coded *w = &output->weights;
    int64_t places = qt_coded_groups(w) * GROUP;
    float *sums = qt_host_scratch(backend, space_floats(product, w));
    float *weights = sums + product->count * places;
    for (int64_t group = 0; group < qt_coded_groups(w); group++) {
        for (int64_t column = 0; column < w->columns; column++)
            qt_coded_group_column(w, group, column, weights + column * GROUP);
        qt_reference_gemm(NULL,
                          &(qt_gemm){product->count, GROUP, w->columns, qt_rows(product->x, w->columns),
                                     qt_rows(weights, GROUP), .c = sums + group * GROUP, .c_stride = places});
    }
    for (int64_t i = 0; i < product->count; i++)
        for (int64_t row = 0; row < w->rows; row++)
            z[i * w->rows + row] =
                sums[i * places + qt_coded_place(w, row)] + (output->bias ? output->bias[row] : 0);
}

void qt_reference_coded_product(qt_backend *backend, const qt_coded_product *product) {
    int64_t floats = 0;
    for (int i = 0; i < product->output_count; i++)
        floats = qt_max(floats, space_floats(product, &product->outputs[i].weights));
    float *scratch = qt_host_scratch(backend, floats + qt_coded_result_floats(product));
    if (scratch)
        qt_coded_product_in_steps(backend, product, multiply, scratch + floats);
}

void qt_reference_coded_gather(qt_backend *backend, const qt_coded_lookup *lookup) {
    (void)backend;
    int64_t width = lookup->table.columns;
    for (int64_t r = 0; r < lookup->count; r++)
        for (int64_t j = 0; j < width; j++) {
            float *out = lookup->rows + r * width + j;
            *out = (lookup->accumulate ? *out : 0) +
                   lookup->scale * qt_coded_at(&lookup->table, lookup->ids[r], j);
        }
}
