"""What the light runtime says when a job needs the full installation."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from scaleproof.errors import UserError


@contextmanager
def missing_packages_explained() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if find_spec("tensorflow"):
            raise
        raise UserError(
            f"This needs {(error.name or 'a package').partition('.')[0]}, which the light runtime "
            "leaves out. It runs exports that have a model.onnx. For the rest, run this in the "
            "checkout: pip uninstall -y scaleproof-runtime && pip install ."
        ) from error
