"""Fills the current folder with tiny data and models, under the names that the manual uses.

It runs in the `formats` environment, so that foreign files come from the libraries that users have.
"""

import json
import pickle
import random
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
GERMAN = ["ein", "hund", "mann", "rennt", "sieht", "den", "roten", "ball", "im", "park", "und", "."]
ENGLISH = ["a", "dog", "man", "runs", "sees", "the", "red", "ball", "in", "park", "and", "."]
SPLITS = {"train": 48, "valid": 8, "test": 8}
CHATML = """{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
"""
draw = random.Random(1)


def write(path: str, lines: list[str]) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def sentence() -> str:
    return " ".join(draw.choices(ENGLISH, k=draw.randint(4, 8)))


def sentences(count: int) -> list[str]:
    return [sentence() for _ in range(count)]


def qtool(arguments: str) -> None:
    subprocess.run(["qtool", *shlex.split(arguments)], check=True)


def fairseq(command: str, arguments: str) -> None:
    sys.argv = [command, *arguments.split()]
    import_module(f"fairseq_cli.{command}").cli_main()


def write_texts() -> None:
    german = dict(zip(ENGLISH, GERMAN, strict=True))
    for split, count in SPLITS.items():
        lines = sentences(count)
        write(f"data/{split}.en", lines)
        write(f"data/{split}.de", [" ".join(german[word] for word in line.split()) for line in lines])
        write(f"text/{split}.txt", sentences(count))
        write(f"ptb/ptb.{split}.txt", sentences(8 * count))
    shutil.copy("data/test.de", "test.de")
    for name in ["wiki.valid.txt", "wiki.test.txt", "notes.txt", "test.txt"]:
        write(name, sentences(200))
    write("glove.txt", [" ".join([word, *(f"{draw.random():.3f}" for _ in range(16))]) for word in ENGLISH])
    write("bpecodes", ["#version: 0.2", "e i", "ei n</w>"])
    sentencepiece.SentencePieceTrainer.train(input="data/train.de", model_prefix="spm", vocab_size=24)


def write_tables() -> None:
    for split, count in SPLITS.items():
        pairs = [f"{sentence()}\t{sentence()}\t{i % 2}" for i in range(count)]
        texts = [f"{sentence()}\t{i % 2}" for i in range(count)]
        for name in ["mrpc", "glue/mrpc"]:
            write(f"{name}/{split}.tsv", ["sentence1\tsentence2\tlabel", *pairs])
        write(f"glue/sst2/{split}.tsv", ["sentence\tlabel", *texts])
        reviews = [f"{sentence()}\t{1 + i % 5}" for i in range(count)]
        write(f"reviews/{split}.tsv", ["text\trating", *reviews])
        steps = [f"{draw.random():.3f},{draw.random():.3f},{i // 4 % 2}" for i in range(count)]
        write(f"sensors/{split}.csv", ["heat,sound,state", *steps])
        write(f"office/{split}.csv", ["Light,CO2,Occupancy", *steps])
        write(
            f"vowels/{split}.csv", ["sequence,c1,c2,label", *(f"{i // 4},{s}" for i, s in enumerate(steps))]
        )
    shutil.copy("sensors/test.csv", "today.csv")
    shutil.copy("glue/sst2/train.tsv", "train.tsv")
    question = {"id": "0", "question": "the dog sees", "answers": [{"text": "ball", "answer_start": 15}]}
    passage = {"context": "a dog sees the ball in the park .", "qas": [question]}
    write("dev-v1.1.json", [json.dumps({"version": "1.1", "data": [{"paragraphs": [passage]}]})])


def save_model(folder: str, kind: str, tokenizer: Any, **settings: Any) -> None:
    model_class = getattr(transformers, kind)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    model_class(model_class.config_class(vocab_size=len(tokenizer), **sizes, **settings)).save_pretrained(
        folder
    )
    tokenizer.save_pretrained(folder)


def write_pretrained() -> None:
    learner = tokenizers.ByteLevelBPETokenizer()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    learner.train(["notes.txt"], vocab_size=288, special_tokens=special, show_progress=False)
    pieces = transformers.GPT2TokenizerFast(tokenizer_object=learner._tokenizer, chat_template=CHATML)
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    save_model("gpt2", "GPT2LMHeadModel", pieces, n_inner=32, **ends)
    for folder in ["SmolLM2-135M", "SmolLM2-135M-Instruct"]:
        save_model(
            folder, "LlamaForCausalLM", pieces, intermediate_size=1024, max_position_embeddings=64, **ends
        )

    write("vocab.txt", ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ENGLISH])
    words = transformers.BertTokenizerFast("vocab.txt")
    save_model("bert", "BertForSequenceClassification", words, intermediate_size=32)
    save_model("distilbert-base-uncased", "DistilBertForMaskedLM", words, hidden_dim=32)
    save_model("distilbert-squad", "DistilBertForQuestionAnswering", words, hidden_dim=32)
    tags = dict(enumerate(["O", "B-PER", "I-PER"]))
    save_model("bert-base-NER", "BertForTokenClassification", words, intermediate_size=32, id2label=tags)
    save_model("all-MiniLM-L6-v2", "BertModel", words, intermediate_size=1024)
    modules = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    entries = [
        {"path": path, "type": f"sentence_transformers.models.{name}"} for path, name in modules.items()
    ]
    write("all-MiniLM-L6-v2/modules.json", [json.dumps(entries)])
    write("all-MiniLM-L6-v2/1_Pooling/config.json", ['{"pooling_mode": "mean"}'])

    scored = [(piece, 0.0) for piece in ["<pad>", "</s>", "<unk>", *(f"▁{word}" for word in ENGLISH)]]
    tasks = {name: {"prefix": "the ", "max_length": 9} for name in ["translation_en_to_de", "summarization"]}
    t5 = {"d_ff": 1024, "d_kv": 16, "num_decoder_layers": 1, "decoder_start_token_id": 0}
    splitter = tokenizers.Tokenizer(tokenizers.models.Unigram(scored, 2))
    unigram = transformers.T5TokenizerFast(tokenizer_object=splitter, extra_ids=0)
    save_model("t5-small", "T5ForConditionalGeneration", unigram, task_specific_params=tasks, **t5)


def write_vision() -> None:
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(image_size=16, patch_size=8, **sizes)
    transformers.ViTForImageClassification(config).save_pretrained("vit-base")
    write("vit-base/preprocessor_config.json", ['{"image_processor_type": "ViTImageProcessor", "size": 16}'])
    Path("photos").mkdir()
    for index in range(8):  # Pillow goes by the content, and this is a PPM
        Path(f"photos/{index}.png").write_bytes(b"P6 16 16 255\n" + random.Random(index).randbytes(768))


def write_onnx() -> None:
    """Two layers of gpt2. PyTorch's exporter needs the package onnx, so the fields are written by number."""

    def varint(value: int) -> bytes:
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)

    def message(*fields: tuple[int, int | bytes]) -> bytes:
        return b"".join(
            varint(8 * key) + varint(value)
            if isinstance(value, int)
            else varint(8 * key + 2) + varint(len(value)) + value
            for key, value in fields
        )

    weights = load_file("gpt2/model.safetensors")
    table, matrix = b"transformer.wte.weight", b"transformer.h.0.mlp.c_fc.weight"
    graph = message((1, message((1, table), (1, b"ids"), (2, b"x"), (4, b"Gather"))))
    graph += message((1, message((1, b"x"), (1, matrix), (2, b"y"), (4, b"MatMul"))))
    for name in table, matrix:
        values = weights[name.decode()].numpy()
        dims = [(1, size) for size in values.shape]
        graph += message((5, message(*dims, (2, 1), (8, name), (9, values.tobytes()))))
    graph += message((11, message((1, b"ids"))), (12, message((1, b"y"))))
    Path("model.onnx").write_bytes(message((1, 8), (7, graph), (8, message((2, 17)))))


def write_fairseq() -> None:
    splits = " ".join(f"--{split}pref data/{split}" for split in SPLITS)
    fairseq("preprocess", f"-s de -t en {splits} --destdir data-bin")
    flags = (
        "--arch transformer_tiny --optimizer adam --lr 0.003 --max-tokens 128 --max-epoch 8 --num-workers 0"
    )
    fairseq("train", f"data-bin -s de -t en {flags} --no-epoch-checkpoints --cpu --save-dir checkpoints")


def write_state_dicts() -> None:
    def layers(*names: str) -> dict[str, Any]:
        modules = torch.nn.ModuleDict({name: torch.nn.Linear(32, 32) for name in names})
        return dict(modules.state_dict())

    def below(prefix: str, state: dict[str, Any]) -> dict[str, Any]:
        return {prefix + name: tensor for name, tensor in state.items()}

    # What the model expects, and checkpoints that miss it in a way that --like can and cannot mend.
    body = below("encoder.", layers("fc1", "fc2"))
    expected = body | layers("classifier")
    save_file(expected, "expected.safetensors")
    torch.save({"state_dict": below("module._orig_mod.", expected), "epoch": 3}, "trained.ckpt")
    torch.save(below("module.", body | layers("head")) | {"module.steps": torch.tensor(9)}, "other.pt")

    torch.save({"state_dict": expected, "ema": expected, "epoch": 3}, "last.ckpt")
    normed = torch.nn.Sequential(torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(4, 4)))
    torch.save(normed.state_dict(), "new.pt")
    Path("runs/a").mkdir(parents=True)
    for name in ["ddp.pt", "runs/a/best.pt", "checkpoint6.pt", "checkpoint7.pt", "checkpoint8.pt"]:
        torch.save(below("module.", expected), name)


def write_zoo() -> None:
    """A mixed tree, with a duplicate, a broken file, and files that are no models."""

    def weights() -> dict[str, Any]:
        return dict(torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Linear(256, 256)).state_dict())

    shutil.copytree("gpt2", "zoo/gpt2")
    shutil.copytree("bert", "zoo/bert/checkpoint-500")
    for name in ["optimizer.bin", "random_states_0.pkl"]:
        torch.save({"state": torch.zeros(8)}, f"zoo/bert/checkpoint-500/{name}")
    write("zoo/vae/train.log", ["epoch 9"])
    for name, epoch in [("best", 7), ("last", 9)]:
        run = {"pytorch-lightning_version": "2.5.0", "epoch": epoch, "global_step": 100 * epoch}
        torch.save(run | {"state_dict": weights(), "ema": weights()}, f"zoo/vae/{name}.ckpt")
    Path("zoo/old").mkdir()
    torch.save(net := weights(), "zoo/old/net.pt")
    save_file(net, "zoo/old/net.safetensors")
    Path("zoo/old/cut.pt").write_bytes(Path("zoo/old/net.pt").read_bytes()[:100_000])


def write_qtool_models() -> None:
    shutil.copy(ROOT / "regexes/presets/pq.yaml", "pq.yaml")
    qtool("train data -s de -t en --arch transformer_tiny --max-epoch 8 --save-dir run")
    qtool("quantize run/checkpoint_best.bin --preset int8 -o model.bin")
    qtool("quantize run/checkpoint_best.bin --preset int4 -o small.bin")
    qtool("convert run/checkpoint_best.bin --weights-only -o model.pt")
    qtool("train text --arch transformer_lm --max-update 1 --save-dir made/lm")
    shutil.copy("made/lm/checkpoint_last.bin", "lm.bin")
    qtool("quantize SmolLM2-135M --preset q4_k -o llama-Q4_K_M.gguf")
    qtool("quantize gpt2 --preset int4 -o gpt2-int4.bin")

    qtool("train ptb --arch awd_lstm --max-update 1 --save-dir made/awd")
    qtool("convert made/awd/checkpoint_last.bin --weights-only -o lm.pth --write-vocab made/words.json")
    Path("itos.pkl").write_bytes(pickle.dumps(json.loads(Path("made/words.json").read_text())))
    qtool("train sensors --arch quant_lstm --label state --window 4 --max-update 1 --save-dir made/net")
    qtool("convert made/net/checkpoint_last.bin --weights-only --keep-standardization -o made/net.pt")
    for source, name in [("lm.pth", "lm.pth"), ("made/net.pt", "net.pt")]:
        torch.save(torch.load(source), name)  # without qtool's description of the model


if __name__ == "__main__":
    torch.manual_seed(1)
    write_texts()
    write_tables()
    write_pretrained()
    write_vision()
    write_onnx()
    write_fairseq()
    write_state_dicts()
    write_zoo()
    write_qtool_models()
