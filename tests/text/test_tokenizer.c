#include "families/others.h"
#include "tests/support/test.h"
#include "text/tokenizer/tokenizer.h"

#include <string.h>
#include <time.h>

// In these texts ' stands for ".
static const char BYTE_LEVEL[] =
    "{'added_tokens':[{'id':9,'content':'<mask>','lstrip':true,'special':true}],"
    "'pre_tokenizer':{'type':'ByteLevel','add_prefix_space':false},'decoder':{'type':'ByteLevel'},"
    "'post_processor':{'type':'RobertaProcessing','cls':['<s>',0],'sep':['</s>',1],'add_prefix_space':false},"
    "'model':{'vocab':{'<s>':0,'</s>':1,'a':2,'b':3,'Ġ':4,'ab':5,'Ġab':6,'Ã':7,'©':8},"
    "'merges':['a b',['Ġ','ab']]}}";

// The charsmap turns A into ab.
static const char UNIGRAM[] =
    "{'normalizer':{'type':'Sequence','normalizers':[{'type':'NFKC'},{'type':'Strip'},"
    "{'type':'Precompiled','precompiled_charsmap':'DAAAAAAAAQBBDQAAAAAAgGFiAA=='},"
    "{'type':'Replace','pattern':{'Regex':' {2,}'},'content':' '}]},"
    "'pre_tokenizer':{'type':'Metaspace','replacement':'▁'},'decoder':{'type':'Metaspace','replacement':'▁'},"
    "'post_processor':{'type':'TemplateProcessing','single':[{'Sequence':{'id':'A'}},{'SpecialToken':{'id':'"
    "c'}}],"
    "'pair':[{'Sequence':{'id':'B','type_id':1}},{'Sequence':{'id':'A'}},{'SpecialToken':{'id':'c','type_id':"
    "2}}],"
    "'special_tokens':{'c':{'ids':[0,1]}}},"
    "'model':{'unk_id':0,'vocab':[['<unk>',0],['▁',-2],['a',-3],['b',-3],['▁a',-4.5],['ab',-2],['é',-1]]}}";

static const char BYTE_FALLBACK[] =
    "{'normalizer':{'type':'Sequence','normalizers':[{'type':'Prepend','prepend':'▁'},"
    "{'type':'Replace','pattern':{'String':' '},'content':'▁'}]},"
    "'decoder':{'type':'Sequence','decoders':[{'type':'Replace','pattern':{'String':'▁'},'content':' '},"
    "{'type':'ByteFallback'},{'type':'Fuse'},{'type':'Strip','content':' ','start':1,'stop':0}]},"
    "'model':{'type':'BPE','unk_token':'<unk>','fuse_unk':true,'byte_fallback':true,"
    "'vocab':{'<unk>':0,'<0xC3>':1,'<0xA9>':2,'▁':3,'a':4,'▁a':5,'aa':6},'merges':['▁ a','a a']}}";

static const char WORDPIECE[] =
    "{'added_tokens':[{'content':'Ab','single_word':true,'rstrip':true}],'normalizer':{'type':'"
    "BertNormalizer'},"
    "'pre_tokenizer':{'type':'Sequence','pretokenizers':[{'type':'BertPreTokenizer'},{'type':'Digits'},"
    "{'type':'Split','pattern':{'Regex':'b+'},'behavior':'MergedWithNext'}]},'decoder':{'type':'WordPiece'},"
    "'model':{'max_input_chars_per_word':9,'vocab':{'[UNK]':0,'a':1,'##a':2,'b':3}}}";

static const char *const ALL[] = {BYTE_LEVEL, UNIGRAM, BYTE_FALLBACK, WORDPIECE};

static const char BERT[] = "{'model_type':'bert'}";
static const char PIECES[] = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ncafe\n##s\n!\n中\nCafé\n";

static char *with_quotes(const char *text) {
    char *copy = test_format("%s", text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

// Takes names and contents in turn.
#define open_files(tokenizer, ...) open_list((tokenizer), (const char *const[]){__VA_ARGS__, NULL})

static qt_status open_list(qt_tokenizer **tokenizer, const char *const *files) {
    QT_AUTO(qt_state_dict) dict = {.path = "model"};
    for (; *files; files += 2)
        assert_ok(qt_state_dict_attach_copy(&dict, test_format("hf/%s", files[0]), with_quotes(files[1]),
                                            strlen(files[1]), &test_error));
    return qt_tokenizer_open(&dict, qt_tokenizer_of_type, &test_arena, tokenizer, &test_error);
}

static qt_tokenizer *opened(const char *description) {
    qt_tokenizer *tokenizer = NULL;
    assert_ok(open_files(&tokenizer, "tokenizer.json", description));
    return tokenizer;
}

static qt_status open_edited(const char *description, const char *old, const char *replacement,
                             qt_tokenizer **tokenizer) {
    const char *at = strstr(description, old);
    assert_non_null(at);
    return open_files(
        tokenizer, "tokenizer.json",
        test_format("%.*s%s%s", (int)(at - description), description, replacement, at + strlen(old)));
}

// "id:start-end" for each token.
static const char *tokens(qt_tokenizer *tokenizer, const char *text) {
    QT_AUTO(qt_ids) ids = {0};
    QT_AUTO(qt_ids) spans = {0};
    assert_ok(qt_tokenize(tokenizer, qt_text_of(text), &ids, &spans, &test_error));
    const char *list = "";
    for (size_t i = 0; i < ids.count; i++)
        list = test_format("%s%s%d:%d-%d", list, i ? " " : "", ids.items[i], spans.items[2 * i],
                           spans.items[2 * i + 1]);
    return list;
}

#define RUN(...) ((qt_id_run){(int32_t[]){__VA_ARGS__}, QT_COUNT(((int32_t[]){__VA_ARGS__}))})

static const char *decoded(const qt_tokenizer *tokenizer, qt_id_run run, bool skip_special) {
    QT_AUTO(qt_buffer) text = {0};
    qt_tokenizer_decode(tokenizer, run, skip_special, &text);
    return test_format("%s", qt_buffer_text(&text));
}

static void assert_ids(const qt_ids *ids, qt_id_run expected) {
    assert_int_equal(ids->count, expected.count);
    assert_memory_equal(ids->items, expected.ids, expected.count * sizeof *expected.ids);
}

static void merges_bytes_and_trims_spans(void **state) {
    (void)state;
    qt_tokenizer *tokenizer = opened(BYTE_LEVEL);
    for (int from_cache = 0; from_cache < 2; from_cache++)
        assert_string_equal(tokens(tokenizer, "ab abbé  <mask>"), "5:0-2 6:3-5 3:5-6 7:6-8 8:6-8 9:10-16");
    assert_string_equal(tokens(tokenizer, ""), "");
    assert_string_equal(decoded(tokenizer, RUN(5, 6, 7, 8, 9, -1, 10), false), "ab abé<mask>");
    assert_string_equal(decoded(tokenizer, RUN(7, 2, 9, 8), true), "\ufffda\ufffd");
}

static void finds_the_best_split_of_normalised_text(void **state) {
    (void)state;
    qt_tokenizer *tokenizer = opened(UNIGRAM);
    assert_string_equal(tokens(tokenizer, " ａ  A xye\u0301 "), "4:1-4 1:5-6 5:6-7 1:7-8 0:8-10 6:10-11");
    assert_string_equal(decoded(tokenizer, RUN(4, 1, 5), false), "a ab");
}

static void falls_back_on_bytes(void **state) {
    (void)state;
    qt_tokenizer *tokenizer = opened(BYTE_FALLBACK);
    assert_string_equal(tokens(tokenizer, "aaaé  axy"), "5:0-1 6:1-3 1:3-5 2:3-5 3:5-6 5:6-8 0:8-10");
    assert_string_equal(decoded(tokenizer, RUN(5, 1, 2, 5, 1), false), "aé a\ufffd");
}

static void knows_a_token_with_nul(void **state) {
    (void)state;
    qt_tokenizer *tokenizer = NULL;
    assert_ok(open_edited(BYTE_FALLBACK, "'aa':6", "'aa':6,'\\u0000' :7,'\\\\u0000':8", &tokenizer));
    QT_AUTO(qt_ids) ids = {0};
    assert_ok(qt_tokenize(tokenizer, (qt_text){"a\0a", 3}, &ids, NULL, &test_error));
    assert_ids(&ids, RUN(5, 7, 4));
    assert_string_equal(decoded(tokenizer, RUN(8), false), "\\u0000");
}

static void reads_a_list_of_pieces_however_it_was_saved(void **state) {
    (void)state;
    const char *const lists[] = {
        PIECES, "\xef\xbb\xbf[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\n[MASK]\r\ncafe\r\n##s\r\n!\r\n中\r\nCafé"};
    for (size_t i = 0; i < QT_COUNT(lists); i++) {
        qt_tokenizer *tokenizer = NULL;
        assert_ok(open_files(&tokenizer, "vocab.txt", lists[i], "config.json", BERT));
        assert_string_equal(tokens(tokenizer, "Cafés!中[MASK] cafex"),
                            "5:0-5 6:5-6 7:6-7 8:7-10 4:10-16 1:17-22");
        assert_string_equal(decoded(tokenizer, RUN(2, 5, 6, 7, 8, 3), true), "cafes! 中");
        const qt_tokenizer_facts *facts = qt_tokenizer_facts_of(tokenizer);
        assert_true(facts->size == 10 && facts->pad == 0 && facts->cls == 2 && facts->bos == QT_NO_TOKEN);
        assert_ok(open_files(&tokenizer, "vocab.txt", lists[i], "config.json", BERT, "tokenizer_config.json",
                             "{'do_lower_case':false,'model_max_length':1000000000000000019884624838656}"));
        assert_string_equal(tokens(tokenizer, "Cafés"), "9:0-5 6:5-6");
    }
}

static void reads_tokens_with_merges_by_the_model_s_type(void **state) {
    (void)state;
    const char *vocabulary = "{'a':0,'b':1,'ab':2,'<|endoftext|>':3}";
    qt_tokenizer *tokenizer = NULL;
    assert_ok(open_files(&tokenizer, "vocab.json", vocabulary, "merges.txt", "#version: 0.2\r\na b",
                         "config.json", "{'model_type':'gpt2'}", "added_tokens.json", "{'ba':4}"));
    assert_string_equal(tokens(tokenizer, "ab<|endoftext|>aba"), "2:0-2 3:2-15 0:15-16 4:16-18");
    assert_int_equal(qt_tokenizer_facts_of(tokenizer)->eos, 3);
    assert_true(qt_token_is_special(tokenizer, 3) && !qt_token_is_special(tokenizer, 4));
    assert_fails(open_files(&tokenizer, "vocab.json", vocabulary, "merges.txt", "a b", "config.json",
                            "{'model_type':'clip'}"),
                 QT_ERR_UNSUPPORTED, "tokenizer_class", "tokenizer.json");
    assert_fails(open_files(&tokenizer, "vocab.json", vocabulary, "merges.txt", "a b\nb c", "config.json",
                            "{'model_type':'gpt2'}"),
                 QT_ERR_INPUT, "merges.txt", "merge 2", "\"c\"");
    assert_fails(open_files(&tokenizer, "vocab.json", vocabulary), QT_ERR_INPUT, "model: has no tokenizer");
}

static void follows_the_class_that_transformers_picks(void **state) {
    (void)state;
    static const struct {
        const char *type, *config, *tokens;
        int32_t bos;
    } CASES[] = {
        {"llama", "{}", "3:0-1 5:0-2", QT_NO_TOKEN}, // the file as it is, and no token made up
        {"llama", "{'tokenizer_class':'LlamaTokenizerFast'}", "5:0-2", 7},
        {"llama", "{'tokenizer_class':'LlamaTokenizer','add_prefix_space':false,'bos_token':null}", "5:0-2",
         QT_NO_TOKEN},
        {"mistral", "{'tokenizer_class':'LlamaTokenizer','add_bos_token':true}", "3:0-1 5:0-2", QT_NO_TOKEN},
    };
    for (size_t i = 0; i < QT_COUNT(CASES); i++) {
        qt_tokenizer *tokenizer = NULL;
        assert_ok(open_files(&tokenizer, "tokenizer.json", BYTE_FALLBACK, "tokenizer_config.json",
                             CASES[i].config, "config.json",
                             test_format("{'model_type':'%s'}", CASES[i].type)));
        assert_string_equal(tokens(tokenizer, " a"), CASES[i].tokens);
        assert_int_equal(qt_tokenizer_facts_of(tokenizer)->bos, CASES[i].bos);
        assert_int_equal(qt_tokenizer_facts_of(tokenizer)->frame_tokens[0], 0);
    }
}

static void refuses_settings_that_it_cannot_follow(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"{'tokenizer_class':'FunnelTokenizerFast'}", "FunnelTokenizerFast is not supported"},
        {"{'auto_map':{'AutoTokenizer':['own.Tokenizer',null]}}", "Python code"},
        {"{'fast_tokenizer_files':['tokenizer.4.0.json']}", "fast_tokenizer_files"},
    };
    qt_tokenizer *tokenizer = NULL;
    for (size_t i = 0; i < QT_COUNT(CASES); i++)
        assert_fails(
            open_files(&tokenizer, "tokenizer.json", WORDPIECE, "tokenizer_config.json", CASES[i][0]),
            QT_ERR_UNSUPPORTED, CASES[i][1]);
    assert_fails(open_files(&tokenizer, "tokenizer.json", WORDPIECE, "config.json", "{'model_type':'gpt2'}"),
                 QT_ERR_INPUT, "WordPiece", "GPT2Tokenizer", "TokenizersBackend");
    assert_fails(
        open_files(&tokenizer, "tokenizer.json", WORDPIECE, "tokenizer_config.json", "{'padding_side':'up'}"),
        QT_ERR_INPUT, "padding_side");
}

static void frames_a_pair_after_what_is_there(void **state) {
    (void)state;
    const qt_id_run texts[] = {RUN(2, 3), RUN(5)};
    QT_AUTO(qt_ids) ids = {0};
    QT_AUTO(qt_ids) segments = {0};
    int32_t starts[2];
    assert_ok(qt_tokenizer_frame(opened(BYTE_LEVEL), texts, 1, &ids, NULL, NULL, &test_error));
    assert_ids(&ids, RUN(0, 2, 3, 1));
    qt_tokenizer *tokenizer = opened(UNIGRAM);
    assert_ok(qt_tokenizer_frame(tokenizer, texts, 2, &ids, &segments, starts, &test_error));
    assert_ids(&ids, RUN(0, 2, 3, 1, 5, 2, 3, 0, 1));
    assert_ids(&segments, RUN(1, 0, 0, 2, 2));
    assert_true(starts[0] == 1 && starts[1] == 0);
    assert_int_equal(qt_tokenizer_facts_of(tokenizer)->frame_tokens[1], 2);
}

static void lists_tokens_and_merges(void **state) {
    (void)state;
    qt_tokenizer_listing listing;
    qt_tokenizer *tokenizer = NULL;
    assert_ok(open_edited(BYTE_LEVEL, "'lstrip':true,", "", &tokenizer));
    assert_ok(qt_tokenizer_list(tokenizer, &test_arena, &listing, &test_error));
    assert_true(listing.byte_level && !listing.adds_prefix_space && !listing.oddity);
    assert_int_equal(listing.merge_count, 2);
    assert_true(qt_text_equals(listing.merges[1][0], "Ġ") && qt_text_equals(listing.merges[1][1], "ab"));
    assert_int_equal(listing.tokens[9].kind, QT_TOKEN_SPECIAL);
    assert_ok(qt_tokenizer_list(opened(BYTE_FALLBACK), &test_arena, &listing, &test_error));
    assert_true(listing.tokens[1].kind == QT_TOKEN_BYTE);
    assert_contains(listing.oddity, "for each byte");
}

static void drops_the_older_files_only_beside_the_newer(void **state) {
    (void)state;
    QT_AUTO(qt_state_dict) dict = {0};
    assert_ok(qt_state_dict_attach_copy(&dict, "hf/vocab.txt", "a", 1, &test_error));
    assert_ok(qt_tokenizer_drop_twins(&dict, qt_tokenizer_of_type, &test_error));
    assert_true(qt_has_tokenizer(&dict));
    assert_ok(qt_state_dict_attach_copy(&dict, "hf/tokenizer.json", "{}", 2, &test_error));
    const char *config = with_quotes("{'tokenizer_class':'BertJapaneseTokenizer'}");
    assert_ok(
        qt_state_dict_attach_copy(&dict, "hf/tokenizer_config.json", config, strlen(config), &test_error));
    assert_ok(qt_tokenizer_drop_twins(&dict, qt_tokenizer_of_type, &test_error));
    assert_non_null(qt_state_dict_attachment(&dict, "hf/vocab.txt"));
    qt_state_dict_detach(&dict, "hf/tokenizer_config.json");
    assert_ok(qt_tokenizer_drop_twins(&dict, qt_tokenizer_of_type, &test_error));
    assert_true(qt_has_tokenizer(&dict) && !qt_state_dict_attachment(&dict, "hf/vocab.txt"));
}

static void names_what_is_wrong_with_a_file(void **state) {
    (void)state;
    static const struct {
        const char *description, *old, *replacement;
        qt_status status;
        const char *message;
    } CASES[] = {
        {BYTE_LEVEL, "'a':2", "'a':-2", QT_ERR_INPUT, "the id of token a"},
        {BYTE_LEVEL, "'a':2", "'a':99999999999", QT_ERR_INPUT, "from 0 to 4194303"},
        {BYTE_LEVEL, "'a':2", "'a':3", QT_ERR_INPUT, "a and b both have the id 3"},
        {BYTE_LEVEL, "'id':9", "'id':2000000000", QT_ERR_INPUT, "added token 1"},
        {BYTE_LEVEL, "'a b'", "'b a'", QT_ERR_INPUT, "merge 1: \"ba\" is not in the vocabulary"},
        {BYTE_LEVEL, "'</s>',1", "'</s>',10", QT_ERR_INPUT, "the id of sep"},
        {BYTE_LEVEL, "'merges'", "'dropout':0.1,'merges'", QT_ERR_UNSUPPORTED, "dropout"},
        {BYTE_LEVEL, "'ByteLevel'", "'UnicodeScripts'", QT_ERR_UNSUPPORTED, "pre_tokenizer: UnicodeScripts"},
        {BYTE_LEVEL, "true", "0", QT_ERR_INPUT, "lstrip must be true or false"},
        {BYTE_LEVEL, "]]}}", "]]", QT_ERR_INPUT, "not valid JSON"},
        {BYTE_LEVEL, "{", "version https://git-lfs", QT_ERR_INPUT, "git lfs pull"},
        {BYTE_FALLBACK, "'BPE'", "'Other'", QT_ERR_UNSUPPORTED, "model: Other"},
        {UNIGRAM, "'unk_id':0", "'unk_id':7", QT_ERR_INPUT, "unk_id is 7"},
        {UNIGRAM, "DAAA", "DAAB", QT_ERR_INPUT, "cannot hold its trie"},
        {UNIGRAM, "DAAA", "DA!A", QT_ERR_INPUT, "not base 64"},
        {UNIGRAM, " {2,}", "(", QT_ERR_INPUT, "normalizer: Replace: pattern ("},
        {UNIGRAM, " {2,}", "[a&&b]", QT_ERR_UNSUPPORTED, "its && is not supported"},
        {UNIGRAM, "'B'", "'A'", QT_ERR_INPUT, "pair does not hold each text once"},
    };
    qt_tokenizer *tokenizer = NULL;
    for (size_t i = 0; i < QT_COUNT(CASES); i++)
        assert_fails(open_edited(CASES[i].description, CASES[i].old, CASES[i].replacement, &tokenizer),
                     CASES[i].status, "model: tokenizer.json: ", CASES[i].message);
    assert_fails(open_files(&tokenizer, "vocab.txt", "a\nb\xff\n", "config.json", BERT), QT_ERR_INPUT,
                 "vocab.txt: line 2", "UTF-8");
    const char *nested = "{'type':'NFC'}";
    for (int i = 0; i < 100; i++)
        nested = test_format("{'type':'Sequence','normalizers':[%s]}", nested);
    assert_fails(open_edited(UNIGRAM, "{'type':'NFKC'}", nested, &tokenizer), QT_ERR_UNSUPPORTED,
                 "limit of 64");
}

static void names_what_goes_wrong_on_a_text(void **state) {
    (void)state;
    QT_AUTO(qt_ids) ids = {0};
    qt_tokenizer *tokenizer = opened(UNIGRAM);
    assert_fails(qt_tokenize(tokenizer, qt_text_of("ab\xc3"), &ids, NULL, &test_error), QT_ERR_INPUT,
                 "byte 3", "UTF-8");
    assert_ok(open_edited(UNIGRAM, "'unk_id':0,", "", &tokenizer));
    assert_fails(qt_tokenize(tokenizer, qt_text_of("axy"), &ids, NULL, &test_error), QT_ERR_INPUT,
                 "no token for \"xy\"");
    assert_ok(open_edited(UNIGRAM, "AAAAgGFi", "AAABgGFi", &tokenizer));
    assert_fails(qt_tokenize(tokenizer, qt_text_of("A"), &ids, NULL, &test_error), QT_ERR_INPUT,
                 "precompiled_charsmap");
    assert_ok(
        open_edited(UNIGRAM, "{2,}'},'content':' '", test_format("|a'},'content':'%04000d'", 0), &tokenizer));
    assert_fails(qt_tokenize(tokenizer, qt_text_of("aaaa"), &ids, NULL, &test_error), QT_ERR_INPUT,
                 "swell the text");
}

// Quadratic work on any of these would take minutes.
static void takes_a_huge_word_in_its_stride(void **state) {
    (void)state;
    enum { SIZE = 1 << 19 };
    static const char *const PAIRS[] = {"aa", "ab", "  ", "\u0301"};
    char *text = test_alloc(SIZE, 1);
    for (size_t i = 0; i < QT_COUNT(ALL) * QT_COUNT(PAIRS); i++) {
        for (size_t at = 0; at < SIZE; at++)
            text[at] = PAIRS[i % QT_COUNT(PAIRS)][at % 2];
        QT_AUTO(qt_ids) ids = {0};
        QT_AUTO(qt_ids) spans = {0};
        clock_t start = clock();
        assert_ok(
            qt_tokenize(opened(ALL[i / QT_COUNT(PAIRS)]), (qt_text){text, SIZE}, &ids, &spans, &test_error));
        assert_true(clock() - start < 10 * CLOCKS_PER_SEC);
        assert_true(ids.count == 0 || spans.items[spans.count - 1] == SIZE);
    }
}

static uint32_t draw(uint64_t *seed, size_t bound) {
    *seed = *seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)((*seed >> 33) % bound);
}

// Walks down to a random member, and drops it, changes a byte of it or puts another value there.
static void damage(json_t *node, uint64_t *seed) {
    static const char *const VALUES[] = {"null",       "-1",      "0",          "7",           "5000",
                                         "4294967296", "1e300",   "true",       "false",       "[]",
                                         "{}",         "''",      "'▁'",        "'a'",         "'\\u0000'",
                                         "'a*'",       "'(?=a)'", "'Sequence'", "'ByteLevel'", "'Strip'"};
    size_t index = draw(seed, json_object_size(node) + json_array_size(node));
    void *member = json_object_iter(node);
    for (size_t i = 0; member && i < index; i++)
        member = json_object_iter_next(node, member);
    json_t *child = member ? json_object_iter_value(member) : json_array_get(node, index);
    if (json_object_size(child) + json_array_size(child) && draw(seed, 8)) {
        damage(child, seed);
        return;
    }
    json_t *value = NULL;
    if (json_string_length(child) && draw(seed, 2)) {
        char *text = qt_arena_copy(&test_arena, json_string_value(child), json_string_length(child));
        text[draw(seed, json_string_length(child))] = (char)('+' + draw(seed, 80));
        value = json_string(text);
    } else if (draw(seed, 8)) {
        value = json_loads(with_quotes(VALUES[draw(seed, QT_COUNT(VALUES))]),
                           JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    }
    if (member)
        value ? json_object_iter_set_new(node, member, value)
              : json_object_del(node, json_object_iter_key(member));
    else
        value ? json_array_set_new(node, index, value) : json_array_remove(node, index);
}

static qt_status exercise(const json_t *description) {
    QT_AUTO(qt_arena) arena = {0};
    QT_AUTO(qt_ids) ids = {0};
    QT_AUTO(qt_ids) spans = {0};
    QT_AUTO(qt_ids) framed = {0};
    qt_tokenizer *tokenizer = NULL;
    QT_TRY(qt_tokenizer_from_json(description, "damaged.json", &arena, &tokenizer, &test_error));
    qt_text text = qt_text_of(" Ab ab  aaAé\u0301 <mask>中12! ");
    QT_TRY(qt_tokenize(tokenizer, text, &ids, &spans, &test_error));
    for (size_t i = 0; i < spans.count; i += 2)
        assert_true(0 <= spans.items[i] && spans.items[i] <= spans.items[i + 1] &&
                    spans.items[i + 1] <= (int32_t)text.size);
    qt_id_run run = {ids.items, ids.count};
    assert_ok(qt_tokenizer_frame(tokenizer, (qt_id_run[]){run, run}, 2, &framed, NULL, NULL, &test_error));
    for (size_t i = 0; i < framed.count; i++)
        assert_true(framed.items[i] >= 0 && framed.items[i] < qt_tokenizer_facts_of(tokenizer)->size);
    json_auto_t *valid = json_string(decoded(tokenizer, (qt_id_run){framed.items, framed.count}, false));
    assert_non_null(valid);
    return QT_OK;
}

static void works_or_explains_itself_after_random_damage(void **state) {
    (void)state;
    enum { ROUNDS = 2000 };
    uint64_t seed = 1;
    int refused = 0;
    for (size_t round = 0; round < ROUNDS; round++) {
        json_auto_t *description = json_loads(with_quotes(ALL[round % QT_COUNT(ALL)]), 0, NULL);
        damage(description, &seed);
        qt_status status = exercise(description);
        if (status != QT_OK) {
            assert_true(status == QT_ERR_INPUT || status == QT_ERR_UNSUPPORTED);
            assert_contains(test_error.message, "damaged.json: ", "; ");
            refused++;
        }
    }
    assert_true(refused > ROUNDS / 10 && refused < ROUNDS * 9 / 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(merges_bytes_and_trims_spans),
        TEST(finds_the_best_split_of_normalised_text),
        TEST(falls_back_on_bytes),
        TEST(knows_a_token_with_nul),
        TEST(reads_a_list_of_pieces_however_it_was_saved),
        TEST(reads_tokens_with_merges_by_the_model_s_type),
        TEST(follows_the_class_that_transformers_picks),
        TEST(refuses_settings_that_it_cannot_follow),
        TEST(frames_a_pair_after_what_is_there),
        TEST(lists_tokens_and_merges),
        TEST(drops_the_older_files_only_beside_the_newer),
        TEST(names_what_is_wrong_with_a_file),
        TEST(names_what_goes_wrong_on_a_text),
        TEST(takes_a_huge_word_in_its_stride),
        TEST(works_or_explains_itself_after_random_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
