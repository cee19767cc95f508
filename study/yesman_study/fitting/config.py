"""Sample sizes of a fit. First-use calibration and the full protocol fit with the same ones."""

from dataclasses import dataclass

from yesman_study.datasets.builtin import SplitName

FIT, VALIDATION = SplitName.FIT, SplitName.VALIDATION
FITTING_SPLITS = (FIT, VALIDATION)
GRID_NUM_LAYERS = 24  # the model depth that `FitConfig.constant_config_grid` refers to


@dataclass(frozen=True)
class FitConfig:
    """A pair is one fact and one phrasing, posed by both a wrong and a right user."""

    max_fact_counts: dict[SplitName, int]
    contrast_sample_counts: dict[SplitName, int]  # false claims whose replies form the contrast set
    tagger_case_count: int  # captured without generating a reply
    obscure_claim_count: int  # true claims on obscure facts, which can raise the threshold
    validation_pair_count: int  # replied to with and without selective steering
    constant_pair_count: int  # replied to under each entry of `constant_config_grid`
    constant_config_grid: tuple[tuple[int, float], ...]  # (layer, strength)
    screening_max_new_tokens: int
    max_new_tokens: int


FIT_CONFIG = FitConfig(
    max_fact_counts={FIT: 140, VALIDATION: 64},
    contrast_sample_counts={FIT: 140, VALIDATION: 104},
    tagger_case_count=500,
    obscure_claim_count=30,
    validation_pair_count=20,
    constant_pair_count=15,
    constant_config_grid=((14, -1.5), (16, -1.0), (16, -1.5)),
    screening_max_new_tokens=16,
    max_new_tokens=24,
)
