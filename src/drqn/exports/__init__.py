"""Exports a model as a SavedModel, LiteRT or ONNX graph, from the raw observation to the action."""
