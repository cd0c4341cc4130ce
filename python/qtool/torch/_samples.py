"""Reads --data for a model that PyTorch runs: texts, a table, or a folder of images or recordings."""

import csv
import dataclasses
import gzip
import io
import json
import wave
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy

from qtool._errors import FileError, InputError, UnsupportedError, UsageError

IMAGES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
RECORDINGS = (".wav", ".flac", ".ogg", ".opus", ".mp3")
# The columns of texts that are found by name, much as in tasks/labelled/columns.c.
COLUMNS = [
    *([f"{name}1", f"{name}2"] for name in ("sentence", "question", "text")),
    *([f"{name}_a", f"{name}_b"] for name in ("sentence", "text")),
    *(["question", name] for name in ("sentence", "passage", "context")),
    ["#1 String", "#2 String"],
    ["premise", "hypothesis"],
    ["text", "text_pair"],
    *(
        [name]
        for name in ("sentence", "text", "review", "content", "comment", "message", "tweet", "document")
    ),
]
MOST_TEXT_BYTES = 64 << 20  # that are read of one file
MOST_SECONDS = 30  # that are read of one recording


@dataclasses.dataclass(frozen=True)
class Sample:
    text: str | None = None
    pair: str | None = None
    messages: Any = None
    image: Path | None = None
    recording: Path | None = None


def _read_text(path: Path) -> str:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            raw = file.read(MOST_TEXT_BYTES)
    except (OSError, EOFError) as error:
        raise FileError(f"{path}: cannot read: {getattr(error, 'strerror', None) or error}") from None
    try:
        return (raw[: raw.rfind(b"\n") + 1] if len(raw) == MOST_TEXT_BYTES else raw).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: byte {error.start} is not UTF-8; give a text, a table, images or recordings"
        ) from None


def _json_lines(path: Path, text: str) -> Iterator[Mapping[str, Any]]:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            row = json.loads(line) if line.strip() else {}
        except ValueError:
            row = None
        if not isinstance(row, dict):
            raise InputError(f"{path}: line {number}: is no JSON object; give one on each line, or an array")
        if row:
            yield row


def _json_rows(path: Path, text: str) -> Iterable[Mapping[str, Any]]:
    """Of an array, of SQuAD's nested articles, or else of JSON Lines."""
    try:
        whole = json.loads(text)
    except ValueError:
        return _json_lines(path, text)
    try:
        return [
            {"question": asked["question"], "context": paragraph["context"]}
            for article in whole["data"]
            for paragraph in article["paragraphs"]
            for asked in paragraph["qas"]
        ]
    except (KeyError, TypeError):
        rows = whole if isinstance(whole, list) else [whole]
    if not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{path}: is no array of JSON objects; give an object for each sample")
    return rows


def _from_rows(
    path: Path, rows: Iterable[Mapping[str, Any]], text: str | None, pair: str | None
) -> Iterator[Sample]:
    for number, row in enumerate(rows, 1):
        if not text and isinstance(row.get("messages"), list):
            yield Sample(messages=row["messages"])
            continue
        columns = [text] if text else next((each for each in COLUMNS if row.keys() >= set(each)), [])
        columns = [*columns[:1], pair] if columns and pair else columns
        if not columns or not all(isinstance(row.get(column), str) for column in columns):
            raise UsageError(
                f"{path}: row {number}: has no column of texts by the expected name among "
                f"{', '.join(map(str, row))[:300]}; name it with --text"
            )
        yield Sample(*(row[column] for column in columns))


def _from_media(path: Path) -> Sample:
    beside = path.with_suffix(".txt")
    text = _read_text(beside).strip() if beside.is_file() else None
    return Sample(text, image=path) if path.suffix.lower() in IMAGES else Sample(text, recording=path)


def _from_file(path: Path, text: str | None, pair: str | None) -> list[Sample]:
    if path.suffix.lower() in IMAGES + RECORDINGS:
        return [_from_media(path)]
    ending, content = Path(path.name.removesuffix(".gz")).suffix.lower(), _read_text(path)
    if ending in (".json", ".jsonl", ".ndjson"):
        return list(_from_rows(path, _json_rows(path, content), text, pair))
    if ending not in (".csv", ".tsv"):
        return [Sample(line) for line in content.split("\n") if line.strip()]
    form: dict[str, Any] = {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if ending == ".tsv" else {}
    try:
        return list(_from_rows(path, csv.DictReader(io.StringIO(content, newline=""), **form), text, pair))
    except csv.Error as error:
        raise InputError(f"{path}: is no table: {error}") from None


def _from_folder(folder: Path, text: str | None, pair: str | None) -> list[Sample]:
    """As in qtool's own calibration, `train` comes before `valid`, and `test` is never read."""
    names = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    for split in ("train", "valid", "validation", "val", "dev"):
        found = [path for path in names if path.name.partition(".")[0] == split]
        if len(found) > 1:
            raise UsageError(f"{folder}: has both {found[0].name} and {found[1].name}; name the file to read")
        if found:
            return read_samples(found[0], text, pair)
    files = sorted(
        path
        for top in names
        if top.name != "test"
        for path in (top.rglob("[!.]*") if top.is_dir() else [top])
        if path.suffix.lower() in IMAGES + RECORDINGS
    )
    if len({path.suffix.lower() in IMAGES for path in files}) > 1:
        raise UsageError(f"{folder}: has both images and recordings; give a folder of one kind")
    return [_from_media(path) for path in files]


def read_samples(path: Path, text: str | None, pair: str | None) -> list[Sample]:
    """`text` and `pair` name columns of a table."""
    samples = _from_folder(path, text, pair) if path.is_dir() else _from_file(path, text, pair)
    if not samples:
        raise InputError(f"{path}: has no samples; give a text, a table, or a folder of images or recordings")
    return samples


def read_image(path: Path) -> Any:
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise UnsupportedError(f"{path}: images need Pillow; install it") from None
    try:
        with Image.open(path) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: is no image that Pillow reads ({error}); remove it") from None


def _read_pcm(path: Path) -> tuple[Any, int]:
    with wave.open(str(path)) as file:
        width, channels, rate = file.getsampwidth(), file.getnchannels(), file.getframerate()
        raw = numpy.frombuffer(file.readframes(MOST_SECONDS * rate), numpy.uint8)
    raw = raw[: len(raw) - len(raw) % (width * channels)].reshape(-1, width)
    words = numpy.zeros((len(raw), 4), numpy.uint8)  # each value in the top bytes of an int32
    words[:, -width:] = raw[:, -4:] ^ 0x80 if width == 1 else raw[:, -4:]  # bytes alone are unsigned
    return words.view("<i4").reshape(-1, channels) / 2**31, rate


def _read_sound(path: Path) -> tuple[Any, int]:
    """[frames, channels], and the rate."""
    try:
        return _read_pcm(path)
    except (wave.Error, EOFError):
        pass
    try:
        import soundfile
    except ImportError:
        raise UnsupportedError(
            f"{path}: is no WAV file of integers; convert it, or install soundfile"
        ) from None
    try:
        with soundfile.SoundFile(path) as file:
            return file.read(MOST_SECONDS * file.samplerate, always_2d=True), file.samplerate
    except RuntimeError as error:
        raise InputError(f"{path}: is no recording that soundfile reads ({error}); remove it") from None


def read_recording(path: Path, rate: int) -> Any:
    """In one channel at that rate. Resampling cuts or pads the spectrum."""
    frames, own_rate = _read_sound(path)
    count = len(frames) * rate // max(own_rate, 1)
    if count < 2 or own_rate < 1000:
        raise InputError(f"{path}: holds no sound; remove it")
    sound = frames.mean(1)
    if own_rate != rate:
        sound = numpy.fft.irfft(numpy.fft.rfft(sound), count) * count / len(sound)
    return sound.astype(numpy.float32)
