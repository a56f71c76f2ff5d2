"""Pretrained weights and a photograph. A test that needs weights is skipped without a network."""

import pytest
from PIL import Image


def is_downloaded(repository, filename="model.safetensors"):
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        hf_hub_download(repository, filename)
    except LocalEntryNotFoundError:
        return False
    return True


def skip_unless_downloaded(repository, filename="model.safetensors"):
    if not is_downloaded(repository, filename):
        pytest.skip(f"{repository} is not cached and cannot be downloaded")


def resnet18():
    import timm

    skip_unless_downloaded("timm/resnet18.a1_in1k")
    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()


def picture():
    from matplotlib.cbook import get_sample_data

    return Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)).resize((224, 224))


def photo():
    """`picture` as a normalised batch of one."""
    from torchvision.transforms.functional import normalize, to_tensor

    return normalize(to_tensor(picture()), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))[None]
