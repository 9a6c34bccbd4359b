"""Loading and saving models, the packed encoder, scoring and ONNX."""
