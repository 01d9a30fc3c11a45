"""Export to TorchScript, ONNX and `torch.export`. Only this package uses torch.jit or ONNX."""
