import json
from pathlib import Path

import numpy as np
import pytest
from helpers import refused, save_greedy_network

from medbench import MedbenchError, Unavailable, parity
from medbench.backends import backend_class
from medbench.cli import main
from medbench.models.catalog import GRID_NETWORKS, NETWORKS, side_multiple, spatial_dims
from medbench.models.encoder import DESIGNS
from medbench.porting.parity import checks as parity_checks
from medbench.porting.parity.checks import TOLERANCE

SHAPE = (3, 8, 8)
ORIGINAL = """
from torch import nn
from torch.nn import functional


class Net(nn.Module):
    def __init__(self, channels=3, classes=3):
        super().__init__()
        self.stem = nn.Conv2d(channels, 8, 3, padding=1)
        self.relu = nn.ReLU(inplace=True)
        self.down = nn.Conv2d(8, 8, 3, stride=2, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(8)
        self.act = nn.GELU()
        self.mix = nn.Conv2d(8, 8, 1)
        self.head = nn.Linear(8, classes)

    def forward(self, x):
        x = self.act(self.norm(self.down(self.relu(self.stem(x)))))
        return self.head(functional.gelu(self.relu(self.mix(x)) - 0.5).mean((2, 3)))
"""
PORT = """
from mindspore import nn, ops


class Net(nn.Cell):
    def __init__(self, channels=3, classes=3):
        super().__init__()
        self.stem = nn.Conv2d(channels, 8, 3, pad_mode="pad", padding=1, has_bias=True)
        self.relu = nn.ReLU()
        self.down = nn.Conv2d(8, 8, 3, stride=2, pad_mode="pad", padding=1)
        self.norm = nn.BatchNorm2d(8, momentum=0.9)
        self.act = nn.GELU(approximate=False)
        self.mix = nn.Conv2d(8, 8, 1, has_bias=True)
        self.head = nn.Dense(8, classes)

    def construct(self, x):
        x = self.act(self.norm(self.down(self.relu(self.stem(x)))))
        return self.head(ops.gelu(self.relu(self.mix(x)) - 0.5).mean((2, 3)))
"""
SAME_PADDING = ('stride=2, pad_mode="pad", padding=1', 'stride=2, pad_mode="same"')
MOMENTUM = ("momentum=0.9", "momentum=0.1")
NO_BIAS = ("8, 8, 1, has_bias=True", "8, 8, 1")


def pair(*changes, original=()):
    for name, source, edits in (("original", ORIGINAL, original), ("port", PORT, changes)):
        for right, wrong in edits:
            assert right in source
            source = source.replace(right, wrong)
        Path(f"{name}.py").write_text(source)
    return "original.py:Net", "port.py:Net"


def small_input(model, dims):
    if model in GRID_NETWORKS:
        return (3, *[max(16, 2 * side_multiple(model, dims))] * dims)
    if model in DESIGNS:
        return (3, *[50 if dims == 1 else 32] * dims)
    return (3, 40, 40) if model.endswith("-224") else (3, *[9] * dims)


# The deep encoders differ between dimensions only in their patches. ViT is held to transformers on both frameworks.
DEEP = {"transformer-12": (1,), "vit": ()}
MARKS = {
    ("resnet50", "transformer-12"): pytest.mark.slow,
    ("resnet18", "unetr", "unet 2", "centernet"): pytest.mark.long,
}
NETWORK_CASES = [
    pytest.param(name, dims, marks=[mark for start, mark in MARKS.items() if f"{name} {dims}".startswith(start)])
    for name in NETWORKS
    for dims in DEEP.get(name, spatial_dims(name))
]


@pytest.mark.parametrize(("model", "dims"), NETWORK_CASES)
def test_every_built_in_network_passes(model, dims):
    result = parity(model, shape=small_input(model, dims), training=(small := model in ("convnet", "cam")))
    errors = result.table.set_index("check")["error"]
    checks = 6 if model in DESIGNS else 7  # those have no running statistics
    assert result.passed and len(errors) >= checks and (errors.iloc[:checks] <= TOLERANCE).all(), result
    assert not small or errors["drift after 5 steps"] < 0.01, result


@pytest.mark.parametrize(
    ("fault", "layer", "check"), [("padding", "body.0", "layer outputs"), ("momentum", "body.1", "running statistics")]
)
def test_a_mistake_in_a_backend_is_caught(fault, layer, check, monkeypatch):
    layers = backend_class("mindspore").layers
    from mindspore import nn

    if fault == "padding":
        monkeypatch.setattr(layers, "conv", lambda *sizes: nn.Conv2d(*sizes, pad_mode="same"))
    else:
        monkeypatch.setattr(layers, "batch_norm", lambda channels, dims: nn.BatchNorm2d(channels, momentum=0.1))
    result = parity("convnet", shape=(1, 12, 12), training=False)
    assert result.first_layer == layer and check in result.verdict and not result.passed


def test_a_faithful_port_passes_in_either_order(capsys, monkeypatch):
    import torch

    # As in PyTorch 2.4, which knows none of the later flags.
    monkeypatch.setattr(torch.backends.mkldnn, "flags", lambda enabled=False: None)
    assert main(["parity", *reversed(pair()), "--shape", *map(str, SHAPE), "--json"]) == 0
    assert torch.backends.mkldnn.enabled
    result = json.loads(capsys.readouterr().out)
    errors = {row["check"]: row["error"] for row in result["checks"]}
    assert result["passed"] and result["first_layer"] is None
    assert max(errors[check] for check in ("outputs", "activations", "network gradients")) < TOLERANCE
    assert errors["drift after 5 steps"] < 1e-3


@pytest.mark.parametrize(
    ("changes", "layer", "words"),
    [
        ([SAME_PADDING], "down", "differ by"),
        ([MOMENTUM], "norm", "running statistics"),
        ([("approximate=False", "")], "act", "differ by"),
        ([NO_BIAS], "mix", "MindSpore's layer has no bias"),
        ([NO_BIAS, MOMENTUM], "norm", "running statistics"),
        ([('stride=2, pad_mode="pad", padding=1', 'stride=2, pad_mode="valid"')], "down", "(4, 8, 3, 3) in MindSpore"),
        ([("padding=1)", "padding=1, has_bias=True)")], "down", "PyTorch's layer has no bias"),
        ([("nn.Dense(8,", "nn.Dense(16,")], "head", "(3, 16) in MindSpore"),
        ([("- 0.5)", '- 0.5, approximate="tanh")')], "head", "the code just before it"),
    ],
)
def test_the_first_layer_that_differs_is_named(changes, layer, words):
    result = parity(*pair(*changes), SHAPE, training=False)
    assert not result.passed and result.first_layer == layer and words in result.verdict, result


def broken(*arguments, **options):
    raise TypeError("got an unexpected keyword argument")


@pytest.mark.parametrize(
    ("library", "name", "replacement"),
    [
        ("torch.autograd", "grad", broken),
        ("torch.nn.functional", "conv2d", broken),
        ("mindspore.nn.Cell", "compile", broken),
        ("torch.optim.AdamW", "step", lambda self: None),
    ],
)
def test_a_fault_of_the_installation_is_not_blamed_on_the_port(library, name, replacement, monkeypatch):
    backend_class("mindspore")
    monkeypatch.setattr(f"{library}.{name}", replacement)
    with pytest.raises(Unavailable, match="no fault of your port"):
        parity(*pair(), SHAPE, training=False)


def test_a_fault_of_the_checks_or_a_lack_of_memory_is_not_blamed_on_the_port(monkeypatch):
    monkeypatch.setattr(parity_checks, "relative_error", broken)
    with pytest.raises(TypeError, match="unexpected keyword"):
        parity(*pair(), SHAPE)
    with pytest.raises(MedbenchError, match="^The run on cpu is out of memory"):
        parity(save_greedy_network(), "port.py:Net", SHAPE)


@pytest.mark.parametrize(
    ("original", "port", "words"),
    [
        ([("self.mix(x)", "self.mix(x).sigmoid()")], [("self.mix(x)", "self.mix(x).sigmoid()")], "The PyTorch network"),
        ([], [("3)))\n", "3))), x\n")], "The MindSpore network fails (it does not return one tensor)"),
    ],
)
def test_the_network_that_fails_is_named(original, port, words):
    result = parity(*pair(*port, original=original), SHAPE)
    assert not result.passed and words in repr(result), result


def test_a_cut_gradient_shows_only_in_the_whole_network():
    result = parity(*pair(("self.mix(x)", "self.mix(ops.stop_gradient(x))")), SHAPE)
    assert result.table.query("passed == False")["check"].tolist() == ["network gradients"]


def test_layers_with_other_names_are_paired_in_order_and_a_failure_exits_with_1(capsys):
    renamed = [("self.down", "self.conv2"), ("self.act", "self.gelu"), ("approximate=False", "")]
    assert main(["parity", *pair(*renamed), "--shape", *map(str, SHAPE)]) == 1
    printed = capsys.readouterr().out
    assert "first layer that differs is act (gelu in MindSpore)" in printed and "order of execution" in printed


@pytest.mark.parametrize(("rate", "passed"), [("p=0.2", True), ("keep_prob=0.2", False)])
def test_objects_are_compared_with_their_dropout_rates_and_left_unchanged(rate, passed):
    import torch

    backend_class("mindspore")
    from mindspore import nn

    original = torch.nn.Sequential(torch.nn.Linear(20, 30), torch.nn.Dropout(0.2), torch.nn.LayerNorm(30))
    port = nn.SequentialCell(nn.Dense(20, 30), eval(f"nn.Dropout({rate})"), nn.LayerNorm((30,), epsilon=1e-5))
    before = original[0].bias.detach().numpy().copy(), port[0].bias.asnumpy().copy()
    result = parity(original, port, (20,))
    assert (result.passed, result.first_layer) == (passed, None if passed else "1"), result
    np.testing.assert_equal(before, (original[0].bias.detach().numpy(), port[0].bias.asnumpy()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["unett"], "Did you mean 'unet'?"),
        (["unet", "--shape", 1, 40, 40], "divisible by 32"),
        (["original.py:Net"], "give both of your own"),
        (["original.py:Net", "port.py:Net"], "Give the shape"),
        (["original.py:Net", "port.py", "--shape", 3, 8, 8], '"port.py:factory"'),
        (["original.py:Net", "original.py:Net", "--shape", 3, 8, 8], "a torch.nn.Module and a mindspore.nn.Cell"),
        (["original.py:Net", "port.py:Net", "--shape", 3], "fails on a batch shaped (4, 3)"),
    ],
)
def test_a_wrong_request_is_refused(arguments, message, capsys):
    pair()
    assert message in refused(capsys, "parity", *arguments)


def added(line):
    return "        self.head =", f"        {line}\n        self.head ="


GATE = ("self.mix(x)", "self.mix(x) * (1 + self.gamma)")
TORCH_GATE = [
    ("from torch import nn", "import torch\nfrom torch import nn"),
    added("self.gamma = nn.Parameter(torch.zeros(1, 8, 1, 1))"),
    GATE,
]
PORT_GATE = [("nn, ops", "Parameter, nn, ops"), added("self.gamma = Parameter(ops.zeros((1, 8, 1, 1)))"), GATE]


@pytest.mark.parametrize(
    ("original", "port", "words"),
    [
        (TORCH_GATE, [], "MindSpore's layer has no gamma"),
        ([], [("momentum=0.9", "momentum=0.9, affine=False")], "norm: its weight is trained only in PyTorch"),
        (TORCH_GATE, PORT_GATE, "passed"),
        ([("nn.GELU()", "nn.PReLU()")], [("nn.GELU(approximate=False)", "nn.PReLU()")], "passed"),
        ([("BatchNorm2d(8", "BatchNorm2d(8, affine=False")], [("0.9", "0.9, affine=False")], "passed"),
        ([added("self.norm.running_var.fill_(0.01)")], [], "passed"),
        (
            [("self.mix(x)", "self.mix(functional.dropout(x, 0.3, self.training))")],
            [("self.mix(x)", "self.mix(ops.dropout(x, 0.3, self.training))")],
            "passed",
        ),
    ],
)
def test_weights_and_randomness_outside_the_usual_layers(original, port, words):
    result = parity(*pair(*port, original=original), SHAPE, training="dropout" in str(original))
    assert words in repr(result) and result.passed == (words == "passed"), result
