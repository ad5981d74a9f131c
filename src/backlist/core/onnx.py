"""Runs a bundle's ONNX networks."""

import os
from collections.abc import Mapping

from backlist.core.arrays import Array

# Read once, as the library loads. Without it ONNX Runtime uploads usage data.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


class OnnxSession:
    """Runs one network on one thread. It takes and returns tensors by name."""

    def __init__(self, graph: bytes) -> None:
        options = onnxruntime.SessionOptions()
        # The inputs are tiny: threads would cost more than they save, and sizes never repeat.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._outputs = [node.name for node in self._session.get_outputs()]

    def __call__(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Runs the network. Inputs that it has no use for are ignored."""
        outputs = self._session.run(self._outputs, {name: inputs[name] for name in self._inputs})
        return dict(zip(self._outputs, outputs, strict=True))
