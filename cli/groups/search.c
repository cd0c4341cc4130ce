#include "cli/groups/search.h"

#include "text/detokenize.h"

#include <strings.h>

#define FIELD(member) CLI_FIELD(qt_search_options, member)

static const cli_option search_options[] = {
    {"beam", FIELD(beam), "N", "hypotheses to keep; 1 is greedy", .aliases = "num-beams",
     CLI_RANGE(1, QT_MAX_BEAM)},
    {"max-new-tokens", FIELD(max_len_b), "N", "the most tokens to generate", CLI_RANGE(0, INT32_MAX)},
    {"max-len-a", FIELD(max_len_a), "A", "or at most A x the input's length + B tokens",
     CLI_RANGE(0, INT32_MAX)},
    {"max-len-b", FIELD(max_len_b), "B", "see --max-len-a", CLI_RANGE(0, INT32_MAX)},
    {"min-len", FIELD(min_len), "N", "the fewest tokens to generate", .aliases = "min-new-tokens",
     CLI_RANGE(0, INT32_MAX)},
    {"lenpen", FIELD(lenpen), "X", "divide scores by length^X; more favours longer outputs",
     CLI_RANGE(-QT_MAX_LENPEN, QT_MAX_LENPEN)},
    {"unkpen", FIELD(unkpen), "X", "subtract X from the log-probability of <unk>",
     CLI_RANGE(-QT_MAX_UNKPEN, QT_MAX_UNKPEN)},
    {"no-repeat-ngram-size", FIELD(no_repeat_ngram_size), "N", "never repeat a run of N tokens",
     CLI_RANGE(0, INT32_MAX)},
    {"repetition-penalty", FIELD(repetition_penalty), "X",
     "above 1, make the tokens that have occurred less likely",
     CLI_RANGE(1.0 / QT_MAX_REPETITION_PENALTY, QT_MAX_REPETITION_PENALTY)},
    {"temperature", FIELD(temperature), "X", "divide the logits by X",
     CLI_RANGE(QT_LEAST_TEMPERATURE, 1 / QT_LEAST_TEMPERATURE)},
};
const cli_option_group cli_search_group = CLI_GROUP("Search", search_options);

static const cli_option sampling_options[] = {
    {"sampling", FIELD(sampling), NULL, "draw each token at random, by --seed and the line's number"},
    {"sampling-topk", FIELD(sampling_topk), "K", "sample from the K likeliest tokens", .aliases = "top-k",
     CLI_RANGE(0, INT32_MAX)},
    {"sampling-topp", FIELD(sampling_topp), "P", "sample from the fewest tokens that hold probability P",
     .aliases = "top-p", CLI_RANGE(0, 1)},
};
const cli_option_group cli_sampling_group = CLI_GROUP("Sampling", sampling_options);

static qt_status parse_detokenizer(cli_options *options, const char *value, void *field, qt_error *err) {
    (void)options;
    bool *moses = field;
    *moses = strcasecmp(value, "moses") == 0;
    if (*moses || strcasecmp(value, "none") == 0)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_USAGE, "'%s' is not a detokenizer; choose moses or none", value);
}

static const cli_option detokenizer_options[] = {
    {"remove-bpe", CLI_FIELD(qt_detokenizer, remove_bpe), "SCHEME",
     "join subwords: by the marker '@@ ', another marker, sentencepiece or wordpiece",
     .aliases = "post-process", .bare_value = "@@ "},
    {"detokenize", CLI_CUSTOM(qt_detokenizer, moses, parse_detokenizer), "moses|none",
     "undo the Moses tokenizer, by the rules of the target language"},
};
const cli_option_group cli_detokenizer_group = CLI_GROUP("Text", detokenizer_options);

qt_status cli_finish_search_options(const cli_context *context, qt_search_options *search, qt_error *err) {
    const cli_options *options = &context->options;
    search->seed = context->common.seed;
    search->sampling |= search->sampling_topk || search->sampling_topp > 0;
    if (search->sampling && search->beam > 1 && cli_was_given(options, "beam"))
        return QT_FAIL(err, QT_ERR_USAGE, "sampling draws one output, so it has no beam; leave out --beam");
    if (cli_was_given(options, "max-new-tokens") &&
        (cli_was_given(options, "max-len-a") || cli_was_given(options, "max-len-b")))
        return QT_FAIL(err, QT_ERR_USAGE,
                       "--max-new-tokens sets the same limit as --max-len-a and --max-len-b; keep one kind");
    return QT_OK;
}

qt_search_flags cli_given_search_flags(const cli_context *context) {
    const cli_options *options = &context->options;
    return (qt_search_flags){.beam = cli_was_given(options, "beam"),
                             .limit = cli_was_given(options, "max-new-tokens") ||
                                      cli_was_given(options, "max-len-a") ||
                                      cli_was_given(options, "max-len-b"),
                             .min_len = cli_was_given(options, "min-len"),
                             .lenpen = cli_was_given(options, "lenpen"),
                             .no_repeats = cli_was_given(options, "no-repeat-ngram-size"),
                             .temperature = cli_was_given(options, "temperature"),
                             .topk = cli_was_given(options, "sampling-topk"),
                             .topp = cli_was_given(options, "sampling-topp")};
}
