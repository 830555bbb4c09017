"""PyTorch's and ONNX Runtime's sides of the blas benchmark, each on every core."""

import importlib
import os

from harness import Case, Unavailable


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def load(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Unavailable(f"{name} is not installed") from None


def torch_case(operation, arrays, check):
    """Times `operation(torch.nn.functional, *tensors)`."""
    torch = load("torch")
    torch.set_num_threads(cores())
    torch.set_grad_enabled(False)
    tensors = [torch.from_numpy(array).clone() for array in arrays]  # in its own aligned memory

    def run():
        return operation(torch.nn.functional, *tensors)

    return Case(run, lambda: check(run().numpy()))


def onnx_session(model):
    runtime = load("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = cores()
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnx_case(nodes, x, constants, check):
    """`nodes` are (operator, inputs, attributes). The result of node i is named str(i)."""
    onnx = load("onnx")
    helper, last = onnx.helper, str(len(nodes) - 1)
    graph = helper.make_graph(
        [
            helper.make_node(operator, inputs, [str(i)], **attributes)
            for i, (operator, inputs, attributes) in enumerate(nodes)
        ],
        "benchmark",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info(last, onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    session = onnx_session(model.SerializeToString())

    def run():
        return session.run(None, {"x": x})[0]

    return Case(run, lambda: check(run()))
