"""Chat formats against their templates, which are written in the manner of well-known ones."""

import json
import random

import pytest
import transformers

import pumice
from pretrained import skip_unless_downloaded
from pumice.llm._tokenizer import CHAT_ENTRY, extra_files
from tokenizer_styles import random_texts, reproduced, tokenizer_of

TAKE_SYSTEM = (
    "{% set has_system = messages[0].role == 'system' %}"
    "{% set system = messages[0].content if has_system else '' %}"
    "{% set turns = messages[1:] if has_system else messages %}"
)
ALTERNATE = "{{ raise_exception('Take turns') if (m.role == 'user') != loop.index0 is even }}"
PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"


def chatml(content="m.content", turns="messages", first=""):
    turn = f"<|im_start|>{{{{ m.role }}}}\n{{{{ {content} }}}}<|im_end|>\n"
    return f"{TAKE_SYSTEM}{first}{{% for m in {turns} %}}{turn}{{% endfor %}}{PROMPT}"


TEMPLATES = {
    "default_system": chatml(first="{% if not has_system %}Be kind.\n{% endif %}"),
    "dated_and_trimmed": chatml(
        "m.content | trim",
        "turns",
        "{{ bos_token }}Today: {{ strftime_now('%d %b %Y') }}\n{{ system | trim }}<|end|>",
    ),
    "system_in_first_turn": TAKE_SYSTEM
    + "{% for m in turns %}"
    + ALTERNATE
    + "{% set lead = '<SYS>\n' + system + '\n</SYS>\n\n' if loop.first and has_system else '' %}"
    "{% if m.role == 'user' %}<s>[INST] {{ (lead + m.content).strip() }} [/INST]"
    "{% else %}{{ ' ' + m.content.strip() }} </s>{% endif %}{% endfor %}",
    "system_in_last_turn": TAKE_SYSTEM + "<s>{% for m in turns %}"
    "{% if m.role == 'user' %}[INST]{{ system + '\n\n' if loop.last and has_system }}"
    "{{ m.content }}[/INST]{% else %}{{ m.content }}<|eot|>{% endif %}{% endfor %}",
    "no_system": chatml(first="{{ raise_exception('No system turn') if has_system }}"),
    "system_unless_empty": chatml(
        turns="turns", first="{% if system %}# Instructions\n{{ system }}<|end|>{% endif %}"
    ),
    # Reasoning is dropped from the answers before the last question.
    "thinking": "{% set ns = namespace(question=0) %}{% for m in messages %}"
    "{% if m.role == 'user' and not (m.content.startswith('<result>')"
    " and m.content.endswith('</result>')) %}{% set ns.question = loop.index %}{% endif %}"
    "{% endfor %}"
    + chatml(
        "m.content.split('</think>')[-1].lstrip('\\n') if m.role == 'assistant'"
        " and '</think>' in m.content and loop.index < ns.question else m.content"
    ),
    "trimmed_then_cut": chatml("(m.content | trim).split('</think>')[-1].lstrip('\\n')"),
    "cut_then_trimmed": chatml(
        "m.content.split('</think>')[-1] | trim if '</think>' in m.content else m.content"
    ),
    "switch": chatml(
        turns="turns",
        first="Mode: {{ 'quick' if '/no_think' in system else 'slow' }}\n"
        "{{ system.replace('/no_think', '').rstrip() or 'Help.' }}<|im_end|>",
    ),
    "replacing": chatml("m.content.replace('\\r\\n', '\\n').replace('\\n\\n', '\\n')"),
    "parts": chatml("m.content | map(attribute='text') | join"),
}
STYLE = {"system_in_first_turn": "mistral", "system_in_last_turn": "llama2"}


def with_template(template, style="llama3"):
    return tokenizer_of(style, chat_template=template)


def original_ids(tokenizer, turns, parts=False):
    messages = [
        {"role": role, "content": [{"type": "text", "text": text}] if parts else text}
        for role, text in turns
    ]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids


def conversations(tokenizer, count, system=True):
    draw = random.Random(3)
    special = [str(each) for each in tokenizer.added_tokens_decoder.values() if each.special]
    texts = [t for t in random_texts(tokenizer, 300) if t.strip()]
    texts = [t for t in texts if not any(token in t for token in special)]
    answers = [*texts, *(f"<think>\n{text}\n</think>\n\n {text}" for text in texts)]
    systems = [*texts[:6], "", " ", "/no_think", "Be brief. /no_think"]
    for _ in range(count):
        turns = [("system", draw.choice(systems))] * (system and draw.random() < 0.6)
        for _ in range(draw.randrange(4)):
            turns += [("user", draw.choice(texts)), ("assistant", draw.choice(answers))]
        yield (*turns, ("user", draw.choice(texts)))


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_template(name):
    tokenizer = with_template(TEMPLATES[name], STYLE.get(name, "llama3"))
    ours = reproduced(tokenizer)
    for turns in conversations(tokenizer, 150, system=name != "no_system"):
        assert ours.encode_chat(turns) == original_ids(tokenizer, turns, name == "parts"), turns
    end = {"system_in_first_turn": "</s>", "system_in_last_turn": "<|eot|>"}.get(name, "<|im_end|>")
    assert ours.end_of_turn_ids() == [tokenizer.get_added_vocab()[end]]


@pytest.mark.slow
def test_smollm2():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    skip_unless_downloaded(name, "tokenizer.json")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ours = reproduced(tokenizer)
    unusual = [("assistant", "Hi"), ("user", ""), ("user", "a"), ("system", "b"), ("tool", "c")]
    for turns in [*conversations(tokenizer, 300), tuple(unusual)]:
        assert ours.encode_chat(turns) == original_ids(tokenizer, turns)
    assert ours.end_of_turn_ids() == [tokenizer.eos_token_id]


@pytest.mark.parametrize("style", ["llama3", "llama2", "unigram_with_bytes"])
def test_special_tokens_in_a_turn_stay_text(style):
    template = "{% for m in messages %}<s>{{ m.content }} <|eot|>{% endfor %}"
    tokenizer = with_template(template, style)
    ours, content = reproduced(tokenizer), "a</s> <|eot|><|im_start|> <think>"
    ids = ours.encode_chat((("user", content),))
    added = {index: token for token, index in tokenizer.get_added_vocab().items()}
    assert [added[index] for index in ids if index in added] == ["<s>", "<think>", "<|eot|>"]
    assert content in ours.decode(ids, True)


def test_the_date_is_that_of_the_conversation():
    template = "{{ strftime_now('%Y') }}{% for m in messages %}{{ m.content }}{% endfor %}"
    layout = json.loads(extra_files(with_template(template))[CHAT_ENTRY])["layouts"][0]
    assert layout["slots"][0]["before"] == [{"date": "%Y"}]


def test_conversations_that_the_format_lacks_are_errors():
    ours = reproduced(with_template(TEMPLATES["system_in_first_turn"]))
    for turns, message in [
        ((), "at least one turn"),
        ((("robot", "a"),), "role 'robot' at the start"),
        ((("user", "a"), ("user", "b")), "role 'user' after one of 'user'"),
    ]:
        with pytest.raises(pumice.InputError, match=message):
            ours.encode_chat(turns)


def test_markup_that_changes_other_turns_is_an_error():
    ours = reproduced(with_template(TEMPLATES["thinking"]))
    turns = ("user", "a"), ("assistant", "b</think>c"), ("user", "<result>d</result>")
    with pytest.raises(pumice.InputError, match="does not take '<result>' with '</result>'"):
        ours.encode_chat(turns)


@pytest.mark.parametrize(
    "template",
    [
        chatml("m.content | upper"),
        chatml("m.content | tojson"),
        chatml("loop.index ~ m.content"),
        chatml("m.content[:2000]"),
        chatml("m.content ~ ('!' if 'urgent' in m.content else '')"),
        chatml(turns="messages[-20:]"),
        chatml(first="{{ strftime_now('%Y') | int + 1 }}"),
        "{{ raise_exception('Never') }}",
    ],
    ids=["upper", "json", "numbered", "cut", "keyword", "window", "next_year", "raising"],
)
def test_what_cannot_be_reproduced_is_refused(template):
    with pytest.raises(pumice.UnsupportedError, match="chat template cannot be reproduced"):
        extra_files(with_template(template))
