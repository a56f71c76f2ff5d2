"""Small tokenizers built as those of well-known models are, and texts to try them on."""

import functools
import json
import random
import unicodedata

import transformers
from tokenizers import AddedToken, Regex, Tokenizer, models, processors, trainers
from tokenizers import decoders as D
from tokenizers import normalizers as N
from tokenizers import pre_tokenizers as P

from pumice import _core
from pumice.llm._tokenizer import CHAT_ENTRY, TOKENIZER_ENTRY, extra_files
from pumice.llm._tokenizer._check import AWKWARD

CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}", r"\p{Ll}\p{Lm}\p{Lo}\p{M}"
LEAD, SIGNS = r"[^\r\n\p{L}\p{N}]?", r" ?[^\s\p{L}\p{N}]+"
LLAMA3 = rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{SIGNS}[\r\n]*|{SPACES}"
GPT_OSS = (
    rf"{LEAD}[{UPPER}]*[{LOWER}]+{CONTRACTIONS}?|{LEAD}[{UPPER}]+[{LOWER}]*{CONTRACTIONS}?"
    rf"|\p{{N}}{{1,3}}|{SIGNS}[\r\n/]*|{SPACES}"
)
# What Oniguruma reads otherwise than PCRE2 does.
DIALECT = rf"\p{{Han}}+|[{LOWER}&&[^\p{{Han}}]]{{,4}}'|\d{{1,2}}+| ?[^(\s|[.,!?])]\w*|\h$|\u0020"
SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]


@functools.cache
def manual():
    from pydoc_data.topics import topics

    return "".join(topics[name] for name in sorted(topics))


def trained(model, trainer, normalizer, pre_tokenizer, decoder):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.decoder = decoder
    lines = [*manual()[:20_000].splitlines(keepends=True), *AWKWARD[:9] * 8]
    tokenizer.train_from_iterator(lines, trainer)
    return tokenizer


def bpe_trainer(**options):
    return trainers.BpeTrainer(
        vocab_size=900, special_tokens=SPECIAL, show_progress=False, **options
    )


def byte_level(*splits, normalizer=None, **options):
    spelling = P.ByteLevel(add_prefix_space=not splits, use_regex=not splits)
    splits = [
        P.Split(Regex(each), "isolated") if isinstance(each, str) else each for each in splits
    ]
    trainer = bpe_trainer(initial_alphabet=P.ByteLevel.alphabet())
    words = P.Sequence([*splits, spelling])
    return trained(models.BPE(**options), trainer, normalizer, words, D.ByteLevel())


def with_byte_tokens(tokenizer):
    parts = json.loads(tokenizer.to_str())
    model = parts["model"]
    for byte in range(256):
        if model["type"] == "BPE":
            model["vocab"][f"<0x{byte:02X}>"] = len(model["vocab"])
        else:
            model["vocab"].append([f"<0x{byte:02X}>", 0.0])
    model["byte_fallback"] = True
    return Tokenizer.from_str(json.dumps(parts))


def sentencepiece(normalizer, pre_tokenizer, *last_decoders):
    decoder = D.Sequence([D.Replace("▁", " "), D.ByteFallback(), D.Fuse(), *last_decoders])
    model = models.BPE(unk_token="<unk>", fuse_unk=True)
    trainer = bpe_trainer(max_token_length=8)
    tokenizer = with_byte_tokens(trained(model, trainer, normalizer, pre_tokenizer, decoder))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def unigram(normalizer, pre_tokenizer, decoder):
    trainer = trainers.UnigramTrainer(
        vocab_size=500, special_tokens=SPECIAL, unk_token="<unk>", show_progress=False
    )
    tokenizer = trained(models.Unigram(), trainer, normalizer, pre_tokenizer, decoder)
    tokenizer.post_processor = processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", 2)]
    )
    return tokenizer


SPACE_MARKS = N.Replace(" ", "▁")
STYLES = {
    "roberta": byte_level,
    "llama2": lambda: sentencepiece(
        N.Sequence([N.Prepend("▁"), SPACE_MARKS]), None, D.Strip(" ", 1, 0)
    ),
    "mistral": lambda: sentencepiece(
        None, P.Metaspace(prepend_scheme="first", split=False), D.Strip(" ", 1, 0)
    ),
    "gemma": lambda: sentencepiece(SPACE_MARKS, P.Split(" ", "merged_with_previous")),
    "llama3": lambda: byte_level(LLAMA3, ignore_merges=True),
    "qwen": lambda: byte_level(LLAMA3.replace("{1,3}", ""), normalizer=N.NFC()),
    "gpt_oss": lambda: byte_level(GPT_OSS, ignore_merges=True),
    "falcon": lambda: byte_level(P.Punctuation("contiguous"), P.Digits(), "[0-9][0-9][0-9]"),
    "dialect": lambda: byte_level(DIALECT, normalizer=N.NFKC()),
    "albert": lambda: unigram(
        N.Sequence([N.Nmt(), N.NFKD(), N.StripAccents(), N.Lowercase(), N.Strip()]),
        P.Sequence([P.WhitespaceSplit(), P.Metaspace()]),
        D.Metaspace(),
    ),
    "unigram_with_bytes": lambda: with_byte_tokens(
        unigram(
            N.Replace(Regex(" {2,}"), " "),
            P.Metaspace(prepend_scheme="first"),
            D.Sequence([D.Metaspace(prepend_scheme="first"), D.ByteFallback()]),
        )
    ),
    "bare": lambda: trained(
        models.BPE(unk_token="<unk>"), bpe_trainer(), N.NFD(), P.Whitespace(), None
    ),
}
ADDED = [
    AddedToken("<think>", normalized=False),
    AddedToken("<mask>", lstrip=True, special=True),
    AddedToken("<|end|>", rstrip=True, special=True),
    AddedToken("<|eot|>", normalized=True, special=True),
    AddedToken("Ĉlass", single_word=True),
    AddedToken("   ", normalized=False),
]


@functools.cache
def _built(style):
    tokenizer = STYLES[style]()
    tokenizer.add_tokens(ADDED)
    return tokenizer


def tokenizer_of(style, **options):
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=_built(style), bos_token="<s>", eos_token="</s>", **options
    )


def reproduced(tokenizer):
    files = extra_files(tokenizer)
    return _core.Tokenizer(files[TOKENIZER_ENTRY], files.get(CHAT_ENTRY, ""))


@functools.cache
def _characters_by_kind():
    kinds = {}
    for character in map(chr, range(0x20000)):
        if (category := unicodedata.category(character)) != "Cs":
            kind = category, bool(unicodedata.decomposition(character))
            kinds.setdefault(kind, []).append(character)
    jamo = list(map(chr, [*range(0x1100, 0x1200), *range(0xAC00, 0xAC40)]))
    return [*kinds.values(), jamo, "".join(AWKWARD), " \n\r\t", "'sStTdD0123"]


def random_texts(tokenizer, count):
    """English, added tokens, and characters of every category, in runs."""
    draw = random.Random(1)
    added = list(tokenizer.get_added_vocab())
    for _ in range(count):
        parts = []
        for _ in range(draw.randrange(1, 10)):
            start = draw.randrange(len(manual()))
            choices = [
                manual()[start : start + draw.randrange(30)],
                "".join(draw.choices(draw.choice(_characters_by_kind()), k=draw.randrange(1, 4))),
                draw.choice(added),
                " " * draw.randrange(4),
            ]
            parts += draw.choices(choices, [2, 6, 1, 1])
        yield "".join(parts)


def assert_same(ours, tokenizer, texts):
    """In encoding each text, and in decoding and streaming its ids with others among them."""
    draw, size = random.Random(2), len(tokenizer)
    for text in texts:
        special = draw.random() < 0.5
        ids = tokenizer.encode(text, add_special_tokens=special, verbose=False)
        assert ours.encode(text, special) == ids, ascii(text)
        for _ in range(draw.randrange(3)):
            ids.insert(draw.randrange(len(ids)) + 1 if ids else 0, draw.randrange(size + 9))
        assert ours.decode(ids, False) == tokenizer.decode(ids), ids
        expected = tokenizer.decode(ids, skip_special_tokens=True)
        assert ours.decode(ids, True) == "".join(ours.stream([], ids)) == expected, ids
