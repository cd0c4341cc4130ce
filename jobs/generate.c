#include "jobs/generate.h"

#include "base/json.h"
#include "base/text_decoder.h"
#include "convert/formats.h"
#include "jobs/generate/prompter.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

// Lines are answered a chunk at a time: enough of them that sorting by length pays.
enum { CHUNK_LINES = 1024, CHUNK_TOKENS = 1 << 18 };

typedef struct generator {
    const qt_generate_options *options;
    const char *input_name;
    qt_searcher searcher;
    qt_prompter prompter;
    int64_t lines, long_lines;
} generator;

static void generator_release(generator *g) {
    qt_prompter_release(&g->prompter);
}

// Until it is answered, the text of a line is what its answer begins with.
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

static qt_status add_input(chunk *c, const int32_t *ids, size_t length, int64_t line, qt_error *err) {
    qt_search_input input = {.length = (int32_t)length, .number = (uint64_t)line};
    input.ids = (const void *)qt_arena_copy(&c->arena, ids, length * sizeof *ids);
    c->tokens += input.length;
    return input.ids ? QT_PUSH(&c->arena, &c->inputs, input, err) : QT_FAIL_MEMORY(err);
}

static qt_status add_line(generator *g, chunk *c, qt_text line, qt_error *err) {
    QT_AUTO(qt_ids) ids = {0};
    QT_AUTO(qt_buffer) opening = {0};
    QT_TRY(qt_prompter_encode(&g->prompter, line, &ids, &opening, err));
    bool translates = g->searcher.model->has_encoder; // then the last id is </s>
    int64_t length = (int64_t)ids.count - translates;
    int64_t longest = qt_search_longest_input(&g->searcher) - translates;
    qt_generated answer = {.line = ++g->lines,
                           .text = {"", 0},
                           .free_form = g->prompter.codec.kind->free_form,
                           .score = NAN,
                           .too_long = length > longest};
    if (answer.too_long) {
        g->long_lines++;
        qt_report(g->options->reporter, QT_LEVEL_NOTICE,
                  "%s: line %" PRId64 ": has %" PRId64 " %s, but the model takes %" PRId64
                  ", so its output is empty; split the line",
                  g->input_name, answer.line, length, g->prompter.codec.kind->unit, longest);
    } else if (length > 0 || !translates) {
        QT_TRY(keep_text(c, &opening, &answer.text, err));
        QT_TRY(add_input(c, ids.items, ids.count, answer.line, err));
    }
    return QT_PUSH(&c->arena, &c->lines, answer, err);
}

static qt_status fill_answer(generator *g, chunk *c, const qt_search_input *input,
                             const qt_search_output *output, qt_error *err) {
    qt_generated *answer = &c->lines.items[(int64_t)input->number - c->lines.items[0].line];
    QT_AUTO(qt_buffer) text = {0};
    qt_buffer_append(&text, answer->text.data, answer->text.size);
    QT_TRY(qt_prompter_decode(&g->prompter, input, output, &text, err));
    answer->tokens = output->length;
    answer->score = output->score / M_LN2;
    return keep_text(c, &text, &answer->text, err);
}

static qt_status answer_chunk(generator *g, chunk *c, qt_error *err) {
    if (!c->lines.count)
        return QT_OK;
    qt_prompter_warn_of_unknown_words(&g->prompter);
    // Someone who types a line at a time needs no progress bar.
    if (c->inputs.count > QT_DEFAULT_SEARCH_BATCH)
        g->searcher.progress.task = "generating";
    qt_search_output *outputs = NULL;
    QT_TRY(QT_NEW(&c->arena, outputs, c->inputs.count, err));
    QT_TRY(qt_search(&g->searcher, c->inputs.items, c->inputs.count, &c->arena, outputs, err));
    g->searcher.progress.done = g->lines;
    for (size_t i = 0; i < c->inputs.count; i++)
        QT_TRY(fill_answer(g, c, &c->inputs.items[i], &outputs[i], err));
    return g->options->answer(g->options->user, c->lines.items, c->lines.count, err);
}

static bool has_room(const chunk *c) {
    return c->lines.count < CHUNK_LINES && c->tokens < CHUNK_TOKENS;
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
    } while (has_room(c) && qt_line_reader_ready(reader));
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
    const char *encoding = options->task.dataset.encoding;
    if (options->input)
        return qt_line_reader_open_data(reader, options->input, encoding, err);
    return qt_line_reader_attach(reader, STDIN_FILENO, "standard input", encoding, err);
}

static qt_status open_prompter(generator *g, qt_error *err) {
    const qt_model *model = g->searcher.model;
    if (model->head_kind != QT_HEAD_NEXT_TOKEN)
        return QT_FAIL(
            err, QT_ERR_USAGE,
            "%s: does not predict the next token, so it cannot generate; score it with `qtool eval`, "
            "or take a model such as GPT-2",
            g->options->checkpoint);
    QT_TRY(qt_prompter_open(&g->prompter, g->options, model, g->input_name, err));
    g->searcher.options = g->prompter.config.search;
    g->searcher.special = g->prompter.config.special;
    return QT_OK;
}

qt_status qt_generate(const qt_generate_options *options, qt_error *err) {
    QT_TRY(qt_search_options_check(&options->search, err));
    QT_AUTO(qt_line_reader) reader = {0};
    QT_TRY(open_input(options, &reader, err));
    QT_AUTO(qt_backend) backend = {0};
    QT_TRY(qt_backend_open_for(&backend, &options->compute, err));
    QT_AUTO(qt_state_dict) dict = {0};
    qt_open_options opening = qt_task_opening(&options->task, options->reporter);
    QT_TRY(qt_open_to_run(&dict, options->checkpoint, &opening, err));
    QT_AUTO(qt_model) model = {0};
    QT_TRY(qt_model_bind(&model, &dict, &backend, err));
    QT_AUTO(qt_tape) tape = {.backend = &backend};
    QT_AUTO(generator) g = {.options = options,
                            .input_name = options->prompt ? "--prompt" : reader.name,
                            .searcher = {.model = &model, .tape = &tape, .reporter = options->reporter}};
    QT_TRY(open_prompter(&g, err));
    QT_TRY(qt_weights_load_for_inference(&model.weights, err));
    QT_TRY(options->prompt ? answer_prompt(&g, qt_text_of(options->prompt), err)
                           : answer_lines(&g, &reader, err));
    if (!g.long_lines)
        return QT_OK;
    if (options->told)
        *options->told = err;
    return QT_FAIL(err, QT_ERR_INPUT,
                   "%s: %" PRId64 " of %" PRId64
                   " lines got no answer, being too long for the model; split them",
                   g.input_name, g.long_lines, g.lines);
}

qt_status qt_generate_with(const qt_model *model, qt_tape *tape, const qt_generate_options *options,
                           const char *const *prompts, size_t count, qt_error *err) {
    QT_TRY(qt_search_options_check(&options->search, err));
    QT_AUTO(generator) g = {options, "the prompts",
                            .searcher = {.model = model, .tape = tape, .reporter = options->reporter}};
    QT_TRY(open_prompter(&g, err));
    for (size_t next = 0; next < count;) {
        QT_AUTO(chunk) c = {0};
        for (; next < count && has_room(&c); next++) {
            qt_text prompt = qt_text_of(prompts[next]);
            if (qt_valid_text_prefix(prompt.data, prompt.size) < prompt.size)
                return QT_FAIL(err, QT_ERR_INPUT, "the prompts: line %zu: is not UTF-8; convert it",
                               next + 1);
            QT_TRY(add_line(&g, &c, prompt, err));
        }
        QT_TRY(answer_chunk(&g, &c, err));
    }
    return QT_OK;
}
