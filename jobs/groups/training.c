// The flags of fairseq-train that both `train` and the fine-tuning in `quantize` take.
#include "jobs/groups/groups.h"
#include "quantize/tuning.h"

#include <stdlib.h>
#include <string.h>

#define FIELD QT_TRAINING_FIELD
#define CUSTOM(member, parser) QT_CUSTOM_IN(QT_PART_TRAINING, qt_train_options, member, parser)
#define TUNING(member) QT_FIELD_IN(QT_PART_TUNING, qt_tuning_options, member)
#define COUNT QT_RANGE(0, 1e12)
#define POSITIVE_COUNT QT_RANGE(1, 1e9)
#define RATE QT_RANGE(0, 0.999)

// "(0.9, 0.98)", "[0.9,0.98]" or "0.9,0.98"
static qt_status parse_betas(qt_options *options, const char *value, void *field, qt_error *err) {
    double *betas = field;
    char *copy = qt_arena_string(options->arena, value);
    if (!copy)
        return QT_FAIL_MEMORY(err);
    char *rest = NULL;
    int count = 0;
    bool valid = true;
    for (char *word = strtok_r(copy, "()[],'\" ", &rest); word && valid;
         word = strtok_r(NULL, "()[],'\" ", &rest), count++)
        valid = count < 2 && qt_parse_option_number(word, &betas[count], err) == QT_OK && betas[count] >= 0 &&
                betas[count] < 1;
    if (!valid || count != 2)
        return QT_FAIL(err, QT_ERR_USAGE,
                       "'%s' is not two numbers from 0 to below 1; write it as '(0.9, 0.98)'", value);
    return QT_OK;
}

// Two switches choose one setting, so either replaces the other in a resumed run.
static qt_status switch_precision(qt_options *options, const char *value, qt_product_type type,
                                  qt_product_type *precision, qt_error *err) {
    bool on = false;
    QT_TRY(qt_store_option(options, &(qt_option){.kind = QT_OPTION_BOOL}, value, &on, err));
    if (on || *precision == type)
        *precision = on ? type : QT_FLOAT32;
    return QT_OK;
}

static qt_status parse_bf16(qt_options *options, const char *value, void *field, qt_error *err) {
    return switch_precision(options, value, QT_BFLOAT16, field, err);
}

static qt_status parse_fp16(qt_options *options, const char *value, void *field, qt_error *err) {
    return switch_precision(options, value, QT_FLOAT16, field, err);
}

static const qt_option optimization[] = {
    {"optimizer", FIELD(optimizer.kind), "NAME", "how to step", QT_CHOICES("adam", "sgd", "asgd")},
    {"nonmono", FIELD(optimizer.patience), "N",
     "asgd: average the weights after N validations without a new best", COUNT},
    {"adam-betas", CUSTOM(optimizer.betas, parse_betas), "'(B1, B2)'",
     "the decay of Adam's moments; default (0.9, 0.999)"},
    {"adam-eps", FIELD(optimizer.epsilon), "X", "added to Adam's denominator", QT_RANGE(1e-30, 1)},
    {"momentum", FIELD(optimizer.momentum), "X", "of SGD", RATE},
    {"weight-decay", FIELD(optimizer.weight_decay), "X", "decoupled for Adam, L2 for SGD", .aliases = "wd",
     QT_AT_LEAST(0)},
    {"clip-norm", FIELD(clip_norm), "X", "the largest gradient norm; 0 for no clipping", QT_AT_LEAST(-1)},
    {"criterion", QT_BY_NAME(STRING), "NAME", "the loss",
     QT_CHOICES("cross_entropy", "label_smoothed_cross_entropy"), .resuming = QT_ABSORBED},
    {"label-smoothing", FIELD(label_smoothing), "X", "default: the model's, or 0", RATE,
     .resuming = QT_ABSORBED},
    {"sentence-avg", FIELD(sentence_average), NULL, "divide gradients by sentences, not tokens"},
    {"update-freq", FIELD(update_frequency), "N", "batches per update, on each rank", POSITIVE_COUNT,
     .resuming = QT_ABSORBED},
    {"distributed-world-size", QT_BY_NAME(INT64), "N", "start N ranks on this machine, as mpirun -n N would",
     QT_RANGE(1, 1024), .resuming = QT_ONCE, .command_only = true},
    {"cpu", QT_BY_NAME(BOOL), NULL, "the same as --device cpu", .resuming = QT_ONCE, .command_only = true},
    {"bf16", CUSTOM(precision, parse_bf16), NULL,
     "multiply in bfloat16 where the hardware gains by it; all else stays float32",
     .aliases = "memory-efficient-bf16"},
    {"fp16", CUSTOM(precision, parse_fp16), NULL, "likewise in float16, or in bfloat16 on a processor",
     .aliases = "amp memory-efficient-fp16"},
    {"train-subset", FIELD(train_subset), "SPLIT", "what to train on, with its shards SPLIT1 and so on"},
    {"upsample-primary", QT_TASK_FIELD(upsample_primary), "N",
     "take the first of several shards N times an epoch", QT_RANGE(-1, 1e6)},
    {"log-interval", FIELD(log_interval), "N", "updates between log lines", POSITIVE_COUNT},
    {"log-format", QT_BY_NAME(STRING), "NAME", "json is --json, and none is -q",
     QT_CHOICES("simple", "tqdm", "json", "none"), .resuming = QT_ONCE, .command_only = true},
};
const qt_option_group qt_optimization_group = QT_GROUP("Optimization", optimization);

static const qt_option schedule[] = {
    {"lr", FIELD(schedule.lr), "X", "the peak learning rate", .aliases = "learning-rate", QT_AT_LEAST(0)},
    {"lr-scheduler", FIELD(schedule.kind), "NAME", "how it changes",
     QT_CHOICES("fixed", "inverse_sqrt", "polynomial_decay", "cosine", "reduce_lr_on_plateau", "one_cycle")},
    {"warmup-updates", FIELD(schedule.warmup_updates), "N",
     "updates over which it rises; for inverse_sqrt a tenth of the run, at most 4000", COUNT},
    {"warmup-init-lr", FIELD(schedule.warmup_init_lr), "X", "where it rises from", QT_AT_LEAST(-1)},
    {"lr-shrink", FIELD(schedule.shrink), "X", "the factor per annealed epoch, cosine period or plateau",
     QT_RANGE(0, 1)},
    {"force-anneal", FIELD(schedule.force_anneal), "EPOCH", "fixed: shrink from this epoch on",
     .aliases = "fa", POSITIVE_COUNT},
    {"total-num-update", FIELD(schedule.total_updates), "N",
     "polynomial_decay, cosine and one_cycle: where they end; default: with the run", COUNT},
    {"end-learning-rate", FIELD(schedule.end_lr), "X", "polynomial_decay: the last rate", QT_AT_LEAST(0)},
    {"power", FIELD(schedule.power), "X", "polynomial_decay: the exponent", QT_AT_LEAST(0)},
    {"lr-period-updates", FIELD(schedule.period), "N", "cosine: the first period", QT_RANGE(-1, 1e12)},
    {"t-mult", FIELD(schedule.period_growth), "X", "cosine: the growth of each period", QT_RANGE(1, 1000)},
    {"min-lr", FIELD(schedule.min_lr), "X", "cosine: the floor; otherwise the old name of --stop-min-lr",
     QT_AT_LEAST(-1)},
    {"lr-patience", FIELD(schedule.patience), "N", "reduce_lr_on_plateau: epochs without a gain to allow",
     COUNT},
    {"lr-threshold", FIELD(schedule.threshold), "X", "reduce_lr_on_plateau: the least relative gain",
     QT_RANGE(0, 1)},
};
const qt_option_group qt_schedule_group = QT_GROUP("Learning rate", schedule);

static const qt_option noise[] = {
    {"quant-noise-pq", FIELD(noise.pq), "P",
     "the share of weight blocks dropped in each update; default: 0.1 in train with a recipe, else 0", RATE},
    {"quant-noise-pq-block-size", FIELD(noise.block_size), "N",
     "weights per block, where no recipe says; default 8", QT_RANGE(1, QT_PQ_MAX_BLOCK_SIZE)},
    {"quant-noise-scalar", FIELD(noise.scalar), "P",
     "the share of weights rounded to integers in each update; default: 0.5 in train with a recipe, else 0",
     QT_RANGE(0, 1)},
};
const qt_option_group qt_noise_group = QT_GROUP_AS(QT_ABSORBED, "Quant-Noise", noise);

// Its keys are the flags of `generate`, so that group reads them.
static qt_status parse_search(qt_options *options, const char *value, void *field, qt_error *err) {
    qt_bleu_options *bleu = field;
    json_auto_t *object = NULL;
    if (qt_json_parse(value, strlen(value), &object, err) == QT_ERR_MEMORY)
        return QT_ERR_MEMORY;
    if (!json_is_object(object))
        return QT_FAIL(err, QT_ERR_USAGE,
                       "'%s' is not a JSON object; write it as '{\"beam\": 5, \"max_len_b\": 10}'", value);
    qt_options search = {.arena = options->arena, .reporter = options->reporter};
    QT_TRY(
        qt_bind_group(&search, &qt_search_group, (void *[QT_PARTS]){[QT_PART_SEARCH] = &bleu->search}, err));
    const char *name = NULL;
    json_t *item = NULL;
    json_object_foreach(object, name, item) {
        char *text = json_dumps(item, JSON_ENCODE_ANY);
        QT_TRY(text ? qt_arena_adopt(options->arena, free, text, err) : QT_FAIL_MEMORY(err));
        QT_TRY(qt_set_option(&search, name, text, "in its JSON", err));
    }
    bleu->given = qt_given_search_flags(&search);
    return qt_search_options_check(&bleu->search, err);
}

static const qt_option validation[] = {
    {"valid-subset", FIELD(validation.subset), "SPLIT", "what to validate on"},
    {"combine-valid-subsets", QT_TASK_FIELD(joins_valid_shards), NULL,
     "with its shards valid1, valid2 and so on", .aliases = "combine-val"},
    {"disable-validation", FIELD(validation.disabled), NULL, "never validate"},
    {"validate-interval", FIELD(validation.interval_epochs), "N", "epochs between validations",
     POSITIVE_COUNT},
    {"validate-interval-updates", FIELD(validation.interval_updates), "N", "also validate every N updates",
     QT_RANGE(-1, 1e12)},
    {"validate-after-updates", FIELD(validation.after_updates), "N", "do not validate before update N",
     COUNT},
    {"max-tokens-valid", QT_TASK_FIELD(max_tokens_valid), "N", "--max-tokens for validation", POSITIVE_COUNT},
    {"batch-size-valid", QT_TASK_FIELD(batch_size_valid), "N", "--batch-size for validation",
     .aliases = "max-sentences-valid", POSITIVE_COUNT},
    {"best-checkpoint-metric", FIELD(validation.metric), "NAME", "what makes a model the best",
     QT_CHOICES("loss", "nll_loss", "ppl", "bleu", "accuracy", "f1", "exact_match", "mse", "pearson",
                "precision", "recall", "macro_f1", "spearman", "ap", "recall@10", "mrr@10", "ndcg@10")},
    {"maximize-best-checkpoint-metric", QT_BY_NAME(BOOL), NULL, "implied by the metric", .resuming = QT_ONCE},
    {"eval-bleu", FIELD(validation.bleu), NULL, "also translate, and score BLEU"},
    {"eval-bleu-args", CUSTOM(validation.bleu_options, parse_search), "JSON",
     "search flags, as in '{\"beam\": 5, \"max_len_b\": 10}'"},
    {"eval-bleu-detok", QT_BY_NAME(STRING), "NAME", "how to detokenize before scoring",
     QT_CHOICES("space", "moses")},
    {"eval-bleu-remove-bpe", FIELD(validation.bleu_options.detokenizer.remove_bpe), "MARKER",
     "join subwords before scoring", .bare_value = "@@ "},
    {"eval-tokenized-bleu", QT_BY_NAME(BOOL), NULL,
     "score the words as they are, without sacreBLEU's 13a tokenizer"},
    {"eval-bleu-print-samples", FIELD(validation.bleu_options.print_samples), NULL, "show some translations"},
};
const qt_option_group qt_validation_group = QT_GROUP("Validation", validation);

static const qt_option finetune[] = {
    {"finetune-updates", TUNING(updates), "N",
     "fine-tune for N updates in all, shared evenly among the stages", COUNT},
    {"finetune-epochs", TUNING(epochs), "N", "the same in epochs", QT_RANGE(0, 1e6)},
    {"distill", TUNING(distillation), "SHARE",
     "the dense model's share of the targets, beside the labels; default: 1, or 0.5 for a fairseq model",
     QT_RANGE(0, 1)},
    {"finetune-rounds", TUNING(rounds), "N",
     "quantize a budget's tensors in N stages; default: 4 for a model of under 20 million weights, else 1",
     QT_RANGE(1, 100)},
    {"quant-noise-kind", QT_BY_NAME(INT), "KIND",
     "whether --quant-noise-pq drops a block, or gives it its quantized values",
     QT_CHOICES("drop", "imitate")},
};
const qt_option_group qt_finetune_group = QT_GROUP("Fine-tuning (the groups below apply to it)", finetune);

static qt_status settle_validation(const qt_request *request, qt_validation_options *options, qt_error *err) {
    const qt_options *flags = &request->options;
    if (qt_value_of(flags, "maximize-best-checkpoint-metric").on && !qt_metric_is_maximised(options->metric))
        return QT_FAIL_OPTIONS(
            flags, err,
            "--maximize-best-checkpoint-metric would keep the worst loss; leave it out, or pass "
            "--best-checkpoint-metric bleu, accuracy or the like");
    options->bleu |= options->metric == QT_METRIC_BLEU;
    options->bleu_options.detokenizer.moses = qt_option_is(flags, "eval-bleu-detok", "moses");
    options->bleu_options.search.seed = request->common.seed;
    if (qt_value_of(flags, "eval-tokenized-bleu").on)
        options->bleu_options.tokenizer = QT_BLEU_TOKENIZE_NONE;
    return QT_OK;
}

// Flags that belong to one optimizer or to some schedules.
static void notice_unused(void *user, const qt_train_options *options) {
    const qt_request *request = user;
    qt_schedule_kind kind = options->schedule.kind;
    bool adam = options->optimizer.kind == QT_OPTIMIZER_ADAM;
    bool cosine = kind == QT_SCHEDULE_COSINE;
    bool polynomial = kind == QT_SCHEDULE_POLYNOMIAL;
    bool plateau = kind == QT_SCHEDULE_PLATEAU;
    bool fixed = kind == QT_SCHEDULE_FIXED;
    const struct {
        const char *flag;
        bool used;
        const char *needs;
    } flags[] = {
        {"adam-betas", adam, "--optimizer adam"},
        {"adam-eps", adam, "--optimizer adam"},
        {"momentum", !adam, "--optimizer sgd"},
        {"nonmono", options->optimizer.kind == QT_OPTIMIZER_ASGD, "--optimizer asgd"},
        {"warmup-init-lr", !fixed, "another --lr-scheduler"},
        {"force-anneal", fixed, "--lr-scheduler fixed"},
        {"lr-shrink", cosine || plateau || (fixed && options->schedule.force_anneal),
         "--force-anneal or another --lr-scheduler"},
        {"total-num-update", polynomial || cosine || kind == QT_SCHEDULE_ONE_CYCLE,
         "--lr-scheduler polynomial_decay or cosine"},
        {"end-learning-rate", polynomial, "--lr-scheduler polynomial_decay"},
        {"power", polynomial, "--lr-scheduler polynomial_decay"},
        {"lr-period-updates", cosine, "--lr-scheduler cosine"},
        {"t-mult", cosine, "--lr-scheduler cosine"},
        {"lr-patience", plateau, "--lr-scheduler reduce_lr_on_plateau"},
        {"lr-threshold", plateau, "--lr-scheduler reduce_lr_on_plateau"},
        {"eval-bleu-args", options->validation.bleu, "--eval-bleu"},
        {"eval-bleu-detok", options->validation.bleu, "--eval-bleu"},
        {"eval-bleu-remove-bpe", options->validation.bleu, "--eval-bleu"},
        {"eval-bleu-print-samples", options->validation.bleu, "--eval-bleu"},
        {"eval-tokenized-bleu", options->validation.bleu, "--eval-bleu"},
    };
    for (size_t i = 0; i < QT_COUNT(flags); i++)
        if (!flags[i].used)
            qt_notice_no_effect(&request->options, flags[i].flag, " without %s", flags[i].needs);
}

qt_status qt_settle_training(qt_request *request, qt_train_options *options, const qt_task_options *task,
                             qt_error *err) {
    const qt_options *flags = &request->options;
    request->common.json |= qt_option_is(flags, "log-format", "json");
    request->common.quiet |= qt_option_is(flags, "log-format", "none");
    int ranks = (int)qt_value_of(flags, "distributed-world-size").integer;
    if (request->front->before_training)
        QT_TRY(request->front->before_training(request, ranks, err));
    else if (ranks > 1)
        return QT_FAIL(
            err, QT_ERR_USAGE,
            "the recipe's distributed-world-size needs the qtool command; use that, or update_freq");
    options->comm = request->comm;
    options->seed = request->common.seed;
    options->reporter = request->reporter;
    options->user = request;
    if (qt_option_is(flags, "criterion", "cross_entropy")) {
        if (options->label_smoothing > 0)
            return QT_FAIL_OPTIONS(
                flags, err,
                "--criterion cross_entropy has no --label-smoothing; use label_smoothed_cross_entropy");
        options->label_smoothing = 0;
    }
    const char *least_rate = qt_given_text(flags, "stop-min-lr");
    if (options->schedule.kind != QT_SCHEDULE_COSINE && !least_rate)
        options->stop_min_lr = options->schedule.min_lr;
    if (least_rate && options->stop_min_lr == 0) // in fairseq, only -1 is no limit
        options->stop_min_lr = DBL_MIN;
    if (qt_was_given(flags, "upsample-primary") && !task->upsample_primary)
        return QT_FAIL_OPTIONS(
            flags, err,
            "--upsample-primary 0 is not supported; give at least 1, or name another --train-subset");
    if (options->schedule.min_lr < 0)
        options->schedule.min_lr = 0;
    QT_TRY(settle_validation(request, &options->validation, err));
    options->unset = (qt_unset_options){.lr = !qt_was_given(flags, "lr"),
                                        .schedule = !qt_was_given(flags, "lr-scheduler"),
                                        .length = !options->max_epoch && !options->max_update,
                                        .update_frequency = !qt_was_given(flags, "update-freq"),
                                        .weight_decay = !qt_was_given(flags, "weight-decay"),
                                        .clip_norm = !qt_was_given(flags, "clip-norm"),
                                        .metric = !qt_was_given(flags, "best-checkpoint-metric"),
                                        .betas = !qt_was_given(flags, "adam-betas"),
                                        .epsilon = !qt_was_given(flags, "adam-eps")};
    options->on_settled = notice_unused;
    return QT_OK;
}
