// BLEU on a split of parallel text: each source is translated, and compared with its target.
#include "model/codec.h"
#include "model/decoding/generation_config.h"
#include "tasks/evaluate.h"
#include "tasks/parallel/corpus.h"
#include "text/accents.h"
#include "text/dictionary.h"

enum { SAMPLES_SHOWN = 3 };

// The sources of the samples that the split's plan has kept, numbered by their place in the corpus.
static qt_status list_sources(const qt_split *split, qt_ids *ids, qt_search_input *inputs, qt_error *err) {
    const qt_example_side *sources = &split->examples.sides[QT_SOURCE];
    QT_TRY(qt_ids_reserve(ids, (size_t)split->plan.tokens[QT_SOURCE], err));
    for (int64_t i = 0; i < split->samples; i++) {
        uint32_t sample = split->plan.samples[i];
        qt_range range = qt_example_range(sources, sample);
        inputs[i] = (qt_search_input){ids->items + ids->count, (int32_t)range.length, sample};
        qt_unpack_ids(&sources->ids, range, ids);
    }
    return QT_OK;
}

static void write_hypothesis(const qt_codec *codec, qt_id_run ids, const qt_bleu_options *options,
                             const qt_bleu *bleu, qt_buffer *text) {
    if (codec->kind != &qt_dictionary_codec) {
        qt_codec_decode(codec, ids, 0, options->detokenizer, text);
        return;
    }
    // Spelled as fairseq does while it validates, so that no tokenizer makes three words of it.
    const char *unknown = bleu->tokenizer == QT_BLEU_TOKENIZE_NONE ? NULL : "UNKNOWNTOKENINHYP";
    qt_dictionary_spell(&codec->target, ids.ids, ids.count, unknown, text);
    qt_detokenizer detokenizer = qt_pipeline_detokenizer(codec->pipeline, options->detokenizer);
    qt_detokenize(&detokenizer, text);
}

static qt_status score_sample(const qt_split *split, int64_t sample, const qt_search_output *output,
                              const qt_bleu_options *options, const qt_reporter *reporter, qt_bleu *bleu,
                              qt_error *err) {
    const qt_codec *codec = &split->task->codec;
    QT_AUTO(qt_buffer) hypothesis = {0};
    QT_AUTO(qt_buffer) reference = {0};
    write_hypothesis(codec, (qt_id_run){output->ids, (size_t)output->length}, options, bleu, &hypothesis);
    QT_TRY(qt_corpus_reference(split, sample, &reference, err));
    qt_restore_reference(codec->pipeline, split->examples.reference_form, options->detokenizer, &reference);
    qt_set_accents(&hypothesis, QT_COMPOSED);
    qt_set_accents(&reference, QT_COMPOSED);
    QT_TRY(qt_buffer_check(&hypothesis, err));
    QT_TRY(qt_buffer_check(&reference, err));
    if (options->print_samples && sample < SAMPLES_SHOWN) {
        qt_report(reporter, QT_LEVEL_INFO, "example hypothesis: %s", qt_buffer_text(&hypothesis));
        qt_report(reporter, QT_LEVEL_INFO, "example reference:  %s", qt_buffer_text(&reference));
    }
    return qt_bleu_add(bleu, qt_text_in(&hypothesis), qt_text_in(&reference), err);
}

// Text that is detokenized needs a tokenizer to be scored.
static qt_bleu_tokenizer choose_tokenizer(const qt_bleu_options *options, const qt_codec *codec) {
    if (options->tokenizer != QT_BLEU_TOKENIZE_AUTO)
        return options->tokenizer;
    const qt_pipeline *pipeline = codec->pipeline;
    bool raw = !codec->kind->splits_words ||
               (pipeline && (pipeline->moses || pipeline->subwords == QT_SUBWORDS_SENTENCEPIECE));
    return raw ? QT_BLEU_TOKENIZE_13A : QT_BLEU_TOKENIZE_NONE;
}

// As `generate` would search, but without sampling, and not cut off at transformers' usual 20 tokens.
static qt_status follow_model(qt_searcher *searcher, const qt_task *task, const qt_bleu_options *options,
                              qt_arena *arena, qt_error *err) {
    qt_generation_request request = {options->search, options->given, task->model_task.settings,
                                     .reporter = searcher->reporter};
    request.given.sampling = true; // and it is off
    qt_generation_config config;
    QT_TRY(qt_generation_config_read(&config, &request, searcher->model, &task->codec, arena, err));
    searcher->options = config.search;
    searcher->special = config.special;
    if (config.has_default_limit)
        searcher->options.max_len_b = options->search.max_len_b;
    return QT_OK;
}

qt_status qt_evaluate_bleu(const qt_model *model, qt_tape *tape, const qt_split *split,
                           const qt_bleu_options *options, const qt_reporter *reporter, double *bleu,
                           qt_error *err) {
    if (!qt_model_has_metric(model, QT_METRIC_BLEU))
        return QT_FAIL(err, QT_ERR_USAGE, "BLEU scores translations, and a language model makes none");
    QT_AUTO(qt_arena) scratch = {0};
    QT_AUTO(qt_ids) sources = {0};
    int64_t count = split->samples;
    qt_search_input *inputs = NULL;
    qt_search_output *outputs = NULL;
    QT_TRY(QT_NEW(&scratch, inputs, count, err));
    QT_TRY(QT_NEW(&scratch, outputs, count, err));
    QT_TRY(list_sources(split, &sources, inputs, err));
    qt_searcher searcher = {.model = model,
                            .tape = tape,
                            .options = options->search,
                            .special = qt_model_special_ids(model, &split->task->codec),
                            .reporter = reporter,
                            .progress = {"translating", 0, count}};
    if (qt_model_is_pretrained(model))
        QT_TRY(follow_model(&searcher, split->task, options, &scratch, err));
    QT_TRY(qt_search(&searcher, inputs, (size_t)count, &scratch, outputs, err));
    qt_bleu counts = {.tokenizer = choose_tokenizer(options, &split->task->codec)};
    for (int64_t i = 0; i < count; i++)
        QT_TRY(score_sample(split, split->plan.samples[i], &outputs[i], options, reporter, &counts, err));
    *bleu = qt_bleu_score(&counts);
    return QT_OK;
}
