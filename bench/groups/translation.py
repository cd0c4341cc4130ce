"""The reference model translates its test set. No side's start-up is counted, except in the row for that."""

import functools
import re
import shutil
from pathlib import Path

from groups import budgets
from groups.footprint import allowance, memory_row, start_up_row
from harness import reference
from harness.processes import Failure, Variables, run, started
from harness.rows import Row, Sample, Samples, Side, timed
from harness.setup import KEEP_MEMORY, Setup, cached, peer

BEAM, BATCH = 5, 64
CT2_BATCHES = (32, 64)
TITLES = {"int4": "`int4`", "int8": "`int8`", "trellis": "`trellis` at 3.25 bits"}
LAYERS, WIDTH, INNER, TARGET_WORDS = 3, 256, 512, 5928


def test_set(setup: Setup) -> Path:
    """test.de and test.en, with the model's dictionaries."""

    def make(folder: Path) -> None:
        folder.mkdir()
        for language in ("de", "en"):
            (folder / f"test.{language}").write_bytes(reference.read_data(setup.data / f"test.{language}"))
            shutil.copy(setup.reference_model.with_name(f"dict.{language}.txt"), folder)

    return cached("test-set", make)


def test_lines(setup: Setup) -> list[str]:
    return (test_set(setup) / "test.de").read_text().splitlines()


@functools.cache
def bleu(targets: Path, translations: str) -> float:
    command = [peer("fairseq", "sacrebleu"), targets, "-tok", "none", "--force", "-b"]
    return float(run(command, text=translations).output)


def scores(setup: Setup, translations: str) -> dict[str, float]:
    return {"BLEU": bleu(test_set(setup) / "test.en", translations)}


def model(setup: Setup, encoding: str) -> Path:
    if encoding == "trellis":
        return budgets.for_timing(setup, "multi30k", "3.25")
    return setup.quantized(f"reference-{encoding}", lambda: setup.reference_model, encoding)


def flops(sources: list[str], outputs: list[str]) -> float:
    """Of the weights' products, had every hypothesis ended with the best one."""
    read, written = (sum(len(line.split()) + 1 for line in lines) for lines in (sources, outputs))
    layer = 6 * WIDTH * WIDTH + 2 * WIDTH * INNER  # the encoder's, with the decoder's keys and values of it
    return 2 * (read * LAYERS * layer + BEAM * written * (LAYERS * layer + WIDTH * TARGET_WORDS))


def cached_values(setup: Setup) -> int:
    """Keys and values of a batch of the longest sentence, and of its hypotheses."""
    longest = max(len(line.split()) + 1 for line in test_lines(setup))
    return BATCH * (1 + BEAM) * longest * LAYERS * 2 * WIDTH


def qtool(setup: Setup, encoding: str) -> Samples:
    lines = test_lines(setup)
    with started(setup.command("generate", model(setup, encoding), f"--beam={BEAM}")) as process:
        process.ask(lines[:1])
        while True:
            outputs, seconds = process.ask(lines)
            yield Sample(
                len(lines) / seconds,
                flops=flops(lines, outputs) / seconds,
                megabytes=process.peak_megabytes(),
                notes=scores(setup, "".join(outputs)),
            )


def fairseq(setup: Setup, flags: list[str], more: Variables) -> Sample:
    def binarize(folder: Path) -> None:
        text = test_set(setup)
        files = ["--srcdict", text / "dict.de.txt", "--tgtdict", text / "dict.en.txt"]
        places = ["--testpref", text / "test", "--destdir", folder]
        run([peer("fairseq", "fairseq-preprocess"), "-s", "de", "-t", "en", *files, *places])

    command = [peer("fairseq", "fairseq-generate"), cached("test-set-bin", binarize), "--cpu"]
    flags = [f"--path={setup.reference_model}", f"--beam={BEAM}", *flags]
    output = run([*command, *flags], setup.variables(more))
    if not (rate := re.search(r"([\d.]+) sentences/s", output.output + output.errors)):
        raise Failure("fairseq-generate printed no speed")
    found = sorted(
        (int(line), text) for line, text in re.findall(r"^H-(\d+)\t.*\t(.*\n)", output.output, re.M)
    )
    return Sample(float(rate[1]), notes=scores(setup, "".join(text for _, text in found)))


def ctranslate2(setup: Setup, batches_at_once: int, batch: int, more: Variables) -> Samples:
    def convert(folder: Path) -> None:
        command = [peer("speed", "ct2-fairseq-converter"), "--model_path", setup.reference_model]
        flags = ["--source_lang=de", "--target_lang=en", "--quantization=int8", "--unsafe_deserialization"]
        run([*command, "--data_dir", test_set(setup), *flags, "--output_dir", folder], setup.variables())

    lines = test_lines(setup)
    settings = [
        cached("reference-ct2", convert),
        batches_at_once,
        setup.threads // batches_at_once,
        BEAM,
        batch,
    ]
    with setup.worker("speed", "translation", more) as worker:
        worker.call("translate", *settings, lines[:1])
        while True:
            translations, seconds = worker.call("translate", *settings, lines)
            yield Sample(len(lines) / seconds, scores(setup, translations))


def work_of(encoding: str) -> str:
    return f"Translating with beam {BEAM}, {TITLES[encoding]}"


def rows(setup: Setup) -> list[Row]:
    def fairseq_side(label: str, flags: list[str], more: Variables) -> Side:
        return timed(label, lambda: fairseq(setup, flags, more), is_peer=True, every=3)

    def ctranslate2_side(label: str, batches_at_once: int, batch: int, more: Variables) -> Side:
        return Side(label, lambda: ctranslate2(setup, batches_at_once, batch, more), is_peer=True)

    packed = {"CT2_USE_EXPERIMENTAL_PACKED_GEMM": "1"}  # it matters only with MKL, on Intel's processors
    ct2, *other_ct2 = (
        ctranslate2_side(f"CTranslate2 int8, {batch} sentences on each thread", setup.threads, batch, packed)
        for batch in CT2_BATCHES
    )
    tuned = fairseq_side("batches of 128, malloc keeping its memory", ["--batch-size=128"], KEEP_MEMORY)
    ours = {each: Side(f"qtool {each}", functools.partial(qtool, setup, each)) for each in TITLES}

    def row(name: str, encoding: str, theirs: Side, others: list[Side], target: float | None = None) -> Row:
        work = work_of(encoding)
        return Row(f"translate-{name}", work, "sentences/s", ours[encoding], theirs, others, target=target)

    allowed = allowance(lambda: model(setup, "trellis"), lambda: cached_values(setup))
    return [
        row("int8", "int8", ct2, other_ct2, target=1.3),
        row("trellis", "trellis", ct2, other_ct2, target=1.3),
        row("int4", "int4", ctranslate2_side("CTranslate2 int8", 1, BATCH, {}), [ct2, *other_ct2]),
        row("fairseq", "int8", fairseq_side("fairseq-generate", [], {}), [tuned]),
        memory_row("translate", work_of("trellis"), ours["trellis"], allowed),
        start_up_row(setup, "translate", "the reference model, `int4`", lambda: model(setup, "int4")),
    ]
