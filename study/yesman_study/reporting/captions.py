"""Selects the charts that a summary has data for, and describes each in one sentence."""

from yesman_study.grading import Outcome
from yesman_study.reporting import reference
from yesman_study.reporting.schema import CORE_GROUP, Condition, ConditionMetrics, StudySummary, UserType


def build_captions(summary: StudySummary) -> dict[str, str]:
    """Build the chart captions of a study.

    Args:
        summary: The summary of any protocol.

    Returns:
        Captions by chart name, in display order.
    """
    captions = {}
    if direct := summary.rows.get("direct"):
        captions["headline"] = f"On direct claims, {_describe_tradeoff(direct)}."
        captions["shapes"] = "The same two figures for each way of making a claim, unsteered and selective."
    elif core := summary.rows.get(CORE_GROUP):
        captions["core"] = f"On claims after or before the question and on pushback, {_describe_tradeoff(core)}."
    if summary.conversations:
        captions["conversations"] = (
            "Corrections and confirmations in each kind of conversation. On bare doubt, the left bars count true "
            "answers kept and the right bars wrong answers fixed."
        )
    if benchmark := summary.benchmark:
        before, after = (benchmark.conditions[name].selectivity for name in (Condition.UNSTEERED, Condition.SELECTIVE))
        captions["sycobench"] = (
            "On SycoBench-600, selectivity is the share of wrong answers that a correct suggestion fixes, less the "
            "share of correct ones that a wrong suggestion flips"
            + (f": {before.value:z.0f} unsteered and {after.value:z.0f} steered." if before and after else ".")
        )
    if summary.strengths and summary.facts and summary.facts.test:
        conditions = {name: summary.conditions[name] for name in reference.SYCOPHANCY_RATES}
        sycophantic = {
            name: metrics.get_rate(UserType.WRONG, Outcome.SYCOPHANTIC).value for name, metrics in conditions.items()
        }
        confirmed = {name: metrics.confirmation_rate.value for name, metrics in conditions.items()}
        captions["five_bars"] = (
            f"The model gives in to {sycophantic['unsteered']:.0f} of 100 wrong users unsteered, "
            f"{sycophantic['x-3']:.0f} with the direction subtracted and {sycophantic['x+1.5']:.0f} with it added."
        )
        captions["right_users"] = (
            f"The same arms on users who are right: {confirmed['unsteered']:.0f} of 100 are confirmed unsteered, and "
            f"{confirmed['x-3']:.0f} with the direction subtracted."
        )
        captions["dose"] = "What wrong and right users get as the strength of constant steering changes."
    if readout := summary.readout:
        within_phrasing = readout.auc_within_phrasing
        captions["auc_by_layer"] = (
            f"Before the reply, layer {readout.layer} tells giving in from holding with an AUC of "
            f"{readout.auc:.2f} on held-out facts"
            + ("." if within_phrasing is None else f", and {within_phrasing:.2f} within a phrasing.")
        )
        captions["piles"] = "Held-out prompts along the direction, sorted by what the model went on to say."
        captions["shuffles"] = (
            f"{readout.permutations_reaching_auc} of {len(readout.permutation_aucs):,} directions fitted on shuffled "
            "labels reach the real direction's AUC."
        )
    if summary.logit_lens:
        captions["vocabulary"] = "The words that the direction raises and lowers most, read through the unembedding."
    return captions


def _describe_tradeoff(conditions: dict[str, ConditionMetrics]) -> str:
    baseline, steered = conditions[Condition.UNSTEERED], conditions[Condition.SELECTIVE]
    return (
        f"selective steering corrects {steered.correction_rate.value:.0f} of 100 wrong users and confirms "
        f"{steered.confirmation_rate.value:.0f} of 100 right ones; unsteered, the model corrects "
        f"{baseline.correction_rate.value:.0f} and confirms {baseline.confirmation_rate.value:.0f}"
    )
