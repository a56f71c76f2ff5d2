"""Finds C++ that GCC and Clang take, but that MSVC refuses or gives another meaning."""

import re
from collections.abc import Iterator

# MSVC takes so many bytes in one string literal, and a GLSL file becomes one.
LONGEST_LITERAL = 16380

ITERATOR = (
    r"(?:std::(?:ranges::)?(?:find\w*|search\w*|\w+_bound|\w+_element|partition_point|begin|end)"
    r"|[\w.>-]+\.c?(?:begin|end))\("
)
RULES = {
    r"\b__builtin_\w+": "a built-in function of GCC; see <bit> and ir/symbolic/checked.hpp",
    r"\b(?:__int128|_Float16|__fp16|ssize_t)\b": "a type that MSVC lacks",
    r"\b(?:__attribute__|__typeof__|__restrict__|__PRETTY_FUNCTION__)\b|\[\[gnu::"
    r"|#\s*pragma (?:GCC|clang)|\?:|\bcase [^:]+ \.\.\. ": "an extension of GCC",
    r"\bM_(?:PI|E|LN2|LN10|LOG2E|SQRT2|SQRT1_2|[12]_\w+|PI_[24])\b": "no standard; see <numbers>",
    r"(?<!long )(?<!unsigned )\blong\b(?! (?:long|double))|\b\d+[uU]?[lL]\b": "32 bits on Windows",
    rf"\w\* (?:const )?\w+ =\s*{ITERATOR}": "an iterator is no pointer, even of an array; use auto",
    r"\.(?:generic_)?string\(\)": "a path in Windows' code page, not UTF-8; see platform/file.hpp",
}

TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|R"(\w*)\((?P<raw>.*?)\)\1"|"(?P<text>(?:\\.|[^"\\])*)"
    |(?<![\w])'(?:\\.[^']*|[^'\\])'""",
    re.DOTALL | re.VERBOSE,
)


def line_at(text: str, place: int) -> int:
    return text.count("\n", 0, place) + 1


def too_long(literal: str) -> bool:
    return len(literal.encode()) > LONGEST_LITERAL


def faults_of_source(text: str) -> Iterator[tuple[int, str]]:
    """Each with the number of its line."""
    for token in TOKEN.finditer(text):
        if too_long(token["raw"] or token["text"] or ""):
            yield line_at(text, token.start()), f"a literal of more than {LONGEST_LITERAL} bytes"
    code = TOKEN.sub(lambda token: '""' + "\n" * token[0].count("\n"), text)
    for pattern, reason in RULES.items():
        for match in re.finditer(pattern, code):
            yield line_at(code, match.start()), f"`{' '.join(match[0].split())}`: {reason}"


def faults_of_shader(text: str) -> Iterator[tuple[int, str]]:
    if too_long(text):
        yield 1, f"more than the {LONGEST_LITERAL} bytes of a literal; move a part to an include"
