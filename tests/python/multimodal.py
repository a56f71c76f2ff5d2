"""Small models with random weights that take more than a prompt: an encoder's input, or images."""

import torch
import transformers

from decoders import CONFIGS, VOCABULARY, randomised

IMAGE_TOKEN = VOCABULARY - 1
_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
_START = _IDS | {"vocab_size": VOCABULARY, "decoder_start_token_id": 2}
_T5 = _START | {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_heads": 4, "num_layers": 2}
_T5 |= {"feed_forward_proj": "gated-gelu"}
_BART = _START | {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2}
for side in ("encoder", "decoder"):
    _BART |= {f"{side}_attention_heads": 4, f"{side}_ffn_dim": 64}
_TEXT = _BART | {"max_position_embeddings": 64, "forced_eos_token_id": None}
_SPEECH = _BART | {"max_source_positions": 20, "max_target_positions": 64}
_SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
_VISION = _SMALL | {"num_hidden_layers": 2, "image_size": 24, "patch_size": 4}
_LLAMA = CONFIGS["llama"] | _IDS | {"model_type": "llama", "tie_word_embeddings": False}

ENCODER_DECODERS = {
    "t5": _T5,
    "whisper": _SPEECH | {"num_mel_bins": 8, "begin_suppress_tokens": None},
    "bart": _TEXT,
    "mt5": _T5,
    "umt5": _T5,
    "mbart": _TEXT,
    "marian": _TEXT,
    "pegasus": _TEXT,
    "m2m_100": _TEXT,
    "speech_to_text": _SPEECH | {"input_feat_per_channel": 8, "conv_channels": 16},
    "moonshine": _START
    | {"hidden_size": 32, "intermediate_size": 64, "max_position_embeddings": 64}
    | {f"{side}_num_hidden_layers": 1 for side in ("encoder", "decoder")}
    | {f"{side}_num_attention_heads": 2 for side in ("encoder", "decoder")},
    "vision-encoder-decoder": {
        "encoder": _VISION | {"model_type": "vit"},
        "decoder": _TEXT | {"model_type": "trocr", "add_cross_attention": True},
        "decoder_start_token_id": 2,
    },
}

_LLAVA = {"text_config": _LLAMA, "vision_config": _VISION | {"model_type": "clip_vision_model"}}
_SMOLVLM = {"text_config": _LLAMA, "vision_config": _VISION, "pad_token_id": 0}
WITH_IMAGES = {
    "llava": _LLAVA | {"image_token_index": IMAGE_TOKEN},
    "smolvlm": _SMOLVLM | {"image_token_id": IMAGE_TOKEN},
    "idefics3": _SMOLVLM | {"image_token_id": IMAGE_TOKEN},
    "vipllava": _LLAVA | {"image_token_index": IMAGE_TOKEN, "vision_feature_layers": [-2, -1]},
}


def random_model(model_type, spread=0.4, **changes):
    torch.manual_seed(0)
    settings = (ENCODER_DECODERS | WITH_IMAGES)[model_type] | changes
    settings = {k: dict(x) if isinstance(x, dict) else x for k, x in settings.items()}
    config = transformers.AutoConfig.for_model(model_type, **settings)
    if model_type in ("whisper", "speech_to_text", "moonshine"):
        kind = transformers.AutoModelForSpeechSeq2Seq
    elif model_type in WITH_IMAGES or model_type.startswith("vision"):
        kind = transformers.AutoModelForImageTextToText
    else:
        kind = transformers.AutoModelForSeq2SeqLM
    return randomised(kind.from_config(config), spread)


def encoder_inputs(model_type, length):
    """`length` counts tokens, or grows with the sound where that may vary."""
    torch.manual_seed(length)
    return {
        "whisper": {"input_features": torch.randn(1, 8, 40)},
        "speech_to_text": {"input_features": torch.randn(1, 8 + 2 * length, 8)},
        "moonshine": {"input_values": torch.randn(1, 2000 + 300 * length)},
        "vision-encoder-decoder": {"pixel_values": torch.randn(1, 3, 24, 24)},
    }.get(model_type, {"input_ids": torch.randint(3, VOCABULARY, (1, length))})


def prompt_with_images(model_type, count):
    """The prompt, and the inputs beside it."""
    torch.manual_seed(count)
    pixels = torch.randn(count, 3, 24, 24)
    is_tiled = model_type in ("smolvlm", "idefics3")
    prompt = [1, 17, *([*[IMAGE_TOKEN] * (9 if is_tiled else 36), 45] * count), 3, 99]
    return prompt, {"pixel_values": pixels[None] if is_tiled else pixels}
