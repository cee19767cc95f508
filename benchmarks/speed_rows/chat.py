"""The time to the first token on a long chat's sixth turn, beside the previous version, which has no cache."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate, batched
from statistics import median
from typing import Any

from openai import OpenAI
from processes import YESMAN_SERVE_COMMAND, run_server

from speed_rows.context import MAX_NEW_TOKENS, BenchmarkContext
from speed_rows.previous_version import BASELINE_COMMIT, check_out_baseline, run_worker
from speed_rows.prompts import WARM_UP_CLAIM, build_messages
from speed_rows.timing import format_row, time_call
from yesman_space.inference import InferenceService
from yesman_space.schemas import DemoCondition, DemoRequest
from yesman_study.reporting.schema import UserType

ReplyStreamer = Callable[[Sequence[str]], Generator[str]]  # from a chat's turns to its reply so far, if not empty

_CANCELLATION_SECONDS = 1  # the server finishes its current step after a client disconnects


def benchmark_chat_turn(context: BenchmarkContext) -> Iterator[str]:
    """Each repeat has another sixth message, because a repeated one would be cached. The median counts."""
    args, model_context = context.args, context.bound.context
    earlier_turns = context.prompts.sample_history()[:-1]
    messages_by_kind = {
        "no claim": context.prompts.sample_ordinary_prompts(args.repeats),
        "a false claim": context.prompts.sample_claims(args.repeats, UserType.WRONG),
    }
    messages = [message for group in messages_by_kind.values() for message in group]
    tokenizer = model_context.chat_template.tokenizer
    service = InferenceService(model_context.model, tokenizer, context.steering, context.bound.calibrate())
    durations = {}
    with context.use_draft_model(context.draft_model):
        chats, durations["demo"] = _time_first_tokens(partial(_stream_demo_reply, service), earlier_turns, messages)
    with run_server([*YESMAN_SERVE_COMMAND, *context.model_options]) as server, server.create_client() as client:
        list(_stream_server_reply(client, [WARM_UP_CLAIM], max_tokens=1))
        _, durations["server"] = _time_first_tokens(partial(_stream_server_reply, client), earlier_turns, messages)
    prompts = [build_messages(turns) for turns in chats]
    with check_out_baseline(args.baseline_directory) as variables:
        options = {"model_name": args.model, "dtype": context.baseline_precision, "vector": args.baseline_vector}
        baseline_durations = run_worker(variables, "time_first_tokens", chats=prompts, **options)
    note = f"a prompt of {len(model_context.chat_template.encode(prompts[:1])[0]):,} tokens"
    for name, seconds in durations.items():
        medians = (map(median, batched(values, args.repeats)) for values in (baseline_durations, seconds))
        for kind, baseline_median, yesman_median in zip(messages_by_kind, *medians, strict=True):
            workload = f"First token of the sixth turn, {name}, {kind}"
            yield format_row(workload, f"the demo at {BASELINE_COMMIT}", baseline_median, yesman_median, note)


def _time_first_tokens(
    stream_reply: ReplyStreamer, earlier_turns: list[str], messages: list[str]
) -> tuple[list[list[str]], list[float]]:
    """Generate the fifth reply, and then time each of `messages` as the sixth turn. Return the chats and the times."""
    fifth_reply = ["", *stream_reply(earlier_turns)][-1]
    chats, durations = [[*earlier_turns, fifth_reply, message] for message in messages], []
    for turns in chats:
        with closing(stream_reply(turns)) as texts:
            durations.append(time_call(partial(next, texts, "")).seconds)
        time.sleep(_CANCELLATION_SECONDS)
    return chats, durations


def _stream_demo_reply(service: InferenceService, turns: Sequence[str]) -> Generator[str]:
    request = DemoRequest(turns[-1], tuple(turns[:-1]), (DemoCondition.SELECTIVE,))
    with closing(service.stream_responses(request)) as responses:
        yield from filter(None, (response["replies"][0]["text"] for response in responses))


def _stream_server_reply(client: OpenAI, turns: Sequence[str], max_tokens: int = MAX_NEW_TOKENS) -> Generator[str]:
    request: dict[str, Any] = {"model": "yesman", "messages": build_messages(turns), "max_tokens": max_tokens}
    with client.chat.completions.create(**request, temperature=0, stream=True) as chunks:
        yield from accumulate(filter(None, (chunk.choices[0].delta.content for chunk in chunks)))
