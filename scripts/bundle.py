"""Packs the build for a GPU machine that has Python 3.12 and PyTorch, but no network and no conda.

Each part is an archive in dist/. All unpack into one folder, pumice/, which works wherever it is
put: `source pumice/activate`, then run `python3 -m bench` or `python3 -m pytest` in a checkout.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = Path(sys.prefix).resolve()

ACTIVATE = """\
# Source this file from bash.
pumice_home=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export PATH=$pumice_home/bin:$pumice_home/llama.cpp/bin:$PATH
export PYTHONPATH=$pumice_home/python${PYTHONPATH:+:$PYTHONPATH}
# A process has one C++ library, so PyTorch must load this one too, in case the system's is older.
export LD_LIBRARY_PATH=$pumice_home/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export HF_HUB_CACHE=$pumice_home/hub HF_HUB_OFFLINE=1
if [[ -d $pumice_home/layers ]]; then
  export VK_ADD_LAYER_PATH=$pumice_home/layers
else
  export PUMICE_VALIDATE=0
fi
"""


def add_binary(source: Path, target: Path, folder: Path, prefix: Path = ENVIRONMENT) -> None:
    """Copies a program or library, and what it loads from `prefix`, into `folder`."""
    listing = subprocess.check_output(["ldd", source], text=True)
    copies = {target: source}
    for name, path in re.findall(r"(\S+) => (/\S+)", listing):
        if Path(path).resolve().is_relative_to(prefix):
            copies[folder / "lib" / name] = Path(path)
    for copy, original in copies.items():
        if copy.exists() and copy != target:
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(original, copy)
        to_lib = (folder / "lib").relative_to(copy.parent, walk_up=True)
        subprocess.run([next(ENVIRONMENT.glob("bin/*-strip")), copy], check=True)
        subprocess.run(["patchelf", "--set-rpath", f"$ORIGIN/{to_lib}", copy], check=True)


def add_pumice(folder: Path) -> None:
    """The library, the command, the Python package, the C++ tests and the Vulkan loader."""
    build = ROOT / "build"
    install: list[str | Path] = ["cmake", "--install", build, "--prefix", folder, "--strip"]
    subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
    # These copies of the dependencies would double those that `add_binary` makes.
    shutil.rmtree(folder / "lib/pumice")
    library = (build / "lib/libpumice.so").resolve()
    for binary in [library, *build.glob("bin/*"), *build.glob("python/pumice/_core*.so")]:
        add_binary(binary, folder / binary.relative_to(build), folder)
    add_binary(ENVIRONMENT / "lib/libvulkan.so.1", folder / "lib/libvulkan.so.1", folder)
    (folder / "activate").write_text(ACTIVATE)


def add_packages(folder: Path, *names: str) -> None:
    for name in names:
        for file in distribution(name).files or []:
            # Those outside the folder of packages are scripts that name this machine's Python.
            if not {"..", "__pycache__"} & set(file.parts):
                (folder / "python" / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), folder / "python" / file)


def add_peers(folder: Path) -> None:
    """ncnn, and pnnx to convert models for it."""
    add_packages(folder, "ncnn", "pnnx")


def add_diffusers(folder: Path) -> None:
    """diffusers, for Stable Diffusion's UNet and VAE."""
    add_packages(folder, "diffusers", "importlib_metadata", "lazy-importer", "zipp")


def add_llama_cpp(folder: Path) -> None:
    """llama-bench, and gguf to write models for it."""
    sys.path.insert(0, str(ROOT))
    from bench import llama_cpp

    add_packages(folder, "gguf")
    home, program = folder / "llama.cpp", llama_cpp.fetched()
    # MKL is hundreds of megabytes, and is for products on the processor, of which a GPU run has
    # none. This stands in its place, and aborts if it is asked for one.
    (mkl,) = llama_cpp.FOLDER.glob("lib/libmkl_rt.so.?")
    (home / "lib").mkdir(parents=True)
    subprocess.run(
        [os.environ["CC"], "-shared", "-fPIC", "-xc", "-", "-o", home / "lib" / mkl.name],
        input=b"void cblas_sgemm(void) { __builtin_trap(); } void MKL_Set_Num_Threads(int n) {}",
        check=True,
    )
    add_binary(program, home / "bin" / program.name, home, llama_cpp.FOLDER.resolve())


def add_validation(folder: Path) -> None:
    """The Vulkan validation layers, without which the tests run unvalidated."""
    library = "lib/libVkLayer_khronos_validation.so"
    add_binary(ENVIRONMENT / library, folder / library, folder)
    shutil.copytree(ENVIRONMENT / "share/vulkan/explicit_layer.d", folder / "layers")


def add_weights(folder: Path) -> None:
    """Pretrained ResNet-18 as a Hugging Face cache, rounded to fp16 to halve its size."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file, save_file

    source = Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    repository = folder / "hub" / source.parents[2].name
    target = repository / source.relative_to(source.parents[2])
    target.parent.mkdir(parents=True)
    weights = load_file(source)
    save_file({k: x.half() if x.is_floating_point() else x for k, x in weights.items()}, target)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(source.parent.name)


PARTS = {
    "pumice": add_pumice,
    "peers": add_peers,
    "llama.cpp": add_llama_cpp,
    "diffusers": add_diffusers,
    "validation": add_validation,
    "weights": add_weights,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    summary = " ".join(f"{name}: {add.__doc__}" for name, add in PARTS.items())
    parser.add_argument("parts", nargs="+", choices=list(PARTS), help=summary)
    for part in parser.parse_args().parts:
        path = ROOT / "dist" / f"{part}.tar.xz"
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory() as staging:
            folder = Path(staging) / "pumice"
            folder.mkdir()
            PARTS[part](folder)
            # The build is packed often and the rest once, so only the rest is packed hard.
            with tarfile.open(path, "w:xz", preset=1 if part == "pumice" else 6) as archive:
                archive.add(folder, "pumice")
        print(f"{path}: {path.stat().st_size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
