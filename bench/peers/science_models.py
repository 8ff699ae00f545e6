"""The parts of models in bench/programs/, each as a user of PyTorch would write it.

Each function takes a row's inputs once, and returns the call to time, which holds the weights as a
module would. `optimise` is torch.compile, or does nothing for the eager peer.
"""

from collections.abc import Callable
from typing import NamedTuple

from expressions import Array
from science_library import Library, State

Call = Callable[[], State]
Optimise = Callable[..., Callable[..., Array]]  # of a function, and torch.compile's keywords

EPSILON = 1e-5
# gpt-fast's setting for quantised weights: Inductor then fuses their conversion into a product.
TUNED = {"coordinate_descent_tuning": True}


class Layer(NamedTuple):
    attention_gain: Array
    query: Array
    key: Array
    value: Array
    output: Array
    mlp_gain: Array
    gate: Array
    up: Array
    down: Array


def rms_norm(xp: Library, x: Array, gain: Array) -> Array:
    return xp.np.nn.functional.rms_norm(x, x.shape[-1:], gain, EPSILON)


def project(xp: Library, x: Array, layer: Layer, cosines: Array, sines: Array) -> State:
    """The queries, keys and values, as [batch, heads, time, head size]."""
    h = rms_norm(xp, x, layer.attention_gain)

    def heads(weight: Array) -> Array:
        y = xp.np.nn.functional.linear(h, weight)
        return y.view(*x.shape[:2], -1, cosines.shape[-1]).transpose(1, 2)

    def rope(y: Array) -> Array:
        first, second = y.chunk(2, -1)
        return y * cosines + xp.np.cat((-second, first), -1) * sines

    return rope(heads(layer.query)), rope(heads(layer.key)), heads(layer.value)


def finish_layer(xp: Library, x: Array, attended: Array, layer: Layer) -> Array:
    linear, silu = xp.np.nn.functional.linear, xp.np.nn.functional.silu
    x = x + linear(attended.transpose(1, 2).reshape(*x.shape[:2], -1), layer.output)
    h = rms_norm(xp, x, layer.mlp_gain)
    return x + linear(silu(linear(h, layer.gate)) * linear(h, layer.up), layer.down)


def llama_decode(
    xp: Library, optimise: Optimise, *inputs: Array, layers: int, has_logits: int
) -> Call:
    torch, functional = xp.np, xp.np.nn.functional
    caches = inputs[: 2 * layers]
    tokens, position, cosines, sines, embedding, final_gain, *weights = inputs[2 * layers :]
    size = len(Layer._fields)
    stack = [Layer(*weights[i : i + size]) for i in range(0, len(weights), size)]

    def step(tokens: Array, position: Array) -> Array:
        x, angles = functional.embedding(tokens, embedding), (cosines[position], sines[position])
        mask = (torch.arange(len(cosines), device=x.device) <= position).view(1, 1, 1, -1)
        for i, layer in enumerate(stack):
            keys, values = caches[2 * i], caches[2 * i + 1]
            query, key, value = project(xp, x, layer, *angles)
            keys[:, :, position] = key
            values[:, :, position] = value
            attended = functional.scaled_dot_product_attention(
                query, keys, values, attn_mask=mask, enable_gqa=True
            )
            x = finish_layer(xp, x, attended, layer)
        return functional.linear(rms_norm(xp, x, final_gain), embedding) if has_logits else x

    optimised = optimise(step, mode="reduce-overhead")
    if optimised is step:
        return lambda: (*caches, step(tokens, position))

    # As a module's parameters and buffers are, so that the CUDA graph does not copy them.
    for tensor in (*caches, cosines, sines, embedding, final_gain, *weights):
        torch._dynamo.mark_static_address(tensor)

    def replay() -> State:
        torch.compiler.cudagraph_mark_step_begin()
        return *caches, optimised(tokens, position)

    return replay


def llama_prefill(
    xp: Library, optimise: Optimise, x: Array, cosines: Array, sines: Array, *weights: Array
) -> Call:
    torch, layer = xp.np, Layer(*weights)

    def forward(x: Array) -> Array:
        attended = torch.nn.functional.scaled_dot_product_attention(
            *project(xp, x, layer, cosines, sines), is_causal=True, enable_gqa=True
        )
        return finish_layer(xp, x, attended, layer)

    return call_of(optimise(forward), x)


def moe(
    xp: Library,
    optimise: Optimise,
    x: Array,
    router: Array,
    up: Array,
    down: Array,
    *,
    capacity: int,
) -> Call:
    torch, functional = xp.np, xp.np.nn.functional
    (tokens, width), experts = x.shape, len(router)
    slots = experts * capacity

    def forward(x: Array) -> Array:
        scores, choices = functional.linear(x.float(), router).topk(2)
        expert = choices.flatten()
        one_hot = expert == torch.arange(experts, device=x.device)[:, None]
        rank = (one_hot.cumsum(1) * one_hot).sum(0) - 1
        kept = rank < capacity
        slot = torch.where(kept, expert * capacity + rank, slots)
        buffer = x.new_zeros(slots + 1, width)
        buffer[slot] = x.repeat_interleave(2, 0)
        y = functional.silu(buffer[:-1].view(experts, capacity, width) @ up) @ down
        answers = y.view(-1, width)[slot.clamp(max=slots - 1)].view(tokens, 2, width)
        gates = scores.softmax(-1) * kept.view(tokens, 2)
        return (answers * gates[..., None]).sum(1).to(x.dtype)

    return call_of(optimise(forward), x)


def int4_gemv(xp: Library, optimise: Optimise, x: Array, packed: Array, scales: Array) -> Call:
    torch = xp.np

    def forward(x: Array) -> Array:
        levels = torch.stack((packed & 15, packed >> 4), -1).view(*scales.shape[:2], -1)
        weights = (levels.to(x.dtype) - 8) * scales
        return torch.nn.functional.linear(x, weights.view(len(packed), -1))

    return call_of(optimise(forward, options=TUNED), x)


def int8_m8(xp: Library, optimise: Optimise, x: Array, weights: Array, scales: Array) -> Call:
    linear = xp.np.nn.functional.linear

    def forward(x: Array) -> Array:
        return linear(x, weights.to(x.dtype)) * scales

    return call_of(optimise(forward), x)


def attn_window_by_mask(
    xp: Library, _: Optimise, q: Array, k: Array, v: Array, *, window: int
) -> Call:
    torch, length = xp.np, q.shape[2]
    mask = torch.ones(length, length, dtype=torch.bool, device=q.device).tril().triu(1 - window)
    return call_of(torch.nn.functional.scaled_dot_product_attention, q, k, v, mask)


def attn_window_by_flex(
    _: Library, optimise: Optimise, q: Array, k: Array, v: Array, *, window: int
) -> Call:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def is_seen(batch: Array, head: Array, query: Array, key: Array) -> Array:
        return (key <= query) & (query - key < window)

    blocks = create_block_mask(is_seen, None, None, q.shape[2], k.shape[2], device=q.device)

    def forward(q: Array, k: Array, v: Array) -> Array:
        return flex_attention(q, k, v, block_mask=blocks)

    return call_of(optimise(forward), q, k, v)


def resnet50(
    xp: Library, optimise: Optimise, images: Array, *weights: Array, **depths: int
) -> Call:
    """torchvision's model. `depths` has the blocks in each stage, from stage1 to stage4."""
    nn = xp.np.nn
    unread = iter(weights)

    def layer(stride: int = 1) -> Array:
        filters = next(unread).permute(0, 3, 1, 2)  # which makes them channels last
        outputs, inputs, taps, _ = filters.shape
        conv = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False, device="meta")
        conv.weight = nn.Parameter(filters)
        norm = nn.BatchNorm2d(outputs, device=filters.device)
        norm.running_mean, norm.running_var = next(unread), next(unread)
        norm.weight, norm.bias = nn.Parameter(next(unread)), nn.Parameter(next(unread))
        return nn.Sequential(conv, norm).eval()

    relu = nn.ReLU(inplace=True)
    stem = nn.Sequential(layer(2), relu, nn.MaxPool2d(3, 2, 1))
    blocks = []
    for stage in range(1, 5):
        for i in range(depths[f"stage{stage}"]):
            stride = 2 if stage > 1 and i == 0 else 1
            branch = nn.Sequential(layer(), relu, layer(stride), relu, layer())
            blocks.append((branch, layer(stride) if i == 0 else nn.Identity()))
    classifier, bias = unread

    def forward(x: Array) -> Array:
        x = stem(x)
        for branch, shortcut in blocks:
            x = relu(branch(x).add_(shortcut(x)))
        return nn.functional.linear(x.mean((2, 3)), classifier, bias)

    # cuDNN times its algorithms for each layer, for this program alone.
    tuned = xp.np.backends.cudnn.flags(enabled=True, benchmark=True)
    return call_of(tuned(optimise(forward)), images.permute(0, 3, 1, 2))


def call_of(function: Callable[..., Array], *inputs: Array) -> Call:
    return lambda: (function(*inputs),)
