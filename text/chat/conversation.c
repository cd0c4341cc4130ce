#include "text/chat/conversation.h"

#include "text/words.h"

#include <strings.h>

static const char *const LIST_KEYS[] = {"messages", "conversations", "conversation", "prompt"};

void qt_conversation_release(qt_conversation *conversation) {
    json_decref(conversation->messages);
    json_decref(conversation->tools);
    json_decref(conversation->documents);
    json_decref(conversation->keywords);
}

qt_status qt_json_unwrap(json_t *value, json_t **inner, qt_error *err) {
    *inner = NULL;
    if (json_is_string(value))
        QT_TRY(qt_json_load(json_string_value(value), json_string_length(value), JSON_ALLOW_NUL, inner, NULL,
                            err));
    if (!*inner)
        *inner = json_incref(value);
    return QT_OK;
}

// A row of a labelled table is none.
static bool is_message(const json_t *value) {
    return ((qt_json_get_string(value, "role") && json_object_get(value, "content")) ||
            (qt_json_get_string(value, "from") && json_object_get(value, "value"))) &&
           !json_object_get(value, "label");
}

bool qt_is_message_list(const json_t *value) {
    return is_message(json_array_get(value, 0));
}

// A first message that is faulty must not hide the others.
static bool has_a_message(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (is_message(json_array_get(list, i)))
            return true;
    return false;
}

// Tables keep a list as the text of its JSON.
static bool holds_message_list(json_t *value) {
    json_auto_t *list = NULL;
    qt_error ignored;
    return qt_json_unwrap(value, &list, &ignored) == QT_OK && has_a_message(list);
}

bool qt_looks_like_conversation(const json_t *record, const char *key) {
    if (key)
        return holds_message_list(json_object_get(record, key));
    bool found = qt_is_message_list(record) || is_message(record);
    for (size_t i = 0; i < QT_COUNT(LIST_KEYS); i++)
        found = found || holds_message_list(json_object_get(record, LIST_KEYS[i]));
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)record, name, value) {
        found = found || has_a_message(value);
    }
    return found;
}

// ---- Tools and their calls

static bool has_text(const json_t *object, const char *key, const char *words) {
    const char *text = qt_json_get_string(object, key);
    return text && qt_is_among_words(qt_text_of(text), words);
}

// A description or a call that is only the function gets the frame that templates expect.
static qt_status add_function(json_t *list, json_t *given, qt_error *err) {
    if (!json_is_object(given))
        return QT_FAIL(err, QT_ERR_INPUT, "a tool or its call is not a JSON object; give it a \"name\"");
    if (qt_json_get(given, "function") || !qt_json_get_string(given, "name"))
        return qt_json_append(list, json_incref(given), err);
    json_t *function = json_object();
    json_t *framed = json_pack("{ssso}", "type", "function", "function", function);
    QT_TRY(qt_json_append(list, framed, err));
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(given, key, value) {
        const char *usual = !strcmp(key, "input_schema") ? "parameters"
                            : !strcmp(key, "input")      ? "arguments"
                                                         : key;
        if (strcmp(key, "type") != 0)
            QT_TRY(qt_json_set(strcmp(key, "id") == 0 ? framed : function, usual, json_incref(value), err));
    }
    return QT_OK;
}

// `given` is one, a list of them, or the JSON of either.
static qt_status add_functions(json_t *list, json_t *given, qt_error *err) {
    json_auto_t *all = NULL;
    QT_TRY(qt_json_unwrap(given, &all, err));
    if (!json_is_array(all))
        return qt_json_is_truthy(all) ? add_function(list, all, err) : QT_OK;
    for (size_t i = 0; i < json_array_size(all); i++)
        QT_TRY(add_function(list, json_array_get(all, i), err));
    return QT_OK;
}

// ---- Messages

// NULL for a name that is none of the usual ones.
static const char *usual_role(const char *name) {
    static const char *const ROLES[][2] = {{"system", "system"},    {"user", "user"},
                                           {"human", "user"},       {"assistant", "assistant"},
                                           {"gpt", "assistant"},    {"chatgpt", "assistant"},
                                           {"bing", "assistant"},   {"bard", "assistant"},
                                           {"bot", "assistant"},    {"ai", "assistant"},
                                           {"model", "assistant"},  {"function_call", "assistant"},
                                           {"tool", "tool"},        {"function", "tool"},
                                           {"observation", "tool"}, {"function_response", "tool"}};
    for (size_t i = 0; i < QT_COUNT(ROLES); i++)
        if (strcasecmp(name, ROLES[i][0]) == 0)
            return ROLES[i][1];
    return NULL;
}

// A message while it is read.
typedef struct draft {
    json_t *messages; // those before it
    json_t *message, *parts, *calls;
} draft;

static qt_status add_message(json_t *messages, json_t *given, qt_error *err);

// Anthropic's result of a tool is a part of the user's message, and becomes a message before it.
static qt_status add_tool_result(const draft *d, json_t *part, qt_error *err) {
    json_auto_t *result =
        json_pack("{sssO*sO*}", "role", "tool", "tool_call_id", qt_json_get(part, "tool_use_id"), "content",
                  qt_json_get(part, "content"));
    return result ? add_message(d->messages, result, err) : QT_FAIL_MEMORY(err);
}

static qt_status add_part(const draft *d, json_t *part, qt_error *err) {
    if (json_is_string(part))
        return qt_json_append(d->parts, json_pack("{sssO}", "type", "text", "text", part), err);
    if (has_text(part, "type", "text input_text output_text")) {
        if (!qt_json_get_string(part, "text"))
            return QT_FAIL(err, QT_ERR_INPUT,
                           "has a part without its \"text\"; give it one, or remove the part");
        json_t *copy = json_copy(part);
        QT_TRY(qt_json_append(d->parts, copy, err));
        return qt_json_set(copy, "type", json_string("text"), err);
    }
    if (has_text(part, "type", "tool_use"))
        return add_function(d->calls, part, err);
    if (has_text(part, "type", "tool_result"))
        return add_tool_result(d, part, err);
    if (has_text(part, "type", "thinking") && qt_json_get_string(part, "thinking") &&
        !qt_json_get(d->message, "reasoning_content"))
        return qt_json_set(d->message, "reasoning_content", json_incref(json_object_get(part, "thinking")),
                           err);
    const char *type = qt_json_get_string(part, "type");
    return QT_FAIL(
        err, QT_ERR_UNSUPPORTED,
        "has a part of the type '%.40s', and qtool reads only text and tool calls; remove the part, or "
        "write it as {\"type\": \"text\", \"text\": \"...\"}",
        type ? type : "");
}

// A tool may answer with any JSON.
static qt_status read_content(const draft *d, qt_error *err) {
    json_t *content = json_object_get(d->message, "content");
    bool has_parts = has_text(json_array_get(content, 0), "type", "text input_text output_text");
    if (!content || json_is_string(content) || (has_text(d->message, "role", "tool") && !has_parts))
        return QT_OK;
    if (json_is_number(content) || json_is_boolean(content) || json_is_object(content))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "its content is neither text nor a list of parts; put it in quotes");
    for (size_t i = 0; i < json_array_size(content); i++)
        QT_TRY(add_part(d, json_array_get(content, i), err));
    return qt_json_set(d->message, "content",
                       json_array_size(d->parts) ? json_incref(d->parts) : json_string(""), err);
}

// Copies what is not null, with ShareGPT's keys renamed and the calls set apart.
static qt_status copy_fields(const draft *d, json_t *given, qt_error *err) {
    bool is_sharegpt = !qt_json_get(given, "role");
    const char *name = qt_json_get_string(given, is_sharegpt ? "from" : "role");
    if (!name)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "has no role; write it as {\"role\": \"user\", \"content\": \"...\"}");
    const char *role = usual_role(name);
    if (!role && is_sharegpt)
        return QT_FAIL(err, QT_ERR_INPUT, "is from '%.40s'; write human, gpt, system or tool", name);
    QT_TRY(qt_json_set(d->message, "role", json_string(role ? role : name), err));
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(given, key, value) {
        const char *usual = is_sharegpt && strcmp(key, "value") == 0 ? "content" : key;
        if (json_is_null(value) || strcmp(key, is_sharegpt ? "from" : "role") == 0)
            continue;
        if (qt_is_among_words(qt_text_of(key), "tool_calls function_call") ||
            (strcmp(usual, "content") == 0 && strcasecmp(name, "function_call") == 0))
            QT_TRY(add_functions(d->calls, value, err));
        else
            QT_TRY(qt_json_set(d->message, usual, json_incref(value), err));
    }
    return QT_OK;
}

static bool has_reasoning(const json_t *message) {
    return qt_json_get(message, "reasoning_content") || qt_json_get(message, "thinking") ||
           qt_json_get(message, "reasoning");
}

static qt_status add_message(json_t *messages, json_t *given, qt_error *err) {
    json_auto_t *message = json_object();
    json_auto_t *parts = json_array();
    json_auto_t *calls = json_array();
    draft d = {messages, message, parts, calls};
    size_t before = json_array_size(messages);
    QT_TRY(copy_fields(&d, given, err));
    QT_TRY(read_content(&d, err));
    if (json_array_size(calls))
        QT_TRY(qt_json_set(message, "tool_calls", json_incref(calls), err));
    else if (!json_object_get(message, "content") && !has_reasoning(message))
        return QT_FAIL(err, QT_ERR_INPUT, "has no content; give it one, even if that is \"\"");
    bool had_only_results = json_array_size(messages) > before && !json_array_size(parts);
    return had_only_results ? QT_OK : qt_json_append(messages, json_incref(message), err);
}

// ---- Records

static qt_status add_messages(json_t *messages, json_t *given, qt_error *err) {
    json_auto_t *list = NULL;
    QT_TRY(qt_json_unwrap(given, &list, err));
    if (!json_is_array(list))
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "has no list of messages; give each record a whole conversation under \"messages\", or "
            "name its key with --text");
    for (size_t i = 0; i < json_array_size(list); i++)
        QT_TRY_AT(add_message(messages, json_array_get(list, i), err), err, "message %zu", i + 1);
    return QT_OK;
}

// As in TRL, a prompt goes before its completion, and before a named list that begins with the reply.
static qt_status find_messages(json_t *messages, json_t *record, const char *key, qt_error *err) {
    json_t *prompt = qt_json_get(record, "prompt");
    json_t *list = key ? qt_json_get(record, key) : json_is_array(record) ? record : NULL;
    for (size_t i = 0; i < QT_COUNT(LIST_KEYS) && !key && !list; i++) {
        json_t *value = json_object_get(record, LIST_KEYS[i]);
        list = json_is_array(value) || holds_message_list(value) ? value : NULL;
    }
    if (list != prompt && qt_is_message_list(prompt) &&
        has_text(json_array_get(list, 0), "role", "assistant"))
        QT_TRY(add_messages(messages, prompt, err));
    QT_TRY(add_messages(messages, list, err));
    json_t *completion = list == prompt ? qt_json_get(record, "completion") : NULL;
    return completion ? add_messages(messages, completion, err) : QT_OK;
}

qt_status qt_conversation_add_system(qt_conversation *conversation, json_t *content, qt_error *err) {
    json_t *first = json_array_get(conversation->messages, 0);
    if (has_text(first, "role", "system"))
        return json_equal(json_object_get(first, "content"), content)
                   ? QT_OK
                   : QT_FAIL(err, QT_ERR_INPUT, "has a system message, and another one beside it; keep one");
    json_auto_t *given = json_pack("{sssO}", "role", "system", "content", content);
    json_auto_t *messages = json_array();
    QT_TRY(given ? add_message(messages, given, err) : QT_FAIL_MEMORY(err));
    if (json_array_extend(messages, conversation->messages) != 0)
        return QT_FAIL_MEMORY(err);
    json_decref(conversation->messages);
    conversation->messages = json_incref(messages);
    return QT_OK;
}

// Leaves NULL for a key that is absent, null or an empty text.
static qt_status read_extra(json_t *record, const char *key, json_type type, json_t **extra, qt_error *err) {
    json_t *given = qt_json_get(record, key);
    if (!given || (json_is_string(given) && !json_string_length(given)))
        return QT_OK;
    QT_TRY(qt_json_unwrap(given, extra, err));
    return json_typeof(*extra) == type
               ? QT_OK
               : QT_FAIL(err, QT_ERR_INPUT, "\"%s\" is not a JSON %s; correct or remove it", key,
                         type == JSON_ARRAY ? "list" : "object");
}

qt_status qt_conversation_read(qt_conversation *conversation, json_t *record, const char *key,
                               qt_error *err) {
    conversation->messages = json_array();
    QT_TRY(find_messages(conversation->messages, record, key, err));
    if (!json_array_size(conversation->messages))
        return QT_FAIL(err, QT_ERR_INPUT, "the conversation has no messages; remove it");
    json_t *system = json_object_get(record, qt_json_get(record, "system") ? "system" : "system_prompt");
    if (qt_json_is_truthy(system))
        QT_TRY(qt_conversation_add_system(conversation, system, err));
    json_auto_t *tools = NULL;
    QT_TRY(read_extra(record, qt_json_get(record, "tools") ? "tools" : "functions", JSON_ARRAY, &tools, err));
    if (json_array_size(tools)) {
        conversation->tools = json_array();
        QT_TRY(add_functions(conversation->tools, tools, err));
    }
    QT_TRY(read_extra(record, "documents", JSON_ARRAY, &conversation->documents, err));
    return read_extra(record, "chat_template_kwargs", JSON_OBJECT, &conversation->keywords, err);
}
