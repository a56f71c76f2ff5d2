"""Writes a tiny language model of each kind in the current format, with PyTorch's results.

Run it once for a new format version. The files of earlier versions stay as they are.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import pumice.llm
from pumice.llm._description import FORMAT_VERSION

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "python"))

from decoders import logits_in_calls, random_decoder  # noqa: E402
from multimodal import encoder_inputs, prompt_with_images, random_model  # noqa: E402
from tokenizer_styles import tokenizer_of  # noqa: E402

NEW_TOKENS = 6
# A spread of weights at which a layer does not amplify the rounding of the one before.
CALM = 0.12
SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant: {% endif %}"
)
recorded = {}


def path_of(name):
    return HERE / f"llm_{FORMAT_VERSION}_{name}.pt2"


def record(name, prompt, next_logits, inputs=None):
    tokens = list(prompt)
    for _ in range(NEW_TOKENS):
        logits = next_logits(tokens)
        tokens.append(int(logits.argmax()))
    recorded.update({f"{name}.prompt": prompt, f"{name}.answer": tokens[len(prompt) :]})
    recorded[f"{name}.last_logits"] = logits
    recorded.update({f"{name}.inputs.{key}": x for key, x in (inputs or {}).items()})


def keep_decoder(name, model, prompt, *settings, **options):
    pumice.llm.export(model, path_of(name), *settings, **options)
    oracle = torch.export.load(path_of(name)).module()
    record(name, prompt, lambda tokens: logits_in_calls(oracle, tokens, 1)[-1])


def keep_with_inputs(name, model, prompt, inputs, prompt_name):
    pumice.llm.export(model, path_of(name), 48, "fp32")
    run = lambda tokens: model(**inputs, **{prompt_name: torch.tensor([tokens])}).logits[0, -1]
    record(name, prompt, run, inputs)


torch.set_grad_enabled(False)
tokenizer = tokenizer_of("llama3", chat_template=TEMPLATE)
messages = [{"role": "user", "content": "Héllo, harbour!"}]
chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
llama = random_decoder("llama", CALM, **SMALL, vocab_size=len(tokenizer))
keep_decoder("chat", llama, chat, 64, "int4", tokenizer=tokenizer)
recorded["chat.text"] = tokenizer.decode(recorded["chat.answer"], skip_special_tokens=True)

# Its prompt goes round the ring of a sliding window.
gpt_oss = random_decoder("gpt_oss", CALM, **SMALL, vocab_size=48)
keep_decoder("experts", gpt_oss, torch.randint(48, (90,)).tolist(), 160, "int8")
mamba = random_decoder("mamba", hidden_size=16, num_hidden_layers=1, vocab_size=48)
keep_decoder("recurrent", mamba, [1, 30, 7, 12], 16, "fp16")

t5 = random_model("t5", d_model=8, d_ff=16, num_layers=1, num_heads=2)
keep_with_inputs("encoder", t5, [2], encoder_inputs("t5", 7), "decoder_input_ids")
tiny = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
text = tiny | {"model_type": "llama", "vocab_size": 211, "eos_token_id": None}
vision = tiny | {"model_type": "clip_vision_model", "image_size": 24, "patch_size": 4}
llava = random_model("llava", text_config=text, vision_config=vision)
keep_with_inputs("images", llava, *prompt_with_images("llava", 1), "input_ids")
np.savez_compressed(HERE / f"llm_{FORMAT_VERSION}", **recorded)
