"""The search for a filter pyramid.

`hypermodel.ScaleHyperModel` is the space and the objective, for any KerasTuner script.
`search.tune` is the whole command. This file imports neither, so that flags parse quickly.
"""
