// The options that choose a task, and say how its data is read and batched.
#include "jobs/groups/groups.h"

#include "families/limits.h"
#include "tasks/task.h"
#include "text/pipeline/bpe_codes.h"

#define FIELD QT_TASK_FIELD
#define STEP(member) QT_FIELD_IN(QT_PART_PIPELINE, qt_pipeline_options, member)
#define TOKENS QT_RANGE(1, QT_MAX_POSITIONS)

static const qt_option task[] = {
    {"task", FIELD(name), "NAME", "default: what the model and the data suggest", QT_CHOICES(QT_TASK_NAMES),
     .resuming = QT_DEFINING},
    {"context", FIELD(tokens_per_sample), "N",
     "the most tokens that the model sees at once; default: its positions, at most 1024 for text and 384 for "
     "SQuAD",
     .aliases = "max-seq-length block-size bptt", TOKENS},
    {"stride", FIELD(stride), "N", "perplexity: tokens from one window to the next; default: --context",
     TOKENS},
    {"first-tokens", FIELD(first_tokens), "N", "score only the first N tokens of a text", QT_RANGE(2, 1e15)},
    {"mask-prob", FIELD(mask_probability), "P", "masked_lm: the share of tokens to predict; default 0.15",
     .aliases = "mlm-probability", QT_RANGE(0.001, 1)},
    {"label", FIELD(label_column), "COLUMN", "a table's labels; default: found by name",
     .resuming = QT_DEFINING},
    {"text", FIELD(text_columns[0]), "COLUMN", "its texts; default: found by name", .resuming = QT_DEFINING},
    {"text-pair", FIELD(text_columns[1]), "COLUMN", "the second text of each pair, or a translator's target",
     .resuming = QT_DEFINING},
    {"decimal-mark", FIELD(decimal_mark), "MARK", "of a table's numbers; default: what the file shows",
     QT_CHOICES("point", "comma")},
    {"doc-stride", FIELD(doc_stride), "N", "squad: tokens by which windows of a passage overlap; default 128",
     TOKENS},
    {"max-answer-length", FIELD(max_answer_length), "N", "squad: the longest answer, in tokens; default 30",
     TOKENS},
    {"prompt", FIELD(prompt), "TEXT", "embedding: what goes before each text or query; default: the model's"},
    {"prompt-name", FIELD(prompt_name), "NAME", "embedding: one of the model's own prompts, such as query"},
    {"document-prompt", FIELD(document_prompt), "TEXT",
     "embedding: what goes before the second text of a pair"},
};
const qt_option_group qt_task_group = QT_GROUP("Task", task);

static const qt_option series[] = {
    {"sequence", FIELD(sequence_column), "COLUMN", "tells a table's sequences apart; default: found by name"},
    {"time", FIELD(time_column), "COLUMN",
     "orders the rows, or none for the file's order; default: found by name or by its dates"},
    {"window", FIELD(window), "N", "predict for each row, from the N rows up to it",
     QT_RANGE(1, QT_MAX_POSITIONS)},
    {"features", FIELD(features), "A,B",
     "the columns to read; default: all numbers but times and what rises steadily"},
    {"head", FIELD(head), "NAME", "bilstm: the task whose head to use"},
};
const qt_option_group qt_series_group = QT_GROUP("Series and heads", series);

static const qt_option words[] = {
    {"vocab", FIELD(vocab_file), "FILE",
     "a recurrent model's words by id: a pickled list, JSON, or one on each line"},
    {"classes", FIELD(classes), "A,B",
     "the names of a converted classifier's classes, or of a new head's tags or labels; default: 0, 1 and so "
     "on"},
    {"keep-standardization", FIELD(keeps_standardisation), NULL,
     "export a recurrent model's weights as they are, for code that standardises by itself"},
};
const qt_option_group qt_state_dict_group = QT_GROUP("Bare state dicts of recurrent models", words);

static const qt_option data[] = {
    {"no-standardize", FIELD(no_standardise), NULL, "series: keep each feature's mean and deviation"},
    {"variable-windows", FIELD(variable_windows), NULL,
     "awd_lstm: draw each window's length, and scale the rate by it"},
    {"word-vectors", FIELD(word_vectors), "FILE", "bilstm: start from these vectors, in GloVe's text form"},
};
const qt_option_group qt_recurrent_data_group = QT_GROUP("Data of recurrent models", data);

static const qt_option pipeline[] = {
    {"tokenizer", STEP(tokenizer), "NAME", "how raw text is split into words; default: the model's",
     QT_CHOICES("moses", "space"), .resuming = QT_ABSORBED},
    {"moses-no-dash-splits", STEP(moses_no_dash_splits), NULL, "keep hyphenated words whole"},
    {"moses-no-escape", STEP(moses_no_escape), NULL, "do not write quotes as &quot; and the like"},
    {"lowercase", STEP(lowercase), NULL, "turn raw text into lower case"},
    {"bpe-codes", STEP(bpe_codes), "FILE", "split words by the codes of subword-nmt or fastBPE"},
    {"sentencepiece-model", STEP(sentencepiece_model), "FILE", "split text by a SentencePiece model"},
    {"bpe", STEP(bpe), "NAME", "the kind of subwords; it follows from their file",
     QT_CHOICES("subword_nmt", "fastbpe", "sentencepiece"), .resuming = QT_ABSORBED},
};
const qt_option_group qt_pipeline_group = QT_GROUP("Raw text, for a fairseq model", pipeline);
const qt_option_group qt_raw_text_group = QT_GROUP(NULL, pipeline);

static const qt_option languages[] = {
    {"source-lang", FIELD(dataset.source_language), "LANG",
     "the language to translate from; default: the model's, or the data's", .short_name = 's'},
    {"target-lang", FIELD(dataset.target_language), "LANG", "the language to translate into",
     .short_name = 't'},
    {"model-task", FIELD(model_task), "NAME",
     "T5, BART: the task in its config.json whose prefix and search to use; default: that of the languages"},
    {"prefix", FIELD(prefix), "TEXT", "T5: put this before each source, in place of a task's prefix",
     .aliases = "source-prefix"},
    {"select", FIELD(select), "PATH", "one of several state dicts in the checkpoint; inspect lists them",
     .resuming = QT_ONCE},
    {"dict-dir", FIELD(dictionary_folder), "DIR", "the dict.*.txt of a checkpoint that has no vocabulary"},
    {"encoding", FIELD(dataset.encoding), "NAME",
     "of text and tables without a byte order mark, such as cp1252; default: UTF-8"},
};
const qt_option_group qt_language_group = QT_GROUP("Checkpoint, languages and raw text", languages);

static const qt_option raw_input[] = {
    {"learn-bpe", STEP(learn_bpe), "N", "for a new model: learn N merges from both languages together",
     QT_RANGE(1, QT_MAX_BPE_MERGES), .resuming = QT_ABSORBED},
    {"pretokenized", STEP(pretokenized), NULL, "the input has been through the model's pipeline already"},
};
const qt_option_group qt_raw_input_group = QT_GROUP(NULL, raw_input);

static const qt_option batches[] = {
    {"max-tokens", FIELD(max_tokens), "N",
     "the most tokens in a batch, counted as if padded; 4096 without --batch-size",
     QT_RANGE(1, QT_MAX_BATCH_TOKENS)},
    {"batch-size", FIELD(batch_size), "N", "the most samples in a batch", .aliases = "max-sentences",
     QT_RANGE(1, QT_MAX_BATCH_TOKENS)},
    {"required-batch-size-multiple", FIELD(batch_size_multiple), "N",
     "round batches down to a multiple of N samples; default 8", QT_RANGE(1, QT_MAX_BATCH_TOKENS)},
    {"tokens-per-sample", FIELD(tokens_per_sample), "N",
     "the length of a language model's samples; default: the model's, or 1024",
     QT_RANGE(1, QT_MAX_POSITIONS)},
    {"sample-break-mode", FIELD(break_mode), "MODE", "where a language model's samples may end",
     QT_CHOICES("none", "complete", "eos")},
    {"truncate-source", FIELD(truncate_source), NULL,
     "cut a source that is too long for the model, and keep it"},
    {"skip-invalid-size-inputs-valid-test", FIELD(skip_overlong), NULL,
     "leave out scored samples that are too long for the model"},
};
const qt_option_group qt_batch_group = QT_GROUP("Batches", batches);
