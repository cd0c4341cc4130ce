#include "model/tokenizer.h"

#include <inttypes.h>

enum { SPARE_TOKENS = 16 }; // such as a padding token that was added later; harmless until the text holds one

qt_status qt_model_open_tokenizer(const qt_model *model, qt_arena *owner, const qt_reporter *reporter,
                                  qt_tokenizer **tokenizer, qt_error *err) {
    QT_TRY(qt_tokenizer_open(model->dict, owner, tokenizer, err));
    const qt_tokenizer_facts *facts = qt_tokenizer_facts_of(*tokenizer);
    const qt_weight *embedding = model->body.tokens;
    if (facts->size > embedding->rows + SPARE_TOKENS)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: does not fit the model: it has %d tokens, and %s has %" PRId64
                       " rows; put the model's own tokenizer in its folder",
                       facts->origin, facts->size, embedding->name, embedding->rows);
    // Embeddings are often padded, but not by much.
    if (4 * (int64_t)facts->size < 3 * embedding->rows)
        qt_report(reporter, QT_LEVEL_WARNING,
                  "%s: has only %d tokens, and %s has %" PRId64
                  " rows; if it is another model's tokenizer, the results mean nothing",
                  facts->origin, facts->size, embedding->name, embedding->rows);
    return QT_OK;
}
