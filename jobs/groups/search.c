// The options of the jobs that generate text.
#include "jobs/groups/groups.h"

#include "text/pipeline/detokenize.h"

#include <strings.h>

#define FIELD(member) QT_FIELD_IN(QT_PART_SEARCH, qt_search_options, member)

static const qt_option search_options[] = {
    {"beam", FIELD(beam), "N", "hypotheses to keep; 1 is greedy", .aliases = "num-beams",
     QT_RANGE(1, QT_MAX_BEAM)},
    {"max-new-tokens", FIELD(max_len_b), "N", "the most tokens to generate", QT_RANGE(0, INT32_MAX)},
    {"max-len-a", FIELD(max_len_a), "A", "or at most A x the input's length + B tokens",
     QT_RANGE(0, INT32_MAX)},
    {"max-len-b", FIELD(max_len_b), "B", "see --max-len-a", QT_RANGE(0, INT32_MAX)},
    {"min-len", FIELD(min_len), "N", "the fewest tokens to generate", .aliases = "min-new-tokens",
     QT_RANGE(0, INT32_MAX)},
    {"lenpen", FIELD(lenpen), "X", "divide scores by length^X; more favours longer outputs",
     QT_RANGE(-QT_MAX_LENPEN, QT_MAX_LENPEN)},
    {"unkpen", FIELD(unkpen), "X", "subtract X from the log-probability of <unk>",
     QT_RANGE(-QT_MAX_UNKPEN, QT_MAX_UNKPEN)},
    {"no-repeat-ngram-size", FIELD(no_repeat_ngram_size), "N", "never repeat a run of N tokens",
     QT_RANGE(0, INT32_MAX)},
    {"repetition-penalty", FIELD(repetition_penalty), "X",
     "above 1, make the tokens that have occurred less likely",
     QT_RANGE(1.0 / QT_MAX_REPETITION_PENALTY, QT_MAX_REPETITION_PENALTY), .json_from_zero = true},
    {"temperature", FIELD(temperature), "X", "divide the logits by X",
     QT_RANGE(QT_LEAST_TEMPERATURE, 1 / QT_LEAST_TEMPERATURE)},
};
const qt_option_group qt_search_group = QT_GROUP("Search", search_options);

static const qt_option sampling_options[] = {
    {"sampling", FIELD(sampling), NULL, "draw each token at random, by --seed and the line's number"},
    {"sampling-topk", FIELD(sampling_topk), "K", "sample from the K likeliest tokens", .aliases = "top-k",
     QT_RANGE(0, INT32_MAX)},
    {"sampling-topp", FIELD(sampling_topp), "P", "sample from the fewest tokens that hold probability P",
     .aliases = "top-p", QT_RANGE(0, 1)},
};
const qt_option_group qt_sampling_group = QT_GROUP("Sampling", sampling_options);

static qt_status parse_detokenizer(qt_options *options, const char *value, void *field, qt_error *err) {
    (void)options;
    bool *moses = field;
    *moses = strcasecmp(value, "moses") == 0;
    if (*moses || strcasecmp(value, "none") == 0)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_USAGE, "'%s' is not a detokenizer; choose moses or none", value);
}

static const qt_option detokenizer_options[] = {
    {"remove-bpe", QT_FIELD_IN(QT_PART_DETOKENIZER, qt_detokenizer, remove_bpe), "SCHEME",
     "join subwords: by the marker '@@ ', another marker, sentencepiece or wordpiece",
     .aliases = "post-process", .bare_value = "@@ "},
    {"detokenize", QT_CUSTOM_IN(QT_PART_DETOKENIZER, qt_detokenizer, moses, parse_detokenizer), "moses|none",
     "undo the Moses tokenizer, by the rules of the target language", .json_true = "moses"},
};
const qt_option_group qt_detokenizer_group = QT_GROUP("Text", detokenizer_options);

qt_search_flags qt_given_search_flags(const qt_options *options) {
    return (qt_search_flags){.beam = qt_was_given(options, "beam"),
                             .limit = qt_was_given(options, "max-new-tokens") ||
                                      qt_was_given(options, "max-len-a") ||
                                      qt_was_given(options, "max-len-b"),
                             .min_len = qt_was_given(options, "min-len"),
                             .lenpen = qt_was_given(options, "lenpen"),
                             .no_repeats = qt_was_given(options, "no-repeat-ngram-size"),
                             .temperature = qt_was_given(options, "temperature")};
}

qt_status qt_settle_search(const qt_request *request, qt_search_options *search, qt_error *err) {
    const qt_options *options = &request->options;
    search->seed = request->common.seed;
    search->sampling |= search->sampling_topk || search->sampling_topp > 0;
    if (search->sampling && search->beam > 1 && qt_was_given(options, "beam"))
        return QT_FAIL_OPTIONS(options, err,
                               "sampling draws one output, so it has no beam; leave out --beam");
    if (qt_was_given(options, "max-new-tokens") &&
        (qt_was_given(options, "max-len-a") || qt_was_given(options, "max-len-b")))
        return QT_FAIL_OPTIONS(
            options, err,
            "--max-new-tokens sets the same limit as --max-len-a and --max-len-b; keep one kind");
    return QT_OK;
}
