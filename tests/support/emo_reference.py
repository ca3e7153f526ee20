"""EMO in PyTorch, written from its description, because transformers lacks it.

It is a pre-norm decoder with RoPE and no query or key norm. The last experts of a layer are shared:
every token takes them, and they count towards `num_experts_per_tok`. The router has a column for
each expert, and the routed and the shared ones each have a softmax of their own.
"""

import json
from types import SimpleNamespace

import torch
from safetensors.torch import load_file, save_file
from torch import nn


def linear(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


def parts(**modules):
    return nn.ModuleDict(modules)


class Emo(nn.Module):
    def __init__(self, keys):
        super().__init__()
        self.keys, self.c = keys, SimpleNamespace(**keys)
        c, d, f = self.c, keys["hidden_size"], keys["intermediate_size"]
        narrow = d // c.num_attention_heads * c.num_key_value_heads

        def norm():
            return nn.RMSNorm(d, c.rms_norm_eps)

        def expert():
            return parts(gate_proj=linear(d, f), up_proj=linear(d, f), down_proj=linear(f, d))

        def block():
            widths = {"q_proj": d, "k_proj": narrow, "v_proj": narrow, "o_proj": d}
            experts = nn.ModuleList(expert() for _ in range(c.num_experts))
            return parts(
                pre_attention_layernorm=norm(),
                self_attn=parts(**{name: linear(d, width) for name, width in widths.items()}),
                pre_feedforward_layernorm=norm(),
                mlp=parts(gate=linear(d, c.num_experts), experts=experts),
            )

        layers = nn.ModuleList(block() for _ in range(c.num_hidden_layers))
        self.model = parts(embed_tokens=nn.Embedding(c.vocab_size, d), layers=layers, norm=norm())
        self.lm_head = linear(d, c.vocab_size)

    @property
    def dtype(self):
        return self.lm_head.weight.dtype

    def save_pretrained(self, folder):
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(self.keys | {"model_type": "emo"}))
        save_file(self.state_dict(), folder / "model.safetensors")

    @classmethod
    def from_pretrained(cls, folder):
        model = cls(json.loads((folder / "config.json").read_text()))
        model.load_state_dict(load_file(folder / "model.safetensors"))
        return model

    def attention(self, w, x, places, mask):
        width = self.c.hidden_size // self.c.num_attention_heads
        q, k, v = (w[f"{n}_proj"](x).unflatten(-1, (-1, width)).transpose(1, 2) for n in "qkv")
        angles = places[:, None, :, None] / self.c.rope_theta ** (torch.arange(0, width, 2) / width)

        def rotated(y):
            turned = torch.complex(*y.chunk(2, -1)) * torch.exp(1j * angles)
            return torch.cat([turned.real, turned.imag], -1)

        mixed = nn.functional.scaled_dot_product_attention(
            rotated(q), rotated(k), v, mask, is_causal=mask is None, enable_gqa=True
        )
        return w["o_proj"](mixed.transpose(1, 2).flatten(2))

    def experts(self, w, x):
        shared = self.c.num_shared_experts
        routed, always = w["gate"](x).split([self.c.num_experts - shared, shared], -1)
        scores = routed.softmax(-1)
        least = scores.topk(self.c.num_experts_per_tok - shared).values[..., -1:]
        weights = torch.cat([scores * (scores >= least), always.softmax(-1)], -1)
        answers = [
            e["down_proj"](nn.functional.silu(e["gate_proj"](x)) * e["up_proj"](x))
            for e in w["experts"]
        ]
        return (torch.stack(answers, -1) * weights[..., None, :]).sum(-1)

    def forward(self, input_ids, position_ids=None, attention_mask=None, use_cache=False):
        places = torch.arange(input_ids.shape[1])[None] if position_ids is None else position_ids
        x = self.model["embed_tokens"](input_ids)
        for w in self.model["layers"]:
            normed = w["pre_attention_layernorm"](x)
            x = x + self.attention(w["self_attn"], normed, places, attention_mask)
            x = x + self.experts(w["mlp"], w["pre_feedforward_layernorm"](x))
        return SimpleNamespace(logits=self.lm_head(self.model["norm"](x)))
