#include "jobs/train.h"

#include "base/json.h"
#include "base/path.h"
#include "convert/torch/torch.h"
#include "families/presets.h"
#include "families/recurrent/settings.h"
#include "families/roles.h"
#include "jobs/train/history.h"
#include "jobs/train/origin.h"
#include "jobs/train/start.h"
#include "kernels/cuda/cuda.h"
#include "tasks/series/series.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

// Released in reverse order, since each borrows from those before it.
typedef struct run {
    qt_train_job job;
    const char *start; // NULL for a new model
    bool resumes;
    json_t *earlier_settings, *settings; // QT_RUN_SETTINGS: of the run that it resumes, or NULL; and its own
    qt_origin origin;
    qt_run_step step;
    qt_arena arena;
    qt_folder_lock lock;
    qt_state_dict original, fitted; // as it was opened or made, and under a new head if it needs one
    qt_state_dict stages[2];        // in between, for a recurrent model
    qt_state_dict *dict;            // the one that is trained
    qt_task task;
    qt_model model;
    qt_training_data data;
    qt_plan plan;
    qt_trainer trainer;
} run;

static void run_release(run *r) {
    qt_trainer_release(&r->trainer);
    qt_plan_release(&r->plan);
    qt_training_data_release(&r->data);
    qt_model_release(&r->model);
    qt_task_release(&r->task);
    qt_state_dict_release(&r->fitted);
    qt_state_dict_release(&r->stages[1]);
    qt_state_dict_release(&r->stages[0]);
    qt_state_dict_release(&r->original);
    qt_folder_lock_release(&r->lock);
    json_decref(r->settings);
    json_decref(r->earlier_settings);
    qt_arena_release(&r->arena);
}

// Its counters go on, so its model and its noise must stay as they are.
static bool is_same_run(const run *r) {
    return r->resumes && !r->job.resets.optimizer;
}

// A slip in a width must not fill the memory first. Any optimizer needs the weights and their gradients.
static qt_status check_fits_in_memory(const qt_state_dict *dict, qt_error *err) {
    double needed = 2 * sizeof(float) * (double)qt_state_dict_parameters(dict);
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    if (memory > 0 && needed > memory)
        return QT_FAIL(err, QT_ERR_MEMORY,
                       "the model's weights and gradients need %.1f GB, and the machine has %.1f GB; choose "
                       "smaller widths or fewer layers",
                       needed / 1e9, memory / 1e9);
    return QT_OK;
}

static qt_status bind_and_open_task(run *r, qt_error *err) {
    const qt_train_job *job = &r->job;
    if (!job->task.part_count)
        QT_TRY(qt_choose_head(r->dict, job->task.head, err));
    QT_TRY(qt_model_bind(&r->model, r->dict, job->backend, err));
    qt_task_options task = job->task;
    task.may_fit_head = true;
    return qt_task_open(&r->task, job->data, &task, &r->model, job->training.reporter, err);
}

static qt_status make_model(run *r, qt_error *err) {
    qt_train_job *job = &r->job;
    if (qt_is_recurrent_name(job->preset)) {
        QT_TRY(qt_make_recurrent(r->dict, job, err));
        QT_TRY(check_fits_in_memory(r->dict, err));
        return bind_and_open_task(r, err);
    }
    if (job->preset) {
        bool has_encoder = false;
        QT_TRY(qt_preset_has_encoder(job->preset, &has_encoder, err));
        QT_TRY(qt_task_check_fairseq(&job->task, job->preset, has_encoder, err));
        job->task.dataset.kind = has_encoder ? QT_DATA_PARALLEL : QT_DATA_MONOLINGUAL;
    }
    job->task.vocabulary.joined |= json_is_true(json_object_get(job->settings, "share_all_embeddings"));
    QT_TRY(qt_task_open(&r->task, job->data, &job->task, NULL, job->training.reporter, err));
    bool parallel = r->task.dataset.kind == QT_DATA_PARALLEL;
    const char *preset = job->preset ? job->preset : parallel ? "transformer" : "transformer_lm";
    QT_TRY(qt_architecture_from_preset(preset, job->settings, &r->dict->architecture, err));
    if (!parallel && !json_object_get(job->settings, "max_target_positions"))
        QT_TRY(
            qt_json_set(r->dict->architecture, "max_target_positions", json_integer(r->task.context), err));
    QT_TRY(qt_task_describe(&r->task, r->dict, err));
    QT_TRY(qt_model_initialise(r->dict, job->training.seed, err));
    QT_TRY(check_fits_in_memory(r->dict, err));
    return qt_model_bind(&r->model, r->dict, job->backend, err);
}

// A tensor that the model never reads is still saved, and its damage would show only after the work.
static qt_status verify_checksums(const qt_state_dict *dict, qt_error *err) {
    for (size_t i = 0; i < dict->tensors.count; i++) {
        const qt_tensor *tensor = dict->tensors.items[i];
        for (int part = 0; !tensor->tied_to && part < QT_MAX_PARTS && tensor->parts[part].has_crc; part++) {
            QT_AUTO(qt_bytes) bytes = {0};
            QT_TRY(qt_tensor_open_part(tensor, part, &bytes, err));
        }
    }
    return QT_OK;
}

static qt_status open_earlier_run(run *r, qt_error *err) {
    const qt_train_job *job = &r->job;
    if (!qt_holds_a_run(r->dict) && is_same_run(r))
        return QT_FAIL(err, QT_ERR_USAGE,
                       "%s: holds no run of qtool's to resume; start a new one from its weights with "
                       "--finetune-from-model or --reset-optimizer",
                       r->start);
    if (qt_train_keeps_settings(job))
        QT_TRY(qt_recorded_settings(r->dict, &r->earlier_settings, err));
    if (job->finetune_from)
        QT_TRY(qt_check_origin_model(job, r->dict, r->earlier_settings, &r->origin, err));
    if (is_same_run(r) && !r->earlier_settings)
        qt_report(job->training.reporter, QT_LEVEL_NOTICE,
                  "%s was written before checkpoints held their flags, so give those of its first command, "
                  "such as --lr, once more",
                  r->start);
    return QT_OK;
}

static qt_status check_same_languages(const run *r, qt_error *err) {
    const char *source = qt_json_get_string(r->dict->architecture, "source_lang");
    const char *target = qt_json_get_string(r->dict->architecture, "target_lang");
    const char *const *now = r->task.dataset.languages;
    if (!r->task.kind->parallel || !r->task.convention->reads_corpora || !source || !target ||
        (strcmp(source, now[QT_SOURCE]) == 0 && strcmp(target, now[QT_TARGET]) == 0))
        return QT_OK;
    return QT_FAIL(err, QT_ERR_USAGE,
                   "%s: its run has -s %s -t %s; keep that to resume, or choose another --save-dir", r->start,
                   source, target);
}

static qt_status open_model(run *r, qt_error *err) {
    const qt_train_job *job = &r->job;
    QT_TRY(qt_train_open_start(job, r->start, job->training.reporter, r->dict, err));
    QT_TRY(verify_checksums(r->dict, err));
    QT_TRY(qt_history_adopt(r->dict, err));
    r->step.has_source = !is_same_run(r);
    if (r->step.has_source)
        QT_TRY(qt_model_fingerprint(r->dict, NULL, &r->step.source, err));
    if (!is_same_run(r))
        QT_TRY(qt_torch_check_no_other_weights(r->dict, err));
    QT_TRY(r->resumes ? open_earlier_run(r, err) : qt_origin_of_model(job, r->dict, &r->origin, err));
    if (!is_same_run(r))
        QT_TRY(qt_fit_recurrent(&r->dict, r->stages, job, err));
    else if (qt_reads_series(r->dict))
        QT_TRY(qt_series_layout_check(&job->task, r->dict, err));
    QT_TRY(qt_architecture_apply_flags(r->dict, job->preset, job->settings, err));
    QT_TRY(bind_and_open_task(r, err));
    if (job->finetune_from)
        QT_TRY(qt_origin_of_data(&r->task, job->training.train_subset, &r->origin, err));
    if (job->finetune_from && r->resumes)
        QT_TRY(qt_check_origin_data(r->dict, r->earlier_settings, r->origin, err));
    if (is_same_run(r)) {
        QT_TRY(check_same_languages(r, err));
        QT_TRY(qt_check_resumed_pipeline(
            r->dict, (r->task.part_count ? r->task.parts : &r->task)->codec.pipeline, err));
    }
    return qt_task_describe(&r->task, r->dict, err);
}

static qt_status fit_head(run *r, qt_error *err) {
    const qt_train_options *options = &r->job.training;
    QT_TRY(qt_task_fit_head(&r->task, &r->model, options->train_subset, r->job.head, options->seed,
                            &r->fitted, err));
    if (!r->fitted.tensors.count)
        return QT_OK;
    r->dict = &r->fitted;
    qt_model_release(&r->model);
    return qt_model_bind(&r->model, r->dict, r->job.backend, err);
}

static void notice_unused_head_flags(const run *r) {
    const qt_reporter *reporter = r->job.training.reporter;
    const char *task = r->task.kind->name;
    if (r->job.head.new_classes && !qt_head_has_classes(r->task.kind->head))
        qt_report(reporter, QT_LEVEL_NOTICE, "--new-classes has no effect on the task %s", task);
    if (r->job.head.full_squad_head && r->task.kind->head != QT_HEAD_SPAN)
        qt_report(reporter, QT_LEVEL_NOTICE, "--full-squad-head has no effect on the task %s", task);
}

static qt_status record_step(run *r, qt_error *err) {
    r->step.requested = r->job.step;
    r->step.earlier_flags = json_object_get(r->earlier_settings, "flags");
    r->step.goes_on = is_same_run(r);
    return r->job.step ? qt_record_run(r->dict, &r->step, &r->trainer, err) : QT_OK;
}

static qt_status settle_options(run *r, qt_error *err) {
    const qt_train_job *job = &r->job;
    qt_train_options *options = &r->job.training;
    bool block_size_given = options->noise.block_size > 0;
    options->noise_places = json_object_get(r->earlier_settings, "noise");
    if (job->recipe) {
        QT_TRY(qt_assign_roles(r->dict, err));
        QT_TRY(qt_plan_make(&r->plan, job->recipe, r->dict, options->reporter, err));
    }
    // A run that has had a recipe keeps its rates, and one without settings may have had it.
    if (job->recipe && !options->noise_places && (r->earlier_settings || !is_same_run(r)))
        qt_noise_turn_on(&options->noise, &r->plan);
    if (r->resumes && qt_train_keeps_settings(job))
        QT_TRY(qt_resume_options(r->dict, job->resets, options, err));
    if (block_size_given && options->noise.pq <= 0 && !job->recipe)
        qt_report(options->reporter, QT_LEVEL_NOTICE,
                  "--quant-noise-pq-block-size has no effect without --quant-noise-pq");
    return QT_OK;
}

static qt_status record_settings(run *r, qt_error *err) {
    const qt_train_job *job = &r->job;
    r->trainer.settings = r->settings = json_object();
    QT_TRY(qt_json_set(r->settings, "flags", job->flags ? json_incref((json_t *)job->flags) : json_object(),
                       err));
    json_t *origin = json_object_get(r->earlier_settings, "origin");
    if (origin || job->finetune_from)
        QT_TRY(qt_json_set(r->settings, "origin", origin ? json_incref(origin) : qt_origin_json(r->origin),
                           err));
    if (!job->recipe && !job->training.noise_places)
        return QT_OK;
    json_auto_t *places = NULL;
    QT_TRY(qt_noise_places(&r->model, &places, err));
    return qt_json_set(r->settings, "noise", json_incref(places), err);
}

static qt_status introduce(const run *r, qt_error *err) {
    const qt_train_options *options = &r->trainer.options;
    const qt_position *at = &r->trainer.position;
    qt_backend *backend = r->job.backend;
    QT_AUTO(qt_buffer) place = {0};
    if (options->comm)
        qt_buffer_format(&place, "%d ranks, each on ", options->comm->size);
    if (qt_cuda_name(backend))
        qt_buffer_format(&place, "cuda, %s", qt_cuda_name(backend));
    else
        qt_buffer_format(&place, "cpu, %s kernels, %d thread%s", backend->kernels->name, backend->threads,
                         backend->threads == 1 ? "" : "s");
    qt_report(options->reporter, QT_LEVEL_INFO,
              "%" PRId64 " parameters; %" PRId64 " %stokens in %" PRId64 " updates an epoch; %s",
              qt_state_dict_parameters(r->dict), r->data.train.plan.tokens[QT_TARGET],
              r->task.convention->reads_corpora || r->model.has_encoder ? "target " : "",
              qt_updates_per_epoch(&r->data, options), qt_buffer_text(&place));
    if (r->resumes)
        qt_report(options->reporter, QT_LEVEL_INFO, "resuming %s after update %" PRId64 ", in epoch %" PRId64,
                  r->start, at->update, at->epoch);
    if (options->schedule.kind == QT_SCHEDULE_INVERSE_SQRT)
        qt_report(options->reporter, QT_LEVEL_INFO, "the rate peaks at %g after --warmup-updates %" PRId64,
                  options->schedule.lr, qt_schedule_warmup(&options->schedule));
    if (!options->max_epoch && !options->max_update && options->validation.patience <= 0 &&
        options->stop_time_hours <= 0)
        qt_report(options->reporter, QT_LEVEL_INFO,
                  "no --max-epoch, --max-update or --patience is set; Ctrl-C saves and stops");
    return qt_noise_announce(&r->model, &options->noise, options->reporter, err);
}

static qt_status prepare(run *r, qt_saver *saver, qt_error *err) {
    qt_train_job *job = &r->job;
    // Locked before it is read. A new folder is made only once the run is known to start.
    bool saves = !job->saving.no_save && qt_comm_rank(job->training.comm) == 0;
    if (saves && qt_path_is_folder(job->saving.folder))
        QT_TRY(qt_save_folder_lock(job->saving.folder, &r->lock, err));
    QT_TRY(qt_train_start_point(job, &r->arena, &r->start, &r->resumes, err));
    QT_TRY(qt_check_save_folder(job, r->start, r->resumes, err));
    QT_TRY(r->start ? open_model(r, err) : make_model(r, err));
    notice_unused_head_flags(r);
    if (r->task.convention->pretrained && !is_same_run(r))
        QT_TRY(fit_head(r, err));
    QT_TRY(settle_options(r, err));
    QT_TRY(qt_training_data_load(&r->data, &r->task, &r->model, &job->training, err));
    if (is_same_run(r) && !job->resets.lr_scheduler)
        QT_TRY(qt_resume_warmup(r->dict, qt_length_of_run(&r->data, &job->training), &job->training.schedule,
                                err));
    QT_TRY(qt_trainer_start(&r->trainer, &r->model, &r->data, &job->training, job->recipe ? &r->plan : NULL,
                            err));
    if (r->resumes)
        QT_TRY(qt_trainer_resume(&r->trainer, r->dict, job->resets, err));
    if (saves)
        QT_TRY(qt_copy_untrained_data(r->dict, &r->model.weights, err));
    QT_TRY(record_step(r, err));
    QT_TRY(record_settings(r, err));
    job->saving.no_save = !saves;
    if (saves && !r->lock.path) {
        QT_TRY(qt_save_folder_lock(job->saving.folder, &r->lock, err));
        QT_TRY(qt_check_save_folder(job, r->start, r->resumes, err)); // another run may have come and gone
    }
    QT_TRY(qt_save_folder_open(&job->saving, saver, err));
    return introduce(r, err);
}

qt_status qt_train(const qt_train_job *job, qt_error *err) {
    QT_AUTO(run) r = {.job = *job};
    if (job->recipe && !job->recipe->rules.count && !job->recipe->budget)
        r.job.recipe = NULL; // it says nothing of the noise
    r.dict = &r.original;
    qt_saver saver;
    QT_TRY(prepare(&r, &saver, err));
    qt_train_event done;
    qt_status status = qt_train_loop(&r.trainer, &saver, &done, err);
    if (status != QT_OK && status != QT_ERR_INTERRUPTED)
        return status;
    if (job->training.on_event)
        QT_TRY(job->training.on_event(job->training.user, &done, err));
    if (status == QT_ERR_INTERRUPTED && !job->saving.no_save && !job->saving.no_last && done.update)
        return QT_FAIL(err, QT_ERR_INTERRUPTED,
                       "interrupted; update %" PRId64 " is saved in %s, and the same command resumes it%s",
                       done.update, job->saving.folder,
                       job->restore_file || qt_resets_anything(job->resets)
                           ? " once --restore-file and --reset-* are left out"
                           : "");
    return status;
}
