"""What makes a transformers model runnable besides its weights: its config and its tokenizer."""

import contextlib
import copy
import ctypes
import importlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qtool._checkpoint import Checkpoint
from qtool._errors import InputError, UnsupportedError

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "*.model",
    "*.spm",
    "chat_template.*",
    "preprocessor_config.json",
    "processor_config.json",
    "normalizer.json",
)


def is_model(model: object) -> bool:
    return any(
        kind.__name__ == "PreTrainedModel" and kind.__module__.startswith("transformers.")
        for kind in type(model).__mro__
    )


def _origin(model: Any) -> Path | None:
    """The folder that it was loaded from, which may lie in Hugging Face's cache. Nothing is downloaded."""
    name = str(model.name_or_path or "")
    if not name or os.path.isdir(name):
        return Path(name) if name else None
    import huggingface_hub

    try:
        revision = getattr(model.config, "_commit_hash", None)
        config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:  # a folder that is gone
        return None
    return Path(config).parent if isinstance(config, str) else None


def _write_config(model: Any, folder: Path) -> None:
    """With the class and the dtype, as save_pretrained records them."""
    config = copy.deepcopy(model.config)
    config.architectures = [type(model).__name__]
    setattr(config, "dtype" if hasattr(config, "dtype") else "torch_dtype", model.dtype)
    config.to_json_file(folder / "config.json")
    if model.can_generate() and model.generation_config:
        model.generation_config.to_json_file(folder / "generation_config.json")


_ZERO = ctypes.c_float()


def _with_a_weight(checkpoint: Checkpoint) -> Checkpoint:
    """A folder is read or written only if it has some."""
    checkpoint.declare("zero", "F32", [1], ctypes.c_void_p(ctypes.addressof(_ZERO)))
    return checkpoint


def describe(model: Any, tokenizer: Any = None) -> Checkpoint:
    """A checkpoint with the model's description and no tensors."""
    with tempfile.TemporaryDirectory(prefix="qtool-") as private:
        folder = Path(private, "model")  # with the usual permissions, which the output inherits
        folder.mkdir()
        _write_config(model, folder)
        if tokenizer is not None:
            tokenizer.save_pretrained(folder)
        elif origin := _origin(model):
            for file in {
                file for pattern in TOKENIZER_FILES for file in origin.glob(pattern) if file.is_file()
            }:
                shutil.copy(file, folder)
        _with_a_weight(Checkpoint()).write(folder / "model.safetensors", progress=False)
        return Checkpoint(folder).description()


def require() -> Any:
    try:
        transformers = importlib.import_module("transformers")
    except ImportError:
        raise UnsupportedError("this needs transformers; install version 5 or later") from None
    if int(transformers.__version__.partition(".")[0]) < 5:
        raise UnsupportedError(
            f"this needs transformers 5, not {transformers.__version__}; upgrade it, or build the model and "
            "call qtool.torch.load_into"
        )
    return transformers


@contextlib.contextmanager
def unpacked(checkpoint: Checkpoint, path: object) -> Iterator[Path]:
    """A temporary folder with the checkpoint's config, tokenizer and other files, but not its weights."""
    with tempfile.TemporaryDirectory(prefix="qtool-") as private:
        folder = Path(private, "model")
        try:
            _with_a_weight(checkpoint.description()).write(folder, progress=False, to="hf")
        except (InputError, UnsupportedError) as error:
            raise type(error)(str(error).replace(str(folder), str(path))) from None
        if not (folder / "config.json").exists():
            raise UnsupportedError(
                f"{path}: has no config.json, so transformers cannot build it; build the module yourself, "
                "and call qtool.torch.load_into"
            )
        yield folder


def read_config(folder: Path, path: object) -> Any:
    transformers = require()
    stored = json.loads((folder / "config.json").read_text())
    kind = stored.get("model_type")
    if kind not in transformers.CONFIG_MAPPING and "pretrained_cfg" not in stored:  # the second is timm's
        cause = "needs code of its own, which qtool never runs" if "auto_map" in stored else "is not known"
        raise UnsupportedError(
            f"{path}: in transformers {transformers.__version__}, its model type {kind!r} {cause}; upgrade "
            "transformers, or build the model yourself for qtool.torch.collect and load_into"
        )
    return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)


def class_of(config: Any, path: object) -> Any:
    """The first that the config names, or without any, the bare model."""
    transformers = require()
    if config.model_type == "timm_wrapper" and not config.architectures:
        return transformers.TimmWrapperForImageClassification
    if not config.architectures:
        return transformers.MODEL_MAPPING[type(config)]
    found = getattr(transformers, str(config.architectures[0]), None)
    if not (isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)):
        raise UnsupportedError(
            f"{path}: its config names the class {config.architectures[0]}, which transformers "
            f"{transformers.__version__} lacks; correct the config, or give from_pretrained a model_class"
        )
    return found


def read_processor(checkpoint: Checkpoint, path: object) -> Any:
    """AutoProcessor demands every part of a processor, though a classifier of sounds has no tokenizer."""
    transformers, faults = require(), []
    with unpacked(checkpoint, path) as folder:
        for kind in ("AutoProcessor", "AutoFeatureExtractor", "AutoImageProcessor"):
            try:
                found = getattr(transformers, kind).from_pretrained(folder, trust_remote_code=False)
            except (OSError, ValueError, TypeError, ImportError) as error:
                faults.append(" ".join(str(error).replace(str(folder), str(path)).split())[:500])
                continue
            # Without a vocabulary, transformers makes up a tokenizer of special tokens and little else.
            if (
                not hasattr(found, "encode")
                or any(
                    (folder / name).exists() for name in ("tokenizer.json", *found.vocab_files_names.values())
                )
                or not found.vocab_files_names
            ):
                return found
            faults.append("it has no vocabulary")
    raise InputError(
        f"{path}: has no tokenizer or processor that transformers reads ({faults[0]}); put its files into "
        "the model's folder"
    )
