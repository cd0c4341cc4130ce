// Embedders, token classifiers and several labels: learning them, quantizing them, and what is said of files
// that do not fit. tests/peers/hf/test_heads.py checks their arithmetic.
#include "base/buffer.h"
#include "base/path.h"
#include "base/random.h"
#include "convert/formats.h"
#include "tests/support/toy_pretrained.h"

#include <math.h>

#define RUN(...) QTOOL_LINE("%s --threads 1", test_format(__VA_ARGS__))
#define TUNE "--finetune-from-model model --lr 0.01 --batch-size 16 --save-dir run"
#define TUNED "run/checkpoint_last.bin"
#define MODULE(path, class) "{\"path\": \"" path "\", \"type\": \"sentence_transformers.models." class "\"}"
#define POOLED MODULE("", "Transformer") ", " MODULE("1_Pooling", "Pooling")
#define assert_refused(result, ...)                \
    do {                                           \
        run_result refused = (result);             \
        assert_in_range(refused.status, 1, 2);     \
        assert_contains(refused.err, __VA_ARGS__); \
    } while (0)

enum { WORDS = 8 };

// `row` appends one that is made of three words, by their numbers.
static void write_rows(const char *path, const char *header, void (*row)(qt_buffer *, const int *)) {
    QT_AUTO(qt_buffer) text = {0};
    qt_random random = {.key = 1};
    qt_buffer_append_text(&text, header);
    for (int i = 0; i < 64; i++) {
        int words[3];
        for (size_t k = 0; k < QT_COUNT(words); k++)
            words[k] = (int)qt_random_below(&random, WORDS);
        row(&text, words);
    }
    write_text(path, text.data);
}

static void tagged_sentence(qt_buffer *text, const int *words) {
    static const char *const tags[WORDS] = {"O", "O", "O", "O", "B-PER", "I-PER", "B-LOC", "B-LOC"};
    for (int i = 0; i < 3; i++)
        qt_buffer_format(text, "w%d %s\n", words[i], tags[words[i]]);
    qt_buffer_append_text(text, "\n");
}

static void flagged_text(qt_buffer *text, const int *words) {
    qt_buffer_format(text, "w%d w%d,%d,%d\n", words[0], words[0], words[0] % 2, words[0] / 4);
}

static void query_and_document(qt_buffer *text, const int *words) {
    qt_buffer_format(text, "w%d,w%d w%d\n", words[0], (words[0] + 3) % WORDS, (words[0] + 3) % WORDS);
}

static void three_words(qt_buffer *text, const int *words) {
    qt_buffer_format(text, "w%d w%d w%d\n", words[0], words[1], words[2]);
}

static void write_embedder(void) {
    write_toy_pretrained("model", "BertModel", NULL);
    write_text("model/modules.json", "[" POOLED "]");
    write_text("model/1_Pooling/config.json", "{\"pooling_mode\": \"mean\"}");
    write_rows("texts.txt", "", three_words);
}

static double score(const char *line, const char *name) {
    return last_number(RUN("eval %s --json", line), NULL, name);
}

static double checked(const char *line, const char *name) {
    run_result result = RUN("quantize %s -o small.bin --force --json", line);
    assert_exit(result, 0);
    return number_in(json_object_get(json_array_get(json_lines(result), 0), "check"), name);
}

static void an_encoder_learns_tags_and_keeps_them_when_quantized(void **state) {
    (void)state;
    write_toy_pretrained("model", "BertForMaskedLM", NULL);
    write_rows("tags.txt", "", tagged_sentence);
    write_rows("texts.txt", "", three_words);
    run_result result = RUN("train tags.txt " TUNE " --max-epoch 10");
    assert_contains(result.err, "BertForTokenClassification", "'B-LOC', 'B-PER', 'I-PER', 'O'");
    assert_close(score(TUNED " tags.txt", "f1"), 100, 0);
    assert_close(checked(TUNED " --preset int8 --data texts.txt", "agreement"), 100, 0);
    write_text("raw.txt", "w0  w4 w5 w1\n\nw6\n");
    assert_contains(RUN("predict small.bin raw.txt --json").out,
                    "[{\"text\":\"w4 w5\",\"start\":4,\"end\":9,\"label\":\"PER\"",
                    "{\"row\":2,\"entities\":[],\"words\":[]}");
    // In pieces of two words, an entity still spans them.
    result = RUN("predict small.bin raw.txt --context 4 --batch-size 1");
    assert_contains(result.out, "row,word,start,end,prediction,probability\n1,w0,0,2,O,", "\n1,w5,7,9,I-PER,",
                    "\n3,w6,0,2,B-LOC,");
    assert_contains(result.err, "1 of 3 texts have over 4 tokens");
}

static void tags_are_read_from_each_form_and_faults_are_placed(void **state) {
    (void)state;
    write_toy_pretrained("model", "BertForTokenClassification",
                         "\"id2label\": {\"0\": \"NOUN\", \"1\": \"VERB\"}");
    write_text("a.conllu",
               "# sent_id = 1\n1-2\tw1w2\t_\t_\t_\t_\t_\t_\t_\t_\n1\tw1\tx\tNOUN\t_\t_\t0\t_\t_\t_\n"
               "2\t#\tx\tVERB\t_\t_\t1\t_\t_\t_\n\n1\tw3\tx\tVERB\t_\t_\t0\t_\t_\t_\n");
    double loss = score("model a.conllu", "loss");
    write_text("a.tsv", "word\ttag\nw1\tNOUN\n#\tVERB\n\nw3\tVERB\n");
    write_text("a.txt", "w1 NOUN x\n# VERB x\n\nw3 VERB x\n");
    write_text("a.csv", "words,labels\n['w1' '\\x23'],[0 1]\n['w3'],[1]\n");
    const char *const lines[] = {"model a.tsv", "model a.txt --label 2", "model a.csv"};
    for (size_t i = 0; i < QT_COUNT(lines); i++)
        assert_close(score(lines[i], "loss"), loss, 0);
    assert_refused(RUN("eval model a.txt"), "a.txt: line 1", "unknown label 'x'", "'NOUN', 'VERB'");
    assert_refused(RUN("eval model a.txt --label pos"), "3 columns without names");
    assert_refused(RUN("eval model %s", write_text("b.conll", "w1 NOUN\nw2\n")), "line 2: has 1 columns");
    assert_refused(RUN("eval model %s", write_text("b.txt", "w1 w2 w3\nw2\n")), "has only texts", "CoNLL");
    write_text("b.jsonl",
               "{\"tokens\": [\"w1\"], \"tags\": [0]}\n{\"tokens\": [\"w1\"], \"tags\": [0, 1]}\n");
    assert_refused(RUN("eval model b.jsonl"), "line 2", "2 tags for 1 words");
    assert_refused(RUN("eval model %s", write_text("b.csv", "id,tokens,tags\n1,['w1],[0]\n")), "line 2",
                   "no flat list");
}

static void numbered_tags_can_be_named(void **state) {
    (void)state;
    write_toy_pretrained("model", "RobertaForMaskedLM", NULL);
    write_text(
        "a.jsonl",
        "{\"tokens\": [\"w1\", \"w2\"], \"ner_tags\": [0, 1]}\n{\"tokens\": [\"w1\"], \"ner_tags\": [0]}\n");
    assert_contains(RUN("train a.jsonl " TUNE "1 --max-update 1").err, "F1 counts words", "--classes");
    assert_exit(RUN("train a.jsonl " TUNE " --max-update 20 --classes O,B-X"), 0);
    assert_contains(RUN("predict " TUNED " a.jsonl").out, "1,w2,3,5,B-X,");
}

static void an_encoder_learns_several_labels_and_keeps_them_when_quantized(void **state) {
    (void)state;
    write_toy_pretrained("model", "DistilBertForMaskedLM", NULL);
    write_rows("flags.csv", "text,odd,high\n", flagged_text);
    assert_exit(RUN("train flags.csv --task multi_label_classification " TUNE " --max-epoch 25"), 0);
    assert_close(score(TUNED " flags.csv", "exact_match"), 100, 0);
    assert_close(checked(TUNED " --preset int8 --data flags.csv", "agreement"), 100, 0);
    write_text("lists.csv", "text,labels\nw5 w5,high|odd\nw0 w0,\n");
    assert_close(score("small.bin lists.csv", "f1"), 100, 0);
    assert_contains(RUN("predict small.bin lists.csv").out, "row,prediction,p(odd),p(high)\n1,odd|high,0.",
                    "\n2,,");
    assert_refused(RUN("eval small.bin %s", write_text("a.csv", "text,labels\nw5,odd|low\n")), "line 2",
                   "unknown label 'low'");
    assert_refused(RUN("eval small.bin %s", write_text("a.csv", "text,odd,high\nw5,1,-1\n")), "'high'",
                   "neither 0 nor 1");
    assert_refused(RUN("eval small.bin %s", write_text("a.csv", "text,odd\nw5,1\n")),
                   "no column for the model's label 'high'");
}

static void an_embedder_learns_to_retrieve(void **state) {
    (void)state;
    write_embedder();
    write_rows("data/train.csv", "query,document\n", query_and_document);
    write_rows("data/valid.csv", "query,document\n", query_and_document);
    assert_true(score("model data", "accuracy") < 50);
    assert_refused(RUN("train data " TUNE " --best-checkpoint-metric spearman"), "give no spearman");
    assert_exit(RUN("train data " TUNE " --max-epoch 40 --dropout 0 --best-checkpoint-metric ndcg@10"), 0);
    assert_close(score(TUNED " data", "ndcg@10"), 100, 0);
    assert_refused(RUN("eval model texts.txt"), "has only texts", "pairs of texts");
    assert_refused(RUN("predict model texts.txt --prompt-name query"), "no prompt named 'query'");
}

static void an_embedder_is_a_bare_encoder_to_other_tasks(void **state) {
    (void)state;
    write_embedder();
    write_toy_reviews("reviews");
    assert_contains(RUN("train reviews " TUNE " --max-update 1").err,
                    "becomes a BertForSequenceClassification");
    assert_exit(QTOOL_LINE("convert " TUNED " --to hf -o tuned"), 0);
    assert_false(qt_path_exists("tuned/modules.json") || qt_path_exists("tuned/1_Pooling"));
    // Earlier releases left the modules with the classifier.
    write_text("tuned/modules.json", "[" POOLED "]");
    assert_contains(RUN("predict tuned reviews --split valid").out, "p(good)");
}

// It keeps the first `outputs` of the toy model's width, doubled.
static void write_dense(int outputs) {
    QT_AUTO(qt_state_dict) model = {0};
    QT_AUTO(qt_state_dict) dense = {0};
    assert_ok(qt_open_checkpoint(&model, "model", NULL, &test_error));
    int64_t width = model.tensors.items[0]->shape.dims[model.tensors.items[0]->shape.rank - 1];
    float *weight = test_alloc((size_t)(outputs * width), sizeof *weight);
    for (int i = 0; i < outputs; i++)
        weight[i * width + i] = 2;
    write_text("model/modules.json", "[" POOLED ", " MODULE("2_Dense", "Dense") "]");
    write_text("model/2_Dense/config.json", test_format("{\"out_features\": %d, \"bias\": false}", outputs));
    assert_ok(qt_state_dict_add_f32(&dense, "linear.weight", QT_SHAPE(outputs, width), weight, &test_error));
    assert_ok(qt_save_checkpoint(&dense, "model/2_Dense/model.safetensors", NULL, &(qt_write_options){0},
                                 &test_error));
}

static void quantizing_scores_the_embeddings(void **state) {
    (void)state;
    write_embedder();
    write_dense(12);
    write_text("coarse.yaml", "rules:\n  - match: '.*dense.weight'\n    encoding: int\n    bits: 2\n");
    write_text("valid.txt", "w1 w2\nw3\nw7 w0 w4\n");
    const char *line = "model --config coarse.yaml --calibration texts.txt --data valid.txt --allow-collapse";
    double cosine = checked(line, "cosine");
    assert_true(cosine > 0.5 && cosine < 0.999);
    assert_close(score("small.bin valid.txt --against model --activation-bits 32", "cosine"), cosine, 1e-5);
    assert_true(checked("model --config coarse.yaml --data valid.txt --allow-collapse --no-calibration",
                        "cosine") < cosine);
    assert_true(checked("model --config coarse.yaml --calibration texts.txt --data valid.txt "
                        "--finetune-updates 30 --lr 0.003",
                        "cosine") > cosine);
}

// Every text's vector shares a long part, so even a model that has forgotten the words keeps a high cosine.
static void an_embedder_whose_vectors_lie_close_collapses_sooner(void **state) {
    (void)state;
    enum { OUTPUTS = 12 };
    write_embedder();
    write_dense(OUTPUTS);
    QT_AUTO(qt_state_dict) dense = {0};
    float bias[OUTPUTS];
    for (int i = 0; i < OUTPUTS; i++)
        bias[i] = 1.5F;
    assert_ok(qt_open_checkpoint(&dense, "model/2_Dense/model.safetensors", NULL, &test_error));
    assert_ok(qt_state_dict_add_f32(&dense, "linear.bias", QT_SHAPE(OUTPUTS), bias, &test_error));
    assert_ok(qt_save_checkpoint(&dense, "biased.safetensors", NULL, &(qt_write_options){0}, &test_error));
    assert_int_equal(rename("biased.safetensors", "model/2_Dense/model.safetensors"), 0);
    write_text("model/2_Dense/config.json", test_format("{\"out_features\": %d}", OUTPUTS));
    write_text("coarse.yaml", "rules:\n  - match: '.*dense.weight'\n    encoding: int\n    bits: 2\n");
    const char *line = "model --config coarse.yaml --data texts.txt --no-calibration";
    run_result result = RUN("quantize %s -o small.bin", line);
    assert_exit(result, 3);
    assert_contains(result.err, "two different texts have 0.");
    assert_true(checked(test_format("%s --allow-collapse", line), "cosine") > 0.85);
}

static void modules_that_are_not_understood_are_refused(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"modules.json", "[" POOLED ", " MODULE("2_LayerNorm", "LayerNorm") "]", "models.LayerNorm"},
        {"modules.json", "[" POOLED ", {\"path\": \"\", \"type\": \"own.Normalize\"}]", "own.Normalize"},
        {"modules.json", "[" MODULE("0_Transformer", "Transformer") "]", "0_Transformer"},
        {"modules.json", "[" MODULE("", "Transformer") "]", "and then a Pooling"},
        {"modules.json", "[" POOLED ", " MODULE("3_Dense", "Dense") "]", "3_Dense/config.json is missing"},
        {"modules.json", "[", "modules.json"},
        {"1_Pooling/config.json", "{\"pooling_mode\": [\"mean\", \"attention\"]}", "'attention'"},
        {"1_Pooling/config.json", "{\"word_embedding_dimension\": 7}", "word_embedding_dimension must be"},
        {"2_Dense/config.json", "{\"out_features\": 4, \"use_residual\": true}", "use_residual"},
        {"2_Dense/config.json", "{\"out_features\": 4, \"activation_function\": \"torch.nn.Mish\"}", "Mish"},
        {"2_Dense/config.json", "{\"out_features\": 4}", "linear.bias"},
        {"2_Dense/config.json", "{\"out_features\": 5, \"bias\": false}", "linear.weight"},
        {"2_Dense/model.safetensors", "short", "2_Dense/model.safetensors"},
        {"sentence_bert_config.json", "{\"modality_config\": {\"message\": {}}}", "'message'"},
        {"sentence_bert_config.json", "{\"model_args\": {\"is_decoder\": true}}", "model_args"},
        {"config_sentence_transformers.json", "{\"default_prompt_name\": \"query\"}", "default_prompt_name"},
        {"config_sentence_transformers.json", "{\"model_type\": \"ColBERT\"}", "ColBERT"},
    };
    write_embedder();
    write_dense(4);
    write_text("model/sentence_bert_config.json", "{}");
    write_text("model/config_sentence_transformers.json", "{}");
    for (size_t i = 0; i < QT_COUNT(cases); i++) {
        const char *path = test_format("model/%s", cases[i][0]);
        size_t size = 0;
        const char *before = read_bytes(path, &size);
        write_text(path, cases[i][1]);
        assert_refused(RUN("predict model texts.txt"), cases[i][2]);
        write_bytes(path, before, size);
    }
    assert_contains(RUN("predict model texts.txt").out, "row,e0,e1,e2,e3\n1,");
}

static void gguf_refuses_what_llama_cpp_would_compute_otherwise(void **state) {
    (void)state;
    write_toy_pretrained("masked", "BertForMaskedLM", NULL);
    assert_refused(QTOOL_LINE("convert masked -o a.gguf"), "only as a sentence embedder");
    write_embedder();
    write_text("model/1_Pooling/config.json", "{\"pooling_mode\": \"max\"}");
    assert_refused(QTOOL_LINE("convert model -o a.gguf"), "pools by max");
    write_text("model/1_Pooling/config.json", "{\"include_prompt\": false}");
    write_text("model/config_sentence_transformers.json", "{\"prompts\": {\"query\": \"w1 \"}}");
    assert_refused(QTOOL_LINE("convert model -o a.gguf"), "include_prompt");
    write_text("model/1_Pooling/config.json", "{}");
    assert_contains(QTOOL_LINE("convert model -o a.gguf").err, "'w1 ' before a query", "--embd-normalize -1");
    write_dense(4);
    assert_refused(QTOOL_LINE("convert model -o b.gguf"), "Dense module 2_Dense");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(an_encoder_learns_tags_and_keeps_them_when_quantized),
        TEST(tags_are_read_from_each_form_and_faults_are_placed),
        TEST(numbered_tags_can_be_named),
        TEST(an_encoder_learns_several_labels_and_keeps_them_when_quantized),
        TEST(an_embedder_learns_to_retrieve),
        TEST(an_embedder_is_a_bare_encoder_to_other_tasks),
        TEST(quantizing_scores_the_embeddings),
        TEST(an_embedder_whose_vectors_lie_close_collapses_sooner),
        TEST(gguf_refuses_what_llama_cpp_would_compute_otherwise),
        TEST(modules_that_are_not_understood_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
