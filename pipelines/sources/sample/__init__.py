"""The built-in sample of Fashion-MNIST. README.md beside this file gives its origin."""

from dataclasses import replace
from pathlib import Path

from pipelines.settings import DataSettings
from pipelines.sources.known import FASHION_MNIST
from pipelines.sources.npz import open_npz
from pipelines.sources.source import Source

SAMPLE_PATH = Path(__file__).with_name("fashion-mnist-sample.npz")


def open_sample(settings: DataSettings) -> Source:
    named = replace(settings, class_names=settings.class_names or FASHION_MNIST)
    source = open_npz(SAMPLE_PATH, named)
    return replace(source, title="fashion-sample", location=None, is_published=True)
