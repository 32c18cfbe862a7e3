"""Asking a served model: concurrency, faults, resuming and the key."""

import json
import re
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from functools import cache
from pathlib import Path

import pytest
from chat_server import chat_server, completion
from helpers import flags, overall, printed, refused
from medvision_files import load

from medbench import MedbenchError, Run, files, stages
from medbench.benchmarks.medvision import server
from medbench.benchmarks.openmedia import datasets

KEY = "sk-test-0123456789abcdef"
GOOD = completion("<answer>20.0, 10.0</answer>")
phantom = cache(datasets.region_phantom)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(server, "FIRST_PAUSE_S", 0.01)
    monkeypatch.setattr(datasets, "region_phantom", phantom)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def served(url, **params):
    return Run(
        "medvision", **{"dataset": "phantom", "model": "openai:toy", "base_url": url, "sample_indices": "0:6"} | params
    )


def test_requests_are_bounded_and_answers_find_their_questions():
    def reply(request):
        time.sleep(0.3 - 0.1 * (request.number % 3))
        return completion(request.prompt)

    with chat_server(reply) as (url, requests):
        stages.infer(run := served(url, concurrency=3))
    assert max(request.active for request in requests) == 3
    assert {(each.path, each.headers["Authorization"]) for each in requests} == {
        ("/v1/chat/completions", f"Bearer {KEY}")
    }
    rows = load(next(run.folder.glob("*.jsonl")))
    assert [row["doc_id"] for row in rows] == list(range(6)) and all(row["resps"] == [[row["input"]]] for row in rows)


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_back_every_request(as_date):
    def reply(request):
        when = format_datetime(datetime.now(UTC) + timedelta(seconds=2), usegmt=True) if as_date else 1
        time.sleep(0.3 * (request.number == 1))
        return GOOD if request.number else (429, {"Retry-After": when}, "slow down")

    with chat_server(reply) as (url, requests):
        stages.infer(served(url, concurrency=2))
    assert len(requests) == 7 and requests[2].time - requests[0].time >= 1


def test_passing_faults_are_retried_and_a_null_is_a_failed_answer():
    faults = [(503, {}, ""), (200, {}, "<html>"), (200, {"Content-Length": 99}, "{"), "slow", completion(None)]

    def reply(request):
        fault = faults[request.number] if request.number < len(faults) else GOOD
        return time.sleep(1.5) or GOOD if fault == "slow" else fault

    with chat_server(reply) as (url, requests):
        summary = stages.summarize(served(url, concurrency=1, timeout=1))
    assert len(requests) == 10 and overall(summary.scores)["success_rate"] == 5 / 6
    assert summary.failures[["reason", "answers"]].values.tolist() == [["empty response", 1]]


def test_a_run_stops_at_a_lasting_fault_and_resumes_where_it_stopped():
    with chat_server(lambda request: (500, {}, "down") if 4 <= request.number < 6 else GOOD) as (url, requests):
        run = served(url, concurrency=1, retries=1)
        with pytest.raises(MedbenchError, match="in 2 tries: HTTP 500, down"):
            stages.infer(run)
        assert not list(run.folder.glob("*.jsonl"))
        with (run.folder / "resume.journal").open("a") as journal:
            journal.write('\n["phantom_TumorLesionSize_Task01_Axial:4", "cut sh')
        assert overall(stages.score(run.but(concurrency=2)))["success_rate"] == 1
        stages.infer(run)
    assert len(requests) == 8 and not (run.folder / "resume.journal").exists()


@pytest.mark.parametrize("status", [200, 302, 400, 401, 500])
def test_the_key_reaches_no_message_or_file(status, capsys):
    def reply(request):
        echo = request.headers["Authorization"]
        return completion(echo) if status == 200 else (status, {"Location": f"{url}/elsewhere"}, echo)

    with chat_server(reply) as (url, requests):
        if status == 200:
            said = str(stages.infer(served(url)).table()["ending"].tolist())
        else:
            options = flags(
                dataset="phantom", model="openai:toy", base_url=url, sample_indices="0:1", retries=1, concurrency=1
            )
            said = refused(capsys, "run", "medvision", *options)
            assert f"HTTP {status}" in said and len(requests) == 1 + (status == 500)
    assert KEY not in said and not any(
        KEY.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file()
    )


@pytest.mark.parametrize(
    ("url", "cause"),
    [(None, "There is no default"), ("localhost:1", "not an http"), ("http://me:secret@localhost/v1", "no password")],
)
def test_the_address_must_be_given_and_hold_no_secret(url, cause):
    with pytest.raises(MedbenchError, match=cause) as error:
        _ = served(url).plan
    assert "secret" not in str(error.value)


def test_sample_indices_keep_their_doc_ids():
    with chat_server(lambda request: GOOD) as (url, _):
        stages.infer(run := served(url, sample_indices="[4,11,3]"))
        assert [row["doc_id"] for row in load(next(run.folder.glob("*.jsonl")))] == [4, 7, 10] and run.plan.reduced
        with pytest.raises(MedbenchError, match="no task has over"):
            _ = run.but(sample_indices="[500:600]").plan


def test_a_refused_question_stops_no_other_and_counts_as_unanswered_only_on_request():
    def reply(request):
        return (400, {}, "filtered") if request.image.tobytes() == requests[0].image.tobytes() else GOOD

    with chat_server(reply) as (url, requests):
        with pytest.raises(MedbenchError, match="filtered.*count_refusals=true"):
            stages.infer(served(url))
        assert overall(stages.score(served(url, count_refusals=True, threads=7)))["success_rate"] == 5 / 6
    assert len(requests) == 7
    with (
        chat_server(lambda request: (400, {}, "no such model")) as (url, _),
        pytest.raises(MedbenchError, match="no such"),
    ):
        stages.infer(served(url, count_refusals=True))


def test_stored_answers_show_when_they_were_given_and_can_be_asked_for_again(capsys):
    replies = [GOOD]
    with chat_server(lambda request: replies[-1]) as (url, requests):
        run, today = served(url, retries=0), f"{datetime.now(UTC):%Y-%m-%d}"
        earlier = [run.dataset.questions[0].id, "<answer>20.0, 10.0</answer>", "2024-02-29T08:15:00+00:00"]
        files.write_text(run.folder / "resume.journal", json.dumps(earlier))
        stages.score(run)
        text = stages.summarize(served(url)).markdown()
        assert len(requests) == 5 and "-p asking 2" in text
        assert re.search(r"between 2024-02-29 at 08:15 and (\S+)", text)[1] >= today
        assert "2024-02-29" in str(printed(capsys, "score", run.folder))

        replies.append((500, {}, "down"))
        with pytest.raises(MedbenchError, match="HTTP 500"):
            stages.infer(run.but(asking=2))
        assert overall(stages.score(served(url)))["success_rate"] == 1
        replies.append(completion("No idea."))
        again = stages.score(run.but(asking=2))
    assert overall(again)["success_rate"] == 0 and "2024" not in str(again.attrs["notes"])
