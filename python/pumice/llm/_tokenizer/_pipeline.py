"""A tokenizer's many kinds of part, as the few steps of pumice_tokenizer.json."""

import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn
from unittest.mock import patch

from pumice._core import UnsupportedError
from pumice.llm._tokenizer import _characters
from pumice.llm._tokenizer._check import PROSE
from pumice.llm._tokenizer._patterns import SPACE, stripping, translate

Json = dict[str, Any]

# Built into the pre-tokenizers ByteLevel and Whitespace.
_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_WORD = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}"
# What transformers' clean_up_tokenization_spaces takes the spaces out of, in its order.
_CLEANED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


def _refuse(stage: str, part: Json) -> NoReturn:
    raise UnsupportedError(f"its {stage} {part['type']} is not supported")


def _parts(part: Json | None, key: str) -> Iterator[Json]:
    if part and part["type"] == "Sequence":
        for inner in part[key]:
            yield from _parts(inner, key)
    elif part:
        yield part


def _pattern(part: Json) -> str:
    pattern = part["pattern"]
    return translate(pattern["Regex"]) if "Regex" in pattern else re.escape(pattern["String"])


def _replace(pattern: str, content: str, kind: str = "replace") -> Json:
    return {"type": kind, "pattern": pattern, "content": content}


def _split(pattern: str, behavior: str, invert: bool = False) -> Json:
    behavior = re.sub(r"\B(?=[A-Z])", "_", behavior).lower()
    return {"type": "split", "pattern": pattern, "behavior": behavior, "invert": invert}


def _normalizer_steps(part: Json) -> Iterator[Json]:
    match kind := part["type"]:
        case "NFC" | "NFD" | "NFKC" | "NFKD":
            form = {"compatible": "K" in kind, "composed": "C" in kind}
            yield {"type": "normal_form", **form, "ranges": _characters.normal_form_bounds()}
        case "Lowercase" | "StripAccents" | "Nmt":
            yield {"type": "map", "table": _characters.table_of(kind)}
        case "Precompiled":
            table = _characters.sentencepiece_table(part["precompiled_charsmap"] or "")
            yield {"type": "map", "table": table, "graphemes": True}
        case "Replace":
            yield _replace(_pattern(part), part["content"])
        case "Prepend":
            yield {"type": "prefix", "content": part["prepend"]}
        case "Strip":
            for side in ("left", "right"):
                if part[f"strip_{side}"]:
                    yield {"type": "replace", **stripping(SPACE, side == "left")}
        case "ByteLevel":
            yield {"type": "byte_level"}
        case _:
            _refuse("normalizer", part)


def _pre_tokenizer_steps(part: Json) -> Iterator[Json]:
    match kind := part["type"]:
        case "ByteLevel":
            if part["add_prefix_space"]:
                yield {"type": "prefix", "content": " ", "unless_present": True}
            if part["use_regex"]:
                yield _split(translate(_GPT2_WORDS), "Isolated")
            yield {"type": "byte_level"}
        case "Metaspace":
            mark, scheme = part["replacement"], part["prepend_scheme"]
            yield _replace(" ", mark)
            if scheme != "never":
                rules = {"unless_present": True, "first_only": scheme == "first"}
                yield {"type": "prefix", "content": mark, **rules}
            if part["split"]:
                yield _split(re.escape(mark), "MergedWithNext")
        case "Split":
            yield _split(_pattern(part), part["behavior"], part["invert"])
        case "Digits":
            behavior = "Isolated" if part["individual_digits"] else "Contiguous"
            yield _split(_characters.delimiters(kind), behavior)
        case "Punctuation":
            yield _split(_characters.delimiters(kind), part["behavior"])
        case "WhitespaceSplit":
            yield _split(SPACE, "Removed")
        case "Whitespace":
            yield _split(f"[{_WORD}]+|[^{_WORD}{SPACE}]+", "Removed", invert=True)
        case "CharDelimiterSplit":
            yield _split(re.escape(part["delimiter"]), "Removed")
        case _:
            _refuse("pre-tokenizer", part)


def _decoder_steps(part: Json, fused: bool) -> Iterator[Json]:
    """Once the tokens are `fused`, what would apply to each applies to the whole text."""
    replace = "replace_in_text" if fused else "replace"
    match part["type"]:
        case "ByteLevel" if not fused:
            yield {"type": "byte_level"}
        case "ByteFallback" if not fused:
            yield {"type": "byte_fallback"}
        case "Metaspace":
            mark, first = re.escape(part["replacement"]), " " * (part["prepend_scheme"] == "never")
            later = first if fused else " "
            yield _replace(mark, later, replace) | {"first_content": first}
        case "Replace" if not fused or "String" in part["pattern"]:
            yield _replace(_pattern(part), part["content"], replace)
        case "Strip":
            if count := part["start"]:
                yield _replace(rf"\A{re.escape(part['content'])}{{1,{count}}}", "", replace)
            if count := part["stop"]:
                yield _replace(rf"{re.escape(part['content'])}{{1,{count}}}\z", "", replace)
        case "Fuse":
            pass
        case _:
            _refuse("decoder", part)


def _decoder(decoder: Json | None) -> Iterator[Json]:
    if decoder is None:
        yield _replace(r"\A", " ") | {"first_content": ""}
    fused = False
    for part in _parts(decoder, "decoders"):
        yield from _decoder_steps(part, fused)
        fused |= part["type"] in ("Fuse", "ByteLevel")


def _clean_up(tokenizer: Any) -> Iterator[Json]:
    """What transformers does to the text that the tokenizers library has decoded."""
    # Whether the setting has an effect depends on the algorithm, and on transformers' version.
    with patch.object(tokenizer, "clean_up_tokenization", return_value="") as cleaning:
        tokenizer.decode([0])
    if cleaning.called:
        yield from (_replace(re.escape(text), text.strip(), "replace_in_text") for text in _CLEANED)
    if timestamps := getattr(tokenizer, "timestamp_pat", None):
        yield _replace(timestamps.pattern, "", "replace_in_text")


def _bpe(model: Json) -> Json:
    for setting in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model[setting]:
            raise UnsupportedError(f"BPE with {setting} is not supported")
    ids: dict[str, int] = model["vocab"]
    by_id = {index: piece for piece, index in ids.items()}
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    return {
        "algorithm": "bpe",
        "pieces": [by_id.get(index, "") for index in range(max(by_id, default=-1) + 1)],
        "merges": [ids[piece] for left, right in pairs for piece in (left, right, left + right)],
        "unknown_id": ids.get(model["unk_token"]),
        "fuse_unknown": model["fuse_unk"],
        "ignore_merges": model["ignore_merges"],
    }


def _unigram(model: Json) -> Json:
    return {
        "algorithm": "unigram",
        "pieces": [piece for piece, _ in model["vocab"]],
        "scores": [score for _, score in model["vocab"]],
        "unknown_id": model["unk_id"],
    }


def _subwords(model: Json) -> Json:
    if model["type"] not in ("BPE", "Unigram"):
        raise UnsupportedError(f"it is {model['type']}, and only BPE and Unigram are supported")
    subwords = _bpe(model) if model["type"] == "BPE" else _unigram(model)
    if model["byte_fallback"]:
        ids = {piece: index for index, piece in enumerate(subwords["pieces"])}
        subwords["byte_ids"] = [ids.get(f"<0x{byte:02X}>") for byte in range(256)]
    return subwords


def _added_tokens(tokenizer: Any, tokens: list[Json]) -> Iterator[Json]:
    backend = tokenizer.backend_tokenizer
    special = {token["content"] for token in tokens if token["special"]}
    for token in tokens:
        pattern, text = token["content"], backend.id_to_token(token["id"])
        if token["special"] and tokenizer.split_special_tokens:
            pattern = ""
        elif token["normalized"] and backend.normalizer:
            pattern = backend.normalizer.normalize_str(pattern)
        flags = {key: True for key, value in token.items() if value is True}
        yield {
            "id": token["id"],
            "text": text,
            "pattern": pattern,
            "skipped": text in special,
        } | flags


def _special_ids(tokenizer: Any) -> Json:
    encoded = tokenizer(PROSE, return_special_tokens_mask=True, verbose=False)
    ids, added = encoded["input_ids"], encoded["special_tokens_mask"]
    if 0 not in added:
        raise UnsupportedError("it has no tokens for plain text")
    return {
        "prefix_ids": ids[: added.index(0)],
        "suffix_ids": ids[len(ids) - added[::-1].index(0) :],
    }


def describe(tokenizer: Any) -> Json:
    try:
        parts = json.loads(tokenizer.backend_tokenizer.to_str())
    # The library raises nothing more specific.
    except Exception as error:
        raise UnsupportedError(f"it has a part written in Python ({error})") from None
    normalizers = _parts(parts["normalizer"], "normalizers")
    pre_tokenizers = _parts(parts["pre_tokenizer"], "pretokenizers")
    return {
        "format_version": 1,
        **_subwords(parts["model"]),
        "normalizer": [step for part in normalizers for step in _normalizer_steps(part)],
        "pre_tokenizer": [step for part in pre_tokenizers for step in _pre_tokenizer_steps(part)],
        "decoder": [*_decoder(parts["decoder"]), *_clean_up(tokenizer)],
        "added_tokens": list(_added_tokens(tokenizer, parts["added_tokens"])),
        **_special_ids(tokenizer),
    }
