"""Compares the Llama of examples/ with Hugging Face Transformers, in f32 on the CPU.

It compares 50 greedy tokens, and the logits of the prompt and of those tokens. Without a folder it
makes a tiny random model with llama3 rope scaling, in bf16 shards. It downloads nothing.

Examples:
  python3 bench/peers/llama.py SmolLM2-135M-Instruct --braze build/bin/llama_example
  python3 bench/peers/llama.py --braze build/bin/llama_example
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

from gpt2 import Figures, generate, logits_of, matches

TEXT = "Alan Turing theorized that computers would one day become"
COUNT = 50


def save_tiny_model(folder: Path) -> list[int]:
    """Returns a prompt for it."""
    rope = {
        "rope_type": "llama3",
        "rope_theta": 500.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    }
    config = transformers.LlamaConfig(
        vocab_size=256,
        hidden_size=96,
        intermediate_size=160,
        num_hidden_layers=3,
        num_attention_heads=6,
        num_key_value_heads=2,
        head_dim=32,
        max_position_embeddings=512,
        rope_parameters=rope,
        initializer_range=0.15,  # with the default, attention hardly depends on the positions
    )
    torch.manual_seed(1)
    model = transformers.LlamaForCausalLM(config)
    for parameter in model.parameters():
        if parameter.ndim == 1:  # gains start as 1, which would hide mistakes
            parameter += 0.2 * torch.randn_like(parameter)
    model.bfloat16().save_pretrained(folder, max_shard_size="100KB")
    return list(torch.randint(config.vocab_size, (100,)).tolist())


def run_braze(command: list[str], model: Path, prompt: list[int], logits: Path) -> Figures:
    options = ["--dtype", "f32", "--ignore-eos", "--logits", str(logits)]
    result = subprocess.run(
        [*command, *options, str(model), str(COUNT), *map(str, prompt)],
        env=os.environ | {"BRAZE_DEVICE": "cpu"},
        stdout=subprocess.PIPE,
        check=False,
    )
    if result.returncode:
        sys.exit("llama.py: Braze's side failed")
    return {"tokens": np.array([*map(int, result.stdout.split())]), "logits": np.load(logits)}


def check(args: argparse.Namespace, scratch: Path) -> bool:
    if args.folder:
        folder = args.folder
        prompt = args.ids or transformers.AutoTokenizer.from_pretrained(folder).encode(TEXT)
    else:
        folder = scratch / "model"
        prompt = save_tiny_model(folder)
    ours = run_braze(args.braze, folder, prompt, scratch / "logits.npy")

    model = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    model.generation_config = transformers.GenerationConfig()  # without the folder's penalties
    print(f"PyTorch {torch.__version__}, Transformers {transformers.__version__}")
    text = prompt + ours["tokens"][:-1].tolist()
    return matches(ours, logits_of(model, text), generate(model, prompt, COUNT))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    option = parser.add_argument
    option("folder", nargs="?", type=Path, help="of a Hugging Face model")
    option("ids", nargs="*", type=int, help="the prompt (default: from the folder's tokenizer)")
    option("--braze", nargs="+", default=["llama_example"], help="the command for Braze's side")
    args = parser.parse_args()
    if args.folder and not args.folder.is_dir():
        parser.error(f"{args.folder} is not a folder")
    with tempfile.TemporaryDirectory(prefix="braze-llama-") as scratch:
        return 0 if check(args, Path(scratch)) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"llama.py: {error}")
