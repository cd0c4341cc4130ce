"""Detokenizing, BLEU, dictionaries and batches against sacremoses, sacreBLEU and fairseq."""

import gzip
import json
import random
import subprocess

import numpy as np
import pytest
import sacrebleu
from fairseq import options
from fairseq.data import Dictionary, LanguagePairDataset, TokenBlockDataset, data_utils
from fairseq_cli import preprocess
from sacremoses import MosesDetokenizer

AWKWARD_TEXT = r"""
    a boys Über 3 4.5 1,000 5-6 ä. .ä a.b ... . , ,, ? ! : ; % \ ( ) [ ] { } $ € £ ¿ ¡ - @-@ / ' " ` `` ''
    „ “ ” 's 'é '1 l' d' &apos; &apos;t &quot; &amp; &amp;lt; &lt; &#91; &#93; &#124; <skipped> 你 好 。 한
"""
AWKWARD = AWKWARD_TEXT.split()


@pytest.fixture
def probe(qtool):
    def run_probe(*arguments):
        command = [str(word) for word in (qtool.parent / "text_probe", *arguments)]
        return subprocess.check_output(command, encoding="utf-8").split("\n")[:-1]

    return run_probe


def read_lines(path):
    return gzip.decompress(path.read_bytes()).decode().split("\n")[:-1]


def write_lines(path, lines):
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return path


def random_lines(words, count, seed, separators=(" ",)):
    draw = random.Random(seed)
    return [
        "".join(word + draw.choice(separators) for word in draw.choices(words, k=draw.randrange(20))).strip()
        for _ in range(count)
    ]


def check_moses(probe, tmp_path, language, lines):
    peer = MosesDetokenizer(language)
    ours = probe("moses", language, write_lines(tmp_path / "tokens", lines))
    assert ours == [peer.detokenize(line.split()) for line in lines]


@pytest.mark.parametrize("language", ["en", "de"])
@pytest.mark.parametrize("corpus", ["multi30k", "iwslt14"])
def test_moses_on_real_text(probe, shared, tmp_path, corpus, language):
    lines = read_lines(shared / "data" / corpus / f"test.{language}.gz")
    check_moses(probe, tmp_path, language, lines)


@pytest.mark.parametrize("language", ["en", "de", "fr", "it", "ko"])
def test_moses_on_awkward_tokens(probe, tmp_path, language):
    check_moses(probe, tmp_path, language, random_lines(AWKWARD, 300, seed=1))


@pytest.mark.parametrize(
    "scheme", ["@@ ", "subword_nmt", "sentencepiece", "wordpiece", "letter", "_EOW", "silence", "none"]
)
def test_bpe_removal(probe, tmp_path, scheme):
    lines = random_lines(["a@@", "b", "@@@@", "▁", "▁ü", "_c", "|", "d_EOW", "<SIL>"], 200, seed=2)
    ours = probe("bpe", scheme, write_lines(tmp_path / "pieces", lines))
    assert ours == [data_utils.post_process(line, scheme).strip() for line in lines]


def check_bleu(probe, tmp_path, tokenizer, hypotheses, references):
    files = write_lines(tmp_path / "hypotheses", hypotheses), write_lines(tmp_path / "references", references)
    peer = sacrebleu.corpus_bleu(hypotheses, [references], tokenize=tokenizer, force=True)
    assert float(probe("bleu", tokenizer, *files)[0]) == pytest.approx(peer.score, abs=1e-9)


@pytest.mark.parametrize("tokenizer", ["none", "13a"])
def test_bleu_on_real_translations(probe, shared, tmp_path, tokenizer):
    hypotheses = (shared / "reference" / "dense.test.en").read_text(encoding="utf-8").splitlines()
    check_bleu(probe, tmp_path, tokenizer, hypotheses, read_lines(shared / "data/multi30k/test.en.gz"))


@pytest.mark.parametrize("tokenizer", ["none", "13a"])
@pytest.mark.parametrize("count", [1, 3, 500])
def test_bleu_on_awkward_text(probe, tmp_path, tokenizer, count):
    references = random_lines(AWKWARD, count, seed=count, separators=(" ", "", "\u00a0"))
    hypotheses = [line[: len(line) // 2] + line[len(line) // 2 + 5 :] for line in references]
    check_bleu(probe, tmp_path, tokenizer, hypotheses, references)


def binarize(tmp_path, *flags):
    flags = [*flags, "--trainpref", tmp_path / "text/train", "--destdir", tmp_path / "bin"]
    preprocess.main(options.get_preprocessing_parser().parse_args([str(flag) for flag in flags]))


def write_corpus(tmp_path, name, seed):
    (tmp_path / "text").mkdir(exist_ok=True)
    lines = random_lines(AWKWARD + ["<unk>"], 600, seed, separators=(" ", " ", "\t", "\u00a0", "\u2028", ""))
    write_lines(tmp_path / "text" / name, lines)


def load_binary(tmp_path, prefix, dictionary):
    symbols = Dictionary.load(str(tmp_path / "bin" / dictionary))
    return data_utils.load_indexed_dataset(str(tmp_path / "bin" / prefix), symbols), symbols


def joined(rows):
    return [token for row in rows for token in row.tolist() if token != 1]


@pytest.mark.parametrize("layout", ["mmap", "lazy"])
def test_translation_batches(probe, tmp_path, layout):
    write_corpus(tmp_path, "train.de", seed=3)
    write_corpus(tmp_path, "train.en", seed=4)
    binarize(tmp_path, "-s", "de", "-t", "en", "--dataset-impl", layout)
    source, source_symbols = load_binary(tmp_path, "train.de-en.de", "dict.de.txt")
    target, target_symbols = load_binary(tmp_path, "train.de-en.en", "dict.en.txt")
    if layout == "lazy":
        source.prefetch(range(len(source)))
        target.prefetch(range(len(target)))
    pairs = LanguagePairDataset(
        source, source.sizes, source_symbols, target, target.sizes, target_symbols, shuffle=False
    )
    for max_tokens, batch_size in [(400, 0), (100, 0), (170, 0), (0, 20), (0, 5), (330, 16)]:
        batches = pairs.batch_by_size(pairs.ordered_indices(), max_tokens or None, batch_size or None, 8)
        expected = []
        for batch in batches:
            collated = [pairs.collater([pairs[index]]) for index in batch]
            expected.append(
                {
                    "samples": batch.tolist(),
                    "source": joined(one["net_input"]["src_tokens"][0] for one in collated),
                    "input": joined(one["net_input"]["prev_output_tokens"][0] for one in collated),
                    "target": joined(one["target"][0] for one in collated),
                }
            )
        for folder in ["text", "bin"]:
            ours = probe("batches", tmp_path / folder, "train", max_tokens, batch_size, "none", 0)
            assert [json.loads(line) for line in ours] == expected, (folder, max_tokens, batch_size)


@pytest.mark.parametrize("mode", ["none", "complete", "eos"])
def test_language_model_blocks(probe, tmp_path, mode):
    write_corpus(tmp_path, "train", seed=5)
    binarize(tmp_path, "--only-source")
    text, symbols = load_binary(tmp_path, "train", "dict.txt")
    # fairseq's own eos mode fails under NumPy 2. Whole lines in blocks of one token are the same thing.
    size, peer_mode = (1, "complete") if mode == "eos" else (16, mode)
    blocks = TokenBlockDataset(
        text, text.sizes, size, symbols.pad(), symbols.eos(), break_mode=peer_mode, include_targets=True
    )
    order = np.argsort(blocks.sizes, kind="stable").tolist()
    for folder in ["text", "bin"]:
        ours = [json.loads(line) for line in probe("batches", tmp_path / folder, "train", 128, 0, mode, 16)]
        assert [sample for batch in ours for sample in batch["samples"]] == order
        for batch in ours:
            assert batch["input"] == joined(blocks[sample][0] for sample in batch["samples"])
            assert batch["target"] == joined(blocks[sample][1] for sample in batch["samples"])
