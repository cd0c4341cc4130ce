// Tiny Hugging Face folders with random weights, and data that they learn in a moment.
#pragma once

#include "tests/support/toy_run.h"

enum { TOY_POSITIONS = 32 };

// `class_name` is that of transformers, such as "BertForMaskedLM" or "GPT2LMHeadModel". `settings` adds to
// config.json, as in "\"vocab_size\": 9", or is NULL. The tokenizer knows the toy data's words.
void write_toy_pretrained(const char *folder, const char *class_name, const char *settings);

// Each writes FOLDER/train.* and FOLDER/valid.*.
void write_toy_text(const char *folder);      // the same words in a cycle
void write_toy_reviews(const char *folder);   // TSV: text, label (bad or good) and stars (a number)
void write_toy_questions(const char *folder); // SQuAD: the answer is the word "good"
