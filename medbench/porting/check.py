"""A finished run's weights on the other framework: do the two agree, and how do their speeds compare?"""

from dataclasses import asdict, dataclass, replace

import pandas as pd

from medbench import backends, files
from medbench.backends.base import Network
from medbench.backends.interrupts import resumable
from medbench.core import records, stages, store
from medbench.core.parameters import OWN_TRAINING
from medbench.core.run import Run
from medbench.core.store import PARITY
from medbench.data.leaks import guarded
from medbench.display import tables
from medbench.errors import MedbenchError, Unavailable
from medbench.methods.datasets import choices_of
from medbench.methods.networks import network_for, output_count
from medbench.models import custom
from medbench.porting.efficiency import time_run
from medbench.porting.parity.api import Parity, parity
from medbench.reporting.pairs import side_by_side
from medbench.reporting.speed import PAIR_COLUMNS, pairs_markdown
from medbench.source_code import code_digest
from medbench.training.checkpoint import FILE_NAME, CheckpointMetadata, read_metadata

_UNTRAINED = dict.fromkeys(("epochs", "lr", *OWN_TRAINING))


@dataclass(frozen=True, repr=False)
class Port:
    """What `check_port` returns.

    Attributes:
        parity: The check of the two networks. It is None if none was made, and `reason` then says why.
        pairs: The scores and the speeds of the same weights on both frameworks.
    """

    parity: Parity | None
    pairs: pd.DataFrame
    reason: str = ""

    def markdown(self) -> str:
        """Return the verdict and the tables as Markdown."""
        if self.parity is None:
            return f"The port was not checked. {tables.escape(self.reason)}\n"
        parts = [
            f"**{tables.escape(self.parity.verdict)}**",
            tables.markdown(self.parity.shown),
            *map(tables.escape, self.parity.notes),
        ]
        parts += [pairs_markdown(self.pairs) if len(self.pairs) else tables.escape(self.reason)]
        return "\n\n".join(parts) + "\n"

    __repr__ = _repr_markdown_ = markdown


@resumable()
def check_port(run: Run) -> Port:
    """Check the run's network on the other framework, predict with its weights there, and time both if it asks.

    Args:
        run: A run with `parity=True`, which is trained first if need be.

    Returns:
        The `parity` check, the `pairs` of scores, and `markdown()`.

    >>> check_port(Run("openmedia", dataset="phantom")).pairs
    """
    params, nothing = run.params, pd.DataFrame(columns=PAIR_COLUMNS)
    if not params.parity:
        return Port(None, nothing, "Set parity=True to check it.")
    if run.plan.framework not in backends.NAMES:
        return Port(None, nothing, f"The model {run.plan.model} runs on neither framework.")
    if "method" in run.plan.settings:
        return Port(None, nothing, f"The method {run.plan.model} builds its own model, which medbench cannot port.")
    own = custom.is_custom(params.model)
    if own and params.port is None:
        return Port(None, nothing, 'Name your network on the other framework: port="file.py:factory".')
    stages.infer(run)
    (backend,) = set(backends.NAMES) - {params.backend}
    try:
        model = params.port if own else "auto"
        other = run.but(backend=backend, model=model, port=None, checkpoint=run.folder, **_UNTRAINED)
        other.dataset = guarded(run.dataset, choices_of(other.params))
        if other.dataset.objections:  # with no test split, only the cases that selected the weights can be compared
            other = other.but(allow_leaks=True)
        checked = _parity(run, other)
    except Unavailable as error:
        return Port(None, nothing, str(error))
    if not checked.passed:
        return Port(checked, nothing, "The port predicts with the run's weights once it passes.")
    try:
        stages.infer(other)
    except MedbenchError as error:
        return Port(checked, nothing, f"The port did not predict. {error}")
    for each in (run, other) if run.timed and other.timed else ():
        time_run(each.folder, each.params.model_dump(), each.params.thread_count)
    return Port(checked, side_by_side([run.folder, other.folder]))


def _parity(run: Run, other: Run) -> Parity:
    metadata, params = read_metadata(run.folder / FILE_NAME), run.params
    models = (params.model, params.port) if custom.is_custom(params.model) else (metadata.model, None)
    key = files.fingerprint(other.keys["inference"], code_digest(parity))

    def check() -> dict[str, object]:
        options = {"classes": output_count(metadata) or 1, "device": params.device, "threads": params.thread_count}
        ours, theirs = (
            (_encoder_network(each, metadata) for each in (run, other))
            if metadata.encoding or metadata.vision or metadata.backbone
            else models
        )
        return {"parity": asdict(parity(ours, theirs, metadata.preprocessing.shape, **options))}  # type: ignore[arg-type]

    record = store.extra(run.folder, PARITY, key, check, lambda stored: not records.fits(stored, records.ParityRecord))
    return Parity(**record["parity"])


def _encoder_network(run: Run, metadata: CheckpointMetadata) -> Network:
    """An encoder's design is in its metadata, and not in its name. Dropout is left out, as its draws differ."""
    if metadata.encoding is not None:
        encoding = metadata.encoding.model_copy(update={"design": replace(metadata.encoding.design, dropout=0.0)})
        metadata = metadata.model_copy(update={"encoding": encoding})
    backend = run.params.open_backend()
    return network_for(backend, metadata, run.params.model)
