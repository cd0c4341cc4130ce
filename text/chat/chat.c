#include "text/chat/chat.h"

#include "text/tokenizer/description.h"

#include <stdio.h>

// What is done to a conversation before it is rendered. With none of these, a call's arguments are an object.
enum {
    FILLS_CONTENT = 1,   // a message without content gets an empty one
    KEEPS_ARGUMENTS = 2, // arguments that were saved as the text of their JSON stay so
    FORMS = 4,           // the combinations of those two, which are tried in turn
    JOINS_PARTS = 4,     // parts become one text with line breaks between them, as in vLLM and llama.cpp
    MARKS_PARTS = 8,     // each part's text becomes a mark, to see what the template makes of it
    DROPS_CALLS = 16,
    DROPS_TOOLS = 32,
    DROPS_DOCUMENTS = 64,
};

#define MARK "qtoolpart%zux%zux"

static json_t *parts_of(const json_t *message) {
    json_t *content = json_object_get(message, "content");
    const char *type = qt_json_get_string(json_array_get(content, 0), "type");
    return type && strcmp(type, "text") == 0 ? content : NULL;
}

static qt_status change_parts(json_t *message, size_t number, unsigned changes, qt_error *err) {
    json_t *parts = parts_of(message);
    QT_AUTO(qt_buffer) joined = {0};
    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *part = json_array_get(parts, i);
        if (changes & MARKS_PARTS)
            QT_TRY(qt_json_set(part, "text", json_sprintf(MARK, number, i), err));
        qt_text text = qt_string_text(json_object_get(part, "text"));
        qt_buffer_append_text(&joined, i ? "\n" : "");
        qt_buffer_append(&joined, text.data, text.size);
    }
    QT_TRY(qt_buffer_check(&joined, err));
    if (parts && changes & JOINS_PARTS)
        return qt_json_set(message, "content", json_stringn(qt_buffer_text(&joined), joined.size), err);
    return QT_OK;
}

static qt_status parse_arguments(const json_t *calls, qt_error *err) {
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *function = json_object_get(json_array_get(calls, i), "function");
        json_t *text = json_object_get(function, "arguments");
        if (!json_is_string(text))
            continue;
        json_t *arguments = NULL;
        QT_TRY(qt_json_unwrap(text, &arguments, err));
        if (!json_string_length(text)) {
            json_decref(arguments);
            arguments = json_object();
        }
        QT_TRY(qt_json_set(function, "arguments", arguments, err));
    }
    return QT_OK;
}

static qt_status render_changed(const qt_chat *chat, const qt_conversation *given, unsigned changes,
                                qt_buffer *text, qt_error *err) {
    json_auto_t *messages = NULL;
    QT_TRY(qt_json_copy(given->messages, &messages, err));
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        QT_TRY(change_parts(message, i, changes, err));
        if (changes & FILLS_CONTENT && !json_object_get(message, "content"))
            QT_TRY(qt_json_set(message, "content", json_string(""), err));
        if (changes & DROPS_CALLS)
            json_object_del(message, "tool_calls");
        if (!(changes & KEEPS_ARGUMENTS))
            QT_TRY(parse_arguments(json_object_get(message, "tool_calls"), err));
    }
    qt_conversation changed = {messages, changes & DROPS_TOOLS ? NULL : given->tools,
                               changes & DROPS_DOCUMENTS ? NULL : given->documents, given->keywords,
                               given->asks_for_reply};
    return qt_chat_render(&chat->template, &changed, text, err);
}

// Renders into an empty buffer. A refusal leaves it empty, and is no failure.
static qt_status try_changes(const qt_chat *chat, const qt_conversation *given, unsigned changes,
                             qt_buffer *text, qt_error *err) {
    qt_status status = render_changed(chat, given, changes, text, err);
    if (status != QT_OK)
        qt_buffer_truncate(text, 0);
    return status == QT_ERR_MEMORY ? status : QT_OK;
}

// A template that knows only texts fails on parts, leaves them out, or prints their list with its quotes.
static qt_status takes_parts(const qt_chat *chat, const qt_conversation *given, unsigned form, bool *takes,
                             qt_error *err) {
    QT_AUTO(qt_buffer) text = {0};
    *takes = true;
    for (size_t m = 0; m < json_array_size(given->messages) && *takes; m++) {
        size_t count = json_array_size(parts_of(json_array_get(given->messages, m)));
        if (count && !text.size)
            QT_TRY(try_changes(chat, given, form | MARKS_PARTS, &text, err));
        for (size_t i = 0; i < count && *takes; i++) {
            char mark[64];
            snprintf(mark, sizeof mark, MARK, m, i);
            const char *found = memmem(qt_buffer_text(&text), text.size, mark, strlen(mark));
            qt_text before = {qt_buffer_text(&text), found ? (size_t)(found - text.data) : 0};
            *takes = found && !qt_text_ends_with(before, qt_text_of("'text': '")) &&
                     !qt_text_ends_with(before, qt_text_of("\"text\": \""));
        }
    }
    return QT_OK;
}

// If no form serves, the fault is that of the first.
static qt_status find_form(const qt_chat *chat, const qt_conversation *given, unsigned *changes,
                           qt_buffer *text, qt_error *err) {
    qt_status status = QT_OK;
    for (unsigned form = 0; form < FORMS; form++) {
        qt_error fault;
        bool keeps_parts = false;
        qt_status tried = takes_parts(chat, given, form, &keeps_parts, &fault);
        *changes = keeps_parts ? form : form | JOINS_PARTS;
        qt_buffer_truncate(text, 0);
        tried = tried == QT_OK ? render_changed(chat, given, *changes, text, &fault) : tried;
        if (tried == QT_OK)
            return QT_OK;
        if (form == 0 || tried == QT_ERR_MEMORY) {
            *err = fault;
            status = tried;
        }
        if (tried == QT_ERR_MEMORY)
            break;
    }
    return status;
}

// A conversation that was rendered, to see what its text depends on.
typedef struct rendering {
    const qt_conversation *given;
    unsigned changes;
    qt_text text;
} rendering;

static qt_status stays_the_same(const qt_chat *chat, const rendering *made, const qt_conversation *other,
                                unsigned more_changes, bool *same, qt_error *err) {
    QT_AUTO(qt_buffer) text = {0};
    QT_TRY(try_changes(chat, other, made->changes | more_changes, &text, err));
    *same = qt_texts_equal(qt_text_in(&text), made->text);
    return QT_OK;
}

// The content is changed and not dropped, since a template may have the same system message as its default.
static qt_status leaves_out_message(const qt_chat *chat, const rendering *made, size_t index,
                                    bool *leaves_out, qt_error *err) {
    json_auto_t *messages = NULL;
    QT_TRY(qt_json_copy(made->given->messages, &messages, err));
    QT_TRY(qt_json_set(json_array_get(messages, index), "content", json_string("qtoolcontent"), err));
    qt_conversation other = *made->given;
    other.messages = messages;
    return stays_the_same(chat, made, &other, 0, leaves_out, err);
}

static void warn(const qt_chat *chat, const char *things) {
    qt_report(chat->reporter, QT_LEVEL_WARNING,
              "the model's chat template leaves out %s, so the model does not see them", things);
}

// Many templates pass over a role that they do not know. For any but the usual ones, that means a slip.
static qt_status check_roles(qt_chat *chat, const rendering *made, qt_error *err) {
    for (size_t i = 0; i < json_array_size(made->given->messages); i++) {
        const char *role = qt_json_get_string(json_array_get(made->given->messages, i), "role");
        if (qt_is_among_words(qt_text_of(role), "user assistant") || json_object_get(chat->seen_roles, role))
            continue;
        bool leaves_out = false;
        QT_TRY(leaves_out_message(chat, made, i, &leaves_out, err));
        if (leaves_out && !qt_is_among_words(qt_text_of(role), "system tool"))
            return QT_FAIL(
                err, QT_ERR_INPUT,
                "the chat template leaves out messages with the role '%.40s'; write user, assistant, "
                "system or tool",
                role);
        if (leaves_out)
            warn(chat, strcmp(role, "tool") == 0 ? "the results of tools" : "system messages");
        chat->seen_roles = chat->seen_roles ? chat->seen_roles : json_object();
        QT_TRY(qt_json_set(chat->seen_roles, role, json_true(), err));
    }
    return QT_OK;
}

static qt_status check_extras(qt_chat *chat, const rendering *made, qt_error *err) {
    const qt_conversation *given = made->given;
    bool has_calls = false;
    for (size_t i = 0; i < json_array_size(given->messages); i++)
        has_calls |= json_object_get(json_array_get(given->messages, i), "tool_calls") != NULL;
    const struct {
        unsigned change;
        bool is_there;
        const char *name;
    } extras[] = {
        {DROPS_CALLS, has_calls, "tool calls"},
        {DROPS_TOOLS, given->tools != NULL, "the descriptions of tools"},
        {DROPS_DOCUMENTS, json_array_size(given->documents) != 0, "documents"},
    };
    for (size_t i = 0; i < QT_COUNT(extras); i++) {
        if (!extras[i].is_there || chat->seen_extras & extras[i].change)
            continue;
        chat->seen_extras |= extras[i].change;
        bool leaves_out = false;
        QT_TRY(stays_the_same(chat, made, given, extras[i].change, &leaves_out, err));
        if (leaves_out)
            warn(chat, extras[i].name);
    }
    return QT_OK;
}

void qt_chat_release(qt_chat *chat) {
    json_decref(chat->seen_roles);
}

qt_status qt_chat_text(qt_chat *chat, const qt_conversation *conversation, qt_buffer *text, qt_error *err) {
    QT_AUTO(qt_buffer) made = {0};
    unsigned changes = 0;
    QT_TRY(find_form(chat, conversation, &changes, &made, err));
    if (!made.size)
        return QT_FAIL(err, QT_ERR_INPUT, "the chat template makes no text of this; check the template");
    rendering result = {conversation, changes, qt_text_in(&made)};
    QT_TRY(check_roles(chat, &result, err));
    QT_TRY(check_extras(chat, &result, err));
    qt_buffer_append(text, made.data, made.size);
    return qt_buffer_check(text, err);
}

qt_status qt_chat_tokenize(qt_chat *chat, const qt_conversation *conversation, qt_ids *ids, qt_error *err) {
    QT_AUTO(qt_buffer) text = {0};
    QT_TRY(qt_chat_text(chat, conversation, &text, err));
    return qt_tokenize(chat->template.tokenizer, qt_text_in(&text), ids, NULL, err);
}
