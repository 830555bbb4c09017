"""examples/gpt2.py against the greedy tokens of the reference implementation.

They were recorded from transformers 5.27.1, which needs an older tokenizers than the example does:
GPT2LMHeadModel.from_pretrained(MODEL).generate(ids, do_sample=False, max_new_tokens=24).
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[1] / "examples" / "gpt2.py"
MPIEXEC = Path(sys.executable).with_name("mpiexec")
MODEL = "distilbert/distilgpt2"
PROMPT = "The weaver pressed the treadle, and"
TOKENS = json.loads(
    "[464, 356, 8770, 12070, 262, 23153, 293, 11, 290, 262, 1660, 373, 17609, 13, 198, 198, 198, "
    "1, 40, 1101, 407, 1654, 644, 262, 1660, 373, 11, 475, 314, 1101, 1654, 340, 373]"
)


def generate(launcher, *arguments):
    try:
        pytest.importorskip("huggingface_hub").hf_hub_download(MODEL, "model.safetensors")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    command = [*launcher, sys.executable, EXAMPLE, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_with_no_arguments():
    rest = " the water was flowing.\n\n\n\"I'm not sure what the water was, but I'm sure it was\n"
    assert generate([]) == PROMPT + rest


@pytest.mark.skipif(not MPIEXEC.exists(), reason="needs mpiexec: pip install mpich")
@pytest.mark.parametrize("option", ["--tp", "--pp"])
def test_two_processes_give_the_reference_tokens(option):
    output = generate([MPIEXEC, "-n", "2"], PROMPT, "--json", "--device=cpu", option, "2")
    assert json.loads(output) == TOKENS
