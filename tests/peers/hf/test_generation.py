"""`generate` against transformers: real models."""

import json

PENALTY_FLAGS = ("--repetition-penalty=1.3", "--max-new-tokens=8")


def generated(run, folder, prompts, *flags):
    result = run("generate", folder, "--json", "--threads=1", *flags, stdin="\n".join(prompts) + "\n")
    return [json.loads(line)["text"] for line in result.stdout.splitlines()]


def load(peer, folder):
    transformers = peer("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def test_greedy_continuations(run, peer, pretrained):
    folder = pretrained("distilbert/distilgpt2")
    model, tokenizer = load(peer, folder)
    prompts = ["The capital of France is", "", "naïve 😀"]
    for flags, settings in [((), {}), (PENALTY_FLAGS, {"repetition_penalty": 1.3, "max_new_tokens": 8})]:
        expected = [
            model.generate(**(tokenizer(prompt, return_tensors="pt") if prompt else {}), **settings)[0]
            for prompt in prompts
        ]
        assert generated(run, folder, prompts, *flags) == tokenizer.batch_decode(
            expected, skip_special_tokens=True
        )


def test_beams_with_penalties_and_a_stop_string(run, peer, pretrained, tmp_path):
    for file in pretrained("distilbert/distilgpt2").iterdir():
        if file.name != "generation_config.json":
            (tmp_path / file.name).symlink_to(file)
    settings = {"num_beams": 3, "repetition_penalty": 1.4, "max_new_tokens": 10, "stop_strings": [". "]}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings | {"suppress_tokens": [198, 262]}))
    model, tokenizer = load(peer, tmp_path)
    prompt = "It rained all"
    expected = model.generate(**tokenizer(prompt, return_tensors="pt"), tokenizer=tokenizer)
    assert generated(run, tmp_path, [prompt]) == tokenizer.batch_decode(expected, skip_special_tokens=True)


def test_a_greedy_reply(run, peer, pretrained):
    folder = pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    model, tokenizer = load(peer, folder)
    question = "What is the capital of Peru?"
    said = [
        ("system", "Answer in French."),
        ("user", question),
        ("assistant", "Lima."),
        ("user", "And of Chile?"),
    ]
    chat = [{"role": role, "content": text} for role, text in said]
    for messages, line, flag in [
        (chat[1:2], question, "--chat"),
        (chat[:2], question, "--system=Answer in French."),
        (chat, json.dumps(chat), "--messages"),
    ]:
        ids = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        ).input_ids
        reply = model.generate(ids, max_new_tokens=16)[0, ids.shape[1] :]
        assert generated(run, folder, [line], flag, "--max-new-tokens=16") == [
            tokenizer.decode(reply, skip_special_tokens=True)
        ]
