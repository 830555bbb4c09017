"""examples/llama.py on the CPU, beside llama.cpp on the same GGUF files and threads."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import harness
import numpy as np
from harness import Case, Goal, Probe, Row, Unavailable
from llm_models import (
    ROOT,
    Ours,
    Theirs,
    folder,
    gguf_file,
    perplexity,
    require_peer,
    text_ids,
    threads,
)

KINDS = {"Q4_0": "int4", "Q8_0": "int8"}
BLOCK_BYTES = {"Q4_0": 18, "Q8_0": 34}
LAYER, LAYER_COPIES = (11008, 4096), 12
PEER = Path(__file__).with_name("llm_peer.py")
PROMPT = "What does the treadle of a loom do?"
SHARED = "TREADLE_BENCH_FOLDER"  # where the sides of a row compare their logits


def agrees(name, logits):
    """With the first side that gave any. Rounded activations move logits by a few hundredths."""
    path = Path(os.environ[SHARED], f"{name}.npy")
    if not path.exists():
        np.save(path, logits)
    return bool(np.corrcoef(logits.ravel(), np.load(path).ravel())[0, 1] > 0.98)


def model_sides(kind, case, **ours):
    def side(model, **settings):
        return lambda: case(partial(model, gguf_file(kind), **settings))

    sides = {"treadle": side(Ours, **{"activations": "int8"} | ours)}
    sides["llama.cpp"] = side(Theirs, flash=True)
    sides["llama.cpp, no flash"] = side(Theirs, flash=False)
    return sides


def decoding(kind, context, steps):
    def case(make):
        model = make(context + steps)
        *earlier, last = text_ids()[:context]
        model.prefill(earlier)
        is_right = agrees(f"{kind} {context}", model.prefill([last], len(earlier)))  # one step

        def run():
            model.decode(context, 2)  # wakes the workers
            start = time.perf_counter()
            model.decode(context, steps)
            return (time.perf_counter() - start) / steps

        return Case(run, lambda: is_right, True)

    return case


def prefilling(kind, count):
    def case(make):
        run = partial(make(count).prefill, text_ids()[:count])
        return Case(run, lambda: agrees(f"{kind} {count}", run()))

    return case


def layer_sides(kind, shape, copies):
    """The copies take turns, so that none stays in a cache. The time is that of one."""

    def case(prepare):
        import gguf

        random, stored = np.random.default_rng(0), gguf.GGMLQuantizationType[kind]
        x = random.standard_normal(shape[1], np.float32)
        blocks = random.integers(0, 256, (shape[0], shape[1] // 32, BLOCK_BYTES[kind]), np.uint8)
        blocks[..., 2:][blocks[..., 2:] == 128] = 0  # a code that Q8_0 never has
        blocks.view(np.float16)[..., 0] = random.uniform(-0.01, 0.01, blocks.shape[:2])
        blocks = blocks.reshape(shape[0], -1)
        run_all, result = prepare(blocks, stored, x)
        expected = gguf.dequantize(blocks[-64:], stored) @ x

        def run():
            times = []
            for _ in range(6):
                start = time.perf_counter()
                run_all()
                times.append((time.perf_counter() - start) / copies)
            return statistics.median(times[1:])

        bound = 0.02 * np.abs(expected).max()
        return Case(run, lambda: bool(np.abs(result()[-64:] - expected).max() < bound), True)

    def treadle(blocks, stored, x):
        from llama_gguf import quantized

        import treadle as td

        with td.use_device("cpu"):
            weight, x, out = quantized(blocks, stored), td.asarray(x), td.empty(shape[0])
            weights = [td.blas.pack(weight, activations="int8") for _ in range(copies)]
            with td.capture() as graph:
                for weight in weights:
                    td.blas.linear(x, weight, out=out)
        return lambda: graph.replay().wait(), out.numpy

    def ggml(repacked, blocks, stored, x):
        require_peer()
        from llm_peer import Products

        products = Products(blocks, stored, x, copies, threads(), repacked)
        if not products.is_supported:
            raise Unavailable(f"ggml does not repack {kind} on this processor")
        return products.run, products.result

    sides = {
        "treadle": treadle,
        "ggml": partial(ggml, False),
        "ggml, repacked": partial(ggml, True),
    }
    return {label: partial(case, prepare) for label, prepare in sides.items()}


def chat_command(side, tokens):
    if side == "treadle":
        options = ["--device=cpu", "--activations=int8", "--cache=float16", f"--tokens={tokens}"]
        return [ROOT / "examples/llama.py", PROMPT, f"--model={gguf_file('Q4_0')}", *options]
    require_peer()
    mapping = ["--no-mmap"] * side.endswith("no mmap")
    return [PEER, gguf_file("Q4_0"), PROMPT, str(tokens), str(threads()), *mapping]


def chat(command):
    """The seconds from a new process's start to its first byte, its reply, and its peak in MB."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, env=environment) as p:
        first = p.stdout.read(1)
        seconds = time.perf_counter() - start
        reply = first + p.stdout.read()
        _, status, usage = os.wait4(p.pid, 0)
        p.returncode = os.waitstatus_to_exitcode(status)
    if p.returncode or not reply.startswith(b"The"):
        raise RuntimeError(f"the chat ended with {p.returncode}, after {reply}")
    return seconds, usage.ru_maxrss * 1024 / 1e6


def first_token(side):
    command = chat_command(side, 1)
    return Case(lambda: chat(command)[0], lambda: True, True)  # `chat` checks the reply


def peak_memory(side):
    command = chat_command(side, 32)
    chat(command)  # fills the cache of kernels
    return chat(command)[1]


def bandwidth(nbytes):
    """In GB/s: the best of ten passes of NumPy's max, with a part of an array for each thread."""
    parts, times = [np.ones(nbytes // 8 // threads(), np.int64) for _ in range(threads())], []
    with ThreadPoolExecutor(threads()) as pool:
        for _ in range(10):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            times.append(time.perf_counter() - start)
    return nbytes / min(times) / 1e9


def perplexities(window, count):
    def probe(name, model, path, **settings):
        def measure():
            return perplexity(partial(model, path(), **settings), window, count)

        return Probe(f"perplexity, {name}", measure, "")

    yield probe("float32", Ours, folder, weights="float32", cache="float32")
    for kind, weights in KINDS.items():
        file = partial(gguf_file, kind)
        yield probe(f"{kind}, llama.cpp", Theirs, file)
        for activations, suffix in (("int8", ""), (None, ", float activations")):
            yield probe(f"{kind}{suffix}", Ours, file, activations=activations)
            name = f"{kind} from quantize{suffix}"
            yield probe(name, Ours, folder, weights=weights, activations=activations)


def rows(options):
    short, long, steps = (8, 40, 2) if options.quick else (64, 2000, 48)
    for kind, at_least in (("Q4_0", 1.3), ("Q8_0", 1.5)):
        yield Row(f"decode {kind}", model_sides(kind, decoding(kind, short, steps)), at_least)
        sides = model_sides(kind, decoding(kind, long, steps))
        yield Row(f"decode {kind} at 2,000", sides, at_least if kind == "Q4_0" else None)
        for count in (128, 512):
            sides = model_sides(kind, prefilling(kind, short if options.quick else count))
            yield Row(f"prefill {kind}, {count} tokens", sides, 1.5)
        case = decoding(kind, short, steps)
        sides = model_sides(kind, case, activations=None)
        yield Row(f"float activations, decode {kind}", sides)
        eager, graph = (model_sides(kind, case, graph=each)["treadle"] for each in (False, True))
        sides = {"treadle": eager, "treadle, graph": graph}
        yield Row(f"no graph, decode {kind}", sides, round(1 / 1.2, 2))
        shape, copies = ((64, 256), 2) if options.quick else (LAYER, LAYER_COPIES)
        yield Row(f"layer 4096x11008 {kind}", layer_sides(kind, shape, copies))
    sides = {side: partial(first_token, side) for side in ("treadle", "llama.cpp")}
    yield Row("first token", sides, 0.5)
    for side in ("treadle", "llama.cpp", "llama.cpp, no mmap"):
        yield Probe(f"peak memory, {side}", partial(peak_memory, side), "MB")
    yield Probe("memory bandwidth", partial(bandwidth, 1 << (20 if options.quick else 30)), "GB/s")
    yield from perplexities(*((16, 1) if options.quick else (512, 6)))


def summary(results):
    def ratio(name, ours, theirs, **bounds):
        if ours in values and theirs in values:
            yield Goal(name, values[ours] / values[theirs], **bounds)

    subprocess.run([sys.executable, PEER], stderr=subprocess.DEVNULL)  # says how it was built
    values = {name: result.value for name, result in results.items() if result.value is not None}
    memory = "peak memory, treadle", "peak memory, llama.cpp"
    yield from ratio("peak memory over llama.cpp's", *memory, at_most=1.5)
    for kind in KINDS:
        for ours in (f"perplexity, {kind}", f"perplexity, {kind} from quantize"):
            theirs = f"perplexity, {kind}, llama.cpp"
            for goal in ratio(f"{ours}, of llama.cpp's", ours, theirs, at_most=100, unit="%"):
                yield goal._replace(value=100 * goal.value)
        for name in (f"decode {kind}", f"layer 4096x11008 {kind}"):
            seconds = results[name].seconds.get("treadle") if name in results else None
            if seconds and "memory bandwidth" in values:
                rate = weight_bytes(name, kind) / statistics.median(seconds) / 1e9
                share = 100 * rate / values["memory bandwidth"]
                yield Goal(f"{name}, weights read as a share of that bandwidth", share, unit="%")


def weight_bytes(row, kind):
    if row.startswith("layer"):
        return LAYER[0] * LAYER[1] // 32 * BLOCK_BYTES[kind]
    from llama_gguf import Reader

    return sum(tensor.n_bytes for tensor in Reader(gguf_file(kind)).tensors)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ[SHARED]:
        harness.main(rows, summary)
