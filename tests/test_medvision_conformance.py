"""Our scorer against what medvision-bm 1.2.1 wrote, and against an earlier release's published summaries."""

from pathlib import Path

import pytest
from medvision_files import FOLDERS, load, parse, summarizer, tree_differences, unpack

from medbench.measuring.answers import read_answer


def test_the_conformance_cases_match(real_data):
    cases = real_data("medvision/conformance")
    unpack(cases / "input", Path())
    for task, folder in FOLDERS.items():
        where = {"task_dir": f"Results/MedVision-{folder}"}
        parse(task, **where, processes=2)
        summarizer(task).main(**where)
        summarizer(task).main(**where, limit=60, processes=2)
    summarizer("TL").main(task_dir="Results/MedVision-TL", removed_samples_dir="Data/Datasets")
    compared, found = tree_differences(Path(), cases / "expected")
    assert compared > 100
    assert found[:5] == []


@pytest.mark.parametrize("rules", ["official", "legacy"])
def test_real_outputs_match(real_data, rules):
    cases = real_data("medvision/real")
    unpack(cases / "input", Path())
    for task, folder in FOLDERS.items():
        parse(task, task_dir=f"Results/MedVision-{folder}", rules=rules)
        summarizer(task).main(task_dir=f"Results/MedVision-{folder}", rules=rules)
    if rules == "official":
        compared, found = tree_differences(Path(), cases / "expected")
        assert compared > 100
        assert found[:5] == []
        return

    def successes(path):
        return {
            key: (round(each["SuccessRate"] * each["num_samples"]), each["num_samples"])
            for key, each in load(path).items()
        }

    published = [path for path in (cases / "published").rglob("*.json") if "anatomy_vs" not in path.name]
    assert len(published) == 6
    for path in published:
        assert successes(path.relative_to(cases / "published")) == successes(path)


def test_the_extraction_cases_match(real_data):
    cases = load(real_data("medvision/conformance/extraction_cases.json"))
    assert [read_answer(case["text"], case["k"], "mm", "official")[0] for case in cases] == [
        case["extracted"] for case in cases
    ]
