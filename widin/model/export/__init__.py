"""A saved model as ONNX, with all that it needs to run without PyTorch."""

from widin.model.export.graph import export_onnx

__all__ = ["export_onnx"]
