"""Writes the files beside it. They came from torch 2.13.0, with onnx and onnxscript installed.

The network takes ImageNet-standardised pixels, and gives logits for red, green and blue.
"""

import os
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

os.chdir(Path(__file__).parent)
torch.manual_seed(0)
network = nn.Sequential(
    nn.Conv2d(3, 12, 3, padding=1),
    nn.BatchNorm2d(12),
    nn.GELU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Dropout(0.2),
    nn.Linear(12, 3),
)


def standardised(images: torch.Tensor) -> torch.Tensor:
    return ((images / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)


labels = torch.arange(60) % 3
images = torch.randint(0, 90, (60, 12, 16, 3)) + 150 * torch.eye(3)[labels, None, None]
optimizer = torch.optim.Adam(network.parameters(), 0.01)
for _ in range(30):
    optimizer.zero_grad()
    nn.functional.cross_entropy(network(standardised(images)), labels).backward()
    optimizer.step()
network.eval()

example = (standardised(images[:1]),)
# PyTorch's defaults: a batch of one, and the weights in default.onnx.data.
torch.onnx.export(network, example, "default.onnx")
model = onnx.load("default.onnx", load_external_data=False)
for node in model.graph.node:
    del node.metadata_props[:]  # stack traces, with this computer's paths
onnx.save(model, "default.onnx")

# The older exporter with every size free, as timm and Ultralytics call it.
free = {"input0": {0: "batch", 2: "height", 3: "width"}, "output0": {0: "batch"}}
names = {"input_names": ["input0"], "output_names": ["output0"]}
torch.onnx.export(network, example, "free.onnx", dynamo=False, dynamic_axes=free, **names)

with torch.no_grad():
    probabilities = network(standardised(images[:5])).softmax(1)
np.savez_compressed("answers.npz", images=images[:5].byte(), probabilities=probabilities)
