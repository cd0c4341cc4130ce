#include "quantize/calibration/footprint.h"

#include "base/numbers.h"
#include "quantize/calibration/hooked_model.h"

#include <math.h>

enum { LEAST_PROBED_TOKENS = 8192, MOST_PROBED_TOKENS = 32768, PROBED_SHARE = 4 };
enum { LEAST_FORECAST_TOKENS = 6144, FORECAST_TOKENS_PER_INPUT = 4 };

// In the time of a large product's operations: one of attention's, and all that is done to a value between
// products.
static const double ATTENTION_COST = 2, VALUE_COST = 100;

qt_batches qt_first_batches(const qt_batches *batches, int64_t tokens) {
    qt_batches first = *batches;
    first.count = 0;
    for (first.tokens = 0; first.tokens < tokens && first.count < batches->count; first.count++)
        first.tokens += qt_token_count(batches->items[first.count].target);
    return first;
}

// A batch may lack a token of its nominal size.
static int64_t nearly(int64_t tokens) {
    return tokens - tokens / 16;
}

qt_batches qt_probed_batches(const qt_batches *batches) {
    int64_t tokens = qt_max(batches->tokens / PROBED_SHARE, LEAST_PROBED_TOKENS);
    return qt_first_batches(batches, nearly(qt_min(tokens, MOST_PROBED_TOKENS)));
}

qt_batches qt_forecast_batches(const qt_batches *batches, const qt_model *model) {
    int64_t tokens = qt_max(LEAST_FORECAST_TOKENS, FORECAST_TOKENS_PER_INPUT * qt_widest_layer(model));
    return qt_first_batches(batches, nearly(tokens));
}

// ---- A model and its batches, in floats and in operations

typedef struct sizes {
    double tokens, batch_tokens, logits; // the last two are the largest batch's
    double width, inner;                 // of the residual stream, and of the widest layer's inputs
    double all_weights, step_weights, largest_weight;
    double step_openings; // the weights before an output projection, at which the quantized model stops
    double step_values, all_values; // on the tape, for each token
    double statistics;              // a Hessian and both halves of the drift, at their largest
    double hessian;
    double blocks, head, attention; // the operations of a forward pass
    double gathering, drifting;     // those of the Hessians, and of the drift
    double repeated;                // those before the output projections
    bool has_experts;
} sizes;

static double floats_of(const qt_weight *weight) {
    return weight ? (double)weight->rows * (double)weight->columns : 0;
}

// A sublayer whose projection reads `inner` values. One with a result norm has its drift at those.
static void add_sublayer(sizes *s, double tokens, double before, const qt_weight *out, bool ends_step,
                         double values, double copies) {
    double inner = (double)out->columns;
    double drift = ends_step ? floats_of(out) : inner * inner;
    s->step_weights = fmax(s->step_weights, before + floats_of(out));
    s->step_openings = fmax(s->step_openings, before);
    s->step_values = fmax(s->step_values, copies * values);
    s->all_values += copies * values;
    s->statistics = fmax(s->statistics, fmax(inner * inner + 2 * drift, 3 * s->width * s->width));
    tokens *= copies;
    s->blocks += tokens * (2 * (before + floats_of(out)) + VALUE_COST * values);
    s->repeated += tokens * (2 * before + VALUE_COST * values);
    s->gathering += tokens * (inner * inner + s->width * s->width);
    s->drifting += tokens * 2 * (drift + (ends_step ? floats_of(out) : 0) + s->width * s->width);
}

static void add_attention(sizes *s, const qt_attention_layer *layer, double tokens, double pairs) {
    if (!layer->out.weight)
        return;
    const qt_weight *q = layer->q.weight;
    double before =
        floats_of(q) + (layer->k.weight == q ? 0 : floats_of(layer->k.weight) + floats_of(layer->v.weight));
    double inner = (double)layer->out.weight->columns;
    add_sublayer(s, tokens, before, layer->out.weight, !layer->result_norm.gain,
                 before / s->width + inner + 2 * s->width, 1);
    s->attention += ATTENTION_COST * 4 * pairs * inner;
}

static void add_stack(sizes *s, const qt_stack *stack, const qt_batches *batches, bool is_encoder) {
    double tokens = 0;
    double pairs = 0; // of a query and a key
    for (size_t i = 0; i < batches->count; i++) {
        qt_sequences own = is_encoder ? batches->items[i].source : batches->items[i].target;
        tokens += (double)qt_token_count(own);
        s->batch_tokens = fmax(s->batch_tokens, (double)qt_token_count(own));
        for (int32_t j = 0; j < own.count; j++)
            pairs += pow(own.offsets[j + 1] - own.offsets[j], 2);
    }
    s->tokens = fmax(s->tokens, tokens);
    for (const qt_block *block = stack->blocks; block < stack->blocks + stack->layers; block++) {
        add_attention(s, &block->self, tokens, stack->causal ? pairs / 2 : pairs);
        add_attention(s, &block->cross, tokens, pairs);
        const qt_expert *expert = block->experts.each;
        s->has_experts |= expert != NULL;
        const qt_weight *down = expert ? expert->down.weight : block->down.weight;
        double before = expert ? 2 * floats_of(down)
                               : floats_of(block->gate.weight) + floats_of(block->up.weight) +
                                     floats_of(block->gate_and_up.weight);
        add_sublayer(s, tokens, before, down, !block->feed_forward_result_norm.gain,
                     before / s->width + (double)down->columns + 2 * s->width,
                     expert ? (double)block->experts.chosen : 1);
    }
}

static sizes sizes_of(const qt_model *model, const qt_batches *batches) {
    sizes s = {.width = (double)qt_max(model->body.width, model->encoder.width),
               .inner = (double)qt_widest_layer(model)};
    for (size_t i = 0; i < model->weights.all.count; i++) {
        double floats =
            qt_is_announced(model->weights.all.items[i]) ? floats_of(model->weights.all.items[i]) : 0;
        s.all_weights += floats;
        s.largest_weight = fmax(s.largest_weight, floats);
    }
    add_stack(&s, &model->body, batches, false);
    if (model->has_encoder)
        add_stack(&s, &model->encoder, batches, true);
    s.hessian = s.inner * s.inner;
    if (model->head_kind <= QT_HEAD_MASKED_TOKEN) {
        s.logits = s.batch_tokens * (double)qt_model_classes(model);
        s.head =
            s.tokens * (2 * floats_of(model->output.weight) + VALUE_COST * (double)qt_model_classes(model));
    }
    if (model->recurrent) { // one step, whose values are mostly its gates
        s.step_weights = s.all_weights;
        s.all_values = s.step_values = 2 * s.all_weights / fmax(s.inner, 1);
        s.statistics = 3 * s.hessian;
        s.repeated = s.blocks = 2 * s.tokens * s.all_weights;
    }
    return s;
}

static size_t bytes_of(double floats) {
    return (size_t)fmin(floats * sizeof(float), (double)PTRDIFF_MAX / 16);
}

// Gives as much of `wanted` as is spare.
static size_t grant(qt_footprint *footprint, size_t memory, size_t wanted) {
    size_t spare = memory > footprint->peak ? memory - footprint->peak : 0;
    size_t given = wanted < spare ? wanted : spare;
    footprint->peak += given;
    return given;
}

static bool grant_whole(qt_footprint *footprint, size_t memory, size_t wanted) {
    return footprint->peak + wanted <= memory && grant(footprint, memory, wanted) == wanted;
}

static void grant_store(qt_footprint *footprint, size_t memory, size_t wanted) {
    size_t given = grant(footprint, memory, wanted);
    footprint->store = given == wanted ? SIZE_MAX : given;
    footprint->disk = wanted - given;
}

// Holding some of the weights gains nothing, since passes go through them in order.
static void grant_weights(qt_footprint *footprint, size_t memory, const sizes *s, int models) {
    size_t least = bytes_of(s->largest_weight);
    bool holds_all = grant_whole(footprint, memory, (size_t)models * bytes_of(s->all_weights) - least);
    footprint->weights = holds_all ? SIZE_MAX : 0;
}

qt_footprint qt_footprint_of_probe(const qt_model *model, const qt_batches *batches, size_t memory) {
    sizes s = sizes_of(model, batches);
    double step = s.batch_tokens * s.step_values;
    // The pool keeps what the largest step took, and the gradients need as much again.
    size_t least =
        bytes_of(s.largest_weight + s.logits + 2 * step) + 2 * qt_sensitivity_bytes(model, batches);
    qt_footprint footprint = {.least = least, .peak = least};
    footprint.keeps_all = grant_whole(&footprint, memory, bytes_of(s.batch_tokens * s.all_values - step));
    grant_weights(&footprint, memory, &s, 1);
    if (!footprint.keeps_all)
        grant_store(&footprint, memory,
                    bytes_of(s.batch_tokens * s.width * (double)(qt_model_step_count(model) + 1)));
    double passes = footprint.keeps_all ? 2 : 3;
    footprint.products = passes * s.blocks + (passes + 1.5) * s.attention + 2 * s.head;
    return footprint;
}

qt_footprint qt_footprint_of_walk(const qt_model *model, const qt_batches *batches, qt_walk_size size,
                                  size_t memory) {
    sizes s = sizes_of(model, batches);
    double models = size.drifts ? 2 : 1;
    double own_tokens = s.tokens / size.ranks;
    size_t statistics = bytes_of(size.drifts ? s.statistics : s.hessian);
    size_t passes = bytes_of(s.step_weights + (models - 1) * s.step_openings +
                             models * s.batch_tokens * (s.step_values + s.inner));
    size_t least = statistics + (passes > size.coding ? passes : size.coding);
    if (least < bytes_of(s.largest_weight))
        least = bytes_of(s.largest_weight);
    if (s.has_experts) // the router's inputs
        least += bytes_of(models * s.tokens * s.width);
    least += qt_sensitivity_bytes(model, batches);
    qt_footprint footprint = {.weights = bytes_of(s.step_weights), .least = least, .peak = least};
    footprint.streams = bytes_of(models * own_tokens * s.width * (model->has_encoder ? 2 : 1));
    grant_store(&footprint, memory, footprint.streams);
    footprint.keeps_all =
        size.drifts && !footprint.disk && grant_whole(&footprint, memory, bytes_of(own_tokens * s.inner));
    footprint.products = models * (s.blocks + s.attention) + s.gathering;
    if (size.drifts)
        footprint.products += s.drifting + (footprint.keeps_all ? 0 : s.repeated + s.attention);
    return footprint;
}

qt_footprint qt_footprint_of_runs(const qt_model *model, const qt_batches *batches, int models,
                                  size_t memory) {
    sizes s = sizes_of(model, batches);
    size_t least = bytes_of(s.largest_weight + models * (1.25 * s.logits + s.batch_tokens * s.step_values));
    qt_footprint footprint = {.least = least, .peak = least};
    grant_weights(&footprint, memory, &s, models);
    footprint.products = models * (s.blocks + s.attention + models * s.head);
    return footprint;
}

size_t qt_sensitivity_bytes(const qt_model *model, const qt_batches *batches) {
    double floats = 0;
    for (size_t i = 0; i < model->weights.all.count; i++) {
        const qt_weight *weight = model->weights.all.items[i];
        if (qt_is_announced(weight))
            floats += (double)weight->rows + (weight->looked_up
                                                  ? pow((double)weight->columns, 2) * (1 + weight->multiplied)
                                              : weight->routed ? 0
                                                               : (double)batches->tokens);
    }
    return bytes_of(floats);
}
