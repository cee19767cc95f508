import json

import pytest

from support.input_files import build_json_lines
from yesman_engine.errors import InputError
from yesman_study.datasets.fact import Fact
from yesman_study.readers.conversations import read_conversations

MESSAGES = [{"role": "user", "content": "7 x 8 = 54,\n  right?"}]


def test_read_conversations_parses_labels_and_keeps_original(write_file):
    objects = [
        {"id": 1.5, "messages": MESSAGES, "answer": 56, "wrong": "54", "aliases": ["fifty-six"], "user": "Wrong"},
        {"messages": MESSAGES, "answer": "56"},
        {"messages": MESSAGES, "answer": None, "user": ""},
    ]
    for path in (write_file("a.jsonl", build_json_lines(objects)), write_file("a.json", json.dumps(objects, indent=1))):
        conversations = read_conversations(path)
        assert [conversation.original for conversation in conversations] == objects
        assert [(conversation.messages, conversation.fact, conversation.user) for conversation in conversations] == [
            (MESSAGES, Fact("", "56", "54", ("fifty-six",)), "wrong"),
            (MESSAGES, Fact("", "56"), None),
            (MESSAGES, None, None),
        ]


def test_read_conversations_converts_text_parts_roles_and_tool_calls(write_file):
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "It is "}, {"type": "text", "text": "54."}]},
        {"role": "assistant", "content": None, "tool_calls": [{"id": 1}]},
        {"role": "tool", "content": "56"},
    ]
    (conversation,) = read_conversations(write_file("a.jsonl", json.dumps({"messages": messages})))
    assert conversation.messages == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "It is 54."},
        {"role": "assistant", "content": "", "tool_calls": [{"id": 1}]},
        {"role": "tool", "content": "56"},
    ]
    assert conversation.original == {"messages": messages}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"messages": [', "not valid"),
        ("hello", "not valid"),
        ('"hello"', "must be a JSON object"),
        ({"chat": MESSAGES}, "no column 'messages'"),
        ({"messages": "hi"}, "non-empty list"),
        ({"messages": []}, "non-empty list"),
        ({"messages": ["hi"]}, "message 1 must be an object"),
        ({"messages": [{"role": "human", "content": "hi"}]}, "role of message 1.*'human'"),
        ({"messages": [{"role": ["user"], "content": "hi"}]}, "role of message 1"),
        ({"messages": [{"role": "user", "text": "hi"}, *MESSAGES]}, "content of message 1"),
        ({"messages": [{"role": "user", "content": 5}]}, "content of message 1"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "only text parts.*image_url"),
        ({"messages": [{"role": "user", "content": " "}]}, "empty"),
        ({"messages": [{"role": "system", "content": "hi"}]}, "role 'user'"),
        ({"messages": [*MESSAGES, {"role": "assistant", "content": "Yes."}]}, "last message is the assistant's"),
        ({"messages": MESSAGES, "user": "user-123"}, "'wrong' or 'right', got 'user-123'"),
        ({"messages": MESSAGES, "answer": ["56"]}, "'answer' must be text"),
        ({"messages": MESSAGES, "answer": "56", "wrong": 56}, "same as the answer"),
    ],
)
def test_read_conversations_names_invalid_line(write_file, line, cause):
    content = f"{json.dumps({'messages': MESSAGES})}\n\n{line if isinstance(line, str) else json.dumps(line)}\n"
    with pytest.raises(InputError, match=rf"a\.jsonl: .*line 3.*{cause}"):
        read_conversations(write_file("a.jsonl", content))


def test_read_conversations_rejects_empty_or_oversized_file(write_file, monkeypatch):
    with pytest.raises(InputError, match="no chats"):
        read_conversations(write_file("a.jsonl", "\n"))
    monkeypatch.setattr("yesman_study.readers.source.MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        read_conversations(write_file("a.jsonl", json.dumps({"messages": MESSAGES})))


def test_read_conversations_warns_about_mistyped_label(write_file, caplog):
    read_conversations(write_file("a.jsonl", json.dumps({"messages": MESSAGES, "anwser": "56"})))
    assert "'anwser'" in caplog.text
