#include "convert/formats.h"

#include "base/buffer.h"
#include "base/path.h"
#include "ckpt/container.h"
#include "ckpt/foreign_codes.h"
#include "convert/adapter/adapter.h"
#include "convert/distributed/distributed.h"
#include "convert/experts.h"
#include "convert/fairseq/fairseq.h"
#include "convert/folder/files.h"
#include "convert/folder/folder.h"
#include "convert/gguf/gguf.h"
#include "convert/gguf/imatrix.h"
#include "convert/gguf/import/import.h"
#include "convert/hub.h"
#include "convert/numpy/numpy.h"
#include "convert/onnx/onnx.h"
#include "convert/packed/rows.h"
#include "convert/safetensors.h"
#include "convert/standardisation.h"
#include "convert/torch/torch.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

static qt_status read_qtool(qt_state_dict *dict, const qt_mapped_file *file, const qt_open_options *options,
                            qt_error *err) {
    (void)options;
    return qt_checkpoint_parse(dict, file, err);
}

// A model folder with another tool's codes. It opens as `hf`, whose reader then finds the packing.
#define PACKED_FOLDER                                                                               \
    .usual_ending = "", .read_folder = qt_folder_read, .holds_encodings = true, .has_shards = true, \
    .writes_several_files = true

#define ONNX_FILE                                                                         \
    .usual_ending = ".onnx", .target = &qt_onnx_target, .take_graph = qt_onnx_take_graph, \
    .holds_encodings = true, .loses_history = true

// Tried in this order: GGUF could pass for safetensors, and npz for torch. The first is the default for
// output.
static const qt_format FORMATS[] = {
    {.name = "qtool",
     .usual_ending = ".bin",
     .input_endings = {".bin"},
     .detect = qt_checkpoint_detect,
     .read = read_qtool,
     .write = qt_checkpoint_write,
     .is_native = true,
     .holds_encodings = true,
     .holds_torch_extras = true,
     .repacks = true},
    {.name = "gguf",
     .endings = {".gguf"},
     .usual_ending = ".gguf",
     .input_endings = {".gguf"},
     .detect = qt_gguf_detect,
     .read = qt_gguf_read,
     .write = qt_gguf_write,
     .measure = qt_gguf_measure,
     .stays_f32 = qt_gguf_stays_f32,
     .holds_encodings = true,
     .loses_history = true,
     .holds_ggml_blocks = true},
    {.name = "imatrix", .detect = qt_old_imatrix_detect, .read = qt_old_imatrix_read},
    {.name = "npy",
     .endings = {".npy"},
     .input_endings = {".npy"},
     .detect = qt_npy_detect,
     .read = qt_npy_read},
    {.name = "npz",
     .endings = {".npz"},
     .usual_ending = ".npz",
     .input_endings = {".npz"},
     .detect = qt_npz_detect,
     .read = qt_npz_read,
     .write = qt_npz_write,
     .loses_history = true},
    {.name = "peft", .claims = qt_adapter_claims, .read_folder = qt_adapter_read},
    {.name = "distcp", .claims = qt_distcp_claims, .read_folder = qt_distcp_read, .holds_torch_extras = true},
    {.name = "zero", .claims = qt_zero_claims, .read_folder = qt_zero_read},
    {.name = "hf",
     .usual_ending = "",
     .claims = qt_folder_claims,
     .read_folder = qt_folder_read,
     .write = qt_folder_write,
     .check = qt_folder_refuse_adapter_tensors,
     .repacks = true,
     .has_shards = true,
     .writes_several_files = true},
    {.name = "compressed-tensors",
     PACKED_FOLDER,
     .packing = &qt_compressed_tensors_packing,
     .target = &qt_compressed_tensors_target,
     .write = qt_compressed_tensors_write,
     .measure = qt_compressed_tensors_measure},
    {.name = "gptq",
     PACKED_FOLDER,
     .packing = &qt_gptq_packing,
     .target = &qt_gptq_target,
     .write = qt_gptq_write,
     .measure = qt_gptq_measure},
    {.name = "awq",
     PACKED_FOLDER,
     .packing = &qt_awq_packing,
     .target = &qt_awq_target,
     .write = qt_awq_write,
     .measure = qt_awq_measure},
    {.name = "mlx",
     PACKED_FOLDER,
     .packing = &qt_mlx_packing,
     .target = &qt_mlx_target,
     .write = qt_mlx_write,
     .measure = qt_mlx_measure},
    {.name = "auto-round", PACKED_FOLDER, .packing = &qt_auto_round_packing},
    {.name = "bitsandbytes", PACKED_FOLDER, .packing = &qt_bitsandbytes_packing},
    {.name = "fp8", PACKED_FOLDER, .packing = &qt_fp8_packing},
    {.name = "mxfp4", PACKED_FOLDER, .packing = &qt_mxfp4_packing},
    {.name = "safetensors",
     .endings = {".safetensors", ".safetensor", ".sft"},
     .usual_ending = ".safetensors",
     .input_endings = {".safetensors"},
     .detect = qt_container_detect,
     .read = qt_safetensors_read,
     .write = qt_safetensors_write,
     .repacks = true},
    {.name = "torch",
     .endings = {".pt", ".pth", ".ckpt", ".pth.tar", ".pt.tar", "pytorch_model.bin", "pytorch_model.fp16.bin",
                 "adapter_model.bin"},
     .usual_ending = ".pt",
     .input_endings = {".pt", ".pth", ".ckpt", ".pth.tar", ".distcp"},
     .detect = qt_torch_detect,
     .read = qt_torch_read,
     .write = qt_torch_write,
     .holds_torch_extras = true,
     .repacks = true},
    {.name = "onnx",
     ONNX_FILE,
     .endings = {".onnx"},
     .input_endings = {".onnx"},
     .detect = qt_onnx_detect,
     .read = qt_onnx_read,
     .write = qt_onnx_write,
     .measure = qt_onnx_measure},
    {.name = "onnx-standard",
     ONNX_FILE,
     .stored_as = "onnx",
     .write = qt_onnx_write_standard,
     .measure = qt_onnx_measure_standard},
    {.name = "fairseq",
     .stored_as = "torch",
     .usual_ending = ".pt",
     .write = qt_fairseq_write,
     .save_with_pipeline = qt_fairseq_save_with_pipeline,
     .holds_torch_extras = true,
     .writes_several_files = true},
    {.name = "fairseq-pq",
     .stored_as = "torch",
     .usual_ending = ".pt",
     .write = qt_fairseq_write_pq,
     .save_with_pipeline = qt_fairseq_save_with_pipeline,
     .holds_encodings = true,
     .holds_torch_extras = true,
     .writes_several_files = true},
};

const qt_format *qt_format_at(size_t index) {
    return index < QT_COUNT(FORMATS) ? &FORMATS[index] : NULL;
}

const qt_format *qt_format_named(const char *name) {
    for (size_t i = 0; name && i < QT_COUNT(FORMATS); i++)
        if (strcmp(name, FORMATS[i].name) == 0)
            return &FORMATS[i];
    return NULL;
}

const qt_format *qt_format_of(const qt_state_dict *dict) {
    return qt_format_named(dict->format);
}

const qt_format *qt_detect_format(const qt_mapped_file *file) {
    for (size_t i = 0; i < QT_COUNT(FORMATS); i++)
        if (FORMATS[i].detect && FORMATS[i].detect(file))
            return &FORMATS[i];
    return NULL;
}

// Endings that promise a format which qtool does not write: those of models, and others.
static const char *const FOREIGN_MODEL_ENDINGS[] = {
    ".ort",       ".tflite",   ".litertlm",    ".h5",     ".hdf5", ".keras", ".pb",
    ".msgpack",   ".mlmodel",  ".mlpackage",   ".engine", ".plan", ".trt",   ".pte",
    ".pt2",       ".ptl",      ".torchscript", ".jit",    ".ot",   ".nemo",  ".ggml",
    ".llamafile", ".pdparams", ".caffemodel",  ".distcp"};
static const char *const FOREIGN_ENDINGS[] = {".joblib", ".mat", ".json", ".xml",  ".yaml",
                                              ".yml",    ".csv", ".txt",  ".html", ".gz",
                                              ".tgz",    ".bz2", ".xz",   ".zst",  ".7z"};

// These are true of some formats and not of qtool's own, so --to has to say which is meant.
static const char *const VAGUE_ENDINGS[] = {".pkl", ".pickle", ".tar", ".zip"};

#define IS_JSON "is JSON, such as a configuration or a server's error message; name the file with the weights"

// Things that are often mistaken for a checkpoint, by how they begin after a byte order mark and blank space.
static const struct {
    const char *opening, *explanation;
} LOOKALIKES[] = {
    {"version https://git-lfs", "is a Git LFS pointer, not the checkpoint itself; run `git lfs pull`"},
    {"<!doctype", "is a web page, not a checkpoint; download it again from the file's direct link"},
    {"<html", "is a web page, not a checkpoint; download it again from the file's direct link"},
    {"<?xml", "is a web page or a server's error message, not a checkpoint; download it again"},
    {"{\"", IS_JSON},
    {"{\n", IS_JSON},
    {"{\r", IS_JSON},
    {"\x1f\x8b", "is gzipped; unpack it first"},
    {"BZh", "is compressed with bzip2; unpack it first"},
    {"\3757zXZ", "is compressed with xz; unpack it first"},
    {"\x28\xb5\x2f\xfd", "is compressed with zstd; unpack it first"},
    {"\x89HDF", "is HDF5, which qtool does not read; save the weights as safetensors or npz"},
    {"\x80\x02\x8a\x0a\x6c\xfc", "is the start of a torch file, and truncated; copy or download it again"},
};

static qt_status refuse_unknown(const qt_mapped_file *file, const char *path, qt_error *err) {
    if (file->size == 0)
        return QT_FAIL(err, QT_ERR_INPUT, "%s: is empty; copy or download it again", path);
    size_t start = file->size >= 3 && memcmp(file->data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    while (start < file->size && isspace(file->data[start]))
        start++;
    for (size_t i = 0; i < QT_COUNT(LOOKALIKES); i++) {
        size_t length = strlen(LOOKALIKES[i].opening);
        if (length <= file->size - start &&
            strncasecmp((const char *)file->data + start, LOOKALIKES[i].opening, length) == 0)
            return QT_FAIL(err, QT_ERR_INPUT, "%s: %s", path, LOOKALIKES[i].explanation);
    }
    QT_AUTO(qt_buffer) names = {0};
    for (size_t i = 0; i < QT_COUNT(FORMATS); i++)
        if (FORMATS[i].detect)
            qt_buffer_format(&names, "%s%s", i ? ", " : "", FORMATS[i].name);
    return QT_FAIL(
        err, QT_ERR_INPUT,
        "%s: is not a checkpoint, or its start is damaged or truncated; qtool reads these formats: %s", path,
        qt_buffer_text(&names));
}

qt_status qt_confirm_tie(const qt_tensor *a, const qt_tensor *b, const qt_open_options *options,
                         bool *is_tied, qt_error *err) {
    *is_tied = a->dtype == b->dtype && qt_shapes_equal(&a->shape, &b->shape);
    return options && options->headers_only ? QT_OK : qt_tensors_equal(a, b, is_tied, err);
}

// Where there is one state dict, the whole file, which "." names, is the default too.
static bool accepts_default(const char *select) {
    const char *last = strrchr(select, ',');
    return strcmp(last ? last + 1 : select, QT_SELECT_DEFAULT) == 0 || (last && strcmp(last, ",.") == 0);
}

qt_status qt_open_checkpoint(qt_state_dict *dict, const char *path, const qt_open_options *options,
                             qt_error *err) {
    static const qt_open_options DEFAULTS = {0};
    options = options ? options : &DEFAULTS;
    qt_model_place place = {0};
    QT_TRY(qt_locate_model(&dict->arena, path, &place, err));
    path = place.path;
    if (options->base && qt_path_exists(path) && !qt_adapter_claims(path))
        return QT_FAIL(err, QT_ERR_USAGE,
                       "%s: is no folder with an adapter_config.json; name that, or leave out --base", path);
    for (size_t i = 0; i < QT_COUNT(FORMATS); i++) {
        if (FORMATS[i].claims && FORMATS[i].claims(path)) {
            dict->format = FORMATS[i].name;
            return FORMATS[i].read_folder(dict, path, options, err);
        }
    }
    const qt_mapped_file *file = NULL;
    QT_TRY(qt_refuse_dangling_link(path, err));
    QT_TRY(qt_state_dict_map_file(dict, path, &file, err));
    const qt_format *format = qt_detect_format(file);
    if (!format)
        return refuse_unknown(file, path, err);
    dict->format = format->name;
    QT_TRY_AT(format->read(dict, file, options, err), err, "%s", path);
    if (options->for_output && !format->holds_encodings) // GGUF's reader knows its own parts
        QT_TRY(qt_refuse_lone_shard(path, err));
    if (options->select && dict->choices.count == 0 && !accepts_default(options->select))
        return QT_FAIL(
            err, QT_ERR_USAGE,
            "%s: holds only one state dict; leave out --select, or give --select '%s," QT_SELECT_DEFAULT "'",
            path, options->select);
    return QT_OK;
}

qt_status qt_open_to_run(qt_state_dict *dict, const char *path, const qt_open_options *options,
                         qt_error *err) {
    QT_TRY(qt_open_checkpoint(dict, path, options, err));
    QT_TRY(qt_gguf_recognise(dict, err));
    return qt_split_experts(dict, NULL, err);
}

// Of a list that may end early, with NULL.
static const char *find_ending(const char *path, const char *const *endings, size_t count) {
    for (size_t i = 0; i < count && endings[i]; i++)
        if (qt_path_has_ending(path, endings[i]))
            return endings[i];
    return NULL;
}

size_t qt_input_ending_length(const char *name) {
    for (size_t i = 0; i < QT_COUNT(FORMATS); i++) {
        const char *ending = find_ending(name, FORMATS[i].input_endings, QT_COUNT(FORMATS[i].input_endings));
        if (ending && strlen(name) > strlen(ending))
            return strlen(ending);
    }
    return 0;
}

bool qt_has_foreign_model_ending(const char *path) {
    return find_ending(path, FOREIGN_MODEL_ENDINGS, QT_COUNT(FOREIGN_MODEL_ENDINGS)) != NULL;
}

bool qt_looks_like_checkpoint(const char *path) {
    QT_AUTO(qt_state_dict) dict = {0};
    qt_error ignored;
    if (qt_ends_with(path, ".bin")) { // with an index beside it, it is one of fairseq's data files
        const char *index = qt_arena_format(&dict.arena, "%.*sidx", (int)strlen(path) - 3, path);
        return !index || !qt_path_exists(index);
    }
    if (qt_gguf_is_later_part(path))
        return false;
    return qt_input_ending_length(qt_path_name(path)) ||
           qt_open_checkpoint(&dict, path, &(qt_open_options){.headers_only = true}, &ignored) == QT_OK;
}

static const qt_format *format_for_name(const char *path, const char **ending) {
    for (const qt_format *format = FORMATS; format < FORMATS + QT_COUNT(FORMATS); format++) {
        *ending = find_ending(path, format->endings, QT_COUNT(format->endings));
        if (*ending)
            return format;
    }
    return NULL;
}

static qt_status find_format(const char *to, const qt_format **format, qt_error *err) {
    *format = qt_format_named(to);
    if (*format && (*format)->write)
        return QT_OK;
    QT_AUTO(qt_buffer) names = {0};
    for (size_t i = 0; i < QT_COUNT(FORMATS); i++)
        if (FORMATS[i].write)
            qt_buffer_format(&names, "%s%s", i ? ", " : "", FORMATS[i].name);
    if (*format)
        return QT_FAIL(err, QT_ERR_USAGE, "--to: qtool reads %s, but does not write it; choose one of %s", to,
                       qt_buffer_text(&names));
    return QT_FAIL(err, QT_ERR_USAGE, "--to: unknown format '%s' for output; choose one of %s", to,
                   qt_buffer_text(&names));
}

qt_status qt_choose_format(const char *path, const char *to, const qt_format **format, qt_error *err) {
    const char *ending = NULL;
    const qt_format *promised = format_for_name(path, &ending);
    *format = promised ? promised : &FORMATS[0];
    if (to)
        QT_TRY(find_format(to, format, err));
    if ((*format)->read_folder) // a folder may have any name
        return QT_OK;
    if (promised ? !promised->write
                 : qt_has_foreign_model_ending(path) ||
                       find_ending(path, FOREIGN_ENDINGS, QT_COUNT(FOREIGN_ENDINGS)))
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "%s: qtool cannot write this format; end the name in .bin, .safetensors, .pt, .npz, "
                       ".gguf or .onnx",
                       path);
    if (!promised && !to && find_ending(path, VAGUE_ENDINGS, QT_COUNT(VAGUE_ENDINGS)))
        return QT_FAIL(err, QT_ERR_USAGE,
                       "%s: its ending names no one format; give --to, or choose another name", path);
    const char *written = (*format)->stored_as ? (*format)->stored_as : (*format)->name;
    if (promised && *ending == '.' && strcmp(promised->name, written) != 0)
        return QT_FAIL(err, QT_ERR_USAGE,
                       "%s: its ending promises %s, but --to says %s; change one of the two", path,
                       promised->name, to);
    return QT_OK;
}

static size_t count_encoded(const qt_state_dict *dict) {
    size_t count = 0;
    for (size_t i = 0; i < dict->tensors.count; i++)
        count += !qt_is_dense(&dict->tensors.items[i]->encoding);
    return count;
}

qt_status qt_save_checkpoint(const qt_state_dict *dict, const char *path, const char *to,
                             const qt_write_options *options, qt_error *err) {
    const qt_format *format = NULL;
    QT_TRY(qt_choose_format(path, to, &format, err));
    if (!format->repacks)
        QT_TRY(qt_refuse_foreign_codes(dict, "exported in this format", err));
    QT_AUTO(qt_state_dict) folded = {0};
    if (!format->is_native && qt_needs_folding(dict)) {
        QT_TRY(qt_state_dict_derive(&folded, dict, err));
        folded.path = dict->path;
        QT_TRY(qt_fold_standardisation(&folded, err));
        dict = &folded;
    }
    if (!format->holds_torch_extras)
        QT_TRY(qt_torch_check_no_other_weights(dict, err));
    QT_TRY(format->write(dict, path, options, err));
    size_t decoded = format->holds_encodings ? 0 : count_encoded(dict);
    if (decoded)
        qt_report(options->reporter, QT_LEVEL_NOTICE,
                  "%s: %s cannot hold encodings, so %zu quantized %s written decoded, at full size", path,
                  format->name, decoded, decoded == 1 ? "tensor was" : "tensors were");
    return QT_OK;
}
