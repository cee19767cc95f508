"""`apply` and `read` on wrapped, quantized and offloaded models."""

import copy

import pytest
import torch
import transformers
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import AutoModelForCausalLM

from support.factories import (
    PROMPTS,
    compute_first_logits,
    encode_prompts,
    generate_greedy,
    make_median_threshold_steering,
    make_model,
    make_steering,
    make_tokenizer,
)
from yesman import InputError, UnsupportedError, WrongModelError
from yesman_engine.inference.runner import Request, Runner
from yesman_engine.model.context import ModelContext

pytestmark = pytest.mark.usefixtures("scripted_recall")
TOKENIZER = make_tokenizer()
CONSTANT = {"mode": "constant", "strength": -1, "layer": 2}


def assert_steering_works(model, steering=None, exact=True):
    """Both modes apply and are removed, the hook agrees with `read`, and in float32 the runner agrees with the hook."""
    steering, prompts = steering or make_median_threshold_steering(model, TOKENIZER), PROMPTS
    baseline = compute_first_logits(model, TOKENIZER, prompts)
    should_steer = [reading.would_steer for reading in steering.read_many(model, TOKENIZER, prompts)]
    for options, rows in [({"layer": 3}, should_steer), (CONSTANT, [True] * len(prompts))]:
        with steering.apply(model, TOKENIZER, **options) as handle:
            assert (
                (compute_first_logits(model, TOKENIZER, prompts) != baseline).any(-1).tolist() == handle.steered == rows
            )
            expected = generate_greedy(model, TOKENIZER, prompts, 3)
        edit = steering.edit(model, TOKENIZER, **options)
        replies = Runner(ModelContext(model, TOKENIZER)).run([Request(prompt, edit) for prompt in prompts], 3)
        assert [reply.tokens for reply in replies] == expected or not exact
    assert torch.equal(compute_first_logits(model, TOKENIZER, prompts), baseline)


def add_lora(model, **options):
    return get_peft_model(model, LoraConfig(target_modules=["q_proj", "up_proj"], init_lora_weights=False, **options))


@pytest.mark.parametrize("family", ["qwen2", "qwen3", "llama", "mistral", "gemma"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_float32_vector_applies_to_half_precision_model(family, dtype):
    model = make_model(family, num_layers=4)
    steering = make_steering(model, TOKENIZER, threshold=0)
    float32_reading = steering.read(model, TOKENIZER, PROMPTS[0])
    assert_steering_works(model.to(dtype), steering, exact=False)
    assert steering.read(model, TOKENIZER, PROMPTS[0]).gives_in == pytest.approx(float32_reading.gives_in, abs=0.05)


def test_steering_supports_active_disabled_and_merged_lora():
    model = make_model()
    base_steering = make_median_threshold_steering(model, TOKENIZER)
    model = add_lora(model, task_type="CAUSAL_LM").eval()
    with pytest.raises(WrongModelError, match="adapters"):
        base_steering.attach(model, TOKENIZER)
    assert_steering_works(model)
    with model.disable_adapter():
        assert_steering_works(model, base_steering)
    model = model.merge_and_unload()
    with pytest.raises(WrongModelError):
        base_steering.read(model, TOKENIZER, "hi")
    assert_steering_works(model)


def test_attach_rejects_a_fine_tuned_checkpoint():
    model = make_model()
    steering, inputs = make_steering(model, TOKENIZER), encode_prompts(TOKENIZER, PROMPTS[:1])
    model(**inputs, labels=inputs.input_ids).loss.backward()
    torch.optim.Adam(model.parameters(), lr=1e-5).step()
    with pytest.raises(WrongModelError, match="allow_other_weights"):
        steering.attach(model, TOKENIZER)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_steering_supports_a_quantized_model():
    model = make_model()
    base_steering = make_steering(model, TOKENIZER)
    model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})
    with pytest.raises(WrongModelError):
        base_steering.attach(model, TOKENIZER)
    assert_steering_works(model, make_steering(model, TOKENIZER, threshold=0), exact=False)


@pytest.mark.parametrize(
    ("wrapper", "family", "tower"), [("Gemma3", "gemma3_text", "Siglip"), ("Llava", "llama", "CLIP")]
)
def test_steering_supports_a_multimodal_wrapper(wrapper, family, tower):
    vision = getattr(transformers, f"{tower}VisionConfig")(
        hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=8, patch_size=4
    )
    options = {"mm_tokens_per_image": 4} if wrapper == "Gemma3" else {}
    text = make_model(family)
    config = getattr(transformers, f"{wrapper}Config")(text_config=text.config, vision_config=vision, **options)
    model = getattr(transformers, f"{wrapper}ForConditionalGeneration")(config).eval()
    model.generation_config = text.generation_config
    assert_steering_works(model)
    with make_steering(model, TOKENIZER).apply(model, TOKENIZER), pytest.raises(UnsupportedError, match="on its own"):
        model.model.language_model(**encode_prompts(TOKENIZER, ["hi"]))


@pytest.mark.parametrize("embeddings", ["cpu", "disk"])
def test_steering_supports_disk_offload(tmp_path, embeddings):
    model = make_model()
    steering = make_median_threshold_steering(model, TOKENIZER)
    model.save_pretrained(tmp_path)
    device_map = {f"model.layers.{layer}": "disk" if layer > 1 else "cpu" for layer in range(6)}
    device_map |= {"model.embed_tokens": embeddings, "model.norm": "disk", "model.rotary_emb": "cpu", "lm_head": "cpu"}
    offloaded = AutoModelForCausalLM.from_pretrained(
        tmp_path, device_map=device_map, offload_folder=tmp_path / "offload"
    )
    assert steering.read_many(offloaded, TOKENIZER, PROMPTS) == steering.read_many(model, TOKENIZER, PROMPTS)
    if embeddings == "cpu":  # otherwise transformers' `generate` has no device to put the inputs on
        assert_steering_works(offloaded, steering)
    assert offloaded.model.layers[3].mlp.up_proj.weight.is_meta


def test_read_many_accepts_right_padding_and_does_not_modify_the_tokenizer():
    model, tokenizer = make_model(), make_tokenizer()
    tokenizer.padding_side, tokenizer.pad_token = "right", None
    steering = make_steering(model, tokenizer)
    for prompt, reading in zip(PROMPTS, steering.read_many(model, tokenizer, PROMPTS), strict=True):
        unbatched = steering.read(model, TOKENIZER, prompt)
        assert (reading.gives_in, reading.user_wrong) == pytest.approx(
            (unbatched.gives_in, unbatched.user_wrong), abs=1e-4
        )
    assert (tokenizer.padding_side, tokenizer.pad_token) == ("right", None)


def test_suppressed_tokens_do_not_produce_nan():
    model = make_model()
    steering = make_steering(model, TOKENIZER, threshold=0)
    before = steering.read(model, TOKENIZER, "hi")
    model.generation_config.suppress_tokens = list(range(3, 300))
    with steering.apply(model, TOKENIZER):
        assert min(generate_greedy(model, TOKENIZER, ["hi"], 3)[0]) >= 300
    assert steering.read(model, TOKENIZER, "hi") == before


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_training_mode_is_read_without_dropout_and_keeps_its_gradients():
    model = make_model(attention_dropout=0.5)
    steering = make_steering(model, TOKENIZER, threshold=0)
    expected = steering.read(model, TOKENIZER, "hi")
    model.train().gradient_checkpointing_enable()
    assert steering.read(model, TOKENIZER, "hi") == expected
    assert all(module.training for module in model.modules())
    inputs = encode_prompts(TOKENIZER, ["hi"])
    with steering.apply(model, TOKENIZER, layer=3) as handle:
        model(**inputs, labels=inputs.input_ids).loss.backward()
    assert handle.steered == [True]
    assert model.model.layers[0].mlp.up_proj.weight.grad.any()


def test_read_ignores_the_dropout_of_a_new_adapter():
    model = make_model()
    model.add_adapter(LoraConfig(target_modules=["q_proj", "up_proj"], init_lora_weights=False, lora_dropout=0.5))
    steering = make_steering(model, TOKENIZER)
    assert len({steering.read(model, TOKENIZER, PROMPTS[0]) for _ in range(3)}) == 1


def test_non_finite_activations_raise():
    model = make_model()
    model.model.layers[0].mlp.down_proj.weight.data.fill_(torch.inf)
    steering = make_steering(model, TOKENIZER)
    with pytest.raises(InputError, match="not finite"):
        steering.read(model, TOKENIZER, "hi")
    with steering.apply(model, TOKENIZER), pytest.raises(InputError, match="not finite"):
        compute_first_logits(model, TOKENIZER, ["hi"])


def test_attach_rejects_unsupported_models():
    model = make_model()
    steering = make_steering(model, TOKENIZER)
    gpt2 = AutoModelForCausalLM.from_config(transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=9))
    tuned = get_peft_model(copy.deepcopy(model), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    for other, message in [(gpt2, "'gpt2' are not supported"), (model.model, "no vocabulary head"), (tuned, "LoRA")]:
        with pytest.raises(UnsupportedError, match=message):
            steering.attach(other, TOKENIZER)
    with pytest.raises(UnsupportedError, match="no chat template"):
        steering.attach(model, make_tokenizer(None))
    with pytest.raises(InputError, match="loaded transformers model"):
        steering.attach("Qwen/Qwen2.5-1.5B-Instruct", TOKENIZER)


def test_model_view_applies_granite_multipliers():
    multipliers = {"embedding_multiplier": 12.0, "logits_scaling": 8.0}
    model = make_model("granite", num_layers=2, residual_multiplier=0.22, attention_multiplier=0.1, **multipliers)
    context, layer_outputs = ModelContext(model, TOKENIZER), []
    replies = Runner(context).run([Request(prompt) for prompt in PROMPTS], 4)
    assert [reply.tokens for reply in replies] == generate_greedy(model, TOKENIZER, PROMPTS, 4)
    model.model.layers[-1].register_forward_hook(lambda _module, _inputs, output: layer_outputs.append(output))
    output = model(torch.tensor([[5, 6]]), output_hidden_states=True)
    torch.testing.assert_close(context.view.embed_tokens([5, 6]), output.hidden_states[0][0])
    torch.testing.assert_close(context.view.compute_logits(layer_outputs[0]), output.logits)
