"""For a model file that cannot be run here, the line that converts it. No pickle is ever loaded."""

import shlex
import zipfile
from contextlib import suppress
from pathlib import Path

import h5py

from app.models.loading import is_from_keras_2

_PYTORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".torchscript")
_EXAMPLE = "(torch.zeros(1, 3, 224, 224),)"
_OWN_SIZE = "with its own input shape"


def why_unreadable(path: Path) -> str:
    """What `path` is and what to do about it, for one that is no model in a format that we run."""
    if path.is_file() and path.suffix.lower() in _PYTORCH_SUFFIXES:
        return f"{path} is a PyTorch file. {_pytorch_advice(path)}"
    if path.is_file() and h5py.is_hdf5(path):
        return f"{path} is an HDF5 file. {_hdf5_advice(path)}"
    return f"{path} is not a run, an export, a .keras or .onnx file, or a SavedModel's folder."


def keras_2_advice(path: Path) -> str:
    code = "import sys, tf_keras; tf_keras.models.load_model(sys.argv[1], compile=False)"
    line = _command(f"{code}.export(sys.argv[2])", path, "")
    return f"Convert it with Keras 2 (pip install tf-keras), and score the new folder:\n{line}"


def _hdf5_advice(path: Path) -> str:
    if is_from_keras_2(path) and _has_layers(path):
        return keras_2_advice(path)
    if not _has_layers(path):
        return (
            "It holds no whole model. Load its weights in the program that builds the model, "
            'and there call:\nmodel.save("model.keras")'
        )
    code = "import sys, keras; keras.saving.load_model(sys.argv[1], compile=False)"
    line = _command(f"{code}.save(sys.argv[2])", path, ".keras")
    return f"Convert it, and score the new file:\n{line}"


def _has_layers(path: Path) -> bool:
    with suppress(OSError), h5py.File(path) as file:
        return "model_config" in file.attrs
    return False


def _pytorch_advice(path: Path) -> str:
    members, pickled = {}, b""
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as archive:
        members = {Path(name).name: name for name in archive.namelist()}
        pickled = archive.read(members["data.pkl"])
    if "constants.pkl" in members:  # TorchScript, which holds its own code
        model = "torch.jit.load(sys.argv[1], 'cpu').eval()"
        code = (
            f"import sys, torch; torch.onnx.export({model}, {_EXAMPLE}, sys.argv[2], dynamo=False)"
        )
        line = _command(code, path, ".onnx")
        return f"Convert it to ONNX (pip install onnx), {_OWN_SIZE}:\n{line}"
    if b"ultralytics.nn" in pickled:
        return f"Convert it to ONNX:\nyolo export {shlex.quote(f'model={path}')} format=onnx"
    return (
        "Convert it to ONNX (pip install onnxscript) in the program that builds and loads the "
        f'model, {_OWN_SIZE}:\ntorch.onnx.export(model.cpu().eval(), {_EXAMPLE}, "model.onnx")'
    )


def _command(code: str, path: Path, suffix: str) -> str:
    converted = path.with_name(f"{path.stem}-converted{suffix}")
    return f'python -c "{code}" {shlex.join([str(path), str(converted)])}'
