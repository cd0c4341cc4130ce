#include "api/convert.h"

#include "convert/formats.h"

#include <sys/stat.h>

static qt_status cast_floats(qt_state_dict *dict, qt_dtype dtype, const qt_format *format,
                             const qt_reporter *reporter, qt_error *err) {
    size_t encoded = 0;
    for (size_t i = 0; i < dict->tensors.count; i++) {
        qt_tensor *tensor = dict->tensors.items[i];
        if (tensor->tied_to || !qt_dtype_is_float(tensor->dtype))
            continue;
        bool is_encoded = tensor->encoding.kind != QT_ENCODING_DENSE;
        encoded += is_encoded;
        if (!is_encoded || !format->holds_encodings)
            QT_TRY(qt_tensor_cast(dict, tensor, dtype, err));
    }
    if (encoded)
        qt_report(reporter, QT_LEVEL_NOTICE, "quantized tensors (%zu) %s", encoded,
                  format->holds_encodings ? "stay as they are; --dtype changes the dense ones"
                                          : "are decoded, as this format cannot hold encodings");
    return QT_OK;
}

qt_status qt_convert(const qt_convert_options *options, qt_convert_result *result, qt_error *err) {
    const qt_format *format = NULL;
    QT_TRY(qt_choose_format(options->output, options->to, &format, err));
    qt_dtype dtype = QT_F32;
    if (options->dtype && (!qt_dtype_parse(options->dtype, &dtype) || !qt_dtype_is_wide_float(dtype)))
        return QT_FAIL(err, QT_ERR_USAGE, "--dtype: cannot convert to '%s'; choose f32, f16 or bf16",
                       options->dtype);
    QT_AUTO(qt_state_dict) dict = {0};
    QT_TRY(qt_open_checkpoint(&dict, options->input, &(qt_open_options){.reporter = options->reporter}, err));
    if (options->dtype)
        QT_TRY(cast_floats(&dict, dtype, format, options->reporter, err));
    qt_write_options writing = {.overwrite = options->overwrite, .reporter = options->reporter};
    QT_TRY(qt_save_checkpoint(&dict, options->output, format->name, &writing, err));
    struct stat written;
    *result = (qt_convert_result){.input_format = dict.format,
                                  .output_format = format->name,
                                  .input_bytes = dict.file_bytes,
                                  .output_bytes =
                                      stat(options->output, &written) == 0 ? (uint64_t)written.st_size : 0,
                                  .tensors = dict.tensors.count};
    return QT_OK;
}
