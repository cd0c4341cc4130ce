// The tiny models that tests/model/fixtures/make_fairseq.py made: "post_norm", "pre_norm", "quant_noise" and
// "language_model". They take 14 positions, and know the words w4 to w19, named after their ids.
#pragma once

#include "model/model.h"
#include "tests/support/test.h"

enum { FIXTURE_SYMBOLS = 20, FIXTURE_POSITIONS = 14 };

// Owned by test_arena, as is all that the functions below return.
typedef struct fairseq_fixture {
    qt_state_dict dict; // with its architecture and vocabularies
    json_t *expected;
    const qt_tensor *gradients;
    qt_state_dict file;
} fairseq_fixture;

fairseq_fixture *open_fairseq_fixture(const char *name);
// In qtool's format. Returns `path`.
const char *save_fairseq_fixture(const fairseq_fixture *fixture, const char *path);
// Makes the first element of a tensor NaN.
void poison_fairseq_fixture(fairseq_fixture *fixture, const char *tensor);

// A JSON array of arrays of ids.
qt_sequences sequences_from_json(const json_t *arrays);
