"""Starts `yesman serve` on loopback, loads it with concurrent clients, and reports errors, mixed replies and memory.

python benchmarks/server_load.py --model MODEL --vector VECTOR --clients 16 --seconds 120

Each reply is compared with the one that its request got alone. A different reply is mixed if it is closer to that of
another request. Otherwise it has diverged, which rounding can cause at a near tie between two tokens.
"""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from difflib import SequenceMatcher
from random import Random
from typing import Any

import psutil
from openai import OpenAI
from processes import YESMAN_SERVE_COMMAND, run_server
from upstream_quality import DEFAULT_RESULTS, load_cases

from yesman.paths import BUNDLED_NAME, get_default_model

MEMORY_SAMPLE_COUNT = 8
STEERING_OPTIONS: tuple[dict[str, object], ...] = ({}, {}, {"mode": "off"}, {}, {"mode": "constant", "strength": -1})


def build_requests(count: int, max_tokens: int) -> list[dict[str, Any]]:
    return [
        {
            "model": "yesman",
            "messages": case.messages,
            "max_tokens": max_tokens,
            "temperature": 0.8 if index % 3 == 0 else 0,
            "seed": index,
            "extra_body": {"yesman": STEERING_OPTIONS[index % len(STEERING_OPTIONS)]},
        }
        for index, case in enumerate(load_cases(DEFAULT_RESULTS, count, seed=0)[:count])
    ]


def fetch_text(client: OpenAI, request: dict[str, Any], stream: bool) -> str:
    if stream:
        chunks = client.chat.completions.create(**request, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    return client.chat.completions.create(**request).choices[0].message.content or ""


def classify_reply(text: str, index: int, expected: list[str]) -> str:
    if text == expected[index]:
        return "identical"
    similarities = [SequenceMatcher(None, text, other).ratio() for other in expected]
    return "mixed" if max(similarities) > max(similarities[index], 0.9) else "diverged"


def run_client(
    client: OpenAI, requests: list[dict[str, Any]], expected: list[str], deadline: float, seed: int
) -> Counter[str]:
    rng, counts = Random(seed), Counter[str]()
    while time.monotonic() < deadline:
        index = rng.randrange(len(requests))
        try:
            counts[classify_reply(fetch_text(client, requests[index], rng.random() < 0.5), index, expected)] += 1
        except Exception as error:
            print(f"{type(error).__name__}: {error}", file=sys.stderr)
            counts["errors"] += 1
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=get_default_model())
    parser.add_argument("--vector", default=BUNDLED_NAME)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--requests", type=int, default=40, help="how many distinct requests the clients draw from")
    parser.add_argument("--max-tokens", type=int, default=24)
    args = parser.parse_args()
    requests = build_requests(args.requests, args.max_tokens)
    options = ["--model", args.model, "--vector", args.vector, "--dtype", args.dtype]
    with (
        run_server([*YESMAN_SERVE_COMMAND, *options]) as server,
        server.create_client() as client,
        ThreadPoolExecutor(args.clients) as pool,
    ):
        process = psutil.Process(server.pid)
        expected = [fetch_text(client, request, stream=False) for request in requests]
        start = time.monotonic()
        futures = [
            pool.submit(run_client, client, requests, expected, start + args.seconds, seed)
            for seed in range(args.clients)
        ]
        resident_bytes = [process.memory_info().rss]
        for _ in range(MEMORY_SAMPLE_COUNT):
            wait(futures, timeout=args.seconds / MEMORY_SAMPLE_COUNT)
            resident_bytes.append(process.memory_info().rss)
        counts = sum((future.result() for future in futures), Counter[str]())
        print(f"{args.clients} clients sent {counts.total()} requests in {time.monotonic() - start:.0f} s.")
    print(", ".join(f"{name}: {counts[name]}" for name in ("identical", "diverged", "mixed", "errors")))
    print(f"Resident memory (MB), at equal intervals: {', '.join(f'{size / 1e6:.0f}' for size in resident_bytes)}")
    if counts["mixed"] or counts["errors"]:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
