"""Writes tiny tokenizers and chat formats in the current version, with transformers' results.

Run it once for a new version. The files of earlier versions stay as they are.
"""

import json
import sys
from pathlib import Path

from tokenizers import decoders, normalizers, pre_tokenizers

from pumice.llm._tokenizer import extra_files

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE.parent / "python"), str(HERE.parent / "python" / "text")]

from test_chat_format import ALTERNATE, TEMPLATES, original_ids  # noqa: E402

import tokenizer_styles as styles  # noqa: E402

TEXT = " The cat's <think>cafe\u0301\u200b \u65e5</think> \U0001f600 . 123\n\n <mask> <|end|>  </s>"
TURNS = [["system", "be it"], ["user", " it's 12 "], ["assistant", "a</think> b\n"], ["user", "c"]]
IN_TURNS = "{% for m in turns %}" + ALTERNATE + "{% endfor %}"

# So little text makes small vocabularies, which the fuzzer starts from.
styles.manual = lambda: "the cat sat on the mat, and it's there 12 times\n" * 4
styles.AWKWARD = ("caf\u00e9 \u65e5\u672c",)
styles.STYLES["unigram"] = lambda: styles.unigram(
    normalizers.Sequence([normalizers.Nmt(), normalizers.Strip()]),
    pre_tokenizers.Metaspace(),
    decoders.Metaspace(),
)

lines = []
for style, template in {
    "llama2": TEMPLATES["system_in_first_turn"],
    "qwen": TEMPLATES["cut_then_trimmed"] + IN_TURNS,
    "unigram": TEMPLATES["system_unless_empty"] + IN_TURNS,
}.items():
    cleans = style == "unigram"
    original = styles.tokenizer_of(
        style, chat_template=template, clean_up_tokenization_spaces=cleans
    )
    tokenizer, chat = map(json.loads, extra_files(original).values())
    ids = original.encode(TEXT)
    case = {"text": TEXT, "ids": ids, "decoded": original.decode(ids, skip_special_tokens=True)}
    case |= {"turns": TURNS, "chat_ids": original_ids(original, TURNS)}
    lines.append(json.dumps(case | {"tokenizer": tokenizer, "chat": chat}, separators=(",", ":")))
path = HERE / f"tokenizers_{tokenizer['format_version']}.json"
path.write_text("[\n" + ",\n".join(lines) + "\n]\n")
