"""Kernel launches and memory traffic of torch code: python -m benchmarks.traffic

The calls run on the meta device, so no GPU is needed. A kernel is an operator that is not a view,
and it is taken to read each of its inputs and to write each of its outputs once.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import isp
from benchmarks import baseline
from benchmarks.tables import print_header, print_row

SHAPE = (64, 3, 504, 504)


class TrafficCounter(TorchDispatchMode):
    """Counts the operators that return meta tensors, and the bytes that they move."""

    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        tensors = [x for x in tree_leaves((args, kwargs, result)) if isinstance(x, torch.Tensor)]
        is_allocation = "empty" in operator.name() or "_unsafe_view" in operator.name()
        if not (operator.is_view or is_allocation) and any(x.is_meta for x in tensors):
            self.operators.append((operator.name(), sum(map(count_bytes, tensors))))
        return result


def count_bytes(tensor):
    """Return the size of a tensor's distinct elements, so that broadcasting is free."""
    lengths = [
        length for length, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride
    ]
    return torch.Size(lengths).numel() * tensor.element_size()


def measure_traffic(function):
    """Return the kernel count of `function(batch)`, and the bytes that it moves for each pixel."""
    batch = torch.empty(SHAPE, dtype=torch.uint8, device="meta")
    with TrafficCounter() as counter:
        function(batch)
    return len(counter.operators), sum(size for _, size in counter.operators) / batch[:, 0].numel()


if __name__ == "__main__":
    raw = isp.rgb2raw(torch.empty(SHAPE, dtype=torch.uint8, device="meta"), "random")
    calls = {
        "UPI in eager torch": baseline.rgb2raw,
        "`rgb2raw`, `random`": lambda batch: isp.rgb2raw(batch, "random"),
        "`NoisyPairs`": isp.NoisyPairs(crop=SHAPE[-1]),
        "`raw2rgb`": lambda _: isp.raw2rgb(raw),
    }
    print_header("Call", "Kernels", "Bytes a pixel")
    for name, call in calls.items():
        kernel_count, byte_count = measure_traffic(call)
        print_row(name, kernel_count, f"{byte_count:.0f}")
