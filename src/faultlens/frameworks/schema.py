"""The contents of a `framework.toml`. docs/architecture.md shows how to write one."""

from typing import Literal

from faultlens.model.failure import Action, Confidence, Finding, Kind
from faultlens.model.isolation import Switch
from faultlens.model.platform import Advice, Fact
from faultlens.model.record import Record

FORMAT = 1
StageName = Literal["driver", "import", "compiler", "tracing", "runtime"]
_GITHUB = "https://github.com/"


class Table(Record, frozen=True, forbid_unknown_fields=True):
    """A misspelt key is an error."""


class Passes(Table, frozen=True):
    """How to learn which passes a compiler ran, and to turn some off."""

    listing: Switch
    """Makes it print them."""
    pattern: str
    """Finds a pass in that output: the group `name`, and `number` where the compiler counts them."""
    disable: Switch
    """A template with `{passes}` (joined by its `join`, or by commas) or `{list}` (["a", "b"]), or else
    `{limit}`: how many may run."""
    known: tuple[str, ...] = ()
    """Passes that the listing can miss."""
    required: str | None = None
    """Matches the passes without which nothing compiles."""


class Build(Table, frozen=True):
    """A package that `doctor` lists, and where it records how it was built."""

    names: tuple[str, ...]
    """Distribution names. One that ends in `-` stands for all that start so."""
    module: str | None = None
    """What to import. None for a package that only holds libraries for others."""
    library: str | None = None
    """Patterns, between spaces, for its main library, whose loading is a quick stand-in for the import."""
    records: tuple[str, ...] = ()
    """Files that hold its commit and flags."""
    commit: str | None = None
    """The variable in `records` that holds its commit, if that has an unusual name."""
    pure: bool = False
    """It has no native code of its own."""
    needs_avx: bool = False


class Frames(Table, frozen=True):
    """The roles of its frames. A native name has no return type, arguments or leading underscores."""

    machinery: tuple[str, ...] = ()
    """How the names of its logging, locking and allocating functions start. These are never blamed."""
    reporters: tuple[str, ...] = ()
    """Patterns for functions that report a fatal error."""
    raisers: tuple[str, ...] = ()
    """Python functions that only raise a native error."""
    helpers: tuple[str, ...] = ()
    """Patterns for generic containers and bindings, which are blamed only when no caller is known."""
    wrappers: tuple[str, ...] = ()
    """Patterns for templates that only call the function that they were given."""
    folded: tuple[str, ...] = ()
    """Patterns for dispatch functions, which a short stack leaves out."""
    folded_files: tuple[str, ...] = ()
    """The same, for Python files."""
    generated: tuple[str, ...] = ()
    """How the names of the functions that it generates start."""
    generated_paths: tuple[str, ...] = ()
    """Parts of the paths of the libraries that it generates."""
    launchers: tuple[str, ...] = ()
    """Parts of the names of functions that call generated code."""
    queue_runners: tuple[str, ...] = ()
    """Parts of the names of functions that run queued work, on a thread of their own."""
    pass_drivers: tuple[str, ...] = ()
    """The source files of the code that runs its passes."""
    pass_entries: tuple[str, ...] = ()
    """Patterns for a pass's main method, as `NAME(PARAMETERS`."""


class Kernels(Table, frozen=True):
    """The code that it generates, which is blamed on its first `build` and never taken for the user's."""

    compiler: str
    """What a report calls the generator."""
    files: tuple[str, ...] = ()
    """Patterns for the paths of the sources and libraries that it writes, wherever its cache is."""
    suffixes: tuple[str, ...] = ()
    """Of the sources that lie beside such a library, under its name."""
    names: tuple[str, ...] = ()
    """Patterns whose group is a kernel's name, in a function's name or in the line that calls it."""
    operations: str | None = None
    """A pattern whose group is an operation, in those sources."""
    decorators: str | None = None
    """A pattern for the decorators that make a kernel of the user's function."""
    anonymous: bool = False
    """Its code lies in no file, and Python calls it directly."""
    runner: str | None = None
    """A pattern for the path of the library that calls its code, where that lies in no file."""
    supplied: bool = False
    """The program supplies each kernel's source, so the kernel itself is blamed, under its own name."""
    definition: str | None = None
    """A pattern for the definition of the kernel `{name}` in the program's files. Its group is the name."""
    added_to_names: str | None = None
    """A pattern for where the compiler's addition to such a name starts."""
    source_suffixes: tuple[str, ...] = ()
    """Of the files that hold nothing but such definitions."""
    without_source: str = "it was not found"
    without_line: str = "it is not recorded"
    """For a supplied kernel: why the definition, or the line within it, is unknown, and what would help."""


class Stage(Table, frozen=True):
    """The frames that show one stage of the pipeline."""

    functions: tuple[str, ...] = ()
    """Parts of native function names."""
    modules: tuple[str, ...] = ()
    """How library names start."""
    python: tuple[str, ...] = ()
    """Parts of `FILE:FUNCTION`, for Python frames."""
    components: dict[str, str] = {}
    """A pattern for a function whose group names what the stage was busy with, and what to call that."""


class Signs(Table, frozen=True):
    """Text, in a log or in the names of frames and libraries, that tells one fact of the platform.

    Each line starts and ends with a newline. A log format that read the failure appears as `format:NAME`.
    """

    shown_by: tuple[str, ...] = ()
    suggested_by: tuple[str, ...] = ()
    """These count only when nothing on the subject is shown: programs on ROCm speak of CUDA too."""


class Step(Table, frozen=True):
    """A next step for some platforms. Facts on one subject are alternatives."""

    do: str
    assumes: tuple[Fact, ...] = ()
    """It is left out where the evidence shows otherwise."""
    needs: tuple[Fact, ...] = ()
    """It is given only where the evidence shows this."""


class Conclusion(Table, frozen=True):
    """What a finding says."""

    id: str
    summary: str
    next: tuple[str | Step, ...] = ()
    actions: tuple[Action, ...] = ()
    """The second looks among `next`, which `triage` takes by itself."""
    confidence: Confidence = "certain"
    role: Literal["cause", "mechanism", "context", "noise"] = "cause"
    user_error: bool = False
    """It is a mistake in the user's own code, data or model, and `next` says how to fix it."""
    assumes: tuple[Fact, ...] = ()
    """It does not apply where the evidence shows another platform."""

    @property
    def steps(self) -> tuple[str, ...]:
        return tuple(s if isinstance(s, str) else Advice(s.do, s.assumes, s.needs) for s in self.next)

    def finding(self, evidence: tuple[str, ...], summary: str | None = None) -> Finding:
        said = (self.id, summary or self.summary, evidence, self.steps)
        return Finding(*said, self.confidence, self.role, self.actions, self.user_error)


class Message(Conclusion, frozen=True):
    """A finding that needs no code: these words, or these frames, mean this."""

    scope: Literal["output", "failure", "last-words"] = "output"
    """`output` needs no failure, and counts by the line's distance from one. `failure` looks in the output
    around a failure, and `last-words` only in the failure's own message."""
    phrases: tuple[str, ...] = ()
    """A line must hold one of these, if there are any."""
    also: tuple[str, ...] = ()
    """The same line must hold one of these too."""
    requires: tuple[str, ...] = ()
    """Some line must hold one of these."""
    unless: tuple[str, ...] = ()
    """No line may hold one of these."""
    kinds: tuple[Kind, ...] = ()
    frames: tuple[str, ...] = ()
    """Each must be part of `MODULE FILE FUNCTION` for one of the innermost `depth` frames."""
    depth: int = 12
    through_null: bool = False
    """The fault must be an access through a null pointer."""
    after_effect: bool = False
    """Other ranks print it after any failure, so it explains only one whose own message it is."""
    upstream: bool = False
    """It may be a bug in the code that failed, so the advice to report it stays."""
    examples: tuple[str, ...] = ()
    """Lines as the library prints them. The tests want one for each phrase."""
    example_stack: tuple[str, ...] = ()
    """Frames that match, innermost first, as `MODULE!FUNCTION` or `FILE.py:FUNCTION`."""


class Answer(Table, frozen=True):
    """How to fill a short field of a bug template."""

    choices: dict[str, str] = {}
    """Each answer, and the pattern that selects it."""
    look_in: tuple[Literal["blamed", "programs", "libraries"], ...] = ()
    """Where to look for the patterns. The first place with a match decides."""
    default: str | None = None
    """With `look_in`, it is given only when the process's libraries are known."""
    facts: dict[str, str] = {}
    """A line for each label, with this fact of the environment."""


class BugTemplate(Table, frozen=True):
    fields: dict[str, tuple[str, ...]]
    """The parts under each heading: of `report.markdown.PARTS`, `report.environment`, or `answers`."""
    project: str = ""
    """The framework's name, which the loader fills in."""
    title_prefix: str = ""
    script: str = ""
    """The project's own way to describe an environment."""
    log_marks: tuple[str, ...] = ()
    """Its logger puts one of these before an error, which shows whose it is where no library is named."""
    answers: dict[str, Answer] = {}


class Arrays(Table, frozen=True):
    """How a replay writes an input, as format strings."""

    made_up: str = 'np.{fill}({shape}, "{element}")'
    literal: str = 'np.array({values}, "{element}")'
    loaded: str = "{}"


class Dump(Table, frozen=True):
    """How to have the compiler itself save its input, which needs no Python."""

    variable: str
    flags: str
    """Added to the variable. `{}` is the folder."""
    files: str
    """A glob for the programs in that folder."""


class ReplayTemplate(Table, frozen=True):
    """`repro.py` as templates, in which $program, $inputs and the fields of `replays.Saved` are filled in."""

    title: str
    package: str
    """What an interpreter needs to run it."""
    compile: str
    run: str = ""
    clues: tuple[str, ...] = ()
    """Words in a failure's stacks and libraries that make extraction worth a run."""
    option: str = "{}\n"
    """How each option is written."""
    options_are_slow: bool = False
    """Trials are much faster without any, which is therefore tried first."""
    is_code: bool = False
    """The program is Python, not a text to quote."""
    file: str | None = None
    """Where a binary program lies beside the script."""
    arrays: Arrays = Arrays()
    dump: Dump | None = None


class Sync(Table, frozen=True):
    """What `run --sync` changes."""

    env: dict[str, str] = {}
    args: dict[str, str] = {}
    """A word of the command, and what replaces it."""


class Joining(Table, frozen=True):
    """A Python function that starts threads as a process joins a job, and the places of its arguments."""

    file: str
    function: str
    rank: int
    size: int


class ErrorFile(Table, frozen=True):
    """A Python function around a rank that writes its traceback to a file, and the place of that argument."""

    file: str
    function: str
    path: int


class JobTable(Table, frozen=True):
    """How its ranks look. Patterns for frames are sought in `FILE:FUNCTION`, or in a native name."""

    calls: tuple[str, ...] = ()
    """Frames that wait for other ranks. The group is the call's name."""
    joins: tuple[str, ...] = ()
    """The same, for the call in which ranks first meet."""
    device_waits: tuple[str, ...] = ()
    """The same, for waiting until the rank's own device has done its queued work."""
    exits: tuple[str, ...] = ()
    """The same, for what a rank does once its program is over."""
    slow_work: tuple[str, ...] = ()
    """Frames under which a healthy rank can stay for minutes."""
    lost_peer: tuple[str, ...] = ()
    """Patterns for what a rank says when another has gone."""
    timeouts: tuple[str, ...] = ()
    """Patterns for what it says when another did not come in time."""
    counts: tuple[str, ...] = ()
    """Patterns for a line that gives the `count` of collectives that a rank has issued in a `group`."""
    launcher_errors: tuple[str, ...] = ()
    """The exceptions with which its launcher tells of a rank's end."""
    joining: tuple[Joining, ...] = ()
    error_files: tuple[ErrorFile, ...] = ()


class Framework(Table, frozen=True):
    format: int = FORMAT
    name: str = "custom"
    part: "tuple[Framework, ...]" = ()
    """Components with switches or a tracker of their own."""

    # Whose code a frame is. These need a tracker.
    tracker: str | None = None
    packages: tuple[str, ...] = ()
    """Distribution and import names besides those of `build`. One that ends in `-` is a prefix."""
    library_prefixes: tuple[str, ...] = ()
    """How the file names of its libraries and tools start."""
    function_prefixes: tuple[str, ...] = ()
    retired: bool = False
    """Its tracker takes no new reports."""
    vendored: bool = False
    """Others link it statically, at a commit of their own, so its frames are theirs to look at."""
    template: BugTemplate | None = None

    # Its installation.
    build: tuple[Build, ...] = ()
    released_together: tuple[tuple[str, ...], ...] = ()
    """Globs for packages that share release numbers. Their metadata often admits pairs that fail."""
    mismatch_ids: dict[str, str] = {}
    """How a package's name starts, and the id of the finding that another package needs another release."""
    library_versions: dict[str, str] = {}
    """A name for reports, and a pattern that finds its version in a loaded library's path."""
    mlir_bindings: str | None = None
    """The Python package that best reads its MLIR."""

    # Its settings.
    variables: tuple[str, ...] = ()
    """How the names of the variables that steer it start. Cases and bundles keep these."""
    caches: tuple[str, ...] = ()
    """Variables that name a cache of compiled code."""
    optional_caches: tuple[str, ...] = ()
    """The same, where setting the variable would turn the cache on."""
    shared_caches: tuple[str, ...] = ()
    """`VARIABLE/GLOB` for files keyed by their whole source. Trials with the same switches share them."""
    shared_across_switches: tuple[str, ...] = ()
    """The same, where the key also covers every option, so that all trials share them."""
    renamed: dict[str, str] = {}
    """A variable, and its newer name. A switch adds to the one that the user has set."""
    sync: Sync = Sync()
    unpooled: dict[str, str] = {}
    """Variables that turn off its pool of device memory, within which a checker sees no error."""
    offline: dict[str, str] = {}
    """Variables that keep a release from sending telemetry, for the environments that faultlens makes."""

    # Diagnosis.
    platform: dict[Fact, Signs] = {}
    frames: Frames = Frames()
    kernels: Kernels | None = None
    stage: dict[StageName, Stage] = {}
    message: tuple[Message, ...] = ()
    codes: dict[str, tuple[str, ...]] = {}
    """For each `codes/NAME.toml`: text, in lower case, of which a line with such a code holds some."""
    job: JobTable = JobTable()

    # Reduction.
    replay: dict[str, ReplayTemplate] = {}
    """By the name under which its probe saves a program."""
    imports: dict[str, str] = {}
    """A pattern for a replay's code, and the import that such code needs."""

    # Switches. With no `libraries`, `symbols` or `tools`, they apply to every command.
    libraries: str | None = None
    """Matches the paths of its libraries."""
    symbols: str | None = None
    """Matches its functions and messages."""
    tools: str | None = None
    """Matches the whole names of the programs that take its switches' `args`."""
    read_in: tuple[str, ...] = ()
    """Globs, from site-packages, for the Python files that read the variables of its unchecked switches."""
    through_python: Switch | None = None
    """A template with `{list}` that passes `args` when Python starts the tool."""
    switch: tuple[Switch, ...] = ()
    passes: Passes | None = None

    @property
    def repository(self) -> str | None:
        """`owner/name`, for a tracker on GitHub."""
        tracker = self.tracker or ""
        return tracker.removeprefix(_GITHUB).removesuffix("/issues") if tracker.startswith(_GITHUB) else None
