#include "api/inspect.h"

#include "base/numbers.h"
#include "convert/formats.h"

#include <math.h>
#include <pcre2.h>

enum { CHUNK = 1024 };

typedef struct name_filter {
    pcre2_code *code; // NULL lets every name through
    pcre2_match_data *match;
} name_filter;

static void name_filter_release(name_filter *filter) {
    pcre2_match_data_free(filter->match);
    pcre2_code_free(filter->code);
}

static qt_status refuse_pattern(int code, qt_error *err) {
    PCRE2_UCHAR reason[256];
    pcre2_get_error_message(code, reason, sizeof reason);
    return QT_FAIL(err, QT_ERR_USAGE, "--match: %s; give a PCRE2 pattern, such as 'fc[12]'",
                   (const char *)reason);
}

static qt_status compile_filter(name_filter *filter, const char *pattern, qt_error *err) {
    int code = 0;
    PCRE2_SIZE offset = 0;
    filter->code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF, &code, &offset, NULL);
    if (!filter->code)
        return refuse_pattern(code, err);
    filter->match = pcre2_match_data_create(1, NULL);
    return filter->match ? QT_OK : QT_FAIL_MEMORY(err);
}

static qt_status list_tensors(qt_inspection *inspection, const name_filter *filter, qt_error *err) {
    qt_state_dict *dict = &inspection->dict;
    for (size_t i = 0; i < dict->tensors.count; i++) {
        const qt_tensor *tensor = dict->tensors.items[i];
        int found = filter->code ? pcre2_match(filter->code, (PCRE2_SPTR)tensor->name, PCRE2_ZERO_TERMINATED,
                                               0, 0, filter->match, NULL)
                                 : 0;
        if (found >= 0)
            QT_TRY(QT_PUSH(&dict->arena, &inspection->listed, ((qt_listed_tensor){.tensor = tensor}), err));
        else if (found != PCRE2_ERROR_NOMATCH)
            return refuse_pattern(found, err);
        inspection->has_checksums |= tensor->parts[0].has_crc;
    }
    return QT_OK;
}

static qt_status measure(const qt_tensor *tensor, qt_value_stats *stats, qt_error *err) {
    QT_AUTO(qt_bytes) bytes = {0};
    QT_TRY(qt_tensor_open_values(tensor, &bytes, err));
    *stats = (qt_value_stats){.min = NAN, .max = NAN};
    int64_t total = qt_tensor_elements(tensor) * (qt_dtype_is_complex(tensor->dtype) ? 2 : 1);
    // Sums are taken around the first value, so that a large mean does not drown the deviation.
    double origin = NAN;
    double sum = 0;
    double squares = 0;
    for (int64_t start = 0; start < total; start += CHUNK) {
        size_t count = (size_t)qt_min(CHUNK, total - start);
        double values[CHUNK];
        qt_dtype_to_f64(tensor->dtype, bytes.data, (size_t)start, count, values);
        for (size_t i = 0; i < count; i++) {
            double value = values[i];
            if (!isfinite(value)) {
                *(isnan(value) ? &stats->nans : &stats->infinities) += 1;
                continue;
            }
            if (isnan(origin))
                origin = stats->min = stats->max = value;
            stats->min = value < stats->min ? value : stats->min;
            stats->max = value > stats->max ? value : stats->max;
            sum += value - origin;
            squares += (value - origin) * (value - origin);
        }
    }
    double finite = (double)(total - stats->nans - stats->infinities);
    stats->mean = finite > 0 ? origin + sum / finite : NAN;
    stats->deviation = finite > 0 ? sqrt(fmax(squares - sum * sum / finite, 0) / finite) : NAN;
    return QT_OK;
}

static qt_status verify(const qt_state_dict *dict, const qt_reporter *reporter, qt_error *err) {
    QT_AUTO(qt_bytes) bytes = {0};
    for (size_t i = 0; i < dict->tensors.count; i++) {
        QT_TRY(qt_check_stop(reporter, err));
        if (!dict->tensors.items[i]->tied_to)
            QT_TRY(qt_tensor_open_values(dict->tensors.items[i], &bytes, err));
        qt_report_progress(reporter, "verifying", (int64_t)i + 1, (int64_t)dict->tensors.count, "tensors");
    }
    for (size_t i = 0; i < dict->attachments.count; i++)
        QT_TRY(qt_attachment_open(dict->attachments.items[i], &bytes, err));
    return QT_OK;
}

qt_status qt_inspect(const char *path, const qt_inspect_options *options, qt_inspection *inspection,
                     qt_error *err) {
    QT_AUTO(name_filter) filter = {0};
    if (options->match)
        QT_TRY(compile_filter(&filter, options->match, err));
    qt_state_dict *dict = &inspection->dict;
    QT_TRY(qt_open_checkpoint(dict, path, &(qt_open_options){.reporter = options->reporter}, err));
    inspection->parameters = qt_state_dict_parameters(dict);
    inspection->bits_per_weight =
        inspection->parameters ? 8.0 * (double)dict->file_bytes / (double)inspection->parameters : NAN;
    QT_TRY(list_tensors(inspection, &filter, err));
    size_t count = inspection->listed.count;
    if (options->match && count == 0)
        qt_report(options->reporter, QT_LEVEL_NOTICE, "%s: no tensor's name matches '%s'", path,
                  options->match);
    if (options->verify)
        QT_TRY(verify(dict, options->reporter, err));
    for (size_t i = 0; options->stats && i < count; i++) {
        QT_TRY(qt_check_stop(options->reporter, err));
        QT_TRY(measure(inspection->listed.items[i].tensor, &inspection->listed.items[i].stats, err));
        qt_report_progress(options->reporter, "measuring", (int64_t)i + 1, (int64_t)count, "tensors");
    }
    return QT_OK;
}

void qt_inspection_release(qt_inspection *inspection) {
    qt_state_dict_release(&inspection->dict);
    *inspection = (qt_inspection){0};
}
