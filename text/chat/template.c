#include "text/chat/template.h"

#include "base/path.h"
#include "text/tokenizer/characters.h"
#include "text/tokenizer/description.h"

#include <string.h>

#define CONFIG QT_FOLDER_PREFIX "tokenizer_config.json"
#define DEFAULT_FILE QT_FOLDER_PREFIX "chat_template.jinja"
#define NAMED_FOLDER QT_FOLDER_PREFIX "additional_chat_templates/"

// The name of the template that an attachment holds, or an empty text.
static qt_text template_name(const char *attachment) {
    qt_text path = qt_text_of(attachment);
    if (strcmp(attachment, DEFAULT_FILE) == 0)
        return qt_text_of("default");
    if (!qt_text_starts_with(path, qt_text_of(NAMED_FOLDER)) || !qt_ends_with(attachment, ".jinja") ||
        strchr(attachment + strlen(NAMED_FOLDER), '/'))
        return qt_text_of("");
    return (qt_text){attachment + strlen(NAMED_FOLDER), path.size - strlen(NAMED_FOLDER) - strlen(".jinja")};
}

static qt_status add_file(const qt_attachment *file, json_t *templates, qt_error *err) {
    qt_text name = template_name(file->name);
    if (!name.size)
        return QT_OK;
    QT_AUTO(qt_buffer) text = {0};
    QT_TRY(qt_read_folder_text(file, &text, err));
    qt_replace_all(&text, "\r\n", "\n"); // as Python reads a file
    if (!qt_json_can_hold(text.data, text.size) || !qt_json_can_hold(name.data, name.size))
        return QT_DAMAGED(err, "is not UTF-8 text");
    return json_object_setn_new(templates, name.data, name.size, json_stringn(text.data, text.size)) == 0
               ? QT_OK
               : QT_FAIL_MEMORY(err);
}

static qt_status add_source(json_t *templates, const char *name, json_t *source, qt_error *err) {
    if (!name || !json_is_string(source))
        return QT_DAMAGED(
            err, "tokenizer_config.json: chat_template is neither a template nor a list of named ones");
    return qt_json_set(templates, name, json_incref(source), err);
}

static qt_status add_configured(json_t *setting, json_t *templates, qt_error *err) {
    if (setting && !json_is_array(setting) && !json_is_object(setting))
        return add_source(templates, "default", setting, err);
    for (size_t i = 0; i < json_array_size(setting); i++) {
        const json_t *entry = json_array_get(setting, i);
        QT_TRY(add_source(templates, qt_json_get_string(entry, "name"), json_object_get(entry, "template"),
                          err));
    }
    const char *name = NULL;
    json_t *source = NULL;
    json_object_foreach(setting, name, source) {
        QT_TRY(add_source(templates, name, source, err));
    }
    return QT_OK;
}

// Any template in a file of its own hides all of those in tokenizer_config.json.
qt_status qt_chat_templates(const qt_state_dict *dict, json_t **templates, qt_error *err) {
    *templates = json_object();
    if (!*templates)
        return QT_FAIL_MEMORY(err);
    for (int named = 0; named < 2; named++) {
        for (size_t i = 0; i < dict->attachments.count; i++) {
            const qt_attachment *file = dict->attachments.items[i];
            if ((strcmp(file->name, DEFAULT_FILE) != 0) == named)
                QT_TRY_AT(add_file(file, *templates, err), err, "%s", qt_path_name(file->name));
        }
    }
    if (json_object_size(*templates))
        return QT_OK;
    json_auto_t *config = NULL;
    QT_TRY(qt_read_folder_json(dict, CONFIG, &config, err));
    return add_configured(qt_json_get(config, "chat_template"), *templates, err);
}

// Says whose fault a refusal is, and what to do about it.
static qt_status explain(qt_status status, qt_error *err) {
    if (status == QT_OK || status == QT_ERR_MEMORY)
        return status;
    qt_error cause = *err;
    return QT_FAIL(err, status, "the chat template: %.1500s; %s", cause.message,
                   status == QT_ERR_INPUT
                       ? "change the conversation or the template"
                       : "if transformers can apply the template to this conversation, give "
                         "qtool its result as plain text");
}

static qt_status fail_missing(const json_t *templates, const char *name, qt_error *err) {
    QT_AUTO(qt_buffer) names = {0};
    const char *key = NULL;
    json_t *source = NULL;
    json_object_foreach((json_t *)templates, key, source) {
        if (json_string_length(source))
            qt_buffer_format(&names, "%s%s", names.size ? ", " : "", key);
    }
    if (!names.size)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "has no chat template; give it plain text, or take a model that was tuned to chat");
    return QT_FAIL(err, QT_ERR_INPUT, "has no chat template named '%.100s'; it has %.500s", name, names.data);
}

qt_status qt_chat_template_open(const qt_state_dict *dict, const char *name, qt_tokenizer *tokenizer,
                                qt_arena *arena, qt_chat_template *template, qt_error *err) {
    json_auto_t *templates = NULL;
    json_auto_t *config = NULL;
    QT_TRY(qt_chat_templates(dict, &templates, err));
    qt_text source = qt_string_text(json_object_get(templates, name ? name : "default"));
    if (!source.size)
        return fail_missing(templates, name ? name : "default", err);
    QT_TRY(qt_read_folder_json(dict, CONFIG, &config, err));
    if (json_is_true(json_object_get(config, "sanitize_control_tokens")))
        return QT_FAIL(
            err, QT_ERR_UNSUPPORTED,
            "tokenizer_config.json: sanitize_control_tokens is not supported; remove it if special "
            "tokens within messages may count as such");
    *template = (qt_chat_template){.tokenizer = tokenizer};
    if (!name)
        QT_TRY(qt_text_copy(arena, qt_string_text(json_object_get(templates, "tool_use")),
                            &template->with_tools, err));
    return explain(qt_jinja_parse(source, arena, &template->usual, err), err);
}

// transformers drops the keys that are null, and gives the reasoning under each of the names that it goes by.
static qt_status add_message(json_t *messages, json_t *given, qt_error *err) {
    json_t *message = json_object();
    QT_TRY(qt_json_append(messages, message, err));
    json_t *reasoning = qt_json_get(given, "reasoning_content");
    reasoning = reasoning ? reasoning : qt_json_get(given, "thinking");
    reasoning = reasoning ? reasoning : qt_json_get(given, "reasoning");
    if (reasoning)
        QT_TRY(qt_json_set(message, "thinking", json_incref(reasoning), err));
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(given, key, value) {
        if (!json_is_null(value))
            QT_TRY(qt_json_set(message, key, json_incref(value), err));
    }
    return reasoning ? qt_json_set(message, "reasoning_content", json_incref(reasoning), err) : QT_OK;
}

// Keywords may stand in for the tokenizer's tokens.
static qt_status add_keywords(json_t *variables, const json_t *tokens, const json_t *keywords,
                              qt_error *err) {
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)keywords, name, value) {
        if (json_object_get(variables, name))
            return QT_FAIL(err, QT_ERR_INPUT,
                           "'%s' cannot be a keyword of the chat template; remove it there", name);
        QT_TRY(qt_json_set(variables, name, json_incref(value), err));
    }
    json_object_foreach((json_t *)tokens, name, value) {
        if (!json_object_get(variables, name))
            QT_TRY(qt_json_set(variables, name, json_incref(value), err));
    }
    return QT_OK;
}

qt_status qt_chat_render(const qt_chat_template *template, const qt_conversation *conversation,
                         qt_buffer *text, qt_error *err) {
    json_auto_t *variables =
        json_pack("{s[]sO?sO?sb}", "messages", "tools", conversation->tools, "documents",
                  conversation->documents, "add_generation_prompt", conversation->asks_for_reply);
    if (!variables)
        return QT_FAIL_MEMORY(err);
    QT_TRY(
        add_keywords(variables, qt_tokenizer_named_tokens(template->tokenizer), conversation->keywords, err));
    for (size_t i = 0; i < json_array_size(conversation->messages); i++)
        QT_TRY(add_message(json_object_get(variables, "messages"), json_array_get(conversation->messages, i),
                           err));
    QT_AUTO(qt_arena) scratch = {0};
    const qt_jinja *program = template->usual;
    if (conversation->tools && template->with_tools.size)
        QT_TRY(explain(qt_jinja_parse(template->with_tools, &scratch, &program, err), err));
    return explain(qt_jinja_render(program, variables, text, err), err);
}
