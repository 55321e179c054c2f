"""A model as an ONNX file, recorded from the very operations that `rollout` runs."""
