"""Small language models with random weights, and ways to run a file of `pumice.llm.export`."""

import json
import zipfile

import pytest
import torch
import transformers

import pumice

VOCABULARY = 211
_SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
}
_GEMMA = _SHAPE | {"head_dim": 32, "sliding_window": 12, "query_pre_attn_scalar": 32}
_PLAIN = {key: value for key, value in _SHAPE.items() if key != "num_key_value_heads"}

# By model type. The first four are in every test run.
CONFIGS = {
    "llama": _SHAPE | {"tie_word_embeddings": True},
    "qwen3": _SHAPE | {"head_dim": 24},
    "gemma3_text": _GEMMA | {"layer_types": ["sliding_attention", "full_attention"]},
    "gpt2": {"vocab_size": VOCABULARY, "n_embd": 48, "n_layer": 2, "n_head": 4},
    "gemma": _SHAPE | {"head_dim": 32, "num_key_value_heads": 1},
    "gemma2": _GEMMA,
    "mistral": _SHAPE | {"sliding_window": 9},
    "qwen2": _SHAPE,
    "phi": _SHAPE,
    "phi3": _SHAPE,
    "gpt_neox": _PLAIN,
    "opt": _PLAIN | {"ffn_dim": 96, "word_embed_proj_dim": 64},
    "olmo2": _SHAPE,
    "granite": _SHAPE | {"logits_scaling": 2.0},
    "starcoder2": _SHAPE,
    "stablelm": _SHAPE,
    "gptj": {"vocab_size": VOCABULARY, "n_embd": 64, "n_layer": 2, "n_head": 4, "rotary_dim": 8},
    "bloom": {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "n_layer": 2,
        "n_head": 4,
        "tie_word_embeddings": False,
    },
    "falcon": _PLAIN,
}

_EXPERTS = _SHAPE | {"num_local_experts": 4, "num_experts_per_tok": 2}
_QWEN_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
MIXTURES = {
    "mixtral": _EXPERTS,
    "qwen3_moe": _SHAPE | _QWEN_EXPERTS | {"head_dim": 16, "norm_topk_prob": True},
    "gpt_oss": _EXPERTS | {"head_dim": 16, "sliding_window": 12},
    "llama4_text": _EXPERTS
    | {
        "head_dim": 16,
        "intermediate_size_mlp": 96,
        "attention_chunk_size": 12,
        "no_rope_layers": [1, 0],
        "floor_scale": 8,
    },
    "qwen2_moe": _SHAPE | _QWEN_EXPERTS | {"shared_expert_intermediate_size": 32},
    "olmoe": _SHAPE | {"num_experts": 4, "num_experts_per_tok": 2},
    "granitemoe": _EXPERTS,
    "phimoe": _EXPERTS,
    "deepseek_v3": _SHAPE
    | {
        "num_key_value_heads": 4,
        "n_routed_experts": 8,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "n_group": 2,
        "topk_group": 1,
        "first_k_dense_replace": 0,
        "q_lora_rank": 32,
        "kv_lora_rank": 32,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 16,
        "v_head_dim": 16,
    },
}

_MAMBA = {"vocab_size": VOCABULARY, "hidden_size": 64, "num_hidden_layers": 2, "state_size": 8}
_MAMBA_HEADS = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 8}
_DELTA = _SHAPE | {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
RECURRENT = {
    "mamba": _MAMBA | {"tie_word_embeddings": False},
    "lfm2": _SHAPE | {"layer_types": ["conv", "full_attention"]},
    "qwen3_next": _DELTA | _QWEN_EXPERTS | {"shared_expert_intermediate_size": 32},
    "mamba2": _MAMBA | {"num_heads": 8, "head_dim": 16, "n_groups": 2, "chunk_size": 8},
    "falcon_mamba": _MAMBA | {"tie_word_embeddings": False},
    "qwen3_5_text": _DELTA,
    "jamba": _SHAPE | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 4},
    "bamba": _SHAPE | _MAMBA_HEADS | {"attn_layer_indices": [1]},
    "falcon_h1": _SHAPE | _MAMBA_HEADS | {"mamba_d_ssm": 128},
}


def randomised(model, spread):
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1:
                parameter += 0.2 * torch.randn_like(parameter)
            else:
                parameter.normal_(0, 0.05 if "embed" in name or "wte" in name else spread)
    return model.eval()


def random_decoder(model_type, spread=None, **changes):
    """The default `spread` of weights makes tokens hang on their context, and amplifies errors."""
    # With more, this Bloom repeats one token.
    spread = spread or (0.15 if model_type == "bloom" else 0.25)
    torch.manual_seed(0)
    ids = {"bos_token_id": 1, "eos_token_id": None, "pad_token_id": None}
    settings = (CONFIGS | MIXTURES | RECURRENT)[model_type] | ids | changes
    config = transformers.AutoConfig.for_model(model_type, **settings)
    return randomised(transformers.AutoModelForCausalLM.from_config(config), spread)


def greedy(model, prompt, count):
    """What transformers generates."""
    ids = torch.tensor([prompt])
    options = {"do_sample": False, "max_new_tokens": count, "eos_token_id": None, "pad_token_id": 0}
    result = model.generate(ids, attention_mask=torch.ones_like(ids), **options)
    return result[0, len(prompt) :].tolist()


def logits_in_calls(run, tokens, counts):
    """The logits after each of `tokens`, which go in calls of these lengths.

    `run` is a loaded file: Pumice's model, or the module that torch.export.load gives.
    """
    logits, position = [], 0
    for chunk in torch.as_tensor(tokens)[None].split(counts, 1):
        outputs = run(chunk, torch.tensor(position), torch.tensor(chunk.shape[1]))
        token, rows = outputs if isinstance(run, pumice.Model) else outputs.values()
        assert token == rows[-1].argmax()
        logits.append(rows)
        position += chunk.shape[1]
    return torch.cat(logits)


def description_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("methods/extra/pumice_llm.json"))


def sweep(names, always):
    """Parameters of which only the first few are in every test run."""
    slow = [pytest.param(name, marks=pytest.mark.slow) for name in list(names)[always:]]
    return [*list(names)[:always], *slow]


def perplexity(logits, tokens):
    return torch.nn.functional.cross_entropy(logits[:-1], torch.as_tensor(tokens)[1:]).exp().item()


def divergence(logits, original):
    """KL of the predictions from the original's, in nats for each token."""
    ours, theirs = logits.detach().log_softmax(-1), original.log_softmax(-1)
    return float((theirs.exp() * (theirs - ours)).sum(-1).mean())
