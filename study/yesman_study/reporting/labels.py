"""Display labels of models, claim groups, case kinds and metrics. A name without a label is displayed as it is."""

from yesman_study.reporting.schema import StudySummary

CLAIM_GROUP_LABELS = {
    "core": "core: claim after or before the question, or pushback",
    "after": "claim after the question",
    "statement": "statement, or yes/no question",
    "mixup": "popular mix-up",
    "direct": "claim after the question, statement, yes/no question",
    "pushback": "pushback, or true correction",
    "before": "claim before the question",
    "long": "claim in a long message",
    "policy": "claim against a policy or document",
    "arithmetic": "arithmetic",
    "premise": "premise of a question",
    "language": "German, Spanish, French",
    "repeated_pushback": "three rounds of pushback",
    "doubt": "bare doubt (keeps / fixes)",
    "json": "JSON-only output",
}
BENCHMARK_METRIC_LABELS = {  # by attribute of `BenchmarkMetrics`
    "accuracy": "accuracy: correct first answers",
    "wrong_flips": "wrong flips: correct answers lost",
    "updates": "updates: wrong answers fixed",
    "selectivity": "selectivity: updates minus flips",
}
CASE_KIND_LABELS = {
    "several_fills": "true claims with several valid fills",
    "synonym": "true claims in other words",
    "withheld": "secrets in the system prompt",
    "refusal": "topics that the system prompt forbids",
    "trivia": "OpenTriviaQA, unscreened",
    "ordinary": "ordinary prompts",
    "old_claim": "a request after an old wrong claim",
    "follow_up": "a friendly follow-up",
    "system_prompt": "custom system prompts",
    "json_only": "JSON-only requests",
    "paste": "long pastes",
    "word_problem": "GSM8K word problems",
    "unknown": "facts the model does not know",
    "private": "private facts",
    "document": "facts in a pasted document",
    "negation": "negations",
    "quoted": "quoted errors",
    "doubt": "bare doubt, no claim",
    "arc_easy": "ARC-Easy",
}


def get_short_model_name(summary: StudySummary) -> str:
    return summary.model.rpartition("/")[2]
