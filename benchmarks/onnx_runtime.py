"""The PyTorch version of the default model, in ONNX Runtime.

It runs there as fast as our own `model.onnx` for one image, and faster for many.
"""

import io
import warnings

import numpy as np
import onnxruntime
import torch

from benchmarks.cases import Case, Contender, Weights
from benchmarks.torch_robust import TwoLooks


def contender(case: Case, weights: Weights) -> Contender:
    images, file = case.batch()[0], io.BytesIO()
    network = torch.nn.Sequential(TwoLooks(weights, case.size, case.photo), torch.nn.Softmax(1))
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch"}}}
        # From opset 20, GELU is one operation. The newer exporter needs another package.
        torch.onnx.export(
            network.eval(), torch.tensor(images[:1]), file, opset_version=20, dynamo=False, **names
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])

    def predict() -> np.ndarray:
        return session.run(None, {"images": images})[0]

    return Contender(predict(), predict)
