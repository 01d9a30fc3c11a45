"""Networks as graphs of tensors: `torch.export` programs, and ONNX in fp32 and int8."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stapes.errors import StapesError
from stapes.export.archives import require_whole
from stapes.export.config import EXPORT_AGAIN, require_onnx

SUFFIXES = {"onnx": ".onnx", "onnx_int8": ".onnx", "torch_export": ".pt2"}
Run = Callable[..., Sequence[Tensor]]


class Graph(NamedTuple):
    module: nn.Module  # it returns a tuple
    # Examples. The first axis is the batch, and of three axes, the second is time.
    inputs: Mapping[str, Tensor]
    outputs: Sequence[str]


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters warn of their own internals, which a user can do nothing about."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def trace(graph: Graph) -> Any:
    free = torch.export.Dim.DYNAMIC
    axes = [dict.fromkeys(range(1 + (own.dim() == 3)), free) for own in graph.inputs.values()]
    with _quietly(), whole_lstms():
        program = torch.export.export(
            graph.module.eval(), (*graph.inputs.values(),), dynamic_shapes=axes
        )
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)  # it has this machine's paths
    return program


def save_program(program: Any, path: Path) -> None:
    # With its examples it would refuse lengths that it handles well, such as a batch of one.
    program = copy(program)
    program.example_inputs = None
    with _quietly(), io.BytesIO() as archive:  # torch aborts the process if a write fails
        torch.export.save(program, archive)
        path.write_bytes(archive.getvalue())


def save_onnx(program: Any, graph: Graph, metadata: Mapping[str, object], path: Path) -> None:
    from onnxscript.optimizer import optimize_ir

    with _quietly(), whole_lstms():
        names: Any = {"input_names": [*graph.inputs], "output_names": graph.outputs}
        converted: Any = torch.onnx.export(program, verbose=False, opset_version=18, **names)
        # Unless an LSTM's large weights are put in ONNX's order now, they cannot be quantised.
        reordering = {"Slice", "Concat", "Unsqueeze"}
        optimize_ir(converted.model, should_fold=lambda node: node.op_type in reordering or None)
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # the converter's own stack traces
    converted.model.metadata_props.update({key: str(value) for key, value in metadata.items()})
    converted.save(path, external_data=False)


def quantise(source: Path, path: Path) -> None:
    """Weights in int8, and activations scaled as they come.

    Convolutions are slower that way, so they stay as they are unless they hold most of the weights.
    """
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(source)
    sizes = {weight.name: weight.ByteSize() for weight in model.graph.initializer}
    convolved = sum(
        sizes.get(node.input[1], 0) for node in model.graph.node if node.op_type == "Conv"
    )
    kinds = ["MatMul", "LSTM"]
    if 2 * convolved > sum(sizes.values()):
        kinds.append("Conv")
    del model.graph.value_info[:]  # it would contradict the weights that the quantiser transposes
    with _quietly():
        # Seven bits, since without VNNI a processor's sums of products would saturate.
        quantize_dynamic(model, path, kinds, per_channel=True, reduce_range=True)


def load_graph(path: Path) -> Run:
    """A `torch.export` file is a program: trust it."""
    if path.suffix == ".onnx":
        require_onnx("onnxruntime")
    else:
        require_whole(path)
    try:
        with _quietly(), path.open("rb") as stream:
            return (
                _session(stream.read())
                if path.suffix == ".onnx"
                else torch.export.load(stream).module()
            )
    except Exception as error:  # each runtime has kinds of its own
        raise StapesError(
            f"{path}: cannot be loaded ({str(error)[:200]}). {EXPORT_AGAIN}"
        ) from None


def _session(model: bytes) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    options.add_session_config_entry(
        "session.intra_op.allow_spinning", "0"
    )  # torch's threads work too
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [given.name for given in session.get_inputs()]

    def run(*inputs: Tensor) -> list[Tensor]:
        arrays = {name: own.numpy() for name, own in zip(names, inputs, strict=True)}
        return list(map(torch.from_numpy, session.run(None, arrays)))

    return run


@contextmanager
def whole_lstms() -> Iterator[None]:
    """To learn the shape of an LSTM's output, torch would unroll it, and so fix the frames."""

    def shapes(inputs: Tensor, state: list[Tensor], *_: Any) -> tuple[Tensor, ...]:
        return inputs.new_empty(*inputs.shape[:2], state[0].size(2)), *map(torch.empty_like, state)

    operator, key = torch.ops.aten.lstm.input, torch._C.DispatchKey.CompositeImplicitAutograd
    tables: Any = (operator.py_kernels, key), (torch._decomp.decomposition_table, operator)
    usual = [table[at] for table, at in tables]
    try:
        for table, at in tables:
            table[at] = shapes
        operator._dispatch_cache.clear()
        yield
    finally:
        for (table, at), own in zip(tables, usual, strict=True):
            table[at] = own
        operator._dispatch_cache.clear()
