// What every family's tables must hold to, and how they are worked out.
#include "families/architecture.h"
#include "tests/support/test.h"
#include "text/words.h"

#include <string.h>

static void make(qt_architecture *arch, const char *family, qt_architecture_use use, const json_t *config) {
    *arch = (qt_architecture){qt_family_named(family), .use = use};
    assert_ok(qt_architecture_make(arch, config, &test_error));
}

static void each_family_is_found_by_its_name(void **state) {
    (void)state;
    for (const qt_family *const *family = qt_families; *family; family++) {
        assert_ptr_equal(qt_family_named((*family)->name), *family);
        assert_non_null((*family)->spare);
    }
    assert_ptr_equal(qt_family_named("GPT2"), qt_family_named("gpt2"));
    assert_null(qt_family_named("gpt"));
    assert_null(qt_family_named(NULL));
}

static void no_key_is_in_two_lists(void **state) {
    (void)state;
    for (const qt_family *const *family = qt_families; *family; family++) {
        const qt_config_keys *keys = &(*family)->keys;
        const char *const lists[] = {keys->read, keys->harmless, keys->refused};
        for (size_t a = 0; a < QT_COUNT(lists); a++)
            for (size_t b = 0; lists[a] && b < a; b++) {
                qt_text word;
                for (qt_text rest = qt_text_of(lists[a]); lists[b] && qt_next_word(&rest, &word);)
                    assert_false(qt_is_among_words(word, lists[b]));
            }
    }
}

static void what_goes_to_gguf_has_a_name_there(void **state) {
    (void)state;
    json_auto_t *config = json_pack("{si s{}}", "vocab_size", 8, "text_config");
    for (const qt_family *const *family = qt_families; *family; family++) {
        if (!(*family)->gguf.name)
            continue;
        QT_AUTO(qt_architecture) arch = {0};
        make(&arch, (*family)->name, QT_TO_EXPORT, config);
        assert_int_equal(arch.head_kind, (*family)->gguf.only_embeds ? QT_HEAD_NONE : QT_HEAD_NEXT_TOKEN);
        for (size_t i = 0; i < arch.layers.count; i++)
            assert_non_null(arch.layers.items[i].row->gguf);
    }
}

static void rows_give_names_shapes_and_ties_in_order(void **state) {
    (void)state;
    json_auto_t *config = json_pack("{si si si si si si sb}", "vocab_size", 9, "num_hidden_layers", 2,
                                    "hidden_size", 8, "num_attention_heads", 4, "num_key_value_heads", 1,
                                    "head_dim", 6, "tie_word_embeddings", true);
    QT_AUTO(qt_architecture) arch = {0};
    make(&arch, "qwen2", QT_TO_MAKE, config);
    enum { IN_BLOCK = 9 };
    assert_int_equal(arch.layers.count, 3 + 2 * IN_BLOCK);
    const qt_layer *keys = &arch.layers.items[1 + IN_BLOCK + 1];
    assert_string_equal(keys->weight, "model.layers.1.self_attn.k_proj.weight");
    assert_string_equal(keys->bias, "model.layers.1.self_attn.k_proj.bias");
    assert_string_equal(qt_shape_format(&keys->shape).text, "[6, 8]");
    assert_string_equal(arch.layers.items[arch.layers.count - 1].tied_to, "model.embed_tokens.weight");
}

static void the_first_pattern_decides_what_is_spare(void **state) {
    (void)state;
    const qt_family *family = qt_family_named("transformer");
    assert_true(qt_is_spare(family, "encoder.layers.0.in_proj_weight"));
    assert_true(qt_is_spare(family, "encoder.layers.0.self_attn.version"));
    assert_false(qt_is_spare(family, "encoder.layers.0.self_attn.in_proj_weight"));
    assert_false(qt_is_spare(family, "encoder.layers.0.fc1.weight"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_family_is_found_by_its_name),        TEST(no_key_is_in_two_lists),
        TEST(what_goes_to_gguf_has_a_name_there),      TEST(rows_give_names_shapes_and_ties_in_order),
        TEST(the_first_pattern_decides_what_is_spare),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
