"""A packed network rewritten as one graph, which ONNX Runtime runs with no Python in between."""
