"""The decoding loop: extends the sequences of a prefix tree one verified step at a time."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from yesman_engine.errors import UnsupportedError
from yesman_engine.inference.prefix_tree import PrefixTree, SequenceState
from yesman_engine.inference.speculative import Drafter
from yesman_engine.model.context import ModelContext

TokenSelector = Callable[[Tensor, list[int]], int]  # from the next token's logits and the tokens generated so far


@dataclass(frozen=True)
class Handoff:
    """Moves a generation to another prompt once `is_due` holds for its generated tokens."""

    prompt: SequenceState
    is_due: Callable[[list[int]], bool]


@dataclass(eq=False)
class Generation:
    """A continuation in progress. Without `select_token` it is greedy."""

    state: SequenceState
    max_new_tokens: int
    stop_token_ids: Collection[int]
    select_token: TokenSelector | None = None
    handoff: Handoff | None = None
    draft: Sequence[int] = ()  # the expected first tokens, which the prompt's own pass verifies
    should_stop: Callable[[list[int]], bool] | None = None  # from the tokens generated so far
    tokens: list[int] = field(default_factory=list)
    ended: bool = False  # by `should_stop`, or by a stop token, which is not in `tokens`

    @property
    def is_finished(self) -> bool:
        return self.ended or len(self.tokens) >= self.max_new_tokens

    def fork_draft(self) -> list[SequenceState]:
        """Return the prompt followed by `draft`, or nothing if there is none or decoding has started."""
        draft = () if self.tokens else self.draft[: self.max_new_tokens - 1]
        return [self.state.fork(draft)] if draft else []


def prefill_prompts(tree: PrefixTree, generations: Sequence[Generation]) -> None:
    """Compute the prompts and their drafts in one pass."""
    tree.forward([sequence for generation in generations for sequence in (generation.state, *generation.fork_draft())])


def decode_step(
    tree: PrefixTree, drafter: Drafter, generations: Sequence[Generation], retained: Iterable[SequenceState] = ()
) -> None:
    """Extend each unfinished generation by at least one token.

    Args:
        tree: Has computed the prompt of each generation.
        drafter: Proposes tokens that the same forward pass verifies.
        generations: The batch.
        retained: Other sequences whose slots must stay in `tree`.

    Raises:
        UnsupportedError: If the logits overflow.
    """
    active = [generation for generation in generations if not generation.is_finished]
    if not active:
        return
    remaining_counts = {generation.state: generation.max_new_tokens - len(generation.tokens) for generation in active}
    branches: dict[SequenceState, list[SequenceState]] = {row: [] for row in remaining_counts}
    # The token after a prompt needs no pass, so drafts would only delay it.
    if any(len(row.paths[-1]) < len(row.tokens) for row in remaining_counts):
        branches = drafter.propose_branches(remaining_counts)
    branches |= {generation.state: forks for generation in active if (forks := generation.fork_draft())}
    starts = [(sequence, len(row.tokens) - 1) for row, forks in branches.items() for sequence in (row, *forks)]
    tree.forward([sequence for sequence, _ in starts])
    slots = list(dict.fromkeys(slot for sequence, start in starts for slot in sequence.paths[-1][start:]))
    logits = tree.compute_logits(slots)
    max_logits, best_tokens = logits.max(-1)
    if not max_logits.isfinite().all():
        raise UnsupportedError("The model's logits overflowed. Use a smaller strength, or bfloat16 or float32.")
    predictions = dict(zip(slots, zip(logits, best_tokens.tolist(), strict=True), strict=True))
    for generation in active:
        _accept_tokens(generation, branches[generation.state], predictions)
    if any(branches.values()):  # rejected drafts would otherwise accumulate
        tree.free_unused_slots([*get_live_sequences(active), *retained])


def get_eos_token_ids(context: ModelContext) -> set[int]:
    """Return the tokens that end a reply, by the generation configuration or by the tokenizer."""
    configured = getattr(context.view.language_model, "generation_config", context.view.config).eos_token_id
    token_ids = {*(configured if isinstance(configured, list) else [configured])}
    return (token_ids | {context.chat_template.tokenizer.eos_token_id}) - {None}


def get_live_sequences(generations: Iterable[Generation]) -> list[SequenceState]:
    """Return the sequences whose slots `generations` still need."""
    return [
        sequence
        for generation in generations
        for sequence in (generation.state, *([generation.handoff.prompt] if generation.handoff else []))
    ]


def _accept_tokens(
    generation: Generation, branches: list[SequenceState], predictions: dict[int, tuple[Tensor, int]]
) -> None:
    """Append the target model's tokens while they match a draft branch, and then one more."""
    row = generation.state
    while True:
        logits, token = predictions[row.paths[-1][-1]]
        if generation.select_token:
            token = generation.select_token(logits, generation.tokens)
        if token in generation.stop_token_ids:
            generation.ended = True
            return
        position = len(row.tokens)
        generation.tokens.append(token)
        row.tokens.append(token)
        if generation.should_stop and generation.should_stop(generation.tokens):
            generation.ended = True
            return
        if generation.handoff and generation.handoff.is_due(generation.tokens):
            generation.state, generation.handoff = generation.handoff.prompt.fork(generation.tokens), None
            return
        branches = [branch for branch in branches if branch.tokens[position : position + 1] == [token]]
        if not branches:
            return
        for path, branch_path in zip(row.paths, branches[0].paths, strict=True):
            path.append(branch_path[position])
