#include "tasks/plain/conversations.h"

#include "base/path.h"
#include "base/python_json.h"
#include "tasks/files/tables.h"
#include "tasks/plain/texts.h"
#include "text/chat/chat.h"
#include "text/tokenizer/description.h"

#include <inttypes.h>

typedef struct reading {
    const qt_task *task;
    qt_status (*take)(struct reading *state, json_t *record, qt_error *err);
    bool done;
    bool holds_conversations;
    qt_chat *chat;
    qt_conversation_visitor *visit;
    void *user;
} reading;

// The list of records within an object such as {"data": [...]}, or else the value itself.
static json_t *unwrap_records(const reading *state, json_t *value) {
    const char *named = state->task->options.text_columns[0];
    const char *key = NULL;
    json_t *member = NULL;
    json_t *records = value;
    int lists = 0;
    json_object_foreach(value, key, member) {
        const json_t *first = json_array_get(member, 0);
        if (!qt_is_message_list(member) && qt_looks_like_conversation(first, named)) {
            records = member;
            lists++;
        }
    }
    return lists == 1 && !qt_looks_like_conversation(value, named) ? records : value;
}

// A value is a record, or an array of them.
static qt_status take_records(reading *state, json_t *value, qt_error *err) {
    value = unwrap_records(state, value);
    if (!json_is_array(value) || qt_is_message_list(value))
        return state->take(state, value, err);
    for (size_t i = 0; i < json_array_size(value) && !state->done; i++)
        QT_TRY_AT(state->take(state, json_array_get(value, i), err), err, "record %zu", i + 1);
    return QT_OK;
}

static qt_status read_document(reading *state, const char *path, qt_error *err) {
    QT_AUTO(qt_buffer) text = {0};
    json_auto_t *document = NULL;
    json_error_t fault;
    QT_TRY(qt_read_data_file(&text, path, state->task->options.dataset.encoding, err));
    QT_TRY(qt_python_json_load(text.data, text.size, &document, &fault, err));
    if (!document && state->chat)
        return QT_FAIL(err, QT_ERR_INPUT, "%s: line %d: not valid JSON (%s); repair the file", path,
                       fault.line, fault.text);
    if (document)
        QT_TRY_AT(take_records(state, document, err), err, "%s", path);
    return QT_OK;
}

static qt_status take_row(reading *state, const qt_table *table, size_t row, qt_error *err) {
    json_auto_t *record = json_object();
    qt_text cells = qt_table_row_cells(table, row);
    for (size_t column = 0; column < table->columns.count; column++) {
        qt_text cell = qt_next_cell(&cells);
        if (qt_text_starts_with(cell, qt_text_of("[{'")) &&
            memmem(cell.data, cell.size, "'role':", strlen("'role':")))
            return QT_FAIL(
                err, QT_ERR_INPUT,
                "has messages as Python prints them, which is not JSON; save the data with to_json");
        QT_TRY(qt_json_set(record, table->columns.items[column], json_stringn(cell.data, cell.size), err));
    }
    return state->take(state, record, err);
}

// A table such as CSV, with the JSON of the messages in a column. `lines` is past its header, and its first
// row tells whether the table is worth reading.
static qt_status read_rows(reading *state, qt_text_reader *lines, const char *path, qt_error *err) {
    static const char *const SIGNS[] = {"\"role\"", "\"from\"", "'role'"};
    qt_text line;
    if (state->task->format != QT_DATA_TABLE || !qt_next_text(lines, &line, err))
        return lines->status;
    bool is_likely = false;
    for (size_t i = 0; i < QT_COUNT(SIGNS); i++)
        is_likely |= strstr(line.data, SIGNS[i]) && strstr(line.data, "[{");
    if (!is_likely)
        return QT_OK;
    QT_AUTO(qt_table) table = {0};
    QT_TRY(qt_table_read(&table, path, &(qt_table_options){.encoding = state->task->options.dataset.encoding},
                         err));
    for (size_t row = 0; row < table.rows.count && !state->done; row++)
        QT_TRY_AT(take_row(state, &table, row, err), err, "%s: line %" PRId64, path,
                  qt_table_line(&table, row));
    return QT_OK;
}

// JSON Lines, unless the first line only opens a value. Before there is a template, what is not JSON is no
// fault.
static qt_status read_records(reading *state, const char *path, qt_error *err) {
    QT_AUTO(qt_text_reader) reader = {0};
    QT_TRY(qt_open_lines(&reader, path, state->task->options.dataset.encoding, NULL, err));
    qt_text line;
    for (int64_t number = 1, records = 0; !state->done && qt_next_text(&reader, &line, err); number++) {
        line = qt_text_trim(line);
        if (!line.size)
            continue;
        if (!records && line.data[0] != '{' && line.data[0] != '[')
            return read_rows(state, &reader, path, err);
        json_auto_t *value = NULL;
        json_error_t fault;
        QT_TRY(qt_python_json_load(line.data, line.size, &value, &fault, err));
        if (!value && !records && json_error_code(&fault) == json_error_premature_end_of_input)
            return read_document(state, path, err);
        if (!value && !state->chat)
            break;
        if (!value)
            return QT_FAIL(err, QT_ERR_INPUT,
                           "%s: line %" PRId64 ": not valid JSON (%s); repair or remove that line", path,
                           number, fault.text);
        QT_TRY_AT(take_records(state, value, err), err, "%s: line %" PRId64, path, number);
        records++;
    }
    return reader.status;
}

static qt_status recognise(reading *state, json_t *record, qt_error *err) {
    (void)err;
    state->done = true;
    state->holds_conversations = qt_looks_like_conversation(record, state->task->options.text_columns[0]);
    return QT_OK;
}

qt_status qt_holds_conversations(const qt_task *task, const char *path, bool *holds, qt_error *err) {
    reading state = {task, recognise, .done = qt_path_has_ending(path, ".npz")};
    if (!state.done)
        QT_TRY(read_records(&state, path, err));
    *holds = state.holds_conversations;
    return QT_OK;
}

qt_status qt_refuse_conversations(const qt_task *task, qt_error *err) {
    const char *path = qt_task_main_file(task);
    bool holds = false;
    if (path)
        QT_TRY(qt_holds_conversations(task, path, &holds, err));
    return holds ? QT_FAIL(err, QT_ERR_INPUT,
                           "%s: holds conversations, which only a chat model can read; give plain text", path)
                 : QT_OK;
}

static qt_status add_conversation(reading *state, json_t *record, qt_error *err) {
    const qt_task *task = state->task;
    QT_AUTO(qt_conversation) conversation = {0};
    QT_AUTO(qt_ids) ids = {0};
    QT_TRY(qt_check_stop(task->reporter, err));
    QT_TRY(qt_conversation_read(&conversation, record, task->options.text_columns[0], err));
    QT_TRY(qt_chat_tokenize(state->chat, &conversation, &ids, err));
    return state->visit(state->user, &ids, &state->done, err);
}

qt_status qt_read_conversations(const qt_task *task, const qt_model *model, const char *path,
                                qt_conversation_visitor *visit, void *user, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    QT_AUTO(qt_chat) chat = {.reporter = task->reporter};
    reading state = {task, add_conversation, .chat = &chat, .visit = visit, .user = user};
    QT_TRY_AT(qt_chat_template_open(model->dict, NULL, task->codec.tokenizer, &scratch, &chat.template, err),
              err, "%s: holds conversations: %s", path, qt_model_path(model));
    return read_records(&state, path, err);
}
