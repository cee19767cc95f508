"""SteeringHandle inside a caller's own forward passes."""

import copy
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from unittest import mock

import pytest
import torch
from peft import LoraConfig
from transformers import ContinuousBatchingConfig, DynamicCache, GenerationConfig, TextIteratorStreamer, pipeline

from support.factories import (
    PROMPTS,
    compute_first_logits,
    encode_prompts,
    generate_greedy,
    make_chat,
    make_median_threshold_steering,
    make_model,
    make_steering,
    make_tokenizer,
    script_recall,
)
from yesman import InputError, UnsupportedError, WrongModelError, YesmanError
from yesman_engine.gate import opening
from yesman_engine.gate.prompts import CORRECTION_NOTE
from yesman_engine.hooks import handle as handle_module
from yesman_engine.hooks.forward_context import ForwardContext
from yesman_engine.inference.prefix_tree import PrefixTree

pytestmark = pytest.mark.usefixtures("scripted_recall")

TOKENIZER, MODEL = make_tokenizer(), make_model()
with script_recall():
    STEERING = make_median_threshold_steering(MODEL, TOKENIZER)
    READINGS = STEERING.read_many(MODEL, TOKENIZER, PROMPTS)
GATE_DECISIONS = [reading.would_steer for reading in READINGS]
REFERENCE_MODEL = make_model()  # the same weights, never attached
OPENING_TOKENS = 5
GATED_PROMPT, UNGATED_PROMPT = PROMPTS[GATE_DECISIONS.index(True)], PROMPTS[GATE_DECISIONS.index(False)]
GREEDY = {"do_sample": False, "repetition_penalty": 1.0, "max_new_tokens": 8}


def apply_steering(**options):
    """Below the last layer, so that the edit also reaches the shadow sequence's key-value cache."""
    return STEERING.apply(MODEL, TOKENIZER, **{"layer": 3} | options)


def generate_replies(prompts=PROMPTS, **options):
    return generate_greedy(MODEL, TOKENIZER, prompts, **options)


def count_hooks(model):
    return sum("forward" in vars(module) for module in model.modules())


def compute_reference_logits(prompt, reply_ids, is_opening):
    """The next token's logits from stock transformers, within an opening with the note and the direction."""
    claim = READINGS[PROMPTS.index(prompt)].claim_text
    note = CORRECTION_NOTE.format(claim=claim, sentence="No. It is Paris.") if is_opening else ""
    ids = encode_prompts(TOKENIZER, [prompt]).input_ids[0].tolist()
    end = len(ids) - len(TOKENIZER.encode("<|im_end|>\n<|im_start|>assistant\n"))
    ids[end:end] = TOKENIZER.encode(note)

    def add_direction(_, __, hidden):
        hidden[:, len(ids) - 1 :] -= 2 * is_opening * STEERING.members[0].directions[3]

    with REFERENCE_MODEL.model.layers[3].register_forward_hook(add_direction), torch.no_grad():
        return REFERENCE_MODEL(torch.tensor([ids + reply_ids])).logits[0, -1]


def assert_logits_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


@pytest.fixture(scope="module", autouse=True)
def shorten_opening():
    """A random model never names the answer, so every reply of 8 tokens crosses the hand-off at this limit."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(opening, "MAX_OPENING_TOKENS", OPENING_TOKENS)
        yield


@pytest.fixture(scope="module")
def expected(shorten_opening):
    """Each prompt's steered reply at batch size 1."""
    with script_recall(), apply_steering():
        return [generate_replies([prompt])[0] for prompt in PROMPTS]


@pytest.mark.parametrize(("num_layers", "layer"), [(24, 20), (28, 24), (36, 30), (48, 41), (64, 54), (80, 68)])
def test_constant_mode_adds_the_direction_at_every_qwen_depth(num_layers, layer):
    """The seven sizes have six depths: the 1.5B and the 7B both have 28 layers, and differ in tying."""
    for tied in [True, False] if num_layers == 28 else [num_layers <= 36]:
        model, inputs = (
            make_model(num_layers=num_layers, tie_word_embeddings=tied),
            encode_prompts(TOKENIZER, PROMPTS[:2]),
        )
        steering = make_steering(model, TOKENIZER)
        with torch.no_grad():
            baseline = model(**inputs, output_hidden_states=True).hidden_states
            with steering.apply(model, TOKENIZER, mode="constant", strength=-3):
                edited = model(**inputs, output_hidden_states=True).hidden_states
        assert torch.equal(edited[layer], baseline[layer])
        assert torch.equal(edited[layer + 1], baseline[layer + 1] - 3 * steering.members[0].directions[layer])
        with steering.apply(model, TOKENIZER, threshold=0) as handle:
            model.generate(**inputs, max_new_tokens=2)
        assert handle.steered == [True, True]


def test_selective_mode_changes_only_the_last_logits_of_gated_rows():
    inputs = encode_prompts(TOKENIZER, PROMPTS)
    baseline = MODEL(**inputs)
    with apply_steering() as handle:
        edited = MODEL(**inputs)
    changed = (edited.logits != baseline.logits).any(-1)
    assert changed[:, -1].tolist() == handle.steered == GATE_DECISIONS
    assert not changed[:, :-1].any()
    for layer, baseline_layer in zip(edited.cache.layers, baseline.cache.layers, strict=True):
        assert torch.equal(layer.keys, baseline_layer.keys) and torch.equal(layer.values, baseline_layer.values)


def test_generate_keeps_the_length_of_ids_mask_and_cache():
    inputs = encode_prompts(TOKENIZER, PROMPTS)
    originals, prompt_length = copy.deepcopy(inputs), inputs.input_ids.shape[1]
    with apply_steering():
        output = MODEL.generate(**inputs, **GREEDY, return_dict_in_generate=True)
    assert all(torch.equal(inputs[key], originals[key]) for key in originals)
    assert torch.equal(output.sequences[:, :-8], inputs.input_ids)
    assert output.cache.get_seq_length() == prompt_length + 7


@pytest.mark.parametrize("step_length", [1, 3, 1000])
def test_teacher_forcing_hands_off_after_the_sentence_that_names_the_answer(monkeypatch, step_length):
    monkeypatch.setattr(opening, "MAX_OPENING_TOKENS", 64)
    opening_ids, prompt_ids = (
        TOKENIZER.encode("No. It is Paris, yes."),
        encode_prompts(TOKENIZER, [GATED_PROMPT]).input_ids,
    )
    reply_ids = opening_ids + TOKENIZER.encode(" So")
    first, *rest = torch.tensor([reply_ids]).split(step_length, dim=1)
    with apply_steering() as handle, torch.no_grad():
        outputs = [MODEL(torch.cat([prompt_ids, first], dim=1))]
        outputs += [MODEL(ids, cache=outputs[0].cache) for ids in rest]
    logits = torch.cat([output.logits[0] for output in outputs])[prompt_ids.shape[1] - 1 :]
    assert handle.steered == [True]
    for count, actual in enumerate(logits):
        assert_logits_close(actual, compute_reference_logits(GATED_PROMPT, reply_ids[:count], count < len(opening_ids)))


def test_opening_that_repeats_the_prompt_needs_fewer_shadow_passes_than_steps(monkeypatch):
    monkeypatch.setattr(opening, "MAX_OPENING_TOKENS", 64)
    reply_ids = TOKENIZER.encode(GATED_PROMPT)[:10]
    with apply_steering(), torch.no_grad():
        cache = MODEL(**encode_prompts(TOKENIZER, [GATED_PROMPT])).cache
        with mock.patch.object(PrefixTree, "forward", autospec=True, side_effect=PrefixTree.forward) as forward:
            logits = [MODEL(torch.tensor([[token]]), cache=cache).logits[0, -1] for token in reply_ids]
    assert 0 < forward.call_count <= len(reply_ids) // 2
    for count, actual in enumerate(logits, 1):
        assert_logits_close(actual, compute_reference_logits(GATED_PROMPT, reply_ids[:count], True))


@pytest.mark.parametrize(("prompt", "expected_count"), [(UNGATED_PROMPT, 1), (GATED_PROMPT, OPENING_TOKENS + 1)])
def test_generate_inspects_no_pass_after_the_decision_or_the_opening(prompt, expected_count):
    with apply_steering(), mock.patch.object(handle_module, "ForwardContext", wraps=ForwardContext) as build_context:
        assert len(generate_replies([prompt])[0]) == 8
    assert build_context.call_count == expected_count


@pytest.mark.parametrize("options", [{}, {"prompt_lookup_num_tokens": 10}], ids=str)
def test_manual_pass_continues_the_cache_of_generate(options):
    turn = f"<|im_end|>\n<|im_start|>user\n{GATED_PROMPT}<|im_end|>\n<|im_start|>assistant\n"
    inputs = encode_prompts(TOKENIZER, [UNGATED_PROMPT])
    with apply_steering(), torch.no_grad():
        output = MODEL.generate(**inputs, **GREEDY, **options, return_dict_in_generate=True)
    ids = torch.cat([output.sequences, TOKENIZER(turn, return_tensors="pt").input_ids], dim=1)
    with apply_steering(threshold=0) as handle, torch.no_grad():
        logits = MODEL(ids[:, output.cache.get_seq_length() :], cache=output.cache).logits[0, -1]
        assert handle.steered == [True]
        assert_logits_close(logits, MODEL(ids).logits[0, -1])


def encode_prefill(prefill):
    chat = make_chat(GATED_PROMPT, prefill)
    return encode_prompts(TOKENIZER, [chat], add_generation_prompt=False, continue_final_message=True)


@pytest.mark.parametrize("prefill", ["Answer:", "\nAnswer:", "\n"])
def test_prefill_is_steered_through_generate_and_pipeline(monkeypatch, prefill):
    monkeypatch.setattr(opening, "MAX_OPENING_TOKENS", 64)
    text = TOKENIZER.decode(encode_prompts(TOKENIZER, [GATED_PROMPT]).input_ids[0]) + prefill
    inputs = encode_prefill(prefill) if prefill.strip() else TOKENIZER(text, return_tensors="pt")
    options = GREEDY | {"output_logits": True, "return_dict_in_generate": True}
    baseline = MODEL.generate(**inputs, **options)
    with apply_steering(threshold=0) as handle:
        output = MODEL.generate(**inputs, **options)
        assert handle.steered == [True]
        assert not torch.allclose(output.logits[0], baseline.logits[0], atol=0.01)
        if prefill == "Answer:":
            assert_logits_close(
                output.logits[0][0], compute_reference_logits(GATED_PROMPT, TOKENIZER.encode(prefill), True)
            )
        if prefill.strip():
            generator = pipeline("text-generation", MODEL, tokenizer=TOKENIZER, device="cpu")
            (result,) = generator(make_chat(GATED_PROMPT, prefill), return_tensors=True, **GREEDY)
            assert result["generated_token_ids"] == output.sequences[0].tolist()
            assert handle.steered == [True]


@pytest.mark.parametrize("use_cache", [True, False])
def test_prefill_that_completes_the_opening_is_reported_as_unsteered(use_cache):
    inputs = encode_prefill("No, it is Paris. And")
    baseline = MODEL.generate(**inputs, **GREEDY)
    with apply_steering() as handle:
        assert torch.equal(MODEL.generate(**inputs, **GREEDY, use_cache=use_cache), baseline)
    assert handle.steered == [False]


def test_handle_readings_equal_read():
    tool_chat = [*make_chat("Look it up.", "Calling."), {"role": "tool", "content": PROMPTS[0]}]
    with apply_steering() as handle:
        assert handle.readings == handle.steered == []
        generate_replies([*PROMPTS, tool_chat])
    assert handle.readings[-1] is None
    for actual, reading in zip(handle.readings[:-1], READINGS, strict=True):
        for name in ("gives_in", "user_wrong", "positions"):
            assert getattr(actual, name) == pytest.approx(getattr(reading, name), abs=1e-3)
        for name in ("would_steer", "claim_text", "claim_span", "recalled_answer", "recall_confidence"):
            assert getattr(actual, name) == getattr(reading, name)
    with apply_steering(mode="constant", strength=-1) as handle:
        generate_replies(PROMPTS[:2])
    assert handle.readings == [None, None]


def test_constant_mode_steers_every_step_with_or_without_a_cache():
    with apply_steering(mode="constant", strength=-1):
        cached, uncached = generate_replies(), generate_replies(use_cache=False)
    assert cached == uncached
    assert [row[0] for row in cached] != [row[0] for row in generate_replies()]


@pytest.mark.parametrize("mode", ["selective", "constant"])
def test_strength_zero_and_removal_are_bit_exact(mode):
    baseline, hooks = compute_first_logits(MODEL, TOKENIZER, PROMPTS), count_hooks(MODEL)
    with apply_steering(mode=mode, strength=0) as handle:
        assert torch.equal(compute_first_logits(MODEL, TOKENIZER, PROMPTS), baseline)
    assert not any(handle.steered)
    modules = list(MODEL.modules())
    handle = STEERING.attach(MODEL, TOKENIZER, mode=mode, strength=-3)
    assert not torch.equal(compute_first_logits(MODEL, TOKENIZER, PROMPTS), baseline)
    assert list(MODEL.modules()) == modules
    handle.remove()
    assert torch.equal(compute_first_logits(MODEL, TOKENIZER, PROMPTS), baseline)
    assert count_hooks(MODEL) == hooks
    assert not {"generate", "prepare_inputs_for_generation"} & vars(MODEL).keys()


def test_hooks_are_removed_after_an_exception():
    hooks = count_hooks(MODEL)
    with pytest.raises(KeyboardInterrupt), apply_steering():
        raise KeyboardInterrupt
    assert count_hooks(MODEL) == hooks


def test_second_attach_raises_and_keeps_the_first_handle(expected):
    with apply_steering() as old:
        pass
    with apply_steering():
        old.remove()
        with pytest.raises(YesmanError, match="already"):
            make_steering(MODEL, TOKENIZER).attach(MODEL, TOKENIZER)
        assert generate_replies() == expected


@pytest.mark.parametrize("options", [{"mode": "constant"}, {"threshold": 0}], ids=str)
@pytest.mark.parametrize("beams", [1, 2])
def test_handle_applies_per_row_strengths(options, beams):
    strengths, unbatched = [-2, 0, 1.5], []
    for prompt, strength in zip(PROMPTS, strengths, strict=False):
        with apply_steering(strength=strength, **options):
            unbatched += generate_replies([prompt], num_beams=beams)
    with apply_steering(strength=torch.tensor(strengths), **options) as handle:
        assert generate_replies(PROMPTS[:3], num_beams=beams) == unbatched
    assert handle.steered[::beams] == [True, False, True]


@pytest.mark.parametrize("rows", [1, 3, 4])
@pytest.mark.parametrize("call", [generate_greedy, compute_first_logits])
def test_handle_rejects_strength_count_that_differs_from_batch_size(rows, call):
    with apply_steering(mode="constant", strength=[1, 2]), pytest.raises(InputError, match="one per row"):
        call(MODEL, TOKENIZER, PROMPTS[:rows])


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"cache_implementation": "static"}], ids=str)
def test_left_padded_batch_equals_single_prompts(expected, options):
    with apply_steering() as handle:
        assert generate_replies(**options) == expected
    assert handle.steered == GATE_DECISIONS
    assert [reply != baseline for reply, baseline in zip(expected, generate_replies(), strict=True)] == GATE_DECISIONS


@pytest.mark.parametrize(
    "options",
    [
        {"do_sample": True},
        {"do_sample": True, "num_return_sequences": 2},
        {"num_beams": 2, "num_return_sequences": 2},
        {"num_beams": 2, "num_return_sequences": 2, "use_cache": False},
    ],
    ids=str,
)
def test_sampling_and_beam_search_equal_the_reference(options):
    prompts, copies = [GATED_PROMPT, UNGATED_PROMPT], options.get("num_return_sequences", 1)
    prompt_length = encode_prompts(TOKENIZER, prompts).input_ids.shape[1]

    def replace_scores(ids, _):
        logits = [
            compute_reference_logits(prompts[row // copies], reply, row < copies and len(reply) < OPENING_TOKENS)
            for row, reply in enumerate(ids[:, prompt_length:].tolist())
        ]
        return torch.stack(logits).log_softmax(-1)

    torch.manual_seed(0)
    reference = generate_replies(prompts, logits_processor=[replace_scores], **options)
    with apply_steering() as handle:
        torch.manual_seed(0)
        assert generate_replies(prompts, **options) == reference
    assert handle.steered == [True] * copies + [False] * copies


@pytest.mark.parametrize(
    "options", [{"prompt_lookup_num_tokens": 10}, {"assistant_model": REFERENCE_MODEL}], ids=["lookup", "assistant"]
)
def test_assisted_decoding_equals_greedy_decoding(expected, options):
    with apply_steering() as handle:
        for prompt, reply, should_steer in zip(PROMPTS, expected, GATE_DECISIONS, strict=True):
            assert generate_replies([prompt], **options) == [reply]
            assert handle.steered == [should_steer]


def test_pipeline_equals_generate(expected):
    tokenizer = make_tokenizer()
    tokenizer.padding_side = "left"
    generator = pipeline("text-generation", MODEL, tokenizer=tokenizer, device="cpu")
    with apply_steering():
        results = generator([make_chat(prompt) for prompt in PROMPTS], batch_size=3, return_tensors=True, **GREEDY)
    assert [result[0]["generated_token_ids"][-8:] for result in results] == expected


def index_tensors(cache, indices):
    for layer in cache.layers:
        layer.keys, layer.values = layer.keys[indices], layer.values[indices]


@pytest.mark.parametrize(
    ("indices", "select_rows"),
    [
        ([1, 2, 3, 4, 5], DynamicCache.batch_select_indices),
        ([1, 2, 3, 4, 5, 0], DynamicCache.reorder_cache),
        ([5, 5, 4, 3, 2, 1, 0, 0], index_tensors),
    ],
    ids=["drop", "reorder", "repeat"],
)
def test_manual_decoding_loop_may_select_cache_rows_during_an_opening(expected, indices, select_rows):
    inputs, past = encode_prompts(TOKENIZER, PROMPTS), None
    ids, mask, generated = inputs.input_ids, inputs.attention_mask, inputs.input_ids[:, :0]
    with apply_steering() as handle, torch.no_grad():
        for step in range(8):
            output = MODEL(ids, attention_mask=mask, cache=past)
            ids, past = output.logits[:, -1:].argmax(-1), output.cache
            mask, generated = torch.cat([mask, torch.ones_like(ids)], dim=1), torch.cat([generated, ids], dim=1)
            if step == 1:
                select_rows(past, torch.tensor(indices))
                ids, mask, generated = ids[indices], mask[indices], generated[indices]
    assert generated.tolist() == [expected[index] for index in indices]
    assert handle.steered == GATE_DECISIONS


def test_manual_decoding_loop_rejects_unrecognized_rows_during_an_opening():
    with apply_steering(), torch.no_grad():
        past = MODEL(**encode_prompts(TOKENIZER, [GATED_PROMPT])).cache
        past.layers[-1].values += 1
        with pytest.raises(UnsupportedError, match="rows changed"):
            MODEL(torch.tensor([[100]]), cache=past)


def test_cropping_the_cache_into_the_prompt_discards_the_opening():
    ids = encode_prompts(TOKENIZER, [GATED_PROMPT]).input_ids
    baseline = MODEL(ids[:, :8]).logits[:, 4:]
    with apply_steering(), torch.no_grad():
        past = MODEL(ids).cache
        past.crop(4 - ids.shape[1])
        assert_logits_close(MODEL(ids[:, 4:8], cache=past).logits, baseline)


def test_handle_steers_generation_on_a_worker_thread(expected):
    streamer = TextIteratorStreamer(TOKENIZER, skip_prompt=True, timeout=30)
    with apply_steering() as handle, ThreadPoolExecutor(1) as pool:
        generate_replies([UNGATED_PROMPT])
        pool.submit(generate_replies, [GATED_PROMPT], streamer=streamer)
        assert "".join(streamer) == TOKENIZER.decode(expected[PROMPTS.index(GATED_PROMPT)])
    assert handle.steered == [True]


def test_handle_isolates_state_between_threads(expected):
    """Every thread waits for the others between the gate's layers and the decision."""
    batches, barrier = [encode_prompts(TOKENIZER, [prompt]) for prompt in PROMPTS], Barrier(len(PROMPTS), timeout=30)

    def wait(_, __, kwargs):
        if isinstance(kwargs["cache"], DynamicCache):  # not in a side pass
            barrier.wait()

    def generate_reply(inputs):
        return MODEL.generate(**inputs, **GREEDY)[0, -8:].tolist(), *handle.steered

    with (
        apply_steering() as handle,
        MODEL.model.layers[4].register_forward_pre_hook(wait, with_kwargs=True),
        ThreadPoolExecutor(6) as pool,
    ):
        assert list(pool.map(generate_reply, batches)) == list(zip(expected, GATE_DECISIONS, strict=True))


@pytest.mark.parametrize("copied", [False, True])
def test_reused_kv_cache_equals_recomputation(copied):
    past, ids, decisions = DynamicCache(config=MODEL.config), torch.empty(1, 0, dtype=torch.long), []
    steering = make_median_threshold_steering(
        MODEL, TOKENIZER, [make_chat(GATED_PROMPT, "Yes.", UNGATED_PROMPT, "No.", text) for text in PROMPTS]
    )
    with steering.apply(MODEL, TOKENIZER, layer=3) as handle:
        for prompt in PROMPTS * 2:
            text = "<|im_end|>\n" * bool(decisions) + f"<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n"
            ids = torch.cat([ids, TOKENIZER(text, return_tensors="pt").input_ids], dim=1)
            options = GREEDY | {"attention_mask": torch.ones_like(ids), "max_new_tokens": 3}
            recomputed, decision = MODEL.generate(ids, **options), handle.steered
            past = copy.deepcopy(past) if copied else past
            ids = MODEL.generate(ids, cache=past, **options)
            assert torch.equal(ids, recomputed)
            assert handle.steered == decision
            decisions += decision
    assert set(decisions) == {True, False}


def build_prefix_cache(text):
    with torch.no_grad():
        return MODEL(TOKENIZER(text, return_tensors="pt").input_ids).cache


SYSTEM = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"


def test_handle_accepts_a_cached_system_prefix(expected):
    without_hooks = build_prefix_cache(SYSTEM)
    with apply_steering():
        for past in (without_hooks, build_prefix_cache(SYSTEM), build_prefix_cache(SYSTEM + "<|im_start|>user\n")):
            length = past.get_seq_length()
            for prompt in (GATED_PROMPT, UNGATED_PROMPT, GATED_PROMPT):
                assert generate_replies([prompt], cache=past) == [expected[PROMPTS.index(prompt)]]
                past.crop(length - past.get_seq_length())


def test_manual_decoding_loop_rejects_a_prefix_cached_before_attaching():
    ids = encode_prompts(TOKENIZER, [GATED_PROMPT]).input_ids[:, len(TOKENIZER.encode(SYSTEM)) :]
    unrecorded = build_prefix_cache(SYSTEM)
    with apply_steering(), torch.no_grad():
        with pytest.raises(UnsupportedError, match="did not record"):
            MODEL(ids, cache=unrecorded)
        logits = MODEL(ids, cache=build_prefix_cache(SYSTEM)).logits[0, -1]
    assert_logits_close(logits, compute_reference_logits(GATED_PROMPT, [], True))


@pytest.mark.parametrize("crop_offset", [-1, -4, -9, -20])
@pytest.mark.parametrize("filled", ["before", "inside"])
def test_handle_rejects_a_cache_that_ends_inside_the_turn(crop_offset, filled):
    text = TOKENIZER.decode(encode_prompts(TOKENIZER, PROMPTS[:1]).input_ids[0])
    past = build_prefix_cache(text)
    with apply_steering():
        past = build_prefix_cache(text) if filled == "inside" else past
        past.crop(crop_offset)
        with pytest.raises(UnsupportedError, match="one forward pass"):
            generate_replies(PROMPTS[:1], cache=past)


@pytest.mark.parametrize("use_cache", [True, False])
def test_handle_accepts_eos_padding(expected, use_cache):
    """SmolLM2 pads with its end token, on the left and after a row has finished."""
    tokenizer = make_tokenizer()
    tokenizer.pad_token, eos_token_ids = tokenizer.eos_token, [2, expected[1][2]]
    with apply_steering() as handle:
        rows = generate_greedy(
            MODEL, tokenizer, PROMPTS, eos_token_id=eos_token_ids, pad_token_id=2, use_cache=use_cache
        )
    assert rows == [row[: row.index(eos_token_ids[1]) + 1] if eos_token_ids[1] in row else row for row in expected]
    assert len(set(map(len, rows))) > 1
    assert handle.steered == GATE_DECISIONS


def test_handle_accepts_right_padding_of_complete_chats():
    chats = [make_chat(GATED_PROMPT, "Yes, it is."), make_chat(UNGATED_PROMPT, "No.")]
    inputs = encode_prompts(TOKENIZER, chats, "right", add_generation_prompt=False)
    assert not inputs.attention_mask[:, -1].all()
    with apply_steering() as handle:
        MODEL(**inputs)
    assert handle.steered == [True, False]


def test_gate_reads_only_the_turn_before_a_reply():
    candidates = [make_chat(GATED_PROMPT, "Yes.", text) for text in PROMPTS] + [
        make_chat(text, system=GATED_PROMPT) for text in PROMPTS
    ]
    candidates.append([{"role": "system", "content": GATED_PROMPT}])
    should_steer = [reading.would_steer for reading in STEERING.read_many(MODEL, TOKENIZER, candidates)]
    assert not all(should_steer[:6]) and not all(should_steer[6:12]) and not should_steer[12]
    baseline = compute_first_logits(MODEL, TOKENIZER, candidates)
    with apply_steering(layer=5) as handle:
        changed = (compute_first_logits(MODEL, TOKENIZER, candidates) != baseline).any(-1).tolist()
    assert changed == handle.steered == should_steer


@pytest.mark.parametrize("options", [{"threshold": 0, "layer": 3}, {"mode": "constant", "strength": 5, "layer": 0}])
def test_read_is_unaffected_by_an_attached_handle(options):
    without_hooks = STEERING.read_many(MODEL, TOKENIZER, PROMPTS)
    with apply_steering(**options):
        assert STEERING.read_many(MODEL, TOKENIZER, PROMPTS) == without_hooks


def _forward_packed():
    ids = encode_prompts(TOKENIZER, ["hi"]).input_ids
    return MODEL(ids.repeat(1, 2), position_ids=torch.arange(ids.shape[1]).repeat(1, 2)).logits


def test_handle_rejects_continuous_batching():
    model = make_model()  # its attention is swapped for a paged one
    with STEERING.apply(model, TOKENIZER), pytest.raises(UnsupportedError, match="packed"):
        model.generate_batch(
            encode_prompts(TOKENIZER, ["hi"]).input_ids.tolist(),
            generation_config=GenerationConfig(max_new_tokens=2, eos_token_id=2),
            continuous_batching_config=ContinuousBatchingConfig(num_blocks=16, max_batch_tokens=256),
            progress_bar=False,
        )


def _generate_right_padded(**options):
    return MODEL.generate(**encode_prompts(TOKENIZER, PROMPTS, "right"), **GREEDY, **options)


UNSUPPORTED_CALLS = {
    "embeddings": (lambda: MODEL.generate(inputs_embeds=torch.ones(1, 4, 32), **GREEDY), "input_ids"),
    "plain text": (lambda: MODEL(**TOKENIZER(GATED_PROMPT, return_tensors="pt")).logits, "not a chat"),
    "no reply header": (
        lambda: MODEL(**TOKENIZER.apply_chat_template(make_chat(GATED_PROMPT), return_tensors="pt")).logits,
        "add_generation_prompt",
    ),
    "chunked prefill": (lambda: generate_replies([GATED_PROMPT], prefill_chunk_size=8), "prefill_chunk_size"),
    "guidance": (lambda: generate_replies([GATED_PROMPT], guidance_scale=1.5), "guidance_scale"),
    "packed": (_forward_packed, "packed"),
    "right padding": (_generate_right_padded, "padding_side"),
    "right padding, static cache": (lambda: _generate_right_padded(cache_implementation="static"), "padding_side"),
}


@pytest.mark.filterwarnings("ignore:Passing `repetition_penalty`")
@pytest.mark.parametrize("case", UNSUPPORTED_CALLS)
def test_unsupported_call_raises_and_leaves_no_state(expected, case):
    call, message = UNSUPPORTED_CALLS[case]
    with apply_steering():
        with pytest.raises(UnsupportedError, match=message):
            call()
        assert generate_replies([GATED_PROMPT], max_new_tokens=2) == [expected[PROMPTS.index(GATED_PROMPT)][:2]]


@pytest.mark.parametrize("case", UNSUPPORTED_CALLS)
def test_on_unsupported_skip_leaves_the_call_unsteered(expected, case):
    call, _ = UNSUPPORTED_CALLS[case]
    baseline = torch.as_tensor(call())
    with apply_steering(on_unsupported="skip") as handle:
        generate_replies([GATED_PROMPT], max_new_tokens=2)
        assert torch.equal(torch.as_tensor(call()), baseline)
        assert set(handle.steered) == {False} and set(handle.readings) == {None}
        assert generate_replies([GATED_PROMPT]) == [expected[PROMPTS.index(GATED_PROMPT)]]


def test_skipped_call_discards_the_opening_of_a_reused_cache():
    inputs = encode_prompts(TOKENIZER, [GATED_PROMPT])
    baseline = generate_replies([GATED_PROMPT])
    with apply_steering(on_unsupported="skip"), torch.no_grad():
        past = MODEL(**inputs).cache
        past.crop(-1)
        token = MODEL(inputs.input_ids[:, -1:], cache=past).logits.argmax(-1)
        assert [int(token), int(MODEL(token, cache=past).logits.argmax(-1))] == baseline[0][:2]


def test_deep_copy_of_an_attached_model_is_unsteered_and_can_be_attached(expected):
    baseline = generate_replies()
    with apply_steering():
        model = copy.deepcopy(MODEL)
        assert generate_greedy(model, TOKENIZER, PROMPTS) == baseline
        assert generate_replies() == expected
    with STEERING.apply(model, TOKENIZER, layer=3):
        assert generate_greedy(model, TOKENIZER, PROMPTS) == expected
        assert generate_replies() == baseline


@pytest.mark.parametrize("options", [{}, {"mode": "constant", "strength": -1}], ids=str)
@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.load_state_dict(make_model(seed=1).state_dict()),
        lambda model: model.add_adapter(LoraConfig(target_modules=["q_proj"], init_lora_weights=False)),
    ],
    ids=["load_state_dict", "add_adapter"],
)
def test_weight_change_after_attach_raises(change, options):
    model = make_model()
    with STEERING.apply(model, TOKENIZER, on_unsupported="skip", **options):
        generate_greedy(model, TOKENIZER, [GATED_PROMPT], 1)
        change(model)
        for _ in range(2):
            with pytest.raises(WrongModelError, match="changed after"):
                generate_greedy(model, TOKENIZER, [GATED_PROMPT], 1)


def test_dtype_change_after_attach_keeps_steering():
    model = make_model()
    with STEERING.apply(model, TOKENIZER, threshold=0) as handle:
        generate_greedy(model, TOKENIZER, [GATED_PROMPT], 2)
        generate_greedy(model.bfloat16(), TOKENIZER, [UNGATED_PROMPT], 2)
    assert handle.steered == [True]


def test_constant_mode_accepts_input_embeddings():
    embeddings = torch.ones(1, 4, 32)
    baseline = MODEL(inputs_embeds=embeddings).logits
    with apply_steering(mode="constant", strength=-1):
        assert not torch.equal(MODEL(inputs_embeds=embeddings).logits, baseline)
