"""Models that run without Stapes. Only this package touches torch.jit or ONNX."""
