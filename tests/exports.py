"""Running the export stage."""

from helpers import stapes

ALL = "export.formats=[onnx,onnx_int8,torch_export]"


def export(model, data, out, settings):
    return stapes("export", "--model", model, "--data", data, "--out", out, "--set", settings)
