"""A sentence embedder at 4.25 bits, beside the dense one."""

import json
from pathlib import Path

from harness.reference import read_data
from harness.rows import Row, Sample, once
from harness.setup import Setup, made, pretrained


def questions(setup: Setup) -> Path:
    """Each of SQuAD's questions with its paragraph, which it must find among the others."""

    def write(path: Path) -> None:
        articles = json.loads(read_data(setup.data_set("squad/valid.json")))["data"]
        rows = [
            json.dumps({"question": asked["question"], "context": paragraph["context"]})
            for article in articles
            for paragraph in article["paragraphs"]
            for asked in paragraph["qas"]
        ]
        path.write_text("\n".join(rows[: setup.size(None, trial=20)]))

    return made(setup.scratch / "questions.jsonl", write)


def rows(setup: Setup) -> list[Row]:
    def score(model: Path) -> Sample:
        ranked = setup.report("eval", model, questions(setup))
        notes = {"accuracy": ranked["accuracy"]}
        if not setup.is_trial:
            paired = setup.report("eval", model, setup.data_set("mrpc"))
            notes |= {name: paired[name] for name in ("spearman", "ap")}
        return Sample(ranked["ndcg@10"], notes)

    def quantized() -> Sample:
        output = setup.scratch / "minilm.bin"
        how = ["--preset", "int8", "--no-calibration"] if setup.is_trial else ["--bits", "4.25"]
        data = questions(setup) if setup.is_trial else setup.unpacked("wikitext2/valid.txt")
        check = setup.report("quantize", pretrained("minilm"), *how, "--data", data, "-o", output)["check"]
        sample = score(output)
        sample.notes["cosine"] = check["cosine"]
        return sample

    sides = (
        once("qtool 4.25 bits", quantized),
        once("dense", lambda: score(pretrained("minilm")), is_peer=True),
    )
    work = "all-MiniLM-L6-v2 at 4.25 bits: nDCG@10 of SQuAD's paragraphs"
    return [Row("embedder", work, "", *sides, is_quotient=True, digits=4)]
