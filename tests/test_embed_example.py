"""examples/embed.py against the model's published ONNX export, run by ONNX Runtime."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import treadle as td

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[1] / "examples" / "embed.py"
TEXTS = ["some text", "", "Ünïcode, and a sentence that is rather longer than the others. " * 3]
WITHOUT_TORCH = (
    "import runpy, sys; sys.modules['torch'] = None; del sys.argv[0]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


@pytest.fixture(scope="module")
def reference():
    hub = pytest.importorskip("huggingface_hub")
    onnxruntime = pytest.importorskip("onnxruntime")
    tokenizers = pytest.importorskip("tokenizers")
    try:
        model = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        vocabulary = hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    session = onnxruntime.InferenceSession(model)
    tokenizer = tokenizers.Tokenizer.from_file(vocabulary).compile()

    def embed(text):
        ids = np.array([tokenizer.encode(text, padding=None).ids])
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, feed)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    return np.array([embed(text) for text in TEXTS])


@pytest.mark.parametrize("device", ["cpu", "webgpu", "opencl"])
def test_embeddings_match_the_reference(device, reference):
    try:
        td.device(device)
    except td.TreadleError as error:
        pytest.skip(str(error))
    command = [sys.executable, "-c", WITHOUT_TORCH, EXAMPLE, "--json", "--device", device, *TEXTS]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert np.abs(np.array(json.loads(done.stdout)) - reference).max() < 1e-4
