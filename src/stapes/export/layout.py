"""The files that the `export` stage writes, and the versions of their formats."""

# Where each format goes, within the stage's output.
PLACES = {
    "torchscript": "model.pt",
    "onnx": "onnx",
    "onnx_int8": "onnx_int8",
    "torch_export": "torch_export",
}
SUFFIXES = {"onnx": ".onnx", "onnx_int8": ".onnx", "torch_export": ".pt2"}  # of the graphs
RECORD = "export.json"
UNITS = "units.txt"
TOKENS = "tokens.txt"  # in a folder of graphs
INPUT_TOKENIZER = "input"  # the folder for the tokenizer of a model whose input is text
LABEL = "stapes.json"  # the metadata inside a TorchScript file
VERSION = 1  # the format version of LABEL, and of the top-level RECORD that lists all exports
# The format version of the RECORD in a folder of graphs. Version 3 allows any tokenizer. A model
# with a `Vocabulary` is still written as version 2, which an older Stapes reads correctly.
GRAPHS_VERSION = 3
GRAPHS_VERSION_WITH_VOCABULARY = 2
EXPORT_AGAIN = "Copy it again, or export the model again."
