// Loads weights for training, makes their views for each update, and exports what was trained.
#include "model/engine/weights.h"

#include "base/random.h"
#include "base/transpose.h"
#include "ckpt/encodings/pq.h"
#include "ckpt/matrix_view.h"
#include "model/engine/pool.h"

enum { ALIGNED_FLOATS = 16 };

static int64_t elements(const qt_weight *weight) {
    return weight->rows * weight->columns;
}

static bool has_codebook(const qt_weight *weight) {
    return qt_as_pq(&weight->tensor->encoding) && !weight->bits;
}

static bool is_dense(const qt_weight *weight) {
    return qt_is_dense(&weight->tensor->encoding) || weight->bits;
}

static bool is_noised(const qt_weight *weight) {
    return weight->block_noise.rate > 0 || weight->scalar_noise.rate > 0;
}

typedef qt_status weight_reader(const qt_weight *weight, float *values, qt_error *err);

qt_status qt_weight_read(const qt_weight *weight, float *values, qt_error *err) {
    if (!weight->transposed)
        return qt_tensor_read_f32(weight->tensor, values, err);
    QT_AUTO(qt_bytes) stored = {0};
    QT_TRY(qt_bytes_allocate(&stored, (size_t)elements(weight) * sizeof(float), err));
    QT_TRY(qt_tensor_read_f32(weight->tensor, stored.owned, err));
    qt_transpose(stored.owned, weight->columns, weight->rows, values);
    return QT_OK;
}

static qt_status read_codebook(const qt_weight *weight, float *values, qt_error *err) {
    return qt_tensor_read_pq_codebook(weight->tensor, values, err);
}

static qt_status upload(qt_backend *backend, const qt_weight *weight, weight_reader *read, int64_t count,
                        float *to, qt_error *err) {
    if (backend->kernels->host_memory)
        return read(weight, to, err);
    QT_AUTO(qt_bytes) host = {0};
    QT_TRY(qt_bytes_allocate(&host, (size_t)count * sizeof(float), err));
    QT_TRY(read(weight, host.owned, err));
    QT_RUN(backend, upload, to, host.owned, host.size);
    return QT_OK;
}

qt_status qt_weight_load_decoded(qt_weights *weights, qt_weight *weight, qt_arena *owner, qt_error *err) {
    QT_TRY(QT_NEW_ON(weights->backend, owner, weight->values, elements(weight), err));
    return upload(weights->backend, weight, qt_weight_read, elements(weight), weight->values, err);
}

static int64_t part_count(const qt_weight *weight) {
    return qt_max(weight->parts, 1);
}

size_t qt_weight_packed_stride(const qt_backend *backend, const qt_weight *weight) {
    return backend->kernels->packed_bytes(weight->columns, weight->rows / part_count(weight));
}

qt_status qt_weight_pack(qt_weights *weights, qt_weight *weight, qt_error *err) {
    qt_backend *backend = weights->backend;
    size_t stride = qt_weight_packed_stride(backend, weight);
    if (!weight->packed_buffer)
        weight->packed_buffer =
            qt_backend_array(backend, &weights->arena, (size_t)part_count(weight), stride);
    if (!weight->packed_buffer)
        return QT_FAIL_MEMORY(err);
    int64_t rows = weight->rows / part_count(weight);
    for (int64_t part = 0; part < part_count(weight); part++)
        QT_RUN(backend, pack, qt_transposed(weight->values + part * rows * weight->columns, weight->columns),
               weight->columns, rows, (char *)weight->packed_buffer + (size_t)part * stride);
    weight->packed = weight->packed_buffer;
    return QT_OK;
}

// Decoding is a lookup in the codebook: by block where blocks lie whole in memory, else by weight.
static qt_status load_codes(qt_weights *weights, qt_weight *weight, qt_error *err) {
    const qt_encoding *encoding = &weight->tensor->encoding;
    if (encoding->input_axes)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "%s: a codebook cannot be trained along those axes; leave input_axes out of its rule",
                       weight->name);
    qt_matrix_size size = qt_encoding_matrix(encoding, &weight->tensor->shape);
    int64_t block = encoding->pq.block_size;
    bool across = encoding->transposed != weight->transposed; // blocks run down the view's columns
    int64_t width = !across && size.columns % block == 0 ? block : 1;
    int64_t count = elements(weight) / width;
    QT_AUTO(qt_arena) scratch = {0};
    uint32_t *codes = NULL;
    uint32_t *ids = NULL;
    QT_TRY(QT_NEW(&scratch, codes, qt_pq_block_count(encoding, &weight->tensor->shape), err));
    QT_TRY(qt_tensor_read_pq_codes(weight->tensor, codes, err));
    if (width != block || across) {
        QT_TRY(QT_NEW(&scratch, ids, count, err));
        for (int64_t r = 0; r < size.rows; r++)
            for (int64_t c = 0; c < size.columns; c++)
                ids[across ? c * size.rows + r : r * size.columns + c] =
                    (uint32_t)(codes[r * qt_ceil_div(size.columns, block) + c / block] * block + c % block);
    }
    int32_t *uploaded = NULL;
    QT_TRY(QT_NEW_ON(weights->backend, &weights->arena, uploaded, count, err));
    QT_RUN(weights->backend, upload, uploaded, ids ? ids : codes, (size_t)count * sizeof *uploaded);
    weight->decoding = (qt_lookup){
        .count = count, .width = width, .ids = uploaded, .scale = 1, .entries = weight->count / width};
    return QT_OK;
}

qt_matrix_size qt_weight_noise_matrix(const qt_weight *weight) {
    return weight->noise_axes ? qt_matrix_view_of(&weight->tensor->shape, weight->noise_axes).size
                              : (qt_matrix_size){weight->rows, weight->columns};
}

static qt_status load_noise_order(qt_weights *weights, qt_weight *weight, qt_error *err) {
    qt_matrix_view matrix = qt_matrix_view_of(&weight->tensor->shape, weight->noise_axes);
    int64_t count = elements(weight);
    QT_AUTO(qt_arena) scratch = {0};
    int32_t *ids = NULL; // the way there, and then the way back
    QT_TRY(QT_NEW(&scratch, ids, 2 * count, err));
    for (int64_t i = 0; i < count; i++) {
        int64_t at = qt_matrix_view_index(&matrix, i / matrix.size.columns, i % matrix.size.columns);
        if (weight->transposed)
            at = at % weight->rows * weight->columns + at / weight->rows;
        ids[i] = (int32_t)at;
        ids[count + at] = (int32_t)i;
    }
    int32_t *uploaded = NULL;
    float *reordered = NULL;
    QT_TRY(QT_NEW_ON(weights->backend, &weights->arena, uploaded, 2 * count, err));
    QT_TRY(QT_NEW_ON(weights->backend, &weights->arena, reordered, count, err));
    QT_RUN(weights->backend, upload, uploaded, ids, (size_t)(2 * count) * sizeof *ids);
    weight->to_noise = (qt_lookup){count, 1, uploaded, .rows = reordered, .scale = 1};
    weight->from_noise = (qt_lookup){count, 1, uploaded + count, reordered, weight->buffer, .scale = 1};
    return QT_OK;
}

static qt_status load_trainable(qt_weights *weights, qt_weight *weight, qt_error *err) {
    qt_backend *backend = weights->backend;
    float *master = weights->master + weight->offset;
    if (!is_dense(weight) || is_noised(weight))
        QT_TRY(QT_NEW_ON(backend, &weights->arena, weight->buffer, elements(weight), err));
    if (is_noised(weight) && weight->noise_axes)
        QT_TRY(load_noise_order(weights, weight, err));
    if (is_dense(weight)) {
        weight->gradient = weights->gradient + weight->offset;
        return upload(backend, weight, qt_weight_read, weight->count, master, err);
    }
    QT_TRY(QT_NEW_ON(backend, &weights->arena, weight->gradient, elements(weight), err));
    if (!has_codebook(weight)) {
        QT_TRY(qt_weight_load_decoded(weights, weight, &weights->arena, err));
        weight->decoded = weight->values;
        return qt_scales_load(weights, weight, err);
    }
    QT_TRY(load_codes(weights, weight, err));
    return upload(backend, weight, read_codebook, weight->count, master, err);
}

static int64_t trained_count(const qt_weights *weights, const qt_weight *weight) {
    const qt_encoding *encoding = &weight->tensor->encoding;
    if (weight->frozen)
        return 0;
    if (has_codebook(weight))
        return (int64_t)encoding->pq.centroids * encoding->pq.block_size;
    if (is_dense(weight))
        return elements(weight);
    return weights->trains_scales ? qt_scales_count(weight) : 0;
}

static void cast_view(qt_backend *backend, qt_weight *weight) {
    weight->casting.from = weight->values;
    QT_RUN(backend, cast, &weight->casting);
}

// A weight that is not trained is cast now, and never again.
static qt_status load_halves(qt_weights *weights, qt_weight *weight, qt_error *err) {
    qt_cast *cast = &weight->casting;
    *cast = (qt_cast){weight->rows, weight->columns, .type = weights->operand_type};
    QT_TRY(QT_NEW_ON(weights->backend, &weights->arena, cast->to, cast->rows * qt_cast_stride(cast->width),
                     err));
    if (cast->type == QT_FLOAT16)
        QT_TRY(QT_NEW_ON(weights->backend, &weights->arena, cast->peak, 1, err));
    weight->halves = qt_cast_result(cast);
    if (!weight->count)
        cast_view(weights->backend, weight);
    return QT_OK;
}

qt_status qt_weights_load_for_training(qt_weights *weights, qt_error *err) {
    for (size_t i = 0; i < weights->all.count; i++) {
        qt_weight *weight = weights->all.items[i];
        weight->offset = weights->count;
        weight->count = trained_count(weights, weight);
        weights->count += qt_round_up(weight->count, ALIGNED_FLOATS);
    }
    QT_TRY(QT_NEW_ON(weights->backend, &weights->arena, weights->master, weights->count, err));
    QT_TRY(QT_NEW_ON(weights->backend, &weights->arena, weights->gradient, weights->count, err));
    for (size_t i = 0; i < weights->all.count; i++) {
        qt_weight *weight = weights->all.items[i];
        QT_TRY(weight->count ? load_trainable(weights, weight, err)
                             : qt_weight_load_decoded(weights, weight, &weights->arena, err));
        if (weights->operand_type != QT_FLOAT32 && qt_weight_is_packed(weight))
            QT_TRY(load_halves(weights, weight, err));
    }
    return QT_OK;
}

void qt_weights_release(qt_weights *weights) {
    qt_arena_release(&weights->arena);
    *weights = (qt_weights){0};
}

static void view_plainly(qt_weights *weights, qt_weight *weight) {
    weight->packed = NULL;
    if (!weight->count)
        return;
    weight->values = weights->master + weight->offset;
    if (has_codebook(weight)) {
        qt_lookup decoding = weight->decoding;
        decoding.table = weight->values;
        decoding.rows = weight->values = weight->buffer;
        QT_RUN(weights->backend, gather, &decoding);
    }
    if (weight->factors)
        qt_scales_view(weights, weight);
}

typedef void noise_kernel(qt_backend *, const qt_weight_noise *);

// From `values` into the weight's buffer, which they may be.
static void run_noise(qt_backend *backend, const qt_weight *weight, qt_noise noise, uint64_t key,
                      noise_kernel *kernel, float *values) {
    qt_matrix_size size =
        noise.block ? qt_weight_noise_matrix(weight) : (qt_matrix_size){1, elements(weight)};
    qt_weight_noise work = {.rows = size.rows,
                            .width = size.columns,
                            .block = noise.block ? noise.block : size.columns,
                            .bits = noise.bits,
                            .dropout = {noise.rate, key},
                            .weights = values,
                            .out = weight->buffer};
    if (weight->noise_axes) {
        qt_lookup there = weight->to_noise;
        there.table = values;
        QT_RUN(backend, gather, &there);
        work.weights = work.out = there.rows;
    }
    kernel(backend, &work);
    if (weight->noise_axes)
        QT_RUN(backend, gather, &weight->from_noise);
}

// A dropped block of (values - imitated) leaves the imitated one. Survivors are scaled back.
static void imitate(qt_backend *backend, const qt_weight *weight, qt_noise noise, uint64_t key) {
    float *out = weight->buffer;
    if (out != weight->values)
        QT_RUN(backend, copy, out, weight->values, (size_t)elements(weight) * sizeof(float));
    QT_RUN(backend, add_scaled, elements(weight), -1, weight->imitated, out);
    run_noise(backend, weight, noise, key, backend->kernels->block_noise, out);
    QT_RUN(backend, add_scaled, elements(weight), -noise.rate, out, out);
    QT_RUN(backend, add_scaled, elements(weight), 1, weight->imitated, out);
}

static void add_noise(qt_backend *backend, qt_weight *weight, qt_noise noise, uint64_t key,
                      noise_kernel *kernel) {
    if (noise.rate <= 0)
        return;
    if (weight->imitated && kernel == backend->kernels->block_noise)
        imitate(backend, weight, noise, key);
    else
        run_noise(backend, weight, noise, key, kernel, weight->values);
    weight->values = weight->buffer;
}

void qt_weights_view_for_update(qt_weights *weights, uint64_t key) {
    qt_backend *backend = weights->backend;
    for (size_t i = 0; i < weights->all.count; i++) {
        qt_weight *weight = weights->all.items[i];
        view_plainly(weights, weight);
        if (weight->count && is_noised(weight)) {
            uint64_t own_key = qt_random_key_named(key, weight->name);
            add_noise(backend, weight, weight->scalar_noise, qt_random_key(own_key, 0),
                      backend->kernels->scalar_noise);
            add_noise(backend, weight, weight->block_noise, qt_random_key(own_key, 1),
                      backend->kernels->block_noise);
        }
        if (weight->count && weight->halves.data)
            cast_view(backend, weight);
    }
}

void qt_weights_view_plainly(qt_weights *weights) {
    for (size_t i = 0; i < weights->all.count; i++)
        view_plainly(weights, weights->all.items[i]);
}

qt_status qt_weights_view_for_evaluation(qt_weights *weights, qt_error *err) {
    qt_weights_view_plainly(weights);
    for (size_t i = 0; i < weights->all.count; i++)
        if (qt_weight_is_packed(weights->all.items[i]))
            QT_TRY(qt_weight_pack(weights, weights->all.items[i], err));
    return QT_OK;
}

void qt_weights_collect_gradients(qt_weights *weights) {
    for (size_t i = 0; i < weights->all.count; i++) {
        const qt_weight *weight = weights->all.items[i];
        if (is_dense(weight) || !weight->count)
            continue;
        qt_lookup members = weight->decoding;
        members.table = weights->gradient + weight->offset;
        members.rows = weight->gradient;
        if (weight->factors)
            qt_scales_collect_gradient(weights, weight);
        else
            QT_RUN(weights->backend, scatter, &members);
        QT_RUN(weights->backend, zero, weight->gradient, (size_t)elements(weight) * sizeof(float));
    }
}

typedef struct backend_floats {
    qt_backend *backend;
    const float *values;
} backend_floats;

static qt_status download(void *user, void *out, size_t size, qt_error *err) {
    const backend_floats *floats = user;
    QT_RUN(floats->backend, download, out, floats->values, size);
    return qt_backend_check(floats->backend, err);
}

qt_status qt_source_on_backend(qt_arena *arena, qt_backend *backend, const float *values, int64_t count,
                               qt_source *source, qt_error *err) {
    backend_floats *floats = NULL;
    QT_TRY(QT_NEW(arena, floats, 1, err));
    *floats = (backend_floats){backend, values};
    *source = qt_source_lazy(download, floats, (size_t)count * sizeof(float));
    return QT_OK;
}

typedef struct transposed_master {
    qt_source values;
    const qt_weight *weight;
} transposed_master;

static qt_status transpose_back(void *user, void *out, size_t size, qt_error *err) {
    const transposed_master *master = user;
    QT_AUTO(qt_bytes) values = {0};
    QT_TRY(qt_bytes_allocate(&values, size, err));
    QT_TRY(qt_source_read(&master->values, values.owned, err));
    qt_transpose(values.owned, master->weight->rows, master->weight->columns, out);
    return QT_OK;
}

static qt_status export_weight(const qt_weights *weights, const qt_weight *weight, qt_state_dict *dict,
                               bool copy, qt_error *err) {
    if (weight->factors)
        return qt_scales_export(weights, weight, dict, err);
    qt_tensor *tensor = qt_state_dict_find(dict, weight->name);
    qt_source source = {0};
    int64_t count = weight->running ? elements(weight) : weight->count;
    QT_TRY(qt_source_on_backend(&dict->arena, weights->backend,
                                weight->running ? weight->values : weights->master + weight->offset, count,
                                &source, err));
    if (weight->transposed && !has_codebook(weight)) {
        transposed_master *master = NULL;
        QT_TRY(QT_NEW(&dict->arena, master, 1, err));
        *master = (transposed_master){source, weight};
        source = qt_source_lazy(transpose_back, master, (size_t)weight->count * sizeof(float));
    }
    if (!copy && !has_codebook(weight)) {
        tensor->dtype = QT_F32;
        return qt_tensor_set_parts(tensor, &(qt_encoding){0}, &source, err);
    }
    float *values = NULL;
    QT_TRY(QT_NEW(&dict->arena, values, count, err));
    QT_TRY(qt_source_read(&source, values, err));
    if (has_codebook(weight))
        return qt_tensor_set_pq_codebook(dict, tensor, values, err);
    qt_tensor_set_f32(dict, tensor, values);
    return QT_OK;
}

qt_status qt_weights_export(const qt_weights *weights, qt_state_dict *dict, bool copy, qt_error *err) {
    for (size_t i = 0; i < weights->all.count; i++)
        if (weights->all.items[i]->count || weights->all.items[i]->running)
            QT_TRY(export_weight(weights, weights->all.items[i], dict, copy, err));
    return QT_OK;
}
