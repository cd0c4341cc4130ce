// What an embedder learns from, as in sentence-transformers. With s = 20 cos(a, b):
//
//   Scored pairs: CoSENT (Su, 2022), which needs only the order of the scores. Each pair gets the batch's
//   loss,
//                 log(1 + the sum of exp(s_i - s_k) over all pairs i that score lower than k).
//   Other pairs:  in-batch negatives (Henderson et al., 2017), the cross entropy of a query's own document
//                 among all of the batch's. Copies of its own are left out.
//   A teacher:    a share of the loss becomes 20 (1 - cos(own, the teacher's)), over an example's texts.
//
// A batch has few embeddings, so this runs on the host.
#pragma once

#include "model/model.h"

// [examples, 2], as qt_model_loss. `units` are the embeddings at length 1, and so are `taught`, the
// teacher's, unless that is NULL.
qt_value *qt_op_similarity_loss(qt_tape *tape, const qt_model_input *input, qt_value *units,
                                const qt_value *taught);
