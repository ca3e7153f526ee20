"""Writes a few valid files for each fuzzed parser, into a folder of its name."""

import base64
import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

CHECKOUT = Path(__file__).resolve().parents[2]
DECODER = {"hidden_size": 8, "intermediate_size": 4, "num_hidden_layers": 4, "vocab_size": 9}
DECODER |= {"num_experts_per_tok": 2, "num_attention_heads": 2, "tie_word_embeddings": False}
LATENT = {"kv_lora_rank": 2, "q_lora_rank": 2, "qk_nope_head_dim": 2, "qk_rope_head_dim": 2}
LATENT |= {"v_head_dim": 2, "n_routed_experts": 8, "n_group": 2, "topk_group": 1}
LATENT |= {"routed_scaling_factor": 2.5, "scoring_func": "sigmoid", "first_k_dense_replace": 1}
SWITCH = {"d_model": 8, "d_ff": 4, "num_layers": 4, "num_experts": 2, "expert_capacity": 3}
MAMBA = {"n_routed_experts": 4, "moe_latent_size": 4, "time_step_limit": [0, float("inf")]}
INDEXER = {"index_topk": 4, "index_n_heads": 2, "index_head_dim": 2, "index_topk_pattern": "FSFS"}
CONFIGS = [
    DECODER | LATENT | {"model_type": "deepseek_v3", "norm_topk_prob": True},
    DECODER | {"model_type": "emo", "num_experts": 8, "always_active_experts": [7]},
    DECODER | {"num_experts": 8, "shared_expert_intermediate_size": 8, "mlp_only_layers": [1]},
    {"model_type": "llama4", "text_config": DECODER | {"num_local_experts": 4, "moe_layers": [1]}},
    DECODER | MAMBA | {"model_type": "nemotron_h", "hybrid_override_pattern": "ME*-"},
    DECODER | LATENT | {"model_type": "deepseek_v4", "compress_ratios": [0, 4, 128, 4]},
    DECODER | LATENT | {"model_type": "glm_moe_dsa", "moe_layer_freq": [0, 1, 1, 1]} | INDEXER,
    DECODER | {"model_type": "gpt_oss", "num_experts": 4, "layer_types": ["sliding_attention"] * 4},
    SWITCH | {"model_type": "switch_transformers", "num_sparse_encoder_layers": 2},
]
YARN = {"rope_type": "yarn", "factor": 4, "mscale": 1, "mscale_all_dim": 1, "beta_fast": 8}
LLAMA3 = {"type": "llama3", "factor": 8, "original_max_position_embeddings": 16}
RELEASED = [
    CONFIGS[0] | {"rope_parameters": YARN, "eos_token_id": [0, 1]},
    DECODER | {"model_type": "llama", "rope_scaling": LLAMA3, "attention_bias": True},
    DECODER | {"model_type": "granitemoe", "logits_scaling": 6, "num_key_value_heads": 1},
    DECODER | {"model_type": "emo", "num_experts": 8, "num_shared_experts": 1},
    DECODER | {"model_type": "mixtral", "sliding_window": 4, "rms_norm_eps": 1e-5},
    {"config.json": "{}", "modeling_emo.py": ""},
]

BPE = {"type": "BPE", "vocab": {"a": 0, "e": 1, "ae": 2, "▁": 3, "<0x7B>": 4, "<unk>": 5}}
SPLIT = {"type": "Split", "pattern": {"Regex": r"\p{L}+|\s+(?!\S)"}, "behavior": "Isolated"}
STEPS = [SPLIT, {"type": "Digits"}, {"type": "ByteLevel", "add_prefix_space": True}]
MARKS = [{"type": "NFKC"}, {"type": "Prepend", "prepend": "▁"}]
MARKS += [{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
TEMPLATE = {"type": "TemplateProcessing", "special_tokens": {"a": {"ids": [0]}}}
TEMPLATE |= {"single": [{"SpecialToken": {"id": "a"}}, {"Sequence": {"id": "A"}}]}
TOKENIZERS = [
    {"model": BPE | {"merges": ["a e"], "ignore_merges": True}}
    | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": STEPS}}
    | {"added_tokens": [{"id": 6, "content": "type", "lstrip": True, "normalized": False}]},
    {"model": BPE | {"merges": [["a", "e"]], "byte_fallback": True, "unk_token": "<unk>"}}
    | {"normalizer": {"type": "Sequence", "normalizers": MARKS}, "post_processor": TEMPLATE}
    | {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}},
]

LABELLED = {"question": "q", "choices": {"text": ["a", "b"], "label": ["A", "B"]}, "answerKey": "B"}
TASKS = [
    {"query": "q", "choices": ["a", "b"], "gold": 1},
    {
        "activity_label": "a",
        "ctx_a": "[title] b",
        "ctx_b": "é",
        "endings": ["a", "b"],
        "label": "0",
    },
    {"sentence": "a _ b", "option1": "c", "option2": "d", "answer": "2"},
    {"subject": "a_b", "question": "q", "choices": ["a", "b"], "answer": "B"},
    {"passage": "p", "question": "q", "answer": True},
    LABELLED,
    LABELLED | {"question_concept": "c"},
]


def encoded(save):
    file = io.BytesIO()
    save(file, np.arange(8, dtype="<i4").reshape(2, 2, 2))
    return base64.b64encode(file.getvalue()).decode()


BARE = encoded(lambda file, ids: file.write(ids.tobytes()))
RESPONSES = [
    {"meta_info": {"routed_experts": BARE, "prompt_tokens": 2, "completion_tokens": 1}},
    {
        "prompt_routed_experts": [[[1, 2], [0, 1]]],
        "choices": [{"routed_experts": encoded(np.save)}],
    },
    {"routed_experts": {"data": BARE, "dtype": "int32", "shape": [2, 2, 2]}},
]
TEXTS = {
    "config": [json.dumps(config) for config in CONFIGS],
    "released": [json.dumps(config) for config in RELEASED],
    "tokenizer": [json.dumps(file, ensure_ascii=False) for file in TOKENIZERS],
    "tasks": [2 * (json.dumps(item) + "\n") for item in TASKS],
    "documents": [
        '{"text": "a b"}\n',
        '{"input": "a", "target": "b"}\n{"prompt": "c", "completion": "é"}',
    ],
    "log": [
        '{"type": "meta"}\n{"req_id": "a", "layer": 0, "topk_ids": [1, 2], "weights": [0.5, 1]}\n',
        '{"token_idx": 3, "routed_experts": [[[1, 2], [3, 0]], [[1, 2], [3, 0]]]}\n',
        "token,layer,expert_0,expert_1,weight_0,weight_1\n0,0,1,2,0.5,0.25\n0,1,3,2,0.5,0.25\n",
        'req_id;layer;topk_ids\na;0;"[1, 2]"\n',
        "token,layer,choice,expert\n0,0,0,1\n0,0,1,2\n",
        'Layer Name,Token,Chosen Experts\nlayers.0,a,"tensor([1, 2])"\n',
        '[{"layer": 0, "position": 0, "expert": 1}, {"layer": 0, "position": 0, "expert": 2}]',
        *(json.dumps(response) + end for response in RESPONSES for end in ("", "\n")),
    ],
    "counts": [
        "Loads\nlayer,0,1,total\n0,5,6,11\n1,7,8,15\ntotal,12,14,26\n",
        "layer;expert;count\n0;1;5\n2;0;1,5\n",
        "step,layer,expert,count\n0,0,1,0\n1,0,2,5\n",
        "layer,1,2,4\nL10,5,,1\nL2,2,4,\n",
        '{"layer": 0, "expert": 1, "count": 2}\n'
        '{"layer": 1, "experts": [0, 3], "counts": [1, 1]}\n',
        '{"logical_count": [[[1, 2], [3, 4]]]}',
        '{"devices": 2, "group_size": 2, "phy2log": [[0, 1, 2, -1]]}',
    ],
    "slurm": [
        "SwitchName=a Nodes=n[01-04],x[1,3]y[0-1]\nSwitchName=b \\\n Nodes=m[1-8] # two\n"
        "SwitchName=t1 Switches=a,b LinkSpeed=9\nSwitchName=t2 Switches=a,b\n",
        "BlockName=b1 Nodes=n[1-4]\nBlockName=b2 Nodes=n[5-8]\nBlockSizes=4,8\n",
        "SwitchName=a Level=0 Nodes=n[1-2]\nSwitchName=t Level=1 Nodes=n[1-2] Switches=a\n",
        "BlockName=b BlockIndex=0 Nodes=n[1-2] BlockSize=2\nAggregatedBlock=b BlockIndex=1\n",
        "- topology: t\n  cluster_default: true\n  tree:\n    switches:\n"
        "    - {switch: top, children: a}\n    - switch: a\n      nodes: [n1, n2]\n"
        "- topology: b\n  block: {block_sizes: [1, 2], blocks: [{block: x, nodes: n1}]}\n",
    ],
    "astra": [
        "topology: [Ring, FullyConnected, Switch]\nnpus_count: [2, 8, 4]\n"
        "bandwidth: [200.0, 100, 50]\nlatency:\n  - 50\n  - 500\n  - 2000\n"
    ],
    "tables": [
        "gpu,dtype,gated,hidden,expert_hidden,experts,top_k,ep,tp,tokens,load,seconds,suspect\n"
        "h100,bf16,1,64,32,8,2,2,1,16,power_1.2,3e-5,0\nb200,fp4,0,64,32,9,4,2,2,1,balanced,,\n",
        "source;gpu;dtype;m;n;k;seconds\na;a100;fp16;1;256;512;3,4e-6\n",
        "gpu,phase,kv_dtype,q_heads,kv_heads,head_dim,batch,sequence_tokens,window\n"
        "h200,decode,fp8,8,1,128,1,16,4\ngpu,phase,kv_dtype,heads,batch,sequence_tokens\n"
        "gb300,prefill,bf16,4,1,512\n",
        "gpu,library,mode,nodes,gpus,tokens_per_gpu,hidden,top_k,experts,max_nodes_per_token,sms,"
        "dispatch_dtype,dispatch_seconds,combine_seconds\n"
        "h800,deepep,normal,4,16,8,64,2,32,2,8,fp8,1e-4,2e-4\n",
        "library,gpu,gpus,tokens_per_gpu,hidden,top_k,phase,dtype,link,published_gb_per_s\n"
        "hybrid_ep,gb200,8,64,128,2,combine,bf16,nvlink,500\n",
        "gpu,collective,nodes,gpus,bytes_per_gpu,seconds\nh100,all_reduce,2,4,512,1e-5\n",
        "model,gpu,gpus,precision,sequence,global_batch,tp,pp,vpp,ep,recompute,routing,pp_layout\n"
        "olmoe,h100,4,bf16,8,4,1,2,2,2,layers:1,forced,Et*3|(t*5|)*2tttL\n",
        "model,gpu,phase,gpus,ep,attention,precision,input_tokens,batch_per_gpu,mtp,eplb,tpot_ms\n"
        "olmoe,b200,decode,2,2,tp,fp4,9,0.5,3 tokens,no,7\n",
    ],
    "measurements": [
        ",0,1\n0,0,1e3\n1,5,0\n",
        "series,ranks,bytes_per_rank,time_us,nodes\na,8,1024,12.5,1\n",
        "# Collective test starting: alltoall_perf\n"
        "#  Rank  0 Group  0 Pid 1 on a device  0 [0x07] A100\n"
        "#  Rank  1 Group  0 Pid 2 on b device  1 [0x0f] A100\n"
        "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
        "1024 128 float none -1 12.5 0.08 0.04 0 12.1 0.08 0.04 N/A\n",
        "srun -N 2 --ntasks=4 osu_alltoall\n# OSU MPI-CUDA All-to-All Latency Test\n"
        "# Size Avg Latency(us)\n1 2.5\n2 2.6\n4 9.1 Fail\n8 3.2\n16 4.0\n",
    ],
}


def main(root):
    for parser in [*TEXTS, "arrays", "settings"]:
        (root / parser).mkdir(parents=True, exist_ok=True)
    for parser, texts in TEXTS.items():
        for i, text in enumerate(texts):
            (root / parser / f"seed-{i}").write_text(text)
    values = np.arange(12).reshape(2, 3, 2)
    np.save(root / "arrays/ids.npy", values.astype("<i2"))
    np.save(root / "arrays/logits.npy", np.asfortranarray(values.astype(">f2")))
    save_file({"a": values.astype("f4"), "b": values[0].astype("u1")}, root / "arrays/tensors")
    for folder in ("topologies", "libraries", "experiments"):
        for path in CHECKOUT.glob(f"{folder}/*.toml"):
            shutil.copy(path, root / "settings")
    fitted = [CHECKOUT / "topologies/dgx-a100.toml", CHECKOUT / "devices/a100.toml"]
    (root / "settings/fitted.toml").write_text("".join(path.read_text() for path in fitted))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
