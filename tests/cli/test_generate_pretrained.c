#include "convert/formats.h"
#include "families/others.h"
#include "tests/support/run.h"
#include "tests/support/toy_pretrained.h"
#include "text/codec.h"
#include "text/word_list.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define GENERATE(text, ...) \
    RUN_QTOOL_WITH(((run_options){.input = (text)}), "generate", "--threads=1", __VA_ARGS__)

// Whole lines are its words, so that they can hold line breaks. Every id but the first decodes alike.
static void write_tokenizer_of(const char *token) {
    const char *vocabulary = "\"x\": 0";
    for (int id = 1; id < 16; id++)
        vocabulary = test_format("%s, \"%s%*s\": %d", vocabulary, token, id, "", id);
    write_text("gpt2/tokenizer.json",
               test_format("{\"model\": {\"type\": \"WordPiece\", \"unk_token\": \"x\", \"vocab\": {%s}}}",
                           vocabulary));
}

static run_result configured(const char *settings, const char *flag) {
    write_text("gpt2/generation_config.json", settings);
    return GENERATE("w1 w2\n", "gpt2", "--json", flag);
}

static void the_generation_config_gives_defaults_and_flags_override_it(void **state) {
    (void)state;
    write_toy_pretrained("gpt2", "GPT2LMHeadModel", NULL);
    run_result greedy = GENERATE("w1 w2\n", "gpt2", "--json");
    assert_contains(greedy.out, "\"text\": \"w1 w2 ", "\"tokens\": 20");
    assert_contains(greedy.err, "--max-new-tokens");
    assert_string_not_equal(configured("{\"do_sample\": true}", "-q").out, greedy.out);
    assert_string_equal(configured("{\"do_sample\": true}", "--beam=1").out, greedy.out);
    assert_string_equal(configured("{\"do_sample\": true}", "--sampling=false").out, greedy.out);
    assert_string_equal(configured("{\"do_sample\": true, \"top_k\": 1}", "-q").out, greedy.out);
    assert_contains(configured("{\"max_length\": 7}", "-q").out, "\"tokens\": 5");
    run_result cut = configured("{\"max_length\": 7}", "--max-new-tokens=99");
    assert_contains(cut.out, "\"tokens\": 30");
    assert_contains(cut.err, "line 1", "32 positions end");
    assert_lacks(configured("{}", "--max-new-tokens=30").err, "positions");
    assert_contains(configured("{\"eos_token_id\": [99,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15]}", "-q").out,
                    "\"tokens\": 0");
    assert_contains(configured("{\"max_length\": 20}", "-q").out, "\"tokens\": 18");
    assert_contains(configured("{\"max_length\": 2}", "-q").err, "line 1", "leaves no room");
    assert_string_equal(configured("{\"do_sample\": true, \"min_p\": 1}", "-q").out, greedy.out);
    assert_string_equal(configured("{\"do_sample\": true, \"top_p\": 0}", "-q").out, greedy.out);
    assert_contains(configured("\xef\xbb\xbf{\"max_length\": 7}\r\n", "-q").out, "\"tokens\": 5");
    assert_contains(configured("{\"do_sample\": \"true\"}", "-q").err, "do_sample", "without quotes");
    run_result broken = configured("{\"num_beams\": 0}", "-q");
    assert_exit(broken, 1);
    assert_contains(broken.err, "generation_config.json", "beam");
}

static void a_setting_is_refused_where_it_would_change_the_search(void **state) {
    (void)state;
    write_toy_pretrained("gpt2", "GPT2LMHeadModel", NULL);
    static const char *const cases[][3] = {
        {"{\"typical_p\": 0.5, \"do_sample\": true}", "typical_p", "--beam=1"},
        {"{\"num_beams\": 2, \"do_sample\": true}", "num_beams", "--beam=2"},
        {"{\"num_beams\": 2, \"num_beam_groups\": 2}", "num_beam_groups", "--beam=1"},
        {"{\"penalty_alpha\": 0.6}", "penalty_alpha", "--sampling"},
        {"{\"sequence_bias\": [[[1], 2.0]]}", "sequence_bias"},
        {"{\"bad_words_ids\": [[]]}", "bad_words_ids"},
        {"{\"bad_words_ids\": [[16]]}", "which the model lacks"},
        {"{\"suppress_tokens\": 3}", "not a list"},
        {"{\"stop_strings\": [\"\"]}", "stop_strings"},
        {"{\"early_stopping\": 1}", "early_stopping"},
        {"[]", "not a JSON object"},
    };
    for (size_t i = 0; i < QT_COUNT(cases); i++) {
        run_result result = configured(cases[i][0], "-q");
        assert_exit(result, 1);
        assert_contains(result.err, "generation_config.json", cases[i][1]);
        if (cases[i][2])
            assert_exit(configured(cases[i][0], cases[i][2]), 0);
    }
}

static void a_text_outgrows_a_sliding_window_unless_only_the_cache_has_it(void **state) {
    (void)state;
    write_toy_pretrained("qwen", "Qwen2ForCausalLM",
                         "\"use_sliding_window\": true, \"sliding_window\": 8, \"max_window_layers\": 0");
    assert_contains(GENERATE("w1\n", "qwen", "--json", "--max-new-tokens=12").out, "\"tokens\": 12");
    write_toy_text("text");
    assert_exit(RUN_QTOOL("eval", "qwen", "text"), 0);
    write_toy_pretrained("llama", "LlamaForCausalLM", "\"sliding_window\": 8, \"eos_token_id\": null");
    run_result result = GENERATE("w1\n", "llama");
    assert_exit(result, 1);
    assert_contains(result.err, "line 1", "sliding_window of 8");
}

static void lines_stay_lines_and_a_prompt_is_printed_as_it_is(void **state) {
    (void)state;
    write_toy_pretrained("gpt2", "GPT2LMHeadModel", "\"eos_token_id\": 0");
    write_tokenizer_of("a\\nb\\\\");
    const char *lines = GENERATE("x\nx\n", "gpt2", "--min-len=1", "--max-new-tokens=1").out;
    assert_contains(lines, "x a\\nb\\\\ ");
    assert_ptr_equal(strchr(lines, '\n'), lines + strlen(lines) / 2 - 1);
    assert_contains(GENERATE("", "gpt2", "--prompt=x", "--min-len=1", "--max-new-tokens=1").out, "x a\nb\\ ");
}

static void an_empty_prompt_starts_from_bos_and_a_long_one_gets_a_notice(void **state) {
    (void)state;
    write_toy_pretrained("gpt2", "GPT2LMHeadModel", NULL);
    assert_contains(GENERATE("w1\n\n", "gpt2").err, "standard input: line 2", "no bos token");
    write_text("gpt2/generation_config.json", "{\"bos_token_id\": 8}");
    assert_string_equal(GENERATE("\n", "gpt2").out, GENERATE("w1\n", "gpt2").out + strlen("w1"));
    const char *words = "";
    for (int i = 0; i < TOY_POSITIONS; i++)
        words = test_format("%s w1", words);
    run_result result = GENERATE(words, "gpt2");
    assert_string_equal(result.out, "\n");
    assert_contains(result.err, "32 tokens", "takes 31");
}

static void a_chat_gets_the_reply_alone(void **state) {
    (void)state;
    write_toy_pretrained("gpt2", "GPT2LMHeadModel", NULL);
    assert_contains(GENERATE("w1\n", "gpt2", "--chat").err, "no chat template");
    write_text("gpt2/chat_template.jinja", "User:\n{{ messages[0].content | wordwrap }}");
    assert_contains(GENERATE("w1\n", "gpt2", "--chat").err, "chat template: line 2", "wordwrap");
    write_text("gpt2/chat_template.jinja", "{{ '[INST] ' + messages[0].content + ' [/INST]' }}");
    assert_string_equal(test_format("[INST] w1 [/INST] %s", GENERATE("w1\n", "gpt2", "--chat").out),
                        GENERATE("[INST] w1 [/INST]\n", "gpt2", "--max-new-tokens=99").out);
}

static void assert_prompts(run_result reply, const char *prompt) {
    assert_exit(reply, 0);
    assert_string_equal(test_format("%s %s", prompt, reply.out),
                        GENERATE(test_format("%s\n", prompt), "gpt2", "--max-new-tokens=99").out);
}

static void a_chat_takes_a_system_message_keywords_and_whole_conversations(void **state) {
    (void)state;
    write_toy_pretrained("gpt2", "GPT2LMHeadModel", NULL);
    write_text("gpt2/chat_template.jinja",
               "{% for m in messages %}{{ m.content }} {% endfor %}{{ end or 'w5' }}");
    assert_prompts(GENERATE("w1\n", "gpt2", "--system=w2"), "w2 w1 w5");
    assert_prompts(GENERATE("w1\n", "gpt2", "--chat-template-kwargs={\"end\": \"w3\"}"), "w1 w3");
    static const char turns[] =
        "[{\"from\": \"system\", \"value\": \"w4\"}, {\"from\": \"human\", \"value\": \"w1\"}]\n";
    assert_prompts(GENERATE(turns, "gpt2", "--messages"), "w4 w1 w5");
    assert_contains(GENERATE(turns, "gpt2", "--messages", "--system=w2").err, "line 1", "keep one");
    assert_contains(GENERATE("w1\n", "gpt2", "--messages").err, "line 1", "not valid JSON");
    assert_contains(GENERATE("w1\n", "gpt2", "--chat-template-kwargs=end").err, "not a JSON object");
    assert_contains(GENERATE("w1\n", "gpt2", "--chat-template=last").err, "named 'last'", "it has default");
    assert_int_equal(mkdir("gpt2/additional_chat_templates", 0700), 0);
    write_text("gpt2/additional_chat_templates/last.jinja", "{{ messages[-1].content }}");
    run_result result = GENERATE("w1\n", "gpt2", "--chat-template=last", "--system=w2");
    assert_prompts(result, "w1");
    assert_contains(result.err, "leaves out system messages");
}

static void what_cannot_generate_gets_one_message(void **state) {
    (void)state;
    write_toy_pretrained("bert", "BertForSequenceClassification", NULL);
    assert_contains(GENERATE("w1\n", "bert").err, "bert", "cannot generate");
    write_toy_pretrained("gpt2", "GPT2LMHeadModel", NULL);
    assert_contains(GENERATE("w1\n", "gpt2", "--lowercase").err, "its own tokenizer");
    static const char tokenizer[] =
        "{\"model\": {\"type\": \"WordPiece\", \"unk_token\": \"a\", \"vocab\": {\"a\": 0, \"b\": %d}}}";
    write_text("gpt2/tokenizer.json", test_format(tokenizer, 16));
    assert_exit(GENERATE("a\n", "gpt2"), 0);
    assert_contains(GENERATE("b\n", "gpt2").err, "line 1", "token 16", "own tokenizer");
    write_text("gpt2/tokenizer.json", test_format(tokenizer, 99));
    assert_contains(GENERATE("a\n", "gpt2").err, "100 tokens", "16 rows");
    assert_int_equal(remove("gpt2/tokenizer.json"), 0);
    run_result result = GENERATE("a\n", "gpt2");
    assert_exit(result, 1);
    assert_contains(result.err, "gpt2", "tokenizer.json");
}

static void a_chat_template_may_be_saved_on_windows(void **state) {
    (void)state;
    write_toy_pretrained("gpt2", "GPT2LMHeadModel", NULL);
    write_text("gpt2/chat_template.jinja", "{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n");
    run_result clean = GENERATE("w1\n", "gpt2", "--chat");
    assert_exit(clean, 0);
    write_text("gpt2/chat_template.jinja",
               "\xef\xbb\xbf{{ messages[0].content }}<|im_end|>\r\n<|im_start|>assistant\r\n");
    assert_string_equal(GENERATE("w1\n", "gpt2", "--chat").out, clean.out);
}

static void a_word_list_serves_in_place_of_the_tokenizer(void **state) {
    (void)state;
    write_toy_pretrained("gpt2", "GPT2LMHeadModel", NULL);
    QT_AUTO(qt_state_dict) dict = {0};
    QT_AUTO(qt_codec) tokens = {0};
    QT_AUTO(qt_vocabulary) words = {0};
    assert_ok(qt_open_checkpoint(&dict, "gpt2", &(qt_open_options){0}, &test_error));
    assert_ok(qt_codec_open(&tokens, &qt_tokenizer_codec, &dict, qt_tokenizer_of_type, false, &test_error));
    for (int32_t id = 0; id < qt_codec_size(&tokens, QT_TARGET); id++)
        assert_ok(qt_vocabulary_add(&words, qt_codec_token(&tokens, QT_TARGET, id), 0, &test_error));
    assert_int_equal(qt_state_dict_detach(&dict, QT_FOLDER_PREFIX "tokenizer.json"), 1);
    assert_ok(qt_word_list_attach(&words, &dict, &test_error));
    assert_ok(qt_save_checkpoint(&dict, "words.bin", NULL, &(qt_write_options){0}, &test_error));
    run_result result = GENERATE("w1 w2\n", "words.bin", "--json");
    assert_exit(result, 0);
    assert_string_equal(result.out, GENERATE("w1 w2\n", "gpt2", "--json").out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_generation_config_gives_defaults_and_flags_override_it),
        TEST(a_setting_is_refused_where_it_would_change_the_search),
        TEST(a_text_outgrows_a_sliding_window_unless_only_the_cache_has_it),
        TEST(lines_stay_lines_and_a_prompt_is_printed_as_it_is),
        TEST(an_empty_prompt_starts_from_bos_and_a_long_one_gets_a_notice),
        TEST(a_chat_gets_the_reply_alone),
        TEST(a_chat_takes_a_system_message_keywords_and_whole_conversations),
        TEST(what_cannot_generate_gets_one_message),
        TEST(a_chat_template_may_be_saved_on_windows),
        TEST(a_word_list_serves_in_place_of_the_tokenizer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
