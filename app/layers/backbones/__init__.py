"""The layers from which pretrained backbones are rebuilt."""
