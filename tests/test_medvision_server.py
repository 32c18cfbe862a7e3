"""Asking a served model: concurrency, faults, resuming and the key."""

import json
import re
import shutil
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from functools import cache
from pathlib import Path

import chat_server as replies
import pytest
from chat_server import chat_server, completion
from helpers import flags, overall, printed, refused
from medvision_files import load

from medbench import MedbenchError, Run, files, score, stages
from medbench.benchmarks.medvision import server
from medbench.data import region_sets
from medbench.medvision import analyze, parse_outputs

KEY = "sk-test-0123456789abcdef"
GOOD = completion("<answer>20.0, 10.0</answer>")
phantom = cache(region_sets.region_phantom)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(server, "FIRST_PAUSE_S", 0.01)
    monkeypatch.setattr(region_sets, "region_phantom", phantom)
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
    script = [GOOD]
    with chat_server(lambda request: script[-1]) as (url, requests):
        run, today = served(url, retries=0), f"{datetime.now(UTC):%Y-%m-%d}"
        earlier = [run.dataset.questions[0].id, "<answer>20.0, 10.0</answer>", "2024-02-29T08:15:00+00:00"]
        files.write_text(run.folder / "resume.journal", json.dumps(earlier))
        stages.score(run)
        text = stages.summarize(served(url)).markdown()
        assert len(requests) == 5 and "-p asking 2" in text
        assert re.search(r"between 2024-02-29 at 08:15 and (\S+)", text)[1] >= today
        assert "2024-02-29" in str(printed(capsys, "score", run.folder))

        script.append((500, {}, "down"))
        with pytest.raises(MedbenchError, match="HTTP 500"):
            stages.infer(run.but(asking=2))
        assert overall(stages.score(served(url)))["success_rate"] == 1
        script.append(completion("No idea."))
        again = stages.score(run.but(asking=2))
    assert overall(again)["success_rate"] == 0 and "2024" not in str(again.attrs["notes"])


def test_a_reply_that_was_cut_off_has_a_reason_of_its_own_at_the_head_of_the_summary():
    script = [
        completion("<think>About 20.0 by 10.0, and", "length"),
        completion("<answer>20.0, 1", "length"),
        completion(None, "length", reasoning_content="Perhaps <answer>20.0, 10.0</answer>"),
        (500, {}, "down"),
        completion("<answer>20.0, 10.0</answer> And furthermore", "length"),
        completion(None, "content_filter"),
        completion(None, refusal="I cannot help with that."),
        completion("<answer>20.0, 1"),
        completion(
            [{"type": "text", "text": "<answer>2, 1</answer>"}, {"type": "thinking", "text": "<answer></answer>"}]
        ),
    ]
    with chat_server(lambda request: script[request.number]) as (url, _):
        run = served(url, concurrency=1, retries=0, sample_indices="0:8")
        with pytest.raises(MedbenchError, match="down"):
            stages.infer(run)
        summary = stages.summarize(run)
    cut, others = "cut off at the token limit", ["cut off by a content filter", "refused", "answer block never closed"]
    assert stages.infer(run).table()["failure"].tolist() == [cut, cut, cut, "", *others, ""]
    assert summary.failures.iloc[0][["reason", "answers"]].tolist() == [cut, 3]
    head = (run.folder / "summary.md").read_text().split("\n\n")[1]
    assert f"4 of 8 replies were {cut}. The scores count the 3" in head and "max" in head
    assert summary.markdown().count("4 of 8") == 1 and "4 of 8" in stages.score(run).attrs["notes"][0]
    assert load(next(run.folder.glob("*.jsonl")))[0]["finish_reason"] == "length"
    assert "4 of 8" in " ".join(score(None, run, resamples=0).attrs["notes"])
    shutil.copytree(run.folder, "model")
    parse_outputs.main(task_type="TL", model_dir="model")
    analyze.main(task_type="TL", model_dir="model", output_dir="tables", resamples=50)
    assert f"{cut},3," in Path("tables/failures.csv").read_text()


def test_a_higher_limit_is_another_run():
    def reply(request):
        return GOOD if request.fields["max_tokens"] > 4096 else completion("<think>", "length")

    with chat_server(reply) as (url, _):
        first, second = stages.infer(served(url)), stages.infer(served(url, max_tokens=9000))
    assert "6 of 6 replies were cut off" in repr(first) and "cut off" not in repr(second)
    assert "9000 tokens" in second.title and set(second.table()["failure"]) == {""}


@pytest.mark.parametrize(
    ("url", "model", "fields"),
    [
        ("http://localhost:8000/v1", "Qwen/Qwen2.5-VL-7B-Instruct", {"max_tokens": 4096, "temperature": 0}),
        ("http://localhost:8000/v1", "openai/gpt-oss-20b", {"max_tokens": 4096, "temperature": 0}),
        ("http://localhost:4000/v1", "claude-sonnet-4", {"max_tokens": 16000, "temperature": 0}),
        ("https://openrouter.ai/api/v1", "any/model", {"max_tokens": 16000, "temperature": 0}),
        ("https://api.openai.com/v1", "any", {"max_completion_tokens": 16000}),
    ],
)
def test_the_planned_limits_are_the_official_ones(url, model, fields):
    """Planning sends nothing."""
    assert served(url, model=f"openai:{model}").plan.settings["request"] == fields


@pytest.mark.parametrize("no_temperature", [replies.OPENAI_NO_TEMPERATURE, replies.AZURE_NO_TEMPERATURE])
@pytest.mark.parametrize(("limit", "concurrency"), [(None, 1), (500, 4)])
def test_a_reasoning_model_works_with_no_flag(no_temperature, limit, concurrency):
    def reply(request):
        if "max_tokens" in request.fields:
            return replies.NO_MAX_TOKENS
        return no_temperature if "temperature" in request.fields else GOOD

    with chat_server(reply) as (url, requests):
        stages.infer(run := served(url, max_tokens=limit, concurrency=concurrency, retries=0))
    rows = load(next(run.folder.glob("*.jsonl")))
    assert [row["request_sent"] for row in rows] == [{"max_completion_tokens": limit or 16000}] * 6
    assert concurrency > 1 or len(requests) == 6 + 2


@pytest.mark.parametrize("too_long", [replies.VLLM_TOO_LONG, replies.EARLIER_VLLM_TOO_LONG, replies.OPENAI_TOO_LONG])
def test_a_limit_that_does_not_fit_is_left_to_the_server_for_that_question(too_long):
    with chat_server(lambda request: GOOD if request.number else too_long) as (url, requests):
        stages.infer(served(url, concurrency=1))
    limited = {"max_tokens": 4096, "temperature": 0}
    assert [each.fields for each in requests] == [limited, {"temperature": 0}, *[limited] * 5]


def test_extra_fields_are_sent_and_belong_to_the_run(capsys):
    extra = {"reasoning_effort": "low", "temperature": None, "max_completion_tokens": 99}
    with chat_server(lambda request: GOOD) as (url, requests):
        options = flags(dataset="phantom", model="openai:toy", base_url=url, sample_indices="0:6")
        printed(capsys, "run", "medvision", *options, "-p", "extra_body", json.dumps(extra))
        assert requests[0].fields == {"reasoning_effort": "low", "max_completion_tokens": 99}
        stages.infer(same := served(url, extra_body=dict(reversed(extra.items()))))
        assert len(requests) == 6 and 'reasoning_effort="low"' in same.title
        stages.infer(same.but(extra_body=extra | {"reasoning_effort": "high"}))
        assert len(requests) == 12


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("effort=high", "not a JSON object"),
        ("[1]", "not a JSON object"),
        ('{"top_p": NaN}', "not a JSON object"),
        ('{"stream": true}', "cannot set stream"),
        ('{"api_key": "hidden"}', "takes no key"),
        (f'{{"hidden": "{KEY}"}}', "takes no key"),
    ],
)
def test_extra_fields_are_checked_and_hold_no_secret(text, cause):
    with pytest.raises(MedbenchError, match=cause) as error:
        _ = served("http://localhost:8000/v1", extra_body=text).plan
    assert "hidden" not in str(error.value)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (replies.OPENAI_NO_QUOTA, "no quota or credit"),
        (replies.OPENROUTER_NO_CREDIT, "no quota or credit"),
        ((200, {}, replies.OPENROUTER_NO_CREDIT[2]), "no quota or credit"),
        (replies.OLLAMA_NO_MODEL, "try pulling it first"),
        ((429, {"Retry-After": 7200}, ""), "asks to wait 7200 s"),
    ],
)
def test_a_fault_that_will_not_pass_is_not_retried(fault, cause):
    with chat_server(lambda request: fault) as (url, requests), pytest.raises(MedbenchError, match=cause):
        stages.infer(served(url, concurrency=1))
    assert len(requests) == 1


def test_a_provider_that_broke_off_is_asked_again_and_filters_are_refusals():
    script = [completion("<think>", "error"), completion("<think>", "abort"), replies.error(200, "Down", code=502)]
    script += [replies.AZURE_FILTERED, replies.OPENROUTER_FLAGGED, *[GOOD] * 4]
    with chat_server(lambda request: script[request.number]) as (url, _):
        inference = stages.infer(served(url, concurrency=1, count_refusals=True))
    assert inference.table()["failure"].tolist() == ["refused"] * 2 + [""] * 4
