#include "tests/support/toy_zoo.h"

#include "base/path.h"
#include "kernels/cuda/cuda.h"
#include "tests/support/series.h"
#include "tests/support/toy_pretrained.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define TINY                                                                                                 \
    "--decoder-layers 1 --decoder-embed-dim 32 --decoder-ffn-embed-dim 32 --decoder-attention-heads 2 --lr " \
    "0.003 "
#define TUNE(model) " --lr 0.001 --batch-size 4 --finetune-from-model " model
#define SERIES "train series.csv --hidden-size 6 --head-dims 8 --batch-size 4 --arch "
#define AWD " --arch awd_lstm --embed-dim 16 --hidden-size 24 --lstm-layers 2 --batch-size 4"

static const toy_architecture zoo[] = {
    {"transformer", .command = "train data -s de -t en --arch transformer_tiny --encoder-layers 1 "
                               "--encoder-embed-dim 32 --encoder-ffn-embed-dim 32 " TINY
                               "--share-decoder-input-output-embed --batch-size 8 --quant-noise-pq 0.1"},
    {"transformer_lm", .command = "train text --arch transformer_lm " TINY
                                  "--tokens-per-sample 16 --max-tokens 32 --quant-noise-scalar 0.5"},
    {"gpt2", .command = "train text" TUNE("gpt2")},
    {"llama", .command = "train text" TUNE("llama")},
    {"qwen2", .command = "train text" TUNE("qwen2")},
    {"gemma2", .command = "train text" TUNE("gemma2")},
    {"phi3", .command = "train text" TUNE("phi3")},
    {"mixtral", .command = "train text" TUNE("mixtral")},
    {"bert", .command = "train questions" TUNE("bert")},
    {"roberta", .command = "train reviews --label label" TUNE("roberta")},
    {"distilbert", .command = "train reviews --label stars" TUNE("distilbert")},
    {"embedder",
     .command = "train reviews --task embedding --text text --text-pair label --label stars" TUNE("bert")},
    {"xlnet", .command = "train reviews --label label" TUNE("xlnet")},
    {"t5", .command = "train reviews --text text --text-pair label" TUNE("t5")},
    {"lstm", .command = SERIES "lstm"},
    {"quant_lstm", .command = SERIES "quant_lstm --weight-bits 4"},
    {"awd_lstm", "train text --tokens-per-sample 8" AWD, .carries_state = true},
    {"awd_classifier", .command = "train rows.tsv" AWD},
    {"bilstm", .command = "train rows.tsv --arch bilstm --embed-dim 8 --hidden-size 8 --char-dim 4 "
                          "--char-filters 2:4,3:4 --char-output-dim 4 --head-dims 8,8 --batch-size 4"},
    {0},
};

const toy_architecture *write_toy_zoo(void) {
    write_toy_corpus("data");
    write_toy_text("text");
    write_toy_reviews("reviews");
    write_toy_questions("questions");
    write_text("series.csv", series_text(60));
    write_text("rows.tsv", sentences_text(60));
    write_toy_pretrained("gpt2", "GPT2LMHeadModel", NULL);
    write_toy_pretrained("llama", "LlamaForCausalLM", NULL);
    write_toy_pretrained("qwen2", "Qwen2ForCausalLM", NULL);
    write_toy_pretrained("gemma2", "Gemma2ForCausalLM", NULL);
    write_toy_pretrained("phi3", "Phi3ForCausalLM", NULL);
    write_toy_pretrained("mixtral", "MixtralForCausalLM", "\"output_router_logits\": true");
    write_toy_pretrained("bert", "BertForMaskedLM", NULL);
    write_toy_pretrained("roberta", "RobertaForMaskedLM", NULL);
    write_toy_pretrained("distilbert", "DistilBertForMaskedLM", NULL);
    write_toy_pretrained("xlnet", "XLNetForSequenceClassification", NULL);
    write_toy_pretrained("t5", "T5ForConditionalGeneration", NULL);
    return zoo;
}

run_options on_emulator(const char *setting) {
    if (!qt_cuda_is_built())
        skip_without("the CUDA toolkit");
    const char **variables = test_alloc(3, sizeof *variables);
    variables[0] = getenv("QTOOL_TEST_GPU") ? "CUDA_VISIBLE_DEVICES=0"
                                            : test_format("LD_LIBRARY_PATH=%s/emulator",
                                                          qt_path_folder(&test_arena, qtool_program()));
    variables[1] = setting;
    return (run_options){.environment = variables};
}

static double *losses_of(run_result result, size_t count) {
    const json_t *lines = json_lines(result);
    double *losses = test_alloc(json_array_size(lines), sizeof *losses);
    size_t found = 0;
    for (size_t i = 0; i < json_array_size(lines); i++)
        if (strcmp(json_string_value(json_object_get(json_array_get(lines, i), "event")), "update") == 0)
            losses[found++] = number_in(json_array_get(lines, i), "loss");
    assert_int_equal(found, count);
    return losses;
}

void assert_same_losses(const char *name, run_result a, run_result b, size_t count, double tolerance) {
    const double *first = losses_of(a, count);
    const double *second = losses_of(b, count);
    for (size_t i = 0; i < count; i++)
        if (!(fabs(first[i] - second[i]) <= tolerance))
            fail_test("%s: update %zu has the losses %.6f and %.6f", name, i + 1, first[i], second[i]);
}
