"""`compare` for commands: time the variants, then profile the baseline and the one that differs most."""

from collections.abc import Sequence
from contextlib import ExitStack

from faultlens.commands.compare.load import LoadWatch, scaling_warnings
from faultlens.commands.compare.profiles import explained
from faultlens.commands.compare.results import gated
from faultlens.commands.compare.rounds import Rounds
from faultlens.commands.compare.variants import CONTAINER_LABEL, Variant, installed
from faultlens.errors import FaultlensError
from faultlens.model.comparison import Comparison, MeasurementPlan
from faultlens.model.trial import OnProgress, Settings
from faultlens.profiles.printed import time_labels
from faultlens.store.secrets import without_secrets
from faultlens.trials.containers import containers_removed
from faultlens.workflows.searching import open_runner


def compare(
    variants: Sequence[Variant],
    plan: MeasurementPlan,
    on_progress: OnProgress | None = None,
    *,
    in_place: bool = False,
) -> Comparison:
    """Set each variant against the first. They run one at a time, and see each other's writes."""
    engine = variants[0].engine
    if engine and plan.measure and plan.measure.name in ("cpu", "memory"):
        raise FaultlensError(
            f"--measure {plan.measure.name} would measure the container engine's client, and not the program",
            "Use wall time, or a number that the program prints.",
        )
    settings = Settings(jobs=1, timeout=plan.timeout, in_place=in_place, keep_writes=not in_place)
    with ExitStack() as stack:
        if engine:
            stack.enter_context(containers_removed(engine, CONTAINER_LABEL))
        variants = installed(variants, stack)
        runner = stack.enter_context(open_runner("compare", variants[0].experiment, settings, on_progress))
        rounds, load = Rounds(runner, variants, plan), LoadWatch()
        rounds.run()
        warnings = [
            *load.warnings(rounds.cpu_seconds),
            *scaling_warnings(),
            *rounds.warnings(),
            *_advice(rounds, plan),
        ]
        comparison = Comparison(
            rounds.measure,
            tuple(rounds.results()),
            factors=tuple(rounds.factors()),
            rounds=rounds.count,
            warnings=tuple(warnings),
        )
        if plan.profile and rounds.measure.name != "memory" and not rounds.series[0].problem:
            comparison = explained(runner, rounds.series, comparison)
    return without_secrets(gated(comparison, plan.gate))


def _advice(rounds: Rounds, plan: MeasurementPlan) -> list[str]:
    baseline = rounds.series[0]
    if baseline.outcomes and plan.measure is None and rounds.measure.name == "wall":
        return [
            f"wall time includes start-up; --measure {label!r} compares the time that the program prints"
            for label in time_labels(baseline.outcomes[0].output)[:1]
        ]
    return []
