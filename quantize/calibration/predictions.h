// A head's logits as the distributions that they stand for. A number stands for a Gaussian of variance 1,
// and so does an embedding at length 1, whose divergence is then 1 - cos. Several labels are independent.
// The logits are in the memory of the `host`.
#pragma once

#include "model/model.h"

// Overwrites the logits with a random gradient whose covariance is the Fisher information, so that the mean
// square of what it becomes in a layer says how far that layer moves the predictions. Returns their number.
int64_t qt_probe_logits(qt_backend *host, const qt_model *model, const qt_model_input *input,
                        qt_value *logits, uint64_t key);

// The sum of KL(dense, other) over the predictions, in nats. It spoils both logits.
double qt_logits_divergence(qt_backend *host, const qt_model *model, const qt_model_input *input,
                            qt_value *dense, qt_value *other, int64_t *predictions);

// The sum over the same predictions of how far the answers agree: the cosine of two embeddings, or 1 for the
// same tag or the same set of labels. NaN for any other head.
double qt_logits_agreement(const qt_model *model, const qt_value *dense, const qt_value *other);
