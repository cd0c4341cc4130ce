#include "api/generate.h"

#include "base/text_decoder.h"
#include "convert/formats.h"
#include "train/task_vocabularies.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

// Lines are answered a chunk at a time: enough of them that sorting by length pays.
enum { CHUNK_LINES = 1024, CHUNK_TOKENS = 1 << 18 };
// More unknown words than one in this many suggest that the input was not prepared like the training text.
enum { WORDS_PER_UNKNOWN = 4 };

typedef struct generator {
    const qt_generate_options *options;
    const char *input_name;
    qt_searcher searcher;
    const qt_vocabulary *input_words, *output_words;
    qt_detokenizer detokenizer;
    int64_t lines, words, unknown_words;
    bool warned;
} generator;

// Until it is answered, the text of a line is a language model's prompt.
typedef struct chunk {
    QT_VECTOR(qt_generated) lines;
    QT_VECTOR(qt_search_input) inputs; // of the lines that need a search, numbered by line
    int64_t tokens;
    qt_arena arena;
} chunk;

static void chunk_release(chunk *c) {
    qt_arena_release(&c->arena);
    *c = (chunk){0};
}

static qt_status keep_text(chunk *c, const qt_buffer *text, qt_text *kept, qt_error *err) {
    QT_TRY(qt_buffer_check(text, err));
    *kept = (qt_text){qt_arena_copy(&c->arena, qt_buffer_text(text), text->size), text->size};
    return kept->data ? QT_OK : QT_FAIL_MEMORY(err);
}

// Its words as they were typed, unknown ones too, on one line.
static qt_status keep_prompt(chunk *c, qt_text line, qt_text *kept, qt_error *err) {
    QT_AUTO(qt_buffer) text = {0};
    for (qt_text word; qt_next_word(&line, &word);) {
        qt_buffer_append_text(&text, text.size ? " " : "");
        qt_buffer_append(&text, word.data, word.size);
    }
    return keep_text(c, &text, kept, err);
}

static qt_status add_input(chunk *c, const int32_t *ids, size_t length, int64_t line, qt_error *err) {
    qt_search_input input = {.length = (int32_t)length, .number = (uint64_t)line};
    input.ids = (const void *)qt_arena_copy(&c->arena, ids, length * sizeof *ids);
    c->tokens += input.length;
    return input.ids ? QT_PUSH(&c->arena, &c->inputs, input, err) : QT_FAIL_MEMORY(err);
}

static qt_status add_line(generator *g, chunk *c, qt_text line, qt_error *err) {
    bool translates = g->searcher.model->has_encoder;
    QT_AUTO(qt_ids) ids = {0};
    QT_TRY(qt_vocabulary_encode(g->input_words, line, &ids, &g->unknown_words, err));
    int64_t words = (int64_t)ids.count - 1;
    int64_t most_words = qt_search_longest_input(&g->searcher) - translates;
    g->words += words;
    qt_generated answer = {.line = ++g->lines, .text = {"", 0}, .score = NAN, .too_long = words > most_words};
    if (answer.too_long) {
        qt_report(g->options->reporter, QT_LEVEL_NOTICE,
                  "%s: line %" PRId64 ": has %" PRId64 " words, but the model takes %" PRId64
                  ", so its output is empty; split the line",
                  g->input_name, answer.line, words, most_words);
    } else if (!translates) {
        QT_TRY(keep_prompt(c, line, &answer.text, err));
        QT_TRY(add_input(c, ids.items, (size_t)words, answer.line, err));
    } else if (words) {
        QT_TRY(add_input(c, ids.items, ids.count, answer.line, err));
    }
    return QT_PUSH(&c->arena, &c->lines, answer, err);
}

static qt_status fill_answer(const generator *g, chunk *c, const qt_search_output *output,
                             qt_generated *answer, qt_error *err) {
    QT_AUTO(qt_buffer) words = {0};
    qt_vocabulary_decode(g->output_words, output->ids, (size_t)output->length, NULL, &words);
    QT_TRY(qt_buffer_check(&words, err));
    QT_AUTO(qt_buffer) text = {0};
    qt_buffer_append_text(&text, answer->text.data);
    qt_buffer_append_text(&text, text.size && words.size ? " " : "");
    qt_buffer_append_text(&text, qt_buffer_text(&words));
    qt_detokenize(&g->detokenizer, &text);
    answer->tokens = output->length;
    answer->score = output->score / M_LN2;
    return keep_text(c, &text, &answer->text, err);
}

static void warn_of_unknown_words(generator *g) {
    if (g->warned || g->unknown_words * WORDS_PER_UNKNOWN <= g->words)
        return;
    g->warned = true;
    qt_report(g->options->reporter, QT_LEVEL_WARNING,
              "%s: %" PRId64 " of %" PRId64 " words are unknown to the model; tokenize the input like its "
              "training text, with the same letter case and BPE",
              g->input_name, g->unknown_words, g->words);
}

static qt_status answer_chunk(generator *g, chunk *c, qt_error *err) {
    if (!c->lines.count)
        return QT_OK;
    warn_of_unknown_words(g);
    // Someone who types a line at a time needs no progress bar.
    if (c->inputs.count > QT_DEFAULT_SEARCH_BATCH)
        g->searcher.progress.task = "generating";
    qt_search_output *outputs = NULL;
    QT_TRY(QT_NEW(&c->arena, outputs, c->inputs.count, err));
    QT_TRY(qt_search(&g->searcher, c->inputs.items, c->inputs.count, &c->arena, outputs, err));
    g->searcher.progress.done = g->lines;
    for (size_t i = 0; i < c->inputs.count; i++) {
        int64_t index = (int64_t)c->inputs.items[i].number - c->lines.items[0].line;
        QT_TRY(fill_answer(g, c, &outputs[i], &c->lines.items[index], err));
    }
    return g->options->answer(g->options->user, c->lines.items, c->lines.count, err);
}

// Waits for one line, and takes as many more as have arrived.
static qt_status read_chunk(generator *g, qt_line_reader *reader, chunk *c, bool *ended, qt_error *err) {
    do {
        qt_text line;
        QT_TRY(qt_line_reader_next(reader, &line, err));
        *ended = !line.data;
        if (*ended)
            return QT_OK;
        QT_TRY(add_line(g, c, line, err));
    } while (c->lines.count < CHUNK_LINES && c->tokens < CHUNK_TOKENS && qt_line_reader_ready(reader));
    return QT_OK;
}

static qt_status answer_lines(generator *g, qt_line_reader *reader, qt_error *err) {
    for (bool ended = false; !ended;) {
        QT_AUTO(chunk) c = {0};
        qt_error read_error;
        qt_status reading = read_chunk(g, reader, &c, &ended, &read_error);
        // Ctrl-C makes the input end, which must not pass for success.
        QT_TRY(qt_check_stop(g->options->reporter, err));
        // The lines before a bad one still get their answers.
        QT_TRY(answer_chunk(g, &c, err));
        if (reading != QT_OK) {
            *err = read_error;
            return reading;
        }
    }
    if (g->searcher.progress.task)
        qt_report_progress(g->options->reporter, g->searcher.progress.task, g->lines, g->lines, "lines");
    return QT_OK;
}

static qt_status answer_prompt(generator *g, qt_text prompt, qt_error *err) {
    if (qt_valid_text_prefix(prompt.data, prompt.size) < prompt.size)
        return QT_FAIL(err, QT_ERR_INPUT, "--prompt: is not UTF-8; set the terminal's encoding to UTF-8");
    QT_AUTO(chunk) c = {0};
    QT_TRY(add_line(g, &c, prompt, err));
    return answer_chunk(g, &c, err);
}

static qt_status open_input(const qt_generate_options *options, qt_line_reader *reader, qt_error *err) {
    if (options->prompt)
        return QT_OK;
    if (options->input)
        return qt_line_reader_open(reader, options->input, err);
    return qt_line_reader_attach(reader, STDIN_FILENO, "standard input", err);
}

static qt_detokenizer choose_detokenizer(const qt_generate_options *options, const qt_state_dict *dict) {
    qt_detokenizer chosen = options->detokenizer;
    if (!chosen.language)
        chosen.language = options->task.dataset.target_language;
    if (!chosen.language)
        chosen.language = json_string_value(json_object_get(dict->architecture, "target_lang"));
    return chosen;
}

qt_status qt_generate(const qt_generate_options *options, qt_error *err) {
    QT_TRY(qt_search_options_check(&options->search, err));
    QT_AUTO(qt_line_reader) reader = {0};
    QT_TRY(open_input(options, &reader, err));
    QT_AUTO(qt_backend) backend = {0};
    QT_TRY(qt_backend_open(&backend, options->threads, err));
    QT_AUTO(qt_state_dict) dict = {0};
    qt_open_options opening = qt_task_opening(&options->task, options->reporter);
    QT_TRY(qt_open_checkpoint(&dict, options->checkpoint, &opening, err));
    QT_AUTO(qt_model) model = {0};
    QT_TRY(qt_model_bind(&model, &dict, &backend, err));
    QT_AUTO(qt_vocabularies) vocabularies = {0};
    QT_TRY(qt_task_vocabularies(&options->task, &model, &vocabularies, err));
    QT_TRY(qt_weights_load_for_inference(&model.weights, err));
    QT_AUTO(qt_tape) tape = {.backend = &backend};
    generator g = {
        .options = options,
        .input_name = options->prompt ? "--prompt" : reader.name,
        .searcher = {.model = &model,
                     .tape = &tape,
                     .options = options->search,
                     .special = QT_FAIRSEQ_SPECIAL_IDS,
                     .reporter = options->reporter},
        .input_words = model.has_encoder ? &vocabularies.source : &vocabularies.target,
        .output_words = &vocabularies.target,
        .detokenizer = choose_detokenizer(options, &dict),
    };
    return options->prompt ? answer_prompt(&g, qt_text_of(options->prompt), err)
                           : answer_lines(&g, &reader, err);
}
