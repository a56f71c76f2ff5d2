"""Chats with a language model from Hugging Face. The first run exports it.

python examples/chat.py
python examples/chat.py --weights int8 --temperature 0
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import pumice
import pumice.llm


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", default="fp16", choices=["fp32", "fp16", "int8", "int4"])
    parser.add_argument("--file", type=Path, help="where the exported model is kept")
    parser.add_argument("--temperature", type=float, default=0.3)
    parser.add_argument("--max-new-tokens", type=int, default=256)
    return parser.parse_args()


def open_generator(arguments: argparse.Namespace) -> pumice.llm.Generator:
    path = arguments.file or Path(f"{Path(arguments.model).name}-{arguments.weights}.pt2")
    if not path.exists():
        print(f"Exporting {arguments.model} to {path}", file=sys.stderr)
        model = AutoModelForCausalLM.from_pretrained(arguments.model)
        pumice.llm.export(model, path, weights=arguments.weights)
    return pumice.llm.Generator(path)


def stop_ids_of(name: str, tokenizer: Any) -> list[int]:
    """Many models end their turn with another token than the tokenizer's end of text."""
    try:
        settings = GenerationConfig.from_pretrained(name)
    except OSError:
        settings = GenerationConfig.from_model_config(AutoConfig.from_pretrained(name))
    ids = settings.eos_token_id
    ids = [*(ids if isinstance(ids, list) else [ids]), tokenizer.eos_token_id]
    return [token for token in ids if token is not None]


def prompt_of(tokenizer: Any, messages: list[dict[str, str]], room: int) -> list[int]:
    """Leaves out the oldest turns until the rest fit."""
    ids: list[int] = []
    for first in range(0, len(messages), 2):
        if tokenizer.chat_template:
            ids = tokenizer.apply_chat_template(
                messages[first:], add_generation_prompt=True
            ).input_ids
        else:
            ids = tokenizer.encode("\n".join(message["content"] for message in messages[first:]))
        if len(ids) <= room:
            break
    return ids


def stream(tokenizer: Any, tokens: Iterator[int]) -> str:
    """Prints text as it comes. A character may take several tokens, so it waits for the last."""
    ids: list[int] = []
    text = shown = ""
    for token in tokens:
        ids.append(token)
        text = tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        if not text.endswith("\N{REPLACEMENT CHARACTER}"):
            print(text[len(shown) :], end="", flush=True)
            shown = text
    print(text[len(shown) :])
    return text


def chat(arguments: argparse.Namespace) -> None:
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    generator = open_generator(arguments)
    stop_ids = stop_ids_of(arguments.model, tokenizer)
    messages: list[dict[str, str]] = []
    while True:
        question = input("> ").strip()
        if not question:
            continue
        asked = [*messages, {"role": "user", "content": question}]
        try:
            tokens = generator.generate(
                prompt_of(tokenizer, asked, generator.max_tokens - arguments.max_new_tokens),
                max_new_tokens=arguments.max_new_tokens,
                temperature=arguments.temperature,
                top_p=0.9,
                stop_ids=stop_ids,
            )
        except pumice.InputError as error:
            print(error, file=sys.stderr)
            continue
        messages = [*asked, {"role": "assistant", "content": stream(tokenizer, tokens)}]


if __name__ == "__main__":
    try:
        chat(parse_arguments())
    except (EOFError, KeyboardInterrupt):
        print()
    except (pumice.Error, OSError) as error:
        sys.exit(f"chat: {error}")
