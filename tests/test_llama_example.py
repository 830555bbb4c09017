"""examples/llama.py: a tiny random model against NumPy, and the real one against transformers.

PROMPT and REPLY were recorded from transformers 5.27.1, which needs an older tokenizers than the
example does: apply_chat_template(..., add_generation_prompt=True), and then
from_pretrained(MODEL, dtype=torch.float32).generate(..., do_sample=False, max_new_tokens=24).
"""

import importlib
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import treadle as td

gguf = pytest.importorskip("gguf")
safetensors = pytest.importorskip("safetensors.numpy")

ROOT = Path(__file__).parents[1]
MPIEXEC = Path(sys.executable).with_name("mpiexec")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = json.loads(
    "[1, 9690, 198, 2683, 359, 253, 5356, 5646, 11173, 3365, 3511, 308, 34519, 28, 7018, 411, 407, "
    "19712, 8182, 2, 198, 1, 4093, 198, 1780, 1072, 260, 23365, 290, 282, 253, 39621, 536, 47, 2, "
    "198, 1, 520, 9531, 198]"
)
REPLY = json.loads(
    "[504, 23365, 290, 282, 253, 39621, 314, 253, 3202, 5077, 338, 4566, 253, 4334, 1791, 281, "
    "260, 980, 282, 22144, 30, 657, 314, 253]"
)

TINY = {"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 96, "vocab_size": 260}
TINY |= {"num_attention_heads": 6, "num_key_value_heads": 3, "intermediate_size": 160}
TINY |= {"max_position_embeddings": 64, "rms_norm_eps": 1e-5, "rope_theta": 500.0}
TINY |= {"bos_token_id": 258, "eos_token_id": 259}
TEXT, IDS = "a é12", [258, 97, 32, 195, 169, 49, 50, 259]  # the merge of 1 and 2 must not apply

write_gguf = runpy.run_path(str(ROOT / "benchmarks/llm_gguf.py"))["write_gguf"]


@pytest.fixture
def llama(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    with td.use_device("cpu"):
        yield importlib.import_module("llama")


@pytest.fixture(scope="module")
def weights():
    shapes = {"input_layernorm": (96,), "post_attention_layernorm": (96,)}
    shapes |= {f"self_attn.{name}_proj": (96 if name in "qo" else 48, 96) for name in "qkvo"}
    shapes |= {"mlp.gate_proj": (160, 96), "mlp.up_proj": (160, 96), "mlp.down_proj": (96, 160)}
    shapes = {f"model.layers.{n}.{name}": shape for n in (0, 1) for name, shape in shapes.items()}
    shapes |= {"model.embed_tokens": (260, 96), "lm_head": (260, 96), "model.norm": (96,)}
    normal = np.random.default_rng(0).standard_normal
    return {f"{k}.weight": normal(s, np.float32) / 6 + (len(s) == 1) for k, s in shapes.items()}


@pytest.fixture
def folder(tmp_path, weights):
    """In two shards. Each byte's token is its value."""
    places = {key: f"model-{n % 2}.safetensors" for n, key in enumerate(weights)}
    for file in set(places.values()):
        safetensors.save_file(
            {k: w for k, w in weights.items() if places[k] == file}, tmp_path / file
        )
    unseen = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
    letters = [chr(256 + unseen.index(byte) if byte in unseen else byte) for byte in range(256)]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    by_byte = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    steps = [{"type": "Digits", "individual_digits": True}, by_byte]
    vocabulary = {token: n for n, token in enumerate([*letters, "12", "ab", "<s>", "</s>"])}
    tokenizer = {
        "version": "1.0",
        "model": {"type": "BPE", "vocab": vocabulary, "merges": ["1 2", "a b"]},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": by_byte,
        "added_tokens": [
            {"id": vocabulary[token], "content": token, "special": True, **flags}
            for token in ("<s>", "</s>")
        ],
    }
    template = "{{ bos_token }}{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"
    files = {"config": TINY, "tokenizer": tokenizer}
    files["tokenizer_config"] = {"chat_template": template, "bos_token": "<s>", "eos_token": "</s>"}
    files["model.safetensors.index"] = {"weight_map": places}
    for name, contents in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(contents))
    return tmp_path


def reference_logits(weights, ids):
    """Of the last token, in float64, with no cache."""

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]

    def rotated(x):
        z = (x[..., :8] + 1j * x[..., 8:]) * np.exp(1j * angles)
        return np.concatenate([z.real, z.imag], -1)

    angles = np.arange(len(ids))[:, None, None] * 500.0 ** (-np.arange(8) / 8)
    x = weights["model.embed_tokens.weight"][ids].astype(np.float64)
    for at in ("model.layers.0", "model.layers.1"):
        y = norm(x, f"{at}.input_layernorm")
        q, k, v = (linear(y, f"{at}.self_attn.{n}_proj").reshape(len(x), -1, 16) for n in "qkv")
        scores = np.einsum("shd,thd->hst", rotated(q), rotated(k).repeat(2, 1)) / 4
        shares = np.exp(scores) * np.tri(len(x))
        y = np.einsum("hst,thd->shd", shares / shares.sum(-1, keepdims=True), v.repeat(2, 1))
        x = x + linear(y.reshape(x.shape), f"{at}.self_attn.o_proj")
        y = norm(x, f"{at}.post_attention_layernorm")
        gate, up = linear(y, f"{at}.mlp.gate_proj"), linear(y, f"{at}.mlp.up_proj")
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{at}.mlp.down_proj")
    return linear(norm(x[-1], "model.norm"), "lm_head")


def check_steps(model, weights, tolerance=1e-4, graph=True, cache="float32"):
    ids = list(IDS)
    model.start(13, cache)
    for token in model.generate(IDS, graph, temperature=0):
        logits, expected = model.logits.numpy()[0], reference_logits(weights, ids)
        np.testing.assert_allclose(logits, expected, atol=tolerance * np.abs(expected).max())
        assert token == logits.argmax()
        ids.append(token)
    assert len(ids) == 14


def through(kind, weight):
    kind = gguf.GGMLQuantizationType[kind]
    return gguf.dequantize(gguf.quantize(weight, kind), kind) if weight.ndim == 2 else weight


@pytest.mark.parametrize(("ranks", "graph"), [(1, True), (1, False), (2, True)])
def test_each_step_has_the_reference_logits(llama, folder, weights, monkeypatch, ranks, graph):
    def work(mesh):
        model = llama.Llama(llama.open_checkpoint(str(folder)), tp=mesh.group("tp"))
        check_steps(model, weights, graph=graph)
        return model.config.heads

    monkeypatch.setattr(llama, "PROMPT_PART", 4)
    heads = td.mesh.spawn(work, ranks, td.mesh.TensorParallel(ranks))
    assert heads == ([6] if ranks == 1 else [4, 2])


def test_a_reply_is_printed_in_whole_characters_up_to_its_end(llama, folder, monkeypatch, capsys):
    printed = []

    def generate(self, ids, graph, **sampling):
        assert ids == IDS
        for token in [*"é🦙".encode(), 259, 97]:
            yield token
            printed.append(capsys.readouterr().out)

    monkeypatch.setattr(llama.Llama, "generate", generate)
    llama.main([TEXT, f"--model={folder}", "--device=cpu"])
    assert printed == ["", "é", "", "", "", "🦙"]


@pytest.mark.parametrize("kind", ["Q4_0", "Q8_0", "Q5_1", "F16"])
def test_gguf_weights_and_tokens_are_read_exactly(llama, folder, weights, kind):
    write_gguf(folder, folder / "tiny.gguf", kind)
    checkpoint = llama.open_checkpoint(str(folder / "tiny.gguf"))
    assert checkpoint.encode_chat(TEXT) == IDS
    rows = {"blk.1.ffn_gate": slice(32, 64), "blk.1.ffn_up": slice(0, 7)}
    matrix = checkpoint.matrix(rows, as_stored=True)
    if kind in ("Q4_0", "Q8_0"):
        assert matrix.nbytes == 39 * 3 * (18 if kind == "Q4_0" else 34)
        matrix = td.blas.dequantize(matrix)
    gate, up = (weights[f"model.layers.1.mlp.{name}_proj.weight"] for name in ("gate", "up"))
    expected = through(kind, np.vstack([gate[32:64], up[:7]]))
    np.testing.assert_array_equal(matrix.numpy(), expected.astype(matrix.dtype))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "activations", "cache", "tolerance"),
    [(2, None, "float32", 1e-4), (1, "int8", "int8", 0.1)],
)
def test_a_gguf_model_has_the_reference_logits(
    llama, folder, weights, ranks, activations, cache, tolerance
):
    def work(mesh):
        checkpoint = llama.open_checkpoint(str(folder / "tiny.gguf"))
        model = llama.Llama(checkpoint, activations=activations, tp=mesh.group("tp"))
        check_steps(model, stored, tolerance, cache=cache)

    write_gguf(folder, folder / "tiny.gguf", "Q4_0")
    stored = {k: through("Q4_0" if "layers" in k else "Q8_0", w) for k, w in weights.items()}
    td.mesh.spawn(work, ranks, td.mesh.TensorParallel(ranks))


def refusal(llama, capsys, model, prompt=TEXT):
    with pytest.raises(SystemExit, match="1"):
        llama.main([prompt, f"--model={model}", "--device=cpu"])
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "qwen2"}, "lacks the architecture qwen2"),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, "lacks rope scaling"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "lacks rope scaling"),
        ({"rope_scaling": {"type": "default"}, "rope_parameters": {"type": "yarn"}}, "(yarn)"),
        ({"hidden_act": "gelu"}, "other than silu"),
        ({"num_hidden_layers": 1}, "a use for the weight blk.1."),
        ({"num_hidden_layers": 3}, "but is missing"),
        ({"num_key_value_heads": 6}, "should be (96, 96), but is (48, 96)"),
        ({"max_position_embeddings": 8}, "has 8 tokens, but this model takes 1 to 7"),
    ],
)
def test_other_models_are_refused(llama, folder, capsys, changes, message):
    (folder / "config.json").write_text(json.dumps(TINY | changes))
    assert message in refusal(llama, capsys, folder)


def test_other_files_are_refused(llama, folder, capsys):
    write_gguf(folder, path := folder / "tiny.gguf", "Q4_0")
    whole = path.read_bytes()
    for contents, message in [
        (whole.replace(b"llama", b"gemma"), "lacks the architecture gemma"),
        (whole.replace(b"smollm", b"tekken"), "lacks the tokenizer gpt2 (tekken)"),
        *((whole[:length], "Cannot read") for length in (0, 20, 1500, len(whole) - 100)),
    ]:
        path.write_bytes(contents)
        assert message in refusal(llama, capsys, path)
    assert "can't encode" in refusal(llama, capsys, folder, "\udcff")
    shutil.copy(folder / "config.json", folder / "model-0.safetensors")
    assert "Cannot read" in refusal(llama, capsys, folder)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model-1.safetensors"])
def test_a_damaged_or_missing_file_is_named(llama, folder, capsys, name):
    path = folder / name
    for contents in (path.read_bytes()[:-10], b"[]"):
        path.write_bytes(contents)
        assert f"Cannot read {path}" in refusal(llama, capsys, folder)
    path.unlink()
    assert name in refusal(llama, capsys, folder)


def test_byte_order_marks_and_crlf_change_no_token(llama, folder):
    template = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    (folder / "chat_template.jinja").write_text(template)
    for path in [*folder.glob("*.json"), folder / "chat_template.jinja"]:
        path.write_text(path.read_text() + "\n", "utf-8-sig", newline="\r\n")
    assert llama.open_checkpoint(str(folder)).encode_chat(TEXT) == IDS


def chat(launcher, *arguments):
    try:
        pytest.importorskip("huggingface_hub").hf_hub_download(MODEL, "model.safetensors")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    command = [*launcher, sys.executable, ROOT / "examples/llama.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("device", "count"), [("cpu", 24), ("webgpu", 8), ("opencl", 8)])
def test_float32_gives_the_reference_tokens(device, count):
    try:
        td.device(device)
    except td.TreadleError as error:
        pytest.skip(str(error))
    output = chat([], "--json", f"--device={device}", "--weights=float32", f"--tokens={count}")
    assert json.loads(output) == {"prompt": PROMPT, "reply": REPLY[:count]}


@pytest.mark.slow
@pytest.mark.skipif(not MPIEXEC.exists(), reason="needs mpiexec: pip install mpich")
def test_two_processes_give_the_reference_reply():
    output = chat(
        [MPIEXEC, "-n", "2"], "--tp=2", "--device=cpu", "--weights=float32", "--tokens=10"
    )
    assert output == "The treadle of a loom is a crucial component\n"
