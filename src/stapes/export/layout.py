"""The files that the `export` stage writes, and the versions of their formats."""

# Where each format goes, within the stage's output.
PLACES = {
    "torchscript": "model.pt",
    "onnx": "onnx",
    "onnx_int8": "onnx_int8",
    "onnx_streaming": "onnx_streaming",
    "onnx_streaming_int8": "onnx_streaming_int8",
    "torch_export": "torch_export",
    "transformers": "transformers",
    "ctranslate2": "ctranslate2",
}
SUFFIXES = {name: ".onnx" for name in PLACES if name.startswith("onnx")}  # of the graphs
SUFFIXES["torch_export"] = ".pt2"
RECORD = "export.json"
SPEED = "speed.json"  # measured times, which alone differ from one run to the next
UNITS = "units.txt"
TOKENS, PIECES = "tokens.txt", "bpe.vocab"  # in a folder of graphs
INPUT_TOKENIZER = "input"  # the folder for the tokenizer of a model whose input is text
LABEL = "stapes.json"  # the metadata inside a TorchScript file
VERSION = 1  # the format version of LABEL, and of the top-level RECORD that lists all exports
# The format version of the RECORD in a folder of graphs. Version 3 allows any tokenizer, and 4 a
# stream or a pretrained model. Each export has the lowest that can describe it, so an older Stapes
# reads what it can.
GRAPHS_VERSION = 4
GRAPHS_VERSION_WITH_ANY_TOKENIZER = 3
GRAPHS_VERSION_WITH_VOCABULARY = 2
EXPORT_AGAIN = "Copy it again, or export the model again."
