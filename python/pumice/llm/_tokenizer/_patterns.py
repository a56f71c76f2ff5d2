"""From the patterns of Oniguruma, which Hugging Face uses, to those of PCRE2."""

import re
from collections.abc import Iterator

from pumice._core import UnsupportedError
from pumice.llm._tokenizer._characters import matched_by

SPACE = r"\p{White_Space}"

_ESCAPE = r"\\(?:[pPx]\{[^}]*\}|x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|.)"
_LEXEME = re.compile(
    rf"{_ESCAPE}|\[\^?\]?|\(\?(?:<?[=!]|[:>]|-?i[:)])?|\{{\d*,?\d*\}}[+?]?|.", re.S
)
# General categories, digits, controls, code points and punctuation mean the same to both.
_SHARED_ESCAPE = re.compile(r"\\([pP]\{[CLMNPSZ][a-z]?\}|[dDnrtfe]|x\{.*|x[0-7].?|[^a-zA-Z0-9])")
_OTHER_ESCAPES = {r"\s": SPACE, r"\S": r"\P{White_Space}", r"\v": r"\x0b"}


def _escape(lexeme: str) -> str | None:
    if lexeme.startswith(r"\u"):
        return rf"\x{{{lexeme[2:]}}}"
    return lexeme if _SHARED_ESCAPE.fullmatch(lexeme) else _OTHER_ESCAPES.get(lexeme)


def _class(opening: str, lexemes: Iterator[str]) -> str:
    members, depth = [], 1
    for lexeme in lexemes:
        depth += lexeme.startswith("[") - (lexeme == "]")
        if depth == 0:
            break
        members.append(lexeme)
    inner = "".join(members)
    translated = [_escape(each) if each.startswith("\\") else each for each in members]
    # PCRE2 has no classes within classes, and no intersections.
    if None in translated or "&&" in inner or any(each.startswith("[") for each in members):
        return matched_by(f"{opening}{inner}]")
    return f"{opening}{''.join(filter(None, translated))}]"


def _atom(lexeme: str) -> str | None:
    if lexeme == "(?":
        return None
    if not lexeme.startswith("\\") or lexeme in (r"\A", r"\z", r"\Z"):
        return lexeme
    # PCRE2 has other ideas of words, of scripts and of \h.
    return _escape(lexeme) or (matched_by(lexeme) if lexeme[1] in "wWhHpP" else None)


def _repeated(atom: str, interval: str) -> str | None:
    """To Oniguruma, a + after an interval repeats it, and a ? after an exact one is optional."""
    interval = interval.replace("{,", "{0,")
    if interval.endswith("}") or (interval.endswith("?") and "," in interval):
        return atom + interval
    return None if atom == ")" else f"(?:{atom}{interval[:-1]}){interval[-1]}"


def translate(pattern: str) -> str:
    atoms: list[str] = []
    lexemes = iter(_LEXEME.findall(pattern))
    for lexeme in lexemes:
        if lexeme.startswith("["):
            atom: str | None = _class(lexeme, lexemes)
        elif atoms and re.match(r"\{,?\d", lexeme):
            atom = _repeated(atoms.pop(), lexeme)
        else:
            atom = _atom(lexeme)
        if atom is None:
            raise UnsupportedError(f"'{lexeme}' in its pattern '{pattern}' is not supported")
        atoms.append(atom)
    return "".join(atoms)


def stripping(characters: str, left: bool) -> dict[str, str]:
    """The replacement that strips what one atom matches from one end of a text."""
    pattern = rf"\A{characters}+" if left else rf"(?<!{characters}){characters}+\z"
    return {"pattern": pattern, "content": ""}
