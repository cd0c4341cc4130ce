#include "regexes/families.h"

#include "base/path.h"

#include <string.h>

enum { MAX_MASK_BLOCK = 32 };

static bool contains_any(const char *name, const char *const *pieces) {
    while (*pieces && !strstr(name, *pieces))
        pieces++;
    return *pieces != NULL;
}

// What its converter writes as F32 whatever the file's type. In a block, that is also all but the weights.
bool qt_llama_cpp_needs_f32(const char *name) {
    static const char *const PIECES[] = {
        "_norm.weight",       "ffn_gate_inp",          "position_embd.weight", "token_types.weight",
        "ssm_conv1d",         "shortconv.conv.weight", "time_mix_first.",      "time_mix_w1.",
        "time_mix_w2.",       "time_mix_decay",        "_mix_lerp_",           "altup_correct_coef",
        "altup_predict_coef", QT_GGUF_ROPE_DIVISORS,   "rope_factors_",        NULL};
    return contains_any(name, PIECES) || (strncmp(name, "blk.", strlen("blk.")) == 0 &&
                                          !qt_ends_with(name, ".weight") && !strstr(name, ".lora_"));
}

// As in its llama-quant.cpp.
bool qt_llama_cpp_never_quantizes(const char *name) {
    static const char *const PIECES[] = {"altup",        "laurel",         "per_layer_model_proj",
                                         "time_mix_w0.", "time_mix_v0.",   "time_mix_v1.",
                                         "time_mix_v2.", "time_mix_a0.",   "time_mix_a1.",
                                         "time_mix_a2.", "time_mix_g1.",   "time_mix_g2.",
                                         "attn_rel_b.",  ".position_embd", "sam.pos_embd",
                                         "sam.neck.",    "sam.net_",       ".rel_pos",
                                         ".patch_embd",  ".patch_merger",  NULL};
    return qt_llama_cpp_needs_f32(name) || contains_any(name, PIECES);
}

bool qt_tensor_is_mask(const qt_tensor *tensor) {
    const int64_t *dims = tensor->shape.dims;
    return tensor->shape.rank == 4 && dims[0] == 1 && dims[1] == 1 && dims[2] == dims[3] && dims[2] > 0 &&
           (qt_ends_with(tensor->name, "attn.bias") || qt_ends_with(tensor->name, "attention.bias"));
}

// A block within a row has ones at its start or at its end, so there are at most twice its size of them.
qt_encoding qt_mask_encoding(const qt_tensor *mask) {
    int block = MAX_MASK_BLOCK;
    while (mask->shape.dims[3] % block)
        block--;
    qt_encoding encoding = {.kind = QT_ENCODING_PQ, .pq = {.block_size = block, .centroids = 2 * block}};
    bool pays =
        qt_dtype_is_wide_float(mask->dtype) &&
        qt_encoding_bytes(&encoding, &mask->shape, mask->dtype) < qt_shape_bytes(&mask->shape, mask->dtype);
    return pays ? encoding : (qt_encoding){0};
}
