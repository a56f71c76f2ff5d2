"""Language models that take more than a prompt: encoder-decoders, and images."""

import pytest
import torch
import transformers

import pumice
import pumice.llm
from decoders import CONFIGS, description_of, logits_in_calls, sweep
from harness import relative_error
from multimodal import (
    ENCODER_DECODERS,
    IMAGE_TOKEN,
    WITH_IMAGES,
    encoder_inputs,
    prompt_with_images,
    random_model,
)
from pretrained import skip_unless_downloaded


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt2"


def greedy(model, count, **inputs):
    """What the loop that all of transformers' models share generates."""
    generate = transformers.GenerationMixin.generate
    ids = generate(model, **inputs, do_sample=False, num_beams=1, max_new_tokens=count)
    return ids[0, -count:].tolist()


@pytest.mark.parametrize("model_type", sweep(ENCODER_DECODERS, 2))
def test_an_encoder_runs_once_and_gives_the_tokens_of_transformers(path, model_type):
    model = random_model(model_type)
    pumice.llm.export(model, path, max_tokens=32, weights="fp32")
    generator = pumice.llm.Generator(path)
    for length in (17, 1, 5):
        inputs = encoder_inputs(model_type, length)
        expected = greedy(model, 12, **inputs)
        assert list(generator.generate([2], 12, inputs=inputs)) == expected
        tokens = torch.tensor([2, *expected[:-1]])
        logits = model(**inputs, decoder_input_ids=tokens[None]).logits[0]
        assert relative_error(logits_in_calls(generator.model, tokens, [5, 1, 6]), logits) < 1e-4
        if "input_ids" in inputs:
            assert list(generator.generate(inputs["input_ids"], 12)) == expected
            assert list(generator.generate(inputs["input_ids"], 12, inputs=inputs)) == expected
    modules = [s["module"] for k in generator.model.describe()["kernels"] for s in k["sources"]]
    assert [name for name in modules if "decoder." in name]
    assert not [name for name in modules if "encoder." in name or "encoder_attn.k_proj" in name]


@pytest.mark.slow
def test_padding_of_the_encoders_input_is_masked(path):
    model, ids = random_model("bart"), torch.tensor([[5, 9, 33, 7, 0, 0]])
    pumice.llm.export(model, path, max_tokens=16, weights="fp32")
    inputs = {"input_ids": ids, "attention_mask": ids > 0}
    generator = pumice.llm.Generator(path)
    assert list(generator.generate([2], 8, inputs=inputs)) == greedy(model, 8, input_ids=ids[:, :4])
    with pytest.raises(pumice.InputError):
        list(generator.generate([2], 1, inputs={"input_ids": ids.repeat(1, 3)}))


@pytest.mark.parametrize("model_type", sweep(WITH_IMAGES, 1))
def test_images_in_a_prompt(path, model_type):
    model = random_model(model_type, 0.25)
    pumice.llm.export(model, path, max_tokens=128, weights="fp32")
    generator, answers = pumice.llm.Generator(path), set()
    for count in (3, 1, 0):
        prompt, inputs = prompt_with_images(model_type, count)
        inputs = inputs if count else {}
        expected = greedy(model, 8, input_ids=torch.tensor([prompt]), **inputs)
        assert list(generator.generate(prompt, 8, inputs=inputs)) == expected
        answers.add(tuple(expected))
    assert len(answers) == 3
    prompt, inputs = prompt_with_images(model_type, 1)
    for wrong in (prompt[:5], [*prompt, IMAGE_TOKEN]):
        with pytest.raises(pumice.InputError, match="one image token for each feature"):
            list(generator.generate(wrong, 1, inputs=inputs))


@pytest.mark.slow
def test_a_model_whose_images_do_not_export_says_so(path):
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    vision |= {"num_hidden_layers": 1, "image_size": 16, "patch_size": 4}
    config = transformers.Gemma3Config(
        text_config=CONFIGS["gemma3_text"], vision_config=vision, mm_tokens_per_image=4
    )
    model = transformers.Gemma3ForConditionalGeneration(config).eval()
    with pytest.warns(UserWarning, match="text only: its images change"):
        pumice.llm.export(model, path, max_tokens=16, weights="fp32")
    generator, prompt = pumice.llm.Generator(path), [5, 6, 7]
    assert list(generator.generate(prompt, 3)) == greedy(model, 3, input_ids=torch.tensor([prompt]))
    with pytest.raises(pumice.InputError):
        list(generator.generate(prompt, 1, inputs={"pixel_values": torch.zeros(1, 3, 16, 16)}))


@pytest.mark.slow
def test_flan_t5_is_right_though_its_activations_overflow_fp16(path):
    name = "google/flan-t5-small"
    skip_unless_downloaded(name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    text = "Translate to German: The ships lie in the harbour all winter."
    ids = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    pumice.llm.export(model, path, max_tokens=64)
    expected = model.generate(ids, max_new_tokens=30)[0, 1:-1].tolist()
    assert list(pumice.llm.Generator(path).generate(ids, 30)) == expected


@pytest.mark.slow
def test_whisper_starts_from_its_language_and_task(path):
    skip_unless_downloaded("openai/whisper-tiny")
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    model.generation_config.language = "french"
    pumice.llm.export(model, path)
    description = description_of(path)
    assert (description["max_tokens"], description["stop_ids"]) == (448, [50257])
    assert description["start_ids"] == [50258, 50265, 50359, 50363]
    assert description["suppress_first_ids"] == [220, 50257]
