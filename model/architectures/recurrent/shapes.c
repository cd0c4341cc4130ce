#include "model/architectures/recurrent/shapes.h"

#include "base/json.h"
#include "base/nearest_name.h"
#include "base/numbers.h"
#include "base/path.h"
#include "model/architectures/recurrent/bilstm.h"
#include "model/architectures/recurrent/parts.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// Running out of memory is remembered, so that a reader has no checks.
typedef struct reader {
    const qt_state_dict *bare;
    bool predicts_numbers, failed;
    qt_arena arena;
} reader;

static void reader_release(reader *r) {
    qt_arena_release(&r->arena);
}

// The size of an axis of the tensor so named, or 0.
static QT_PRINTF(3) int64_t size_of(const reader *r, int axis, const char *format, ...) {
    char name[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    const qt_tensor *tensor = qt_state_dict_find(r->bare, name);
    return tensor && axis < tensor->shape.rank ? tensor->shape.dims[axis] : 0;
}

static void put(reader *r, json_t *object, const char *key, json_t *value) {
    r->failed |= json_object_set_new(object, key, value) != 0;
}

// The object or array under `key`, made if need be.
static json_t *within(reader *r, json_t *object, const char *key, json_t *(*make)(void)) {
    if (!json_object_get(object, key))
        put(r, object, key, make());
    return json_object_get(object, key);
}

// What comes before `ending` in the name, or NULL if it does not end so.
static const char *before(reader *r, const char *name, const char *ending) {
    if (!qt_ends_with(name, ending))
        return NULL;
    const char *start = qt_arena_copy(&r->arena, name, strlen(name) - strlen(ending));
    r->failed |= !start;
    return start;
}

static const char *first_before(reader *r, const char *ending) {
    const char *found = NULL;
    for (size_t i = 0; !found && i < r->bare->tensors.count; i++)
        found = before(r, r->bare->tensors.items[i]->name, ending);
    return found;
}

static void put_classes(reader *r, json_t *head, int64_t count) {
    for (int64_t i = 0; count > 1 && i < qt_min(count, QT_MAX_WIDTH); i++) {
        char index[32];
        snprintf(index, sizeof index, "%" PRId64, i);
        put(r, within(r, head, "id2label", json_object), index, json_string(index));
    }
}

static void append_size(qt_buffer *sizes, int64_t size) {
    qt_buffer_format(sizes, "%s%" PRId64, sizes->size ? "," : "", size);
}

// Lists under `key` the modules that have a tensor of that rank and ending, but for the LSTM's gates.
static qt_names list_modules(reader *r, json_t *settings, const char *key, const char *ending, int rank) {
    qt_names names = {0};
    for (size_t i = 0; i < r->bare->tensors.count; i++) {
        const qt_tensor *tensor = r->bare->tensors.items[i];
        const char *module = tensor->shape.rank == rank ? before(r, tensor->name, ending) : NULL;
        qt_error no_memory;
        if (module && !strstr(module, "_gate_params."))
            r->failed |= QT_PUSH(&r->arena, &names, module, &no_memory) != QT_OK;
    }
    qt_order_names_by_number((void *)names.items, names.count, sizeof *names.items);
    for (size_t i = 0; i < names.count; i++)
        r->failed |=
            json_array_append_new(within(r, settings, key, json_array), qt_json_text(names.items[i])) != 0;
    return names;
}

static void read_series_head(reader *r, json_t *settings) {
    QT_AUTO(qt_buffer) sizes = {0};
    int64_t outputs = 0;
    list_modules(r, settings, "norms", ".running_mean", 1);
    list_modules(r, settings, "relus", ".act_quant." QT_THRESHOLD_KEY, 0);
    qt_names linears = list_modules(r, settings, "linears", ".weight", 2);
    for (size_t i = 0; i < linears.count; i++) {
        if (outputs)
            append_size(&sizes, outputs);
        outputs = size_of(r, 0, "%s.weight", linears.items[i]);
        if (!size_of(r, 0, "%s.bias", linears.items[i]))
            put(r, within(r, settings, "without_bias", json_object), linears.items[i], json_true());
    }
    json_t *relus = json_object_get(settings, "relus");
    size_t rounds = linears.count;
    for (size_t i = json_array_size(relus) == 1 ? 1 : rounds; i < rounds; i++)
        r->failed |= json_array_append(relus, json_array_get(relus, 0)) != 0;
    put(r, settings, "no_batch_norm", json_boolean(!json_object_get(settings, "norms")));
    put(r, settings, "head_dims", json_string(sizes.size ? qt_buffer_text(&sizes) : "none"));
    if (outputs == 2)
        put(r, settings, "two_logits", json_true());
    put_classes(r, settings, outputs == 1 && !r->predicts_numbers ? 2 : outputs);
}

static const char *read_series(reader *r, json_t *settings) {
    const char *brevitas = first_before(r, "layers.0.0.input_gate_params.input_weight.weight");
    const char *prefix = brevitas ? brevitas : first_before(r, "weight_ih_l0");
    if (!prefix)
        return "weight_ih_l0, or Brevitas's layers.0.0.input_gate_params.input_weight.weight";
    int layers = 1;
    while (layers < QT_MAX_LAYERS &&
           (brevitas ? size_of(r, 0, "%slayers.%d.0.input_gate_params.bias", prefix, layers)
                     : size_of(r, 0, "%sweight_ih_l%d", prefix, layers)))
        layers++;
    const char *input = brevitas ? "layers.0.0.input_gate_params.input_weight.weight" : "weight_ih_l0";
    const char *reverse = brevitas ? "layers.0.1.input_gate_params.bias" : "weight_ih_l0_reverse";
    put(r, settings, "lstm_prefix", qt_json_text(prefix));
    put(r, settings, "input_size", json_integer(size_of(r, 1, "%s%s", prefix, input)));
    put(r, settings, "hidden_size", json_integer(size_of(r, 0, "%s%s", prefix, input) / (brevitas ? 1 : 4)));
    put(r, settings, "lstm_layers", json_integer(layers));
    put(r, settings, "bidirectional", json_boolean(size_of(r, 0, "%s%s", prefix, reverse)));
    if (!brevitas && !size_of(r, 0, "%sbias_ih_l0", prefix))
        put(r, settings, "no_lstm_bias", json_true());
    read_series_head(r, settings);
    return json_object_get(settings, "linears") ? NULL : ".weight, for a linear layer after the LSTM";
}

static void read_awd_classifier(reader *r, json_t *settings) {
    QT_AUTO(qt_buffer) sizes = {0};
    int64_t outputs = 0;
    for (int i = 0; i <= QT_MAX_HEAD_LAYERS && size_of(r, 0, "1.layers.%d.0.weight", i); i++) {
        char layer[32];
        snprintf(layer, sizeof layer, "1.layers.%d", i);
        if (outputs)
            append_size(&sizes, outputs);
        outputs = size_of(r, 0, "%s.2.weight", layer);
        if (!outputs) {
            outputs = size_of(r, 0, "%s.1.weight", layer);
            put(r, within(r, settings, "without_dropout", json_object), layer, json_true());
        }
    }
    put(r, settings, "head_dims", json_string(sizes.size ? qt_buffer_text(&sizes) : "none"));
    put_classes(r, settings, outputs);
}

static const char *read_awd(reader *r, json_t *settings) {
    const char *prefix = first_before(r, "rnns.0.weight_hh_l0_raw");
    if (!prefix)
        return "rnns.0.weight_hh_l0_raw";
    int layers = 1;
    while (layers < QT_MAX_LAYERS && size_of(r, 0, "%srnns.%d.weight_hh_l0_raw", prefix, layers))
        layers++;
    bool classifies = size_of(r, 0, "1.layers.0.0.weight");
    bool decodes = size_of(r, 0, "1.decoder.weight");
    put(r, settings, "head", json_string(classifies ? "classifier" : decodes ? "language_model" : "none"));
    put(r, settings, "vocab_size", json_integer(size_of(r, 0, "%sencoder.weight", prefix)));
    put(r, settings, "embed_dim", json_integer(size_of(r, 1, "%sencoder.weight", prefix)));
    put(r, settings, "hidden_size", json_integer(size_of(r, 1, "%srnns.0.weight_hh_l0_raw", prefix)));
    put(r, settings, "lstm_layers", json_integer(layers));
    if (decodes && !size_of(r, 0, "1.decoder.bias"))
        put(r, within(r, settings, "without_bias", json_object), "1.decoder", json_true());
    if (classifies)
        read_awd_classifier(r, settings);
    return size_of(r, 0, "%sencoder.weight", prefix) ? NULL : "encoder.weight";
}

static void read_characters(reader *r, json_t *settings) {
    int64_t width = size_of(r, 0, QT_JIANT_CHARACTERS "_projection.weight");
    put(r, settings, "char_output_dim", json_integer(width));
    if (!width)
        return;
    QT_AUTO(qt_buffer) filters = {0};
    for (int i = 0; i < QT_MAX_LAYERS && size_of(r, 0, QT_JIANT_CHARACTERS "char_conv_%d.weight", i); i++) {
        append_size(&filters, size_of(r, 2, QT_JIANT_CHARACTERS "char_conv_%d.weight", i));
        qt_buffer_format(&filters, ":%" PRId64, size_of(r, 0, QT_JIANT_CHARACTERS "char_conv_%d.weight", i));
    }
    int highways = 0;
    while (highways < QT_MAX_LAYERS &&
           size_of(r, 0, QT_JIANT_CHARACTERS "_highways._layers.%d.weight", highways))
        highways++;
    put(r, settings, "char_dim", json_integer(size_of(r, 1, QT_JIANT_CHARACTERS "char_conv_0.weight")));
    put(r, settings, "char_filters", json_string(qt_buffer_text(&filters)));
    put(r, settings, "highway_layers", json_integer(highways));
}

static void read_task(reader *r, json_t *settings, const char *name, bool has_hidden_layer) {
    const char *first = has_hidden_layer ? ".0" : "";
    int64_t attention = size_of(r, 1, "%s" QT_JIANT_ATTENTION "weight_hh_l0", name);
    int64_t pooled = size_of(r, 0, "%s" QT_JIANT_POOLER ".weight", name);
    bool pairs = attention || size_of(r, 1, "%s" QT_JIANT_CLASSIFIER "%s.weight", name, first) != pooled;
    QT_AUTO(qt_buffer) sizes = {0};
    append_size(&sizes, attention ? attention : pooled);
    if (has_hidden_layer)
        append_size(&sizes, size_of(r, 0, "%s" QT_JIANT_CLASSIFIER ".0.weight", name));
    json_t *task = json_pack("{s:o, s:b, s:b, s:s}", "name", qt_json_text(name), "pairs", pairs, "attention",
                             attention != 0, "head_dims", qt_buffer_text(&sizes));
    put_classes(r, task,
                size_of(r, 0, "%s" QT_JIANT_CLASSIFIER "%s.weight", name, has_hidden_layer ? ".4" : ""));
    r->failed |= json_array_append_new(within(r, settings, "tasks", json_array), task) != 0;
}

static const char *read_bilstm(reader *r, json_t *settings) {
    int layers = 0;
    while (layers < QT_MAX_LAYERS && size_of(r, 0, QT_JIANT_ENCODER "weight_hh_l%d", layers))
        layers++;
    if (!layers)
        return QT_JIANT_ENCODER "weight_hh_l0";
    put(r, settings, "lstm_layers", json_integer(layers));
    put(r, settings, "hidden_size", json_integer(size_of(r, 1, QT_JIANT_ENCODER "weight_hh_l0")));
    put(r, settings, "vocab_size", json_integer(size_of(r, 0, QT_JIANT_WORDS)));
    put(r, settings, "embed_dim", json_integer(size_of(r, 1, QT_JIANT_WORDS)));
    read_characters(r, settings);
    for (size_t i = 0; i < r->bare->tensors.count; i++) {
        const char *deep = before(r, r->bare->tensors.items[i]->name, QT_JIANT_CLASSIFIER ".4.weight");
        const char *flat = before(r, r->bare->tensors.items[i]->name, QT_JIANT_CLASSIFIER ".weight");
        if (deep || flat)
            read_task(r, settings, deep ? deep : flat, deep);
    }
    int64_t embedded =
        size_of(r, 1, QT_JIANT_WORDS) + size_of(r, 0, QT_JIANT_CHARACTERS "_projection.weight");
    if (embedded < size_of(r, 1, QT_JIANT_ENCODER "weight_ih_l0"))
        return "token_embedder_words.weight or token_embedder_elmo._projection.weight, which jiant's own "
               "checkpoints leave out when they are frozen";
    return json_object_get(settings, "tasks") ? NULL : QT_JIANT_CLASSIFIER ".4.weight";
}

qt_status qt_settings_from_shapes(json_t *settings, const qt_state_dict *bare, const char *name,
                                  bool predicts_numbers, qt_error *err) {
    QT_AUTO(reader) r = {.bare = bare, .predicts_numbers = predicts_numbers};
    const char *missing = (strcmp(name, "awd_lstm") == 0 ? read_awd
                           : strcmp(name, "bilstm") == 0 ? read_bilstm
                                                         : read_series)(&r, settings);
    if (r.failed)
        return QT_FAIL_MEMORY(err);
    if (!missing)
        return QT_OK;
    return QT_FAIL(
        err, QT_ERR_INPUT,
        "for --arch %s it lacks a tensor whose name ends in %s; save the whole model's state_dict(), "
        "or choose another --arch",
        name, missing);
}
