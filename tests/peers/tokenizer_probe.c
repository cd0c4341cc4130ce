// Shows a folder's tokenizer to tests/peers/hf/ and bench/run tokenizer.
//
//     tokenizer_probe encode FOLDER   for each text: its ids, their spans
//     tokenizer_probe frame FOLDER    for each text: ids and segments alone, then with the one before
//     tokenizer_probe decode FOLDER   for each list of ids: its text, and that without special tokens
//     tokenizer_probe chat FOLDER     for each JSON object of a template and apply_chat_template's arguments,
//                                     or of a template and a `record` of data: the text, and any refusal
//     tokenizer_probe time FOLDER     the processor seconds that the ids of all texts take, as a double
//     tokenizer_probe facts FOLDER    size, bos, eos, unknown, sep, pad, cls, mask; then max_length,
//                                     truncates_left, pads_left, gives_segments
//
// Both standard input and standard output are records: a 32-bit size, then that many bytes.
#include "base/path.h"
#include "families/others.h"
#include "text/chat/chat.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

typedef QT_VECTOR(qt_text) records;

static void read_all(FILE *file, qt_buffer *bytes) {
    char block[65536];
    while (!feof(file) && !ferror(file))
        qt_buffer_append(bytes, block, fread(block, 1, sizeof block, file));
}

static qt_status attach_files(qt_state_dict *dict, const char *folder, qt_error *err) {
    static const char *const NAMES[] = {"hf/tokenizer.json",
                                        "hf/tokenizer_config.json",
                                        "hf/special_tokens_map.json",
                                        "hf/added_tokens.json",
                                        "hf/vocab.txt",
                                        "hf/vocab.json",
                                        "hf/merges.txt",
                                        "hf/config.json"};
    for (size_t i = 0; i < QT_COUNT(NAMES); i++) {
        const char *path = qt_path_join(&dict->arena, folder, NAMES[i] + strlen("hf/"));
        FILE *file = path ? fopen(path, "rb") : NULL;
        if (!file)
            continue;
        QT_AUTO(qt_buffer) bytes = {0};
        read_all(file, &bytes);
        fclose(file);
        QT_TRY(qt_state_dict_attach_copy(dict, NAMES[i], qt_buffer_text(&bytes), bytes.size, err));
    }
    return qt_tokenizer_drop_twins(dict, qt_tokenizer_of_type, err);
}

static qt_status read_records(qt_arena *arena, records *all, qt_error *err) {
    for (uint32_t size = 0; fread(&size, sizeof size, 1, stdin) == 1;) {
        char *bytes = NULL;
        QT_TRY(QT_NEW(arena, bytes, size, err));
        if (fread(bytes, 1, size, stdin) != size)
            return QT_FAIL(err, QT_ERR_INPUT, "a record is cut short");
        QT_TRY(QT_PUSH(arena, all, ((qt_text){bytes, size}), err));
    }
    return QT_OK;
}

static void write_record(const void *bytes, size_t size) {
    fwrite(&(uint32_t){(uint32_t)size}, sizeof(uint32_t), 1, stdout);
    if (size)
        fwrite(bytes, 1, size, stdout);
}

static void write_ids(const qt_ids *ids) {
    write_record(ids->items, ids->count * sizeof *ids->items);
}

// The ids come from a call without spans, which takes other paths.
static qt_status encode(qt_tokenizer *tokenizer, qt_text text, qt_error *err) {
    QT_AUTO(qt_ids) ids = {0};
    QT_AUTO(qt_ids) spans = {0};
    QT_TRY(qt_tokenize(tokenizer, text, &ids, NULL, err));
    write_ids(&ids);
    size_t count = ids.count;
    QT_TRY(qt_tokenize(tokenizer, text, &ids, &spans, err));
    if (ids.count != 2 * count ||
        (count && memcmp(ids.items, ids.items + count, count * sizeof *ids.items) != 0))
        return QT_FAIL(err, QT_ERR_INPUT, "asking for spans changed the ids");
    write_ids(&spans);
    return QT_OK;
}

static qt_status frame(qt_tokenizer *tokenizer, qt_text first, qt_text second, qt_error *err) {
    QT_AUTO(qt_ids) a = {0};
    QT_AUTO(qt_ids) b = {0};
    QT_TRY(qt_tokenize(tokenizer, first, &a, NULL, err));
    QT_TRY(qt_tokenize(tokenizer, second, &b, NULL, err));
    for (int count = 1; count <= 2; count++) {
        QT_AUTO(qt_ids) ids = {0};
        QT_AUTO(qt_ids) segments = {0};
        QT_TRY(qt_tokenizer_frame(tokenizer, (qt_id_run[]){{a.items, a.count}, {b.items, b.count}}, count,
                                  &ids, &segments, NULL, err));
        write_ids(&ids);
        write_ids(&segments);
    }
    return QT_OK;
}

static qt_status decode(const qt_tokenizer *tokenizer, qt_text ids, qt_error *err) {
    for (int skips = 0; skips < 2; skips++) {
        QT_AUTO(qt_buffer) text = {0};
        qt_tokenizer_decode(tokenizer, (qt_id_run){(const int32_t *)ids.data, ids.size / sizeof(int32_t)},
                            skips, &text);
        QT_TRY(qt_buffer_check(&text, err));
        write_record(text.data, text.size);
    }
    return QT_OK;
}

static json_t *take(json_t *object, const char *key) {
    json_t *value = json_incref(json_object_get(object, key));
    json_object_del(object, key);
    return value;
}

static qt_status render(qt_tokenizer *tokenizer, qt_text record, qt_buffer *text, qt_error *err) {
    QT_AUTO(qt_state_dict) dict = {0};
    json_auto_t *request = NULL;
    QT_AUTO(qt_chat) chat = {0};
    QT_AUTO(qt_conversation) conversation = {0};
    QT_TRY(qt_json_parse_with_nul(record.data, record.size, &request, err));
    const char *source = qt_json_get_string(request, "template");
    QT_TRY(qt_state_dict_attach_copy(&dict, "hf/chat_template.jinja", source, strlen(source), err));
    QT_TRY(qt_chat_template_open(&dict, NULL, tokenizer, &dict.arena, &chat.template, err));
    if (json_object_get(request, "record")) {
        QT_TRY(qt_conversation_read(&conversation, json_object_get(request, "record"), NULL, err));
        return qt_chat_text(&chat, &conversation, text, err);
    }
    json_decref(take(request, "template"));
    json_auto_t *asks_for_reply = take(request, "add_generation_prompt");
    conversation =
        (qt_conversation){take(request, "messages"), take(request, "tools"), take(request, "documents"),
                          json_incref(request), json_is_true(asks_for_reply)};
    return qt_chat_render(&chat.template, &conversation, text, err);
}

static void chat(qt_tokenizer *tokenizer, qt_text record) {
    QT_AUTO(qt_buffer) text = {0};
    qt_error refusal;
    bool works = render(tokenizer, record, &text, &refusal) == QT_OK;
    write_record(text.data, works ? text.size : 0);
    write_record(refusal.message, works ? 0 : strlen(refusal.message));
}

static double processor_seconds(void) {
    return (double)clock() / CLOCKS_PER_SEC;
}

static qt_status measure(qt_tokenizer *tokenizer, const records *texts, qt_error *err) {
    QT_AUTO(qt_ids) ids = {0};
    double start = processor_seconds();
    for (size_t i = 0; i < texts->count; i++)
        QT_TRY(qt_tokenize(tokenizer, texts->items[i], &ids, NULL, err));
    write_record(&(double){processor_seconds() - start}, sizeof(double));
    return QT_OK;
}

static qt_status run(const char *command, const char *folder, qt_error *err) {
    QT_AUTO(qt_state_dict) dict = {0};
    qt_tokenizer *tokenizer = NULL;
    records input = {0};
    QT_TRY(attach_files(&dict, folder, err));
    QT_TRY(qt_tokenizer_open(&dict, qt_tokenizer_of_type, &dict.arena, &tokenizer, err));
    QT_TRY(read_records(&dict.arena, &input, err));
    if (strcmp(command, "time") == 0)
        return measure(tokenizer, &input, err);
    if (strcmp(command, "facts") == 0) {
        const qt_tokenizer_facts *facts = qt_tokenizer_facts_of(tokenizer);
        int32_t ids[] = {facts->size, facts->bos, facts->eos, facts->unknown,
                         facts->sep,  facts->pad, facts->cls, facts->mask};
        int32_t settings[] = {facts->max_length, facts->truncates_left, facts->pads_left,
                              facts->gives_segments};
        write_record(ids, sizeof ids);
        write_record(settings, sizeof settings);
    }
    for (size_t i = 0; i < input.count; i++) {
        if (strcmp(command, "encode") == 0)
            QT_TRY(encode(tokenizer, input.items[i], err));
        else if (strcmp(command, "chat") == 0)
            chat(tokenizer, input.items[i]);
        else if (strcmp(command, "frame") == 0)
            QT_TRY(frame(tokenizer, input.items[i], input.items[i ? i - 1 : 0], err));
        else
            QT_TRY(decode(tokenizer, input.items[i], err));
    }
    return QT_OK;
}

int main(int count, char **arguments) {
    qt_error err = {QT_ERR_USAGE, "see the head of tokenizer_probe.c"};
    if (count == 3 && run(arguments[1], arguments[2], &err) == QT_OK)
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
