#include "api/quantize.h"

#include "base/path.h"
#include "convert/formats.h"
#include "regexes/families.h"
#include "text/pipeline/attached_pipeline.h"

#include <math.h>
#include <sys/stat.h>

static qt_status choose_paths(const qt_quantize_options *options, qt_quantize_result *result, qt_error *err) {
    const qt_recipe *recipe = options->recipe;
    result->input = options->input ? options->input : recipe->input;
    result->output = options->output ? options->output : recipe->output;
    if (!result->input)
        return QT_FAIL(err, QT_ERR_USAGE,
                       "no checkpoint to quantize; name one, or put 'input:' in the recipe");
    if (!result->output && !options->dry_run)
        return QT_FAIL(err, QT_ERR_USAGE, "nowhere to write; give -o OUT, or put 'output:' in the recipe");
    if (result->output && qt_paths_are_one_file(result->input, result->output))
        return QT_FAIL(
            err, QT_ERR_USAGE,
            "%s: the output is the input, and quantizing cannot be undone; give another name with -o",
            result->output);
    if (!recipe->rules.count && recipe->rest == QT_PRECISION_KEEP)
        return QT_FAIL(err, QT_ERR_INPUT, "%s: the recipe changes nothing; add 'rules:' or 'rest: f16'",
                       recipe->name);
    return options->dry_run ? QT_OK : qt_check_writable(result->output, options->overwrite, err);
}

static qt_status check_format(const qt_format *format, const char *path, const qt_state_dict *dict,
                              const qt_plan *plan, qt_error *err) {
    for (size_t i = 0; i < plan->count && !format->holds_encodings; i++)
        if (plan->entries[i].encoding.kind != QT_ENCODING_DENSE)
            return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                           "%s: %s: the %s format cannot hold the %s encoding; name the output model.bin or "
                           "give --to qtool (qtool convert decodes it for other tools)",
                           path, dict->tensors.items[i]->name, format->name,
                           qt_encoding_name(plan->entries[i].encoding.kind));
    return QT_OK;
}

// Finds the size of the output, or why its format cannot take it, without reading a tensor.
static qt_status rehearse(const qt_format *format, const char *path, const qt_state_dict *in,
                          const qt_plan *plan, qt_state_dict *preview, uint64_t *file_bytes, qt_error *err) {
    QT_TRY(qt_preview_plan(in, plan, preview, err));
    return format->measure ? format->measure(preview, path, file_bytes, err)
                           : qt_checkpoint_measure(preview, file_bytes, err);
}

static void warn_of_growth(const qt_quantize_options *options, const qt_state_dict *dict,
                           const qt_plan *plan) {
    const qt_tensor *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < plan->count; i++) {
        const qt_tensor *tensor = dict->tensors.items[i];
        size_t bytes = qt_encoding_bytes(&plan->entries[i].encoding, &tensor->shape, tensor->dtype);
        if (plan->entries[i].stage && !tensor->tied_to &&
            bytes > qt_shape_bytes(&tensor->shape, tensor->dtype))
            first = count++ ? first : tensor;
    }
    if (first)
        qt_report(
            options->reporter, QT_LEVEL_NOTICE,
            "%s is larger encoded than dense (%zu such in all); use fewer centroids or scales, or leave "
            "it out of the rule",
            first->name, count);
}

static qt_status encode_and_save(const qt_quantize_options *options, qt_state_dict *in, const qt_plan *plan,
                                 qt_state_dict *out, double *errors, qt_quantize_result *result,
                                 qt_error *err) {
    QT_AUTO(qt_backend) backend = {0};
    QT_TRY(qt_backend_open(&backend, options->threads, err));
    qt_quantizer quantizer = {.backend = &backend, .seed = options->seed, .reporter = options->reporter};
    QT_AUTO(qt_tuning) tuning = {0};
    qt_tuner tuner = {0};
    if (options->tuning)
        QT_TRY(qt_tuning_open(&tuning, options->tuning, in, plan, &backend, &tuner, err));
    QT_TRY(qt_apply_plan(in, plan, &quantizer, &tuner, out, errors, err));
    qt_write_options writing = {.overwrite = options->overwrite, .reporter = options->reporter};
    QT_TRY(qt_save_checkpoint(out, result->output, options->to, &writing, err));
    struct stat status;
    if (stat(result->output, &status) != 0)
        return QT_FAIL_ERRNO(err, result->output, "measure");
    result->file_bytes = (uint64_t)status.st_size;
    return QT_OK;
}

static qt_status describe(const qt_state_dict *dict, const qt_plan *plan, const double *errors,
                          qt_quantize_result *result, qt_error *err) {
    QT_TRY(QT_NEW(&result->arena, result->tensors, plan->count, err));
    for (size_t i = 0; i < plan->count; i++) {
        const qt_tensor *tensor = dict->tensors.items[i];
        const qt_tensor *owner = qt_tensor_owner(tensor);
        result->tensors[i] = (qt_quantized_tensor){
            .name = qt_arena_string(&result->arena, tensor->name),
            .tied_to = tensor->tied_to ? result->tensors[qt_state_dict_index(dict, owner->name)].name : NULL,
            .shape = tensor->shape,
            .dtype = owner->dtype,
            .encoding = owner->encoding,
            .rule = plan->entries[i].rule,
            .stage = plan->entries[i].stage,
            .bytes = qt_tensor_stored_bytes(tensor),
            .error = errors ? errors[i] : NAN,
        };
        if (!result->tensors[i].name)
            return QT_FAIL_MEMORY(err);
        if (!tensor->tied_to && !qt_tensor_is_mask(tensor))
            result->parameters += qt_tensor_elements(tensor);
    }
    result->tensor_count = plan->count;
    result->stage_count = plan->stage_count;
    return QT_OK;
}

qt_status qt_quantize(const qt_quantize_options *options, qt_quantize_result *result, qt_error *err) {
    double start = qt_seconds();
    QT_TRY(choose_paths(options, result, err));
    const char *output = result->output ? result->output : "the output";
    const qt_format *format = NULL;
    QT_TRY(qt_choose_format(output, options->to, &format, err));

    QT_AUTO(qt_state_dict) in = {0};
    qt_open_options opening = {options->reporter, options->select, options->dictionary_folder};
    QT_TRY(qt_open_checkpoint(&in, result->input, &opening, err));
    result->input_bytes = in.file_bytes;
    if (!options->tuning)
        QT_TRY(qt_pipeline_store(&options->pipeline, &in, options->reporter, err));
    QT_AUTO(qt_plan) plan = {0};
    QT_TRY(qt_plan_make(&plan, options->recipe, &in, options->reporter, err));
    QT_TRY(check_format(format, output, &in, &plan, err));
    warn_of_growth(options, &in, &plan);

    QT_AUTO(qt_state_dict) out = {0};
    double *errors = NULL;
    if (options->dry_run) {
        QT_TRY(rehearse(format, output, &in, &plan, &out, &result->file_bytes, err));
    } else {
        QT_AUTO(qt_state_dict) preview = {0};
        if (format->measure)
            QT_TRY(rehearse(format, output, &in, &plan, &preview, &result->file_bytes, err));
        QT_TRY(QT_NEW(&plan.arena, errors, plan.count, err));
        QT_TRY(encode_and_save(options, &in, &plan, &out, errors, result, err));
    }
    QT_TRY(describe(&out, &plan, errors, result, err));
    result->seconds = qt_seconds() - start;
    return QT_OK;
}

void qt_quantize_result_release(qt_quantize_result *result) {
    qt_arena_release(&result->arena);
    *result = (qt_quantize_result){0};
}
