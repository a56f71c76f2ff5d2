"""A chat template, as something to ask questions of."""

import re
from typing import Any

import jinja2

Turns = tuple[tuple[str, str], ...]

# Defined ahead of the template, this leaves each date's format between two private characters.
_DATE_MACRO = "{% macro strftime_now(format) %}\U000f0001{{ format }}\U000f0002{% endmacro %}\n"
DATE = "\U000f0001[^\U000f0002]*\U000f0002"
_BEFORE_TESTED = {"(", "==", "!="}
_AFTER_TESTED = {"in", "not", "==", "!="}
_LONGEST_MARKER = 48


class Template:
    def __init__(self, tokenizer: Any, source: str) -> None:
        self.tokenizer, self._source = tokenizer, source
        # Why the template last refused a conversation.
        self.complaint = ""
        # A template for images may read only a list of parts.
        self._takes_parts = False
        word = "Xq7Zw"
        self._takes_parts = word not in (self.render((("user", word),)) or "")
        self._takes_parts &= word in (self.render((("user", word),)) or "")

    def render(self, turns: Turns, mark_dates: bool = False, prompt: bool = True) -> str | None:
        """None if the template refuses. With `prompt`, it ends where an answer starts."""
        messages = [
            {
                "role": role,
                "content": [{"type": "text", "text": text}] if self._takes_parts else text,
            }
            for role, text in turns
        ]
        source = _DATE_MACRO * (mark_dates and "strftime_now" in self._source) + self._source
        try:
            text: str = self.tokenizer.apply_chat_template(
                messages, chat_template=source, tokenize=False, add_generation_prompt=prompt
            )
        # The template is a program, and may raise anything.
        except Exception as error:
            self.complaint = str(error)
            return None
        return text

    def markers(self) -> list[str]:
        """The texts that the template may look for in a turn: those that it compares or passes."""
        environment = jinja2.Environment()
        try:
            lexed = list(environment.lexer.tokenize(self._source))
        except jinja2.TemplateSyntaxError:
            return []
        found = [
            token.value
            for before, token, after in zip(lexed, lexed[1:], lexed[2:], strict=False)
            if token.type == "string" and 0 < len(token.value) <= _LONGEST_MARKER
            if before.value in _BEFORE_TESTED or after.value in _AFTER_TESTED
        ]
        return list(dict.fromkeys(found))


def is_markup(marker: str) -> bool:
    return bool(re.search(r"<.+>|\[.+\]", marker))
