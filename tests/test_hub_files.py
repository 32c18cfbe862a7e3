"""Finding a checkpoint in a folder or on the hub, and being refused by the hub."""

from pathlib import Path

import hub_server
import medvlp_files as medvlp
import pytest

from medbench import MedbenchError
from medbench.models.pretrained.api import identify

IDENTIFY, FIND = "medbench.models.pretrained.api:identify", "medbench.models.hub_files:find_weights"


@pytest.fixture
def hub():
    with hub_server.Hub() as server:
        yield server


def content(name):
    return Path(medvlp.MEDVLP[name]().save()).read_bytes()


def folder_of(*files):
    for file in files:
        Path("MRM", file).parent.mkdir(parents=True, exist_ok=True)
        Path("MRM", file).write_bytes(b"" if files.index(file) else content("mrm"))
    return "MRM"


@pytest.mark.parametrize(
    "files",
    [
        ["best.pth", "README.md", "._best.pth", ".cache/old.ckpt"],
        ["checkpoints/epoch=9-step=99.CKPT"],
        ["MRM.ckpt", "optimizer.pth"],
        ["pytorch_model.bin", "training_args.bin"],
    ],
)
def test_a_folders_checkpoint_is_found_under_any_name(files):
    source = identify(folder_of(*files))
    assert (source.name, source.mapping) == ("MRM", "mrm")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["best.ckpt", "last.pth"], "several checkpoints: best.ckpt, last.pth"),
        (["MRM.ckpt", "MRM.pth"], "several checkpoints: MRM.ckpt, MRM.pth"),
        (["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"], "no checkpoint in a single file"),
    ],
)
def test_no_checkpoint_is_chosen_from_among_several(files, message):
    with pytest.raises(MedbenchError, match=message):
        identify(folder_of(*files))


def test_the_hubs_checkpoints_are_found_under_any_name_and_fetched_once(hub):
    hub.repositories = {
        "youngzhou12/MGCA-vit": {"MGCA-vit.ckpt": content("mgca-vit")},
        "youngzhou12/M-FLAG": {"M-FLAG_total.pth": content("m-flag"), "M-FLAG_encoder.pth": b""},
        "youngzhou12/MRM": {"README.md": b"", "weights/checkpoint-199.pth": content("mrm")},
        "lab/chest": {".gitattributes": b"", "last.ckpt": content("gloria")},
    }
    names = {"mgca-vit": "mgca-vit", "M-FLAG": "m-flag", "mrm": "mrm", "lab/chest": "gloria"}
    first = hub.outcomes(IDENTIFY, *names)
    assert all(f"mapping={mapping!r}" in each for each, mapping in zip(first, names.values(), strict=True)), first
    assert not [path for path in hub.asked if path.endswith(("README.md", "_encoder.pth", ".gitattributes"))]
    hub.asked.clear()
    assert hub.outcomes(IDENTIFY, *names) == first
    assert not hub.asked


def test_a_model_comes_with_its_config_and_a_commit_needs_no_weights(hub):
    model = {"config.json": b"{}", "model.safetensors": b"safe", "pytorch_model.bin": b"pickled"}
    hub.repositories = {"lab/vit": model, "lab/odd": {"best[1].pth": b"odd"}}
    revision = "medbench.benchmarks.medvision.hub:revision"
    commit, refusal = hub.outcomes(revision, "lab/vit", "lab/odd")
    assert commit == hub_server.COMMIT and "it has no config.json" in refusal
    assert not list(Path("hf").rglob("*model.*"))
    vit, odd = found = hub.outcomes(FIND, "lab/vit", "lab/odd")
    assert sorted(path.name for path in Path(vit).parent.iterdir()) == ["config.json", "model.safetensors"]
    assert Path(odd).read_bytes() == b"odd"
    assert hub.outcomes(FIND, "lab/vit", "lab/odd", HF_HUB_OFFLINE="1") == found
    assert hub.outcomes(revision, "lab/vit", HF_HUB_OFFLINE="1") == [commit]


def test_what_the_hub_lacks_is_explained(hub):
    hub.repositories = {"lab/two": {"a.pth": b"a", "b.ckpt": b"b"}, "lab/none": {"README.md": b""}}
    messages = {
        "lab/two": "MedbenchError: lab/two has several checkpoints: a.pth, b.ckpt",
        "lab/none": "MedbenchError: lab/none has no checkpoint",
        "lab/absent": "Unavailable: lab/absent is no file, and the hub does not give it",
        "mgca-vit": "Unavailable: youngzhou12/MGCA-vit is no file, and the hub does not give it",
        "medclip-vit": "Unavailable: medclip-vit is not on the hub",
        "mflag": "MedbenchError: Unknown model 'mflag'. Did you mean 'm-flag'",
    }
    found = hub.outcomes(IDENTIFY, *messages, HF_TOKEN=hub_server.GRANTED)
    assert all(map(str.startswith, found, messages.values())), found


@pytest.mark.parametrize(
    ("token", "cause"),
    [
        ("", "is gated. Ask for access at huggingface.co/youngzhou12/MRM"),
        (hub_server.UNGRANTED, "is gated"),
        (hub_server.NARROW, "refuses access"),
        (hub_server.EXPIRED, "refuses access"),
    ],
)
def test_a_gated_repository_gets_advice_on_logging_in(hub, token, cause):
    hub.repositories, hub.gated = {"youngzhou12/MRM": {"MRM.ckpt": b"weights"}}, {"youngzhou12/MRM"}
    for message in hub.outcomes(IDENTIFY, "mrm", "youngzhou12/MRM", HF_TOKEN=token):
        assert message.startswith("Unavailable: youngzhou12/MRM ") and cause in message
        assert "`hf auth login` or set HF_TOKEN" in message and "hf_" not in message


def test_the_advice_works_and_reaches_benchmd_and_medvision(hub):
    hub.repositories, hub.gated = {"lab/vit": {"vit.pth": b"weights", "config.json": b"{}"}}, {"lab/vit"}
    gated, private = hub.outcomes("medbench.benchmarks.benchmd.imagenet:PretrainedViT", "lab/vit", "lab/private")
    assert "lab/vit is gated" in gated and "If it is private or gated, log in" in private
    assert "lab/vit is gated" in hub.outcomes("medbench.benchmarks.medvision.hub:revision", "lab/vit")[0]
    [path] = hub.outcomes(FIND, "lab/vit", HF_TOKEN=hub_server.GRANTED)
    assert Path(path).read_bytes() == b"weights"
