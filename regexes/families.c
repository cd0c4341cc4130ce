#include "regexes/families.h"

#include "base/json.h"
#include "base/path.h"

#include <string.h>
#include <strings.h>

enum { MAX_MASK_BLOCK = 32 };

static const char *const CONV1D[] = {".c_attn.weight", ".q_attn.weight", ".c_proj.weight", ".c_fc.weight",
                                     NULL};
static const char *const XLNET[] = {".rel_attn.q", ".rel_attn.k", ".rel_attn.v", ".rel_attn.r", NULL};

// Names alone cannot tell: GPT-Neo and StarCoder have GPT-2's, on ordinary linear layers.
static const struct {
    const char *architecture;
    const char *const *endings;
} INPUT_MAJOR[] = {{"gpt2", CONV1D}, {"openai-gpt", CONV1D}, {"imagegpt", CONV1D}, {"xlnet", XLNET}};

bool qt_tensor_is_input_major(const qt_state_dict *dict, const qt_tensor *tensor) {
    const char *architecture = qt_json_get_string(dict->architecture, "name");
    for (size_t i = 0; architecture && i < QT_COUNT(INPUT_MAJOR); i++) {
        if (strcasecmp(architecture, INPUT_MAJOR[i].architecture) != 0)
            continue;
        for (const char *const *ending = INPUT_MAJOR[i].endings; *ending; ending++)
            if (qt_ends_with(tensor->name, *ending))
                return true;
    }
    return false;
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
