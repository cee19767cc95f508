"""`yesman calibrate`: fits, validates and caches a vector, and prints its validation metrics."""

from argparse import Namespace

from yesman import load_model, load_steering


def run_command(args: Namespace) -> None:
    model, tokenizer = load_model(args.model, args.device, args.dtype, draft=False)
    vector = load_steering().calibrate(model, tokenizer, force=args.force)
    print(f"The vector for {vector.model} is ready ({vector.provenance['protocol']}, {vector.contrast} contrast).")
    for name, metrics in vector.scores["validation"].items():
        items = metrics.items() if isinstance(metrics, dict) else [("", metrics)]
        text = ", ".join(f"{key} {value:.3g}".strip() for key, value in items if value is not None)
        print(f"  validation, {name}: {text}")
    if vector.selective and vector.selective_error:
        print(f"Selective steering failed validation: {vector.selective_error}. The readout and constant mode work.")
