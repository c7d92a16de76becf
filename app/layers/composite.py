"""Layer configs that follow from the constructor's arguments."""

import inspect
from typing import Any, Self

import keras


class Configurable:
    """Mix in before the Keras class, and keep each argument of `__init__` as an attribute.

    Keras's own automatic config takes only plain values, and stores them as they were passed.
    """

    def arguments(self) -> dict[str, Any]:
        """Those of this class and its bases, without the ones that every Keras layer takes."""
        own = (kind for kind in type(self).__mro__ if issubclass(kind, Configurable))
        names = (name for kind in own for name in inspect.signature(kind.__init__).parameters)
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def get_config(self) -> dict[str, Any]:
        own = keras.tree.map_structure(keras.saving.serialize_keras_object, self.arguments())
        return keras.Layer.get_config(self) | own


class Composite(Configurable):
    """A layer or a model whose arguments include other layers."""

    def replace(self, **changes: Any) -> Self:
        """A copy with these arguments changed. It shares all other layers and their weights."""
        return type(self)(**self.arguments() | changes)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))
