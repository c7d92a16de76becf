"""Saving a layer or a model whose arguments include other layers."""

import inspect
from typing import Any, Self

import keras


class Composite:
    """Mix in before the Keras class. Each argument of `__init__` must be an attribute too."""

    def arguments(self) -> dict[str, Any]:
        names = inspect.signature(type(self).__init__).parameters.keys()
        return {name: getattr(self, name) for name in names if name not in ("self", "kwargs")}

    def replace(self, **changes: Any) -> Self:
        """A copy with these arguments changed. It shares all other layers and their weights."""
        return type(self)(**self.arguments() | changes)

    def get_config(self) -> dict[str, Any]:
        own = keras.saving.serialize_keras_object(self.arguments())
        return keras.Layer.get_config(self) | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))
