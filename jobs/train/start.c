#include "jobs/train/start.h"

#include "base/path.h"
#include "convert/experts.h"
#include "convert/gguf/import/import.h"

#include <string.h>

#define FAIRSEQS_LAST "checkpoint_last.pt"

qt_status qt_train_start_point(const qt_train_job *job, qt_arena *arena, const char **path, bool *resumes,
                               qt_error *err) {
    if (job->finetune_from && (job->restore_file || qt_resets_anything(job->resets)))
        return QT_FAIL(err, QT_ERR_USAGE,
                       "--finetune-from-model takes the weights alone, so it goes with neither "
                       "--restore-file nor --reset-*; leave those out");
    const char *last = qt_path_join(arena, job->saving.folder, QT_LAST_CHECKPOINT);
    if (!last)
        return QT_FAIL_MEMORY(err);
    // fairseq's default value names the save folder's own.
    bool restores = job->restore_file && (qt_path_exists(job->restore_file) ||
                                          (strcmp(job->restore_file, FAIRSEQS_LAST) != 0 &&
                                           strcmp(job->restore_file, QT_LAST_CHECKPOINT) != 0));
    *resumes = restores || qt_path_exists(last);
    *path = restores ? job->restore_file : *resumes ? last : job->finetune_from;
    return QT_OK;
}

qt_status qt_train_open_start(const qt_train_job *job, const char *path, const qt_reporter *reporter,
                              qt_state_dict *dict, qt_error *err) {
    qt_open_options opening = qt_task_opening(&job->task, reporter);
    opening.for_output = true;
    if (path != job->finetune_from && path != job->restore_file)
        opening.select = NULL; // a repeated command resumes from qtool's own file
    QT_TRY(qt_open_checkpoint(dict, path, &opening, err));
    QT_TRY(qt_gguf_restore(dict, NULL, err));
    return qt_split_experts(dict, reporter, err);
}

qt_status qt_find_earlier_run(const qt_train_job *job, qt_earlier_run *run, qt_error *err) {
    bool resumes = false;
    QT_TRY(qt_train_start_point(job, &run->arena, &run->path, &resumes, err));
    if (!resumes || !qt_train_keeps_settings(job))
        return QT_OK;
    QT_AUTO(qt_state_dict) dict = {0};
    json_auto_t *settings = NULL;
    QT_TRY(qt_train_open_start(job, run->path, NULL, &dict, err));
    QT_TRY(qt_recorded_settings(&dict, &settings, err));
    run->flags = json_incref(json_object_get(settings, "flags"));
    return qt_recorded_position(&dict, &run->position, err);
}

void qt_earlier_run_release(qt_earlier_run *run) {
    json_decref(run->flags);
    qt_arena_release(&run->arena);
    *run = (qt_earlier_run){0};
}

qt_status qt_fail_other_run(const char *path, const char *how, qt_error *err) {
    return QT_FAIL(err, QT_ERR_USAGE,
                   "%s: is of another run, which %s; choose another --save-dir, or leave out "
                   "--finetune-from-model to go on with that run",
                   path, how);
}

static bool is_last_or_best(const char *name) {
    return strcmp(name, QT_LAST_CHECKPOINT) == 0 || strcmp(name, QT_BEST_CHECKPOINT) == 0;
}

static qt_status lies_in_save_folder(const qt_train_job *job, const char *path, bool *lies, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    const char *folder = path ? qt_path_folder(&scratch, path) : "";
    *lies = folder && qt_paths_are_one_file(folder, job->saving.folder);
    return folder ? QT_OK : QT_FAIL_MEMORY(err);
}

// fairseq would resume it. A job that starts from a file beside it has taken that run over.
static qt_status check_fairseqs_run(const qt_train_job *job, const char *start, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    const char *path = qt_path_join(&scratch, job->saving.folder, FAIRSEQS_LAST);
    if (!path)
        return QT_FAIL_MEMORY(err);
    bool taken_over = false;
    QT_TRY(lies_in_save_folder(job, start, &taken_over, err));
    if (taken_over || (start && start == job->restore_file) || !qt_path_exists(path))
        return QT_OK;
    return QT_FAIL(
        err, QT_ERR_USAGE,
        "%s: is a run of fairseq's, which qtool cannot resume; go on from its weights by naming it "
        "with --finetune-from-model, or choose another --save-dir",
        path);
}

qt_status qt_check_save_folder(const qt_train_job *job, const char *start, bool resumes, qt_error *err) {
    const char *folder = job->saving.folder;
    if (job->overwrite || !qt_path_is_folder(folder))
        return QT_OK;
    QT_TRY(check_fairseqs_run(job, start, err));
    if (job->saving.no_save)
        return QT_OK;
    bool was_cut_short = false;
    QT_TRY(qt_first_save_was_cut_short(folder, &was_cut_short, err));
    if (was_cut_short) {
        qt_report(job->training.reporter, QT_LEVEL_NOTICE,
                  "%s: the run before was cut short in its first save, so this one replaces what that left",
                  folder);
        return QT_OK;
    }
    // Any other file may lie beside a run without belonging to it.
    bool is_ours = false;
    if (resumes && (is_last_or_best(qt_path_name(start)) || qt_is_kept_checkpoint(qt_path_name(start))))
        QT_TRY(lies_in_save_folder(job, start, &is_ours, err));
    if (is_ours)
        return QT_OK;
    QT_AUTO(qt_arena) scratch = {0};
    qt_names names;
    QT_TRY(qt_list_folder(&scratch, folder, &names, err));
    qt_kept_counts keep = job->saving.keep;
    for (size_t i = names.count; i-- > 0;) // the last checkpoint comes last in the list
        if (is_last_or_best(names.items[i]) ||
            ((keep.epochs || keep.updates || keep.best) && qt_is_kept_checkpoint(names.items[i])))
            return QT_FAIL(
                err, QT_ERR_IO,
                "%s%s%s: already exists, and this run does not resume the one that wrote it; choose "
                "another --save-dir%s, or pass --force",
                folder, qt_ends_with(folder, "/") ? "" : "/", names.items[i],
                resumes ? ", leave out --restore-file to go on from there" : "");
    return QT_OK;
}
