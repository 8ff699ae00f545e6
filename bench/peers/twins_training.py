"""The programs of bench/twins/training.cc, as users of PyTorch and JAX would write them."""

import itertools

from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins


def attn_train(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    x = [inputs[name].requires_grad_() for name in ("queries", "keys", "values")]

    def attend(q: Array, k: Array, v: Array) -> Array:
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    forward = optimise(attend)

    def call() -> State:
        y = forward(*x)
        return y.detach(), *torch.autograd.grad(y, x, inputs["cotangent"])

    return call


def linear_ce_train(inputs: Inputs, optimise: Optimise) -> Call:
    import torch
    from torch.nn.functional import cross_entropy, linear

    x = [inputs[name].requires_grad_() for name in ("x", "weights")]
    forward = optimise(lambda x, w, labels: cross_entropy(linear(x, w).float(), labels))

    def call() -> State:
        loss = forward(*x, inputs["labels"])
        return loss.detach(), *torch.autograd.grad(loss, x)

    return call


def gpt2_step(inputs: Inputs, optimise: Optimise) -> Call:
    import torch
    import transformers

    batches = itertools.cycle(inputs.pop("batches"))
    vocabulary, width = inputs["wte.weight"].shape
    device = inputs["wte.weight"].device
    config = transformers.GPT2Config(
        vocab_size=vocabulary,
        n_positions=len(inputs["wpe.weight"]),
        n_embd=width,
        n_head=width // 64,
        n_layer=sum(name.endswith("ln_1.bias") for name in inputs),
        attn_pdrop=0,
        embd_pdrop=0,
        resid_pdrop=0,
        use_cache=False,
    )
    with device:
        model = transformers.GPT2LMHeadModel(config)
    model.transformer.load_state_dict(inputs)
    inputs.clear()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def loss_of(ids: Array) -> Array:
        logits = model(ids[:, :-1]).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())

    forward = optimise(loss_of)

    def call() -> State:
        with torch.autocast(device.type, torch.bfloat16):
            loss = forward(next(batches))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        return (loss.detach(),)

    return call


PARAMETERS = ("b0", "b1", "b2", "w0", "w1", "w2")


def mlp_loss(p: State, x: Array, labels: Array) -> Array:
    import jax
    import jax.numpy as jnp

    logits = jnp.tanh(jnp.tanh(x @ p[3] + p[0]) @ p[4] + p[1]) @ p[5] + p[2]
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def per_example_gradients(inputs: Inputs, optimise: Optimise) -> Call:
    import jax

    gradients = optimise(jax.vmap(jax.grad(mlp_loss), (None, 0, 0)))
    parameters = tuple(inputs[name] for name in PARAMETERS)
    return lambda: gradients(parameters, inputs["x"], inputs["y"])


def hessian_vector_product(inputs: Inputs, optimise: Optimise) -> Call:
    import jax

    def product(p: State, direction: State, x: Array, labels: Array) -> Array:
        return jax.jvp(lambda p: jax.grad(mlp_loss)(p, x, labels), (p,), (direction,))[1]

    compiled = optimise(product)
    parameters, direction = (tuple(inputs[z + name] for name in PARAMETERS) for z in ("", "z"))
    return lambda: compiled(parameters, direction, inputs["x"], inputs["y"])


def inverse_diffusion(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    from jax.numpy import roll

    def loss(unknowns: Array, starts: Array, pictures: Array) -> Array:
        k = jax.nn.sigmoid(unknowns) / 4
        k_down, k_right = (k + roll(k, -1, 0)) / 2, (k + roll(k, -1, 1)) / 2

        def step(_: Array, u: Array) -> Array:
            down, right = k_down * (roll(u, -1, 0) - u), k_right * (roll(u, -1, 1) - u)
            return u + down - roll(down, 1, 0) + right - roll(right, 1, 1)

        ends = jax.vmap(lambda u: jax.lax.fori_loop(0, 480, step, u))(starts)
        roughness = (roll(k, 1, 0) - k) ** 2 + (roll(k, 1, 1) - k) ** 2
        return ((ends - pictures) ** 2).mean() + 0.02 * roughness.mean()

    compiled = optimise(jax.value_and_grad(loss))
    return lambda: compiled(inputs["unknowns"], inputs["starts"], inputs["pictures"])


TWINS = {
    "attn_train": Twins(0.01, eager=attn_train, compile=attn_train),
    "linear_ce_train": Twins(0.01, eager=linear_ce_train, compile=linear_ce_train),
    "gpt2_step": Twins(0.01, compile=gpt2_step),
    "per_example_gradients": Twins(1e-4, jax=per_example_gradients),
    "hessian_vector_product": Twins(1e-4, jax=hessian_vector_product),
    "inverse_diffusion": Twins(1e-4, jax=inverse_diffusion),
}
