"""Find the release, commit or build that brought a failure, and the one that ended it."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from faultlens.commands.bisect import builds, commits
from faultlens.commands.bisect.releases import ReleaseRange, Releases, blamed_package
from faultlens.commands.bisect.series import Series, start_search
from faultlens.environments.temporary import Environments
from faultlens.errors import FaultlensError, OutOfTime, Unavailable
from faultlens.model.boundary import Boundary
from faultlens.model.criterion import Reference
from faultlens.model.experiment import Experiment
from faultlens.model.trial import OnProgress, Settings, Trial
from faultlens.oracles.first_failure import FirstRun, run_once
from faultlens.report.boundary import boundary_summary, latest_summary
from faultlens.store.cases import write_section
from faultlens.trials.containers import containers_removed, working_engine
from faultlens.trials.journal import digest
from faultlens.trials.runner import Runner
from faultlens.workflows.searching import open_runner
from faultlens.workflows.subject import Subject, case_for, keep_reference

_SHORT_HASH = 12


def bisect_releases(
    subject: Subject,
    settings: Settings,
    on_progress: OnProgress | None = None,
    *,
    package: str | None = None,
    start: str | None = None,
    end: str | None = None,
    prereleases: bool = False,
) -> Boundary:
    """Search the releases of `package`, by default the one blamed for the failure. Bounds are optional."""
    return _over_releases(subject, settings, on_progress, package, ReleaseRange(start, end, prereleases))


def try_latest(
    subject: Subject, settings: Settings, on_progress: OnProgress | None = None, *, package: str | None = None
) -> Boundary:
    """Ask only whether the latest release fails too. The answer is in `newest` and `newest_fails`."""
    return _over_releases(subject, settings, on_progress, package, ReleaseRange(only_latest=True))


def _over_releases(
    subject: Subject,
    settings: Settings,
    on_progress: OnProgress | None,
    package: str | None,
    span: ReleaseRange,
) -> Boundary:
    experiment = subject.experiment
    if not package and subject.case:
        package = blamed_package(subject.case.failures)
    with (
        Environments(settings.deadline) as environments,
        open_runner("bisect", experiment, settings, on_progress, prepare=environments.prepare) as runner,
    ):
        # With a package, wrong bounds are refused before anything runs.
        releases = Releases(environments, experiment, package, span) if package else None
        try:
            runner.report("reproducing the failure")
            own = run_once(runner, subject.criterion, Trial(experiment))
        except OutOfTime:
            return _unstarted(runner, Boundary(package))
        if not releases:
            releases = Releases(environments, experiment, blamed_package(own.outcome.failures), span)
        series = releases.series()

        def describe(boundary: Boundary) -> Boundary:
            boundary = replace(boundary, package=releases.package)
            if boundary.complete:
                with suppress(Unavailable, OutOfTime):
                    boundary = releases.with_notes(boundary)
            if not span.only_latest:
                return replace(boundary, summary=boundary_summary(boundary))
            return replace(boundary, last_bad=None, first_good=None, summary=latest_summary(boundary))

        boundary = _search(runner, series, subject, [replace(own, index=series.own)], describe)
    if boundary.case and (good := boundary.last_good or boundary.first_good):
        pin = f"{boundary.package}=={good}"
        keep_reference(boundary.case, Reference(pin, packages=(pin,)))
    return boundary


def bisect_commits(
    subject: Subject,
    settings: Settings,
    on_progress: OnProgress | None = None,
    *,
    repository: Path,
    build: str | None = None,
    start: str | None = None,
    end: str | None = None,
) -> Boundary:
    """Search the commits from `start` to `end`, each built by the shell command `build` in a private tree."""
    repository = commits.repository_at(repository)
    hashes = commits.list_commits(repository, start, end)
    series = Series(
        names=[commit[:_SHORT_HASH] for commit in hashes],
        experiment=lambda index: replace(subject.experiment, packages=(hashes[index],)),
        open_start=not start,
        side_by_side=False,
    )
    _need_two(series, "commits")

    def describe(boundary: Boundary) -> Boundary:
        culprits = filter(None, (boundary.first_bad, boundary.first_good))
        notes = tuple(f"{commit}: {commits.describe_commit(repository, commit)}" for commit in culprits)
        boundary = replace(boundary, unit="commit", notes=(*boundary.notes, *notes))
        return replace(boundary, summary=boundary_summary(boundary))

    with tempfile.TemporaryDirectory(prefix="faultlens-commits-", ignore_cleanup_errors=True) as scratch:
        # Timing runs an end in turn with each commit, so each end keeps a build of its own.
        apart = (hashes[0], hashes[-1]) if subject.criterion.is_graded else ()
        trees = {
            key: commits.Checkout(repository, Path(scratch, key), build, settings) for key in ("rest", *apart)
        }

        def prepare(experiment: Experiment) -> Experiment:
            return trees.get(experiment.packages[0], trees["rest"]).prepare(experiment)

        name = f"bisect {repository} {build}"
        with open_runner(name, subject.experiment, settings, on_progress, prepare=prepare) as runner:
            return _search(runner, series, subject, [], describe)


def bisect_builds(
    subject: Subject,
    settings: Settings,
    on_progress: OnProgress | None = None,
    *,
    names: Sequence[str],
) -> Boundary:
    """Search builds that exist, given oldest first; `builds` says what a name may be."""
    given, label = subject.experiment, f"faultlens={digest([subject.experiment, names])}"
    engine = working_engine() if any(builds.is_image(given, name) for name in names) else ""
    experiments = [
        builds.in_image(given, name, engine, label)
        if builds.is_image(given, name)
        else builds.with_build(given, name)
        for name in names
    ]
    series = Series(names, experiments.__getitem__)
    _need_two(series, "builds")

    def describe(boundary: Boundary) -> Boundary:
        boundary = replace(boundary, unit="build")
        return replace(boundary, summary=boundary_summary(boundary))

    with ExitStack() as stack:
        if engine:
            stack.enter_context(containers_removed(engine, label))
        runner = stack.enter_context(open_runner("bisect", subject.experiment, settings, on_progress))
        return _search(runner, series, subject, [], describe)


def _need_two(series: Series, what: str) -> None:
    if len(set(series.names)) < max(2, len(series.names)):
        raise FaultlensError(f"a search needs at least two {what}, each named once")


def _search(
    runner: Runner,
    series: Series,
    subject: Subject,
    earlier: list[FirstRun],
    describe: Callable[[Boundary], Boundary],
) -> Boundary:
    """Run the search, keeping the best answer so far in the case. `describe` adds the words to one."""
    case = subject.case

    def save() -> Boundary:
        boundary = replace(describe(search.boundary()), case=case.id if case else None)
        if case:
            write_section(case.id, "bisect", boundary)
        return boundary

    def on_step() -> None:
        boundary = save()
        pairs = ((boundary.last_good, boundary.first_bad), (boundary.last_bad, boundary.first_good))
        runner.report(best=", ".join(f"{older}..{newer}" for older, newer in pairs if older))

    try:
        search = start_search(subject.criterion, runner, series, earlier, case, on_step)
        case = case_for(subject, search.oracle.first, runner.settings.timeout)
    except OutOfTime:
        return _unstarted(runner, Boundary())
    with suppress(OutOfTime):
        search.run()
    return save()


def _unstarted(runner: Runner, boundary: Boundary) -> Boundary:
    boundary = replace(boundary, complete=False, trials=runner.trials)
    return replace(boundary, summary=boundary_summary(boundary))
