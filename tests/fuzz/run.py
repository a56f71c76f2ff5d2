"""Builds the libFuzzer targets with ASan and UBSan, and runs them from their seeds.

    ./dev exec python tests/fuzz/run.py [TARGET...] [-FLAG=VALUE...]

The flags are libFuzzer's; without any, each target runs for 15 minutes. What a run adds to the
corpus stays in build/fuzz for the next, beside any input that it found to be at fault.
"""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "fuzz"
CLANGS = sorted(Path(sys.prefix, "bin").glob("clang++-*"))
LONGEST_INPUT = {"arrays": 2048, "pt2": 40_000, "pte": 20_000, "sizes": 1024, "tokenizer": 40_000}

EXPRESSIONS = [
    "Add(Mul(Integer(2), Symbol('s7', positive=True, integer=True)), Integer(-1))",
    "Max(FloorDiv(Symbol('s1'), Integer(2)), Float('1.5', precision=53))",
    "L['x'].size()[0] % 2 == 0 and not L['pair'][0].size()[0] // 3 != L['n']",
    "max(1, math.floor(1.5e+3 * L['flat_args'][0].size()[1])) <= 2**-L['kwargs']['n'] / inf",
    "(abs(L['pair'].0.size()[0] - 1) if True else torch.sym_min(round(0.5), 7)) >= 2 or False",
]


def array_seeds():
    arrays = [
        np.arange(6, dtype=np.float32).reshape(2, 3),
        np.asfortranarray(np.arange(24, dtype=">u8").reshape(2, 3, 4)),
        np.array(True),
    ]
    files = [io.BytesIO() for _ in range(5)]
    for index, array in enumerate(arrays):
        np.lib.format.write_array(files[index], array, version=(index + 1, 0))
    np.savez(files[3], x=arrays[0], mask=arrays[2])
    np.savez_compressed(files[4], ids=arrays[1])
    return [file.getvalue() for file in files]


def tokenizer_seeds():
    cases = json.loads((ROOT / "tests" / "data" / "tokenizers_1.json").read_bytes())
    texts = [f"{json.dumps(c['tokenizer'])}\0{json.dumps(c['chat'])}\0{c['text']}" for c in cases]
    # SentencePiece's own table, the one that is looked up by clusters, would be too large.
    texts += [
        text.replace('"map"', '"map", "graphemes": true') for text in texts if '"map"' in text
    ]
    return [text.encode() for text in texts]


def seeds(target):
    if target == "tokenizer":
        return tokenizer_seeds()
    if target == "arrays":
        return array_seeds()
    if target == "sizes":
        return [text.encode() for text in EXPRESSIONS]
    paths = sorted((ROOT / "tests" / "data").glob("*.pt[ed]" if target == "pte" else "*.pt2"))
    return [path.read_bytes() for path in paths if path.name != "operators.pt2"]


def build():
    if not (BUILD / "build.ninja").exists():
        sysroot = subprocess.check_output([os.environ["CXX"], "-print-sysroot"], text=True).strip()
        settings = {
            "CMAKE_PREFIX_PATH": sys.prefix,
            "CMAKE_CXX_COMPILER": CLANGS[-1],
            "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
            "CMAKE_CXX_FLAGS": f"--sysroot={sysroot} --gcc-toolchain={sys.prefix}",
        }
        flags = [f"-D{name}={value}" for name, value in settings.items()]
        command = ["cmake", "-S", Path(__file__).parent, "-B", BUILD, "-G", "Ninja", *flags]
        subprocess.run(command, check=True)
    subprocess.run(["cmake", "--build", BUILD, "--parallel", str(os.cpu_count())], check=True)


def fuzz(target, corpus, flags, **options):
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds(target)):
        (corpus / f"seed{index}").write_bytes(seed)
    # The memory cap. A large `new` is a find; a model's empty buffers, from calloc, are refused.
    capped = {"ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=256"}
    fixed = [f"-max_len={LONGEST_INPUT[target]}", f"-artifact_prefix={BUILD}/{target}-"]
    command = [BUILD / target, corpus, *fixed, "-print_final_stats=1", *flags]
    # libFuzzer limits its peak memory, and on Linux a program begins with the peak of the process
    # that started it. A shell in between keeps this one's from counting.
    shell = ["sh", "-c", '"$@"; exit', "sh"]
    return subprocess.run([*shell, *command], env=os.environ | capped, **options)


def main(arguments):
    flags = [each for each in arguments if each.startswith("-")]
    build()
    for target in [each for each in arguments if each not in flags] or LONGEST_INPUT:
        corpus = BUILD / "corpus" / target
        fuzz(target, corpus, flags or ["-max_total_time=900", "-timeout=10"], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
