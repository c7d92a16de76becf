"""The PyTorch version of the default model's two looks, in ONNX Runtime and in OpenVINO."""

import io
import sys
import warnings

import numpy as np
import onnxruntime
import torch

from benchmarks.cases import Case, Contender, Weights
from benchmarks.torch_robust import TwoLooks


def _exported(case: Case, weights: Weights) -> bytes:
    images, file = case.batch()[0], io.BytesIO()
    network = torch.nn.Sequential(TwoLooks(weights, case.size, case.photo), torch.nn.Softmax(1))
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch"}}}
        # From opset 20, GELU is one operation. The newer exporter needs another package.
        torch.onnx.export(
            network.eval(), torch.tensor(images[:1]), file, opset_version=20, dynamo=False, **names
        )
    return file.getvalue()


def onnx(case: Case, weights: Weights) -> Contender:
    onnxruntime.disable_telemetry_events()
    images, options = case.batch()[0], onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(
        _exported(case, weights), options, ["CPUExecutionProvider"]
    )

    def predict() -> np.ndarray:
        return session.run(None, {"images": images})[0]

    return Contender(predict(), predict)


def openvino(case: Case, weights: Weights) -> Contender:
    sys.modules["openvino_telemetry"] = None  # Importing OpenVINO would otherwise send an event.
    from openvino import Core

    images, core = case.batch()[0], Core()
    model = core.read_model(_exported(case, weights), b"")
    model.reshape(images.shape)  # a fixed shape is faster
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return Contender(compiled(images)[0], lambda: compiled(images))
