// c[m, n] = relu?(c? + a[m, k] b[k, n] + bias?) on a GPU, by cuBLAS's strided, batched GEMM. Our matrices are
// row-major and cuBLAS's column-major, so it is asked for c^T = b^T a^T.
//
// In mixed precision (Micikevicius et al., 2018) the operands have 16 bits, in rows padded to 16 bytes, and
// the sums stay float32. An operand that does not come that way is converted first. For coded weights, a slab
// [columns, some groups of rows] at a time is decoded to float32 and multiplied in the same way.
// device/products.h has the kernels before and after.
#include "kernels/coded/in_steps.h"
#include "kernels/cuda/operations.h"

enum { DECODED_FLOATS = 16 << 20 };

static const cudaDataType CUDA_TYPES[] = {
    [QT_FLOAT32] = CUDA_R_32F, [QT_BFLOAT16] = CUDA_R_16BF, [QT_FLOAT16] = CUDA_R_16F};

static bool has_bf16(qt_backend *backend) {
    return qt_gpu_of(backend)->generation >= 8; // Ampere
}

qt_product_type qt_cuda_operand_type(qt_backend *backend, qt_product_type precision) {
    return precision == QT_BFLOAT16 && !has_bf16(backend) ? QT_FLOAT16 : precision;
}

static void convert(qt_gpu *gpu, const qt_converting *converting) {
    const qt_matrices *from = &converting->from;
    int64_t size = from->count * from->rows * qt_cast_stride(from->width);
    if (converting->peak) {
        qt_gpu_zero(gpu, converting->peak, sizeof *converting->peak);
        QT_LAUNCH(gpu, find_peak, size / 16 + 1, converting);
    }
    QT_LAUNCH(gpu, convert, size / QT_QUAD, converting);
}

void qt_cuda_cast(qt_backend *backend, const qt_cast *cast) {
    qt_matrices from = {cast->from, 1, .rows = cast->rows, .width = cast->width, .stride = cast->width};
    convert(qt_gpu_of(backend),
            &(qt_converting){from, cast->type, cast->to, cast->type == QT_FLOAT16 ? cast->peak : NULL});
}

typedef struct cublas_operand {
    qt_matrices stored;
    cublasOperation_t operation;
} cublas_operand;

static bool suits_tensor_cores(const qt_matrices *halves) {
    return (uintptr_t)halves->data / sizeof(uint16_t) % QT_HALF_ALIGNMENT == 0 &&
           halves->stride % QT_HALF_ALIGNMENT == 0 && halves->step % QT_HALF_ALIGNMENT == 0;
}

// `count` matrices [rows, columns], `step` apart, in the given type.
static cublas_operand prepare(qt_frame *frame, qt_matrix matrix, int64_t rows, int64_t columns, int64_t count,
                              int64_t step, qt_product_type type) {
    bool by_rows = matrix.column_stride == 1 && (rows == 1 || matrix.row_stride >= columns);
    qt_matrices stored = {matrix.data,
                          step ? count : 1,
                          step,
                          by_rows ? rows : columns,
                          by_rows ? columns : rows,
                          by_rows ? matrix.row_stride : matrix.column_stride,
                          matrix.type,
                          matrix.peak};
    stored.stride = qt_max(stored.stride, stored.width); // a single row may come with any stride
    cublasOperation_t operation = by_rows ? CUBLAS_OP_N : CUBLAS_OP_T;
    if (matrix.type == type && (type == QT_FLOAT32 || suits_tensor_cores(&stored)))
        return (cublas_operand){stored, operation};
    int64_t stride = qt_cast_stride(stored.width);
    qt_converting converting = {
        stored, type,
        qt_frame_take(frame, stored.count * stored.rows * stride, (size_t)qt_product_type_bytes(type)),
        type == QT_FLOAT16 ? qt_frame_floats(frame, 1) : NULL};
    convert(frame->gpu, &converting);
    return (cublas_operand){{converting.to, stored.count, step ? stored.rows * stride : 0, stored.rows,
                             stored.width, stride, type, converting.peak},
                            operation};
}

// Without leave to round, it is a type that holds both operands exactly.
static qt_product_type type_of_product(qt_backend *backend, qt_product_type a, qt_product_type b) {
    if (backend->precision != QT_FLOAT32)
        return qt_cuda_operand_type(backend, backend->precision);
    return a == b && qt_cuda_operand_type(backend, a) == a ? a : QT_FLOAT32;
}

void qt_cuda_batched_gemm(qt_backend *backend, const qt_batched_gemm *batch) {
    const qt_gemm *g = &batch->first;
    if (!batch->count || !g->m || !g->n)
        return;
    qt_gpu *gpu = qt_gpu_of(backend);
    QT_AUTO(qt_frame) frame = qt_frame_on(gpu);
    qt_matrix right = g->packed_b ? qt_transposed(g->packed_b, g->k) : g->b;
    qt_product_type type = type_of_product(backend, g->a.type, right.type);
    cublas_operand a = prepare(&frame, g->a, g->m, g->k, batch->count, batch->a_step, type);
    cublas_operand b = prepare(&frame, right, g->k, g->n, batch->count, batch->b_step, type);

    qt_matrices sums = {g->c, batch->count, batch->c_step, g->m, g->n, .stride = qt_max(g->c_stride, g->n)};
    bool aligned = sums.stride % QT_QUAD == 0 && sums.step % QT_QUAD == 0 &&
                   (uintptr_t)g->c / sizeof(float) % QT_QUAD == 0;
    bool needs_own_sums = a.stored.peak || b.stored.peak || (type != QT_FLOAT32 && !aligned);
    if (needs_own_sums) {
        sums.stride = qt_round_up(g->n, QT_HALF_ALIGNMENT);
        sums.step = g->m * sums.stride;
        sums.data = qt_frame_floats(&frame, batch->count * sums.step);
    }
    if (gpu->failed)
        return;
    cublasStatus_t status = qt_nvidia.cublasGemmStridedBatchedEx(
        gpu->blas, b.operation, a.operation, (int)g->n, (int)g->m, (int)g->k, &(float){1}, b.stored.data,
        CUDA_TYPES[type], (int)b.stored.stride, b.stored.step, a.stored.data, CUDA_TYPES[type],
        (int)a.stored.stride, a.stored.step, &(float){g->accumulate && !needs_own_sums ? 1 : 0},
        (void *)sums.data, CUDA_R_32F, (int)sums.stride, sums.step, (int)batch->count, CUBLAS_COMPUTE_32F,
        CUBLAS_GEMM_DEFAULT);
    if (status != CUBLAS_STATUS_SUCCESS)
        qt_gpu_fail(gpu, "a product", qt_nvidia.cublasGetStatusString(status));
    if (needs_own_sums || g->bias || g->relu)
        QT_LAUNCH(gpu, finish, batch->count * g->m * qt_ceil_div(g->n, QT_QUAD),
                  &(qt_finishing){sums,
                                  NULL,
                                  {a.stored.peak, b.stored.peak},
                                  g->bias,
                                  g->c,
                                  batch->c_step,
                                  g->c_stride,
                                  g->accumulate && needs_own_sums,
                                  g->relu});
}

void qt_cuda_gemm(qt_backend *backend, const qt_gemm *gemm) {
    qt_cuda_batched_gemm(backend, &(qt_batched_gemm){*gemm, .count = 1});
    if (gemm->epilogue)
        QT_LAUNCH(qt_gpu_of(backend), activation, gemm->epilogue->count, gemm->epilogue);
}

void qt_cuda_pack(qt_backend *backend, qt_matrix b, int64_t k, int64_t n, void *packed) {
    qt_gpu *gpu = qt_gpu_of(backend);
    QT_LAUNCH(gpu, transpose, k * n, &(qt_transposing){b, k, n, packed});
}

// A slab of the weights at a time is decoded into work space.
static void multiply_coded(qt_backend *backend, const qt_coded_product *product,
                           const qt_coded_output *output, float *z) {
    qt_gpu *gpu = qt_gpu_of(backend);
    QT_AUTO(qt_frame) frame = qt_frame_on(gpu);
    const qt_coded *w = &output->weights;
    int64_t groups = qt_coded_groups(w);
    int64_t places = groups * QT_CODED_GROUP_ROWS;
    int64_t slab_groups = qt_min(groups, qt_ceil_div(DECODED_FLOATS, w->columns * QT_CODED_GROUP_ROWS));
    float *sums = qt_frame_floats(&frame, product->count * places);
    float *slab = qt_frame_floats(&frame, slab_groups * QT_CODED_GROUP_ROWS * w->columns);
    bool trellis = w->kind == QT_CODED_TRELLIS;
    for (int64_t first = 0; first < groups && !gpu->failed; first += slab_groups) {
        qt_decoding decoding = {*w, first, qt_min(slab_groups, groups - first), slab};
        int64_t rows = decoding.groups * QT_CODED_GROUP_ROWS;
        QT_LAUNCH(gpu, decode, (trellis ? decoding.groups : rows) * w->columns, &decoding);
        qt_cuda_gemm(backend, &(qt_gemm){product->count, rows, w->columns, qt_rows(product->x, w->columns),
                                         qt_rows(slab, rows), .c = sums + first * QT_CODED_GROUP_ROWS,
                                         .c_stride = places});
    }
    QT_LAUNCH(gpu, finish, product->count * qt_ceil_div(w->rows, QT_QUAD),
              &(qt_finishing){{sums, 1, 0, product->count, w->rows, .stride = places},
                              trellis ? QT_CODED_ARRAY(const int32_t, w, trellis.row_places) : NULL,
                              .bias = output->bias,
                              .c = z,
                              .c_stride = w->rows});
}

void qt_cuda_coded_product(qt_backend *backend, const qt_coded_product *product) {
    QT_AUTO(qt_frame) frame = qt_frame_on(qt_gpu_of(backend));
    bool keeps_results = product->gated;
    for (int i = 0; i < product->output_count; i++)
        keeps_results |= product->outputs[i].accumulate;
    float *results = keeps_results ? qt_frame_floats(&frame, qt_coded_result_floats(product)) : NULL;
    if (!qt_gpu_of(backend)->failed)
        qt_coded_product_in_steps(backend, product, multiply_coded, results);
}
