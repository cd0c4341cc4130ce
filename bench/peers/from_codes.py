"""transformers' models from qtool's codes and from their folders: their speed, memory and scores."""

import ctypes
import functools
import gc
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import qtool
import torch
import transformers

from harness.reference import read_lines

# The ImageNet classes that fit each of scikit-image's photographs that shows one, as a model labelled them.
LABELS = {
    "chelsea.png": {281, 282, 285},  # tabby, tiger and Egyptian cats
    "coffee.png": {967, 968},  # espresso, cup
    "rocket.jpg": {657, 744, 812},  # missile, projectile, space shuttle
    "camera.png": {872, 759},  # tripod, reflex camera
    "motorcycle_left.png": {665, 670, 535},  # moped, motor scooter, disk brake
}
OTHERS = "astronaut.png brick.png coins.png grass.png gravel.png ihc.png retina.jpg hubble_deep_field.jpg"

torch.set_grad_enabled(False)


def load(path: str) -> Any:
    if not os.path.isdir(path):
        return qtool.torch.from_pretrained(path)
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(path).architectures[0])
    return kind.from_pretrained(path, dtype=torch.float32)


loaded = functools.cache(load)


def generate(path: str, tokens: int) -> dict[str, float]:
    model, prompt = loaded(path), torch.tensor([[1]])
    model.generate(prompt, do_sample=False, max_new_tokens=2)
    start = time.perf_counter()
    model.generate(prompt, do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens)
    return {"value": tokens / (time.perf_counter() - start)}


def resident_bytes() -> int:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def memory(path: str) -> list[float]:
    """In MB: what a second copy adds to the process, so without the imports, and its weights in float32."""
    first, before = load(path), resident_bytes()
    second = load(path)
    added = resident_bytes() - before
    assert first is not second
    return [added / 1e6, 4 * second.num_parameters() / 1e6]


def crops(names: list[str], each: int) -> list[Any]:
    import skimage.data
    from PIL import Image
    from torchvision import transforms

    torch.manual_seed(1)
    crop = transforms.Compose(
        [transforms.RandomResizedCrop(224, (0.3, 1)), transforms.RandomHorizontalFlip()]
    )
    photographs = [Image.open(Path(skimage.data.data_dir, name)).convert("RGB") for name in names]
    return [crop(one) for one in photographs for _ in range(each)]


def write_images(_: str, count: int, folder: str) -> None:
    Path(folder).mkdir()
    for index, image in enumerate(crops(OTHERS.split(), count // len(OTHERS.split()))):
        image.save(Path(folder, f"{index}.png"))


def score_images(path: str, _: str, count: int) -> dict[str, Any]:
    each, model, processor = count // len(LABELS), load(path), qtool.torch.load_processor(path)
    classes = [
        int(model(**processor(one, return_tensors="pt")).logits.argmax()) for one in crops(list(LABELS), each)
    ]
    right = [found in list(LABELS.values())[index // each] for index, found in enumerate(classes)]
    return {"score": 100 * sum(right) / len(right), "answers": classes}


def speak(sentence: str, index: int, path: Path) -> None:
    voice = ("en-us", "en-gb", "en-us+f3", "en-gb-x-rp+f2")[index % 4]
    subprocess.run(["espeak-ng", "-s", "140", "-v", voice, "-w", path, "--", sentence], check=True)


def write_speech(data: str, count: int, folder: str) -> None:
    """Three sentences to a recording."""
    Path(folder).mkdir()
    lines = read_lines(Path(data, "train.en"))
    for index in range(count):
        speak(" ".join(lines[3 * index : 3 * index + 3]), index, Path(folder, f"{index}.wav"))


def edits(said: list[str], heard: list[str]) -> int:
    row = list(range(len(heard) + 1))
    for place, word in enumerate(said, 1):
        above, row = row, [place]
        for at, other in enumerate(heard):
            row.append(min(above[at] + (word != other), above[at + 1] + 1, row[at] + 1))
    return row[-1]


def score_speech(path: str, data: str, count: int) -> dict[str, Any]:
    """100 less the word error rate, in recordings of three test sentences."""
    from scipy.io import wavfile
    from scipy.signal import resample_poly

    model, processor, lines = load(path), qtool.torch.load_processor(path), read_lines(Path(data, "test.en"))
    answers, errors, words = [], 0, 0
    for index in range(count):
        sentences = " ".join(lines[3 * index : 3 * index + 3])
        with tempfile.NamedTemporaryFile(suffix=".wav") as file:
            speak(sentences, index, Path(file.name))
            rate, samples = wavfile.read(file.name)
        inputs = processor(
            resample_poly(samples / 32768, 16000, rate), sampling_rate=16000, return_tensors="pt"
        )
        answers.append(processor.decode(model.generate(**inputs, language="en", max_new_tokens=96)[0], True))
        said, heard = (re.findall(r"\w+", text.lower()) for text in (sentences, answers[-1]))
        errors, words = errors + edits(said, heard), words + len(said)
    return {"score": 100 - 100 * errors / words, "answers": answers}
