// A GGUF file holds a layer's experts as stacks [experts, outputs, inputs]. Their matrices lie end to end, so
// each stays a qt_gguf_tensor of its own, and the first of a stack speaks for it in the header.
#include "convert/gguf/export.h"
#include "families/experts.h"

#include <string.h>

qt_status qt_gguf_find_stacks(qt_gguf_export *out, qt_error *err) {
    qt_gguf_tensor *tensors = out->tensors.items;
    for (size_t i = 0, end = 0; i < out->tensors.count; i = end) {
        const char *name = tensors[i].name;
        size_t stem = 0;
        end = i + 1;
        if (qt_number_in_stack(name, &stem) != 0)
            continue;
        while (end < out->tensors.count && strncmp(tensors[end].name, name, stem + 1) == 0 &&
               qt_number_in_stack(tensors[end].name, &(size_t){0}) == (int64_t)(end - i) &&
               qt_shapes_equal(&tensors[end].source->shape, &tensors[i].source->shape))
            end++;
        const char *stack = qt_arena_format(&out->made.arena, "%.*s.weight", (int)stem, name);
        if (!stack)
            return QT_FAIL_MEMORY(err);
        for (size_t member = i; member < end; member++) {
            tensors[member].name = stack;
            tensors[member].matrix = (int64_t)(member - i);
            tensors[member].matrices = (int64_t)(end - i);
        }
    }
    for (size_t i = 0; i < out->tensors.count; i++)
        if (qt_number_in_stack(tensors[i].name, &(size_t){0}) >= 0)
            return QT_FAIL(
                err, QT_ERR_INPUT,
                "tensor %s: does not follow the expert before it in name and shape, so GGUF cannot "
                "stack it; check how the file was made",
                tensors[i].source->name);
    return QT_OK;
}

qt_status qt_gguf_check_stack(const qt_gguf_tensor *tensor, qt_error *err) {
    const qt_gguf_tensor *first = tensor - tensor->matrix;
    if (tensor->blocks == first->blocks && (tensor->blocks || tensor->dtype == first->dtype))
        return QT_OK;
    return QT_FAIL(
        err, QT_ERR_UNSUPPORTED,
        "would be %s and %s would be %s, but GGUF has one type for all the experts of %s; quantize "
        "them by one rule, or decode them with `qtool convert --dtype`",
        qt_gguf_type_name(tensor), first->source->name, qt_gguf_type_name(first), tensor->name);
}
