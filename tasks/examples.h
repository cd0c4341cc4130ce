// The example store: one split of any task in memory, as columns. An example is a range of tokens or of time
// steps on the target side, another on the source side if the text is parallel, and what is to be predicted.
#pragma once

#include "base/path.h"
#include "tasks/files/dataset.h"
#include "tasks/labelled/labels.h"
#include "tasks/squad/file.h"
#include "tasks/tagged/file.h"

// Ids end to end, in two bytes each until one needs four.
typedef struct qt_packed_ids {
    qt_buffer bytes;
    int64_t count;
    int64_t limit; // above every id that it has held
} qt_packed_ids;

static inline size_t qt_bytes_per_id(const qt_packed_ids *packed) {
    return packed->limit <= UINT16_MAX + 1 ? sizeof(uint16_t) : sizeof(int32_t);
}

static inline int32_t qt_packed_id(const qt_packed_ids *packed, int64_t position) {
    const void *ids = packed->bytes.data;
    if (qt_bytes_per_id(packed) == sizeof(uint16_t))
        return ((const uint16_t *)ids)[position];
    return ((const int32_t *)ids)[position];
}

qt_status qt_pack_ids(qt_packed_ids *packed, const int32_t *ids, size_t count, qt_error *err);
void qt_packed_ids_truncate(qt_packed_ids *packed, int64_t count);

typedef struct qt_range {
    int64_t start, length;
} qt_range;

// Appends to `ids`, which has room.
void qt_unpack_ids(const qt_packed_ids *packed, qt_range range, qt_ids *ids);

typedef struct qt_example_side {
    qt_packed_ids ids;
    int64_t count;
    // An int64_t for each example. Without `starts`, each begins where the one before it ends.
    qt_buffer starts, ends;
    int64_t unknown_words;
} qt_example_side;

static inline int64_t *qt_positions(const qt_buffer *column) {
    return (int64_t *)(void *)column->data;
}

// Empty on a side that has no examples.
qt_range qt_example_range(const qt_example_side *side, int64_t index);
// Adds the example that runs from the end of the last one to `end`.
qt_status qt_end_example(qt_example_side *side, int64_t end, qt_error *err);
// For a side whose examples may overlap or leave gaps.
qt_status qt_add_range(qt_example_side *side, qt_range range, qt_error *err);

// The files that the lines from `first_line` on came from.
typedef struct qt_shard {
    const qt_split_files *files;
    int64_t first_line;
} qt_shard;

// Where a SQuAD example's part of the passage lies.
typedef struct qt_passage_window {
    int32_t question;     // its index
    int32_t first, count; // among the example's tokens
    int32_t no_answer;    // the token that stands for "not here"
    int64_t first_span;   // the first token's place in `spans`
} qt_passage_window;

// What an embedder's examples consist of; see tasks/embedded/texts.h.
typedef struct qt_text_examples {
    int32_t texts, unpooled[2];            // as in qt_model_input
    int32_t distinct;                      // identities
    bool are_queries, scored, has_classes; // the last if every score is 0 or 1
} qt_text_examples;

typedef struct qt_examples {
    const char *path;
    qt_example_side sides[QT_SIDES];
    // Beside the target's ids, or empty: token types, and for a character CNN each word's place in `lexicon`.
    qt_packed_ids segments, spellings;
    qt_vocabulary lexicon;
    // Each example's qt_label_target: a class or a number. A span has two, its first and its last token. So
    // has a language model's window: how many of its tokens are only context, and the id that is fed before
    // them.
    qt_buffer targets;
    int64_t targets_each; // for several labels, and for an embedder
    bool unlabelled;      // the file has nothing to score by
    unsigned lacks;       // a bit for each of its task's metrics that this kind of file cannot give
    qt_text_examples embedded;
    double number_scale; // what the numbers were divided by

    // Text that is read by lines.
    int32_t sentence_start, sentence_end; // the first is fed before a text, and is not stored
    int64_t *table_lines;                 // for each pair, if they come from a table
    QT_VECTOR(qt_shard) shards;
    qt_buffer line_ends;      // once the lines are cut into blocks
    qt_buffer reference_text; // the target's lines as they were written, each ended by NUL
    const char **references;  // into it; NULL if it was not kept
    qt_text_form reference_form;

    // Series.
    float *series; // [steps, channels], in place of ids
    int64_t channels;
    qt_names names; // of the sequences, one for each example; or empty

    // Tagged words.
    qt_tagged_file tagged;
    qt_packed_ids tags; // beside the target's ids: 1 plus the class at a word's first token, and else 0

    // SQuAD.
    qt_squad squad;
    QT_VECTOR(qt_passage_window) windows; // one for each example
    qt_ids spans;                         // of the passages' tokens, as from qt_tokenize
    qt_arena arena;
} qt_examples;

void qt_examples_release(qt_examples *examples);

static inline int64_t qt_example_count(const qt_examples *examples) {
    return examples->sides[QT_TARGET].count;
}

static inline bool qt_examples_are_parallel(const qt_examples *examples) {
    return examples->sides[QT_SOURCE].count > 0;
}

static inline qt_label_target *qt_example_targets(const qt_examples *examples) {
    return (qt_label_target *)(void *)examples->targets.data;
}

qt_status qt_add_target_pair(qt_examples *examples, int32_t first, int32_t second, qt_error *err);
// Gives `count` examples the class or the number in a column, of the `rows` that qt_read_targets takes.
// Without a table, all get 0.
qt_status qt_label_examples(qt_examples *examples, const qt_model *model, const qt_table *table, int column,
                            const uint32_t *rows, size_t count, qt_error *err);
