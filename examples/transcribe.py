"""Writes down the speech in a WAV file with Whisper. The first run exports the model.

python examples/transcribe.py speech.wav
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.io import wavfile
from scipy.signal import resample_poly
from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor

import pumice
import pumice.llm


def read_mono(path: Path, wanted_rate: int) -> NDArray[np.float32]:
    """Samples from -1 to 1."""
    rate, stored = wavfile.read(path)
    samples = stored.astype(np.float64)
    if stored.dtype.kind != "f":
        scale = 2.0 ** (8 * stored.dtype.itemsize - 1)
        samples = samples / scale - (stored.dtype.kind == "u")
    mono = samples.mean(1) if samples.ndim == 2 else samples
    return np.asarray(resample_poly(mono, wanted_rate, rate), np.float32)


def transcribe(generator: pumice.llm.Generator, features: NDArray[np.float32]) -> str:
    inputs = {"input_features": features}
    # After its start token, Whisper names the language that it hears.
    start = generator.encode("<|startoftranscript|>", add_special_tokens=False)
    language = list(generator.generate(start, 1, inputs=inputs))
    task = generator.encode("<|transcribe|><|notimestamps|>", add_special_tokens=False)
    # The features are the same, so the encoder does not run again.
    tokens = generator.generate(start + language + task, inputs=inputs)
    return generator.decode(tokens, skip_special_tokens=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("wav", type=Path)
    parser.add_argument("--model", default="openai/whisper-tiny", help="a multilingual Whisper")
    parser.add_argument("--file", type=Path, help="where the exported model is kept")
    arguments = parser.parse_args()

    processor = AutoProcessor.from_pretrained(arguments.model)
    extractor = processor.feature_extractor
    samples = read_mono(arguments.wav, extractor.sampling_rate)
    path = arguments.file or Path(f"{Path(arguments.model).name}.pt2")
    if not path.exists():
        model = AutoModelForSpeechSeq2Seq.from_pretrained(arguments.model)
        pumice.llm.export(model, path, tokenizer=processor.tokenizer)

    generator = pumice.llm.Generator(path)
    # Whisper hears 30 seconds at a time.
    for start in range(0, len(samples), extractor.n_samples):
        window = samples[start : start + extractor.n_samples]
        features = extractor(window, sampling_rate=extractor.sampling_rate).input_features
        print(transcribe(generator, np.asarray(features)))


if __name__ == "__main__":
    try:
        main()
    except (pumice.Error, OSError, ValueError) as error:
        sys.exit(f"transcribe: {error}")
