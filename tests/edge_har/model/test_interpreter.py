from edge_har.model.interpreter import Interpreter
from edge_har_convert.tflite import build, flatbuffer
from edge_har_convert.tflite.graph import Graph, Tensor


def test_graph_output_may_be_a_scalar():
    x = Tensor((1,))
    graph = Graph({"x": x}, {"y": build.reshape(build.apply_affine(x, 2, 0), ())})
    interpreter = Interpreter(flatbuffer.write_graph(graph))
    interpreter.inputs["x"][:] = 3
    interpreter.invoke()
    assert interpreter.outputs["y"] == 6
