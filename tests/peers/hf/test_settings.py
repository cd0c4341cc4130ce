"""Every setting that the installed transformers knows is read, harmless or refused."""

import dataclasses
import inspect
import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
SOURCES = "".join(path.read_text() for path in sorted((ROOT / "families").glob("*.c")))
FAMILIES = re.findall(r'\.name = "([\w-]+)",\s*\.class_stem', SOURCES)
# What reads any model's config, beside the model's own file.
SHARED_MODULES = ["masking_utils", "cache_utils", "modeling_utils", "utils.generic"]
# They leave the first output as it is: they choose how it is computed, or what is returned beside it, or they
# need another setting that is refused.
HARMLESS_TO_GENERATION = """
    use_cache cache_config max_cache_len prefill_chunk_size compile_config disable_compile low_memory
    continuous_batching_config remove_invalid_values num_return_sequences output_attentions
    output_hidden_states output_scores output_logits return_dict_in_generate pad_token_id
    diversity_penalty num_assistant_tokens num_assistant_tokens_schedule
    assistant_confidence_threshold assistant_early_exit assistant_lookbehind target_lookbehind
    prompt_lookup_num_tokens max_matching_ngram_size speculation_type transformers_version _from_model_config
"""
GENERATION_READERS = [
    "model/decoding/generation_config.c",
    "model/decoding/token_settings.c",
    "model/decoding/settings.c",
]


def unknown_keys(run, peer, folder, family, keys):
    """A folder that brings code of its own is refused for the first key that its family does not know."""
    peer("safetensors.torch").save_file({"x": peer("torch").zeros(1)}, folder / "model.safetensors")
    fixed = {"model_type": family, "auto_map": {"AutoModel": "own.Model"}, "architectures": ["Model"]}
    # The reader of folders acts on these before any family does.
    keys = keys - {"transformers_weights", "quantization_config"}
    unknown = set()
    while True:
        (folder / "config.json").write_text(json.dumps(dict.fromkeys(sorted(keys), 1) | fixed))
        reason = json.loads(run("inspect", folder, "--json").stdout)["cannot_run"]
        found = re.search(r"the model uses (\w+)(,| with code of its own)", reason)
        if not found or found[1] not in keys:
            return unknown
        keys.remove(found[1])
        if found[2] != ",":
            unknown.add(found[1])


def probed_keys(module):
    """Those that the code asks a config for by name, whether or not a class declares them."""
    pattern = r"""(?:has|get)attr\((?:self\.)?(?:layer_|text_|decoder_)?config, ["'](\w+)"""
    return set(re.findall(pattern, inspect.getsource(module)))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_key_of_a_config_is_listed(run, peer, tmp_path, family):
    config = peer("transformers").CONFIG_MAPPING[family]
    modeling = peer(config.__module__.replace("configuration_", "modeling_"))
    keys = {field.name for field in dataclasses.fields(config)} | set(config.attribute_map)
    keys |= set(re.findall(r"\bconfig\.(\w+)\b(?!\()", inspect.getsource(modeling))) | probed_keys(modeling)
    for name in SHARED_MODULES:
        keys |= probed_keys(peer(f"transformers.{name}"))
    assert "is_causal" in keys, "the search must find keys that no class declares"
    assert unknown_keys(run, peer, tmp_path, family, keys | {"zz_stray"}) == {"zz_stray"}


def test_each_setting_of_generation_is_known(peer):
    sources = "".join((ROOT / name).read_text() for name in GENERATION_READERS)
    named, harmless = set(re.findall(r'"(\w+)"', sources)), set(HARMLESS_TO_GENERATION.split())
    assert named & harmless == set()
    assert set(vars(peer("transformers").GenerationConfig())) - named - harmless == set()
