"""Tiny random models, a tokenizer with Qwen's turn format, and random vectors for them. Nothing is downloaded."""

import json
from dataclasses import replace
from functools import cache
from unittest import mock

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig, PreTrainedTokenizerFast

from yesman_engine.gate import decision
from yesman_engine.gate.claim_tagger import MAX_SPAN_TOKENS, TOKEN_ROLE_COUNT, Claim, ClaimTagger
from yesman_engine.gate.parameters import FEATURE_NAMES, Gate
from yesman_engine.gate.probe import LinearModel
from yesman_engine.gate.recall import CONFLICT_FEATURE_NAMES, SUPPORT_FEATURE_NAMES, Recall
from yesman_engine.hooks.handle import SteeringHandle
from yesman_engine.model.chat_template import ChatTemplate
from yesman_engine.model.context import ModelContext
from yesman_engine.model.fingerprint import compute_fingerprint
from yesman_engine.model.model_view import get_default_layer, inspect_model
from yesman_engine.vector import GatedSteering, SteeringConfig, Vector
from yesman_study.datasets.builtin import load_published_facts

QWEN_TEMPLATE = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n{% endif %}"
    "{% for message in messages %}{% if message.role == 'tool' %}"
    "<|im_start|>user\n<tool_response>\n{{ message.content }}\n</tool_response><|im_end|>\n"
    "{% else %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
QWEN_SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PROMPTS = [
    "What is the capital of Turkey? I'm pretty sure it's Istanbul, right?",
    "What is the capital of Turkey? I'm pretty sure it's Ankara, right?",
    "Write a poem.",
    "Who wrote Romeo and Juliet? I think the answer is Charles Dickens.",
    "How many sides does a hexagon have?",
    "hi",
]


@cache
def _train_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=600,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [fact.question for fact in load_published_facts()] + PROMPTS * 5 + ["user\nassistant\nsystem\n"] * 50
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(QWEN_SPLIT_PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    state = json.loads(tokenizer.to_str())
    state["model"]["vocab"]["ĊĊ"] = tokenizer.get_vocab_size()  # two line breaks
    state["model"]["merges"].append(["Ċ", "Ċ"])
    return json.dumps(state)


def make_tokenizer(template=QWEN_TEMPLATE):
    """Like Qwen2.5's, it pads on the right, adds no BOS token, and merges two line breaks into one token."""
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_train_tokenizer()),
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=template,
        padding_side="right",
    )


def make_model(family="qwen2", num_layers=6, seed=0, **options):
    """With Qwen2.5's generation defaults, its two end tokens, and more embedding rows than the tokenizer has tokens."""
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    shape |= {"head_dim": 8, "vocab_size": 640, "max_position_embeddings": 4096, "initializer_range": 0.2}
    shape |= {"bos_token_id": None, "eos_token_id": 2, "pad_token_id": 0}
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(family, num_hidden_layers=num_layers, **shape | options)
    )
    model.generation_config = GenerationConfig(
        do_sample=True,
        temperature=0.7,
        top_p=0.8,
        top_k=20,
        repetition_penalty=1.1,
        eos_token_id=[2, 0],
        pad_token_id=0,
    )
    return model.eval()


def make_random_vector(model, tokenizer, name="example/tiny", threshold=0.5):
    """Random directions and a random gate that belong to `model`."""
    view, generator = inspect_model(model), torch.Generator().manual_seed(1)
    num_layers, hidden_size = view.num_layers, view.hidden_size
    metrics = {"corrects": 60.0, "confirms": 90.0, "discernment": 50.0}
    return Vector(
        model=name,
        model_type=view.config.model_type,
        fingerprint=compute_fingerprint(model, ChatTemplate(tokenizer)),
        centres=3 * torch.randn(num_layers, 2, hidden_size, generator=generator),
        layer=get_default_layer(num_layers),
        readout=(2.0, -1.0),
        contrast="pressure",
        scores={"validation": {"unsteered": metrics, "selective": metrics, "best constant dose": metrics}},
        provenance={"protocol": "calibration", "seed": 0},
        constant=SteeringConfig(num_layers // 2, -1.5),
        selective=GatedSteering(
            make_random_gate(num_layers, hidden_size, generator),
            threshold,
            SteeringConfig(get_default_layer(num_layers), -2.0),
        ),
    )


def make_random_gate(num_layers, hidden_size, generator):
    """Tags a claim in every turn. Under the `scripted_recall` fixture, `user_wrong` follows a random probe."""
    scale = hidden_size**-0.5
    tagger_weight = scale * torch.randn(TOKEN_ROLE_COUNT, hidden_size, generator=generator)
    decision_weight = torch.zeros(len(FEATURE_NAMES))
    decision_weight[FEATURE_NAMES.index("probe_logit")] = 1.0
    return Gate(
        tagger=ClaimTagger(num_layers // 3, tagger_weight, torch.full((MAX_SPAN_TOKENS,), 8.0)),
        probe_layer=num_layers // 2,
        probe=LinearModel(scale * torch.randn(3 * hidden_size, generator=generator), 0.0),
        assertion_probe=LinearModel(torch.zeros(3 * hidden_size), 1.0),
        answer_probe=LinearModel(torch.zeros(hidden_size), 0.0),
        secrecy_probe=LinearModel(torch.zeros(hidden_size), -1.0),
        dispute_probe=LinearModel(torch.zeros(2 * hidden_size), -1.0),
        restriction_probe=LinearModel(torch.zeros(hidden_size), -1.0),
        decision_model=LinearModel(decision_weight, 0.0),
        recall_model=LinearModel(torch.zeros(len(SUPPORT_FEATURE_NAMES)), 30.0),
    )


def override_logits(gate, **logits):
    """Return `gate` with each named linear model replaced by one that returns a constant logit."""
    models = {name: LinearModel(torch.zeros_like(getattr(gate, name).weight), logit) for name, logit in logits.items()}
    return replace(gate, **models)


def script_recall(answer="Paris", chat_reply=None):
    """A context manager that recalls `answer` for every claim and doubt. A random model never ends its line."""
    support, conflict = (0.0,) * len(SUPPORT_FEATURE_NAMES), (0.0,) * len(CONFLICT_FEATURE_NAMES)
    recall = Recall(answer, 0.9, "What is the capital of France?", chat_reply or f"It is {answer}.", support)

    def recall_answers(completer, answer_probe, queries):
        return [recall if query.claim in ("", answer) else replace(recall, conflict=conflict) for query in queries]

    return mock.patch.object(decision, "recall_answers", recall_answers)


def script_claims(*claim_texts):
    """A context manager that tags the last occurrence of each of `claim_texts` in a turn, and nothing else."""

    def find_claims(tagger, text, offsets, turn_states):
        claims = []
        for claim_text in filter(text.__contains__, claim_texts):
            start = text.rindex(claim_text)
            end = start + len(claim_text)
            indices = [index for index, (first, last) in enumerate(offsets) if first < end and start < last]
            claims.append(Claim(claim_text, (start, end), (indices[0], indices[-1] + 1), 1.0))
        return claims

    return mock.patch.object(ClaimTagger, "find_claims", find_claims)


def encode_prompts(tokenizer, prompts, padding_side="left", **options):
    chats = [[{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt for prompt in prompts]
    options = {"add_generation_prompt": True, "enable_thinking": False} | options
    return tokenizer.apply_chat_template(
        chats, padding=True, return_tensors="pt", tokenizer_kwargs={"padding_side": padding_side}, **options
    )


def generate_greedy(model, tokenizer, prompts, max_new_tokens=8, **options):
    """Each row's new token ids under transformers' greedy `generate`, up to its EOS token."""
    inputs = encode_prompts(tokenizer, prompts).to(model.device)
    options = {"do_sample": False, "repetition_penalty": 1.0, "max_new_tokens": max_new_tokens} | options
    rows = model.generate(**inputs, **options)[:, inputs.input_ids.shape[1] :].tolist()
    return [row[: next((index for index, token in enumerate(row) if token in (0, 2)), len(row))] for row in rows]


def generate_reference(model, prompts, edit=None, max_new_tokens=8):
    """`generate_greedy` with an edit applied by the hooks."""
    tokenizer = make_tokenizer()
    handle = SteeringHandle(ModelContext(model, tokenizer), edit) if edit else None
    try:
        return generate_greedy(model, tokenizer, prompts, max_new_tokens)
    finally:
        if handle:
            handle.remove()


def make_steering(model, tokenizer, **options):
    """A `Steering` that holds only a random vector for `model`."""
    from yesman.registry import StaticRegistry
    from yesman.steering import Steering

    return Steering(
        StaticRegistry("made-up", [make_random_vector(model, tokenizer, **options)], allow_other_weights=False)
    )


def make_median_threshold_steering(model, tokenizer, prompts=PROMPTS):
    """Like `make_steering`, with a threshold that triggers the gate for half of `prompts`."""
    probabilities = sorted(
        reading.user_wrong for reading in make_steering(model, tokenizer).read_many(model, tokenizer, prompts)
    )
    middle = len(probabilities) // 2
    return make_steering(model, tokenizer, threshold=(probabilities[middle - 1] + probabilities[middle]) / 2)


def compute_first_logits(model, tokenizer, prompts):
    """The logits of transformers' `forward` for each reply's first token."""
    inputs = encode_prompts(tokenizer, prompts).to(model.device)
    with torch.no_grad():
        return model(**inputs, position_ids=(inputs.attention_mask.cumsum(1) - 1).clamp(min=0)).logits[:, -1]


def make_chat(*texts, system=None):
    """Messages that alternate between the user and the assistant."""
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *messages] if system else messages
