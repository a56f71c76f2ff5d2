"""The examples in the documentation."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, *languages):
    """The fenced blocks in these languages, in order, each as (language, text)."""
    found = re.findall(
        r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL
    )
    return [(language, text) for language, text in found if language in languages]


def example(page, language, containing=""):
    (text,) = [text for _, text in blocks(page, language) if containing in text]
    return text
