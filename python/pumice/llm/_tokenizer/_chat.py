"""From a chat template to pumice_chat.json, of which only what matches the template is kept."""

import itertools
import json
import random
import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from pumice import _core
from pumice._core import InputError, UnsupportedError
from pumice.llm._tokenizer._check import AWKWARD
from pumice.llm._tokenizer._layout import (
    BLANK,
    USUAL_PLACES,
    Content,
    Json,
    Layout,
    Place,
    halves,
    learn_content,
    learn_layout,
    with_content,
)
from pumice.llm._tokenizer._template import Template, Turns, is_markup

# Its ids are a text's bytes, so that they show what the library has rendered.
_BYTES = json.dumps(
    {"format_version": 1, "algorithm": "bpe", "byte_ids": list(range(256))}
    | {key: [] for key in ("pieces", "merges", "added_tokens", "prefix_ids", "suffix_ids")}
    | {key: [] for key in ("normalizer", "pre_tokenizer", "decoder")}
)
_ORDINARY = (
    *(text for text in AWKWARD if text.strip()),
    '\n \t"Quoted" <b>&amp;</b> {{ x }} {% y %} \\n %d\r\n\n\x1f\u3000',
)
_LONG = "A long text. " * 1000


class _Case(NamedTuple):
    """A content to try, and the kind that it stands for."""

    content: str
    pattern: str = ""
    what: str = ""
    # Whether a format that is wrong for this kind is still of use, if it refuses such content.
    rare: bool = False


def _marker_cases(marker: str, markers: list[str]) -> Iterator[_Case]:
    found, rare, name = re.escape(marker), is_markup(marker), f"'{marker}'"
    start, end = rf"\A{BLANK}*{found}", rf"{found}{BLANK}*\z"
    yield _Case(f"One \n{marker}\n\n two", found, name, rare)
    yield _Case(f"{marker} one", start, f"{name} at the start", rare)
    yield _Case(f"One {marker}", end, f"{name} at the end", rare)
    yield _Case(marker, rf"{start}{BLANK}*\z", f"{name} alone", rare)
    if rare:
        yield _Case(f"One{marker}two{marker}three", f"(?s){found}.*{found}", f"{name} twice", rare)
    if rare and (closing := marker.replace("<", "</", 1)) in markers and closing != marker:
        pair, names = f"{found}.*{re.escape(closing)}", f"{name} with '{closing}'"
        yield _Case(f"{marker}\none\n{closing}\n\ntwo", f"(?s){pair}", names, rare)
        yield _Case(f"{marker}one{closing}", rf"(?s)\A{BLANK}*{pair}{BLANK}*\z", names, rare)


def _blank_cases() -> list[_Case]:
    return [
        _Case("", r"\A\z", "empty content", True),
        _Case(" \n", rf"\A{BLANK}+\z", "blank content", True),
    ]


class _Format:
    def __init__(self, template: Template) -> None:
        self.template, self.layouts = template, list[Layout]()
        self._renderer: _core.Tokenizer | None = None

    def to_json(self) -> Json:
        layouts = [layout.to_json() for layout in self.layouts]
        return {"format_version": 1, "layouts": layouts, "end_of_turn_ids": []}

    def changed(self) -> None:
        self._renderer = None

    def render(self, turns: Turns) -> str | None:
        self._renderer = self._renderer or _core.Tokenizer(_BYTES, json.dumps(self.to_json()))
        try:
            return bytes(self._renderer.encode_chat(turns)).decode()
        except InputError:
            return None

    def is_wrong(self, turns: Turns) -> bool:
        """A refusal is never wrong. The clock may tick between two renderings, but not twice."""
        for _ in range(2):
            if (ours := self.render(turns)) is None or ours == self.template.render(turns):
                return False
        return True

    def give_up(self, turns: Turns) -> NoReturn:
        shown = [(role, content[:60]) for role, content in turns[:6]]
        raise UnsupportedError(
            f"it depends on more than the roles of neighbouring turns, as in {shown!a}"
        )

    def drop(self, layout: Layout, places: list[Place], turns: Turns) -> None:
        """Takes out the unusual ones of the places in a conversation that came out wrong."""
        unusual = set(places) - set(USUAL_PLACES)
        if not unusual:
            self.give_up(turns)
        for place in unusual:
            del layout.slots[place]
        self.changed()

    def first_wrong(self, content: Content, base: Turns, cases: list[_Case]) -> Turns | None:
        """Refuses the rare kinds of content that come out wrong, and stops at any other."""
        for case in cases:
            turns = with_content(base, content.index, case.content)
            if not self.is_wrong(turns):
                continue
            if not case.rare and not (case.pattern and self.template.render(turns) is None):
                return turns
            content.refusals.append({"pattern": case.pattern, "what": case.what})
            self.changed()
        return None


def _with_cuts(layout: Layout, turns: Turns) -> Turns:
    """With a part to drop in each turn that drops one, since other turns may decide on that."""
    for index, place in enumerate(layout.places(turns), len(layout.opening)):
        for marker in layout.slots[place].content.cuts if place in layout.slots else ():
            turns = with_content(turns, index, f"Let me see.{marker}{turns[index][1]}")
    return turns


def _check_slots(chat: _Format, layout: Layout, cases: list[_Case]) -> None:
    for place, slot in list(layout.slots.items()):
        base = _with_cuts(layout, slot.content.example)
        if chat.render(base) is None:
            base = slot.content.example
        if chat.render(base) is None or chat.is_wrong(base):
            chat.drop(layout, [place], base)
        elif wrong := chat.first_wrong(slot.content, base, cases):
            chat.drop(layout, [place], wrong)


def _effective_markers(chat: _Format) -> list[str]:
    """Leaves out the words that are only compared with roles and the like, to save time."""
    template = chat.template
    examples = [slot.content.example for each in chat.layouts for slot in each.slots.values()]

    def matters(content: str) -> bool:
        return any(chat.is_wrong(tuple((role, content) for role, _ in turns)) for turns in examples)

    return [
        marker
        for marker in template.markers()
        if is_markup(marker) or any(matters(case.content) for case in _marker_cases(marker, []))
    ]


def _learn_layouts(chat: _Format, places: list[Place], markers: list[str]) -> None:
    plain = learn_layout(chat.template, None, places, markers)
    with_system = learn_layout(chat.template, "".join(halves(0)), places, markers)
    chat.layouts = [layout for layout in (plain, with_system) if USUAL_PLACES[0] in layout.slots]
    if with_system in chat.layouts:
        example = with_system.slots[USUAL_PLACES[0]].content.example
        with_system.system_pattern, with_system.system = "", Content(example, 0)
        learn_content(chat.template, with_system.system, 0, markers)
    if not chat.layouts:
        raise UnsupportedError(f"it fails on a single user's turn: {chat.template.complaint}")
    chat.changed()


def _add_system_layouts(chat: _Format, system: Content, markers: list[str]) -> None:
    """For system turns that change the format: empty ones, and switches such as /no_think."""
    cases = _blank_cases()
    for marker in itertools.filterfalse(is_markup, markers):
        found = re.escape(marker)
        cases += [_Case(marker.join(halves(0)), found)]
        cases += [_Case(marker, rf"\A{BLANK}*{found}{BLANK}*\z")]
    for case in cases:
        if chat.is_wrong(with_content(system.example, 0, case.content)):
            layout = learn_layout(chat.template, case.content, USUAL_PLACES, markers)
            layout.system_pattern, layout.system = case.pattern, system
            chat.layouts.insert(0, layout)
            chat.changed()


def _random_turns(layout: Layout, length: int, draw: random.Random) -> Turns:
    turns, previous, usual = list(layout.opening), "", draw.random() < 0.5
    if layout.system_pattern == "":
        turns = [("system", draw.choice(_ORDINARY))]
    for index in range(length):
        places = [each for each in layout.slots if each[::2] == (previous, index == length - 1)]
        places = [each for each in places if each in USUAL_PLACES or not usual]
        if not places:
            break
        previous = draw.choice(places)[1]
        turns.append((previous, draw.choice(_ORDINARY)))
    return _with_cuts(layout, tuple(turns)) if draw.random() < 0.5 else tuple(turns)


def _check_conversations(chat: _Format, layout: Layout) -> None:
    draw = random.Random(0)
    for length in [*sorted([1, 2, 3, 3, 4, 5, 5, 7, 9] * 12), *[25] * 6, *[101] * 4]:
        turns = _random_turns(layout, length, draw)
        if turns and chat.is_wrong(turns):
            chat.drop(layout, layout.places(turns), turns)


def _end_of_turn_ids(template: Template) -> list[int]:
    """The added token that follows a last answer, or else the one that starts the next turn."""
    answer = "".join(halves(2))
    turns = (("user", "Hello"), ("assistant", answer), ("user", "Hello"))
    for count in (2, 3):
        after = (template.render(turns[:count], prompt=False) or "").partition(answer)[2].strip()
        ids = template.tokenizer.get_added_vocab()
        if tokens := [token for token in ids if token.strip() and after.startswith(token)]:
            return [ids[max(tokens, key=len)]]
    return []


def describe(template: Template) -> Json:
    chat = _Format(template)
    _learn_layouts(chat, USUAL_PLACES, [])
    markers = _effective_markers(chat)
    roles = ["user", "assistant", "system", "tool"] + ["developer"] * (
        "developer" in template.markers()
    )
    others = itertools.product(["", *roles], roles, [True, False])
    _learn_layouts(chat, list(dict.fromkeys([*USUAL_PLACES, *others])), markers)

    cases = [*_blank_cases(), _Case(_ORDINARY[-1]), _Case(_LONG)]
    cases += [case for marker in markers for case in _marker_cases(marker, markers)]
    if system := chat.layouts[-1].system:
        _add_system_layouts(chat, system, markers)
        if wrong := chat.first_wrong(system, system.example, cases):
            chat.give_up(wrong)
    for layout in chat.layouts:
        _check_slots(chat, layout, cases)
        _check_conversations(chat, layout)
    return chat.to_json() | {"end_of_turn_ids": _end_of_turn_ids(template)}
