// A checkpoint of fairseq's holds no vocabulary: dict.LANG.txt, or dict.txt for a language model, lies beside
// it.
#include "base/path.h"
#include "convert/fairseq/parts.h"
#include "text/attached_vocabularies.h"

#include <inttypes.h>

enum { SOURCE, TARGET, SIDES };

static int first_side(const qt_state_dict *dict) {
    return qt_fairseq_model_is(dict->architecture, "transformer_lm") ? TARGET : SOURCE;
}

// A language comes from the file, so it must not lead out of the folder.
static const char *language_of(const qt_state_dict *dict, int side) {
    const char *language =
        qt_json_get_string(dict->architecture, side == SOURCE ? "source_lang" : "target_lang");
    return language && !strchr(language, '/') ? language : NULL;
}

static bool names_its_files(const qt_state_dict *dict) {
    return first_side(dict) == TARGET || (language_of(dict, SOURCE) && language_of(dict, TARGET));
}

static qt_status find_paths(qt_fairseq_dictionaries *files, const qt_state_dict *dict, const char *folder,
                            qt_error *err) {
    for (int side = first_side(dict); side < SIDES; side++) {
        const char *language = names_its_files(dict) ? language_of(dict, side)
                               : side == SOURCE      ? "source"
                                                     : "target";
        const char *name =
            first_side(dict) == TARGET ? "dict.txt" : qt_arena_format(&files->arena, "dict.%s.txt", language);
        files->paths[side] = folder && name ? qt_path_join(&files->arena, folder, name) : NULL;
        if (!files->paths[side])
            return QT_FAIL_MEMORY(err);
    }
    return QT_OK;
}

static qt_status read_fitting(qt_fairseq_dictionaries *files, const qt_state_dict *dict, qt_error *err) {
    for (int side = first_side(dict); side < SIDES; side++) {
        qt_vocabulary *vocabulary = &files->vocabularies[side];
        QT_TRY(qt_vocabulary_read(vocabulary, files->paths[side], err));
        const qt_tensor *table =
            qt_state_dict_find(dict, side == SOURCE ? QT_FAIRSEQ_ENCODER_TOKENS : QT_FAIRSEQ_DECODER_TOKENS);
        if (table && table->shape.dims[0] != qt_vocabulary_size(vocabulary))
            return QT_FAIL(err, QT_ERR_INPUT,
                           "%s has %" PRId64
                           " rows, but %s has %d symbols; give the model's own dictionaries with --dict-dir",
                           table->name, table->shape.dims[0], files->paths[side],
                           qt_vocabulary_size(vocabulary));
    }
    return QT_OK;
}

qt_status qt_fairseq_attach_dictionaries(qt_state_dict *dict, const qt_open_options *options, qt_error *err) {
    const char *given = options->dictionary_folder;
    if (qt_state_dict_attachment(dict, QT_TARGET_VOCABULARY) ||
        (!given && (!dict->path || !qt_state_dict_find(dict, QT_FAIRSEQ_DECODER_TOKENS))))
        return QT_OK;
    if (!names_its_files(dict)) {
        qt_report(options->reporter, given ? QT_LEVEL_NOTICE : QT_LEVEL_DETAIL,
                  "%s: records no languages, so no dictionaries were attached to it", dict->path);
        return QT_OK;
    }
    QT_AUTO(qt_fairseq_dictionaries) files = {0};
    QT_TRY(find_paths(&files, dict, given ? given : qt_path_folder(&files.arena, dict->path), err));
    qt_status status = read_fitting(&files, dict, err);
    if (status == QT_OK)
        return qt_vocabularies_attach(dict, &files.vocabularies[SOURCE], &files.vocabularies[TARGET], err);
    if (given || status == QT_ERR_MEMORY)
        return status;
    qt_report(options->reporter, QT_LEVEL_DETAIL, "%s: no dictionaries were attached: %s", dict->path,
              err->message);
    return QT_OK;
}

static bool is_written_already(const char *path, const qt_vocabulary *vocabulary) {
    QT_AUTO(qt_vocabulary) found = {0};
    qt_error ignored;
    return qt_vocabulary_read(&found, path, &ignored) == QT_OK &&
           qt_vocabulary_first_difference(&found, vocabulary) < 0;
}

qt_status qt_fairseq_plan_dictionaries(qt_fairseq_dictionaries *files, const qt_state_dict *dict,
                                       const char *path, const qt_write_options *options, qt_error *err) {
    qt_vocabulary *vocabularies = files->vocabularies;
    QT_TRY(qt_vocabularies_read(dict, first_side(dict) == SOURCE ? &vocabularies[SOURCE] : NULL,
                                &vocabularies[TARGET], err));
    if (!qt_vocabulary_size(&vocabularies[TARGET])) {
        qt_report(options->reporter, QT_LEVEL_NOTICE,
                  "%s: the model has no vocabulary, so no dictionaries go beside it; --dict-dir gives it one",
                  path);
        return QT_OK;
    }
    QT_TRY(find_paths(files, dict, qt_path_folder(&files->arena, path), err));
    if (files->paths[SOURCE] && files->paths[TARGET] &&
        strcmp(files->paths[SOURCE], files->paths[TARGET]) == 0)
        files->paths[SOURCE] = NULL;
    for (int side = SOURCE; side < SIDES; side++) {
        if (files->paths[side] && is_written_already(files->paths[side], &vocabularies[side]))
            files->paths[side] = NULL;
        if (files->paths[side])
            QT_TRY(qt_check_writable(files->paths[side], options->overwrite, err));
    }
    return QT_OK;
}

void qt_fairseq_dictionaries_release(qt_fairseq_dictionaries *files) {
    qt_vocabulary_release(&files->vocabularies[SOURCE]);
    qt_vocabulary_release(&files->vocabularies[TARGET]);
    qt_arena_release(&files->arena);
    *files = (qt_fairseq_dictionaries){0};
}
