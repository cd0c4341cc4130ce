#include "jobs/generate/prompter.h"

#include "base/json.h"
#include "model/codec.h"
#include "tasks/vocabularies/choose.h"

#include <inttypes.h>

// More unknown words than one in this many suggest that the input was not prepared like the training text.
enum { WORDS_PER_UNKNOWN = 4 };

static qt_status check_flags(const qt_generate_options *options, const qt_model *model, qt_error *err) {
    const qt_codec_kind *kind = qt_model_codec_kind(model);
    if (options->chat && (kind->splits_words || !qt_model_is_pretrained(model)))
        return QT_FAIL(err, QT_ERR_USAGE,
                       "%s: %s has no chat template; leave out --chat, --system and the like",
                       options->checkpoint, model->recurrent ? "a recurrent model" : "a model of fairseq's");
    if (options->chat && model->has_encoder)
        return QT_FAIL(err, QT_ERR_USAGE,
                       "%s: turns one text into another, and does not chat; leave out --chat",
                       options->checkpoint);
    const qt_pipeline_options *pipeline = &options->task.vocabulary.pipeline;
    bool has_word_flags = qt_pipeline_is_asked_for(pipeline) || pipeline->pretokenized ||
                          options->detokenizer.moses || options->detokenizer.remove_bpe ||
                          options->search.unkpen != 0;
    if (has_word_flags && !kind->splits_words)
        return QT_FAIL(err, QT_ERR_USAGE,
                       "%s: has its own tokenizer; leave out the flags for fairseq's dictionaries, such as "
                       "--tokenizer, --bpe-codes, --remove-bpe and --unkpen",
                       options->checkpoint);
    return QT_OK;
}

static qt_detokenizer choose_detokenizer(const qt_generate_options *options, const qt_model *model) {
    qt_detokenizer chosen = options->detokenizer;
    if (!chosen.language)
        chosen.language = options->task.dataset.target_language;
    if (!chosen.language)
        chosen.language = qt_json_get_string(model->dict->architecture, "target_lang");
    return chosen;
}

static qt_status choose_search(qt_prompter *p, qt_error *err) {
    const qt_generate_options *options = p->options;
    qt_task_choice choice = qt_task_choice_of(&options->task);
    // Without languages, a line may well begin with its own prefix.
    bool expects_task = choice.source_language || choice.target_language;
    qt_model_task task;
    QT_TRY(qt_choose_model_task(p->model, choice, expects_task ? options->reporter : NULL, &task, err));
    p->encoder.prefix = task.prefix;
    qt_generation_request request = {options->search, options->given, task.settings, options->chat,
                                     options->reporter};
    if (qt_model_is_pretrained(p->model))
        return qt_generation_config_read(&p->config, &request, p->model, &p->codec, &p->codec.arena, err);
    p->config.search = p->options->search;
    p->config.special = qt_model_special_ids(p->model, &p->codec);
    if (p->model->recurrent || p->config.special.end != QT_NO_ID)
        return QT_OK;
    int32_t end = QT_NO_TOKEN;
    QT_TRY(qt_codec_sentence_end(&p->codec, &end, err));
    return QT_FAIL(
        err, QT_ERR_INPUT,
        "%s: has no embedding for the token %d, which ends a sentence; put the model's own tokenizer "
        "in its folder",
        p->options->checkpoint, end);
}

static qt_status open_chat(qt_prompter *p, qt_error *err) {
    const qt_generate_options *options = p->options;
    const char *keywords = options->chat_keywords;
    if (keywords)
        QT_TRY(qt_json_load(keywords, strlen(keywords), 0, &p->chat_keywords, NULL, err));
    if (keywords && !json_is_object(p->chat_keywords))
        return QT_FAIL(
            err, QT_ERR_USAGE,
            "--chat-template-kwargs: is not a JSON object; write it as '{\"enable_thinking\": false}'");
    if (options->system && !qt_json_can_hold(options->system, strlen(options->system)))
        return QT_FAIL(err, QT_ERR_USAGE, "--system: is not UTF-8; set the terminal's encoding to UTF-8");
    if (options->system && !(p->system = json_string(options->system)))
        return QT_FAIL_MEMORY(err);
    p->chat.reporter = options->reporter;
    QT_TRY_AT(qt_chat_template_open(p->model->dict, options->chat_template, p->codec.tokenizer,
                                    &p->codec.arena, &p->chat.template, err),
              err, "%s", options->checkpoint);
    return QT_OK;
}

qt_status qt_prompter_open(qt_prompter *p, const qt_generate_options *options, const qt_model *model,
                           const char *input_name, qt_error *err) {
    *p = (qt_prompter){options, model, input_name, .detokenizer = choose_detokenizer(options, model)};
    QT_TRY(check_flags(options, model, err));
    QT_TRY(qt_task_codec(&options->task, model, &p->codec, options->reporter, err));
    p->encoder = qt_line_encoder_for(&p->codec, model->has_encoder ? QT_SOURCE : QT_TARGET, input_name,
                                     options->reporter);
    if (options->chat)
        QT_TRY(open_chat(p, err));
    return choose_search(p, err);
}

void qt_prompter_release(qt_prompter *p) {
    qt_line_encoder_release(&p->encoder);
    qt_codec_release(&p->codec);
    qt_chat_release(&p->chat);
    json_decref(p->system);
    json_decref(p->chat_keywords);
}

static qt_status read_conversation(const qt_prompter *p, qt_text line, qt_conversation *conversation,
                                   qt_error *err) {
    if (!qt_json_can_hold(line.data, line.size))
        return QT_FAIL(err, QT_ERR_INPUT, "is not UTF-8 text; convert it to UTF-8");
    json_auto_t *record = NULL;
    json_error_t fault;
    if (p->options->messages)
        QT_TRY(qt_json_load(line.data, line.size, JSON_ALLOW_NUL, &record, &fault, err));
    else if (!(record = json_pack("[{ssss%}]", "role", "user", "content", line.data, line.size)))
        return QT_FAIL_MEMORY(err);
    if (!record)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "not valid JSON (%s); with --messages, each input is a whole conversation",
                       fault.text);
    return qt_conversation_read(conversation, record, NULL, err);
}

// A conversation's own keywords override those of the options.
static qt_status encode_conversation(qt_prompter *p, qt_text line, qt_ids *ids, qt_error *err) {
    QT_AUTO(qt_conversation) conversation = {.asks_for_reply = true};
    QT_TRY(read_conversation(p, line, &conversation, err));
    if (p->system)
        QT_TRY(qt_conversation_add_system(&conversation, p->system, err));
    if (!conversation.keywords)
        conversation.keywords = json_incref(p->chat_keywords);
    else if (p->chat_keywords && json_object_update_missing(conversation.keywords, p->chat_keywords) != 0)
        return QT_FAIL_MEMORY(err);
    QT_TRY_AT(qt_chat_tokenize(&p->chat, &conversation, ids, err), err, "%s", p->options->checkpoint);
    return QT_OK;
}

// A pretrained model's prompt gets its frame, and a source its end. Other prompts follow the search's start.
static qt_status add_marks(const qt_prompter *p, qt_id_run bare, qt_ids *ids, qt_error *err) {
    if (!qt_model_is_pretrained(p->model)) {
        QT_TRY(qt_ids_append(ids, bare, err));
        return p->model->has_encoder ? qt_ids_push(ids, p->config.special.end, err) : QT_OK;
    }
    QT_TRY(qt_codec_frame(&p->codec, bare, ids, err));
    if (ids->count)
        return QT_OK;
    if (p->config.bos == QT_NO_ID)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "is empty, and %s has no bos token to start from; give it some text",
                       p->options->checkpoint);
    return qt_ids_push(ids, p->config.bos, err);
}

static qt_status check_ids(const qt_prompter *p, const qt_ids *ids, qt_error *err) {
    int longest = p->config.search.max_total_length;
    if (longest && !p->model->has_encoder && ids->count >= (size_t)longest)
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "has %zu tokens, so the max_length of %d that %s sets leaves no room; pass --max-new-tokens",
            ids->count, longest, p->options->checkpoint);
    const qt_stack *reader = p->model->has_encoder ? &p->model->encoder : &p->model->body;
    for (size_t i = 0; i < ids->count; i++)
        if (ids->items[i] >= reader->tokens->rows)
            return QT_FAIL(err, QT_ERR_INPUT,
                           "has the token %d, but %s has only %" PRId64
                           " embeddings; put the model's own tokenizer in its folder",
                           ids->items[i], p->options->checkpoint, reader->tokens->rows);
    return QT_OK;
}

qt_status qt_prompter_encode(qt_prompter *p, qt_text line, qt_ids *ids, qt_buffer *opening, qt_error *err) {
    p->lines++;
    if (p->model->has_encoder && qt_model_is_pretrained(p->model) && !qt_text_trim(line).size)
        return QT_OK;
    if (p->options->chat) {
        QT_TRY_AT(encode_conversation(p, line, ids, err), err, "%s: line %" PRId64, p->input_name, p->lines);
    } else {
        QT_AUTO(qt_ids) bare = {0};
        QT_TRY(qt_encode_line(&p->encoder, line, &bare, err));
        QT_TRY_AT(add_marks(p, (qt_id_run){bare.items, bare.count}, ids, err), err, "%s: line %" PRId64,
                  p->input_name, p->lines);
        if (!p->model->has_encoder)
            qt_append_opening(&p->encoder, opening);
    }
    QT_TRY_AT(check_ids(p, ids, err), err, "%s: line %" PRId64, p->input_name, p->lines);
    return QT_OK;
}

void qt_prompter_warn_of_unknown_words(qt_prompter *p) {
    const qt_line_encoder *seen = &p->encoder;
    if (p->told_of_unknown_words || p->model->recurrent ||
        seen->unknown_words * WORDS_PER_UNKNOWN <= seen->tokens)
        return;
    p->told_of_unknown_words = true;
    qt_report(
        p->options->reporter, QT_LEVEL_WARNING,
        "%s: %" PRId64 " of %" PRId64 " words are unknown to the model; tokenize the input like its "
        "training text, with the same letter case and BPE: --tokenizer, --lowercase and --bpe-codes do that",
        p->input_name, seen->unknown_words, seen->tokens);
}

// transformers' search cuts an output off, which its reader cannot see.
static void tell_of_limits(qt_prompter *p, const qt_search_input *input, const qt_search_output *output) {
    const qt_search_options *search = &p->config.search;
    if (!p->told_of_limit && p->config.has_default_limit && output->length >= search->max_len_b) {
        p->told_of_limit = true;
        qt_report(p->options->reporter, QT_LEVEL_INFO,
                  "the output stops after %d tokens; --max-new-tokens gives more", output->length);
    }
    int64_t positions = p->model->body.max_positions;
    int32_t length = (p->model->has_encoder ? 1 : input->length) + output->length;
    if (length >= positions && output->length < search->max_len_b && length != search->max_total_length &&
        !search->window)
        qt_report(p->options->reporter, QT_LEVEL_NOTICE,
                  "%s: line %" PRIu64 ": the output stops after %d tokens, where the model's %" PRId64
                  " positions end",
                  p->input_name, input->number, output->length, positions);
}

qt_status qt_prompter_decode(qt_prompter *p, const qt_search_input *input, const qt_search_output *output,
                             qt_buffer *answer, qt_error *err) {
    size_t given = p->options->chat || p->model->has_encoder ? 0 : (size_t)input->length;
    QT_AUTO(qt_ids) ids = {0};
    QT_TRY(qt_ids_append(&ids, (qt_id_run){input->ids, given}, err));
    QT_TRY(qt_ids_append(&ids, (qt_id_run){output->ids, (size_t)output->length}, err));
    if (qt_model_is_pretrained(p->model)) {
        tell_of_limits(p, input, output);
        if (output->end != QT_NO_ID) // it shows unless it is a special token
            QT_TRY(qt_ids_push(&ids, output->end, err));
    }
    qt_codec_decode(&p->codec, (qt_id_run){ids.items, ids.count}, given, p->detokenizer, answer);
    return qt_buffer_check(answer, err);
}
