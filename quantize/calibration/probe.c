#include "quantize/calibration/probe.h"

#include "quantize/calibration/predictions.h"

enum { OF_INPUT, OF_MEMORY, GRADIENTS };

qt_status qt_prober_open(qt_prober *prober, const qt_state_dict *dict, const qt_batches *batches,
                         const qt_quantizer *quantizer, qt_error *err) {
    QT_TRY(qt_hooked_model_open(&prober->dense, dict, quantizer, err));
    int64_t steps = qt_model_step_count(&prober->dense.model);
    qt_footprint footprint = qt_footprint_of_probe(&prober->dense.model, batches, quantizer->memory);
    prober->dense.room = footprint.weights;
    prober->span = footprint.keeps_all ? steps : 1;
    prober->store = (qt_store){prober->dense.tape.backend, quantizer->folder, .room = footprint.store};
    return qt_store_add(&prober->store, (size_t)steps + GRADIENTS, &prober->inputs, err);
}

void qt_prober_release(qt_prober *prober) {
    qt_store_release(&prober->store);
    qt_hooked_model_release(&prober->dense);
}

// Steps from `first` on, in one pass of the tape.
typedef struct segment {
    int64_t first, end;
    qt_value x, memory;
    qt_value *y;
} segment;

static qt_status run_segment(qt_prober *prober, const qt_model_input *input, segment *s, qt_error *err) {
    qt_hooked_model *dense = &prober->dense;
    int64_t encoder_steps = qt_model_encoder_steps(&dense->model);
    QT_TRY(qt_store_get(&prober->store, &prober->inputs[s->first], &dense->tape, &s->x, err));
    if (encoder_steps && s->first > encoder_steps)
        QT_TRY(qt_store_get(&prober->store, &prober->inputs[encoder_steps], &dense->tape, &s->memory, err));
    qt_value *memory = &s->memory;
    s->y = &s->x;
    for (int64_t step = s->first; step < s->end; step++) {
        memory = step == encoder_steps ? s->y : memory;
        s->y = qt_model_step(&dense->model, &dense->tape, input, step, s->y, memory);
    }
    return qt_hooked_model_check(dense, err);
}

// The backward pass uses a gradient up, so it gets a copy.
static qt_status recall_gradient(qt_prober *prober, const qt_stored *place, qt_value *value, qt_error *err) {
    qt_tape *tape = &prober->dense.tape;
    qt_value kept;
    if (!place->rows)
        return QT_OK;
    QT_TRY(qt_store_get(&prober->store, place, tape, &kept, err));
    value->gradient = place->data ? qt_tape_floats(tape, kept.rows * kept.width) : kept.data;
    if (place->data && value->gradient)
        QT_RUN(tape->backend, copy, value->gradient, kept.data, qt_stored_bytes(place));
    return QT_OK;
}

static qt_status keep_gradient(qt_prober *prober, qt_stored *place, const qt_value *value, qt_error *err) {
    qt_value gradient = {value->gradient ? value->rows : 0, value->width, .data = value->gradient};
    return qt_store_put(&prober->store, place, &gradient, false, err);
}

static void start_gradient(qt_hooked_model *dense, const qt_model_input *input, qt_value *logits,
                           uint64_t key, int64_t *predictions) {
    QT_AUTO(qt_bytes) copy = {0};
    qt_value on_host = *logits;
    on_host.data = qt_on_host(&dense->tape, logits->data, logits->rows * logits->width, &copy);
    if (!on_host.data)
        return;
    *predictions += qt_probe_logits(dense->host, &dense->model, input, &on_host, key);
    if (copy.owned)
        QT_RUN(dense->tape.backend, upload, logits->data, copy.owned, copy.size);
    logits->gradient = logits->data;
}

qt_status qt_probe(qt_prober *prober, const qt_model_input *input, uint64_t key, qt_observer *observer,
                   void *user, int64_t *predictions, qt_error *err) {
    qt_hooked_model *dense = &prober->dense;
    int64_t steps = qt_model_step_count(&dense->model);
    int64_t encoder_steps = qt_model_encoder_steps(&dense->model);
    qt_stored *gradients = prober->inputs + steps;
    int64_t first = 0;
    for (; first + prober->span < steps; first += prober->span) {
        segment s = {first, .end = first + prober->span};
        qt_hooked_model_start(dense, false, NULL, NULL);
        QT_TRY(run_segment(prober, input, &s, err));
        QT_TRY(qt_store_put(&prober->store, &prober->inputs[s.end], s.y, false, err));
    }
    gradients[OF_MEMORY].rows = 0;
    for (int64_t end = steps; end > 0 && !(dense->halted && end < steps);
         end = first, first -= prober->span) {
        segment s = {first, .end = end};
        qt_hooked_model_start(dense, true, observer, user);
        QT_TRY(run_segment(prober, input, &s, err));
        if (end == steps)
            start_gradient(dense, input, s.y, key, predictions);
        else
            QT_TRY(
                recall_gradient(prober, &gradients[end == encoder_steps ? OF_MEMORY : OF_INPUT], s.y, err));
        if (s.memory.rows)
            QT_TRY(recall_gradient(prober, &gradients[OF_MEMORY], &s.memory, err));
        qt_tape_backward(&dense->tape);
        QT_TRY(qt_hooked_model_check(dense, err));
        QT_TRY(keep_gradient(prober, &gradients[OF_INPUT], &s.x, err));
        if (s.memory.rows)
            QT_TRY(keep_gradient(prober, &gradients[OF_MEMORY], &s.memory, err));
    }
    return QT_OK;
}
