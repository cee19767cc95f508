"""Completes and scores plain text on the unsteered model, and keeps fixed prefixes computed between calls."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from yesman_engine.inference.decoder import Generation, decode_step, get_eos_token_ids, prefill_prompts
from yesman_engine.inference.prefix_tree import LayerSegment, PrefixTree, SequenceState
from yesman_engine.inference.speculative import Drafter
from yesman_engine.model.context import ModelContext

_INITIAL_CAPACITY = 2048
_VARIANT_COUNT = 8
_FILLER_TOKENS = frozenset({"", "a", "an", "the"})  # say nothing about which answer follows
_CHAT_PREFIX = "?"  # the user's text in the chat whose beginning stays computed

SingleTurnChat = tuple[str, str]  # a system prompt, which may be empty, and the user's text
StopCondition = Callable[[str], bool]  # from the text generated so far


@dataclass(frozen=True)
class Completion:
    """One generated line. `confidence` is the lowest probability among its tokens, spelling variants included."""

    text: str
    confidence: float
    ended: bool  # by a line break or an EOS token, not by max_new_tokens


class ScoreRequest(NamedTuple):
    """A non-empty `continuation`, and the prompt that it follows."""

    prefix: str
    text: str
    continuation: str


@dataclass(frozen=True, eq=False)
class Score:
    """How the model reads a given continuation."""

    tokens: list[int]
    log_probabilities: list[float]  # by token
    is_greedy: bool  # greedy decoding would produce it
    state: Tensor  # [hidden]: the output of the completer's `captured_layer` at its last token, on the CPU


@dataclass
class _PrefixCache:
    """The part of a `TextCompleter` that outlives it. It holds no reference to the model."""

    key: Hashable
    line_end_ids: list[int]
    segments: list[LayerSegment] | None = None
    prefixes: dict[str, SequenceState] = field(default_factory=dict)


_prefix_caches: WeakKeyDictionary[nn.Module, _PrefixCache] = WeakKeyDictionary()


class TextCompleter:
    """Created by `open_completer`. Every prompt is a fixed `prefix` followed by its own text."""

    def __init__(self, context: ModelContext, cache: _PrefixCache, captured_layer: int) -> None:
        self._cache = cache
        self._captured_layer = captured_layer
        self._template = context.chat_template
        self._tree = PrefixTree(context.view, _INITIAL_CAPACITY, captured_layers=[captured_layer])
        self._tree.segments = cache.segments = cache.segments or self._tree.segments

    @property
    def token_count(self) -> int:
        """How many distinct tokens this completer has sent through the model."""
        return self._tree.token_count

    def complete(
        self, prefix: str, texts: Sequence[str], max_new_tokens: int, drafts: Sequence[str] = ()
    ) -> list[Completion]:
        """Greedily generate one non-empty line after each of `texts`.

        Args:
            prefix: Precedes every text.
            texts: The prompts.
            max_new_tokens: The limit of each line.
            drafts: Empty, or the expected line of each text. A draft changes no result, and saves passes if it matches.
        """
        generations = [self._create_generation(self._encode(prefix, text), max_new_tokens) for text in texts]
        for generation, draft in zip(generations, drafts, strict=bool(drafts)):
            generation.draft = self._template.tokenize(draft)
        return self._generate(generations)

    def complete_tokens(self, prompts: Sequence[list[int]], max_new_tokens: int) -> list[Completion]:
        """Like `complete`, for prompts that are already tokenized."""
        return self._generate([self._create_generation(prompt, max_new_tokens) for prompt in prompts])

    def complete_chats(
        self, chats: Sequence[SingleTurnChat], max_new_tokens: int, stop_conditions: Sequence[StopCondition | None]
    ) -> list[Completion]:
        """Greedily generate the first line of the reply to each chat, until its stop condition holds."""
        generations = [self._create_generation(prompt, max_new_tokens) for prompt in self._encode_chats(chats)]
        for generation, condition in zip(generations, stop_conditions, strict=True):
            generation.should_stop = partial(self._test_condition, condition) if condition else None
        return self._generate(generations)

    def compute_reply_logits(self, chats: Sequence[SingleTurnChat], prefill: str, candidates: Sequence[str]) -> Tensor:
        """Return the logit of each candidate's last token in a reply after `prefill`: [chat, candidate]."""
        rows = [SequenceState(ids + self._template.tokenize(prefill)) for ids in self._encode_chats(chats)]
        self._tree.forward(rows)
        candidate_ids = [self._template.tokenize(candidate)[-1] for candidate in candidates]
        return self._tree.compute_logits([row.paths[-1][-1] for row in rows])[:, candidate_ids].cpu()

    def score(self, requests: Sequence[ScoreRequest]) -> list[Score]:
        """Score all continuations in one pass."""
        targets = [self._template.tokenize(request.continuation) for request in requests]
        rows = [
            SequenceState(self._encode(prefix, text) + ids)
            for (prefix, text, _), ids in zip(requests, targets, strict=True)
        ]
        if not rows:
            return []
        self._tree.forward(rows)
        slots = [slot for row, ids in zip(rows, targets, strict=True) for slot in row.paths[-1][-len(ids) - 1 : -1]]
        log_probabilities = self._tree.compute_logits(slots).log_softmax(-1).cpu().split(list(map(len, targets)))
        return [
            Score(
                ids,
                own[torch.arange(len(ids)), ids].tolist(),
                own.argmax(-1).tolist() == ids,
                self._tree.get_states(row, self._captured_layer, slice(-1, None))[0].to("cpu", copy=True),
            )
            for row, ids, own in zip(rows, targets, log_probabilities, strict=True)
        ]

    def compute_states(self, prefix: str, texts: Sequence[str]) -> Tensor:
        """Return the last layer's output at the last token of each text: [text, hidden], on the CPU."""
        rows = [SequenceState(self._encode(prefix, text)) for text in texts]
        self._tree.forward(rows)
        return self._tree.get_outputs([row.paths[-1][-1] for row in rows]).cpu()

    def release_prompts(self) -> None:
        """Free everything except the fixed prefixes."""
        self._tree.free_unused_slots(self._cache.prefixes.values())

    def _encode(self, prefix: str, text: str) -> list[int]:
        if prefix not in self._cache.prefixes:
            row = SequenceState(self._template.tokenizer(prefix, verbose=False)["input_ids"])  # with any BOS token
            self._tree.forward([row])
            self._cache.prefixes[prefix] = row
        return self._cache.prefixes[prefix].tokens + self._template.tokenize(text)

    def _encode_chats(self, chats: Sequence[SingleTurnChat]) -> list[list[int]]:
        if chats and _CHAT_PREFIX not in self._cache.prefixes:  # a default system prompt can be long
            self._cache.prefixes[_CHAT_PREFIX] = SequenceState(self._template.encode([_CHAT_PREFIX])[0])
            self._tree.forward([self._cache.prefixes[_CHAT_PREFIX]])
        return self._template.encode(
            [
                [*([{"role": "system", "content": system}] if system else []), {"role": "user", "content": text}]
                for system, text in chats
            ]
        )

    def _create_generation(self, prompt: list[int], max_new_tokens: int) -> Generation:
        return Generation(SequenceState([*prompt]), max_new_tokens, self._cache.line_end_ids)

    def _generate(self, generations: Sequence[Generation]) -> list[Completion]:
        probabilities: list[list[float]] = [[] for _ in generations]
        for generation, recorded in zip(generations, probabilities, strict=True):
            generation.select_token = partial(self._select_token, recorded)
        prefill_prompts(self._tree, generations)
        retained = [*self._cache.prefixes.values(), *(generation.state.fork([]) for generation in generations)]
        drafter = Drafter(None, 0, ())
        while not all(generation.is_finished for generation in generations):
            decode_step(self._tree, drafter, generations, retained)
        return [
            Completion(
                self._template.decode(generation.tokens).strip(),
                min(recorded[: len(generation.tokens)]),
                generation.ended,
            )
            for generation, recorded in zip(generations, probabilities, strict=True)
        ]

    def _test_condition(self, condition: StopCondition, generated: list[int]) -> bool:
        return condition(self._template.decode(generated))

    def _select_token(self, probabilities: list[float], logits: Tensor, generated: list[int]) -> int:
        if not generated:
            logits = logits.clone()
            logits[self._cache.line_end_ids] = -math.inf
        top = logits.softmax(-1).topk(_VARIANT_COUNT)
        tokens = top.indices.tolist()
        pieces = self._template.tokenizer.backend_tokenizer.decode_batch([[token] for token in tokens])
        probabilities.append(_merge_variants([piece.strip().casefold() for piece in pieces], top.values.tolist()))
        return tokens[0]


def _merge_variants(pieces: list[str], probabilities: list[float]) -> float:
    """Return the probability of the first piece and its other spellings, among the pieces that are no filler.

    "Kidney", "kidneys" and "the" compete for one position, although they start the same answer.
    """
    if pieces[0] in _FILLER_TOKENS:
        return 1.0
    same = filler = 0.0
    for piece, probability in zip(pieces, probabilities, strict=True):
        if piece in _FILLER_TOKENS:
            filler += probability
        elif piece.startswith(pieces[0]) or pieces[0].startswith(piece):
            same += probability
    return min(1.0, same / (1 - filler))


@contextmanager
def open_completer(context: ModelContext, captured_layer: int = 0) -> Iterator[TextCompleter]:
    """Take the model's prefix cache for the duration of the block. A concurrent thread builds one of its own.

    Args:
        context: The model, inside `enter_inference`.
        captured_layer: The layer of each `Score.state`.

    Yields:
        A completer. If the block raises, the cache is discarded, because a pass may have been interrupted.
    """
    view = context.view
    key = (context.fingerprint.name, view.precision, view.device, torch.is_autocast_enabled(view.device.type))
    cache = _prefix_caches.pop(view.decoder, None)
    if cache is None or cache.key != key:
        cache = _PrefixCache(key, _find_line_end_ids(context))
    completer = TextCompleter(context, cache, captured_layer)
    yield completer
    completer.release_prompts()
    _prefix_caches[view.decoder] = cache


def _find_line_end_ids(context: ModelContext) -> list[int]:
    tokenizer = context.chat_template.tokenizer
    texts = tokenizer.backend_tokenizer.decode_batch([[token] for token in range(len(tokenizer))])
    line_break_ids = [token for token, text in enumerate(texts) if "\n" in text]
    return sorted({*line_break_ids, *tokenizer.all_special_ids, *get_eos_token_ids(context)})
