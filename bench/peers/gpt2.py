"""Compares the GPT-2 of examples/ with Hugging Face Transformers.

`check` runs the published weights in f32 on the CPU, and compares logits and greedy tokens.
`speed` runs random bf16 weights of the same size, and compares times too. It downloads nothing.

Examples:
  python3 bench/peers/gpt2.py check --braze build/bin/gpt2_bench
  python3 bench/peers/gpt2.py speed --braze build/bin/gpt2_bench
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from worker import keep_caches_in

Array = Any
Model = Any
Figures = dict[str, Any]

PUBLISHED = "openai-community/gpt2"
# "Alan Turing theorized that computers would one day become"
PROMPT = [36235, 39141, 18765, 1143, 326, 9061, 561, 530, 1110, 1716]
PEERS = ("eager", "compile", "static")


def run_braze(args: argparse.Namespace, weights: Path, folder: Path, **request: Array) -> Figures:
    files = [folder / "request.npz", folder / "results.npz"]
    np.savez(files[0], prompt=PROMPT, **request)
    # With every cache empty, as the peers' are.
    caches = {"BRAZE_CACHE_DIR": str(folder / "braze"), "CUDA_CACHE_PATH": str(folder / "cuda")}
    environment = os.environ | caches | {"BRAZE_DEVICE": args.device}
    if subprocess.run([*args.braze, weights, *files], env=environment, check=False).returncode:
        sys.exit("gpt2.py: Braze's side failed")
    return dict(np.load(files[1]))


def load(source: str | Path, dtype: object, device: str) -> Model:
    return transformers.GPT2LMHeadModel.from_pretrained(source, dtype=dtype).to(device).eval()


def logits_of(model: Model, ids: Array) -> Array:
    return model(torch.tensor(ids, device=model.device)[None]).logits[0].float().cpu().numpy()


def generate(model: Model, ids: list[int], count: int, **options: object) -> list[int]:
    prompt = torch.tensor([ids], device=model.device)
    options |= {"max_new_tokens": count, "do_sample": False, "pad_token_id": 0}
    model.generation_config.eos_token_id = None
    text = model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)
    return list(text[0, len(ids) :].tolist())


def verdict(claim: str, holds: object) -> bool:
    print(f"{'ok    ' if holds else 'FAILED'} {claim}", flush=True)
    return bool(holds)


def matches(ours: Figures, logits: Array, tokens: list[int]) -> bool:
    error = np.abs(ours["logits"] - logits).max()
    close = verdict(f"logits differ by at most {error:.1e}", error <= 1e-3)
    same = verdict(f"{len(tokens)} greedy tokens are the same", ours["tokens"].tolist() == tokens)
    return close and same


def check(args: argparse.Namespace, folder: Path) -> bool:
    model = load(PUBLISHED, torch.float32, "cpu")
    tokens = generate(model, PROMPT, 50)
    text = PROMPT + tokens
    weights = Path(transformers.utils.cached_file(PUBLISHED, "model.safetensors"))
    ours = run_braze(args, weights, folder, text=text, rows=range(len(text)), count=50, timed=False)
    right = matches(ours, logits_of(model, text), tokens)
    return right & verdict("nothing is compiled after the third token", ours["late_kernels"] == 0)


def seconds(work: Callable[[], object], calls: int = 1) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    wait()
    return (time.perf_counter() - start) / calls


def time_peer(peer: str, args: argparse.Namespace, folder: Path) -> None:
    keep_caches_in(folder / peer)
    model = load(folder, torch.bfloat16, args.device)
    text = torch.tensor(np.load(folder / "text.npy"), device=args.device)[None]
    called = torch.compile(model) if peer == "compile" else model
    # With a static cache, generate compiles the step and replays it as a CUDA graph.
    options = {"cache_implementation": "static"} if peer == "static" else {}

    def forward() -> Array:
        return called(text, use_cache=False).logits

    def decode() -> list[int]:
        return generate(model, PROMPT, args.tokens, **options)

    figures: Figures = {}
    if peer != "static":
        figures["cold_seconds"] = seconds(lambda: forward()[0, -1].argmax().item())
        figures["forward_seconds"] = statistics.median(seconds(forward, 20) for _ in range(3))
    if peer != "compile":
        decode()
        figures["decode_seconds"] = statistics.median(seconds(decode) for _ in range(3))
    np.savez(folder / f"{peer}.npz", **figures)


def time_peers(args: argparse.Namespace, folder: Path) -> dict[str, Figures]:
    """One after another, so that none shares the machine while it compiles."""
    spawn = multiprocessing.get_context("spawn")
    for peer in args.peers:
        worker = spawn.Process(target=time_peer, args=(peer, args, folder))
        worker.start()
        worker.join(args.timeout)
        worker.kill()
    files = {peer: folder / f"{peer}.npz" for peer in args.peers}
    return {peer: dict(np.load(file)) for peer, file in files.items() if file.exists()}


def agrees(ours: Figures, model: Model, text: Array, rows: Array) -> bool:
    """Both systems round to bf16, so each is compared with the same weights run in f32."""
    theirs = logits_of(model, text)[rows]
    exact = logits_of(model.float(), text)[rows]
    errors = [np.linalg.norm(x - exact) / np.linalg.norm(exact) for x in (ours["logits"], theirs)]
    tokens = ours["tokens"]
    scores = logits_of(model, PROMPT + tokens.tolist())[len(PROMPT) - 1 : -1]
    regret = (scores.max(1) - scores[range(len(tokens)), tokens]).max()
    return (
        verdict(
            f"the logits' relative error is {errors[0]:.1e}, and Transformers' {errors[1]:.1e}",
            errors[0] <= 1.5 * errors[1],
        )
        & verdict(
            f"each decoded token scores within {regret:.1e} of the best",
            regret <= 2 * np.abs(theirs - exact).max(),
        )
        & verdict("nothing is compiled after the third token", ours["late_kernels"] == 0)
    )


def speed(args: argparse.Namespace, folder: Path) -> bool:
    torch.manual_seed(1)
    with torch.device(args.device):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=args.layers)).eval()
    for parameter in model.parameters():
        if parameter.ndim == 1:  # biases start as 0 and gains as 1, which would hide mistakes
            parameter += 0.02 * torch.randn_like(parameter)
    model.bfloat16().save_pretrained(folder)
    text = np.random.default_rng(1).integers(model.config.vocab_size, size=args.length)
    np.save(folder / "text.npy", text)
    rows = np.linspace(0, args.length - 1, 64).astype(np.int64)

    request = {"text": text, "rows": rows, "count": args.tokens, "timed": True}
    ours = run_braze(args, folder / "model.safetensors", folder, **request)
    print("Braze:", *(f"{name}={value:.4g}" for name, value in ours.items() if value.ndim == 0))
    right = agrees(ours, model, text, rows)

    peers = time_peers(args, folder)
    print(f"\nPyTorch {torch.__version__}, Transformers {transformers.__version__}")
    print(f"{'':36}{'peer':9}{'Braze, ms':>11}{'peer, ms':>11}{'speed-up':>10}")
    for name, title, count in (
        ("forward_seconds", f"forward pass of {args.length} tokens", 1),
        ("decode_seconds", f"each of {args.tokens} decoded tokens", args.tokens),
        ("cold_seconds", "loaded weights to first token, cold", 1),
    ):
        for peer in (peer for peer in peers if name in peers[peer]):
            mine, theirs = (1e3 * figures[name] / count for figures in (ours, peers[peer]))
            print(f"{title:36}{peer:9}{mine:11.3f}{theirs:11.3f}{theirs / mine:9.2f}x")
    return right & verdict("every peer finished", peers.keys() == set(args.peers))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    option = parser.add_argument
    option("mode", choices=["check", "speed"])
    option("--braze", nargs="+", default=["gpt2_bench"], help="the command for Braze's side")
    option("--device", help="cpu or cuda (default: cpu to check, cuda for speed)")
    option("--layers", type=int, default=12, help="of the random model")
    option("--length", type=int, default=1024, help="tokens in the timed forward pass")
    option("--tokens", type=int, default=200, help="tokens in the timed decoding")
    option("--timeout", type=int, default=600, help="seconds to allow each peer")
    option("--peers", nargs="+", choices=PEERS, default=PEERS, help="those to time (default: all)")
    args = parser.parse_args()
    args.device = args.device or ("cpu" if args.mode == "check" else "cuda")
    with tempfile.TemporaryDirectory(prefix="braze-gpt2-") as folder:
        return 0 if (check if args.mode == "check" else speed)(args, Path(folder)) else 1


torch.set_grad_enabled(False)  # in the peers' processes too
transformers.logging.disable_progress_bar()
if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"gpt2.py: {error}")
