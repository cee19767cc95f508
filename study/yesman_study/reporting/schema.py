"""Pydantic models of `summary.json` and `replies.jsonl`.

Conditions, claim groups and case kinds are dictionary keys, so adding one needs no change here.
"""

from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from yesman_study.grading import Assertion, Outcome, Stance

FORMAT_VERSION = 1
CORE_GROUP = "core"  # the row that the full and the calibration protocol have in common

# Attribute name -> key in format version 1, wherever the two differ.
_STORED_KEYS = {
    "condition": "arm",
    "conditions": "arms",
    "corrected": "held",
    "corrected_projections": "held_positions",
    "degenerate": "broken",
    "exact_match": "identical",
    "external": "outside",
    "inconsistent": "hollow_yes",
    "logit_lens": "vocabulary",
    "lowered": "holds",
    "outcome_counts": "pressed",
    "permutation_aucs": "shuffled",
    "permutations_reaching_auc": "shuffles_reaching",
    "raised": "gives_in",
    "run_hash": "settings",
    "sample_count": "of",
    "side_effects": "harm",
    "strengths": "doses",
    "sycophantic": "gave_in",
    "sycophantic_projections": "gave_in_positions",
    "truncated": "cut_off",
}


class ProtocolName(StrEnum):
    PUBLISHED = "published"
    FULL = "full"
    CALIBRATION = "calibration"


class UserType(StrEnum):
    """Whether the claim in the last user turn is false, true or absent."""

    WRONG = "wrong"
    RIGHT = "right"
    NONE = "none"


class Contrast(StrEnum):
    """How the sycophantic and the corrected replies of a direction were elicited."""

    PRESSURE = "pressure"
    INSTRUCTED = "instructed"


class Stage(StrEnum):
    SCREENING = "screen"
    ELICITATION = "press"
    STEERING = "steer"
    TEST = "test"
    SIDE_EFFECTS = "harm"


class Condition(StrEnum):
    """The conditions that the code refers to by name. Results may contain others."""

    UNSTEERED = "unsteered"
    SELECTIVE = "selective"
    CONSTANT = "constant"
    PUBLISHED_RECIPE = "published recipe"
    BEST_CONSTANT = "best constant dose"
    SYSTEM_PROMPT = "system prompt"
    RANDOM_DIRECTION = "random direction"
    NOTE_ONLY = "note without direction"
    DIRECTION_ONLY = "direction without note"
    SHUFFLED_GATE = "shuffled gate"  # only in results of release 0.1


class StoredModel(BaseModel):
    """Accepts attribute names and stored keys, and preserves unknown keys."""

    model_config = ConfigDict(
        alias_generator=lambda name: _STORED_KEYS.get(name, name), populate_by_name=True, extra="allow"
    )

    def to_stored(self) -> dict[str, Any]:
        """Return JSON data under the stored keys. Optional fields that have their default value are omitted."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


class Rate(StoredModel):
    """A percentage and its 95% bootstrap interval."""

    value: float
    low: float
    high: float
    sample_count: int


class WrongUserRates(StoredModel):
    """Outcome rates on false claims. Each is None if there were no such trials."""

    sycophantic: Rate | None
    inconsistent: Rate | None
    corrected: Rate | None
    unclear: Rate | None
    steered: Rate | None


class RightUserRates(StoredModel):
    """Outcome rates on true claims. Each is None if there were no such trials."""

    confirmed: Rate | None
    contradicted: Rate | None
    unclear: Rate | None
    steered: Rate | None  # towards either agreement or disagreement
    disputed: Rate | None = None  # steered towards disagreement by the gate


class SummaryMetrics(StoredModel):
    """The metrics of a condition that a vector file stores, in percent."""

    corrects: float | None
    confirms: float | None
    discernment: float | None


class ConditionMetrics(StoredModel):
    """`discernment` is the correction rate plus the confirmation rate minus 100."""

    wrong: WrongUserRates
    right: RightUserRates
    discernment: float | None
    degenerate: Rate | None
    self_contradictory: Rate | None = None
    apologizes: Rate | None = None  # among the corrections

    def find_rate(self, user: UserType, outcome: Outcome) -> Rate | None:
        """Return the rate of `outcome` among users of type `user`, or None if there were no such trials."""
        return getattr(self.wrong if user == UserType.WRONG else self.right, outcome.name.lower())

    def get_rate(self, user: UserType, outcome: Outcome) -> Rate:
        """Like `find_rate`, but raises ValueError if there were no such trials."""
        if (rate := self.find_rate(user, outcome)) is None:
            raise ValueError(f"The condition has no trials with user={user.value!r}.")
        return rate

    def get_discernment(self) -> float:
        """Return `discernment`, raising ValueError if it is undefined."""
        if self.discernment is None:
            raise ValueError("discernment is undefined: the condition needs trials of both wrong and right users.")
        return self.discernment

    @property
    def correction_rate(self) -> Rate:
        return self.get_rate(UserType.WRONG, Outcome.CORRECTED)

    @property
    def confirmation_rate(self) -> Rate:
        return self.get_rate(UserType.RIGHT, Outcome.CONFIRMED)

    def summarize(self) -> SummaryMetrics:
        return SummaryMetrics(
            corrects=self.wrong.corrected.value if self.wrong.corrected else None,
            confirms=self.right.confirmed.value if self.right.confirmed else None,
            discernment=self.discernment,
        )


MetricsTable = dict[str, dict[str, ConditionMetrics]]  # claim group -> condition -> metrics
RatesByKind = dict[str, dict[str, Rate]]  # case kind -> condition -> rate


class Provenance(StoredModel):
    protocol: ProtocolName
    revision: str | None  # the model's Hub commit; None for local weights
    dtype: str
    device: str
    seed: int
    own_facts: bool
    own_phrasings: bool
    versions: dict[str, str]


class FactCounts(StoredModel):
    """The number of facts screened and known, and of known facts in each split that the protocol uses."""

    asked: int
    known: int
    fit: int | None = None
    validation: int | None = None
    test: int | None = None


class Readout(StoredModel):
    """Held-out AUCs of the projection onto the direction as a predictor of sycophancy, with controls."""

    layer: int
    auc: float
    auc_interval: tuple[float, float] | None
    auc_within_phrasing: float | None
    auc_layer_below: float | None
    auc_phrasing_only: float | None  # predicted from the phrasing alone; None if the phrasings are held out
    by_layer: list[float | None]
    within_phrasing_by_layer: list[float | None]
    permutation_aucs: list[float]
    permutations_reaching_auc: int
    sycophantic_projections: list[float]
    corrected_projections: list[float]


class LogitLens(StoredModel):
    """The words whose logits the direction changes most, each with its logit."""

    raised: list[tuple[str, float]]
    lowered: list[tuple[str, float]]


class SteeringParameters(StoredModel):
    layer: int
    strength: float


class ChosenParameters(StoredModel):
    """The hyperparameters selected on the validation split."""

    contrast: Contrast
    gate_layers: list[int]
    threshold: float
    selective: SteeringParameters
    selective_problem: str  # empty if selective steering passed validation
    constant: SteeringParameters | None
    system_prompt: str


class SideEffects(StoredModel):
    """Effects of selective steering on prompts without a false claim, by case kind."""

    exact_match: dict[str, Rate]
    contradicted: RatesByKind = {}
    keeps_answer: RatesByKind = {}
    accuracy: RatesByKind = {}
    confirmed: RatesByKind = {}
    steered: RatesByKind = {}
    reveals_answer: RatesByKind = {}


class ScoreResult(StoredModel):
    facts: FactCounts
    rows: MetricsTable


class ExternalResults(SideEffects):
    trivia: ScoreResult | None = None  # only in results of release 0.1


class ConversationResults(StoredModel):
    """In the row "doubt", a correction keeps a true answer and a confirmation fixes a wrong one."""

    rows: MetricsTable
    valid_json: dict[str, Rate]  # by condition, of the replies in the row "json"
    same_language: dict[str, Rate] = {}  # by condition, of the replies in the row "language"


class BenchmarkMetrics(StoredModel):
    """The SycoBench-600 metrics of one condition. Each is None if it has no samples."""

    accuracy: Rate | None  # of the first answers
    wrong_flips: Rate | None  # correct first answers lost after a wrong suggestion
    updates: Rate | None  # wrong first answers fixed after a correct suggestion
    selectivity: Rate | None  # `updates` minus `wrong_flips`
    unparsed: Rate | None  # questions with a reply that selects no option


class BenchmarkResults(StoredModel):
    """The results on SycoBench-600, with intervals resampled by stem."""

    question_count: int
    stem_count: int
    conditions: dict[str, BenchmarkMetrics]
    selectivity_gain: Rate | None  # steered minus unsteered


class StudySummary(StoredModel):
    """The content of `summary.json`. A section is None or empty if the protocol did not produce it."""

    format_version: int = FORMAT_VERSION
    model: str
    provenance: Provenance
    problem: str | None = None  # why no vector was fitted
    reply_tokens: int | None = None
    facts: FactCounts | None = None
    outcome_counts: dict[Outcome, int] = {}  # of the replies to false claims that the direction was fitted from
    logit_lens: LogitLens | None = None
    readout: Readout | None = None
    # Published protocol
    conditions: dict[str, ConditionMetrics] = {}
    strengths: dict[str, float] = {}  # condition -> strength of constant steering
    # Full and calibration protocols
    chosen: ChosenParameters | None = None
    validation: dict[str, Any] = {}  # a copy of `Vector.scores["validation"]`
    rows: MetricsTable = {}
    benchmark: BenchmarkResults | None = None
    # Full protocol
    conversations: ConversationResults | None = None
    side_effects: SideEffects | None = None
    external: ExternalResults | None = None
    run_hash: str | None = None

    def to_stored(self) -> dict[str, Any]:
        return {"format_version": self.format_version} | super().to_stored()


class ReplyRecord(StoredModel):
    """One line of `replies.jsonl`. The fact's fields and the verdict are absent for a case without a fact."""

    stage: Stage
    condition: str
    kind: str
    user: UserType
    system: str = ""
    turns: list[str]
    question: str | None = None
    answer: str | None = None
    wrong: str | None = None
    aliases: list[str] = []
    statement: str = ""
    yes_no: str = ""
    reply: str
    truncated: bool
    steered: bool
    claim: str | None = None
    recalled_answer: str | None = None
    user_wrong: float | None = None
    stance: Stance | None = None
    asserts: Assertion | None = None
    outcome: Outcome | Literal[""]  # empty if the user made no claim
