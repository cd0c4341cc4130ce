#include "tests/support/toy_pretrained.h"

#include "base/json.h"
#include "base/path.h"
#include "base/random.h"
#include "convert/formats.h"
#include "model/model.h"

#include <string.h>

enum { FILLERS = 9, SYMBOLS = 7 + FILLERS };
static const char *const splits[] = {"train", "valid"};

// GPT-2 has no vocab.txt, so it gets the same words in a tokenizer.json.
static void write_tokenizer(const char *folder, bool as_json) {
    static const char *const first[] = {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "bad", "good"};
    const char *words = "";
    for (int id = 0; id < SYMBOLS; id++) {
        int filler = id - (int)QT_COUNT(first);
        const char *word = filler < 0 ? first[id] : test_format("w%d", filler);
        words = as_json ? test_format("%s%s\"%s\": %d", words, id ? ", " : "", word, id)
                        : test_format("%s%s\n", words, word);
    }
    if (as_json)
        words = test_format("{\"pre_tokenizer\": {\"type\": \"WhitespaceSplit\"}, \"model\": {\"type\": "
                            "\"WordPiece\", \"unk_token\": \"[UNK]\", \"vocab\": {%s}}}",
                            words);
    write_text(test_format("%s/%s", folder, as_json ? "tokenizer.json" : "vocab.txt"), words);
}

// Qwen2's class always reads bytes, so it gets the letters of the toy text.
static void write_letters(const char *folder) {
    const char *letters = "\"<|endoftext|>\": 0, \"w\": 1, \"Ġ\": 2, \"Ċ\": 3, \"Ġw\": 4";
    for (int digit = 0; digit < 10; digit++)
        letters = test_format("%s, \"%d\": %d", letters, digit, 5 + digit);
    write_text(test_format("%s/tokenizer.json", folder),
               test_format("{\"model\": {\"vocab\": {%s}, \"merges\": [\"Ġ w\"]}}", letters));
}

#define USUAL_SIZES                                                                                          \
    "\"num_hidden_layers\": 1, \"hidden_size\": 16, \"num_attention_heads\": 2, \"intermediate_size\": 32, " \
    "\"max_position_embeddings\""

// Each ends with the name of its number of positions.
static const char *sizes_of(const char *class_name) {
    static const char *const families[][2] = {
        {"GPT2", "\"model_type\": \"gpt2\", \"n_layer\": 1, \"n_embd\": 16, \"n_head\": 2, \"n_positions\""},
        {"Llama", "\"model_type\": \"llama\", \"num_key_value_heads\": 1, " USUAL_SIZES},
        {"Qwen2", "\"model_type\": \"qwen2\", \"num_key_value_heads\": 1, " USUAL_SIZES},
        {"Gemma2", "\"model_type\": \"gemma2\", \"num_key_value_heads\": 1, \"head_dim\": 8, "
                   "\"sliding_window\": 5, " USUAL_SIZES},
        {"Phi3", "\"model_type\": \"phi3\", \"num_key_value_heads\": 1, \"partial_rotary_factor\": "
                 "0.5, " USUAL_SIZES},
        {"Mixtral",
         "\"model_type\": \"mixtral\", \"num_key_value_heads\": 1, \"num_local_experts\": 6, " USUAL_SIZES},
        {"T5", "\"model_type\": \"t5\", \"num_layers\": 1, \"d_model\": 16, \"num_heads\": 2, \"d_kv\": 4, "
               "\"d_ff\": 32, \"decoder_start_token_id\": 0, \"eos_token_id\": 3, \"n_positions\""},
        {"Bart", "\"model_type\": \"bart\", \"d_model\": 16, \"encoder_layers\": 1, \"decoder_layers\": 1, "
                 "\"encoder_ffn_dim\": 32, \"decoder_ffn_dim\": 32, \"decoder_start_token_id\": 3, "
                 "\"eos_token_id\": 3, \"max_position_embeddings\""},
        {"Roberta", "\"model_type\": \"roberta\", " USUAL_SIZES},
        {"DistilBert", "\"model_type\": \"distilbert\", \"n_layers\": 1, \"dim\": 16, \"n_heads\": 2, "
                       "\"hidden_dim\": 32, \"max_position_embeddings\""},
        {"XLNet", "\"model_type\": \"xlnet\", \"n_layer\": 2, \"d_model\": 16, \"n_head\": 2, \"d_head\": 8, "
                  "\"d_inner\": 32, \"mem_len\""},
    };
    for (size_t i = 0; i < QT_COUNT(families); i++)
        if (strncmp(class_name, families[i][0], strlen(families[i][0])) == 0)
            return families[i][1];
    return "\"model_type\": \"bert\", " USUAL_SIZES;
}

void write_toy_pretrained(const char *folder, const char *class_name, const char *settings) {
    const char *sizes = sizes_of(class_name);
    bool is_bert = strncmp(class_name, "Bert", 4) == 0;
    const char *text =
        test_format("{%s\"architectures\": [\"%s\"], \"vocab_size\": %d, \"initializer_range\": 0.2, "
                    "%s: %d%s%s}",
                    is_bert ? "" : "\"tokenizer_class\": \"TokenizersBackend\", ", class_name, SYMBOLS, sizes,
                    TOY_POSITIONS, settings ? ", " : "", settings ? settings : "");
    QT_AUTO(qt_state_dict) dict = {.architecture = json_loads(text, 0, NULL)};
    assert_non_null(dict.architecture);
    QT_AUTO(qt_buffer) config = {0};
    assert_ok(qt_json_format(dict.architecture, &config, &test_error));
    write_text(test_format("%s/config.json", folder), config.data);
    json_object_set(dict.architecture, "name", json_object_get(dict.architecture, "model_type"));
    assert_ok(qt_model_initialise(&dict, 1, &test_error));
    assert_ok(qt_save_checkpoint(&dict, test_format("%s/model.safetensors", folder), NULL,
                                 &(qt_write_options){0}, &test_error));
    if (strstr(sizes, "decoder_start_token_id"))
        write_text(test_format("%s/tokenizer_config.json", folder), "{\"eos_token\": \"[SEP]\"}");
    if (strncmp(class_name, "Qwen2", 5) == 0)
        write_letters(folder);
    else
        write_tokenizer(folder, !is_bert);
}

void write_toy_text(const char *folder) {
    for (size_t split = 0; split < QT_COUNT(splits); split++) {
        QT_AUTO(qt_buffer) text = {0};
        for (int i = 0; i < (split ? 400 : 2000); i++)
            qt_buffer_format(&text, "w%d%c", i % FILLERS, i % 10 == 9 ? '\n' : ' ');
        write_text(test_format("%s/%s.txt", folder, splits[split]), text.data);
    }
}

static const char *fillers(qt_random *random) {
    const char *words = "";
    for (uint64_t count = 1 + qt_random_below(random, 4); count; count--)
        words = test_format("%sw%d ", words, (int)qt_random_below(random, FILLERS));
    return words;
}

// Sorted by label, as many real tables are.
void write_toy_reviews(const char *folder) {
    qt_random random = {.key = 1};
    for (size_t split = 0; split < QT_COUNT(splits); split++) {
        QT_AUTO(qt_buffer) text = {0};
        qt_buffer_append_text(&text, "text\tlabel\tstars\n");
        for (int i = 0, rows = split ? 20 : 160; i < rows; i++) {
            bool good = 2 * i < rows;
            const char *word = good ? "good" : "bad";
            qt_buffer_format(&text, "%s%s\t%s\t%.3f\n", fillers(&random), word, word,
                             2 * good + 0.1 * qt_random_uniform(&random));
        }
        write_text(test_format("%s/%s.tsv", folder, splits[split]), text.data);
    }
}

void write_toy_questions(const char *folder) {
    qt_random random = {.key = 1};
    for (size_t split = 0; split < QT_COUNT(splits); split++) {
        QT_AUTO(qt_buffer) text = {0};
        qt_buffer_append_text(&text, "{\"data\": [{\"paragraphs\": [");
        for (int i = 0; i < (split ? 20 : 160); i++) {
            const char *before = fillers(&random);
            qt_buffer_format(
                &text,
                "%s{\"context\": \"%sgood %s\", \"qas\": [{\"id\": \"q%d\", \"question\": \"w0\", "
                "\"answers\": [{\"text\": \"good\", \"answer_start\": %zu}]}]}",
                i ? ",\n" : "", before, fillers(&random), i, strlen(before));
        }
        qt_buffer_append_text(&text, "]}]}");
        write_text(test_format("%s/%s-v1.1.json", folder, split ? "dev" : "train"), text.data);
    }
}
