// An embedder's scores, as the evaluators of sentence-transformers give them. Scored pairs get the
// correlation of their similarity with the score. Otherwise each query ranks all of the file's documents.
#include "base/numbers.h"
#include "model/embedding.h"
#include "tasks/embedded/texts.h"
#include "tasks/scoring.h"

#include <math.h>
#include <stdlib.h>

enum { CUTOFF = 10, TILE_QUERIES = 64 };

// By identity, so that a text which is repeated is embedded once.
typedef struct qt_embeddings {
    int64_t width;
    float *values;
    bool *known;
} qt_embeddings;

static float *embedding_of(const qt_scoring *s, int64_t identity) {
    return s->embeddings->values + identity * s->embeddings->width;
}

// Those of the batch's first texts, or of its others, that are new.
static qt_status embed_new_texts(qt_scoring *s, bool of_firsts, qt_error *err) {
    const qt_model_input *batch = &s->batch.input;
    const int32_t *starts = batch->target.offsets;
    int32_t *ids = qt_tape_integers(s->tape, qt_token_count(batch->target));
    int32_t *offsets = qt_tape_integers(s->tape, batch->target.count + 1);
    int32_t *identities = qt_tape_integers(s->tape, batch->target.count);
    QT_TRY(qt_tape_check(s->tape, err));
    int32_t count = 0;
    for (int32_t i = 0; i < batch->target.count; i++) {
        if ((i % batch->texts == 0) != of_firsts || s->embeddings->known[batch->labels[i]])
            continue;
        s->embeddings->known[identities[count] = batch->labels[i]] = true;
        memcpy(ids + offsets[count], batch->target.ids + starts[i],
               (size_t)(starts[i + 1] - starts[i]) * sizeof *ids);
        offsets[count + 1] = offsets[count] + starts[i + 1] - starts[i];
        count++;
    }
    if (!count)
        return QT_OK;
    qt_model_input fresh = {
        .target = {count, ids, offsets}, .texts = 1, .unpooled = {batch->unpooled[!of_firsts]}};
    float *values = NULL;
    int64_t width = s->embeddings->width;
    QT_TRY(qt_download_value(s->tape, qt_model_features(s->model, s->tape, &fresh), &values, err));
    for (int64_t i = 0; i < count; i++)
        memcpy(embedding_of(s, identities[i]), values + i * width, (size_t)width * sizeof *values);
    return QT_OK;
}

static qt_status add_embeddings(qt_scoring *s, qt_error *err) {
    const qt_model_input *batch = &s->batch.input;
    int64_t width = s->model->embedding->settings.width;
    int64_t distinct = s->split->examples.embedded.distinct;
    if (!s->embeddings) {
        QT_TRY(QT_NEW(&s->arena, s->embeddings, 1, err));
        s->embeddings->width = width;
        QT_TRY(QT_NEW(&s->arena, s->embeddings->values, distinct * width, err));
        QT_TRY(QT_NEW(&s->arena, s->embeddings->known, distinct, err));
    }
    QT_TRY(embed_new_texts(s, true, err));
    QT_TRY(embed_new_texts(s, false, err));
    float *all = qt_tape_host(s->tape, (size_t)(batch->target.count * width) * sizeof *all);
    QT_TRY(qt_tape_check(s->tape, err));
    for (int64_t i = 0; i < batch->target.count; i++)
        memcpy(all + i * width, embedding_of(s, batch->labels[i]), (size_t)width * sizeof *all);
    qt_value *features = qt_op_constant(s->tape, all, batch->target.count, width);
    return qt_add_losses(s, qt_model_loss_of_features(s->model, s->tape, batch, features, 0), err);
}

// ---- Scored pairs

typedef struct pair {
    double values[2]; // its similarity and its score
} pair;

static int compare_pairs(const void *left, const void *right, void *which) {
    double a = ((const pair *)left)->values[*(int *)which];
    double b = ((const pair *)right)->values[*(int *)which];
    return (a < b) - (a > b);
}

static double correlation(const pair *pairs, int64_t count) {
    qt_moments moments[2] = {0};
    double products = 0;
    for (int64_t i = 0; i < count; i++) {
        double step = pairs[i].values[0] - moments[0].mean;
        qt_moments_add(&moments[0], pairs[i].values[0]);
        qt_moments_add(&moments[1], pairs[i].values[1]);
        products += step * (pairs[i].values[1] - moments[1].mean);
    }
    double spread = sqrt(moments[0].squares * moments[1].squares);
    return spread > 0 ? products / spread : 0;
}

static int64_t end_of_tie(const pair *pairs, int64_t count, int64_t first, int which) {
    int64_t end = first + 1;
    while (end < count && pairs[end].values[which] == pairs[first].values[which])
        end++;
    return end;
}

// Sorts from the highest, and replaces the values by their ranks. Equal ones share the mean of theirs.
static void rank(pair *pairs, int64_t count, int which) {
    qsort_r(pairs, (size_t)count, sizeof *pairs, compare_pairs, &which);
    for (int64_t first = 0, end = 0; first < count; first = end) {
        end = end_of_tie(pairs, count, first, which);
        for (int64_t i = first; i < end; i++)
            pairs[i].values[which] = (double)(first + end) / 2;
    }
}

// Of pairs that are sorted by similarity: the mean of the precision at each right one.
static double average_precision(const pair *pairs, int64_t count) {
    double right = 0;
    double sum = 0;
    for (int64_t first = 0, end = 0; first < count; first = end) {
        double before = right;
        end = end_of_tie(pairs, count, first, 0);
        for (int64_t i = first; i < end; i++)
            right += pairs[i].values[1];
        sum += (right - before) * right / (double)end;
    }
    return right > 0 ? 100 * sum / right : 0;
}

static qt_status score_pairs(qt_scoring *s, qt_scores *scores, qt_error *err) {
    const qt_examples *examples = &s->split->examples;
    int64_t count = qt_example_count(examples);
    pair *pairs = NULL;
    QT_TRY(QT_NEW(&s->arena, pairs, count, err));
    for (int64_t i = 0; i < count; i++)
        pairs[i] = (pair){
            {qt_embedding_similarity(s->model->embedding, embedding_of(s, qt_text_identity(examples, i, 0)),
                                     embedding_of(s, qt_text_identity(examples, i, 1))),
             qt_score_of_pair(examples, i)}};
    scores->of[QT_METRIC_PEARSON] = correlation(pairs, count);
    rank(pairs, count, 0);
    if (examples->embedded.has_classes)
        scores->of[QT_METRIC_AVERAGE_PRECISION] = average_precision(pairs, count);
    rank(pairs, count, 1);
    scores->of[QT_METRIC_SPEARMAN] = correlation(pairs, count);
    return QT_OK;
}

// ---- Retrieval

typedef struct relevance {
    int32_t query, document; // an identity, and a place in the corpus
} relevance;

typedef struct retrieval {
    qt_scoring *s;
    relevance *wanted; // sorted, without repeats
    int64_t wanted_count, documents;
    float *corpus;   // [documents, width]
    double *squares; // of their lengths
} retrieval;

static int compare_relevances(const void *left, const void *right) {
    const relevance *a = left;
    const relevance *b = right;
    return a->query != b->query ? a->query - b->query : a->document - b->document;
}

static qt_status gather_corpus(retrieval *r, qt_error *err) {
    qt_scoring *s = r->s;
    const qt_examples *examples = &s->split->examples;
    int64_t width = s->embeddings->width;
    int64_t count = qt_example_count(examples);
    int32_t *places = NULL; // from 1
    QT_TRY(QT_NEW(&s->arena, places, examples->embedded.distinct, err));
    QT_TRY(QT_NEW(&s->arena, r->wanted, count, err));
    for (int64_t i = 0; i < count; i++) {
        for (int64_t text = 1; text < examples->embedded.texts; text++)
            if (!places[qt_text_identity(examples, i, text)])
                places[qt_text_identity(examples, i, text)] = (int32_t)++r->documents;
        r->wanted[i] =
            (relevance){qt_text_identity(examples, i, 0), places[qt_text_identity(examples, i, 1)] - 1};
    }
    qsort(r->wanted, (size_t)count, sizeof *r->wanted, compare_relevances);
    for (int64_t i = 0; i < count; i++)
        if (!i || compare_relevances(&r->wanted[i], &r->wanted[r->wanted_count - 1]) != 0)
            r->wanted[r->wanted_count++] = r->wanted[i];
    QT_TRY(QT_NEW(&s->arena, r->corpus, r->documents * width, err));
    QT_TRY(QT_NEW(&s->arena, r->squares, r->documents, err));
    for (int64_t identity = 0; identity < examples->embedded.distinct; identity++)
        for (int64_t i = 0; places[identity] && i < width; i++) {
            float value = r->corpus[(places[identity] - 1) * width + i] = embedding_of(s, identity)[i];
            r->squares[places[identity] - 1] += (double)value * value;
        }
    return QT_OK;
}

// Turns a query's products with the documents into values that have the order of their similarities.
static void products_to_order(const retrieval *r, const float *query, float *values) {
    const qt_embedding_head *head = r->s->model->embedding;
    qt_similarity kind = head->settings.similarity;
    for (int64_t i = 0; i < r->documents; i++)
        if (kind == QT_COSINE)
            values[i] /= (float)fmax(sqrt(r->squares[i]), 1e-12);
        else if (kind == QT_EUCLIDEAN)
            values[i] -= (float)(r->squares[i] / 2);
        else if (kind == QT_MANHATTAN)
            values[i] = (float)qt_embedding_similarity(head, query, r->corpus + i * head->settings.width);
}

// Adds one query's scores. Of equal documents, the earlier comes first.
static void score_query(const retrieval *r, const float *values, const relevance *wanted, int64_t count,
                        double *sums) {
    int64_t best = CUTOFF;
    double gain = 0;
    double ideal = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t own = wanted[i].document;
        int64_t ahead = 0;
        for (int64_t other = 0; other < r->documents && ahead < CUTOFF; other++)
            ahead += values[other] > values[own] || (values[other] == values[own] && other < own);
        best = qt_min(best, ahead);
        gain += ahead < CUTOFF ? 1 / log2((double)ahead + 2) : 0;
        ideal += i < CUTOFF ? 1 / log2((double)i + 2) : 0;
        sums[QT_METRIC_RECALL_AT_10] += ahead < CUTOFF ? 1 / (double)count : 0;
    }
    sums[QT_METRIC_ACCURACY] += best == 0;
    sums[QT_METRIC_MRR] += best < CUTOFF ? 1 / ((double)best + 1) : 0;
    sums[QT_METRIC_NDCG] += gain / ideal;
}

// `starts` are those of each query's part of `wanted`.
static qt_status score_queries(const retrieval *r, const float *corpus, const int64_t *starts, int64_t count,
                               double *sums, qt_error *err) {
    qt_tape *tape = r->s->tape;
    int64_t width = r->s->embeddings->width;
    qt_tape_start(tape, (qt_pass){0});
    float *queries = qt_tape_host(tape, (size_t)(count * width) * sizeof *queries);
    for (int64_t i = 0; queries && i < count; i++)
        memcpy(queries + i * width, embedding_of(r->s, r->wanted[starts[i]].query),
               (size_t)width * sizeof *queries);
    const float *uploaded = qt_tape_upload_floats(tape, queries, count * width);
    qt_value products = {count, r->documents, .data = qt_tape_floats(tape, count * r->documents)};
    QT_TRY(qt_tape_check(tape, err));
    QT_RUN(tape->backend, gemm,
           &(qt_gemm){.m = count,
                      .n = r->documents,
                      .k = width,
                      .a = qt_rows(uploaded, width),
                      .b = qt_flipped(qt_rows(corpus, width)),
                      .c = products.data,
                      .c_stride = r->documents});
    float *values = NULL;
    QT_TRY(qt_download_value(tape, &products, &values, err));
    for (int64_t i = 0; i < count; i++) {
        products_to_order(r, queries + i * width, values + i * r->documents);
        score_query(r, values + i * r->documents, r->wanted + starts[i], starts[i + 1] - starts[i], sums);
    }
    return QT_OK;
}

static qt_status score_retrieval(qt_scoring *s, qt_scores *scores, qt_error *err) {
    static const qt_metric metrics[] = {QT_METRIC_ACCURACY, QT_METRIC_RECALL_AT_10, QT_METRIC_MRR,
                                        QT_METRIC_NDCG};
    retrieval r = {.s = s};
    QT_TRY(gather_corpus(&r, err));
    qt_backend *backend = s->tape->backend;
    int64_t size = r.documents * s->embeddings->width;
    float *corpus = NULL;
    int64_t *starts = NULL;
    QT_TRY(QT_NEW_ON(backend, &s->arena, corpus, size, err));
    QT_RUN(backend, upload, corpus, r.corpus, (size_t)size * sizeof *corpus);
    QT_TRY(QT_NEW(&s->arena, starts, r.wanted_count + 1, err));
    int64_t queries = 0;
    for (int64_t i = 1; i <= r.wanted_count; i++)
        if (i == r.wanted_count || r.wanted[i].query != r.wanted[i - 1].query)
            starts[++queries] = i;
    double sums[QT_METRICS] = {0};
    for (int64_t first = 0; first < queries; first += TILE_QUERIES) {
        QT_TRY(qt_check_stop(s->split->task->reporter, err));
        QT_TRY(score_queries(&r, corpus, starts + first, qt_min(TILE_QUERIES, queries - first), sums, err));
    }
    for (size_t i = 0; i < QT_COUNT(metrics); i++)
        scores->of[metrics[i]] = 100 * sums[metrics[i]] / (double)queries;
    return QT_OK;
}

static qt_status finish_embeddings(qt_scoring *s, qt_scores *scores, qt_error *err) {
    if (isnan(s->loss)) // nothing can be sorted
        return QT_OK;
    return s->split->examples.embedded.scored ? score_pairs(s, scores, err) : score_retrieval(s, scores, err);
}

// 1 - cos, as half the squared distance. An example has the mean of its texts'.
static qt_status compare_embeddings(qt_scoring *s, qt_error *err) {
    const qt_model_input *batch = &s->batch.input;
    float *units[2] = {0};
    QT_TRY(qt_download_both_logits(s, units, err));
    for (int64_t i = 0; i < batch->target.count * s->model->embedding->settings.width; i++)
        s->divergence += pow(units[0][i] - units[1][i], 2) / 2 / batch->texts;
    return QT_OK;
}

const qt_scorer qt_embedding_scorer = {add_embeddings, finish_embeddings, compare_embeddings,
                                       .smooths = false};
