"""The Generator's loop: stopping, sampling, and reusing the cache."""

import json
import threading
import zipfile

import numpy as np
import pytest
import scipy.stats
import torch
import transformers

import pumice
import pumice.llm
from decoders import VOCABULARY, greedy, random_decoder

PROMPT = [1, 17, 200, 45, 45, 3, 99]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("generation") / "model.pt2"
    pumice.llm.export(random_decoder("llama"), path, max_tokens=80, weights="fp32")
    return path


@pytest.fixture(scope="module")
def generator(path):
    return pumice.llm.Generator(path)


@pytest.fixture(scope="module")
def overflowing(tmp_path_factory):
    """The third token that it generates has an embedding beyond fp16."""
    model = random_decoder("llama", tie_word_embeddings=False)
    model.model.embed_tokens.register_forward_hook(lambda _, ids, rows: rows * 8)
    token = of_transformers(3, model)[2]
    assert token not in PROMPT
    row = model.model.embed_tokens.weight.data[token]
    row *= 30000 / row.abs().max()
    path = tmp_path_factory.mktemp("overflow") / "model.pt2"
    pumice.llm.export(model, path, max_tokens=80, weights="fp32")
    return model, path


def described(path, **fields):
    """A Generator for the same model, with more in its description."""
    changed = path.with_name("changed.pt2")
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(changed, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("pumice_llm.json"):
                content = json.dumps(json.loads(content) | fields)
            target.writestr(name, content)
    return pumice.llm.Generator(changed)


def of_transformers(count, model=None, **settings):
    ids = torch.tensor([PROMPT])
    result = (model or random_decoder("llama")).generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, pad_token_id=0, **settings
    )
    return result[0, len(PROMPT) :].tolist()


def tokens_read(generator, prompt, count):
    """How many the model reads for a generation, which must be a fresh one's."""
    before = generator._core.tokens_read
    assert list(generator.generate(prompt, count)) == greedy(random_decoder("llama"), prompt, count)
    return generator._core.tokens_read - before


def test_generation_ends_where_it_should(generator):
    expected = greedy(random_decoder("llama"), PROMPT, 74)
    assert list(generator.generate(PROMPT)) == expected
    assert list(generator.generate(PROMPT + expected[:73])) == expected[73:]
    assert list(generator.generate(PROMPT, 0)) == []
    stop = expected[6]
    for stop_ids in (stop, [stop, 100000], np.array([stop])):
        assert (
            list(generator.generate(PROMPT, stop_ids=stop_ids)) == expected[: expected.index(stop)]
        )
    for prompt in (np.array(PROMPT, np.int32), torch.tensor([PROMPT]), iter(PROMPT)):
        assert list(generator.generate(prompt, 3)) == expected[:3]


def test_a_later_call_takes_the_cache_over(generator):
    first = generator.generate(PROMPT)
    token = next(first)
    assert next(generator.generate(PROMPT)) == token
    with pytest.raises(pumice.InputError, match="later generate"):
        next(first)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"token_ids": [1] * 81}, "81 tokens.*max_tokens=80"),
        ({"token_ids": []}, "empty"),
        ({"token_ids": "Hello"}, "tokenizer"),
        ({"token_ids": [1.5]}, "integers"),
        ({"token_ids": [[1], [2]]}, "one sequence"),
        ({"token_ids": [VOCABULARY]}, "outside the vocabulary"),
        ({"token_ids": [-1]}, "outside the vocabulary"),
        ({"max_new_tokens": -1}, "max_new_tokens"),
        ({"temperature": float("nan")}, "temperature"),
        ({"temperature": -1}, "temperature"),
        ({"top_k": 2.5}, "top_k"),
        ({"top_p": 1.5}, "top_p"),
        ({"min_p": -0.1}, "min_p"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"seed": "a"}, "seed"),
        ({"token_ids": [2**70]}, "outside the vocabulary"),
        ({"stop_strings": [""]}, "empty"),
        ({"stop_strings": [3]}, "stop_strings"),
        ({"stop_strings": "."}, "no tokenizer"),
        ({"inputs": [1]}, "dict"),
        ({"inputs": {"pixel_values": np.ones(3)}}, "no input 'pixel_values'"),
        ({"inputs": {"attention_mask": np.arange(7)}}, "no input 'attention_mask'"),
        ({"inputs": {"input_ids": np.array([PROMPT[1:]])}}, "differs from the prompt"),
        ({"stop_ids": "</s>"}, "stop_ids"),
    ],
)
def test_bad_arguments_are_refused_at_once(generator, arguments, message):
    with pytest.raises(pumice.InputError, match=message):
        generator.generate(**({"token_ids": PROMPT} | arguments))


def test_the_stop_ids_of_the_model_apply_unless_others_are_given(path):
    expected = of_transformers(12)
    generator = described(path, stop_ids=[expected[5]])
    answer = generator.generate(PROMPT, 12)
    assert answer.stop_reason is None
    assert list(answer) == expected[: expected.index(expected[5])]
    assert answer.stop_reason == "stop_id"
    answer = generator.generate(PROMPT, 12, stop_ids=[])
    assert (list(answer), answer.stop_reason) == (expected, "length")


def test_cancelling_ends_a_generation_and_spares_the_next(generator):
    for cancel in ("cancel", "close"):
        answer = generator.generate(PROMPT)
        first = next(answer)
        thread = threading.Thread(target=getattr(answer, cancel))
        thread.start()
        thread.join()
        assert (list(answer), answer.stop_reason) == ([], "cancelled")
        assert tokens_read(generator, [*PROMPT, first, 8], 4) == 4


def test_a_prompt_reuses_what_it_shares_with_the_cache(path):
    generator = pumice.llm.Generator(path)
    longer = [*PROMPT, *of_transformers(5), 7, 8]
    assert tokens_read(generator, PROMPT, 5) == 7 + 4
    assert tokens_read(generator, longer, 3) == 3 + 2
    assert tokens_read(generator, longer, 3) == 0 + 2
    assert tokens_read(generator, [*longer[:-1], 9], 1) == 1
    assert tokens_read(generator, PROMPT[:4], 2) == 1 + 1
    assert tokens_read(generator, [2, *PROMPT[1:]], 2) == 7 + 1


def test_a_state_that_cannot_rewind_goes_on_or_starts_again(path):
    generator = described(path, rewind=0)
    longer = [*PROMPT, *of_transformers(5), 7, 8]
    assert tokens_read(generator, PROMPT, 5) == 7 + 4
    assert tokens_read(generator, longer, 3) == 3 + 2
    assert tokens_read(generator, longer, 3) == 14 + 2


def test_the_cache_is_not_trusted_after_its_model_was_used(generator):
    expected = of_transformers(6)
    for use in (generator.model.reset, lambda: generator.model(np.array([[9, 9, 9]]), 0, 0)):
        answer = generator.generate(PROMPT, 6)
        start = [next(answer), next(answer)]
        use()
        assert start + list(answer) == expected
        use()
        assert tokens_read(generator, PROMPT, 2) == 7 + 1


@pytest.mark.parametrize("settings", [{}, {"repetition_penalty": 1.5}])
def test_an_overflow_heals_while_the_next_step_is_queued(overflowing, settings):
    model, path = overflowing
    expected = of_transformers(10, model, **settings)
    generator = pumice.llm.Generator(path, precision="fp16")
    with pytest.warns(UserWarning, match="too large for fp16"):
        assert list(generator.generate(PROMPT, 10, **settings)) == expected


def test_a_steady_loop_records_nothing(generator):
    for settings in ({}, {"temperature": 1, "top_k": 20}):
        answer = generator.generate(PROMPT, 40, **settings)
        for _ in range(12):
            next(answer)
        before = generator.model.stats.recordings
        assert len(list(answer)) == 28
        assert generator.model.stats.recordings == before


def test_penalties_and_suppressed_tokens_are_those_of_transformers(generator, path):
    plain = of_transformers(40)
    for penalty in (1.6, 0.8):
        expected = of_transformers(40, repetition_penalty=penalty)
        assert list(generator.generate(PROMPT, 40, repetition_penalty=penalty)) == expected != plain
    banned, first = plain[1:4], plain[:1]
    expected = of_transformers(40, suppress_tokens=banned, begin_suppress_tokens=first)
    generator = described(path, suppress_ids=banned, suppress_first_ids=first)
    assert list(generator.generate(PROMPT, 40)) == expected
    assert list(generator.generate(PROMPT, 40, temperature=1e-4)) == expected
    assert not set(banned) & set(generator.generate(PROMPT, temperature=100))


def test_sampling_follows_its_seed(generator):
    sample = lambda **options: list(generator.generate(PROMPT, 20, temperature=1.0, **options))
    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    assert sample() != sample()
    assert sample(seed=2**64 + 1) != sample(seed=1)
    # Each way of sampling gives a token the same luck.
    assert sample(seed=3) == sample(seed=3, top_p=1 - 1e-7)
    assert sample(top_k=1) == sample(top_p=0) == sample(min_p=1) == of_transformers(20)


def test_successive_draws_are_independent(generator):
    draws = [list(generator.generate([1], temperature=1e6, seed=seed)) for seed in range(6)]
    assert scipy.stats.chisquare(np.bincount(np.ravel(draws) % 10)).pvalue > 1e-3
    assert np.mean(np.diff(draws) == 0) < 0.02


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.7},
        {"temperature": 1.5, "top_k": 12, "top_p": 0.8},
        {"temperature": 1, "top_p": 0.6, "repetition_penalty": 0.3},
        {"temperature": 3, "top_k": 100, "top_p": 0.9},
        {"temperature": 2, "min_p": 0.3},
    ],
)
def test_draws_have_the_distribution_of_transformers(generator, settings):
    ids = torch.tensor([PROMPT])
    scores = random_decoder("llama")(ids).logits[:, -1].detach()
    for name, step in [
        ("repetition_penalty", transformers.RepetitionPenaltyLogitsProcessor),
        ("temperature", lambda value: transformers.TemperatureLogitsWarper(float(value))),
        ("top_k", transformers.TopKLogitsWarper),
        ("top_p", transformers.TopPLogitsWarper),
        ("min_p", transformers.MinPLogitsWarper),
    ]:
        if name in settings:
            scores = step(settings[name])(ids, scores)
    expected = 1000 * scores.double().softmax(-1)[0].numpy()

    tokens = [next(generator.generate(PROMPT, 1, seed=seed, **settings)) for seed in range(1000)]
    drawn = np.bincount(tokens, minlength=VOCABULARY)
    assert not drawn[expected == 0].any()
    # The test needs several draws in each class, so the rare tokens form one.
    rare = expected <= max(5, expected[expected > 0].min())
    pooled = lambda counts: [*counts[~rare], counts[rare].sum()]
    assert scipy.stats.chisquare(pooled(drawn), pooled(expected)).pvalue > 1e-3
