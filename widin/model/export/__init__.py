"""A saved model as ONNX, with all that it needs to run without PyTorch."""
