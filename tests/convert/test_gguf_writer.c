// Writing GGUF, checked by reading it back. tests/peers/hf/test_gguf.py has llama.cpp run the files.
#include "ckpt/encodings/ggml.h"
#include "convert/formats.h"
#include "tests/support/run.h"
#include "tests/support/samples.h"
#include "tests/support/weights.h"

enum { WIDTH = 64, INNER = 96, TOKENS = 50, POSITIONS = 128, HEAD = 16 };

static void add(qt_state_dict *dict, const char *name, qt_shape shape) {
    const float *values = normal_weights(qt_shape_elements(&shape), dict->tensors.count);
    assert_ok(qt_state_dict_add_f32(dict, name, shape, values, &test_error));
}

// `changes` are members of a JSON object.
static void save(qt_state_dict *dict, json_t *settings, const char *changes) {
    dict->architecture = settings;
    assert_int_equal(json_object_update_new(settings, json_loads(test_format("{%s}", changes), 0, NULL)), 0);
    assert_ok(qt_save_checkpoint(dict, "in.bin", NULL, &(qt_write_options){.overwrite = true}, &test_error));
}

static void add_with_bias(qt_state_dict *dict, const char *layer, qt_shape shape) {
    add(dict, test_format("%s.weight", layer), shape);
    add(dict, test_format("%s.bias", layer), QT_SHAPE(shape.dims[shape.rank - 1]));
}

static void save_gpt2(const char *changes, bool causal) {
    QT_AUTO(qt_state_dict) dict = {0};
    add(&dict, "wte.weight", QT_SHAPE(TOKENS, WIDTH));
    add(&dict, "wpe.weight", QT_SHAPE(POSITIONS, WIDTH));
    add_with_bias(&dict, "ln_f", QT_SHAPE(WIDTH));
    add_with_bias(&dict, "h.0.ln_1", QT_SHAPE(WIDTH));
    add_with_bias(&dict, "h.0.ln_2", QT_SHAPE(WIDTH));
    add_with_bias(&dict, "h.0.attn.c_attn", QT_SHAPE(WIDTH, 3 * WIDTH));
    add_with_bias(&dict, "h.0.attn.c_proj", QT_SHAPE(WIDTH, WIDTH));
    add_with_bias(&dict, "h.0.mlp.c_fc", QT_SHAPE(WIDTH, INNER));
    add_with_bias(&dict, "h.0.mlp.c_proj", QT_SHAPE(INNER, WIDTH));
    float *mask = normal_weights(POSITIONS * POSITIONS, 0);
    for (int i = 0; causal && i < POSITIONS * POSITIONS; i++)
        mask[i] = i % POSITIONS <= i / POSITIONS ? 1 : 0;
    assert_ok(qt_state_dict_add_f32(&dict, "h.0.attn.bias", QT_SHAPE(1, 1, POSITIONS, POSITIONS), mask,
                                    &test_error));
    save(&dict,
         json_pack("{ss si si si si si si}", "name", "gpt2", "vocab_size", TOKENS, "n_positions", POSITIONS,
                   "n_embd", WIDTH, "n_layer", 1, "n_head", 4, "n_inner", INNER),
         changes);
}

static void save_llama(const char *changes) {
    QT_AUTO(qt_state_dict) dict = {0};
    add(&dict, "model.embed_tokens.weight", QT_SHAPE(TOKENS, WIDTH));
    add(&dict, "lm_head.weight", QT_SHAPE(TOKENS, WIDTH));
    add(&dict, "model.norm.weight", QT_SHAPE(WIDTH));
    const struct {
        const char *name;
        qt_shape shape;
    } layers[] = {{"input_layernorm", QT_SHAPE(WIDTH)},
                  {"post_attention_layernorm", QT_SHAPE(WIDTH)},
                  {"self_attn.q_proj", QT_SHAPE(WIDTH, WIDTH)},
                  {"self_attn.k_proj", QT_SHAPE(2 * HEAD, WIDTH)},
                  {"self_attn.v_proj", QT_SHAPE(2 * HEAD, WIDTH)},
                  {"self_attn.o_proj", QT_SHAPE(WIDTH, WIDTH)},
                  {"mlp.gate_proj", QT_SHAPE(INNER, WIDTH)},
                  {"mlp.up_proj", QT_SHAPE(INNER, WIDTH)},
                  {"mlp.down_proj", QT_SHAPE(WIDTH, INNER)}};
    for (size_t i = 0; i < QT_COUNT(layers); i++)
        add(&dict, test_format("model.layers.0.%s.weight", layers[i].name), layers[i].shape);
    save(&dict,
         json_pack("{ss si si si si si si}", "name", "llama", "vocab_size", TOKENS, "hidden_size", WIDTH,
                   "num_hidden_layers", 1, "num_attention_heads", 4, "num_key_value_heads", 2,
                   "intermediate_size", INNER),
         changes);
}

typedef struct stored {
    const char *type;
    float *values;
} stored;

static stored read_tensor(const char *path, const char *name) {
    QT_AUTO(qt_state_dict) dict = {0};
    assert_ok(qt_open_checkpoint(&dict, path, NULL, &test_error));
    const qt_tensor *tensor = qt_state_dict_find(&dict, name);
    assert_non_null(tensor);
    const qt_encoding *encoding = &tensor->encoding;
    stored out = {encoding->kind == QT_ENCODING_GGML    ? encoding->ggml->name
                  : encoding->kind == QT_ENCODING_DENSE ? qt_dtype_name(tensor->dtype)
                                                        : qt_encoding_name(encoding->kind),
                  test_alloc((size_t)qt_tensor_elements(tensor), sizeof(float))};
    assert_ok(qt_tensor_read_f32(tensor, out.values, &test_error));
    return out;
}

static void assert_same_file(const char *a, const char *b) {
    size_t sizes[2] = {0};
    const char *first = read_bytes(a, &sizes[0]);
    const char *second = read_bytes(b, &sizes[1]);
    assert_int_equal(sizes[0], sizes[1]);
    assert_memory_equal(first, second, sizes[0]);
}

static void codes_go_out_unchanged_or_decoded_with_a_notice(void **state) {
    (void)state;
    const struct {
        const char *rule, *type;
    } cases[] = {{"q4_1", "Q4_1"},
                 {"q6_k", "Q8_0"},
                 {"int", "Q8_0"},
                 {"int, bits: 3, scale: tensor", "Q4_0"},
                 {"int, bits: 5, group_size: 64", "Q5_0"},
                 {"int, bits: 4, group_size: 32", "Q4_0"},
                 {"int, group_size: 16", "F32"},
                 {"int, zero_point: yes", "F32"},
                 {"q8_0, transposed: no", "F32"},
                 {"pq, centroids: 4", "F32"}};
    save_gpt2("", true);
    for (size_t c = 0; c < QT_COUNT(cases); c++) {
        write_text("a.yaml", test_format("rules: [{match: .*mlp.c_proj, encoding: %s}]", cases[c].rule));
        assert_exit(RUN_QTOOL("quantize", "in.bin", "--config", "a.yaml", "-o", "a.bin", "--force"), 0);
        run_result converted = RUN_QTOOL("convert", "a.bin", "--dtype", "f32", "-o", "a.gguf", "--force");
        assert_exit(converted, 0);
        const float *own = read_tensor("a.bin", "h.0.mlp.c_proj.weight").values;
        stored exported = read_tensor("a.gguf", "blk.0.ffn_down.weight");
        assert_string_equal(exported.type, cases[c].type);
        for (int i = 0; i < INNER * WIDTH; i++)
            assert_close(exported.values[i % WIDTH * INNER + i / WIDTH], own[i], 0);

        const char *direct = test_format("%zu.gguf", c);
        run_result result = RUN_QTOOL("quantize", "in.bin", "--config", "a.yaml", "-o", direct);
        bool decodes = cases[c].type[0] == 'F';
        assert_exit(result, decodes);
        if (decodes) {
            assert_contains(converted.err, "1 tensor", "decoded");
            assert_contains(result.err, "h.0.mlp.c_proj.weight", "cannot hold");
        } else {
            assert_same_file(direct, "a.gguf");
        }
    }
}

static void rotary_rows_are_interleaved_as_whole_rows_of_blocks(void **state) {
    (void)state;
    save_llama("");
    assert_exit(RUN_QTOOL("quantize", "in.bin", "--preset", "q4_0", "-o", "a.bin", "--allow-collapse"), 0);
    assert_exit(RUN_QTOOL("convert", "a.bin", "--to", "gguf", "-o", "a.gguf"), 0);
    const float *own = read_tensor("a.bin", "model.layers.0.self_attn.k_proj.weight").values;
    stored exported = read_tensor("a.gguf", "blk.0.attn_k.weight");
    assert_string_equal(exported.type, "Q4_0");
    for (int head = 0; head < 2; head++)
        for (int half = 0; half < 2; half++)
            for (int i = 0; i < HEAD / 2; i++)
                assert_memory_equal(exported.values + (head * HEAD + 2 * i + half) * WIDTH,
                                    own + (head * HEAD + half * HEAD / 2 + i) * WIDTH, WIDTH * sizeof(float));
    assert_string_equal(read_tensor("a.gguf", "output.weight").type, "Q8_0");
}

static void what_llama_cpp_adds_stays_f32(void **state) {
    (void)state;
    save_gpt2("", true);
    run_result result = RUN_QTOOL("convert", "in.bin", "--dtype", "f16", "-o", "a.gguf");
    assert_exit(result, 0);
    assert_contains(result.err, "no tokenizer");
    assert_string_equal(read_tensor("a.gguf", "blk.0.ffn_up.weight").type, "F16");
    assert_string_equal(read_tensor("a.gguf", "blk.0.ffn_up.bias").type, "F32");
    assert_string_equal(read_tensor("a.gguf", "position_embd.weight").type, "F32");
}

static void a_dry_run_knows_the_size_and_the_fallbacks(void **state) {
    (void)state;
    save_llama("");
    run_result preview =
        RUN_QTOOL("quantize", "in.bin", "--preset", "q4_k", "--to", "gguf", "--dry-run", "--json");
    assert_exit(RUN_QTOOL("quantize", "in.bin", "--preset", "q4_k", "-o", "a.gguf", "--allow-collapse"), 0);
    size_t size = 0;
    read_bytes("a.gguf", &size);
    json_auto_t *report = json_loads(preview.out, 0, NULL);
    assert_int_equal(json_integer_value(json_object_get(report, "file_bytes")), size);
    assert_contains(preview.err, "9 tensors", "is Q5_0");
}

static void a_mask_survives_quantizing_exactly(void **state) {
    (void)state;
    for (int causal = 0; causal < 2; causal++) {
        save_gpt2("", causal);
        assert_exit(RUN_QTOOL("quantize", "in.bin", "--preset", "int4", "-o", "a.bin", "--force"), 0);
        stored packed = read_tensor("a.bin", "h.0.attn.bias");
        assert_string_equal(packed.type, causal ? "pq" : "F32");
        assert_memory_equal(packed.values, read_tensor("in.bin", "h.0.attn.bias").values,
                            POSITIONS * POSITIONS * sizeof(float));
    }
}

static void a_model_that_would_differ_is_refused(void **state) {
    (void)state;
    const struct {
        bool gpt2;
        const char *changes, *message;
    } cases[] = {
        {true, "\"name\": \"xlnet\"", "architecture 'xlnet'"},
        {true, "\"name\": null", "config.json"},
        {true, "\"activation_function\": \"relu\"", "activation_function is relu"},
        {true, "\"scale_attn_by_inverse_layer_idx\": true", "is true"},
        {true, "\"n_layer\": 2000000000", "n_layer must be"},
        {true, "\"n_layer\": 4000", "lacks tensor h.1.ln_1.weight"},
        {true, "\"n_head\": 0", "n_head must be"},
        {true, "\"tie_word_embeddings\": false", "lacks tensor lm_head.weight"},
        {false, "\"rope_scaling\": {\"type\": \"dynamic\", \"factor\": 2}", "rope type dynamic"},
        {false, "\"rope_scaling\": {\"rope_type\": \"llama3\"}", "factor must be"},
        {false, "\"partial_rotary_factor\": 0.5", "partial_rotary_factor"},
        {false, "\"is_causal\": false", "is_causal false"},
        {false, "\"rope_interleaved\": true", "rope_interleaved"},
        {false, "\"rope_scaling\": {\"factor\": 2}", "without a type"},
        {true, "\"pruned_heads\": {\"0\": [1]}", "pruned_heads"},
        {true, "\"num_attention_heads\": 3", "among its 3 heads"},
        {false, "\"num_key_value_heads\": 4", "k_proj.weight: is F32 [32, 64]"},
    };
    for (size_t c = 0; c < QT_COUNT(cases); c++) {
        cases[c].gpt2 ? save_gpt2(cases[c].changes, true) : save_llama(cases[c].changes);
        run_result result = c % 2 ? RUN_QTOOL("convert", "in.bin", "-o", "a.gguf")
                                  : RUN_QTOOL("quantize", "in.bin", "--preset", "q8_0", "-o", "a.gguf");
        assert_exit(result, 1);
        assert_contains(result.err, "a.gguf", cases[c].message);
        assert_int_equal(count_folder_entries("."), 1);
    }
}

static void a_full_disk_leaves_the_earlier_file(void **state) {
    (void)state;
    save_llama("");
    write_text("a.gguf", "earlier");
    assert_exit(RUN_QTOOL_WITH((run_options){.file_size_limit = 9000}, "convert", "in.bin", "-o", "a.gguf",
                               "--force"),
                1);
    assert_string_equal(read_bytes("a.gguf", NULL), "earlier");
    assert_int_equal(count_folder_entries("."), 2);
}

static void a_gguf_goes_back_to_gguf(void **state) {
    (void)state;
    save_llama("");
    assert_exit(RUN_QTOOL("convert", "in.bin", "--dtype", "f32", "-o", "f32.gguf"), 0);
    assert_exit(RUN_QTOOL("quantize", "in.bin", "--preset", "q8_0", "-o", "a.gguf", "--no-calibration"), 0);
    assert_exit(RUN_QTOOL("quantize", "f32.gguf", "--preset", "q8_0", "-o", "b.bin", "--no-calibration"), 0);
    assert_exit(RUN_QTOOL("convert", "b.bin", "-o", "b.gguf"), 0);
    assert_same_file("a.gguf", "b.gguf");

    for (int big_endian = 0; big_endian < 2; big_endian++) {
        QT_AUTO(qt_buffer) file = {0};
        make_gguf_sample(qt_ggml_type_named("Q3_K"), big_endian, &file);
        write_bytes("sample.gguf", file.data, file.size);
        assert_exit(RUN_QTOOL("convert", "sample.gguf", "-o", big_endian ? "big.gguf" : "little.gguf"), 0);
    }
    assert_same_file("big.gguf", "little.gguf");
    assert_string_equal(read_tensor("big.gguf", "matrix").type, "Q3_K");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(codes_go_out_unchanged_or_decoded_with_a_notice),
        TEST(rotary_rows_are_interleaved_as_whole_rows_of_blocks),
        TEST(what_llama_cpp_adds_stays_f32),
        TEST(a_dry_run_knows_the_size_and_the_fallbacks),
        TEST(a_mask_survives_quantizing_exactly),
        TEST(a_model_that_would_differ_is_refused),
        TEST(a_full_disk_leaves_the_earlier_file),
        TEST(a_gguf_goes_back_to_gguf),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
