"""Chat templates against Jinja as transformers runs it: the same text, or a refusal."""

import json
import math
import os
import random
import unicodedata

import pytest
import tokenizer_peer as compare

tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")

DRAWS = int(os.environ.get("QTOOL_DRAWS", "500"))
USER = {"role": "user", "content": ' Hé, \\n "there"\n'}
CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 1, "b": [True, None, "é\t"]}}}
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}
REPLY = {"role": "assistant", "content": "One</think> two", "name": None}
CONVERSATIONS = [
    {"messages": [USER], "add_generation_prompt": True},
    {
        "messages": [{"role": "system", "content": "Be brief."}, USER, REPLY, USER],
        "add_generation_prompt": True,
    },
    {"messages": [USER, {**REPLY, "reasoning": "Hm."}]},
    {"messages": [USER, {"role": "assistant", "content": "", "tool_calls": [CALL]}], "tools": [TOOL]},
]
# In the manner of ChatML, Llama 2, Llama 3 and Mistral, and of templates with macros.
USUAL = [
    r"""{% for m in messages %}{% if loop.first and m.role != 'system' %}
    {{ '<|im_start|>system\nUse \\frac.\n' }}
    {% endif %}{{ '<|im_start|>' + m['role'] + '\n' + m['content'] + eos_token + '\n' }}{% endfor %}
    {% if add_generation_prompt %}<|im_start|>assistant
    {% endif %}""",
    r"""{% if messages[0].role == 'system' %}{% set rest = messages[1:] %}
    {% set system = messages[0].content %}
    {% else %}{% set rest = messages %}{% set system = false %}{% endif %}{% for m in rest %}
    {% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('Take turns') }}{% endif %}
    {% set text = '<<SYS>>' ~ system ~ m.content if loop.first and system != false else m.content %}
    {{- bos_token + '[INST] ' + text.strip() + ' [/INST]' if m.role == 'user' else text + eos_token }}
    {%- endfor %}""",
    r"""{{- bos_token }}{%- if not today is defined %}{%- set today = strftime_now("%b %Y") %}{%- endif %}
    {#- The date comes first. #}{{- "Today Date: " + today + "\n\n" }}
    {%- if tools is not none %}{%- for tool in tools %}{{- tool | tojson(indent=4) }}{%- endfor %}{%- endif %}
    {%- for m in messages %}{%- if 'tool_calls' in m %}{{- m.tool_calls[0].function.arguments | tojson }}
    {%- else %}{% generation %}{{- m.role | title + m.content | trim }}{% endgeneration %}{% endif %}
    {% endfor %}""",
    r"""{%- set users = messages | selectattr("role", "equalto", "user") | list %}
    {%- set ns = namespace(n=0) %}
    {%- macro turn(text, end='.') %}[{{ text.split('</think>')[-1].lstrip(' ') }}{{ end }}]{% endmacro %}
    {%- for m in messages[::-1] if m.role != 'system' %}{%- set ns.n = ns.n + 1 %}
    {{- turn(m.content, end=ns.n) if m == users[-1] else turn(m.get('reasoning_content', '')) }}
    {% endfor %}""",
]


def their_text(tokenizer, template, conversation):
    options = {key: value for key, value in conversation.items() if key != "messages"}
    try:
        return tokenizer.apply_chat_template(
            conversation["messages"], chat_template=template, tokenize=False, **options
        )
    except Exception:
        return None


def our_answers(qtool, folder, cases):
    """The text of each case, and its refusal. One of the two is empty."""
    records = [
        json.dumps({"template": template, **conversation}).encode() for template, conversation in cases
    ]
    answers = [
        each.decode() for each in compare.ask(qtool.parent / "tokenizer_probe", "chat", folder, records)
    ]
    return list(zip(answers[::2], answers[1::2], strict=True))


def our_texts(qtool, folder, cases):
    return [None if refusal else text for text, refusal in our_answers(qtool, folder, cases)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A tiny model's folder, and its tokenizer."""
    folder = tmp_path_factory.mktemp("chat")
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    made = tokenizers.Tokenizer(tokenizers.models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = tokenizers.decoders.ByteLevel()
    marks = {"bos_token": "<s>", "eos_token": "</s>", "image_token": "<image>", "add_bos_token": True}
    tokenizer = transformers.TokenizersBackend(tokenizer_object=made, chat_template=USUAL[1], **marks)
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.set_seed(0)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.3, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder, transformers.AutoTokenizer.from_pretrained(folder)


def test_the_usual_templates_work(qtool, saved):
    folder, tokenizer = saved
    cases = [(template, conversation) for template in USUAL for conversation in CONVERSATIONS]
    expected = [their_text(tokenizer, *case) for case in cases]
    assert None not in expected
    assert our_texts(qtool, folder, cases) == expected


def test_a_real_template(qtool, pretrained):
    folder = pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    cases = [(tokenizer.chat_template, conversation) for conversation in CONVERSATIONS]
    assert our_texts(qtool, folder, cases) == [their_text(tokenizer, *case) for case in cases]


# A grammar. $ starts a rule: S is mostly a string, N a number, L a list, B a truth, A any, P a statement.
RULES = {
    "S": r"""'a b';"it's";' é\n';'\\f\x41\101\u00e9\q';'';'}}';'a' "b";m.role;m['content'];bos_token
        ;image_token;x;messages[$N].role;$S + $S;$S ~ $A;($S) * $N;$S | trim;$S | trim('a ');$S | upper
        ;$S | title;$S | capitalize;$S | replace('a', $S);($S).strip();($S).rstrip($S);($S).lower()
        ;($S).title();($S)[$N];($S)[$N:$N];$S | reverse;($S)[::$N];$L | join($S);', '.join($L)
        ;$A | string;$A | tojson;$A | tojson(indent=2);$A | default($S);$A | d($S, true)
        ;($S if $B else $S);($S if $B);$L | first;$L | last;m.get('name', $S);turn($S);ns.text
        ;turn($S, end=$A);($S).replace(' ', '', $N);{'a': $S}[$S];$A;'<ß\'&\r\nΑΣ x-İ';'1';' -2.50e1 '
        ;$S | safe;$A | e;$S | indent;$S | indent($N, true, $B);'%s|%s' % ($A, $A);'%s%%' % $A
        ;'%03d %5.1f' | format($N, $N);'{} {{{}}}'.format($A, $A);'{1:.2f}{a}{0:2d}'.format($N, $N, a=$A)
        ;$A | tojson($B, separators=(',', ':'), sort_keys=$B);$A | tojson(indent=$S);($S).removeprefix($S)
        ;($S).removesuffix($S);$L | min;$L | max(case_sensitive=$B);messages | join('', 'role')
        ;loop.cycle($S, $S);{$A: $S}[$A];($S).upper();$L | string""",
    "N": """0;1;2;-1;-2;7;loop.index;loop.revindex0;loop.length;ns.n;$N + $N;$N - $N;$N * $N;$N // $N
        ;$N % $N;($N);$L | length;$S | count;$N ** $N;$N / $N;1.5;1_0;true;-($N);0.1;-0.0;2e-5;1e16
        ;+$N;$A | int;$A | float($N);$N | abs;$N | round;$N | round($N);$L | sum;($S).find($S)
        ;($S).rfind($S);($L).count($A);($S).count($S);($L).index($A);$N / 3;[[1, 2]].0.1""",
    "L": """messages;[];[$S, $S,];($S, $S);($S,);[$N, $A];($S).split();($S).split(' ');($S).split($S, $N)
        ;$S | list;range($N);range($N, $N, $N) | list;($L)[$N:];($L)[:$N:$N];$L + $L;m.keys()
        ;m | items | list;$L | reverse;messages | map(attribute='role') | list
        ;messages | selectattr('role', 'eq', $S) | list;$L | select;tools;y;$L | reject('string') | list
        ;messages | rejectattr('name') | list;m;$L | list;dict(a=$A);$L | sort;$L | unique | list
        ;$L | sort(reverse=$B);messages | sort(attribute='role');$L | dictsort;m | dictsort($B, 'value')
        ;{'b': $A, 'A': $N, 'a': $S};{$N: $A, $A: 1};[$N, $N, $N];($S).splitlines($B);($S).partition($S)
        ;($S).rpartition($S);($S).rsplit($S, $N);($S).split(maxsplit=$N);$L | map('string') | list
        ;$L | map('replace', $S, $S) | list;$L | map(attribute='a.0', default=$A) | list;$L * $N
        ;m.values();$L | select('gt', $N) | list;dict($L, b=$A);[$L, $L]""",
    "B": """true;False;add_generation_prompt;loop.first;loop.last;$A == $A;$A != $A;$N < $N;$N >= $N
        ;$S in $S;$A in $L;$S not in m;not $B;$B and $B;$B or $B;$A is $T;$A is not $T
        ;($S).startswith($S);($S).endswith($S);($B);$N is eq $N;$A is in($L);$N < $N < $N;$A;$S <= $S;$L > $L
        ;$A is sameas $A;$N is divisibleby $N;($S).isdigit();($S).isalpha();($S).isspace()
        ;($S).endswith(($S, $S));$A == $A != $A;$A | nothing""",
    "T": """defined;undefined;none;string;mapping;iterable;sequence;number;integer;boolean;true;false;odd
        ;even;float;callable""",
    "A": """$S;$S;$N;$L;$B;none;x;y;pad_token;m.name;m.items;m.content.text;documents;loop.previtem
        ;messages.0;ns;$A or $A;$A and $A;($A).role;($A)[$A];range;$A | safe;m['items'];m._a;($L).pop
        ;namespace(m).role;loop""",
    "V": "x;x;y;bos_token;messages;m;ns.n;ns.text",
    "O": "{%;{%;{%-;{%+",
    "C": "%};%};-%};+%}",
    "W": " ;\n;\t;\r\n;\n  ;\u00a0;a;{ ;é }};;;",
    "P": """$W$W$P;$P$W$P;$P$P$W;{{ $S }};{{- $S -}};{{$N}};{{+ $B }};{{ $A }};{# a #};{#- {{ -#};{#+ +#}
        ;$O if $B $C$W$P$W$O endif $C;$O if $B $C$P$O elif $B $C$P$O else $C$P$O endif $C;{{ x }}{{ y }}
        ;$O for m in messages $C$W$P$P$O endfor $C;$O for x in $L if $B $C$P$O endfor $C
        ;$O set $V = $A $C$P;{% for x, y in m.items() %}$P{% endfor %};$O set x $C$P$O endset $C
        ;{% set ns.n = ns.n + 1 %}{{ ns.n }}
        ;{% for y in $L %}$P{% if $B %}{% break %}{% elif $B %}{% continue %}{% endif %}$P{% endfor %}
        ;$O generation $C$P$O endgeneration $C;{% for x in $L %}$P{% else %}$P{% endfor %};$P$W
        ;{% set $V, $V = $A, $A %}$P;{% set x, y = $L %}$P;$O filter upper | trim $C$P$O endfilter $C
        ;{% set x | length %}$P{% endset %};$O raw $C$W{{ a }}$W$O endraw $C;{{ $A, $A }};{{ $L }}
        ;{% for x, (y, m) in [($A, $L)] %}$P{% endfor %};{% macro x(y=$A) %}$P{% endmacro %}$P{{ x() }}
        ;{% for x in $L %}{% if $B %}{% continue %}{% endif %}{% else %}$P{% endfor %}
        ;{% for x in 'a' %}{{ bos_token }}{% endfor %}$P;{% if $B: %}$P{% endif %}""",
}
OPENING = (
    "{% set ns = namespace(n=0, text='') %}{% set m = messages[0] %}"
    "{% macro turn(text, end=x) %}{{ text }}{{ end }}{{ y }}{% endmacro %}"
)


def expand(draw, rule, depth):
    options = RULES[rule].replace("\n        ;", ";").split(";")
    if depth <= 0 or (rule in "SNLB" and draw.random() < 0.4):
        options = [option for option in options if "$" not in option or option.startswith("{{")]
    first, *rest = draw.choice(options).split("$")
    inner = {name: depth - 1 if name == "P" or rule != "P" else 2 for name in RULES}
    return first + "".join(expand(draw, part[0], inner[part[0]]) + part[1:] for part in rest)


def draw_case(seed):
    draw = random.Random(seed)
    body = expand(draw, "P", 2)
    if draw.random() < 0.6:
        body = "{% for m in messages %}" + body + "{% endfor %}"
    template = draw.choice([OPENING, OPENING, ""]) + body + expand(draw, "P", 1) + expand(draw, "W", 0)
    if draw.random() < 0.1:  # a slip of the pen
        at = draw.randrange(len(template))
        template = template[:at] + draw.choice(["", *"(),'-%}\\"]) + template[at + 1 :]
    return template, draw.choice(CONVERSATIONS)


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_drawn_templates(qtool, saved):
    folder, tokenizer = saved
    cases = [draw_case(seed) for seed in range(DRAWS)]
    rendered = [(case, text) for case, text in zip(cases, our_texts(qtool, folder, cases), strict=True)]
    rendered = [(case, text) for case, text in rendered if text is not None]
    for case, text in rendered:
        assert text == their_text(tokenizer, *case), case
    assert len(rendered) > DRAWS / 3


def test_every_letter_and_many_floats(qtool, saved):
    """The letters are those of Unicode 3.2, which the libraries of both sides know."""
    folder, tokenizer = saved
    known = [chr(point) for point in range(1, 0x2500) if unicodedata.ucd_3_2_0.category(chr(point)) != "Cn"]
    text = "".join(f"{letter} aΣ{letter} {letter}Σ " for letter in [*known, "ﬁ", "😀", "\U000e0001"])
    draw = random.Random(0)
    floats = [2.0**power for power in range(-1074, 1024, 3)] + [10.0**power for power in range(-9, 25)]
    floats += [round(draw.uniform(-999, 999), draw.randrange(18)) for _ in range(500)]
    conversation = {"messages": [{"role": "user", "content": text}], "floats": floats}
    filters = ["upper", "lower", "title", "tojson(true)", "indent(1)", "e"]
    templates = ["{{ messages[0].content | " + each + " }}" for each in filters]
    cases = [(template, conversation) for template in [*templates, "{{ messages }}", "{{ floats }}"]]
    for case, ours in zip(cases, our_texts(qtool, folder, cases), strict=True):
        assert ours.split(" ") == their_text(tokenizer, *case).split(" "), case[0]


def as_parts(text):
    return [{"type": "text", "text": text}]


def test_saved_forms_of_a_conversation_with_tools(qtool, saved):
    folder, tokenizer = saved
    function, arguments = TOOL["function"], CALL["function"]["arguments"]
    system, answer = {"role": "system", "content": "Be brief."}, {"role": "tool", "content": "3"}
    as_text = {"name": "add", "arguments": json.dumps(arguments)}
    turns = [
        ("human", USER["content"]),
        ("function_call", json.dumps(CALL["function"])),
        ("observation", "3"),
    ]
    calling = {"role": "assistant", "content": None}
    records = {
        "OpenAI": {
            "messages": [system, USER, {**calling, "tool_calls": [{**CALL, "function": as_text}]}, answer],
            "tools": [TOOL],
            "documents": None,
        },
        "older OpenAI": {
            "messages": [system, USER, {**calling, "function_call": as_text}, {**answer, "role": "function"}],
            "functions": [function],
        },
        "LLaMA-Factory": {
            "conversations": [{"from": name, "value": text} for name, text in turns],
            "system": "Be brief.",
            "tools": json.dumps([function]),
        },
        "Anthropic": {
            "system": as_parts("Be brief."),
            "messages": [
                {"role": "user", "content": as_parts(USER["content"])},
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": "a", "name": "add", "input": arguments}],
                },
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": "a", "content": as_parts("3")}],
                },
            ],
            "tools": [{"name": "add", "input_schema": function["parameters"]}],
        },
    }
    records["a table's"] = {key: value and json.dumps(value) for key, value in records["OpenAI"].items()}
    messages = [system, USER, {**calling, "content": "", "tool_calls": [CALL]}, answer]
    # These fail on parts and without content, print parts as a list, and leave them out.
    for content in ["'>' + m.content", "m.content | trim", "m.content if m.content is string"]:
        template = (
            "{{ tools | tojson }}{% for m in messages %}{{ m.role }}{{ " + content + " }}"
            "{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}{% endfor %}"
        )
        expected = their_text(tokenizer, template, {"messages": messages, "tools": [TOOL]})
        ours = our_answers(qtool, folder, [(template, {"record": each}) for each in records.values()])
        assert dict(zip(records, ours, strict=True)) == dict.fromkeys(records, (expected, ""))


def test_parts_and_arguments_take_the_templates_form(qtool, saved):
    call = {"function": {"name": "add", "arguments": '{"a":1}'}}
    record = {"messages": [{"role": "user", "content": as_parts("a") + as_parts("b"), "tool_calls": [call]}]}
    templates = {
        "{% for part in messages[0].content %}<{{ part.text }}>{% endfor %}": "<a><b>",
        "{{ messages[0].content }}": "a\nb",
        "{{ messages[0].tool_calls[0].function.arguments.a }}": "1",
        "{{ '>' + messages[0].tool_calls[0].function.arguments }}": '>{"a":1}',
    }
    cases = [(template, {"record": record}) for template in templates]
    assert our_texts(qtool, saved[0], cases) == list(templates.values())


def test_a_role_that_the_template_passes_over_is_refused(qtool, saved):
    record = {"record": [USER, {"role": "asistant", "content": "Hi"}]}
    loop = "{% for m in messages if m.role != ROLE %}{{ m.content }}{% endfor %}"
    kept, lost = our_answers(
        qtool, saved[0], [(loop.replace("ROLE", role), record) for role in ("1", "'asistant'")]
    )
    assert kept == (USER["content"] + "Hi", "")
    assert "leaves out messages with the role 'asistant'" in lost[1]


def test_python_chats_as_transformers_does(package, saved):
    folder, tokenizer = saved
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder)
    chats = [CONVERSATIONS[1]["messages"][:2], CONVERSATIONS[1]["messages"]]
    expected = []
    for chat in chats:
        ids = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt", bos_token="^"
        )
        reply = theirs.generate(**ids, max_new_tokens=12)[0, ids["input_ids"].shape[1] :]
        expected.append(tokenizer.decode(reply, skip_special_tokens=True))
    ours = package.Model(folder, threads=1)
    settings = {"max_new_tokens": 12, "chat_template_kwargs": {"bos_token": "^"}}
    assert [each["text"] for each in ours.generate(chats, **settings)] == expected
    assert ours.generate([USER["content"]], system="Be brief.", **settings)[0]["text"] == expected[0]
    with pytest.raises(package.UsageError, match="a list of conversations"):
        ours.generate(chats[0])


def test_conversations_are_scored_one_by_one(run, peer, saved, tmp_path):
    torch, (folder, tokenizer) = peer("torch"), saved
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    chats = [conversation["messages"] for conversation in CONVERSATIONS[:3]]
    ids = [tokenizer.apply_chat_template(chat, return_tensors="pt")["input_ids"] for chat in chats]
    with torch.no_grad():
        total = sum(model(each, labels=each).loss * (each.numel() - 1) for each in ids)
    expected = float(torch.exp(total / sum(each.numel() - 1 for each in ids)))
    names = {"user": "human", "assistant": "gpt", "system": "system"}
    shared = [[{"from": names[each["role"]], "value": each["content"]} for each in chat] for chat in chats]
    forms = {
        "sharegpt.json": json.dumps([{"conversations": chat} for chat in shared], indent=2),
        "a.jsonl": "\n".join(json.dumps({"id": 1, "messages": chat}) for chat in chats),
        "wrapped.json": json.dumps(
            {"data": [{"messages": chat, "id": 2**64, "rank": math.nan} for chat in chats]}
        ),
        "table.csv": "id,messages\n"
        + "".join('1,"' + json.dumps(chat).replace('"', '""') + '"\n' for chat in chats),
        "lists.txt": "\n\n".join(map(json.dumps, chats)),
        "pairs.json": json.dumps([{"prompt": chat[:1], "completion": chat[1:]} for chat in chats], indent=1),
    }
    for name, text in forms.items():
        (tmp_path / name).write_text(text)
        result = json.loads(run("eval", folder, tmp_path / name, "--json", "--threads=1").stdout)
        assert result["perplexity"] == pytest.approx(expected, rel=1e-4), name


def test_conversations_train_and_calibrate(run, saved, tmp_path):
    """Keys beside the messages would change the result if the JSON were read as text."""
    results = []
    for name, more in [("plain", {}), ("more", {"source": "somewhere else", "text": "not this"})]:
        (tmp_path / name).mkdir()
        lines = "".join(
            json.dumps(more | {"messages": each["messages"]}) + "\n" for each in CONVERSATIONS[:3]
        )
        (tmp_path / name / "train.jsonl").write_text(lines)
        flags = ["--finetune-from-model", saved[0], "--max-update=1", "--disable-validation", "--threads=1"]
        run("train", name, *flags, "--save-dir", name, cwd=tmp_path)
        flags = ["--preset=int4", "--data", f"{name}/train.jsonl", "--allow-collapse", "--threads=1"]
        run("quantize", f"{name}/checkpoint_last.bin", *flags, "-o", f"{name}.bin", cwd=tmp_path)
        results.append(tmp_path / f"{name}.bin")
    run("diff", *results)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"conversations": [{"from": "Ann", "value": "Hi"}]}, "line 1: message 1: is from 'Ann'"),
        ({"chosen": [USER], "rejected": [USER]}, "name its key with --text"),
        (USER, "a whole conversation"),
        ({"messages": [USER, USER]}, "Take turns"),
        ({"messages": [USER, {"role": "assistant", "text": "Hi"}]}, "message 2: has no content"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "a part of the type 'image'"),
        ({"id": 1, "messages": [{"content": "Hi"}, USER]}, "message 1: has no role"),
        ({"messages": [USER], "tools": "add"}, '"tools" is not a JSON list'),
    ],
)
def test_other_chat_data_is_refused(run, saved, tmp_path, record, message):
    (tmp_path / "a.jsonl").write_text(json.dumps(record))
    assert message in run("eval", saved[0], tmp_path / "a.jsonl", status=1).stderr


def test_a_model_of_words_refuses_conversations(run, tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": [USER]}))
    result = run("train", "a.jsonl", "--arch=transformer_lm", "--max-update=1", status=1, cwd=tmp_path)
    assert "holds conversations" in result.stderr
