// What the families from transformers refuse, and how they change heads.
#include "base/json.h"
#include "convert/formats.h"
#include "families/presets.h"
#include "model/model.h"
#include "tests/support/test.h"

#include <string.h>

static void open_case(qt_state_dict *dict, const char *name, const char *changes) {
    const char *folder = source_path(test_format("tests/model/fixtures/transformers/%s", name));
    assert_ok(qt_open_checkpoint(dict, folder, NULL, &test_error));
    json_auto_t *fields = json_loads(test_format("{%s}", changes), 0, NULL);
    assert_int_equal(json_object_update(dict->architecture, fields), 0);
}

// Only the plain fields of the result may be read.
static qt_status bind(const qt_state_dict *dict, qt_model *summary) {
    QT_AUTO(qt_backend) backend = {.kernels = qt_kernels_available(0), .threads = 1};
    QT_AUTO(qt_model) model = {0};
    qt_status status = qt_model_bind(&model, dict, &backend, &test_error);
    *summary = model;
    return status;
}

static void a_setting_that_would_change_the_function_is_refused(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"gpt2", "\"add_cross_attention\": true", "add_cross_attention"},
        {"gpt2", "\"activation_function\": \"mish\"", "activation_function 'mish'"},
        {"gpt2", "\"pruned_heads\": {\"0\": [1]}", "pruned_heads"},
        {"llama3", "\"rope_scaling\": {\"type\": \"axial\", \"factor\": 4}", "rope_scaling 'axial'"},
        {"llama3", "\"rope_scaling\": {\"factor\": 4}", "rope_scaling"},
        {"llama3", "\"partial_rotary_factor\": 0.5", "partial_rotary_factor"},
        {"gemma2", "\"use_bidirectional_attention\": true", "use_bidirectional_attention"},
        {"gemma3_text", "\"attn_logit_softcapping\": 50", "attn_logit_softcapping"},
        {"gemma3_text", "\"rope_parameters\": {\"rope_theta\": 5}", "name no type of layer"},
        {"gemma3", "\"text_config\": {\"final_logit_softcapping\": 30}", "final_logit_softcapping"},
        {"phi3", "\"rope_scaling\": {\"type\": \"linear\", \"factor\": 4}", "rope_scaling 'linear'"},
        {"llama3", "\"rope_interleaved\": true", "rope_interleaved"},
        {"llama3", "\"is_causal\": false", "is_causal false"},
        {"gpt2", "\"is_causal\": 0", "is_causal false"},
        {"bert_masked", "\"is_causal\": true", "is_causal true"},
        {"qwen2", "\"layer_types\": [\"full_attention\", \"chunked_attention\"]", "layer_types"},
        {"mistral", "\"per_layer_config\": {\"1\": {\"rms_norm_eps\": 1}}", "per_layer_config"},
        {"llama3", "\"auto_map\": {\"AutoModel\": \"own.Model\"}, \"scale_emb\": 12", "scale_emb"},
        {"xlnet_full_squad", "\"end_n_top\": 3", "end_n_top"},
        {"llama3", "\"name\": \"gemma\"", "'gemma'"},
        {"bert_masked", "\"position_embedding_type\": \"relative_key\"", "relative_key"},
        {"bert_masked", "\"is_decoder\": true", "is_decoder"},
        {"bert_classes", "\"problem_type\": \"ranking\"", "ranking"},
        {"bert_classes", "\"problem_type\": \"regression\"", "problem_type"},
        {"gpt2_classes", "\"architectures\": [\"GPT2ForTokenClassification\"]", "GPT2ForTokenClassification"},
        {"xlnet_classes", "\"attn_type\": \"uni\"", "attn_type"},
        {"xlnet_classes", "\"bi_data\": true", "bi_data"},
        {"xlnet_classes", "\"summary_type\": \"mean\"", "summary_type"},
    };
    for (size_t i = 0; i < QT_COUNT(cases); i++) {
        QT_AUTO(qt_state_dict) dict = {0};
        open_case(&dict, cases[i][0], cases[i][1]);
        assert_fails(bind(&dict, &(qt_model){0}), QT_ERR_UNSUPPORTED, cases[i][0], cases[i][2],
                     "can still be");
    }
}

static void a_config_that_does_not_fit_the_tensors_is_named(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"gpt2", "\"n_layer\": 1", "h.1."},
        {"gpt2", "\"n_head\": 3", "3 heads"},
        {"gpt2", "\"num_attention_heads\": 3", "3 heads"},
        {"gpt2", "\"layer_norm_epsilon\": -1", "layer_norm_epsilon must be a number from 0"},
        {"llama3", "\"rms_norm_eps\": 1e300", "rms_norm_eps"},
        {"bert_masked", "\"initializer_range\": 1e300", "initializer_range"},
        {"gpt2", "\"vocab_size\": 20", "wte.weight"},
        {"llama_biased", "\"mlp_bias\": false", "_proj.bias has no place"},
        {"llama3", "\"num_key_value_heads\": 3", "whole groups"},
        {"llama3", "\"rope_scaling\": {\"rope_type\": \"llama3\"}", "factor must be a positive"},
        {"qwen2", "\"rope_parameters\": {\"rope_type\": \"longrope\"}", "short_factor must be a list of 3"},
        {"gemma2", "\"final_logit_softcapping\": 0", "final_logit_softcapping must be"},
        {"gemma2", "\"sliding_window\": null", "sliding_window must be"},
        {"gemma3", "\"text_config\": null", "text_config must be"},
        {"xlnet_squad", "\"n_head\": 16", "16 heads"},
    };
    for (size_t i = 0; i < QT_COUNT(cases); i++) {
        QT_AUTO(qt_state_dict) dict = {0};
        open_case(&dict, cases[i][0], cases[i][1]);
        assert_fails(bind(&dict, &(qt_model){0}), QT_ERR_INPUT, cases[i][2]);
    }
}

static void yarn_and_padding_change_the_positions(void **state) {
    (void)state;
    static const struct {
        const char *name, *changes;
        int64_t positions;
    } cases[] = {{"mistral", "\"max_position_embeddings\": 50", 50},
                 {"qwen2", "\"rope_scaling\": {\"type\": \"yarn\", \"factor\": 4}", 131072},
                 {"mistral", "\"sliding_window\": null, \"max_position_embeddings\": null", 131072},
                 {"llama3", "\"sliding_window\": 5, \"a_stray_key\": 1", 2048},
                 {"roberta_masked", "", 10}};
    for (size_t i = 0; i < QT_COUNT(cases); i++) {
        QT_AUTO(qt_state_dict) dict = {0};
        open_case(&dict, cases[i].name, cases[i].changes);
        qt_model model;
        assert_ok(bind(&dict, &model));
        assert_int_equal(model.body.max_positions, cases[i].positions);
    }
}

static void dropout_flags_take_the_family_s_names(void **state) {
    (void)state;
    QT_AUTO(qt_state_dict) dict = {0};
    open_case(&dict, "bert_classes", "");
    json_auto_t *flags = json_pack("{s:f}", "dropout", 0.25);
    assert_ok(qt_architecture_apply_flags(&dict, NULL, flags, &test_error));
    qt_model model;
    assert_ok(bind(&dict, &model));
    assert_close(model.body.dropout, 0.25, 0);
    assert_null(json_object_get(dict.architecture, "dropout"));
    json_object_set_new(flags, "encoder_layers", json_integer(3));
    assert_fails(qt_architecture_apply_flags(&dict, NULL, flags, &test_error), QT_ERR_USAGE,
                 "--encoder-layers");
    assert_fails(qt_architecture_apply_flags(&dict, "transformer", NULL, &test_error), QT_ERR_USAGE,
                 "--arch");
}

static void assert_same_values(const qt_state_dict *a, const char *a_name, const qt_state_dict *b,
                               const char *b_name) {
    const qt_tensor *tensors[] = {qt_state_dict_find(a, a_name), qt_state_dict_find(b, b_name)};
    float *values[2];
    for (int i = 0; i < 2; i++) {
        assert_non_null(tensors[i]);
        values[i] = test_alloc((size_t)qt_tensor_elements(tensors[i]), sizeof(float));
        assert_ok(qt_tensor_read_f32(tensors[i], values[i], &test_error));
    }
    assert_memory_equal(values[0], values[1], (size_t)qt_tensor_elements(tensors[0]) * sizeof(float));
}

static void a_new_head_has_the_keys_of_transformers_own(void **state) {
    (void)state;
    static const struct {
        const char *from, *like;
        qt_head_kind kind;
    } cases[] = {{"bert_masked", "bert_classes", QT_HEAD_CLASSES},
                 {"bert_classes", "bert_squad", QT_HEAD_SPAN},
                 {"roberta_masked", "roberta_number", QT_HEAD_NUMBER},
                 {"distilbert_squad", "distilbert_masked", QT_HEAD_MASKED_TOKEN},
                 {"gpt2", "gpt2_classes", QT_HEAD_CLASSES},
                 {"gpt2_classes", "gpt2", QT_HEAD_NEXT_TOKEN},
                 {"xlnet_classes", "xlnet_squad", QT_HEAD_SPAN},
                 {"xlnet_full_squad", "xlnet_classes", QT_HEAD_CLASSES}};
    json_auto_t *labels = json_pack("[sss]", "a", "b", "c");
    for (size_t i = 0; i < QT_COUNT(cases); i++) {
        QT_AUTO(qt_state_dict) from = {0};
        QT_AUTO(qt_state_dict) like = {0};
        QT_AUTO(qt_state_dict) fitted = {0};
        open_case(&from, cases[i].from, "");
        open_case(&like, cases[i].like, "");
        assert_ok(
            qt_model_fit_head(&fitted, &from,
                              (qt_head_request){.kind = cases[i].kind,
                                                .labels = cases[i].kind == QT_HEAD_CLASSES ? labels : NULL},
                              1, NULL, &test_error));
        assert_int_equal(fitted.tensors.count, like.tensors.count);
        for (size_t t = 0; t < like.tensors.count; t++) {
            const char *name = like.tensors.items[t]->name;
            assert_non_null(qt_state_dict_find(&fitted, name));
            if (qt_state_dict_find(&from, name))
                assert_same_values(&fitted, name, &from, name);
        }
        assert_true(json_equal(json_object_get(fitted.architecture, "architectures"),
                               json_object_get(like.architecture, "architectures")));
        qt_model model;
        assert_ok(bind(&fitted, &model));
        assert_int_equal(model.head_kind, cases[i].kind);
    }
}

static void a_bare_body_gets_its_prefix_and_must_be_whole(void **state) {
    (void)state;
    QT_AUTO(qt_state_dict) whole = {0};
    QT_AUTO(qt_state_dict) bare = {0};
    open_case(&whole, "bert_classes", "");
    assert_ok(qt_state_dict_copy_description(&bare, &whole, &test_error));
    for (size_t i = 0; i < whole.tensors.count; i++)
        if (strncmp(whole.tensors.items[i]->name, "bert.", strlen("bert.")) == 0)
            assert_ok(qt_state_dict_add_copy(&bare, whole.tensors.items[i]->name + strlen("bert."),
                                             whole.tensors.items[i], &test_error));
    qt_model model;
    assert_ok(bind(&bare, &model));
    assert_int_equal(model.head_kind, QT_HEAD_NONE);
    QT_AUTO(qt_state_dict) fitted = {0};
    assert_ok(
        qt_model_fit_head(&fitted, &bare, (qt_head_request){.kind = QT_HEAD_NUMBER}, 1, NULL, &test_error));
    assert_same_values(&fitted, "bert.pooler.dense.weight", &bare, "pooler.dense.weight");
    for (int layers = 1; layers <= 3; layers += 2) {
        QT_AUTO(qt_state_dict) broken = {0};
        json_object_set_new(bare.architecture, "num_hidden_layers", json_integer(layers));
        assert_fails(
            qt_model_fit_head(&broken, &bare, (qt_head_request){.kind = QT_HEAD_SPAN}, 1, NULL, &test_error),
            QT_ERR_INPUT, layers == 1 ? "has no place" : "is missing");
    }
}

static void a_head_that_the_family_lacks_is_refused(void **state) {
    (void)state;
    QT_AUTO(qt_state_dict) dict = {0};
    QT_AUTO(qt_state_dict) fitted = {0};
    open_case(&dict, "qwen2", "");
    assert_fails(qt_model_fit_head(&fitted, &dict, (qt_head_request){.kind = QT_HEAD_MASKED_TOKEN}, 1, NULL,
                                   &test_error),
                 QT_ERR_UNSUPPORTED, "qwen2", "masked words", "--task");
}

static void a_folder_s_config_follows_its_new_head(void **state) {
    (void)state;
    QT_AUTO(qt_state_dict) from = {0};
    QT_AUTO(qt_state_dict) fitted = {0};
    QT_AUTO(qt_state_dict) read_back = {0};
    open_case(&from, "distilbert_masked", "");
    json_auto_t *labels = json_pack("[ss]", "no", "yes");
    assert_ok(qt_model_fit_head(&fitted, &from, (qt_head_request){.kind = QT_HEAD_CLASSES, .labels = labels},
                                1, NULL, &test_error));
    assert_ok(qt_save_checkpoint(&fitted, "out", "hf", &(qt_write_options){0}, &test_error));
    const char *config = read_bytes("out/config.json", NULL);
    assert_contains(config, "DistilBertForSequenceClassification", "\"1\": \"yes\"", "\"dropout\": 0.1,");
    assert_lacks(config, "\"name\"");
    assert_ok(qt_open_checkpoint(&read_back, "out", NULL, &test_error));
    assert_true(json_equal(read_back.architecture, fitted.architecture));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_setting_that_would_change_the_function_is_refused),
        TEST(a_config_that_does_not_fit_the_tensors_is_named),
        TEST(yarn_and_padding_change_the_positions),
        TEST(dropout_flags_take_the_family_s_names),
        TEST(a_new_head_has_the_keys_of_transformers_own),
        TEST(a_bare_body_gets_its_prefix_and_must_be_whole),
        TEST(a_head_that_the_family_lacks_is_refused),
        TEST(a_folder_s_config_follows_its_new_head),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
