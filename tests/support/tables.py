"""Tables of measurements, and the kernels' formulas as docs/reference/kernels.md has them."""

import json
from math import ceil, hypot

import numpy as np

US = 1e-6
FLOPS, BYTES, SMS = 100e12, 1e12, 100  # of MACHINE, which has twice the FLOP/s in fp8
CONSTANTS = {
    "gemm.bf16": {"floor": 4 * US, "compute_efficiency": 0.8, "memory_efficiency": 0.9}
    | {"exposed": 0.25, "idle_weight": 0.5, "output_passes": 0.7},
    "experts.bf16": {"floor": 20 * US, "compute_efficiency": 0.7, "memory_efficiency": 0.85}
    | {"exposed": 0.4, "reread_weight": 0.2, "input_passes": 3, "hidden_passes": 2}
    | {"output_passes": 5, "block_time": 0.02 * US},
    "prefill.bf16": {"floor": 9 * US, "compute_efficiency": 0.6, "idle_weight": 1.2}
    | {"input_passes": 3, "block_time": 0.5 * US},
    "decode.bf16": {"floor": 7 * US, "compute_efficiency": 0.5, "memory_efficiency": 0.95}
    | {"exposed": 0.3, "input_passes": 4, "block_time": US, "fill_time": 5 * US}
    | {"key_time": 1e-4 * US},
}
CONSTANTS["gemm.fp8-block"] = CONSTANTS["gemm.bf16"] | {"input_passes": 2}
CONSTANTS["latent-decode.bf16"] = CONSTANTS["decode.fp8"] = CONSTANTS["decode.bf16"]
CONSTANTS["latent-prefill.bf16"] = CONSTANTS["prefill.bf16"]
SPREAD = 0.1

SHEET = f"""[device]
compute = "{FLOPS} FLOP/s"
compute_fp8 = "{2 * FLOPS} FLOP/s"
memory = "80 GiB"
memory_bandwidth = "{BYTES} B/s"
multiprocessors = {SMS}
[[tier]]
name = "node"
size = 8
bandwidth = "100 GB/s"
"""
MACHINE = SHEET + "".join(
    f"[kernels.{name}]\nspread = {SPREAD}\n"
    + "".join(
        f'{key} = "{value} s"\n' if key.endswith(("floor", "time")) else f"{key} = {value}\n"
        for key, value in constants.items()
    )
    for name, constants in CONSTANTS.items()
)


def seconds(kernel, flops, streamed=0, idle=0, reread=0, peak=FLOPS, **terms):
    """`terms` are by the constant that multiplies them."""
    c = CONSTANTS[kernel]
    arithmetic = (flops + c.get("idle_weight", 0) * idle) / peak / c["compute_efficiency"]
    streaming = (streamed + c.get("reread_weight", 0) * reread) / BYTES
    short, long = sorted([arithmetic, streaming / c.get("memory_efficiency", 1)])
    rest = sum(c[key] * x / (BYTES if key.endswith("passes") else 1) for key, x in terms.items())
    return c["floor"] + long + c.get("exposed", 0) * short**2 / long + rest


def gemm(m, n, k):
    flops = 2 * ceil(m / 128) * 128 * n * k
    waves = ceil(ceil(m / 128) * ceil(n / 128) / SMS)
    idle = waves * SMS * 2 * 128 * 128 * k - flops
    return seconds("gemm.bf16", flops, 2 * (m + n) * k, idle, output_passes=2 * m * n)


def elementwise(elements):
    return seconds("gemm.bf16", 0, 2 * elements)


def experts(rows, tokens, even_rows, width, d_ff, matrices=3, peak=FLOPS):
    height = next((h for h in (16, 32, 64, 128) if h >= even_rows), 256)
    tiles, active = sum(ceil(r / height) for r in rows), np.count_nonzero(rows)
    weights = matrices * width * d_ff
    return seconds(
        "experts.bf16",
        2 * tiles * height * weights,
        2 * active * weights,
        reread=2 * (tiles - active) * weights,
        peak=peak,
        input_passes=2 * tokens * width,
        hidden_passes=2 * sum(rows) * matrices * d_ff,
        output_passes=2 * sum(rows) * width,
        block_time=len(rows),
    )


def prefill(batch, length, heads, kv_heads, widths=256, window=None, kernel="prefill.bf16"):
    """Counts the tiles that have any query and key that the mask lets meet."""
    query, key = np.arange(length)[:, None], np.arange(length)
    seen = (key <= query) & (query - key < (window or length))
    rows = [len(set(np.nonzero(seen[q : q + 128])[1] // 128)) for q in range(0, length, 128)]
    tile = 2 * 128 * 128 * widths
    flops = batch * heads * sum(rows) * tile
    return seconds(
        kernel,
        flops,
        idle=hypot(flops, max(rows) * tile * SMS) - flops,
        input_passes=2 * batch * length * (heads + kv_heads) * widths,
        block_time=batch * heads * len(rows) / SMS,
    )


def decode(batch, keys, heads, kv_heads, widths=256, entry_bytes=512):
    blocks = batch * kv_heads * ceil(heads / kv_heads / 64) / SMS
    return seconds(
        "decode.bf16",
        2 * batch * heads * keys * widths,
        batch * kv_heads * keys * entry_bytes,
        input_passes=2 * batch * heads * widths,
        block_time=blocks,
        fill_time=keys / (keys + 512),
        key_time=keys * max(blocks, 1),
    )


GEMM = "gpu,dtype,m,n,k,seconds"
EXPERTS = "gpu,dtype,gated,hidden,expert_hidden,experts,top_k,ep,tp,tokens,load,seconds,suspect"
GQA = "gpu,phase,kv_dtype,q_heads,kv_heads,head_dim,batch,sequence_tokens,window,seconds"
MLA = "gpu,phase,kv_dtype,heads,batch,sequence_tokens,seconds"
EXCHANGE = "series,gpu,library,mode,nodes,gpus,tokens_per_gpu,hidden,top_k,experts,"
EXCHANGE += "max_nodes_per_token,sms,dispatch_dtype,dispatch_seconds,combine_seconds,"
EXCHANGE += "dispatch_setup_seconds"
COLLECTIVES = "series,gpu,collective,nodes,gpus,bytes_per_gpu,seconds"


def write_table(switchyard, header, rows, name="table.csv"):
    lines = [row if isinstance(row, str) else ",".join(map(str, row)) for row in (header, *rows)]
    switchyard.write(name, "\n".join(lines) + "\n")
    return name


def validated(switchyard, header, rows, *options):
    """A row's gpu may be machine.toml, which is MACHINE."""
    switchyard.write("machine.toml", MACHINE)
    table = write_table(switchyard, header, rows)
    return json.loads(switchyard("validate", table, "--json", *options).stdout)


def predicted(switchyard, header, rows, *options):
    return [row["predicted_seconds"] for row in validated(switchyard, header, rows, *options)]
