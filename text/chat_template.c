#include "text/chat_template.h"

#include "base/path.h"
#include "base/python_json.h"
#include "text/tokenizer/tokenizer.h"

#include <string.h>
#include <time.h>

#define LLAMA_HEADER(role) "<|start_header_id|>" role "<|end_header_id|>\n\n"
#define LLAMA_KNOWLEDGE "Cutting Knowledge Date: December 2023\n"

// Whether a variable is given a text, as a default system message would be. A turn's first mark does not
// count.
static bool assigns_text(const char *jinja) {
    for (const char *at = jinja; (at = strstr(at, "set ")); at++) {
        const char *name = at + strlen("set ");
        const char *value = name + strspn(name, "abcdefghijklmnopqrstuvwxyz_. ");
        if (*value++ != '=' || strncmp(name, "date_string", strlen("date_string")) == 0)
            continue;
        value += strspn(value, " ");
        if ((*value == '\'' || *value == '"') && value[1] != *value && strncmp(value + 1, "<|", 2) != 0)
            return true;
    }
    return strstr(jinja, "endset");
}

// A system turn that one string spells out whole, up to its <|im_end|>; or an empty text.
static qt_text find_default_system_turn(const char *jinja) {
    for (const char *at = jinja + 1; (at = strstr(at, "<|im_start|>system\n")); at++) {
        const char *end = strstr(at, "<|im_end|>");
        if (end && !memchr(at, at[-1], (size_t)(end - at)))
            return (qt_text){at, (size_t)(end - at)};
    }
    return (qt_text){"", 0};
}

static bool recognise_chatml(const char *jinja, qt_arena *arena, qt_chat_template *chat) {
    if (!strstr(jinja, "<|im_start|>assistant\n") || !strstr(jinja, "<|im_end|>") ||
        strstr(jinja, "<think>") || strstr(jinja, "trim"))
        return false;
    qt_text system = find_default_system_turn(jinja);
    chat->before = qt_arena_format(arena, "%.*s%s<|im_start|>user\n", (int)system.size, system.data,
                                   system.size ? "<|im_end|>\n" : "");
    chat->after = "<|im_end|>\n<|im_start|>assistant\n";
    return true;
}

// From 3.1 on there is always a system turn, and from 3.2 on it has today's date.
static bool recognise_llama3(const char *jinja, qt_arena *arena, qt_chat_template *chat) {
    bool has_system = strstr(jinja, LLAMA_KNOWLEDGE) && strstr(jinja, "Today Date: ");
    if (!strstr(jinja, LLAMA_HEADER("assistant")) || has_system != !!strstr(jinja, LLAMA_HEADER("system")))
        return false;
    char date[32] = "26 Jul 2024";
    struct tm today;
    if (strstr(jinja, "strftime_now") && localtime_r(&(time_t){time(NULL)}, &today))
        strftime(date, sizeof date, "%d %b %Y", &today);
    chat->before = has_system ? qt_arena_format(arena,
                                                LLAMA_HEADER("system") LLAMA_KNOWLEDGE
                                                "Today Date: %s\n\n<|eot_id|>" LLAMA_HEADER("user"),
                                                date)
                              : LLAMA_HEADER("user");
    chat->trims = strstr(jinja, "trim");
    chat->after = "<|eot_id|>" LLAMA_HEADER("assistant");
    return true;
}

// The last `mark` with the spaces around it, which differ from version to version.
static const char *spaced_mark(const char *jinja, const char *mark, qt_arena *arena) {
    const char *last = jinja;
    for (const char *at = jinja + 1; (at = strstr(at, mark)); at++)
        last = at;
    return qt_arena_format(arena, "%s%s%s", last > jinja && last[-1] == ' ' ? " " : "", mark,
                           last[strlen(mark)] == ' ' ? " " : "");
}

static bool recognise_mistral(const char *jinja, qt_arena *arena, qt_chat_template *chat) {
    if (!strstr(jinja, "[INST]") || !strstr(jinja, "[/INST]") || strstr(jinja, "<<SYS>>") ||
        strstr(jinja, "[SYSTEM_PROMPT]"))
        return false;
    chat->before = spaced_mark(jinja, "[INST]", arena);
    chat->after = spaced_mark(jinja, "[/INST]", arena);
    return true;
}

qt_status qt_chat_template_recognise(const char *jinja, qt_arena *arena, qt_chat_template *chat,
                                     qt_error *err) {
    QT_AUTO(qt_buffer) plain = {0};
    qt_buffer_append_text(&plain, jinja);
    qt_replace_all(&plain, "\\n", "\n");
    QT_TRY(qt_buffer_check(&plain, err));
    jinja = qt_buffer_text(&plain);
    *chat = (qt_chat_template){.starts_with_bos = strstr(jinja, "bos_token")};
    if (assigns_text(jinja) ||
        !(recognise_llama3(jinja, arena, chat) || recognise_chatml(jinja, arena, chat) ||
          recognise_mistral(jinja, arena, chat)))
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "its chat template is not ChatML, Llama 3's or Mistral's; leave out --chat, and write "
                       "the template's marks in the prompt");
    return chat->before && chat->after ? QT_OK : QT_FAIL_MEMORY(err);
}

// One template, or a list of named ones.
static const char *default_template(const json_t *templates) {
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const char *name = qt_json_get_string(json_array_get(templates, i), "name");
        if (name && strcmp(name, "default") == 0)
            return qt_json_get_string(json_array_get(templates, i), "template");
    }
    return json_string_value(templates);
}

qt_status qt_chat_template_source(const qt_state_dict *dict, qt_buffer *jinja, qt_error *err) {
    const qt_attachment *own_file = qt_state_dict_attachment(dict, QT_FOLDER_PREFIX "chat_template.jinja");
    const qt_attachment *file =
        own_file ? own_file : qt_state_dict_attachment(dict, QT_FOLDER_PREFIX "tokenizer_config.json");
    if (!file)
        return QT_OK;
    QT_AUTO(qt_buffer) text = {0};
    json_auto_t *config = NULL;
    QT_TRY_AT(qt_read_folder_text(file, own_file ? jinja : &text, err), err, "%s", qt_path_name(file->name));
    if (!own_file) {
        QT_TRY_AT(qt_python_json_parse(text.data, text.size, &config, err), err, "tokenizer_config.json");
        const char *found = default_template(json_object_get(config, "chat_template"));
        qt_buffer_append_text(jinja, found ? found : "");
    }
    qt_replace_all(jinja, "\r\n", "\n"); // as Jinja reads its source
    return qt_buffer_check(jinja, err);
}

qt_status qt_chat_template_open(const qt_state_dict *dict, qt_arena *arena, qt_chat_template *chat,
                                qt_error *err) {
    QT_AUTO(qt_buffer) jinja = {0};
    QT_TRY(qt_chat_template_source(dict, &jinja, err));
    if (!jinja.size)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "has no chat template; leave out --chat, or take a model that was tuned to chat");
    return qt_chat_template_recognise(jinja.data, arena, chat, err);
}
