#include "quantize/budget/budget.h"

#include "base/random.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum {
    BISECTIONS = 40,
    FILLING_ROUNDS = 64,
    FITTING_ROUNDS = 16,
    MEASURING_ERROR = 96, // bytes, and one more for each tensor: checksums deflate as they please
};

static const double WIDEST_LEVEL = 4400; // beyond any level that a double's range of losses can call for

typedef struct qt_budget_share {
    qt_claimant claimant;
    int stage;
    double level;
    bool settled; // its next size does not fit
} share;

// Whether the budget decides on the tensor.
static bool is_open(const qt_budget *budget, size_t index) {
    return budget->plan->entries[index].budgeted && !budget->dict->tensors.items[index]->tied_to;
}

// The others take the choice of the one that they follow.
static bool chooses(const qt_budget *budget, size_t index) {
    return is_open(budget, index) && !budget->plan->entries[index].follows;
}

static uint64_t margin(const qt_budget *budget) {
    return budget->is_listed ? 0 : MEASURING_ERROR + budget->plan->count;
}

static qt_encoding choice_at(const qt_budget *budget, size_t index, double level) {
    return qt_candidates_choose(&budget->candidates, &budget->shares[index].claimant, level);
}

static int64_t bytes_at(const qt_budget *budget, size_t index, double level) {
    qt_encoding choice = choice_at(budget, index, level);
    return qt_candidate_bytes(&budget->shares[index].claimant, &choice);
}

static void give(const qt_budget *budget, size_t index, const qt_encoding *encoding) {
    qt_plan_entry *entry = &budget->plan->entries[index];
    bool is_dense = qt_is_dense(encoding);
    entry->encoding = *encoding;
    entry->stage = is_dense ? 0 : budget->shares[index].stage;
    entry->dtype = is_dense ? entry->half : budget->dict->tensors.items[index]->dtype;
}

// Gives each open tensor the encoding of its level, and returns their bytes.
static int64_t write_plan(const qt_budget *budget, bool at_smallest) {
    qt_plan_entry *entries = budget->plan->entries;
    int64_t bytes = 0;
    for (size_t i = 0; i < budget->plan->count; i++) {
        if (!chooses(budget, i))
            continue;
        const qt_claimant *first = &budget->shares[i].claimant;
        qt_encoding choice = choice_at(budget, i, at_smallest ? -WIDEST_LEVEL : budget->shares[i].level);
        give(budget, i, &choice);
        for (const qt_claimant *other = first->next; other; other = other->next) {
            qt_encoding own = qt_candidate_along(&choice, &other->stand_in);
            give(budget, (size_t)(other->entry - entries), &own);
        }
        bytes += qt_candidate_bytes(first, &choice);
    }
    qt_plan_repeat_for_ties(budget->plan, budget->dict);
    return bytes;
}

qt_status qt_budget_open(qt_budget *budget, uint64_t *smallest, qt_error *err) {
    QT_TRY(QT_NEW(&budget->arena, budget->shares, budget->plan->count, err));
    QT_TRY(QT_NEW(&budget->arena, budget->forecasts, budget->plan->count, err));
    if (budget->is_listed)
        QT_TRY(qt_candidates_list(&budget->candidates, budget->target, budget->quantizer, err));
    for (size_t i = 0; i < budget->plan->count; i++) {
        const qt_plan_entry *entry = &budget->plan->entries[i];
        qt_claimant claimant = {budget->dict->tensors.items[i], entry, entry->encoding,
                                .forecast = &budget->forecasts[i]};
        if (entry->follower)
            claimant.next = &budget->shares[entry->follower - budget->plan->entries].claimant;
        if (budget->is_listed)
            claimant.stand_in = qt_candidate_along(&budget->candidates.listed[0], &entry->encoding);
        budget->shares[i] = (share){claimant, entry->stage, .level = -WIDEST_LEVEL};
        budget->forecasts[i] =
            (qt_forecast){.total = (double)qt_tensor_elements(budget->dict->tensors.items[i]), .shares = {1}};
    }
    write_plan(budget, true);
    QT_TRY(budget->measure(budget->user, smallest, err));
    *smallest += margin(budget);
    return QT_OK;
}

typedef struct forecaster {
    qt_budget *budget;
    qt_spool *spool;
    char note[32];
} forecaster;

typedef struct note_name {
    char text[64];
} note_name;

static note_name name_of(const forecaster *f, size_t index) {
    note_name name;
    snprintf(name.text, sizeof name.text, QT_SPOOL_PASSING "%s/%zu", f->note, index);
    return name;
}

static qt_status forecast_tensor(void *user, size_t index, const qt_encoding *encoding,
                                 const qt_layer_statistics *statistics, qt_error *err) {
    const forecaster *f = user;
    const qt_budget *budget = f->budget;
    qt_forecast forecast = {0};
    QT_TRY(qt_forecast_make(&forecast, budget->quantizer, budget->dict->tensors.items[index], encoding,
                            statistics, err));
    return qt_spool_put(f->spool, name_of(f, index).text, &forecast, sizeof forecast, err);
}

static qt_status recall_forecast(void *user, size_t index, bool *found, qt_error *err) {
    const forecaster *f = user;
    const qt_attachment *note = qt_spool_find(f->spool, name_of(f, index).text);
    *found = note != NULL;
    return note ? qt_attachment_read(note, &f->budget->forecasts[index], sizeof(qt_forecast), err) : QT_OK;
}

// A tensor without statistics counts like the typical one that has some.
static void align_units(const qt_budget *budget) {
    double logarithms = 0;
    double count = 0;
    for (size_t i = 0; i < budget->plan->count; i++)
        if (budget->forecasts[i].measured && budget->forecasts[i].total > 0) {
            logarithms +=
                log(budget->forecasts[i].total / (double)qt_tensor_elements(budget->dict->tensors.items[i]));
            count++;
        }
    for (size_t i = 0; count > 0 && i < budget->plan->count; i++)
        if (!budget->forecasts[i].measured)
            qt_forecast_scale(&budget->forecasts[i], exp(logarithms / count));
}

// Nothing has shown that a table of positions can bear errors. It gets two more bits for each halving of its
// share of the model, which costs the others a bit at the most.
static void favour_small_tables(const qt_budget *budget) {
    double parameters = (double)qt_state_dict_parameters(budget->dict);
    for (size_t i = 0; i < budget->plan->count; i++) {
        const qt_tensor *tensor = budget->dict->tensors.items[i];
        if (is_open(budget, i) && !budget->forecasts[i].measured && tensor->role.kind == QT_ROLE_SMALL_TABLE)
            qt_forecast_scale(&budget->forecasts[i], pow(parameters / (double)qt_tensor_elements(tensor), 4));
    }
}

// Measurements may be from a run that left other tensors to the budget, or had other encodings to choose
// from.
static uint64_t forecast_key(const qt_budget *budget) {
    uint64_t key = budget->target ? 2 : budget->is_listed;
    for (size_t i = 0; i < budget->plan->count; i++)
        key = qt_random_key(key, is_open(budget, i) ? 1 + budget->shares[i].claimant.stand_in.transposed : 0);
    return key;
}

qt_status qt_budget_forecast(qt_budget *budget, qt_calibration *calibration, qt_spool *spool, qt_error *err) {
    size_t size = budget->plan->count * sizeof *budget->forecasts;
    forecaster f = {budget, .spool = spool};
    const char *note = f.note;
    snprintf(f.note, sizeof f.note, "forecasts/%" PRIx64, forecast_key(budget));
    if (qt_spool_find(spool, note))
        return qt_spool_exchange(spool, note, budget->forecasts, size, err);
    const qt_encoding **wanted = NULL;
    QT_TRY(QT_NEW(&budget->arena, wanted, budget->plan->count, err));
    for (size_t i = 0; i < budget->plan->count; i++)
        wanted[i] = is_open(budget, i) ? &budget->shares[i].claimant.stand_in : NULL;
    qt_layer_visitor visitor = {
        wanted,       budget->plan->count,         forecast_tensor,      recall_forecast, &f, spool,
        budget->dict, budget->quantizer->reporter, "dividing the budget"};
    QT_TRY(qt_calibration_walk(calibration, NULL, &visitor, err));
    align_units(budget);
    favour_small_tables(budget);
    return qt_spool_exchange(spool, note, budget->forecasts, size, err);
}

static int64_t total_at(const qt_budget *budget, double level) {
    int64_t bytes = 0;
    for (size_t i = 0; i < budget->plan->count; i++) {
        const share *own = &budget->shares[i];
        if (chooses(budget, i))
            bytes += bytes_at(budget, i, own->settled ? own->level : fmax(level, own->level));
    }
    return bytes;
}

// Raises the level until some tensor's next size does not fit. That one settles, and the others go on.
static void fill(const qt_budget *budget, int64_t allowance) {
    for (size_t i = 0; i < budget->plan->count; i++) {
        budget->shares[i].level = -WIDEST_LEVEL;
        budget->shares[i].settled = false;
    }
    double low = -WIDEST_LEVEL;
    for (int round = 0; round < FILLING_ROUNDS; round++) {
        double high = WIDEST_LEVEL;
        for (int i = 0; i < BISECTIONS; i++) {
            double level = (low + high) / 2;
            if (total_at(budget, level) <= allowance)
                low = level;
            else
                high = level;
        }
        int64_t spare = allowance - total_at(budget, low);
        for (size_t i = 0; i < budget->plan->count; i++) {
            share *own = &budget->shares[i];
            if (!chooses(budget, i) || own->settled)
                continue;
            own->level = fmax(low, own->level);
            int64_t step = bytes_at(budget, i, fmax(high, own->level)) - bytes_at(budget, i, own->level);
            own->settled = step > spare;
            if (!own->settled) {
                own->level = fmax(high, own->level);
                spare -= step;
            }
        }
        if (high == WIDEST_LEVEL || spare <= allowance / 4096)
            return;
    }
}

qt_status qt_budget_spend(qt_budget *budget, qt_error *err) {
    int64_t limit = (int64_t)(budget->bytes - margin(budget));
    uint64_t file_bytes = 0;
    int64_t spent = write_plan(budget, true);
    QT_TRY(budget->measure(budget->user, &file_bytes, err));
    // The header and the padding depend a little on the choices.
    for (int round = 0; round < FITTING_ROUNDS; round++) {
        fill(budget, spent + limit - (int64_t)file_bytes - (int64_t)round * round * MEASURING_ERROR);
        spent = write_plan(budget, false);
        QT_TRY(budget->measure(budget->user, &file_bytes, err));
        if ((int64_t)file_bytes <= limit)
            return QT_OK;
    }
    write_plan(budget, true);
    return QT_OK;
}

double qt_budget_distortion(const qt_budget *budget, size_t index) {
    if (!is_open(budget, index))
        return 0;
    return qt_candidate_distortion(&budget->candidates, &budget->plan->entries[index].encoding,
                                   &budget->forecasts[index]);
}

void qt_budget_release(qt_budget *budget) {
    qt_arena_release(&budget->arena);
}
