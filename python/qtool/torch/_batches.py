"""Turns samples into the inputs of a transformers model, by its own processor."""

import dataclasses
import inspect
import random
from collections.abc import Iterator
from typing import Any

import torch

from qtool._errors import UsageError
from qtool.torch._samples import Sample, read_image, read_recording

USUAL_CONTEXT = 512
MEDIA_TOKENS = 256  # what an image or a recording counts as
BATCH_TOKENS = 512  # with padding
MOST_NEW_TOKENS = 64
MASKED_SHARE = 0.15
HELD_OUT_SHARE = 8
USUAL_PROMPT = "Describe this."


@dataclasses.dataclass(frozen=True)
class Example:
    tokens: int
    ids: dict[str, list[int]] | None = None  # of a text: the tokenizer's fields
    media: Sample | None = None


def take(examples: Iterator[Example], tokens: int) -> list[Example]:
    taken = []
    while tokens > 0 and (example := next(examples, None)):
        taken.append(example)
        tokens -= example.tokens
    return taken


class Batcher:
    def __init__(self, model: Any, processor: Any, context: int, seed: int) -> None:
        self.model, self.processor, self.seed = model, processor, seed
        self.tokenizer: Any = getattr(
            processor, "tokenizer", processor if hasattr(processor, "encode") else None
        )
        self.parameters = inspect.signature(model.forward).parameters
        self.has_decoder = "decoder_input_ids" in self.parameters and model.config.is_encoder_decoder
        self.is_causal = model.can_generate() and not self.has_decoder
        limits = (
            context or USUAL_CONTEXT,
            getattr(model.config.get_text_config(), "max_position_embeddings", None),
            getattr(self.tokenizer, "model_max_length", None),
        )
        self.context = min(limit for limit in limits if isinstance(limit, int) and limit > 0)

    def _refusal(self, kind: str) -> UsageError:
        return UsageError(
            f"the data is {kind}, but {type(self.model).__name__} takes {self.model.main_input_name} from "
            f"{type(self.processor).__name__}; give data like that which the model will meet"
        )

    def _windows(self, lines: list[Sample]) -> Iterator[Example]:
        """A language model reads its text in runs of whole lines, each from a random place."""
        runs, size = [""], 4 * self.context  # characters, which make about a context
        for line in lines:
            runs += [""] if len(runs[-1]) >= size else []
            runs[-1] += f"{line.text}\n"
        pieces = [run[at : at + 2 * size] for run in runs for at in range(0, len(run), 2 * size)]
        random.Random(self.seed).shuffle(pieces)
        return (self._encode(Sample(piece)) for piece in pieces)

    def _encode(self, sample: Sample) -> Example:
        if sample.image or sample.recording:
            return Example(MEDIA_TOKENS, media=sample)
        if self.tokenizer is None or "input_ids" not in self.parameters:
            raise self._refusal("text")
        cut = {"truncation": True, "max_length": self.context}
        if sample.messages:
            ids = self.tokenizer.apply_chat_template(sample.messages, return_dict=True, **cut)
        else:
            ids = self.tokenizer(sample.text, sample.pair, **cut)
        return Example(len(ids["input_ids"]), dict(ids))

    def examples(self, samples: list[Sample]) -> Iterator[Example]:
        """In a random order."""
        if self.is_causal and all(sample == Sample(sample.text) for sample in samples):
            encoded = self._windows(samples)
        else:
            encoded = map(self._encode, random.Random(self.seed).sample(samples, len(samples)))
        return (example for example in encoded if example.tokens)

    def groups(self, examples: list[Example]) -> list[list[Example]]:
        """Texts of like length share a batch, if they can be padded."""
        pads = getattr(self.tokenizer, "pad_token_id", None) is not None and not self.is_causal
        groups: list[list[Example]] = []
        for example in sorted(examples, key=lambda each: each.tokens):
            if pads and example.ids and groups and (len(groups[-1]) + 1) * example.tokens <= BATCH_TOKENS:
                groups[-1].append(example)
            else:
                groups.append([example])
        return groups

    def _text_inputs(self, group: list[Example]) -> dict[str, Any]:
        if len(group) > 1:
            inputs = dict(self.tokenizer.pad([example.ids for example in group], return_tensors="pt"))
        else:
            inputs = {name: torch.tensor([ids]) for name, ids in (group[0].ids or {}).items()}
        if type(self.model).__name__.endswith("ForMaskedLM") and self.tokenizer.mask_token_id is not None:
            ids = inputs["input_ids"]
            draws = torch.rand(ids.shape, generator=torch.Generator().manual_seed(int(ids.sum())))
            hidden = (draws < MASKED_SHARE) & ~torch.isin(ids, torch.tensor(self.tokenizer.all_special_ids))
            inputs["input_ids"] = ids.masked_fill(hidden, self.tokenizer.mask_token_id)
        if "token_type_ids" not in self.parameters:
            inputs.pop("token_type_ids", None)
        return inputs

    def _media_inputs(self, sample: Sample) -> dict[str, Any]:
        processor, kind = self.processor, "image" if sample.image else "audio"
        part = getattr(processor, "image_processor" if sample.image else "feature_extractor", processor)
        if part is self.tokenizer or hasattr(part, "sampling_rate") == bool(sample.image):
            raise self._refusal("images" if sample.image else "recordings")
        if sample.recording:
            content, settings = (
                read_recording(sample.recording, part.sampling_rate),
                {"sampling_rate": part.sampling_rate},
            )
        elif sample.image:
            content, settings = read_image(sample.image), {}
        if "input_ids" not in self.parameters or self.has_decoder or part is processor:
            return dict(part(content, return_tensors="pt", **settings))
        text = sample.text
        if self.is_causal and getattr(processor, "chat_template", None):
            turn = {
                "role": "user",
                "content": [{"type": kind}, {"type": "text", "text": text or USUAL_PROMPT}],
            }
            text = processor.apply_chat_template([turn], add_generation_prompt=True, tokenize=False)
        if text is None:
            file = sample.image or sample.recording
            raise UsageError(f"{file}: the model takes a text too; put one beside it, with the ending .txt")
        settings |= {"images" if sample.image else "audio": content}
        return dict(processor(text=text, return_tensors="pt", **settings))

    def _answers(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """A decoder reads what the original model answers, so the data needs no labels."""
        config = self.model.config
        if not self.model.can_generate():
            start = getattr(config, "decoder_start_token_id", None) or 0
            return {"decoder_input_ids": torch.full((len(next(iter(inputs.values()))), 1), start)}
        most = min(MOST_NEW_TOKENS, self.context // 2, getattr(config, "max_target_positions", 1 << 20) // 2)
        search = {"num_beams": 1, "do_sample": False, "min_length": 0, "max_new_tokens": most}
        with torch.no_grad():
            ids = self.model.generate(**inputs, **search, return_dict_in_generate=True)["sequences"]
        pad = self.model.generation_config.pad_token_id
        answers = {"decoder_input_ids": ids[:, :-1]}
        if len(ids) > 1 and pad is not None:  # a position counts if what follows it is no padding
            answers["decoder_attention_mask"] = (ids[:, 1:] != pad).long()
        return answers

    def inputs(self, group: list[Example]) -> dict[str, Any]:
        inputs = self._media_inputs(group[0].media) if group[0].media else self._text_inputs(group)
        inputs |= self._answers(inputs) if self.has_decoder else {}
        return inputs | ({"use_cache": False} if "use_cache" in self.parameters else {})
