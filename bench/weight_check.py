"""Times the check that the torch.compile backend makes of ResNet-50's weights at every call."""

import statistics
import time

import torch
import torchvision

from pumice._dynamo.weights import Instances


def milliseconds(weights: list[torch.Tensor], compare_all: bool, calls: int) -> float:
    instances = Instances(range(len(weights)), compare_all)
    first, times = instances.find(weights), []
    # Between two calls, a program's other work pushes the weights out of the nearer caches.
    other_work = torch.zeros(8 << 20, dtype=torch.uint8)
    for _ in range(calls):
        other_work += 1
        start = time.perf_counter()
        found = instances.find(weights)
        times.append(time.perf_counter() - start)
        assert found is first
    return 1000 * statistics.median(times)


def main() -> None:
    tensors = torchvision.models.resnet50().state_dict(keep_vars=True).values()
    weights = [x for x in tensors if x.is_floating_point()]
    print(f"sample: {milliseconds(weights, False, 500):.3f} ms")
    print(f"all: {milliseconds(weights, True, 20):.1f} ms")


if __name__ == "__main__":
    main()
