// The two kernels on the coded matrices of kernels/coded/coded.h. The product is in coded_product.h. Here is
//   gather   out[i] = out[i]? + scale W[ids[i]]
#pragma once

#include "kernels/simd/coded_product.h"

static void simd_coded_product(qt_backend *backend, const qt_coded_product *product) {
#ifdef NATIVE_AVX512
    if (__builtin_cpu_supports("avx512vnni")) {
        (__builtin_cpu_supports("avx512vbmi") ? qt_avx512_vbmi_product : qt_avx512_vnni_product)(backend,
                                                                                                 product);
        return;
    }
#endif
    coded_product(backend, product);
}

// A row of a trellis is a signed sum over its whole group, so that is decoded as for a product.
static void gather_trellis_row(const qt_coded *w, int64_t row, uint32_t *space, float *out) {
    int64_t place = qt_coded_place(w, row);
    int64_t section = place / QT_TRELLIS_SECTION_ROWS;
    const int32_t *columns = QT_CODED_ARRAY(const int32_t, w, trellis.lane_columns) + section * w->most_lanes;
    const float *scales = QT_CODED_ARRAY(const float, w, trellis.lane_scales) + section * w->most_lanes;
    const float *means = QT_CODED_ARRAY(const float, w, trellis.lane_means) + section * w->most_lanes;
    const qt_coded_segment *segments = qt_coded_segments(w, section);
    for (int64_t i = 0; i < section_of(w, section)->segments; i++)
        for (int64_t lane = segments[i].lane; lane < segments[i].lane + segments[i].columns; lane++)
            out[columns[lane]] = means[lane];
    // Entry (r, place) of the Hadamard matrix is -1 where the two share an odd number of bits.
    vec_short signs[GROUP_VECTORS];
    for (int i = 0; i < 2 * GROUP_ROWS; i++)
        signs[i / PART_ROWS][i % PART_ROWS] =
            (int16_t)(__builtin_parityll((uint64_t)(decoded_row(i / 2) & place)) ? -1 : 1);
    segment_weights decoded = {0};
    for (; decoded.index < section_of(w, section)->segments; decoded.index++) {
        decoded.segment = segments[decoded.index];
        if (!decode_trellis(w, place / GROUP_ROWS, space, &decoded))
            break;
        if (decoded.method != BY_SHORTS)
            widen_words(space, decoded.segment.columns, zero_of(w), space);
        float scale = QT_CODED_ARRAY(const float, w, row_scales)[place] * decoded.scales.rows[0][0];
        for (int64_t first = 0; first < decoded.segment.columns; first += 4) {
            vec sums[4];
            QT_UNROLL(4)
            for (int64_t i = 0; i < 4; i++) {
                const vec_short column = (vec_short)splat_int(i % 2 ? -0x10000 : 0xffff);
                vec_bits sum = {0};
                QT_UNROLL(8)
                for (int64_t v = 0; v < GROUP_VECTORS; v++)
                    sum =
                        add_pair_products(sum, load_shorts(space + (first + i) / 2 * GROUP_ROWS + v * LANES),
                                          signs[v] & column);
                sums[i] = to_floats((vec_int)sum);
            }
            quad values = sum_quads(add_within_quads(sums[0], sums[1], sums[2], sums[3])) * scale;
            for (int64_t i = 0, lane = decoded.segment.lane + first;
                 i < qt_min(4, decoded.segment.columns - first); i++, lane++)
                out[columns[lane]] += values[i] * scales[lane];
        }
    }
}

static void gather_integer_row(const qt_coded *w, int64_t row, float *out) {
    for (int64_t first = 0, span = 0; first < w->columns; first += w->span, span++) {
        qt_coded_grid grid = qt_coded_integer_grid(w, row, span);
        for (int64_t column = first; column < qt_min(first + w->span, w->columns); column += 4) {
            uint32_t codes = qt_coded_integer_word(w, row, column / 4);
            for (int i = 0; i < 4; i++)
                out[column + i] = grid.scale * (float)(codes >> 8 * i & 0xff) + grid.offset;
        }
    }
}

static void gather_block_row(const qt_coded *w, int64_t row, float *out) {
    float scale = QT_CODED_ARRAY(const float, w, row_scales)[row];
    for (int64_t first = 0, block = 0; first < w->columns; first += w->span, block++) {
        int64_t entry = qt_coded_block_code(w, row, block) * w->span;
        for (int64_t i = 0; i < qt_min(w->span, w->columns - first); i++)
            out[first + i] = scale * (float)qt_coded_codebook_value(w, entry + i);
    }
}

typedef struct coded_gathering {
    const qt_coded_lookup *lookup;
    float *spaces;
    int64_t space_floats;
} coded_gathering;

static void gather_coded_row(void *context, int64_t index, int thread) {
    const coded_gathering *job = context;
    const qt_coded_lookup *lookup = job->lookup;
    const qt_coded *w = &lookup->table;
    float *space = job->spaces + thread * job->space_floats;
    float *values = space + DECODED_FLOATS;
    int64_t row = lookup->ids[index];
    if (w->kind == QT_CODED_TRELLIS)
        gather_trellis_row(w, row, (uint32_t *)space, values);
    else if (w->kind == QT_CODED_INTEGERS)
        gather_integer_row(w, row, values);
    else if (w->kind == QT_CODED_BLOCKS)
        gather_block_row(w, row, values);
    for (int64_t j = 0; w->kind == QT_CODED_FLOATS && j < w->columns; j++)
        values[j] = qt_coded_float(w, row, j);
    if (!lookup->accumulate)
        memset(lookup->rows + index * w->columns, 0, (size_t)w->columns * sizeof(float));
    add_to(lookup->rows + index * w->columns, lookup->scale, values, w->columns);
}

static void simd_coded_gather(qt_backend *backend, const qt_coded_lookup *lookup) {
    int threads = qt_host_threads(backend, 8 * lookup->count * lookup->table.columns);
    coded_gathering job = {lookup, .space_floats = DECODED_FLOATS + qt_round_up(lookup->table.columns, 16)};
    job.spaces = qt_host_scratch(backend, threads * job.space_floats);
    if (lookup->table.kind == QT_CODED_TRELLIS)
        prepare_trellis();
    if (job.spaces)
        qt_parallel(threads, lookup->count, gather_coded_row, &job);
}
