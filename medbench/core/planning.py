"""Planning a run: what every method shares, and the helpers with which each says what is its own."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from importlib.metadata import PackageNotFoundError, version

from medbench import backends, files
from medbench.cell_objects import is_traceless
from medbench.core.method import Method, Plan
from medbench.core.parameters import OWN_CODE, OWN_TRAINING, Parameters
from medbench.core.thresholds import check_threshold
from medbench.data.cases import Dataset
from medbench.data.classes import comparable
from medbench.errors import MedbenchError, Unavailable, listing
from medbench.models.custom import is_custom
from medbench.targets import TARGETS
from medbench.training.checkpoint import find_checkpoint, read_metadata
from medbench.training.recipe import Recipe
from medbench.user_code import short_name, source_checksums


def plan_run(method: Method, params: Parameters, dataset: Dataset, *, published: bool) -> Plan:
    """Return the method's plan, completed. `published` says whether the benchmark has figures to compare with."""
    if dataset.objections:
        raise MedbenchError(dataset.objections[0])
    if params.positive and dataset.positive and comparable(params.positive) != comparable(dataset.positive):
        raise MedbenchError(
            f"{dataset.name} keeps its own positive class, {dataset.positive!r}. Leave positive unset; "
            "`medbench score RUN --positive CLASS` scores a finished run by another."
        )
    check_threshold(params, dataset)
    if params.checkpoint is None:
        plan = method.configure(params, dataset)
        _check_taken(plan, params, dataset)
    else:
        plan = _from_checkpoint(method, params, dataset, params.checkpoint)
    plan.network = _network(plan, method)
    plan.model = plan.model or plan.network
    plan.framework_version = plan.framework_version or _version(plan.framework)
    changes = ", ".join(f"{name}={value}" for name, value in plan.overrides.items())
    plan.recipe = plan.recipe or (f"modified {params.recipe} ({changes})" if changes else params.recipe)
    if params.precision != "float32" and (plan.framework in backends.NAMES or "precision" in plan.settings):
        plan.settings["precision"] = params.precision
        plan.recipe += f", {params.precision}"
    else:
        plan.notes += unused(params, plan.model, ["precision"])
    plan.synthetic |= dataset.synthetic
    plan.reduced |= dataset.reduced
    whole = dataset.origin == "official" and dataset.official_splits and not dataset.partial and not dataset.leak
    plan.comparable &= published and whole and not plan.reduced
    if traceless := [short_name(each) for each in params.objects if is_traceless(each)]:
        plan.notes += (f"No change to {listing(traceless)} could be noticed, so no stored run is reused.",)
    if params.positive and not dataset.positive:
        plan.notes += ("No score here has a positive class, so positive is not used.",)
    return plan


def _check_taken(plan: Plan, params: Parameters, dataset: Dataset) -> None:
    if refused := [name for name in OWN_TRAINING if getattr(params, name) is not None and name not in plan.takes]:
        takes = f"It takes {listing(plan.takes)}" if plan.takes else "It takes no changes to its training"
        raise MedbenchError(
            f"{plan.model or plan.network or params.model} cannot use {refused[0]} for the task {dataset.task}. "
            f"{takes}. Unset {refused[0]}, or see docs/methods.md for the runs that take it."
        )


def _from_checkpoint(method: Method, params: Parameters, dataset: Dataset, checkpoint: str) -> Plan:
    path = find_checkpoint(checkpoint)
    metadata = read_metadata(path)
    method.adapt(params, dataset, metadata)  # refuses a dataset that does not suit it
    if is_custom(metadata.model) and not params.names_code:
        raise MedbenchError(
            f"The checkpoint holds the weights of your own network, {metadata.model}, and a checkpoint never chooses "
            'code to run. Name the factory or the method too: model="file.py:name".'
        )
    own = method.configure_checkpoint(params, dataset, metadata)
    network = _network(own, method)
    if network != metadata.model and not is_custom(network):
        raise MedbenchError(f"The checkpoint holds a {metadata.model}, not a {network}. Leave model unset.")
    label = f"checkpoint ({metadata.recipe}, trained on {metadata.trained_on})"
    settings = {"checkpoint": files.checksum(path), "classes": dataset.checkpoint_classes, "splits": dataset.scored}
    return replace(
        own,
        settings=own.settings | settings,
        model=own.model or network + metadata.variant,
        recipe=f"{label}, {own.recipe}" if own.recipe else label,
        notes=unused(params, "A checkpoint", method.training_parameters) + own.notes,
        synthetic=metadata.synthetic,
        reduced=own.reduced or metadata.reduced,
        comparable=own.comparable and metadata.trained_on == dataset.name and not metadata.synthetic,
    )


def _network(plan: Plan, method: Method) -> str:
    return plan.network or method.name or type(method).__name__.lower()


def _version(framework: str) -> str:
    if framework in backends.NAMES:
        return backends.framework_version(framework)
    try:
        return version(framework)
    except PackageNotFoundError as error:
        raise Unavailable(f"The method's framework, {framework}, is not installed. Install it.") from error


def set_recipe(
    plan: Plan, standard: Recipe, params: Parameters, dataset: Dataset, cases: int, takes: tuple[str, ...] = ()
) -> None:
    """Plan to train on that many cases by the standard recipe, with the changes that were given.

    `takes` names those of loss, augment and balanced that the method obeys. The loop sees to the others.
    """
    if params.optimizer and params.weight_decay is not None:
        raise MedbenchError("weight_decay is for medbench's own optimizer. Unset it, and give it to yours.")
    given = {name: getattr(params, name) for name in ("epochs", "lr", "batch_size", "weight_decay")}
    changes = {name: value for name, value in given.items() if value not in (None, getattr(standard, name))}
    recipe = replace(standard, **changes)
    if params.balanced not in (None, standard.balance):
        recipe, changes["balanced"] = replace(recipe, balance=float(bool(params.balanced))), params.balanced
    for name in (name for name in OWN_CODE if getattr(params, name)):
        plan.settings[name] = source_checksums(reference := getattr(params, name))
        changes[name] = reference.rpartition(":")[2]
    plan.takes = (*takes, "optimizer", "weight_decay")
    plan.overrides |= changes | limit_override(params, dataset)
    # A recipe that lasts a number of steps keeps to that under another batch size, but not under given epochs.
    if "epochs" in changes:
        recipe = replace(recipe, most_steps=None)
    elif recipe.most_steps:
        recipe = recipe.lasting(recipe.most_steps, cases)
    plan.settings["training"] = asdict(recipe)


def limit_override(params: Parameters, dataset: Dataset) -> dict[str, int | None]:
    return {"limit": params.limit} if dataset.reduced else {}


def check_trainable(dataset: Dataset) -> None:
    """Refuse a dataset that has no labelled train and val splits, or nothing in them to learn."""
    target = dataset.target
    labelled = dataset.task in TARGETS and not target.text
    for name in ("train", "val"):
        if name not in dataset.splits or (labelled and dataset.splits[name].labels is None):
            raise MedbenchError(
                f"{dataset.name} has no labelled {name} split. Add one, or set checkpoint to predict without training."
            )
    if not labelled:
        return
    counts = dataset.balance()["train"]
    if target.regions and not counts.any():
        raise MedbenchError(
            f"No training case of {dataset.name} has anything to find. Check its masks, boxes or labels."
        )
    fewest = 1 if target.multilabel or target.regions else 2
    if (counts > 0).sum() < fewest or (target.weak and counts.max() == len(dataset.splits["train"])):
        raise MedbenchError(f"The training cases of {dataset.name} all have one label. Add cases of another class.")


def require_cpu(params: Parameters, subject: str) -> None:
    if params.device != "cpu":
        raise MedbenchError(f'{subject} runs on the CPU only, not on {params.device}. Use device="cpu".')


def unused(params: Parameters, subject: str, names: Iterable[str]) -> tuple[str, ...]:
    """Return a note on those of the named parameters that were set, if any were."""
    given = params.model_dump(exclude_defaults=True)
    changed = [name for name in names if name in given]
    return (f"{subject} makes no use of: {', '.join(changed)}.",) if changed else ()
