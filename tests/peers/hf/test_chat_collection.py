"""The chat templates that llama.cpp collects from real models, against transformers."""

import json
from typing import Any

import pytest
from conftest import ENVIRONMENTS
from test_chat import our_answers, saved, their_text  # noqa: F401

COLLECTION = ENVIRONMENTS / "llama.cpp-source" / "llama.cpp" / "models" / "templates"

pytestmark = pytest.mark.skipif(not COLLECTION.is_dir(), reason="run scripts/peers llama.cpp-source")


def said(role: str, content: Any, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


def tool(name: str, required: list[str], **properties: Any) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": required}
    function = {"name": name, "description": f'It\'s <{name}> & "more".\nÉtat', "parameters": parameters}
    return {"type": "function", "function": function}


def call(number: int, name: str, arguments: Any) -> dict[str, Any]:
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def result(number: int, name: str, content: Any) -> dict[str, Any]:
    return said("tool", content, tool_call_id=f"call0000{number}", name=name)


def parts(*texts: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text} for text in texts]


SYSTEM = said("system", "Be brief.\n")
USER = said("user", ' Wie heißt\'s in İzmir, \\n "ΟΔΟΣ" 😀?\n')
REPLY = said("assistant", "It is <b>warm</b>. ")
AGAIN = said("user", "And in 2 days?")
WEATHER = tool(
    "weather",
    ["city"],
    city={"type": "string", "description": "Where, as in 'Köln'"},
    unit={"type": "string", "description": "Scale", "enum": ["°C", "°F"], "default": "°C"},
    days={"type": "integer", "description": "How far", "minimum": 0, "default": 1},
)
PLOT = tool(
    "plot",
    [],
    Points={"type": "array", "description": "Values", "items": {"type": "number", "maximum": 1e16}},
    alpha={"type": "number", "description": "Opacity", "default": 0.5, "nullable": True},
    grid={"type": "boolean", "description": "Lines", "default": False},
    style={"type": "object", "description": "Look", "properties": {"b": {"type": "string"}}},
)
ODD = tool(
    "odd",
    ["either"],
    either={"type": ["string", "null"], "description": "One"},
    choice={"oneOf": [{"type": "string"}, {"type": "integer", "description": "Count"}]},
    rows={"type": "array", "items": {"type": "object", "properties": {"n": {"type": "integer"}}}},
    some={"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
)
TOOLS = [WEATHER, PLOT]
WHERE = {"city": 'Köln\'s "Dom"', "days": 2}
DRAWING = {"Points": [1.0, 2.5e-7, 1e16], "alpha": 0.1, "grid": True, "style": {"b": None, "a": ["it's\n"]}}
ONE_CALL = [
    said("assistant", "", tool_calls=[call(1, "weather", WHERE)]),
    result(1, "weather", '{"t": 21.5}'),
]
TWO_CALLS = [
    said("assistant", "Let me see.", tool_calls=[call(1, "weather", WHERE), call(2, "plot", DRAWING)]),
    result(1, "weather", "21.5"),
    result(2, "plot", "done"),
]
ASK = {"add_generation_prompt": True}
CONVERSATIONS: list[dict[str, Any]] = [
    {"messages": [USER], **ASK},
    {"messages": [SYSTEM, USER], **ASK},
    {"messages": [USER, REPLY, AGAIN, REPLY]},
    {"messages": [SYSTEM, USER, REPLY, AGAIN], **ASK},
    {"messages": [USER, said("assistant", "<think>\nHm.\n</think>\n\nYes."), AGAIN], **ASK},
    {"messages": [USER, {**REPLY, "reasoning_content": "Hm."}, AGAIN, {**REPLY, "thinking": "So."}]},
    {"messages": [USER], "enable_thinking": False, "thinking": False, **ASK},
    {"messages": [SYSTEM, USER], "enable_thinking": True, "reasoning_effort": "high", **ASK},
    {
        "messages": [USER, *ONE_CALL],
        "functions": json.dumps(TOOLS),
        "datetime": "noon",
        "bos_token": "^",
        **ASK,
    },
    {"messages": [USER], "documents": [{"title": "Köln", "text": "A city.", "doc_id": 1}], **ASK},
    {
        "messages": [
            said("system", parts("Be brief.")),
            said("user", parts("A", "b")),
            said("assistant", parts("C")),
        ]
    },
    {"messages": [said("user", [{"type": "image"}, *parts("What is it?")])], **ASK},
    {
        "messages": [said("user", [{**parts("Hi")[0], "source_lang_code": "en", "target_lang_code": "de"}])],
        **ASK,
    },
    {"messages": [USER], "tools": TOOLS, **ASK},
    {"messages": [SYSTEM, USER], "tools": [ODD], **ASK},
    {"messages": [USER], "tools": [WEATHER["function"]], **ASK},
    {"messages": [USER, REPLY], "tools": []},
    {"messages": [SYSTEM, USER, *ONE_CALL], "tools": TOOLS, **ASK},
    {"messages": [USER, *ONE_CALL, REPLY, AGAIN], "tools": [WEATHER], **ASK},
    {"messages": [USER, *TWO_CALLS, REPLY], "tools": TOOLS},
    {"messages": [USER, said("assistant", None, tool_calls=[call(1, "plot", DRAWING)])], "tools": TOOLS},
    {
        "messages": [USER, said("assistant", "", tool_calls=[call(1, "weather", json.dumps(WHERE))])],
        "tools": TOOLS,
    },
    {"messages": [USER, ONE_CALL[0], result(1, "weather", {"t": 21.5, "wet": False})], "tools": TOOLS, **ASK},
]


def test_llama_cpps_collection(qtool, saved):  # noqa: F811
    """A template is exact if transformers renders some conversations with it, and qtool all of those."""
    folder, tokenizer = saved
    templates = {path.stem: path.read_text(encoding="utf-8") for path in sorted(COLLECTION.glob("*.jinja"))}
    assert len(templates) > 50
    inexact = {}
    for name, template in templates.items():
        ours = our_answers(qtool, folder, [(template, each) for each in CONVERSATIONS])
        theirs = [their_text(tokenizer, template, each) for each in CONVERSATIONS]
        for (text, refusal), expected, conversation in zip(ours, theirs, CONVERSATIONS, strict=True):
            if not refusal:
                assert text == expected, (name, conversation)
            else:
                assert "the chat template: line " in refusal, name
                if expected is not None or set(theirs) == {None}:
                    inexact[name] = refusal
    print(f"{len(templates) - len(inexact)} of {len(templates)} are exact; the others:", inexact)
    assert len(inexact) <= 0.05 * len(templates), inexact
