"""Reads and writes a graph as the bytes of a `.tflite` file."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge_har_convert.tflite.graph import ABSENT, Graph, Operator, Quantization, Tensor

BUFFER_ALIGNMENT = 16
_LAST_BYTE_SIZED_CODE = 127


def _get_enum_names(enumeration: Any) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


_TYPE_NAMES = _get_enum_names(schema.TensorType)
_OPERATOR_NAMES = _get_enum_names(schema.BuiltinOperator)


def read_graph(content: bytes) -> Graph:
    """Parse the main graph of the file `content`."""
    file = ModelEditor(content)
    tensors, _ = file.parse_subgraph(main := file.main)
    ends = main.inputs, main.outputs
    return Graph(*({main.tensors[i].name.decode(): tensors[i] for i in end} for end in ends))


def write_graph(graph: Graph, inner_names: bool = True) -> bytes:
    """Serialize `graph`. OpenVINO and OpenCV need `inner_names`, at 12 bytes per tensor."""
    return ModelEditor().serialize_model(graph, inner_names)


class ModelEditor:
    """Adds operators to a new or existing model, and preserves its existing operators."""

    def __init__(self, content: bytes = b"") -> None:
        main = schema.SubGraphT(tensors=[], operators=[])
        empty = schema.ModelT(3, [], [main], description="edge-har", buffers=[schema.BufferT()])
        model = schema.ModelT.InitFromPackedBuf(content) if content else empty
        self.model, self.main = model, model.subgraphs[0]
        self.codes = [  # older files fill in only the deprecated field
            (_OPERATOR_NAMES[max(x.builtinCode, x.deprecatedBuiltinCode)], x.version)
            for x in model.operatorCodes or ()
        ]
        model.buffers = [  # weights may also lie after the flatbuffer
            _AlignedBuffer(content[x.offset : x.offset + x.size] if x.offset > 1 else x.data)
            for x in model.buffers
        ]
        self._buffer_indices, self._tensor_indices = {b"": 0}, {ABSENT: -1}

    def get_tensor(self, index: int) -> Tensor:
        """Return the main graph's tensor `index`, which added operators may read or write."""
        tensor = self.parse_tensor(self.main.tensors[index])
        self._tensor_indices[tensor] = index
        return tensor

    def parse_subgraph(self, subgraph: Any) -> tuple[list[Tensor], list[Operator]]:
        """Return the tensors and the operators of `subgraph`, in the file's order."""
        tensors, operators = [*map(self.parse_tensor, subgraph.tensors), ABSENT], []  # index -1
        for stored in subgraph.operators or ():
            code, version = self.codes[stored.opcodeIndex]
            ends = (
                [tensors[x] for x in ([] if io is None else io)]
                for io in (stored.inputs, stored.outputs)
            )
            options = stored.builtinOptions or stored.builtinOptions2
            operators.append(Operator(code, next(ends), next(ends), options, version=version))
        return tensors[:-1], operators

    def parse_tensor(self, stored: Any) -> Tensor:
        shape = () if stored.shape is None else tuple(map(int, stored.shape))
        tensor = Tensor(shape, np.dtype(_TYPE_NAMES[stored.type].lower()))
        if content := self.model.buffers[stored.buffer].content:
            tensor.data = np.frombuffer(content, tensor.dtype).reshape(shape)
        scales = stored.quantization if tensor.dtype.kind != "f" else None
        if scales and scales.scale is not None and len(scales.scale):
            zero_point = int(scales.zeroPoint[0])
            tensor.quantization = Quantization(scales.scale, zero_point, scales.quantizedDimension)
        return tensor

    def insert_operators(self, operators: list[Operator], position: int) -> None:
        self.main.operators[position:position] = map(self._serialize_operator, operators)

    def serialize_model(self, graph: Graph, inner_names: bool = True) -> bytes:
        """Append the operators of `graph`, adopt its inputs and outputs, and return the file."""
        inputs = [schema.TensorMapT(k, self.add_tensor(x)) for k, x in graph.inputs.items()]
        outputs = [schema.TensorMapT(k, self.add_tensor(x)) for k, x in graph.outputs.items()]
        self.main.inputs = [io.tensorIndex for io in inputs]
        self.main.outputs = [io.tensorIndex for io in outputs]
        self.insert_operators(operators := graph.list_operators(), len(self.main.operators))
        names, layer = {io.tensorIndex: io.name for io in (*inputs, *outputs)}, ""
        for op in operators if inner_names else ():  # one name marks where each layer begins
            ends = (self._tensor_indices[x] for x in (op.outputs[0], op.inputs[-1]))
            if op.layer not in ("", layer) and (free := [x for x in ends if x not in names]):
                names[free[0]], layer = f"{free[0]:x} {op.layer}", op.layer
        for index, stored in enumerate(self.main.tensors):
            original = (stored.name or b"").decode(errors="replace")  # in a wrapped file
            inner = original if "/" in original else f"{index:x}"
            stored.name = names.get(index, inner if inner_names else None)
        self.main.name = self.main.name or "main"  # OpenCV dereferences it unchecked
        model = self.model
        model.signatureDefs = [schema.SignatureDefT(inputs, outputs, "serving_default")]
        model.metadata = None  # it describes the old inputs and outputs
        return self.pack_model()

    def pack_model(self) -> bytes:
        builder = flatbuffers.Builder(sum(len(x.content) for x in self.model.buffers) + (1 << 16))
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(memoryview(builder.Bytes)[builder.Head() :])  # Output() would copy it twice

    def _serialize_operator(self, operator: Operator) -> Any:
        if (key := (operator.code, operator.version)) not in self.codes:
            code = getattr(schema.BuiltinOperator, operator.code)
            stored = schema.OperatorCodeT(min(code, _LAST_BYTE_SIZED_CODE), None, key[1], code)
            self.model.operatorCodes.append(stored)
            self.codes.append(key)
        options = type(operator.options).__name__.removesuffix("T") if operator.options else "NONE"
        return schema.OperatorT(
            opcodeIndex=self.codes.index(key),
            inputs=list(map(self.add_tensor, operator.inputs)),
            outputs=list(map(self.add_tensor, operator.outputs)),
            builtinOptionsType=getattr(schema.BuiltinOptions, options),
            builtinOptions=operator.options,
        )

    def add_tensor(self, tensor: Tensor) -> int:
        if tensor not in self._tensor_indices:
            self._tensor_indices[tensor] = len(self.main.tensors)
            self.main.tensors.append(self._serialize_tensor(tensor))
        return self._tensor_indices[tensor]

    def add_buffer(self, content: bytes) -> int:
        # Unrolled steps and recomputed edges repeat their weights: store equal bytes once.
        if content not in self._buffer_indices:
            self._buffer_indices[content] = len(self.model.buffers)
            self.model.buffers.append(_AlignedBuffer(content))
        return self._buffer_indices[content]

    def _serialize_tensor(self, tensor: Tensor) -> Any:
        buffer = self.add_buffer(b"" if tensor.data is None else tensor.data.tobytes())
        kind = getattr(schema.TensorType, tensor.dtype.name.upper())
        stored = schema.TensorT(list(tensor.shape), kind, buffer)
        if quantization := tensor.quantization:
            stored.quantization = schema.QuantizationParametersT(
                scale=quantization.scale.astype(np.float32),
                zeroPoint=np.full(len(quantization.scale), quantization.zero_point, np.int64),
                quantizedDimension=quantization.axis,
            )
        return stored


class _AlignedBuffer:
    """Replaces the schema's BufferT, which omits the alignment that kernels expect."""

    def __init__(self, content: Any) -> None:
        self.content = b"" if content is None else bytes(content)

    def Pack(self, builder: Any) -> Any:
        builder.Prep(BUFFER_ALIGNMENT, len(self.content))
        data = builder.CreateByteVector(self.content) if self.content else None
        schema.BufferStart(builder)
        if data:
            schema.BufferAddData(builder, data)
        return schema.BufferEnd(builder)
