#include "model/transformer/experts.h"

#include "base/random.h"

qt_value *qt_expand(qt_tape *tape, const qt_linear *gate, const qt_linear *up, qt_activation_kind activation,
                    float dropout, qt_value *x) {
    bool gated = gate->weight != NULL;
    const qt_linear *activated = gated ? gate : up;
    qt_value *fused = NULL;
    if (qt_op_fused(tape, x, &(qt_fusion){{activated, gated ? up : NULL}, activation, .gated = gated},
                    &fused))
        return fused;
    qt_value *factor = gated ? qt_op_linear(tape, x, up, QT_IDENTITY, 0) : NULL;
    return qt_op_gated_linear(tape, x, activated, activation, factor, dropout);
}

static qt_value *jitter(qt_tape *tape, qt_value *x, float amount) {
    if (!x || !tape->pass.dropout || amount == 0)
        return x;
    qt_random stream = {.key = qt_tape_dropout(tape, amount).key};
    float *factors = qt_tape_host(tape, (size_t)(x->rows * x->width) * sizeof *factors);
    for (int64_t i = 0; factors && i < x->rows * x->width; i++)
        factors[i] = 1 + amount * (float)(2 * qt_random_uniform(&stream) - 1);
    qt_value *mask = qt_op_constant(tape, factors, x->rows, x->width);
    return mask ? qt_op_mask(tape, x, mask) : NULL;
}

static qt_value *run_expert(qt_tape *tape, const qt_experts *experts, const qt_expert *expert, qt_value *x,
                            const int32_t *rows, int64_t count) {
    int64_t mark = qt_tape_mark(tape);
    qt_value *own = count == x->rows ? x : qt_op_select(tape, x, rows, count);
    qt_value *inner = qt_expand(tape, &expert->gate, &expert->up, experts->activation, 0, own);
    qt_value *y = qt_op_linear(tape, inner, &expert->down, QT_IDENTITY, 0);
    qt_tape_forget(tape, mark, y);
    return y;
}

qt_value *qt_experts_forward(qt_tape *tape, const qt_experts *experts, qt_value *x) {
    x = jitter(tape, x, experts->jitter);
    qt_routing routing = {0};
    qt_value *weights = qt_op_route(tape, qt_op_linear(tape, x, &experts->router, QT_IDENTITY, 0),
                                    experts->chosen, experts->normalises, &routing);
    qt_value **results = (qt_value **)qt_tape_host(tape, (size_t)experts->count * sizeof *results);
    if (!weights || !results)
        return NULL;
    int64_t mark = qt_tape_mark(tape);
    int reached = 0;
    for (int64_t i = 0; i < experts->count; i++) {
        int64_t count = routing.starts[i + 1] - routing.starts[i];
        if (count)
            results[reached++] =
                run_expert(tape, experts, &experts->each[i], x, routing.rows + routing.starts[i], count);
    }
    qt_value *by_expert = qt_op_join_rows(tape, results, reached);
    qt_tape_forget(tape, mark, by_expert);
    return qt_op_mix(tape, weights, qt_op_select(tape, by_expert, routing.slots, x->rows * experts->chosen));
}
