import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

from medbench.backends import open_backend
from medbench.benchmarks.benchx.beam_search import beam_search
from medbench.benchmarks.benchx.r2gen import DESIGNS, ReporterDesign, xavier_weights
from medbench.benchmarks.benchx.report_generation import (
    Writer,
    build_reporter,
    recipe_for,
    teacher_forcing,
    train_reporter,
    word_loss,
    write_reports,
)
from medbench.data.report_text import Vocabulary, clean
from medbench.errors import MedbenchError
from medbench.settings import default_threads
from medbench.training import loop
from medbench.training.recipe import Recipe

THREADS = default_threads()
TINY = ReporterDesign(width=8, layers=2, heads=2, hidden=12, length=4, beam=2)
LETTERS = Vocabulary(("<unk>", "a", "b", "c"))
TOKENS = np.random.default_rng(0).normal(size=(2, 5, 6)).astype(np.float32)
WORDS = np.array([[0, 2, 4, 1], [0, 3, 3, 2]], np.int32)
FINDINGS = ["clear lungs .", "small effusion .", "large heart . no effusion ."]


@pytest.mark.parametrize(
    ("report", "cleaned"),
    [
        ("The heart is normal. No effusion.", "the heart is normal . no effusion ."),
        ("1. Clear lungs. 2. No edema 3. Old rib", "clear lungs . no edema . old rib ."),
        ("Stable........ Next", "stable . next ."),
        ("Stable......... Next", "stable . next ."),
        ('X-ray: 2.5 cm (left/right), "it\'s" 50%?', "x-ray 25 cm leftright its 50 ."),
        ("One. . Two", "one .  . two ."),
        ("Seen in 2011. Grade 6. Done", "seen in 201grade 6 . done ."),
        ("a ( . b", "a  . b ."),
        ("", " ."),
    ],
)
def test_cleaning_on_paper(report, cleaned):
    assert clean(report) == cleaned


def test_vocabulary_on_paper():
    vocabulary = Vocabulary.of(["no edema .", "no mass .", "no edema . rib", "edema mass"])
    assert vocabulary == Vocabulary((".", "<unk>", "edema", "no"))
    assert vocabulary.encode("no mass  .", 60) == [0, 4, 2, 1, 0]
    assert vocabulary.encode("no mass .", 3) == [0, 4, 2]
    assert vocabulary.decode([4, 3, 0, 1]) == "no edema"
    assert vocabulary.reference("no mass .", 60) == "no <unk> ."
    assert vocabulary.reference("no " * 80, 60).split() == ["no"] * 59


def toy_logits(case, written):
    return 2 * np.random.default_rng([case, len(written), *written]).normal(size=3) - [2, 0, 0]


def searched(logits, cases, beam, length):
    written = [()] * cases * beam

    def advance(step, parents, words):
        written[:] = [(*written[parent], word) if step else () for parent, word in zip(parents, words, strict=True)]
        return np.array([logits(row // beam, prefix) for row, prefix in enumerate(written)])

    return beam_search(advance, cases, beam, length).tolist()


def test_a_wide_beam_finds_what_exhaustive_search_does():
    def chance(case, ids):
        return sum(log_softmax(toy_logits(case, ids[:at]))[word] for at, word in enumerate(ids))

    every = [(*ids, 0)[:4] for count in range(5) for ids in itertools.product((1, 2), repeat=count)]
    best = [max(every, key=lambda ids: chance(case, ids)) for case in range(20)]
    assert len(set(map(len, best))) > 2
    assert searched(toy_logits, 20, 24, 4) == [[*ids, 0, 0, 0][:4] for ids in best]


def test_a_beam_of_two_beats_the_greedy_choice_on_paper():
    # 1 then the end has 0.5 × 0.4, and 2 then the end 0.4 × 0.9.
    chances = {(): [0.1, 0.5, 0.4], (1,): [0.4, 0.3, 0.3], (2,): [0.9, 0.05, 0.05]}
    found = [searched(lambda _, ids: np.log(chances.get(ids, [1, 1, 1])), 1, beam, 3) for beam in (1, 2)]
    assert found == [[[1, 0, 0]], [[2, 0, 0]]]


def protocol_logits(weights, design, tokens, words):
    """The protocol's formulas for one case, in float64."""
    width, relu = design.width, lambda x: np.maximum(x, 0)

    def linear(name, x):
        return x.astype(float) @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def mlp(name, x):
        return linear(f"{name}.3", relu(linear(f"{name}.0", x)))

    def norm(name, x, gain=0, shift=0):
        standard = (x - x.mean(1, keepdims=True)) / (x.std(1, ddof=1, keepdims=True) + 1e-6)
        return (weights[f"{name}.gain.weight"] + gain) * standard + weights[f"{name}.shift.weight"] + shift

    def conditioned(name, x):
        return norm(f"{name}.norm", x, mlp(f"{name}.to_gain", memories), mlp(f"{name}.to_shift", memories))

    def attend(name, x, source, allowed=True):
        parts = linear(f"{name}.query", x), linear(f"{name}.key", source), linear(f"{name}.value", source)
        heads = zip(*(np.hsplit(part, design.heads) for part in parts), strict=True)
        mixed = [softmax(np.where(allowed, q @ k.T / q.shape[1] ** 0.5, -np.inf), axis=1) @ v for q, k, v in heads]
        return linear(f"{name}.out", np.hstack(mixed))

    image = relu(linear("reader.0", tokens))
    for block in (f"reader.{3 + at}" for at in range(design.layers)):
        image = image + attend(f"{block}.attend", *[norm(f"{block}.attend_norm", image)] * 2)
        image = image + mlp(f"{block}.mlp", norm(f"{block}.mlp_norm", image))
    image = norm(f"reader.{3 + design.layers}", image)

    x = weights["embedding.weight"][words].astype(float) * width**0.5
    for at, column in np.ndindex(x.shape):
        x[at, column] += (np.cos if column % 2 else np.sin)(at / 10_000 ** (column // 2 * 2 / width))
    memory, memories = np.pad(np.identity(design.slots), ((0, 0), (0, width - design.slots))), []
    for y in x:
        z = memory + attend("memory.attend", memory, np.vstack([memory, y]))
        z = z + relu(mlp("memory.mlp", z))
        i, f = np.hsplit(expit(linear("memory.word_gates", y) + linear("memory.memory_gates", np.tanh(memory))), 2)
        memory = i * np.tanh(z) + f * memory
        memories.append(memory.ravel())
    memories = np.array(memories)
    for block in (f"blocks.{at}" for at in range(design.layers)):
        x = x + attend(f"{block}.to_words", *[conditioned(f"{block}.words_norm", x)] * 2, np.tri(len(x), dtype=bool))
        x = x + attend(f"{block}.to_image", conditioned(f"{block}.image_norm", x), image)
        x = x + mlp(f"{block}.mlp", conditioned(f"{block}.mlp_norm", x))
    return linear("head.1", norm("head.0", x))


def jittered(backend, network):
    """Loads and returns weights in which no gain is 1 and no shift 0."""
    rng, drawn = np.random.default_rng(1), xavier_weights(backend.weights(network), 0)
    weights = {name: drawn[name] + rng.normal(0, 0.1, drawn[name].shape).astype(np.float32) for name in sorted(drawn)}
    backend.load(network, weights)
    return weights


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_teacher_forcing_and_the_cached_step_both_follow_the_protocol(backend):
    backend = open_backend(backend, "cpu", THREADS)
    design = replace(TINY, dropout=0.1, feature_dropout=0.5)
    network, writer = build_reporter(backend, design, 6, LETTERS), Writer(backend, design, 6, LETTERS)
    weights = jittered(backend, network)
    expected = np.array([protocol_logits(weights, design, *case) for case in zip(TOKENS, WORDS, strict=True)])
    assert distance(backend.predictor(network)(TOKENS, WORDS), expected) < 1e-5

    # Each report changes rows at every step, and its other row is fed the wrong word.
    backend.load(writer.network, weights)
    advance = writer.start(TOKENS)
    for step in range(design.length):
        rows, words = np.array([0, 2]) + step % 2, np.ones(4, np.int32)
        words[rows] = WORDS[:, step]
        assert distance(advance(step, np.array([1, 0, 3, 2]), words)[rows], expected[:, step]) < 1e-5


def test_gradients_agree_across_backends():
    def gradients(name):
        backend = open_backend(name, "cpu", THREADS)

        class GivenWords(backend.layers.Module):
            def __init__(self):
                super().__init__()
                self.network = build_reporter(backend, replace(TINY, layers=1), 6, LETTERS)
                self.words = backend.layers.constant(WORDS[:, :3].copy())

            def forward(self, tokens):
                return self.network(tokens, self.words())

        given = backend.place(GivenWords(), built_in=True)
        jittered(backend, given)
        return backend.gradients({"given": given}, [TOKENS], [TOKENS[:, :3, :5].copy()])

    ours, theirs = gradients("pytorch"), gradients("mindspore")
    assert distance(theirs.outputs[0], ours.outputs[0]) < 1e-4
    assert distance(theirs.inputs[0], ours.inputs[0]) < 1e-4
    assert ours.weights.keys() == theirs.weights.keys()
    # A key's bias moves all scores alike, so its gradient is rounding alone.
    for name in (name for name in ours.weights if not name.endswith("key.bias")):
        assert distance(theirs.weights[name], ours.weights[name]) < 1e-4, name


def test_the_loss_counts_words_and_ends_but_no_padding():
    backend = open_backend("pytorch", "cpu", THREADS)
    network = build_reporter(backend, TINY, 6, LETTERS)
    weights, sequences = jittered(backend, network), [[0, 2, 0], [0, 3, 4, 1]]
    chances = [
        log_softmax(protocol_logits(weights, TINY, tokens, ids[:-1]), axis=1)[range(len(ids) - 1), ids[1:]]
        for tokens, ids in zip(TOKENS, sequences, strict=True)
    ]
    batch = TOKENS[[0, 1, 1]], *teacher_forcing(sequences, (3, 4), LETTERS.size)
    assert backend.predictor(word_loss(backend.layers, network))(*batch) == pytest.approx(-np.hstack(chances).mean())


def test_initial_weights_are_xaviers():
    backend = open_backend("pytorch", "cpu", THREADS)
    weights = xavier_weights(backend.weights(build_reporter(backend, DESIGNS["fast"], 200, LETTERS)), 0)
    for name, array in weights.items():
        if array.ndim == 2:
            assert 0.95 < np.abs(array).max() / (6 / sum(array.shape)) ** 0.5 <= 1, name
    assert set(weights["head.0.gain.weight"]) == {1}
    assert set(weights["head.0.shift.weight"]) == {0}


def finding_tokens(rows, rng=None):
    tokens = np.array([np.random.default_rng(row).normal(0, 0.3, (4, 6)) for row in rows], np.float32)
    return tokens + 2 * np.eye(3, 6, dtype=np.float32)[rows % 3, None]


def trained(backend, design, recipe, folder, **changes):
    reports = FINDINGS * 6
    inputs = {"train_tokens": finding_tokens, "train_reports": reports, "val_reports": FINDINGS}
    inputs |= {"val_tokens": lambda rows: finding_tokens(rows + 30)}
    training = loop.Training(backend, recipe, 0, folder / loop.RESUME_FILE)
    vocabulary = Vocabulary.of(reports)
    return vocabulary, *train_reporter(training, design, vocabulary, **inputs | changes)


@pytest.mark.parametrize("name", ["pytorch", pytest.param("mindspore", marks=pytest.mark.slow)])
def test_reports_come_to_follow_the_image(name, tmp_path, monkeypatch):
    backend, design = open_backend(name, "cpu", THREADS), replace(DESIGNS["fast"], length=10)
    vocabulary, weights, progress = trained(backend, design, Recipe(20, 1e-2, 8, "cosine", validations=2), tmp_path)
    assert progress.history[progress.selected_epoch - 1]["val_bleu4"] == pytest.approx(1)
    monkeypatch.setattr("medbench.benchmarks.benchx.report_generation._WRITING_WIDTH", 4 * design.width)
    written = write_reports(backend, design, vocabulary, weights, lambda rows: finding_tokens(rows + 61), 7)
    assert written == [FINDINGS[row % 3] for row in range(61, 68)]


@pytest.mark.slow
def test_the_papers_design_takes_steps(backend, tmp_path):
    backend, recipe = open_backend(backend, "cpu", THREADS), replace(recipe_for("paper", 18), epochs=1)
    vocabulary, weights, progress = trained(backend, DESIGNS["paper"], recipe, tmp_path)
    assert progress.step == 2
    initial = xavier_weights(weights, 0)
    assert all(np.isfinite(array).all() and (array != initial[name]).any() for name, array in weights.items())
    assert weights["head.1.weight"].shape == (vocabulary.size, 512)


def test_the_fast_recipes_steps_are_bounded():
    recipes = {cases: recipe_for("fast", cases) for cases in (1, 640, 10**6)}
    assert [recipe.total_steps(recipe.steps_per_epoch(cases)) for cases, recipe in recipes.items()] == [80, 240, 800]


def test_bad_input_is_refused(tmp_path):
    backend, recipe = open_backend("pytorch", "cpu", THREADS), Recipe(1, 1e-3, 18, "constant")
    with pytest.raises(MedbenchError, match="Did you mean 'paper'"):
        recipe_for("papr", 10)
    with pytest.raises(MedbenchError, match="no validation reports"):
        trained(backend, TINY, recipe, tmp_path, val_reports=[])
    with pytest.raises(MedbenchError, match="not finite in rows 0, 1, 2"):
        trained(backend, TINY, recipe, tmp_path, val_tokens=lambda rows: finding_tokens(rows) * np.nan)
    weights = backend.weights(build_reporter(backend, TINY, 9, LETTERS))
    with pytest.raises(MedbenchError, match="misshapen: reader.0.weight"):
        write_reports(backend, TINY, LETTERS, weights, finding_tokens, 2)
