// Rotary positions (RoPE): pair i of a head turns at the frequency theta^(-i / pairs), over a divisor that
// stretches the model's context.
#pragma once

#include "base/json.h"

#include <stdint.h>

typedef enum qt_rope_type {
    QT_ROPE_DEFAULT,
    QT_ROPE_DYNAMIC,
    QT_ROPE_LINEAR,
    QT_ROPE_LLAMA3,
    QT_ROPE_YARN,
    QT_ROPE_LONG,
} qt_rope_type;

enum { QT_YARN_BETA_FAST = 32, QT_YARN_BETA_SLOW = 1 }; // without their keys

typedef struct qt_rope {
    qt_rope_type type;
    const char *type_name;
    int64_t pairs; // that turn; the rest of a head does not
    double theta, factor;
    double amplitude; // of the sines and cosines, which transformers calls attention_factor
    double original_positions;
    double low_freq_factor, high_freq_factor; // Llama 3's
    double beta_fast, beta_slow;              // YaRN's
    bool truncates;
    const json_t *divisors[2]; // LongRoPE's, for short and for long sequences; borrowed from the config
} qt_rope;

#define QT_ROPE_KEYS \
    "rope_parameters rope_scaling rope_theta partial_rotary_factor original_max_position_embeddings"

// Where a family reads its rotary positions unlike Llama.
typedef struct qt_rope_form {
    double theta;         // without the key; 0 for 10,000
    double sliding_theta; // likewise. Unless it is 0, the layers that slide have settings of their own
    bool as_phi3;         // part of a head may turn, the only scaling is LongRoPE, and that has older names
} qt_rope_form;

// `is_long`: in a sequence that is longer than `original_positions`.
double qt_rope_divisor(const qt_rope *rope, int64_t pair, bool is_long);
// YaRN's amplitude, unless the config gives another.
double qt_yarn_amplitude(double factor);
// The longest sequence. YaRN's configs often keep max_position_embeddings as it was before the scaling.
int64_t qt_rope_positions(const qt_rope *rope, int64_t max_position_embeddings);

struct qt_config;
struct qt_hparams;
// Sets `rope` and `sliding_rope`.
void qt_read_rope(struct qt_config *config, qt_rope_form form, struct qt_hparams *hp);
