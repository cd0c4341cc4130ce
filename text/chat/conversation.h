// A conversation in transformers' form, from the forms in which people save them.
#pragma once

#include "base/json.h"

// It owns a reference to each value.
typedef struct qt_conversation {
    json_t *messages;    // a list of objects, each with its role and, as a rule, its content
    json_t *tools;       // a list of their descriptions, or NULL
    json_t *documents;   // a list, or NULL
    json_t *keywords;    // an object of further variables for the template, or NULL
    bool asks_for_reply; // add_generation_prompt
} qt_conversation;

void qt_conversation_release(qt_conversation *conversation);

bool qt_is_message_list(const json_t *value);
// Whether the record is meant as a conversation, though it may be a faulty one. `key` is NULL, or the only
// key of the record that counts.
bool qt_looks_like_conversation(const json_t *record, const char *key);

// Fills a zeroed conversation from a list of messages, or from a record that has one, under `key` unless that
// is NULL. It reads the forms of transformers, TRL, ShareGPT, LLaMA-Factory, OpenAI and Anthropic.
qt_status qt_conversation_read(qt_conversation *conversation, json_t *record, const char *key, qt_error *err);

// Puts a system message first. Fails if there is one.
qt_status qt_conversation_add_system(qt_conversation *conversation, json_t *content, qt_error *err);

// Gives a new reference: to what a string holds if that is a JSON list or object, and else to the value.
qt_status qt_json_unwrap(json_t *value, json_t **inner, qt_error *err);
