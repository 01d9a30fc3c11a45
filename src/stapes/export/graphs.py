"""Tracing, saving and loading graphs: `torch.export` programs, and ONNX in fp32 and int8."""

import io
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from stapes.config.export import Format, require_packages
from stapes.errors import StapesError
from stapes.export.archives import require_whole
from stapes.export.layout import EXPORT_AGAIN, SUFFIXES

Run = Callable[..., Sequence[Tensor]]  # a loaded graph, from its input tensors to its outputs


class Graph(NamedTuple):
    """A module to export.

    Attributes:
        module: It takes tensors, and returns a tuple of tensors.
        inputs: An example of each input, by its ONNX name.
        outputs: The ONNX names of the outputs.
        free_axes: For each input, the axes whose sizes may vary. By default that is the first,
            which is the batch, and in an input with three axes the second, which is time.
    """

    module: nn.Module
    inputs: Mapping[str, Tensor]
    outputs: Sequence[str]
    free_axes: Sequence[Sequence[int]] = ()


class Parts:
    """A model's graphs, which are traced once for all the formats that have them.

    Args:
        graphs: By the name of each one's file.
        metadata: What sherpa-onnx needs in each.
    """

    def __init__(
        self, graphs: Mapping[str, Graph], metadata: Mapping[str, Mapping[str, object]]
    ) -> None:
        self.graphs, self.metadata = graphs, metadata

    @cached_property
    def _programs(self) -> dict[str, ExportedProgram]:
        return {name: trace(graph) for name, graph in self.graphs.items()}

    def save(self, name: Format, folder: Path) -> None:
        """Write them in one format. int8 starts from any fp32 folder beside this one."""
        for part, program in self._programs.items():
            file = folder / f"{part}{SUFFIXES[name]}"
            converted = program, self.graphs[part], self.metadata.get(part, {})
            if name == "torch_export":
                save_program(program, file)
            elif not name.endswith("int8"):
                save_onnx(*converted, file)
            elif (fp32 := folder.with_name(name.removesuffix("_int8")) / file.name).exists():
                quantise(fp32, file)
            else:
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                    save_onnx(*converted, fp32 := Path(scratch, file.name))
                    quantise(fp32, file)


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporters' warnings about their internals, which a user cannot act on."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def trace(graph: Graph) -> ExportedProgram:
    """Trace a graph with `torch.export`, keeping its free axes dynamic."""
    examples, axes = (*graph.inputs.values(),), torch.export.ShapesCollection()
    free_axes = graph.free_axes or [[0, 1] if each.dim() == 3 else [0] for each in examples]
    for example, free in zip(examples, free_axes, strict=True):
        axes[example] = dict.fromkeys(free, torch.export.Dim.DYNAMIC)
    with _quietly(), _without_unrolling_lstms(), torch.backends.mkldnn.flags(enabled=False):
        program = torch.export.export(graph.module.eval(), examples, dynamic_shapes=axes)
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)  # it has this machine's paths
    return program


def save_program(program: ExportedProgram, path: Path) -> None:
    """Write a traced program as a `.pt2` file."""
    # Saved with its example inputs, it would refuse valid sizes, such as a batch of one.
    program = copy(program)
    program.example_inputs = None
    with _quietly(), io.BytesIO() as archive:  # torch aborts the process if a write fails
        torch.export.save(program, archive)
        path.write_bytes(archive.getvalue())


def save_onnx(
    program: ExportedProgram, graph: Graph, metadata: Mapping[str, object], path: Path
) -> None:
    """Convert a traced program to one ONNX file, with the graph's names and this metadata."""
    from onnxscript.optimizer import optimize_ir

    with _quietly(), _without_unrolling_lstms():
        converted = torch.onnx.export(
            program,
            input_names=[*graph.inputs],
            output_names=graph.outputs,
            opset_version=18,
            verbose=False,
        )
        assert converted is not None
        # Unless an LSTM's large weights are put in ONNX's order now, they cannot be quantised.
        reordering = {"Slice", "Concat", "Unsqueeze"}
        optimize_ir(converted.model, should_fold=lambda node: node.op_type in reordering or None)
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # the converter's own stack traces
    converted.model.metadata_props.update({key: str(value) for key, value in metadata.items()})
    converted.save(path, external_data=False)  # beyond 2 GB, it adds a file all the same


def quantise(source: Path, path: Path) -> None:
    """Write an ONNX file with dynamic int8 quantisation: activations are scaled at run time.

    Quantised convolutions are slower, so they stay in fp32 unless they hold most of the weights.
    """
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(source)
    sizes = {weight.name: weight.ByteSize() for weight in model.graph.initializer}
    convolution_bytes = sum(
        sizes.get(node.input[1], 0) for node in model.graph.node if node.op_type == "Conv"
    )
    op_types = ["MatMul", "LSTM"]
    if 2 * convolution_bytes > sum(sizes.values()):
        op_types.append("Conv")
    del model.graph.value_info[:]  # it would contradict the weights that the quantiser transposes
    # A stream's position encodings are constants with an axis of heads, which the runtime cannot
    # take quantised by channel.
    stacked = {weight.name for weight in model.graph.initializer if len(weight.dims) > 2}
    left = [n.name for n in model.graph.node if n.op_type == "MatMul" and n.input[1] in stacked]
    with _quietly():
        # reduce_range uses seven bits, since on a CPU without VNNI the sums would saturate.
        quantize_dynamic(
            model, path, op_types, per_channel=True, reduce_range=True, nodes_to_exclude=left
        )


def load_graph(path: Path) -> Run:
    """Load an ONNX or `.pt2` file as a function. A `.pt2` file holds code: it must be trusted."""
    if path.suffix == ".onnx":
        require_packages("ONNX", "onnxruntime")
    else:
        require_whole(path)
    try:
        with _quietly(), path.open("rb") as stream:
            if path.suffix == ".onnx":
                return _onnx_runner(stream.read())
            return torch.export.load(stream).module()
    except Exception as error:  # each runtime has its own exception types
        raise StapesError(
            f"{path}: cannot be loaded ({str(error)[:200]}). {EXPORT_AGAIN}"
        ) from None


def _onnx_runner(model: bytes) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    # Idle threads must not spin, since torch's threads need the same cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [node.name for node in session.get_inputs()]

    def run(*inputs: Tensor) -> list[Tensor]:
        arrays = {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)}
        return list(map(torch.from_numpy, session.run(None, arrays)))

    return run


@contextmanager
def _without_unrolling_lstms() -> Iterator[None]:
    """Keep LSTMs from being unrolled while tracing.

    torch unrolls an LSTM to learn the shape of its output, which fixes the number of frames. This
    replaces that decomposition with a function that gives only the shapes.
    """

    def shapes(inputs: Tensor, state: list[Tensor], *_: object) -> tuple[Tensor, ...]:
        return inputs.new_empty(*inputs.shape[:2], state[0].size(2)), *map(torch.empty_like, state)

    operator, key = torch.ops.aten.lstm.input, torch._C.DispatchKey.CompositeImplicitAutograd
    kernels, decompositions = operator.py_kernels, torch._decomp.decomposition_table
    originals = kernels[key], decompositions[operator]
    try:
        kernels[key] = decompositions[operator] = shapes
        operator._dispatch_cache.clear()
        yield
    finally:
        kernels[key], decompositions[operator] = originals
        operator._dispatch_cache.clear()
