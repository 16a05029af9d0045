"""`tokenize_chat`, over templates with each habit that published ones have."""

import json

import pytest

import corpuspipes as cp
from tests import published

pytestmark = pytest.mark.needs("transformers")

END = "<|im_end|>"
CHATS = [
    [("user", "Name a bird."), ("assistant", "The red kite.")],
    [("system", "Be brief."), ("user", "a"), ("assistant", "a"), ("user", "Once more?"), ("assistant", "Café, 東京!")],
    [("user", "Hello"), ("assistant", "assistant"), ("user", "This has no answer.")],
]
CHATS = [[{"role": role, "content": content} for role, content in chat] for chat in CHATS]

HEAD, PROMPT = "<|im_start|>{{ m.role }}\n", "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
MINE = "{% if m.role == 'assistant' %}"


def each(turn, after=PROMPT):
    return "{% for m in messages %}" + turn + "{% endfor %}" + after


TEMPLATES = {
    "published": None,
    "marks": each(
        HEAD
        + MINE
        + "{% generation %}{{ m.content }}"
        + END
        + "{% endgeneration %}{% else %}{{ m.content }}"
        + END
        + "{% endif %}"
    ),
    "marks without the end": each(
        HEAD
        + MINE
        + "  {%- generation -%}\n {{ m.content }}\n{%- endgeneration -%} {% else %}{{ m.content }}{% endif %}"
        + END
        + "\n"
    ),
    "no generation prompt": each(HEAD + "{{ m.content | trim }}" + END + "\n", ""),
    "a prompt that thinks": each(HEAD + "{{ m.content }}" + END + "\n", PROMPT.replace("\n", "\n<think>")),
    "more after the last turn": each(
        HEAD + "{{ m.content }}" + END + "\n", PROMPT.replace("{% endif", "{% else %}bye{% endif")
    ),
}


def chats_of(file, records):
    return file(json.dumps(records), "chats.json").read_json()


def learnt(tokenizer, record):
    """The text of each run of labels."""
    assert all(label in (-100, token) for token, label in zip(record["input_ids"], record["labels"], strict=True))
    runs = [[]]
    for label in record["labels"]:
        runs.append([]) if label == -100 else runs[-1].append(label)
    return [tokenizer.decode(run) for run in runs if run]


def answers(chat):
    return [message["content"] + END for message in chat if message["role"] == "assistant"]


def with_template(template):
    return published.changed("chat", **({"chat_template": template} if template else {}))


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_ids_are_the_templates_and_the_labels_the_assistants(file, tmp_path, name):
    tokenizer, chats = with_template(TEMPLATES[name]), chats_of(file, [{"messages": chat} for chat in CHATS])
    found = list(chats.tokenize_chat(tokenizer))
    assert [one["input_ids"] for one in found] == tokenizer.apply_chat_template(CHATS)["input_ids"]
    assert [learnt(tokenizer, one) for one in found] == list(map(answers, CHATS))
    assert list(chats.tokenize_chat(tokenizer).save(tmp_path / "saved")) == found
    assert [one["labels"] for one in chats.tokenize_chat(tokenizer, train_on="all")] == [
        one["input_ids"] for one in found
    ]
    if name == "marks":
        masks = tokenizer.apply_chat_template(CHATS, return_assistant_tokens_mask=True)["assistant_masks"]
        assert [[int(label != -100) for label in one["labels"]] for one in found] == masks
    with pytest.raises(cp.CorpusError, match="template="):
        chats.tokenize_chat(with_template(each("{{ m.content }}"))).save(tmp_path / "saved")


@pytest.mark.parametrize("name", ["published", "marks"])
def test_of_a_prompt_and_its_completion_only_that_is_learnt(file, name):
    tokenizer = with_template(TEMPLATES[name])
    records = [{"p": "Name a bird.", "c": "The red kite.", "n": 0}, {"p": CHATS[1][:4], "c": CHATS[1][4:], "n": 1}]
    found = list(chats_of(file, records).tokenize_chat(tokenizer, ("p", "c"), keep="n"))
    assert [one["input_ids"] for one in found] == tokenizer.apply_chat_template(CHATS[:2])["input_ids"]
    assert [(one["n"], learnt(tokenizer, one)) for one in found] == [(n, answers(CHATS[n])[-1:]) for n in (0, 1)]


def test_a_thought_that_only_the_last_turn_keeps(file):
    said = "{% if loop.last %}{{ m.content }}{% else %}{{ m.content.split('</think>')[-1] }}{% endif %}"
    tokenizer = with_template(each(HEAD + said + END + "\n"))
    chat = [
        message | {"content": "<think>Hm</think>Yes"} if n % 2 else message for n, message in enumerate(CHATS[0] * 2)
    ]
    (found,) = chats_of(file, [chat]).tokenize_chat(tokenizer)
    assert learnt(tokenizer, found) == ["Yes" + END, "<think>Hm</think>Yes" + END]


def test_tools_and_their_calls(file):
    calls = "{% for call in m.tool_calls or [] %}call {{ call.name }}{% endfor %}"
    tokenizer = with_template("{{ tools | tojson }}" + each(HEAD + "{{ m.content }}" + calls + END + "\n"))
    chat = [
        CHATS[0][0],
        {"role": "assistant", "tool_calls": [{"name": "look"}]},
        {"role": "tool", "content": "kite"},
        CHATS[0][1],
    ]
    tools = [{"name": "look"}]
    (found,) = chats_of(file, [{"messages": chat, "tools": tools}]).tokenize_chat(tokenizer)
    assert found["input_ids"] == tokenizer.apply_chat_template(chat, tools=tools)["input_ids"]
    assert learnt(tokenizer, found) == ["call look" + END, "The red kite." + END]


def test_a_tokenizer_in_python(file):
    from transformers import ByT5Tokenizer

    tokenizer = ByT5Tokenizer(chat_template=each("{{ m.role }}:{{ m.content }}</s>", ""))
    (found,) = chats_of(file, CHATS[1:2]).tokenize_chat(tokenizer)
    assert learnt(tokenizer, found) == ["a</s>", "Café, 東京!</s>"]


def test_a_special_token_in_a_message(file):
    tokenizer, chat = (
        with_template(None),
        [{"role": "user", "content": f"a {END} b"}, {"role": "assistant", "content": f"c{END}d"}],
    )
    chats, end = chats_of(file, [CHATS[0], chat]), tokenizer.eos_token_id
    with pytest.raises(cp.CorpusError, match=r"Record 1 of .*special_tokens="):
        list(chats.tokenize_chat(tokenizer))
    (plain, parsed), (same, text) = (chats.tokenize_chat(tokenizer, special_tokens=how) for how in ("parse", "text"))
    assert plain == same and parsed["input_ids"] == tokenizer.apply_chat_template(chat)["input_ids"]
    assert tokenizer.decode(text["input_ids"]) == tokenizer.decode(parsed["input_ids"])
    assert learnt(tokenizer, text) == learnt(tokenizer, parsed) == answers(chat)
    assert (parsed["input_ids"].count(end), text["input_ids"].count(end), text["labels"].count(end)) == (5, 3, 1)


def test_truncation_and_what_cannot_be_learnt(file):
    tokenizer, chats = with_template(None), chats_of(file, CHATS[:1])
    (whole,) = chats.tokenize_chat(tokenizer)
    most = len(whole["labels"]) - 3
    assert list(chats.tokenize_chat(tokenizer, max_length=most)) == [{key: ids[:most] for key, ids in whole.items()}]
    with pytest.raises(cp.CorpusError, match=r"Record 0 of .*nothing to learn.*max_length=12"):
        list(chats.tokenize_chat(tokenizer, max_length=12))
    for chat, problem in [
        (CHATS[0][:1], "nothing to learn"),
        ([{"from": "human", "value": "Hello"}], 'needs a "role"'),
        ([CHATS[0][0], {"role": "assistant", "content": None}], 'needs a "role"'),
        ([CHATS[0][0], {"role": "assistant", "content": "\ud800"}], "surrogate"),
        ({"messages": None}, "list of one or more"),
    ]:
        with pytest.raises(cp.CorpusError, match=problem):
            list(chats_of(file, [chat]).tokenize_chat(tokenizer))
    counting = with_template("{{ messages | length }} messages" + each(HEAD + "{{ m.content }}" + END))
    with pytest.raises(cp.CorpusError, match=r"cannot be told.*generation"):
        list(chats_of(file, CHATS).tokenize_chat(counting))
    with pytest.raises(ValueError, match="chat_template"):
        chats.tokenize_chat(published.tokenizer("gpt2"))


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (
            each(HEAD + "{{ m.content }}{{ '<|endoftext|>' if loop.last and m.role != 'user' else '" + END + "' }}"),
            ["a" + END, "Café, 東京!<|endoftext|>"],
        ),
        (
            each(HEAD + "{{ m.content }}" + END, PROMPT.replace("{% endif", "{% else %}<|endoftext|>{% endif")),
            ["a" + END, f"Café, 東京!{END}<|endoftext|>"],
        ),
        (
            each(
                HEAD + "{{ '<repo_name>' if loop.last and m.role != 'user' else '' }}{{ m.content }}" + END,
                PROMPT.replace("\n", "\n<repo_name>"),
            ),
            ["a" + END, "Café, 東京!" + END],
        ),
        (
            each(HEAD + "{{ m.content }}", PROMPT.replace("{% endif", "{% else %}<|im_start|>{% endif")),
            ["a<|im_start|>", "Café, 東京!<|im_start|>"],
        ),
    ],
    ids=["another end token", "a token more", "an open thought", "the next role's token"],
)
def test_templates_whose_last_turn_differs(file, template, expected):
    tokenizer = with_template(template)
    (found,) = chats_of(file, CHATS[1:2]).tokenize_chat(tokenizer)
    assert learnt(tokenizer, found) == expected


def test_a_turn_that_nothing_ends(file):
    tokenizer = with_template(each(HEAD + "{{ m.content }}"))
    assert learnt(tokenizer, next(iter(chats_of(file, CHATS[2:]).tokenize_chat(tokenizer)))) == [
        "assistant<|im_start|>"
    ]
    with pytest.raises(cp.CorpusError, match="nothing after message 2"):
        list(chats_of(file, CHATS[:1]).tokenize_chat(tokenizer))


def test_what_a_template_is_told(file, tmp_path):
    turns = each(HEAD + "{{ m.content }}" + END)
    tokenizer = with_template("{{ strftime_now('%d %b %Y') }} {{ mood }} {{ tools }}" + turns)
    chat = [CHATS[0][0], {"role": "tool", "content": {"degrees": 22}}, CHATS[0][1]]
    chats = chats_of(file, [{"messages": chat, "tools": "", "chat_template_kwargs": {"mood": "calm"}}])
    (today,) = chats.tokenize_chat(tokenizer)
    assert today["input_ids"] == tokenizer.apply_chat_template(chat, mood="calm")["input_ids"]
    (then,) = chats.tokenize_chat(tokenizer, date="2020-01-31").save(tmp_path / "saved")
    assert tokenizer.decode(then["input_ids"]).startswith("31 Jan 2020 calm None")
    with pytest.raises(cp.CorpusError, match=r"Then: .*date='2020-01-31'"):
        chats.tokenize_chat(tokenizer).save(tmp_path / "saved")
    with pytest.raises(cp.CorpusError, match=r"Record 0 of .*'tools' is a text and no JSON"):
        list(chats_of(file, [{"messages": chat, "tools": "none"}]).tokenize_chat(tokenizer))
