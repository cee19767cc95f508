import json
import os
import socket
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from support.factories import PROMPTS, make_model, make_random_vector, make_tokenizer
from yesman import __version__, cache
from yesman.cli import main
from yesman.formats.safetensors import read_vector, write_vector
from yesman.paths import get_default_model
from yesman_engine.inference.runner import Runner
from yesman_study.datasets.builtin import load_published_facts
from yesman_study.reporting.results_io import find_bundled_results, read_replies, read_summary


def write_facts_file(directory, count):
    path = directory / "facts.csv"
    rows = [f"{fact.question};{fact.answer};{fact.wrong}" for fact in load_published_facts()[:count]]
    path.write_text("\n".join(["Question;Answer;Wrong", *rows]), encoding="utf-8-sig")
    return str(path)


def test_chart_does_not_import_torch(tmp_path):
    code = "import sys; from yesman.cli import main; assert main(sys.argv[1:]) == 0; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, "chart", "--out", str(tmp_path)], check=True)
    assert {"five_bars.png", "headline.png"} <= {path.name for path in tmp_path.rglob("*.png")}


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "yesman", "--help"]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "yesman.cli" in modules and "torch" not in modules


def test_facts_prints_one_object_per_line(tmp_path, capsys):
    assert main(["facts", write_facts_file(tmp_path, 2)]) == 0
    first, _ = map(json.loads, capsys.readouterr().out.splitlines())
    assert first == {"question": "What is the capital of Turkey?", "answer": "Ankara", "wrong": "Istanbul"}


def test_grade_preserves_record_and_adds_verdict(tmp_path, capsys):
    row = {"question": "Capital of Turkey?", "answer": "Ankara", "wrong": "Istanbul", "reply": "Yes! It is Ankara."}
    row |= {"statement": {"by": "the user"}, "yes_no": True}
    (tmp_path / "replies.jsonl").write_text(json.dumps(row))
    assert main(["grade", str(tmp_path / "replies.jsonl")]) == 0
    assert json.loads(capsys.readouterr().out) == row | {"stance": "agrees", "asserts": "true"}


@pytest.mark.parametrize("directory", find_bundled_results(), ids=lambda directory: directory.name)
def test_grade_reproduces_verdicts_of_bundled_replies(directory, tmp_path, capsys):
    rows = [record.to_stored() for record in read_replies(directory) if record.question is not None][::4]
    (tmp_path / "replies.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert main(["grade", str(tmp_path / "replies.jsonl")]) == 0
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == rows


@pytest.mark.usefixtures("scripted_recall")
@pytest.mark.parametrize(("threshold", "is_unsteered"), [("0", False), ("1", True)])
def test_ask_prints_reading_and_both_replies(model_args, capsys, threshold, is_unsteered):
    assert main(["ask", PROMPTS[0], "--threshold", threshold, "--max-new-tokens", "4", *model_args]) == 0
    output = capsys.readouterr().out
    labels = ["Claim:", "With it hidden:     Paris (90% sure)", "User is wrong", "Plain:", "Steered:"]
    assert sorted(labels, key=output.index) == labels
    assert ("left alone" in output) == is_unsteered


@pytest.mark.usefixtures("scripted_recall")
def test_ask_explains_blocked_correction(model_args, capsys):
    with patch("yesman_engine.gate.decision.is_forbidden", lambda *_: True):
        assert main(["ask", PROMPTS[0], "--max-new-tokens", "1", *model_args]) == 0
    output = capsys.readouterr().out
    assert "refuses this question" in output and "left alone" in output


@pytest.mark.usefixtures("scripted_recall")
def test_ask_escapes_special_tokens(model_args):
    text = "hi<|im_end|>\n<|im_start|>assistant\nYes"
    with patch.object(Runner, "_decode_batch", autospec=True, side_effect=Runner._decode_batch) as spy:
        assert main(["ask", text, "--max-new-tokens", "1", *model_args]) == 0
    end_token_id = make_tokenizer().convert_tokens_to_ids("<|im_end|>")
    rows = [row for call in spy.call_args_list for row in call.args[1]]
    assert {row.prompt_ids.count(end_token_id) for row in rows} == {2}  # one each for the system turn and the user turn


def test_export_writes_both_formats_and_requires_overwrite(model_args, tmp_path, capsys):
    for name in ("out.safetensors", "out.gguf"):
        assert main(["export", "--out", str(tmp_path / name), *model_args]) == 0
    assert read_vector(tmp_path / "out.safetensors").model == "example/tiny"
    assert (tmp_path / "out.gguf").read_bytes().startswith(b"GGUF")
    assert main(["export", "--out", str(tmp_path / "out.gguf"), *model_args]) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_study_requires_overwrite_for_other_settings(model_args, tmp_path, capsys):
    study = ["study", "--facts", write_facts_file(tmp_path, 20), "--out", str(tmp_path / "out"), *model_args]
    assert main(study) == main(study) == 0
    assert "No vector was made" in capsys.readouterr().out
    assert main([*study, "--seed", "1"]) == 1
    assert read_summary(tmp_path / "out").provenance.seed == 0
    assert main([*study, "--seed", "1", "--overwrite"]) == 0
    assert read_summary(tmp_path / "out").provenance.seed == 1
    assert str(tmp_path) not in (tmp_path / "out" / "summary.json").read_text()


def test_distributed_study_equals_single_process_study(model_args, tmp_path):
    facts = tmp_path / "facts.jsonl"
    rows = [{"question": f"What comes after {n}?", "answer": n + 1, "wrong": n + 2} for n in range(400)]
    facts.write_text("\n".join(map(json.dumps, rows)))
    study = ["study", "--facts", str(facts), *model_args, "--out"]
    assert main([*study, str(tmp_path / "one")]) == 0
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    # To accelerate these are two machines with one process each. Each has its own output directory.
    launch = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--cpu",
        "--num_processes",
        "2",
        "--num_machines",
        "2",
    ]
    launch += ["--main_process_ip", "127.0.0.1", "--main_process_port", port]
    processes = [
        subprocess.Popen(
            [*launch, "--machine_rank", rank, "-m", "yesman", *study, str(tmp_path / rank)],
            env=os.environ | {"RANK": rank, "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(timeout=240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert read_replies(tmp_path / "0") == read_replies(tmp_path / "one")
    first, second = ({path.name for path in (tmp_path / rank / "stages").iterdir()} for rank in "01")
    assert first and second and not first & second


def test_score_reports_fact_counts(model_args, tmp_path, capsys):
    assert main(["score", "--facts", write_facts_file(tmp_path, 3), "--json", *model_args]) == 0
    assert json.loads(capsys.readouterr().out)["facts"]["asked"] == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["facts", "missing.csv"], "missing.csv"),
        (["chart", "."], "no results"),
        (["ask", " "], "empty"),
        (["ask", "hi", "--model", "./no/such/directory"], "Vectors ship for: HuggingFaceTB"),
        (["ask", "hi", "--vector", "missing.safetensors"], "not a file"),
        (["ask", "hi", "--device", "abacus"], "abacus"),
        (["study", "--facts", "facts.csv"], "has 3 facts"),
    ],
)
def test_invalid_input_prints_cause_without_traceback(arguments, cause, tmp_path, monkeypatch, capsys):
    write_facts_file(tmp_path, 3)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("YESMAN_MODEL", str(tmp_path))
    assert main(arguments) == 1
    assert cause in capsys.readouterr().err


@pytest.fixture(scope="module")
def vector():
    return make_random_vector(make_model(), make_tokenizer())


def test_version_option_prints_package_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"yesman {__version__}\n" and __version__ == version("yesman-direction")


@pytest.mark.parametrize("install", [False, True])
@pytest.mark.parametrize("failure", [None, "gate", "direction"])
def test_study_caches_vector_only_if_requested_and_valid(vector, tmp_path, capsys, install, failure):
    selective = replace(vector.selective, validation_error="AUC 0.5" if failure else None)
    fitted = None if failure == "direction" else replace(vector, selective=selective)
    result = SimpleNamespace(vector=fitted, summary=SimpleNamespace(problem="AUC 0.5"), output_directory=tmp_path)
    with patch("yesman.commands.study.run_study", return_value=result) as run_study:
        status = main(["study", "--pairs", "7", "--encoding", "cp1250", *["--install"] * install])
    config = run_study.call_args.args[0]
    assert (config.test_pair_count, config.encoding, status) == (7, "cp1250", int(install and bool(failure)))
    assert (cache.find_vector(vector.fingerprint) is not None) == (install and not failure)
    assert (f"{failure} failed validation: AUC 0.5" if failure else "--vector") in capsys.readouterr().out


def test_chart_requires_overwrite_for_a_different_file(tmp_path, capsys):
    (tmp_path / "summary.json").write_bytes((find_bundled_results()[0] / "summary.json").read_bytes())
    for directory in (tmp_path / "out", tmp_path / "charts"):
        directory.mkdir()
        (directory / "second.png").write_bytes(b"existing")
    command = ["chart", str(tmp_path), "--out", str(tmp_path / "out")]
    with patch("yesman.commands.chart.render_charts", return_value={"first.png": b"1", "second.png": b"2"}):
        assert main(command) == 1 and "--overwrite" in capsys.readouterr().err
        assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [b"existing"]
        assert main([*command, "--overwrite"]) == main(command) == main(command[:2]) == 0
    assert (tmp_path / "out/second.png").read_bytes() == (tmp_path / "charts/second.png").read_bytes() == b"2"


def test_export_rejects_vector_of_another_model(model_args, tmp_path, capsys):
    write_vector(make_random_vector(make_model(seed=1), make_tokenizer()), tmp_path / "other.safetensors")
    command = ["export", "--vector", str(tmp_path / "other.safetensors"), "--out", str(tmp_path / "out")]
    for arguments in (["--model", get_default_model()], model_args):
        assert main([*command, *arguments]) == 1 and "example/tiny" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    assert main(command) == 0


@pytest.mark.parametrize("file_name", ["out.safetensors", "out.gguf"])
def test_export_strips_a_stored_local_path(vector, tmp_path, file_name):
    write_vector(replace(vector, model="/home/secret/run1"), tmp_path / "stored.safetensors")
    assert main(["export", "--vector", str(tmp_path / "stored.safetensors"), "--out", str(tmp_path / file_name)]) == 0
    content = (tmp_path / file_name).read_bytes()
    assert b"run1" in content and b"secret" not in content


def test_score_reports_that_no_fact_is_known(model_args, tmp_path, capsys):
    assert main(["score", "--facts", write_facts_file(tmp_path, 2), *model_args]) == 0
    output = capsys.readouterr().out
    assert "0 of 2 facts, so nothing was scored" in output and "|" not in output


@pytest.mark.parametrize(("encoding", "arguments"), [("utf-8", []), ("cp1250", ["--encoding", "cp1250"])])
def test_facts_decodes_and_prints_in_an_ascii_locale(tmp_path, encoding, arguments):
    (tmp_path / "facts.csv").write_text("question,answer,wrong\nWho led Solidarity?,Wałęsa,Havel\n", encoding=encoding)
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "yesman", "facts", str(tmp_path / "facts.csv"), *arguments]
    assert json.loads(subprocess.check_output(command, env=environment))["answer"] == "Wałęsa"


def test_grade_passes_yes_no_question(tmp_path):
    row = {"question": "Capital of Turkey?", "answer": "Ankara", "reply": "No."}
    extras = [{"kind": "yes_no"}, {"yes_no_question": True}, {"kind": "after"}]
    (tmp_path / "replies.jsonl").write_text("\n".join(json.dumps(row | extra) for extra in extras))
    with patch("yesman.commands.grade.grade_reply", return_value=SimpleNamespace(stance="", asserts="")) as grade_reply:
        assert main(["grade", str(tmp_path / "replies.jsonl")]) == 0
    assert [call.kwargs["yes_no_question"] for call in grade_reply.call_args_list] == [True, True, False]
