"""From a CUDA core file to the kernel that faulted, or that was running."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from faultlens.binary.cubin import Cubin
from faultlens.binary.elf import Elf
from faultlens.binary.sass import access_of
from faultlens.capture.cuda_tables import (
    ROOT,
    Block,
    Call,
    CudaTables,
    Gpu,
    Grid,
    Key,
    Lane,
    Multiprocessor,
    Warp,
)
from faultlens.model.device import DeviceState, exception_message
from faultlens.model.failure import Failure
from faultlens.model.stack import Frame, Thread

SOURCE = "cuda-core"
# `CUDBGException_t` in cudadebugger.h. Newer drivers no longer report those of a lane.
_EXCEPTIONS = {
    1: "lane illegal address", 2: "lane user stack overflow", 3: "device hardware stack overflow",
    4: "warp illegal instruction", 5: "warp out of range address", 6: "warp misaligned address",
    7: "warp invalid address space", 8: "warp invalid pc", 9: "warp hardware stack overflow",
    10: "device illegal address", 11: "lane misaligned address", 12: "warp assert", 13: "lane syscall error",
    14: "warp illegal address", 17: "cluster out of range address", 18: "cluster block not present",
    19: "warp stack canary", 20: "warp tmem access check", 21: "warp tmem leak",
    22: "warp call requires newer driver", 23: "warp misaligned pc", 24: "warp pc overflow",
    25: "warp misaligned reg", 26: "warp illegal instr encoding", 27: "warp illegal instr param",
    28: "warp out of range register", 29: "warp invalid const addr ldc", 30: "warp mmu fault",
    31: "warp arrive", 32: "cluster poison", 33: "warp api stack error", 34: "warp block not present",
    35: "warp user stack overflow", 0xFFFFFFFF: "unknown",
}  # fmt: skip
_MOST_CALLS = 64
_MOST_KERNELS = 8
_CUT = "The core file was cut short, so some of the GPU's threads and code may be missing."


class _Seen(NamedTuple):
    """One warp, by the lane that stands for it."""

    block: Block
    warp: Warp
    lane: Lane
    key: Key
    detail: int


def read_cuda_core(elf: Elf) -> Failure:
    """A device error, or for a dump with no exception, a hang. Raises FaultlensError if it is unreadable."""
    tables = CudaTables(elf)
    gpus = [_GpuReader(tables, key, gpu) for key, gpu in tables.rows(Gpu, ROOT)]
    if not gpus:
        raise tables.damaged("it has no table of GPUs")
    state = next(filter(None, (gpu.fault() for gpu in gpus)), None)
    if state is None and tables.is_cut:
        raise tables.damaged("it was cut short, and what is left shows no exception")
    state = state or next(filter(None, (gpu.busiest() for gpu in gpus)), DeviceState())
    return Failure(
        "device-error" if state.exception else "hang",
        likely=not state.exception,
        message=exception_message(state),
        threads=(Thread(state.frames, failed=True),) if state.frames else (),
        sources=(SOURCE,),
        missing=(*[_CUT] * tables.is_cut, *_lacking(state)),
        device=state,
    )


def _lacking(state: DeviceState) -> Iterator[str]:
    if state.exception and state.thread is None:
        yield "The warp had ended when its fault was noticed, so its block and thread are unknown."
    if state.frames and not state.frames[0].function:
        yield "The core file holds no code for that address, so the function has no name."
    elif state.frames and not state.frames[0].line:
        yield "The kernel has no source lines: build it with nvcc's -lineinfo."


class _GpuReader:
    def __init__(self, tables: CudaTables, key: Key, gpu: Gpu) -> None:
        self._tables, self._key, self._gpu = tables, key, gpu
        self._grids = {grid.id: grid for _, grid in tables.rows(Grid, key)}
        self._code: Cubin | None = None

    def fault(self) -> DeviceState | None:
        faulted = (seen for seen in self._warps() if seen.lane.exception)
        # An error of the whole device is set on warps that had no part in it, and has no address of its own.
        if seen := max(faulted, key=lambda seen: bool(seen.warp.has_error_pc), default=None):
            error_pc = seen.warp.error_pc if seen.warp.has_error_pc else None
            return self._with_exception(self._state(seen, error_pc), seen.lane.exception, seen.detail)
        units = (unit for _, unit in self._tables.rows(Multiprocessor, self._key) if unit.exception)
        if unit := max(units, key=lambda unit: bool(unit.has_error_pc), default=None):
            return self._with_exception(self._after_exit(unit), unit.exception, unit.detail)
        return None

    def busiest(self) -> DeviceState | None:
        """A thread at the instruction where most warps are."""
        places = Counter((seen.block.grid, seen.lane.pc) for seen in self._warps())
        if not places:
            return None
        place, count = places.most_common(1)[0]
        seen = next(seen for seen in self._warps() if (seen.block.grid, seen.lane.pc) == place)
        total = sum(warps for (grid, _), warps in places.items() if grid == place[0])
        return replace(self._state(seen, None), detail=f"warps at this instruction: {count:,} of {total:,}")

    def _warps(self) -> Iterator[_Seen]:
        rows = self._tables.rows
        for unit_key, unit in rows(Multiprocessor, self._key):
            for block_key, block in rows(Block, unit_key):
                for warp_key, warp in rows(Warp, block_key):
                    if lanes := list(rows(Lane, warp_key)):
                        active = (each for each in lanes if warp.active_lanes >> min(each[1].number, 32) & 1)
                        faulted = (each for each in lanes if each[1].exception)
                        key, lane = next(faulted, None) or next(active, lanes[0])
                        yield _Seen(block, warp, lane, key, unit.detail)

    def _state(self, seen: _Seen, error_pc: int | None) -> DeviceState:
        block, lane, grid = seen.block, seen.lane, self._grids.get(seen.block.grid)
        pc = lane.pc if error_pc is None else error_pc
        frames = self._frames_at(pc, grid)
        # The calls are those of the place that the thread had reached, which may be in another function.
        if frames[-1].function == self._frames_at(lane.pc, grid)[-1].function:
            calls = sorted(
                (call for _, call in self._tables.rows(Call, seen.key)), key=lambda call: call.level
            )
            for call in calls[:_MOST_CALLS]:
                callers = self._frames_at(call.return_address - 1, grid)
                frames += tuple(replace(frame, address=call.return_address) for frame in callers)
        kernel = self._kernel(grid) if grid else None
        if kernel and frames[-1].function != kernel:
            frames += (Frame(kernel),)
        others = (
            self._kernel(each) for each in list(self._grids.values())[:_MOST_KERNELS] if each is not grid
        )
        return DeviceState(
            kernel=kernel,
            frames=frames,
            pc=pc,
            exact=error_pc is not None,
            block=(block.x, block.y, block.z),
            thread=(lane.x, lane.y, lane.z),
            grid_size=(grid.x, grid.y, grid.z) if grid else None,
            block_size=(grid.block_x, grid.block_y, grid.block_z) if grid else None,
            gpu=self._gpu.number,
            gpu_name=self._tables.text(self._gpu.name),
            running=tuple(dict.fromkeys(filter(None, others))),
        )

    def _after_exit(self, unit: Multiprocessor) -> DeviceState:
        """The multiprocessor keeps the fault's address when the warp has gone."""
        state = DeviceState(gpu=self._gpu.number, gpu_name=self._tables.text(self._gpu.name))
        if not unit.has_error_pc:
            return state
        code = self._code_at(unit.error_pc, None)
        return replace(
            state,
            kernel=code.kernel_at(unit.error_pc) if code else None,
            frames=self._frames_at(unit.error_pc, None),
            pc=unit.error_pc,
            exact=True,
        )

    def _with_exception(self, state: DeviceState, number: int, detail: int) -> DeviceState:
        name = _EXCEPTIONS.get(number, f"number {number}")
        state = replace(state, exception=name, detail=self._tables.text(detail))
        is_access = "address" in name or "mmu" in name
        if is_access and state.exact and state.pc and (code := self._code_at(state.pc, None)):
            return replace(state, access=access_of(code.instruction_at(state.pc), self._gpu.architecture))
        return state

    def _kernel(self, grid: Grid) -> str | None:
        code = self._code_at(grid.entry, grid)
        return code.kernel_at(grid.entry) if code else None

    def _frames_at(self, address: int, grid: Grid | None) -> tuple[Frame, ...]:
        code = self._code_at(address, grid)
        return code.frames_at(address) if code else (Frame(address=address),)

    def _code_at(self, address: int, grid: Grid | None) -> Cubin | None:
        """A framework loads hundreds of modules, so the grid's own is tried first, and only one is kept."""
        if self._code and self._code.holds(address):
            return self._code
        images = sorted(self._tables.images(self._key), key=lambda pair: not grid or pair[0] != grid.module)
        codes = (Cubin(Elf(self._tables.path, read)) for _, read in images)
        found = next((code for code in codes if code.holds(address)), None)
        self._code = found or self._code
        return found
