// The file is a checkpoint without tensors. Beside a training run's own attachments it has a key, and all
// that is trained, exactly: as it is now, and as it was for the result.
#include "quantize/tuning_stage.h"

#include "base/path.h"
#include "base/random.h"
#include "ckpt/checkpoint.h"
#include "train/resume.h"

enum { SAVING_FACTOR = 10 }; // saves are that many times further apart than the spool's first

static uint64_t key_of(const qt_tuning_stage *state) {
    return qt_random_key(state->spool->options.fingerprint, (uint64_t)state->stage);
}

// Between the model and the host: the master weights, and then the running statistics. Returns their bytes.
static size_t exchange(const qt_weights *weights, char *host, bool uploads) {
    size_t done = 0;
    for (size_t i = 0; i <= weights->all.count; i++) {
        const qt_weight *weight = i ? weights->all.items[i - 1] : NULL;
        if (weight && !weight->running)
            continue;
        float *values = weight ? weight->values : weights->master;
        size_t size = (size_t)(weight ? weight->rows * weight->columns : weights->count) * sizeof(float);
        if (host && uploads)
            QT_RUN(weights->backend, upload, values, host + done, size);
        else if (host)
            QT_RUN(weights->backend, download, host + done, values, size);
        done += size;
    }
    return done;
}

static qt_status download(const qt_weights *weights, qt_bytes *host, qt_error *err) {
    QT_TRY(qt_bytes_allocate(host, exchange(weights, NULL, false), err));
    exchange(weights, host->owned, false);
    return QT_OK;
}

// The next stage calibrates on the running statistics, so all ranks take the first's.
static qt_status choose(qt_tuning_stage *state, const qt_trainer *trainer, qt_error *err) {
    const qt_weights *weights = &trainer->model->weights;
    size_t trained = (size_t)weights->count * sizeof(float);
    QT_TRY(download(weights, &state->chosen, err));
    qt_comm_broadcast(trainer->options.comm, (char *)state->chosen.owned + trained,
                      state->chosen.size - trained);
    exchange(weights, state->chosen.owned, true);
    qt_state_dict_release(state->out);
    QT_TRY(qt_state_dict_derive(state->out, state->in, err));
    return qt_weights_export(weights, state->out, true, err);
}

static qt_status write_state(const qt_tuning_stage *state, const qt_trainer *trainer, qt_error *err) {
    QT_AUTO(qt_state_dict) snapshot = {0};
    QT_AUTO(qt_state_dict) file = {0};
    QT_AUTO(qt_bytes) latest = {0};
    QT_TRY(qt_trainer_snapshot(trainer, true, &snapshot, err));
    for (size_t i = 0; i < snapshot.attachments.count; i++) {
        const qt_attachment *each = snapshot.attachments.items[i];
        if (qt_starts_with(each->name, QT_TRAINING_PREFIX))
            QT_TRY(qt_state_dict_attach(&file, each->name, each->source, false, err));
    }
    QT_TRY(download(&trainer->model->weights, &latest, err));
    QT_TRY(qt_state_dict_attach_copy(&file, "key", &(uint64_t){key_of(state)}, sizeof(uint64_t), err));
    QT_TRY(qt_state_dict_attach(&file, "latest", qt_source_borrowed(latest.data, latest.size), false, err));
    if (state->takes_best && state->chosen.size)
        QT_TRY(qt_state_dict_attach(&file, "best", qt_source_borrowed(state->chosen.data, state->chosen.size),
                                    false, err));
    return qt_checkpoint_write(&file, state->spool->stage_path, &(qt_write_options){.overwrite = true}, err);
}

static qt_status save(void *user, qt_trainer *trainer, qt_save_request request, qt_error *err) {
    qt_tuning_stage *state = user;
    if (request.best || !state->takes_best)
        QT_TRY(choose(state, trainer, err));
    bool is_over = trainer->position.update >= trainer->options.max_update &&
                   (request.scores || !trainer->data->has_valid);
    if (is_over || qt_comm_rank(trainer->options.comm) || !qt_spool_keep_if_due(state->spool))
        return QT_OK;
    return write_state(state, trainer, err);
}

static qt_status read_sound_file(const qt_tuning_stage *state, qt_state_dict *file, size_t size,
                                 qt_error *err) {
    uint64_t key = 0;
    QT_TRY(qt_checkpoint_read(file, state->spool->stage_path, err));
    for (size_t i = 0; i < file->attachments.count; i++) {
        QT_AUTO(qt_bytes) checked = {0};
        QT_TRY(qt_attachment_open(file->attachments.items[i], &checked, err));
    }
    const qt_attachment *mark = qt_state_dict_attachment(file, "key");
    const qt_attachment *latest = qt_state_dict_attachment(file, "latest");
    const qt_attachment *best = qt_state_dict_attachment(file, "best");
    if (mark)
        QT_TRY(qt_attachment_read(mark, &key, sizeof key, err));
    return key == key_of(state) && latest && latest->source.size == size &&
                   (!best || best->source.size == size)
               ? QT_OK
               : QT_ERR_INPUT;
}

static qt_status upload(const qt_weights *weights, const qt_attachment *trained, qt_error *err) {
    QT_AUTO(qt_bytes) bytes = {0};
    QT_TRY(qt_attachment_open(trained, &bytes, err));
    exchange(weights, (char *)bytes.data, true);
    return QT_OK;
}

qt_status qt_tuning_stage_open(qt_tuning_stage *state, qt_trainer *trainer, qt_saver *saver, qt_error *err) {
    const qt_weights *weights = &trainer->model->weights;
    *saver = (qt_saver){save, state, .interval_seconds = SAVING_FACTOR * state->spool->options.keep_after};
    if (!qt_path_exists(state->spool->stage_path))
        return QT_OK;
    QT_AUTO(qt_state_dict) file = {0};
    qt_status status = read_sound_file(state, &file, exchange(weights, NULL, false), err);
    if (status != QT_OK)
        return status == QT_ERR_MEMORY ? status : QT_OK;
    const qt_attachment *latest = qt_state_dict_attachment(&file, "latest");
    const qt_attachment *chosen = state->takes_best ? qt_state_dict_attachment(&file, "best") : latest;
    if (chosen) {
        QT_TRY(upload(weights, chosen, err));
        QT_TRY(choose(state, trainer, err));
    }
    QT_TRY(upload(weights, latest, err));
    return qt_trainer_resume(trainer, &file, (qt_resets){0}, err);
}

void qt_tuning_stage_release(qt_tuning_stage *state) {
    qt_bytes_release(&state->chosen);
}
