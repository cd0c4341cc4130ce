#include "text/bleu.h"

#include "base/name_map.h"

#include <math.h>
#include <string.h>

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_stop(char c) {
    return c == '.' || c == ',';
}

static bool stop_after_non_digit(char a, char b) {
    return !is_digit(a) && is_stop(b);
}

static bool stop_before_non_digit(char a, char b) {
    return is_stop(a) && !is_digit(b);
}

static bool dash_after_digit(char a, char b) {
    return is_digit(a) && b == '-';
}

// Puts spaces around one of each two neighbours that match. Matches do not overlap, as in mteval's patterns.
static void split_pairs(qt_buffer *text, bool (*matches)(char, char), bool around_first) {
    QT_AUTO(qt_buffer) before = *text;
    *text = (qt_buffer){.failed = before.failed};
    for (size_t i = 0; i < before.size; i++) {
        const char *at = before.data + i;
        if (i + 1 < before.size && matches(at[0], at[1])) {
            const char spaced[] = {' ', at[0], ' ', at[1], ' '};
            qt_buffer_append(text, spaced + !around_first, sizeof spaced - 1);
            i++;
        } else {
            qt_buffer_append(text, at, 1);
        }
    }
}

// The tokenizer of mteval-v13a.
static void tokenize_13a(qt_text line, qt_buffer *text) {
    static const char *const replacements[][2] = {{"<skipped>", ""}, {"-\n", ""},   {"&quot;", "\""},
                                                  {"&amp;", "&"},    {"&lt;", "<"}, {"&gt;", ">"}};
    QT_AUTO(qt_buffer) plain = {0};
    qt_buffer_append(&plain, line.data, line.size);
    for (size_t i = 0; i < QT_COUNT(replacements); i++)
        qt_replace_all(&plain, replacements[i][0], replacements[i][1]);
    text->failed |= plain.failed;
    qt_buffer_append_text(text, " ");
    for (size_t i = 0; i < plain.size; i++) {
        const char spaced[] = {' ', plain.data[i], ' '};
        if (plain.data[i] && strchr("!\"#$%&()*+/:;<=>?@[\\]^_`{|}~", plain.data[i]))
            qt_buffer_append(text, spaced, sizeof spaced);
        else
            qt_buffer_append(text, &plain.data[i], 1);
    }
    qt_buffer_append_text(text, " ");
    split_pairs(text, stop_after_non_digit, false);
    split_pairs(text, stop_before_non_digit, true);
    split_pairs(text, dash_after_digit, false);
}

// Each word is followed by one space, so that an n-gram is one run of bytes.
typedef struct word_list {
    const char **starts; // [count + 1]
    int64_t count;
} word_list;

static qt_status list_words(word_list *words, qt_arena *arena, qt_text line, qt_bleu_tokenizer tokenizer,
                            qt_error *err) {
    QT_AUTO(qt_buffer) tokenized = {0};
    if (tokenizer == QT_BLEU_TOKENIZE_13A) {
        tokenize_13a(line, &tokenized);
        QT_TRY(qt_buffer_check(&tokenized, err));
        line = qt_text_in(&tokenized);
    }
    char *end;
    QT_TRY(QT_NEW(arena, end, line.size + 1, err));
    QT_TRY(QT_NEW(arena, words->starts, line.size / 2 + 2, err));
    words->count = 0;
    words->starts[0] = end;
    for (qt_text word; qt_next_word(&line, &word);) {
        end = mempcpy(end, word.data, word.size);
        *end++ = ' ';
        words->starts[++words->count] = end;
    }
    return QT_OK;
}

static qt_text ngram_at(const word_list *words, int64_t first, int order) {
    return (qt_text){words->starts[first], (size_t)(words->starts[first + order] - words->starts[first])};
}

qt_status qt_bleu_add(qt_bleu *bleu, qt_text hypothesis, qt_text reference, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    word_list found;
    word_list wanted;
    QT_TRY(list_words(&found, &scratch, hypothesis, bleu->tokenizer, err));
    QT_TRY(list_words(&wanted, &scratch, reference, bleu->tokenizer, err));
    qt_name_map unmatched = {0}; // how often each n-gram of the reference may still be matched
    for (int order = 1; order <= QT_BLEU_ORDER; order++) {
        for (int64_t i = 0; i + order <= wanted.count; i++) {
            qt_text ngram = ngram_at(&wanted, i, order);
            int64_t seen = qt_name_map_find(&unmatched, ngram.data, ngram.size);
            QT_TRY(
                qt_name_map_put(&unmatched, &scratch, ngram.data, ngram.size, seen < 0 ? 1 : seen + 1, err));
        }
        for (int64_t i = 0; i + order <= found.count; i++) {
            qt_text ngram = ngram_at(&found, i, order);
            int64_t left = qt_name_map_find(&unmatched, ngram.data, ngram.size);
            if (left > 0)
                QT_TRY(qt_name_map_put(&unmatched, &scratch, ngram.data, ngram.size, left - 1, err));
            bleu->matches[order - 1] += left > 0;
            bleu->totals[order - 1]++;
        }
    }
    bleu->hypothesis_words += found.count;
    bleu->reference_words += wanted.count;
    return QT_OK;
}

static double brevity_penalty(const qt_bleu *bleu) {
    if (bleu->hypothesis_words >= bleu->reference_words)
        return 1;
    return bleu->hypothesis_words ? exp(1 - (double)bleu->reference_words / (double)bleu->hypothesis_words)
                                  : 0;
}

// 100 * penalty * the geometric mean of the precisions. The k-th order without a match counts 2^-k matches.
double qt_bleu_score(const qt_bleu *bleu) {
    if (!bleu->matches[0] || !bleu->totals[QT_BLEU_ORDER - 1])
        return 0;
    double log_sum = 0;
    double smoothed = 1;
    for (int i = 0; i < QT_BLEU_ORDER; i++) {
        if (!bleu->matches[i])
            smoothed /= 2;
        log_sum += log((bleu->matches[i] ? (double)bleu->matches[i] : smoothed) / (double)bleu->totals[i]);
    }
    return 100 * brevity_penalty(bleu) * exp(log_sum / QT_BLEU_ORDER);
}
