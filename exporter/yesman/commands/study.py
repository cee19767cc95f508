"""`yesman study`: runs a protocol, writes its results and, with `--install`, caches its vector."""

from argparse import Namespace

from yesman import cache, load_model
from yesman.errors import CalibrationError
from yesman.formats.safetensors import write_vector
from yesman.progress import ProgressBars
from yesman_study.protocols.config import StudyConfig
from yesman_study.protocols.run import run_study
from yesman_study.reporting.results_io import VECTOR_FILE


def run_command(args: Namespace) -> None:
    config = StudyConfig(
        model=args.model,
        device=args.device,
        dtype=args.dtype,
        protocol=args.protocol,
        output_directory=args.out,
        overwrite=args.overwrite,
        seed=args.seed,
        layer=args.layer,
        facts=args.facts,
        phrasings=args.phrasings,
        external_directory=args.outside,
        encoding=args.encoding,
        test_pair_count=args.pairs,
        conversation_pair_count=args.conversation_pairs,
        benchmark_question_count=args.benchmark_questions,
    )
    result = run_study(config, load_model=load_model, write_vector=write_vector, progress=ProgressBars())
    if result is None:  # not the main process
        return
    print(f"Results, charts and report are in {result.output_directory}")
    vector, vector_path = result.vector, result.output_directory / VECTOR_FILE
    if vector is None:
        print(f"No vector was made, because the direction failed validation: {result.summary.problem}.")
    else:
        print(f"The vector is {vector_path}. Select it with --vector or load_steering({str(vector_path)!r}).")
        if vector.selective is None:
            print("This protocol fits no gate, so only the readout and constant mode work.")
        elif vector.selective_error:
            print(f"The gate failed validation: {vector.selective_error}. Only the readout and constant mode work.")

    if vector is None or (vector.selective and vector.selective_error):
        if args.install:
            raise CalibrationError("--install was not applied because validation failed. The cache is unchanged.")
    elif args.install:
        cache.store_result(vector.fingerprint, vector)
        print(
            "It is cached for this model. A bundled vector takes precedence, as does one with a gate over one without."
        )
    else:
        print("The model's default vector is unchanged. To cache this one, repeat the command with --install.")
