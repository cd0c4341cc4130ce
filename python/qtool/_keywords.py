"""The keywords of the module's functions, made from the tables of options in jobs/.

Do not edit it: `cmake --build build --target python_keywords` writes it anew.
"""

# fmt: off
# ruff: noqa: E501
from collections.abc import Sequence
from typing import Literal, TypedDict

from qtool._types import Path, Recipe, Source


class InspectOptions(TypedDict, total=False):
    verify: bool | None
    fingerprint: bool | None
    sort: Literal["stored", "size", "bits", "cost"] | None
    match: str | None
    stats: bool | None
    select: str | None
    dict_dir: Path | None
    jobs: int | None
    exclude: str | Sequence[str] | None
    keep_going: bool | None
    stop_on_error: bool | None
    inventory: bool | None
    dry_run: bool | None
    threads: int | None
    device: Literal["auto", "cpu", "cuda"] | None
    seed: int | None
    force: bool | None


class DiffOptions(TypedDict, total=False):
    keys_only: bool | None
    tolerance: float | None
    exact: bool | None
    select: str | Sequence[str] | None
    threads: int | None
    device: Literal["auto", "cpu", "cuda"] | None
    seed: int | None
    force: bool | None


class ConvertOptions(TypedDict, total=False):
    to: str | None
    graph: Path | None
    dtype: Literal["f32", "f16", "bf16"] | None
    select: str | None
    base: Source | None
    weights_only: bool | None
    no_history: bool | None
    dict_dir: Path | None
    max_shard_size: float | str | None
    average: bool | None
    rename: Path | Sequence[Path] | None
    reverse: bool | None
    like: Source | None
    jobs: int | None
    exclude: str | Sequence[str] | None
    keep_going: bool | None
    stop_on_error: bool | None
    root: Path | None
    skip_existing: bool | None
    dry_run: bool | None
    arch: str | None
    task: Literal["classification", "regression"] | None
    label: str | None
    write_vocab: Path | None
    vocab: Path | None
    classes: str | None
    keep_standardization: bool | None
    sequence: str | None
    time: str | None
    window: int | None
    features: str | None
    head: str | None
    hidden_size: int | None
    lstm_layers: int | None
    num_layers: int | None
    head_dims: str | None
    bidirectional: bool | None
    readout: Literal["ends", "last-step"] | None
    no_batch_norm: bool | None
    weight_bits: int | None
    act_bits: int | None
    relu_bits: int | None
    unsigned_io: bool | None
    embed_dim: int | None
    drop_mult: float | None
    embed_dropout: float | None
    input_dropout: float | None
    weight_dropout: float | None
    hidden_dropout: float | None
    output_dropout: float | None
    ar_alpha: float | None
    tar_beta: float | None
    char_dim: int | None
    char_filters: str | None
    highway_layers: int | None
    char_output_dim: int | None
    freeze_char_cnn: bool | None
    freeze_word_vectors: bool | None
    no_pair_attention: bool | None
    dropout: float | None
    attention_dropout: float | None
    activation_dropout: float | None
    relu_dropout: float | None
    tokenizer: Literal["moses", "space"] | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    lowercase: bool | None
    bpe_codes: Path | None
    sentencepiece_model: Path | None
    bpe: Literal["subword_nmt", "fastbpe", "sentencepiece"] | None
    threads: int | None
    device: Literal["auto", "cpu", "cuda"] | None
    seed: int | None
    force: bool | None


class QuantizeOptions(TypedDict, total=False):
    config: Recipe | None
    quantization_config_path: Recipe | None
    preset: str | None
    bits: float | None
    target_size: float | str | None
    sweep: str | Sequence[float | str] | dict[str, float] | None
    to: str | None
    graph: Path | None
    data: Path | None
    report: Path | None
    write_recipe: Path | None
    allow_collapse: bool | None
    max_memory: float | str | None
    dry_run: bool | None
    calibration: Path | None
    calibration_tokens: int | None
    measurements: Path | None
    self_calibration: bool | None
    no_calibration: bool | None
    jobs: int | None
    exclude: str | Sequence[str] | None
    keep_going: bool | None
    stop_on_error: bool | None
    root: Path | None
    skip_existing: bool | None
    finetune_updates: int | None
    finetune_epochs: int | None
    distill: float | None
    finetune_rounds: int | None
    quant_noise_kind: Literal["drop", "imitate"] | None
    task: Literal["translation", "language_modeling", "masked_lm", "classification", "regression", "squad", "multi_label_classification", "token_classification", "embedding"] | None
    context: int | None
    max_seq_length: int | None
    block_size: int | None
    bptt: int | None
    stride: int | None
    first_tokens: int | None
    mask_prob: float | None
    mlm_probability: float | None
    label: str | None
    text: str | None
    text_pair: str | None
    decimal_mark: Literal["point", "comma"] | None
    doc_stride: int | None
    max_answer_length: int | None
    prompt: str | None
    prompt_name: str | None
    document_prompt: str | None
    sequence: str | None
    time: str | None
    window: int | None
    features: str | None
    head: str | None
    quant_noise_pq: float | None
    quant_noise_pq_block_size: int | None
    quant_noise_scalar: float | None
    source_lang: str | None
    target_lang: str | None
    model_task: str | None
    prefix: str | None
    source_prefix: str | None
    select: str | None
    dict_dir: Path | None
    encoding: str | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    lowercase: bool | None
    bpe_codes: Path | None
    sentencepiece_model: Path | None
    bpe: Literal["subword_nmt", "fastbpe", "sentencepiece"] | None
    learn_bpe: int | None
    pretokenized: bool | None
    max_tokens: int | None
    batch_size: int | None
    max_sentences: int | None
    required_batch_size_multiple: int | None
    tokens_per_sample: int | None
    sample_break_mode: Literal["none", "complete", "eos"] | None
    truncate_source: bool | None
    skip_invalid_size_inputs_valid_test: bool | None
    dropout: float | None
    attention_dropout: float | None
    activation_dropout: float | None
    relu_dropout: float | None
    optimizer: Literal["adam", "sgd", "asgd"] | None
    nonmono: int | None
    adam_betas: str | Sequence[float | str] | dict[str, float] | None
    adam_eps: float | None
    momentum: float | None
    weight_decay: float | None
    wd: float | None
    clip_norm: float | None
    criterion: Literal["cross_entropy", "label_smoothed_cross_entropy"] | None
    label_smoothing: float | None
    sentence_avg: bool | None
    update_freq: int | None
    bf16: bool | None
    memory_efficient_bf16: bool | None
    fp16: bool | None
    amp: bool | None
    memory_efficient_fp16: bool | None
    train_subset: str | None
    upsample_primary: int | None
    log_interval: int | None
    lr: float | None
    learning_rate: float | None
    lr_scheduler: Literal["fixed", "inverse_sqrt", "polynomial_decay", "cosine", "reduce_lr_on_plateau", "one_cycle"] | None
    warmup_updates: int | None
    warmup_init_lr: float | None
    lr_shrink: float | None
    force_anneal: int | None
    fa: int | None
    total_num_update: int | None
    end_learning_rate: float | None
    power: float | None
    lr_period_updates: int | None
    t_mult: float | None
    min_lr: float | None
    lr_patience: int | None
    lr_threshold: float | None
    valid_subset: str | None
    combine_valid_subsets: bool | None
    combine_val: bool | None
    disable_validation: bool | None
    validate_interval: int | None
    validate_interval_updates: int | None
    validate_after_updates: int | None
    max_tokens_valid: int | None
    batch_size_valid: int | None
    max_sentences_valid: int | None
    best_checkpoint_metric: Literal["loss", "nll_loss", "ppl", "bleu", "accuracy", "f1", "exact_match", "mse", "pearson", "precision", "recall", "macro_f1", "spearman", "ap", "recall@10", "mrr@10", "ndcg@10"] | None
    maximize_best_checkpoint_metric: bool | None
    eval_bleu: bool | None
    eval_bleu_args: str | dict[str, object] | None
    eval_bleu_detok: Literal["space", "moses"] | None
    eval_bleu_remove_bpe: bool | str | None
    eval_tokenized_bleu: bool | None
    eval_bleu_print_samples: bool | None
    threads: int | None
    device: Literal["auto", "cpu", "cuda"] | None
    seed: int | None
    force: bool | None


class CollectOptions(TypedDict, total=False):
    tokens: int | None
    context: int | None
    text: str | None
    text_pair: str | None
    threads: int | None
    device: Literal["auto", "cpu", "cuda"] | None
    seed: int | None
    force: bool | None


class ImatrixOptions(TypedDict, total=False):
    tokens: int | None
    context: int | None
    threads: int | None
    device: Literal["auto", "cpu", "cuda"] | None
    seed: int | None
    force: bool | None


class EvaluateOptions(TypedDict, total=False):
    split: str | None
    gen_subset: str | None
    valid_subset: str | None
    against: Source | None
    take: str | Sequence[str] | None
    take_from: Source | None
    no_before: bool | None
    label_smoothing: float | None
    no_bleu: bool | None
    bleu_tokenizer: Literal["auto", "none", "13a"] | None
    task: Literal["translation", "language_modeling", "masked_lm", "classification", "regression", "squad", "multi_label_classification", "token_classification", "embedding"] | None
    context: int | None
    max_seq_length: int | None
    block_size: int | None
    bptt: int | None
    stride: int | None
    first_tokens: int | None
    mask_prob: float | None
    mlm_probability: float | None
    label: str | None
    text: str | None
    text_pair: str | None
    decimal_mark: Literal["point", "comma"] | None
    doc_stride: int | None
    max_answer_length: int | None
    prompt: str | None
    prompt_name: str | None
    document_prompt: str | None
    sequence: str | None
    time: str | None
    window: int | None
    features: str | None
    head: str | None
    source_lang: str | None
    target_lang: str | None
    model_task: str | None
    prefix: str | None
    source_prefix: str | None
    select: str | None
    dict_dir: Path | None
    encoding: str | None
    tokenizer: Literal["moses", "space"] | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    lowercase: bool | None
    bpe_codes: Path | None
    sentencepiece_model: Path | None
    bpe: Literal["subword_nmt", "fastbpe", "sentencepiece"] | None
    learn_bpe: int | None
    pretokenized: bool | None
    max_tokens: int | None
    batch_size: int | None
    max_sentences: int | None
    required_batch_size_multiple: int | None
    tokens_per_sample: int | None
    sample_break_mode: Literal["none", "complete", "eos"] | None
    truncate_source: bool | None
    skip_invalid_size_inputs_valid_test: bool | None
    beam: int | None
    num_beams: int | None
    max_new_tokens: int | None
    max_len_a: float | None
    max_len_b: int | None
    min_len: int | None
    min_new_tokens: int | None
    lenpen: float | None
    unkpen: float | None
    no_repeat_ngram_size: int | None
    repetition_penalty: float | None
    temperature: float | None
    remove_bpe: bool | str | None
    post_process: bool | str | None
    detokenize: bool | str | None
    activation_bits: Literal[8, 16, 32] | None
    threads: int | None
    device: Literal["auto", "cpu", "cuda"] | None
    seed: int | None
    force: bool | None


class TrainOptions(TypedDict, total=False):
    arch: str | None
    finetune_from_model: Source | None
    new_classes: bool | None
    full_squad_head: bool | None
    restore_file: Source | None
    reset_optimizer: bool | None
    reset_lr_scheduler: bool | None
    reset_dataloader: bool | None
    reset_meters: bool | None
    config: Recipe | None
    profile: bool | None
    quantization_config_path: Recipe | None
    allow_collapse: bool | None
    max_epoch: int | None
    max_update: int | None
    patience: int | None
    stop_min_lr: float | None
    stop_time_hours: float | None
    save_dir: Path | None
    save_interval: int | None
    save_interval_updates: int | None
    keep_last_epochs: int | None
    no_epoch_checkpoints: bool | None
    keep_interval_updates: int | None
    keep_interval_updates_pattern: int | None
    keep_best_checkpoints: int | None
    no_save: bool | None
    no_last_checkpoints: bool | None
    no_save_optimizer_state: bool | None
    encoder_layers: int | None
    encoder_embed_dim: int | None
    encoder_ffn_embed_dim: int | None
    encoder_attention_heads: int | None
    encoder_normalize_before: bool | None
    encoder_learned_pos: bool | None
    decoder_layers: int | None
    decoder_embed_dim: int | None
    decoder_ffn_embed_dim: int | None
    decoder_attention_heads: int | None
    decoder_normalize_before: bool | None
    decoder_learned_pos: bool | None
    decoder_input_dim: int | None
    decoder_output_dim: int | None
    no_decoder_final_norm: bool | None
    share_decoder_input_output_embed: bool | None
    share_all_embeddings: bool | None
    no_token_positional_embeddings: bool | None
    layernorm_embedding: bool | None
    no_scale_embedding: bool | None
    max_source_positions: int | None
    max_target_positions: int | None
    activation_fn: Literal["relu", "gelu", "gelu_accurate", "gelu_fast", "tanh", "swish", "linear"] | None
    hidden_size: int | None
    lstm_layers: int | None
    num_layers: int | None
    head_dims: str | None
    bidirectional: bool | None
    readout: Literal["ends", "last-step"] | None
    no_batch_norm: bool | None
    weight_bits: int | None
    act_bits: int | None
    relu_bits: int | None
    unsigned_io: bool | None
    embed_dim: int | None
    drop_mult: float | None
    embed_dropout: float | None
    input_dropout: float | None
    weight_dropout: float | None
    hidden_dropout: float | None
    output_dropout: float | None
    ar_alpha: float | None
    tar_beta: float | None
    char_dim: int | None
    char_filters: str | None
    highway_layers: int | None
    char_output_dim: int | None
    freeze_char_cnn: bool | None
    freeze_word_vectors: bool | None
    no_pair_attention: bool | None
    no_standardize: bool | None
    variable_windows: bool | None
    word_vectors: Path | None
    vocab: Path | None
    classes: str | None
    keep_standardization: bool | None
    srcdict: Path | None
    tgtdict: Path | None
    thresholdsrc: int | None
    thresholdtgt: int | None
    min_freq: int | None
    nwordssrc: int | None
    nwordstgt: int | None
    max_vocab: int | None
    joined_dictionary: bool | None
    task: Literal["translation", "language_modeling", "masked_lm", "classification", "regression", "squad", "multi_label_classification", "token_classification", "embedding"] | None
    context: int | None
    max_seq_length: int | None
    block_size: int | None
    bptt: int | None
    stride: int | None
    first_tokens: int | None
    mask_prob: float | None
    mlm_probability: float | None
    label: str | None
    text: str | None
    text_pair: str | None
    decimal_mark: Literal["point", "comma"] | None
    doc_stride: int | None
    max_answer_length: int | None
    prompt: str | None
    prompt_name: str | None
    document_prompt: str | None
    sequence: str | None
    time: str | None
    window: int | None
    features: str | None
    head: str | None
    quant_noise_pq: float | None
    quant_noise_pq_block_size: int | None
    quant_noise_scalar: float | None
    source_lang: str | None
    target_lang: str | None
    model_task: str | None
    prefix: str | None
    source_prefix: str | None
    select: str | None
    dict_dir: Path | None
    encoding: str | None
    tokenizer: Literal["moses", "space"] | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    lowercase: bool | None
    bpe_codes: Path | None
    sentencepiece_model: Path | None
    bpe: Literal["subword_nmt", "fastbpe", "sentencepiece"] | None
    learn_bpe: int | None
    pretokenized: bool | None
    max_tokens: int | None
    batch_size: int | None
    max_sentences: int | None
    required_batch_size_multiple: int | None
    tokens_per_sample: int | None
    sample_break_mode: Literal["none", "complete", "eos"] | None
    truncate_source: bool | None
    skip_invalid_size_inputs_valid_test: bool | None
    dropout: float | None
    attention_dropout: float | None
    activation_dropout: float | None
    relu_dropout: float | None
    optimizer: Literal["adam", "sgd", "asgd"] | None
    nonmono: int | None
    adam_betas: str | Sequence[float | str] | dict[str, float] | None
    adam_eps: float | None
    momentum: float | None
    weight_decay: float | None
    wd: float | None
    clip_norm: float | None
    criterion: Literal["cross_entropy", "label_smoothed_cross_entropy"] | None
    label_smoothing: float | None
    sentence_avg: bool | None
    update_freq: int | None
    bf16: bool | None
    memory_efficient_bf16: bool | None
    fp16: bool | None
    amp: bool | None
    memory_efficient_fp16: bool | None
    train_subset: str | None
    upsample_primary: int | None
    log_interval: int | None
    lr: float | None
    learning_rate: float | None
    lr_scheduler: Literal["fixed", "inverse_sqrt", "polynomial_decay", "cosine", "reduce_lr_on_plateau", "one_cycle"] | None
    warmup_updates: int | None
    warmup_init_lr: float | None
    lr_shrink: float | None
    force_anneal: int | None
    fa: int | None
    total_num_update: int | None
    end_learning_rate: float | None
    power: float | None
    lr_period_updates: int | None
    t_mult: float | None
    min_lr: float | None
    lr_patience: int | None
    lr_threshold: float | None
    valid_subset: str | None
    combine_valid_subsets: bool | None
    combine_val: bool | None
    disable_validation: bool | None
    validate_interval: int | None
    validate_interval_updates: int | None
    validate_after_updates: int | None
    max_tokens_valid: int | None
    batch_size_valid: int | None
    max_sentences_valid: int | None
    best_checkpoint_metric: Literal["loss", "nll_loss", "ppl", "bleu", "accuracy", "f1", "exact_match", "mse", "pearson", "precision", "recall", "macro_f1", "spearman", "ap", "recall@10", "mrr@10", "ndcg@10"] | None
    maximize_best_checkpoint_metric: bool | None
    eval_bleu: bool | None
    eval_bleu_args: str | dict[str, object] | None
    eval_bleu_detok: Literal["space", "moses"] | None
    eval_bleu_remove_bpe: bool | str | None
    eval_tokenized_bleu: bool | None
    eval_bleu_print_samples: bool | None
    threads: int | None
    device: Literal["auto", "cpu", "cuda"] | None
    seed: int | None
    force: bool | None


class ModelOptions(TypedDict, total=False):
    head: str | None
    select: str | None
    dict_dir: Path | None
    activation_bits: Literal[8, 16, 32] | None
    threads: int | None
    device: Literal["auto", "cpu", "cuda"] | None


class GenerateOptions(TypedDict, total=False):
    chat: bool | None
    system: str | None
    messages: bool | None
    chat_template: str | None
    chat_template_kwargs: str | dict[str, object] | None
    batch_size: int | None
    max_sentences: int | None
    beam: int | None
    num_beams: int | None
    max_new_tokens: int | None
    max_len_a: float | None
    max_len_b: int | None
    min_len: int | None
    min_new_tokens: int | None
    lenpen: float | None
    unkpen: float | None
    no_repeat_ngram_size: int | None
    repetition_penalty: float | None
    temperature: float | None
    sampling: bool | None
    sampling_topk: int | None
    top_k: int | None
    sampling_topp: float | None
    top_p: float | None
    remove_bpe: bool | str | None
    post_process: bool | str | None
    detokenize: bool | str | None
    source_lang: str | None
    target_lang: str | None
    model_task: str | None
    prefix: str | None
    source_prefix: str | None
    tokenizer: Literal["moses", "space"] | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    lowercase: bool | None
    bpe_codes: Path | None
    sentencepiece_model: Path | None
    bpe: Literal["subword_nmt", "fastbpe", "sentencepiece"] | None
    learn_bpe: int | None
    pretokenized: bool | None
    seed: int | None


class PredictOptions(TypedDict, total=False):
    task: Literal["translation", "language_modeling", "masked_lm", "classification", "regression", "squad", "multi_label_classification", "token_classification", "embedding"] | None
    context: int | None
    max_seq_length: int | None
    block_size: int | None
    bptt: int | None
    stride: int | None
    first_tokens: int | None
    mask_prob: float | None
    mlm_probability: float | None
    label: str | None
    text: str | None
    text_pair: str | None
    decimal_mark: Literal["point", "comma"] | None
    doc_stride: int | None
    max_answer_length: int | None
    prompt: str | None
    prompt_name: str | None
    document_prompt: str | None
    sequence: str | None
    time: str | None
    window: int | None
    features: str | None
    source_lang: str | None
    target_lang: str | None
    model_task: str | None
    prefix: str | None
    source_prefix: str | None
    tokenizer: Literal["moses", "space"] | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    lowercase: bool | None
    bpe_codes: Path | None
    sentencepiece_model: Path | None
    bpe: Literal["subword_nmt", "fastbpe", "sentencepiece"] | None
    learn_bpe: int | None
    pretokenized: bool | None
    max_tokens: int | None
    batch_size: int | None
    max_sentences: int | None
    required_batch_size_multiple: int | None
    tokens_per_sample: int | None
    sample_break_mode: Literal["none", "complete", "eos"] | None
    truncate_source: bool | None
    skip_invalid_size_inputs_valid_test: bool | None
    seed: int | None
