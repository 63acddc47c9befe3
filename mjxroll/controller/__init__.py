"""A run's whole controller as one ONNX file, and its check in a plain MuJoCo loop."""
