"""Times ncnn's Vulkan backend, in a process of its own so that a crash costs one cell.

Arguments: the converted model's folder, a folder with input.npy, the device's name, fp16 or fp32.
"""

import os
import sys
from typing import Any

import ncnn
import numpy as np

from bench.measure import median_ms


def main(model: str, exchange: str, device: str, precision: str) -> None:
    names = [ncnn.get_gpu_info(i).device_name() for i in range(ncnn.get_gpu_count())]
    if device not in names:
        sys.exit(f"ncnn does not see '{device}', only {names}")
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    half = precision == "fp16"
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = half
    net.set_vulkan_device(names.index(device))
    if net.load_param(f"{model}/model.ncnn.param") or net.load_model(f"{model}/model.ncnn.bin"):
        sys.exit("ncnn could not load the converted model")
    array = np.load(f"{exchange}/input.npy")
    x = ncnn.Mat(array)

    def call() -> Any:
        with net.create_extractor() as extractor:
            extractor.input("in0", x)
            status, output = extractor.extract("out0")
        if status != 0:
            sys.exit(f"ncnn failed with status {status}")
        return output

    np.save(f"{exchange}/output.npy", np.array(call()))
    print(median_ms(call), flush=True)
    # ncnn's destructors can crash once the driver has begun to unload.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
