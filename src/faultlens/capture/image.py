"""One process at one moment: what turns its threads' registers into stacks."""

from bisect import bisect_right
from functools import cached_property

from faultlens import arch
from faultlens.arch.protocol import Processor
from faultlens.capture import procfs
from faultlens.capture.cpython import CPython, Evaluation, find_interpreter
from faultlens.capture.file_view import FileView
from faultlens.capture.memory import Memory, live_memory
from faultlens.capture.modules import Module, Modules
from faultlens.capture.unwind import NativeStack, Unwinder
from faultlens.errors import FaultlensError
from faultlens.model.record import Record

_LARGEST_ENVIRONMENT = 1 << 15


class RawStack(Record, frozen=True):
    """A stack that has been read but not yet named, which can wait until the process runs again."""

    native: NativeStack
    python: dict[int, list[Evaluation]]
    """By the index of the native frame that they go before."""


class Image:
    files: FileView | None = None
    """For a live process that does not see the files as we do."""

    def __init__(
        self,
        processor: Processor,
        pid: int,
        memory: Memory,
        modules: Modules,
        executable: str,
        live: bool = True,
    ) -> None:
        self.processor = processor
        self.pid = pid
        self.live = live
        self.memory = memory
        self.modules = modules
        self.unwinder = Unwinder(processor, memory, modules)
        self._executable = executable

    @cached_property
    def executable(self) -> Module | None:
        region = next((region for region in self.memory.regions if region.path == self._executable), None)
        return self.modules.at(region.start) if region else None

    @cached_property
    def _python(self) -> CPython | str | None:
        candidates = [self.executable, *self.modules.named("libpython")]
        return find_interpreter(self.memory, [module for module in candidates if module])

    @property
    def python(self) -> CPython | None:
        return self._python if isinstance(self._python, CPython) else None

    @property
    def python_version(self) -> str | None:
        return self._python.version if isinstance(self._python, CPython) else self._python

    @property
    def missing(self) -> tuple[str, ...]:
        if not self.memory.regions or not any(self.memory.read(r.start, 1) for r in self.memory.regions[:8]):
            return (f"no stacks for process {self.pid}: its memory may not be read",)
        if isinstance(self._python, str):
            return (f"no Python frames: the layout of Python {self._python} is not known",)
        return ()

    def thread_states(self) -> dict[int, int]:
        return self.python.thread_states() if self.python else {}

    def libc_variable(self, name: str) -> int:
        """The value of a pointer that libc exports. An executable that uses it holds the live copy."""
        holders = (self.executable, *self.modules.named("libc.so", "libc-2", "ld-musl"))
        address = next((found for module in holders if module and (found := module.exported(name))), None)
        return self.memory.pointer(address) if address else 0

    def environment(self, *prefixes: str) -> dict[str, str]:
        """The variables that start with one of `prefixes`, as they are now rather than at exec."""
        found = {}
        for entry in self.memory.words(self.libc_variable("__environ"), _LARGEST_ENVIRONMENT):
            if not entry:
                break
            if self.memory.text(entry, 32).startswith(prefixes):
                name, _, value = self.memory.text(entry).partition("=")
                found[name] = value
        return found

    def stack(
        self, registers: dict[str, int], states: dict[int, int], pthread: int | None = None
    ) -> RawStack:
        """`pthread` names the thread when its registers could not all be read."""
        native = self.unwinder.unwind(registers)
        state = states.get(pthread or self.processor.pthread_of(registers, states) or -1)
        if not (self.python and state):
            return RawStack(native, {})
        return RawStack(native, self._merge(self.python, native, self.python.evaluations(state)))

    def _merge(
        self, python: CPython, native: NativeStack, evaluations: list[Evaluation]
    ) -> dict[int, list[Evaluation]]:
        pointers, count = native.stack_pointers, len(native.addresses)
        # Past a signal frame the stack pointers start again, on the thread's own stack.
        own = max((pointers.index(sp) for _, sp in native.interrupted if sp in pointers), default=0)
        by_position = all(evaluation.anchor is None for evaluation in evaluations)
        loops = self._loop_frames(python, native) if by_position else []
        # The innermost call may not have its frame yet, so the two lists are matched from the outside.
        surplus = len(loops) - len(evaluations) if native.complete else 0
        placed: dict[int, list[Evaluation]] = {}
        index = 0
        for number, evaluation in enumerate(evaluations):
            if evaluation.anchor is not None and count and evaluation.anchor >= pointers[own]:
                found = bisect_right(pointers, evaluation.anchor, own)
                index = max(index, found - 1 if found < count else count)
            elif by_position:
                position = max(0, number + surplus)
                index = loops[position] if position < len(loops) else count
            placed.setdefault(index, []).append(evaluation)
        return placed

    def _loop_frames(self, python: CPython, native: NativeStack) -> list[int]:
        module = python.module
        offsets = {
            address - module.bias for address in set(native.addresses) if self.modules.at(address) is module
        }
        loop = {
            offset + module.bias
            for offset, frame in module.binary.frames(offsets, hints=False).items()
            if (frame.function or "").startswith("_PyEval_EvalFrameDefault")
        }
        return [index for index, address in enumerate(native.addresses) if address in loop]


def live_image(pid: int, tid: int | None = None) -> Image:
    """`tid` is a thread that is known to be alive."""
    if (processor := arch.native()) is None:
        raise FaultlensError(f"reading a running process needs Linux on {arch.supported()}")
    tid = tid or next((each for each in procfs.threads(pid) if procfs.state(each) not in "ZX"), pid)
    memory, files, others = live_memory(tid), FileView(tid), frozenset[str]()
    if files.root:
        from faultlens.capture.container import as_seen_inside

        memory, others = as_seen_inside(memory, files)
    modules = Modules(memory, files.root, f"/proc/{tid}", others)
    image = Image(processor, pid, memory, modules, files.link("exe"))
    image.files = files if files.root else None
    return image
