"""Makes ONNX graphs from PyTorch models."""
