"""CTranslate2 translates the test set."""

import sys
import time
from pathlib import Path

import ctranslate2
import sacrebleu

from speed.workers.serving import serve


def main() -> None:
    model, folder = sys.argv[1:3]
    beam, batch, batches_at_once, threads = map(int, sys.argv[3:])
    sources, targets = (Path(folder, f"test.{each}").read_text().splitlines() for each in ("de", "en"))
    translator = ctranslate2.Translator(
        model, compute_type="int8", inter_threads=batches_at_once, intra_threads=threads
    )

    def translate(lines: list[str]) -> list[str]:
        words = [line.split() for line in lines]
        results = translator.translate_batch(words, beam_size=beam, max_batch_size=batch)
        return [" ".join(result.hypotheses[0]) for result in results]

    def measure() -> dict[str, float]:
        start = time.perf_counter()
        outputs = translate(sources)
        rate = len(sources) / (time.perf_counter() - start)
        return {
            "value": rate,
            "bleu": sacrebleu.corpus_bleu(outputs, [targets], tokenize="none", force=True).score,
        }

    translate(sources[:1])
    serve(measure)


if __name__ == "__main__":
    main()
