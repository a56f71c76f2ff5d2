"""Finds what a chat template writes around turns, by rendering contents that are easy to spot."""

import re
from dataclasses import dataclass, field
from typing import Any

from pumice._core import UnsupportedError
from pumice.llm._tokenizer._patterns import SPACE, stripping
from pumice.llm._tokenizer._template import DATE, Template, Turns

Json = dict[str, Any]
# The role before, which is empty at the start; the role; and whether it is the last turn.
Place = tuple[str, str, bool]

# What Python's `strip` takes away.
BLANK = rf"[{SPACE}\x1c-\x1f]"
# Users and the assistant taking turns. A template that allows these must be reproduced for them.
USUAL_PLACES = [
    ("", "user", True),
    ("", "user", False),
    ("user", "assistant", False),
    ("assistant", "user", True),
    ("assistant", "user", False),
]


def halves(index: int) -> tuple[str, str]:
    """Of the plain content of a conversation's turn, the opening system turn being number 0."""
    return f"Aq{index}xZ", f"Bw{index}yV"


def with_content(turns: Turns, index: int, content: str) -> Turns:
    return (*turns[:index], (turns[index][0], content), *turns[index + 1 :])


@dataclass
class Content:
    """What happens to the content of `example[index]`, and to any in its place."""

    example: Turns
    index: int
    edits: list[Json] = field(default_factory=list)
    refusals: list[Json] = field(default_factory=list)
    # Markers that end a part which is dropped, such as the model's reasoning.
    cuts: list[str] = field(default_factory=list)

    def to_json(self) -> Json:
        return {"edits": self.edits, "refusals": self.refusals}


@dataclass
class Slot:
    before: list[Any]
    content: Content


@dataclass
class Layout:
    """The format under one kind of opening system turn, or under none."""

    opening: Turns
    system_pattern: str | None = None
    system: Content | None = None
    slots: dict[Place, Slot] = field(default_factory=dict)
    endings: dict[str, list[Any]] = field(default_factory=dict)

    def to_json(self) -> Json:
        slots = [
            {"previous": previous, "role": role, "last": last, "before": slot.before}
            | slot.content.to_json()
            for (previous, role, last), slot in self.slots.items()
        ]
        system = self.system and {"pattern": self.system_pattern} | self.system.to_json()
        return {"system": system, "slots": slots, "endings": self.endings}

    def places(self, turns: Turns) -> list[Place]:
        roles = [role for role, _ in turns[len(self.opening) :]]
        pairs = enumerate(zip(["", *roles], roles, strict=False))
        return [(previous, role, index == len(roles) - 1) for index, (previous, role) in pairs]


class _Probe:
    """Renders one conversation with other contents in one of its turns."""

    def __init__(self, template: Template, turns: Turns, index: int, number: int) -> None:
        self._template, self._turns, self._index = template, turns, index
        self.head, self.tail = halves(number)

    def render(self, content: str) -> str | None:
        return self._template.render(with_content(self._turns, self._index, content), True)

    def ignored(self, before: str, after: str) -> str:
        """The class of white space that makes no difference between these two, if any."""
        plain = self.render(before + after)
        if self.render(f"{before}\n{after}") != plain and self.render(f"{before} {after}") != plain:
            return ""
        found = [c for c in "\u3000 \n\t\r" if self.render(before + c + after) == plain]
        return BLANK if "\u3000" in found else f"[{''.join(found)}]"


def _cutting(probe: _Probe, marker: str) -> list[Json]:
    """The edits that keep what follows the last marker, stripped as the template strips it."""
    found, before = re.escape(marker), probe.head + marker
    left, right = probe.ignored(before, probe.tail), probe.ignored(before + probe.tail, "")
    patterns = [rf"(?s)\A(?>.*{found}).*?\K(?<!{right}){right}+\z"] if right else []
    patterns.append(rf"(?s)\A.*{found}{left and left + '*'}")
    return [{"pattern": pattern, "content": ""} for pattern in patterns]


def learn_content(template: Template, content: Content, number: int, markers: list[str]) -> None:
    probe = _Probe(template, content.example, content.index, number)
    head, tail = probe.head, probe.tail
    for marker in markers:
        text = probe.render(head + marker + tail) or ""
        if kept := re.search(f"{head}(.*?){tail}", text, re.S):
            if kept[1] != marker:
                content.edits.append({"pattern": re.escape(marker), "content": kept[1]})
        elif tail in text:
            content.cuts.append(marker)
    if head in (probe.render(head + tail) or ""):
        for left, sides in ((True, ("", head + tail)), (False, (head + tail, ""))):
            if spaces := probe.ignored(*sides):
                content.edits.append(stripping(spaces, left))
    content.edits += [edit for marker in content.cuts for edit in _cutting(probe, marker)]


def _parts(text: str) -> list[Any]:
    head, tail = halves(0)
    parts: list[Any] = []
    for index, part in enumerate(re.split(f"({DATE}|{head}.*?{tail})", text, flags=re.S)):
        if index % 2 == 1:
            parts.append({"system": True} if part.startswith(head) else {"date": part[1:-1]})
        elif part:
            parts.append(part)
    return parts


def _around(text: str, contents: list[str]) -> list[str] | None:
    """The texts before each content and after the last, if each is there once and in order."""
    between = []
    for content in contents:
        if text.count(content) != 1:
            return None
        before, _, text = text.partition(content)
        between.append(before)
    return [*between, text]


def _example(place: Place) -> tuple[list[str], int]:
    """The roles of a short conversation that has this place, and where it is."""
    previous, role, last = place
    routes = {"": [], "user": ["user"], "assistant": ["user", "assistant"]}
    before = routes.get(previous, ["user", "assistant", previous])
    after = [] if last else ["assistant", "user"] if role == "user" else ["user"]
    return [*before, role, *after], len(before)


def _learn_slot(template: Template, layout: Layout, place: Place, markers: list[str]) -> None:
    roles, index = _example(place)
    contents = ["".join(halves(number + 1)) for number in range(len(roles))]
    turns = (*layout.opening, *zip(roles, contents, strict=True))
    if (text := template.render(turns, mark_dates=True)) is None:
        return
    if (between := _around(text, contents)) is None:
        if place in USUAL_PLACES:
            raise UnsupportedError("it changes, repeats or leaves out a turn's content")
        return
    content = Content(turns, len(layout.opening) + index)
    learn_content(template, content, index + 1, markers)
    layout.slots[place] = Slot(_parts(between[index]), content)
    layout.endings.setdefault(roles[-1], _parts(between[-1]))


def learn_layout(
    template: Template, system: str | None, places: list[Place], markers: list[str]
) -> Layout:
    """Leaves out the places at which the template refuses a turn."""
    layout = Layout(() if system is None else (("system", system),))
    for place in places:
        if layout.opening or place[:2] != ("", "system"):
            _learn_slot(template, layout, place, markers)
    return layout
