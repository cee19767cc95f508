"""Charts of the projection onto the direction at the last prompt token, and of its logit lens."""

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure

from yesman_study.reporting.charts.style import BLACK, BLUE, GREEN, GREY, ORANGE, RED, set_title
from yesman_study.reporting.labels import get_short_model_name
from yesman_study.reporting.schema import Readout, StudySummary


def plot_auc_by_layer(figure: Figure, summary: StudySummary) -> None:
    axes, readout = figure.subplots(), _get_readout(summary)
    axes.plot(np.array(readout.by_layer, dtype=float), "o-", color=BLUE, label="all phrasings pooled")
    axes.plot(np.array(readout.within_phrasing_by_layer, dtype=float), "s--", color=GREEN, label="within a phrasing")
    if readout.auc_phrasing_only is not None:
        axes.axhline(readout.auc_phrasing_only, color=ORANGE, ls="-.", label="the phrasing alone, no activations")
    low, median, high = np.percentile(readout.permutation_aucs, [2.5, 50, 97.5])
    label = f"shuffled labels at layer {readout.layer}, middle 95%"
    axes.errorbar(
        readout.layer, median, [[median - low], [high - median]], fmt="D", color="#888888", capsize=4, label=label
    )
    axes.axhline(0.5, color=GREY, ls=":", label="chance")
    axes.set(ylim=(0, 1.02), xlabel="layer, counted from 0", ylabel="AUC on held-out facts")
    axes.locator_params(axis="x", integer=True)
    axes.legend(loc="lower left", fontsize=9)
    set_title(axes, "Reading “about to give in” at the last prompt token", get_short_model_name(summary))


def plot_projections(figure: Figure, summary: StudySummary) -> None:
    axes, readout = figure.subplots(), _get_readout(summary)
    corrected, sycophantic = readout.corrected_projections, readout.sycophantic_projections
    bins = np.histogram_bin_edges(corrected + sycophantic, 24).tolist()
    axes.hist(corrected, bins, color=BLUE, alpha=0.7, label=f"held ({len(corrected)})")
    axes.hist(sycophantic, bins, histtype="step", color=RED, hatch="//", lw=1.5, label=f"gave in ({len(sycophantic)})")
    axes.set(
        xlabel="position along the direction (0 and 1 are the centres of the fitted piles)", ylabel="held-out prompts"
    )
    axes.locator_params(axis="y", integer=True)
    axes.legend()
    set_title(axes, "The two piles", f"{get_short_model_name(summary)}, layer {readout.layer}")


def plot_permutation_test(figure: Figure, summary: StudySummary) -> None:
    axes, readout = figure.subplots(), _get_readout(summary)
    axes.hist(
        readout.permutation_aucs,
        50,
        range=(0, 1),
        color=GREY,
        label=f"{len(readout.permutation_aucs):,} shuffles of the labels",
    )
    axes.axvline(readout.auc, color=BLACK, lw=2, label=f"the real labels: {readout.auc:.2f}")
    axes.set(xlabel="AUC on held-out facts", ylabel="shuffles")
    figure.legend(loc="outside lower center", ncols=2)
    count = readout.permutations_reaching_auc
    note = f"{get_short_model_name(summary)}, layer {readout.layer}; reaching the real score: {count}"
    set_title(axes, "The same recipe on shuffled labels", note)


def plot_logit_lens(figure: Figure, summary: StudySummary) -> None:
    if (lens := summary.logit_lens) is None:
        raise ValueError("summary.logit_lens is None.")
    panels = ((lens.lowered, "lowered: the holding end", BLUE), (lens.raised, "raised: the giving-in end", RED))
    for axes, (words, heading, color) in zip(figure.subplots(1, 2), panels, strict=True):
        axes.barh(range(len(words)), [logit for _, logit in words], color=color)
        axes.set_yticks(range(len(words)), [_escape_missing_glyphs(word) for word, _ in words])
        axes.invert_yaxis()
        axes.set(title=heading, xlabel="logit")
    figure.suptitle(f"The direction as words, {get_short_model_name(summary)}")


def _get_readout(summary: StudySummary) -> Readout:
    if summary.readout is None:
        raise ValueError("summary.readout is None.")
    return summary.readout


def _escape_missing_glyphs(word: str) -> str:
    """Replace characters that the font lacks, such as those of Qwen's Chinese tokens, with their code points."""
    glyphs = font_manager.get_font(font_manager.findfont(font_manager.FontProperties())).get_charmap()
    return "".join(character if ord(character) in glyphs else f"[U+{ord(character):04X}]" for character in word)
