"""Text to ids and back, against Hugging Face."""

import json

import pytest
import transformers
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

import pumice
from manual import ROOT
from pretrained import skip_unless_downloaded
from pumice import _core
from pumice.llm._tokenizer import TOKENIZER_ENTRY, extra_files
from tokenizer_styles import STYLES, assert_same, manual, random_texts, reproduced, tokenizer_of

PRETRAINED = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "google-t5/t5-small",
    "openai/whisper-tiny",
    "FacebookAI/xlm-roberta-base",
    "facebook/bart-large-cnn",
]


@pytest.mark.parametrize("style", STYLES)
def test_each_style(style):
    tokenizer = tokenizer_of(style)
    assert_same(reproduced(tokenizer), tokenizer, random_texts(tokenizer, 600))


def every_character(glue):
    codes = [*range(0xD800), *range(0xE000, 0x20000), *range(0x2F800, 0x2FA20)]
    return [glue.join(map(chr, codes[at : at + 4096])) for at in range(0, len(codes), 4096)]


@pytest.mark.slow
@pytest.mark.parametrize("name", PRETRAINED)
def test_pretrained_tokenizers(name):
    skip_unless_downloaded(name, "tokenizer.json")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    texts = [*random_texts(tokenizer, 2000), manual()[:100_000], *every_character("a")]
    assert_same(reproduced(tokenizer), tokenizer, texts)


@pytest.mark.slow
@pytest.mark.parametrize("style", ["qwen", "dialect", "albert"])
def test_normalizing_every_character(style):
    tokenizer = tokenizer_of(style)
    assert_same(reproduced(tokenizer), tokenizer, every_character("\u0301a"))


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_ways_to_split(behavior, invert):
    # Each word is a piece, so the ids show every cut.
    text = "-a--b-cc---"
    words = {text[i:j] for j in range(len(text) + 1) for i in range(j)}
    backend = Tokenizer(models.BPE({w: i for i, w in enumerate(words)}, [], ignore_merges=True))
    for pattern in ("-", "-*", "c|$"):
        backend.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), behavior, invert)
        backend.add_tokens(["'"])
        assert reproduced(backend).encode(text, False) == backend.encode(text).ids


@pytest.mark.parametrize(
    "options", [{"clean_up_tokenization_spaces": True}, {"split_special_tokens": True}]
)
def test_the_settings_of_transformers(options):
    tokenizer = tokenizer_of("unigram_with_bytes", **options)
    texts = ["a ' b ' s . . , do n't  're", *random_texts(tokenizer, 50)]
    assert_same(reproduced(tokenizer), tokenizer, texts)


@pytest.fixture(scope="module")
def llama2():
    return reproduced(tokenizer_of("llama2"))


def test_a_stream_gives_each_character_when_it_is_whole():
    ours = reproduced(tokenizer_of("llama3"))
    ids = ours.encode("a\U0001f600b", False)
    assert ours.stream([], ids) == ["a", "", "", "", "\U0001f600", "b", ""]
    assert ours.stream(ids[:3], ids[3:]) == ["", "\U0001f600", "b", ""]
    assert ours.stream([], ids[:3]) == ["a", "", "", "\ufffd"]


@pytest.mark.parametrize("prompt", ["Call the", "Call \U0001f600"])
def test_a_stream_continues_its_context(llama2, prompt):
    context, ids = llama2.encode(prompt, True), llama2.encode("\u2603 now", False)
    assert "".join(llama2.stream(context, ids)) == " \u2603 now"


@pytest.mark.parametrize("style", ["llama2", "qwen"])
def test_long_runs(style):
    tokenizer = tokenizer_of(style)
    texts = [each * 30_000 for each in ("e", "\t", "\n\t", "\u0301\u0323")]
    assert_same(reproduced(tokenizer), tokenizer, texts)


def test_bad_input(llama2):
    with pytest.raises(pumice.InputError, match="-1 is no token id"):
        llama2.decode([-1], False)
    with pytest.raises(pumice.InputError, match="over the limit of 64 MiB"):
        llama2.encode("a" * (2**26 + 1), False)
    with pytest.raises(pumice.InputError, match="no chat template"):
        llama2.encode_chat((("user", "Hello"),))


def test_files_of_version_1_keep_their_meaning():
    for case in json.loads((ROOT / "tests" / "data" / "tokenizers_1.json").read_bytes()):
        ours = _core.Tokenizer(json.dumps(case["tokenizer"]), json.dumps(case["chat"]))
        assert ours.encode(case["text"], True) == case["ids"]
        assert ours.decode(case["ids"], True) == case["decoded"]
        assert ours.encode_chat(case["turns"]) == case["chat_ids"]


def backend_with(model=None, **parts):
    backend = Tokenizer(model or models.BPE({"a": 0}, []))
    for name, part in parts.items():
        setattr(backend, name, part)
    return backend


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda: backend_with(models.WordPiece({"a": 0})), "WordPiece, and only BPE and Unigram"),
        (lambda: backend_with(models.BPE({"a": 0}, [], dropout=0.1)), "dropout"),
        (lambda: backend_with(normalizer=normalizers.BertNormalizer()), "BertNormalizer"),
        (lambda: backend_with(normalizer=normalizers.Replace(Regex(r"\ba"), "")), r"'\\b' in"),
        (transformers.ByT5Tokenizer, "not built on the tokenizers library"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(given, message):
    with pytest.raises(pumice.UnsupportedError, match=message):
        extra_files(given())


def test_code_that_changes_the_results_is_noticed():
    class Shouting(transformers.PreTrainedTokenizerFast):
        def _decode(self, *args, **options):
            return super()._decode(*args, **options).upper()

    with pytest.raises(pumice.UnsupportedError, match=r"Shouting cannot be reproduced: decoding"):
        extra_files(Shouting(tokenizer_object=tokenizer_of("llama3").backend_tokenizer))
    with pytest.raises(pumice.InputError, match=r"is a str; load one with transformers"):
        extra_files("gpt2")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "of version 2"),
        ({"merges": [1, 2]}, "three ids"),
        ({"prefix_ids": [1e30]}, "an id must be"),
        ({"pieces": {}}, "damaged"),
        ({"normalizer": [{"type": "replace", "pattern": "(", "content": ""}]}, "is invalid"),
        ({"decoder": [{"type": "byte_level"}] * 65}, "limit of 64 steps"),
    ],
)
def test_damage(change, message):
    sound = json.loads(extra_files(backend_with())[TOKENIZER_ENTRY])
    with pytest.raises(pumice.FormatError, match=rf"pumice_tokenizer\.json is.*{message}"):
        _core.Tokenizer(json.dumps(sound | change), "")
