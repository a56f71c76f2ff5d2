"""Exports a model from Hugging Face, or from a folder, with its tokenizer."""

import argparse
import sys
from pathlib import Path
from typing import Any

import pumice
import pumice.llm


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m pumice.llm", description=__doc__)
    parser.add_argument("model", help="a name such as HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("file", type=Path, help="the .pt2 file to write")
    parser.add_argument("--weights", default="fp16", choices=["fp32", "fp16", "int8", "int4"])
    parser.add_argument("--max-tokens", type=int, help="the capacity of the cache")
    parser.add_argument(
        "--calibration", choices=["self"], help="round weights with text that the model samples"
    )
    return parser.parse_args()


def _load(name: str) -> tuple[Any, Any]:
    import transformers

    config = transformers.AutoConfig.from_pretrained(name)
    # A model with an encoder or for images often has a class for its decoder alone too.
    kinds = [
        (transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING, transformers.AutoModelForSpeechSeq2Seq),
        (transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING, transformers.AutoModelForSeq2SeqLM),
        (
            transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
            transformers.AutoModelForImageTextToText,
        ),
    ]
    fitting = (auto for mapping, auto in kinds if type(config) in mapping)
    auto: Any = next(fitting, transformers.AutoModelForCausalLM)
    return auto.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)


def main() -> None:
    arguments = _parse_arguments()
    try:
        model, tokenizer = _load(arguments.model)
    except ImportError as error:
        sys.exit(f"pumice: exporting needs torch and transformers: {error}")
    except (OSError, ValueError) as error:
        sys.exit(f"pumice: cannot load {arguments.model}: {error}")
    try:
        pumice.llm.export(
            model,
            arguments.file,
            arguments.max_tokens,
            arguments.weights,
            tokenizer=tokenizer,
            calibration=arguments.calibration,
        )
    except pumice.Error as error:
        sys.exit(f"pumice: {error}")


if __name__ == "__main__":
    main()
