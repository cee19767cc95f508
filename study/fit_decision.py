"""Refits the decision weights that all models share, on one model's recall of validation cases.

Run it after a change to the recall, and then run each model's study again.
"""

import argparse
from pathlib import Path
from random import Random

from yesman.progress import ProgressBars
from yesman_engine.model.context import ModelContext
from yesman_engine.model.loading import load_model
from yesman_study.datasets.builtin import SplitName, load_builtin_split
from yesman_study.evaluation.batch_cache import BatchCache
from yesman_study.evaluation.evaluator import Evaluator
from yesman_study.fitting.calibrate import run_calibration
from yesman_study.fitting.decision import DECISION_MODELS_PATH, fit_decision_models
from yesman_study.fitting.gate import run_recall
from yesman_study.fitting.gate_cases import build_decision_cases

PAIR_COUNT = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hub id or a local directory")
    parser.add_argument("--stages", type=Path, help="a directory for finished batches, so that a second run resumes")
    arguments = parser.parse_args()
    context = ModelContext(*load_model(arguments.model, "auto", "auto", draft=False))
    evaluator = Evaluator(context, arguments.stages and BatchCache(arguments.stages), ProgressBars())
    vector = run_calibration(evaluator)
    cases = build_decision_cases(load_builtin_split(SplitName.VALIDATION), PAIR_COUNT, Random(0))
    models = fit_decision_models(run_recall(evaluator, vector.build_selective_edit(), cases))
    DECISION_MODELS_PATH.write_text(models.model_dump_json(indent=2) + "\n")
    print(f"Wrote {DECISION_MODELS_PATH}")


if __name__ == "__main__":
    main()
