"""The operators and whole models on the weakest device, and on an old driver."""

import pytest
import torch

import pumice
from harness import SYSTEM_LAVAPIPE, export_file, relative_error
from reruns import run_again, run_operators_again
from zoo import MODELS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("limits", ["device", "minimum"])
@pytest.mark.parametrize("name", ["efficientnet-b0", "all-MiniLM-L6-v2", "distilgpt2"])
def test_a_cnn_an_encoder_and_a_decoder(name, limits):
    """GPT-2's table of 154 MB, which is its output layer too, takes two bindings."""
    entry = MODELS[name]
    module = entry.build(pretrained=False)
    calls = [entry.make_inputs(*sizes) for sizes in entry.sizes]
    if name == "distilgpt2":
        calls[0][0][0, 0] = 50256
    path = export_file(module, *calls[0], dynamic_shapes=entry.dynamic_shapes)
    model = pumice.load(path, limits=limits)
    path.unlink()
    with torch.no_grad():
        for inputs in calls:
            assert relative_error(model(*inputs), module(*inputs)) < 2e-5
    if name == "distilgpt2":
        with pytest.raises(pumice.InputError, match="outside the table"):
            model(calls[0][0] + 1, calls[0][1])


def test_operators_under_minimum_limits():
    run_operators_again(PUMICE_TEST_LIMITS="minimum")


@pytest.mark.skipif(SYSTEM_LAVAPIPE is None, reason="the system has no lavapipe of its own")
def test_operators_and_models_on_the_systems_lavapipe():
    run_operators_again(PUMICE_TEST_DRIVER=str(SYSTEM_LAVAPIPE))
    run_again(__file__, "-k", "decoder and not minimum", PUMICE_TEST_DRIVER=str(SYSTEM_LAVAPIPE))
