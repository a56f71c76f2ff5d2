"""Chats with a language model from Hugging Face. The first run exports it.

python examples/chat.py
python examples/chat.py --weights int8 --temperature 0
"""

import argparse
import sys
from pathlib import Path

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
        from transformers import AutoModelForCausalLM, AutoTokenizer

        print(f"Exporting {arguments.model} to {path}", file=sys.stderr)
        model = AutoModelForCausalLM.from_pretrained(arguments.model)
        tokenizer = AutoTokenizer.from_pretrained(arguments.model)
        pumice.llm.export(model, path, weights=arguments.weights, tokenizer=tokenizer)
    return pumice.llm.Generator(path)


def chat(arguments: argparse.Namespace) -> None:
    generator = open_generator(arguments)
    messages: list[dict[str, str]] = []
    while True:
        question = input("> ").strip()
        if not question:
            continue
        messages.append({"role": "user", "content": question})
        # The earlier turns are still in the cache, so only the new one is read.
        pieces = generator.chat(
            messages, arguments.max_new_tokens, arguments.temperature, top_p=0.9
        )
        answer = ""
        for piece in pieces:
            print(piece, end="", flush=True)
            answer += piece
        print()
        messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    try:
        chat(parse_arguments())
    except (EOFError, KeyboardInterrupt):
        print()
    except (pumice.Error, OSError) as error:
        sys.exit(f"chat: {error}")
