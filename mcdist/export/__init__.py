"""A trained model as a file that is usable without mcdist: JSON, ONNX or C."""

FORMATS = ("json", "onnx", "c")
