"""Walk a native stack by its unwind tables, and by a checked scan where code has none."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from faultlens.arch.protocol import Processor
from faultlens.binary.call_frames import Computed, Copied, UnwindRow, evaluate
from faultlens.binary.elf import WORD
from faultlens.capture.memory import Memory
from faultlens.capture.modules import Modules

MOST_FRAMES = 1_000_000
_FRAMES_BETWEEN_MARKS = 512
_SCAN_BYTES = 1 << 17
_FRAMES_TO_CONFIRM = 48
_SMALLEST_WINDOW, _LARGEST_WINDOW = 1 << 13, 1 << 20
_FEWEST_TURNS = 4
_MOST_TEMPLATES = 4

DwarfRegisters = list[int | None]


class NativeStack:
    """Parallel arrays, innermost first: a stack can have a million frames."""

    def __init__(self) -> None:
        self.addresses = array("Q")
        """An address inside the instruction that each frame is at: for a caller, its call."""
        self.stack_pointers = array("Q")
        self.guessed: set[int] = set()
        self.interrupted: set[tuple[int, int]] = set()
        """The (program counter, stack pointer) at which each running signal handler broke in."""
        self.signal_contexts: list[int] = []
        """Where the kernel saved the registers for each of those handlers."""
        self.complete = False


class _Template(NamedTuple):
    """A stack that was walked, and every word that decided the walk. A pool's threads all match one."""

    stack: NativeStack
    returns: list[tuple[int, int]]
    """Each return address, after its offset from the stack pointer."""
    link: int | None
    """The innermost return address, if it was still in the link register."""
    links: dict[int | None, int]
    """The frame pointers that were followed, as offsets, by where they were saved: None is the register."""
    size: int

    def stack_at(self, sp: int, fp: int | None, memory: Memory, mask: int) -> NativeStack | None:
        words = memory.words(sp, self.size)
        if len(words) * WORD < self.size or any(words[at // WORD] & mask != to for at, to in self.returns):
            return None
        if any((fp if at is None else words[at // WORD]) != sp + to for at, to in self.links.items()):
            return None
        found, shift = NativeStack(), sp - self.stack.stack_pointers[0]
        found.addresses, found.complete = self.stack.addresses[:], True
        found.stack_pointers = array("Q", [pointer + shift for pointer in self.stack.stack_pointers])
        return found


class Unwinder:
    def __init__(self, processor: Processor, memory: Memory, modules: Modules) -> None:
        self._processor = processor
        self._pc, self._sp = map(processor.dwarf_registers.index, (processor.pc, processor.sp))
        self._register_count = len(processor.dwarf_registers)
        self._address_limit = processor.address_limit
        is_signed = processor.signs_return_addresses and memory.regions
        # The main stack is at the top of the address space, whose width the kernel's build decides.
        self._return_mask = (1 << ((memory.regions[-1].end - 1).bit_length() if is_signed else 64)) - 1
        self._memory = memory
        self._modules = modules
        self._rows: dict[int, UnwindRow | None] = {}
        self._templates: dict[int, list[_Template]] = {}
        self._window: Sequence[int] = ()
        self._window_start = 0
        self._window_size = _SMALLEST_WINDOW

    def unwind(self, named: dict[str, int]) -> NativeStack:
        """Registers that `named` lacks are unknown; the program counter and stack pointer suffice."""
        pc, sp = named.get(self._processor.pc), named.get(self._processor.sp)
        registers: DwarfRegisters = [named.get(name) for name in self._processor.dwarf_registers]
        if pc is None or sp is None:
            return self._walk(registers)
        alike = self._templates.setdefault(pc, [])
        fp, link = registers[self._processor.dwarf_fp], self._link(registers)
        for template in (each for each in alike if each.link in (None, link)):
            if stack := template.stack_at(sp, fp, self._memory, self._return_mask):
                return stack
        stack = self._walk(registers)
        if len(alike) < _MOST_TEMPLATES and (found := self._template(stack)):
            alike.append(found)
        return stack

    def _link(self, registers: DwarfRegisters) -> int | None:
        column = self._processor.dwarf_link
        return None if column is None or (link := registers[column]) is None else link & self._return_mask

    def _template(self, stack: NativeStack) -> _Template | None:
        """None unless the stack is short, and only the stack and frame pointers led through it."""
        pointers, column = stack.stack_pointers, self._processor.dwarf_fp
        if (
            not stack.complete
            or stack.guessed
            or stack.interrupted
            or pointers[-1] - pointers[0] > _SCAN_BYTES
        ):
            return None
        top = pointers[0]
        returns: list[tuple[int, int]] = []
        link = None
        links: dict[int | None, int] = {}
        holder: int | None = None
        for index, address in enumerate(stack.addresses):
            row = self._rows.get(address)
            if row is None or row.base_expression is not None:
                return None
            if index == len(pointers) - 1:
                break
            saved, base = dict(row.saved), pointers[index + 1]
            if row.unusual or row.base_register not in (self._sp, column):
                return None
            if row.base_register == column:
                links[holder] = base - row.base_offset - top
            if row.return_column in saved:
                returns.append((base + saved[row.return_column] - top, stack.addresses[index + 1] + 1))
            else:
                link = stack.addresses[index + 1] + 1
            holder = base + saved[column] - top if column in saved else holder
        offsets = [*(offset for offset, _ in returns), *(offset for offset in links if offset is not None)]
        # A last frame that ends by a null return address might lead on in another thread.
        is_outermost = row is not None and dict(row.unusual).get(row.return_column, 0) is None
        if not is_outermost or any(offset < 0 or offset % WORD for offset in offsets):
            return None
        return _Template(stack, returns, link, links, max(offsets, default=0) + WORD)

    def _walk(self, innermost: DwarfRegisters) -> NativeStack:
        self._window, self._window_size = (), _SMALLEST_WINDOW
        registers: DwarfRegisters | None = innermost
        stack, exact = NativeStack(), True
        addresses, rows = stack.addresses, self._rows
        at_pc, at_sp = self._pc, self._sp
        mark: DwarfRegisters | None = None
        marked_at = 0
        while registers and len(addresses) < MOST_FRAMES:
            if len(addresses) - marked_at >= _FRAMES_BETWEEN_MARKS:
                mark, marked_at = registers, len(addresses)
            elif mark and mark[at_pc] == registers[at_pc]:
                later = self._past_recursion(stack, marked_at, mark, registers)
                registers, mark = (later, None) if later else (registers, mark)
            pc, sp = registers[at_pc], registers[at_sp]
            if pc is None or sp is None or not (pc or exact):
                stack.complete = bool(addresses)
                break
            address = pc if exact else pc - 1
            addresses.append(address)
            stack.stack_pointers.append(sp)
            row = rows.get(address) or self._row(address)
            caller = row and self._step(row, registers)
            if row and caller:
                if row.signal_frame:
                    stack.signal_contexts.append(sp)
                    stack.interrupted.add((caller[at_pc] or 0, caller[at_sp] or 0))
                elif not exact and self._is_garbage(caller[at_pc]):
                    break
                exact = row.signal_frame
            elif exact and not self._memory.is_code(pc):
                # A call through a bad pointer.
                returns_to, outer = self._processor.caller_at_entry(sp, registers, self._word)
                caller, exact = self._returned(registers, returns_to, outer), False
            else:
                caller, exact = self._scan(address, sp, registers), False
                stack.guessed.add(len(addresses))
            registers = caller
        return stack

    def _past_recursion(
        self, stack: NativeStack, first: int, before: DwarfRegisters, now: DwarfRegisters
    ) -> DwarfRegisters | None:
        """Frames from `first` on led from `before` back to the same instruction. Add the later turns."""
        addresses, pointers = stack.addresses[first:], stack.stack_pointers[first:]
        stride = (now[self._sp] or 0) - pointers[0]
        if max(stack.guessed, default=0) >= first or not (slots := self._return_slots(addresses, pointers)):
            return None
        # The last turn is left to be stepped through, which restores the registers that each one saves.
        turns = min(_turns_ahead(self._memory, addresses, slots, stride) - 1, MOST_FRAMES // len(addresses))
        if turns < 1:
            return None
        stack.addresses += addresses * turns
        later = pointers * turns
        for index, sp in enumerate(pointers):
            later[index :: len(pointers)] = array("Q", range(sp + stride, sp + (turns + 1) * stride, stride))
        stack.stack_pointers += later
        return [
            new + turns * stride if new is not None and old == new - stride else new
            for old, new in zip(before, now, strict=True)
        ]

    def _return_slots(self, addresses: Sequence[int], pointers: Sequence[int]) -> list[int] | None:
        """Where the return address into each frame of one turn of a recursion is saved."""
        slots = []
        for index, sp in enumerate(pointers):
            callee = self._rows.get(addresses[index - 1])
            if callee is None or (offset := dict(callee.saved).get(callee.return_column)) is None:
                return None
            slots.append(sp + offset)
        return slots

    def _is_garbage(self, pc: int | None) -> bool:
        return bool(pc and pc - 1 not in self._rows and not self._memory.is_code(pc - 1))

    def _row(self, address: int) -> UnwindRow | None:
        if address not in self._rows:
            module = self._modules.at(address)
            self._rows[address] = self._trampoline_row(address) or (module.row(address) if module else None)
        return self._rows[address]

    def _trampoline_row(self, address: int) -> UnwindRow | None:
        """A handler returns to the start of this code, so `address` may be the byte before it."""
        if (code := self._processor.signal_trampoline) is None:
            return None
        start = self._memory.read(address - len(code) // 2, 2 * len(code)).find(code) - len(code) // 2
        if start not in (1, 0, -len(code) // 2):
            return None
        first = self._processor.saved_registers_offset
        saved = tuple((register, first + register * WORD) for register in range(self._register_count))
        return UnwindRow(self._sp, 0, None, saved, (), signal_frame=True, return_column=self._pc)

    def _word(self, address: int) -> int | None:
        index, misaligned = divmod(address - self._window_start, WORD)
        if misaligned or not 0 <= index < len(self._window):
            self._window_start = address - 8 * WORD
            self._window = self._memory.words(self._window_start, self._window_size)
            self._window_size = min(self._window_size * 2, _LARGEST_WINDOW)
            return self._window[8] if len(self._window) > 8 else self._memory.word(address)
        return self._window[index]

    def _step(self, row: UnwindRow, registers: DwarfRegisters) -> DwarfRegisters | None:
        """The caller's registers, or None when the row needs something unknown."""
        pc, sp, count = self._pc, self._sp, self._register_count
        if row.base_expression is not None:
            base = evaluate(row.base_expression, registers, self._word)
        elif row.base_register < count and (base := registers[row.base_register]) is not None:
            base += row.base_offset
        else:
            return None
        if base is None or base >= self._address_limit or row.return_column >= count:
            return None
        caller = registers.copy()
        caller[sp] = base
        for register, offset in row.saved:
            if register < count:
                caller[register] = self._word(base + offset)
        ended = False
        for register, rule in row.unusual:
            if register < count:
                caller[register] = self._apply(rule, registers, base)
                ended |= register == row.return_column and rule is None
        address = caller[row.return_column]
        if address and address > self._return_mask:
            address &= self._return_mask
        # The call that this frame returns from has overwritten a link register.
        caller[row.return_column], caller[pc] = None, address
        if ended:
            return caller
        # A frame that has popped its return address (vfork) has no size, but none has less.
        moved = row.signal_frame or base != registers[sp] or address != registers[pc]
        upward = row.signal_frame or base >= (registers[sp] or 0)
        return caller if moved and upward and address is not None else None

    def _apply(self, rule: Computed | Copied | None, registers: DwarfRegisters, base: int) -> int | None:
        if isinstance(rule, Copied):
            return registers[rule.register] if rule.register < self._register_count else None
        if rule is None or (value := evaluate(rule.expression, registers, self._word, base)) is None:
            return None
        return self._word(value) if rule.stored else value

    def _returned(self, registers: DwarfRegisters, address: int | None, sp: int) -> DwarfRegisters | None:
        """The caller, if `address` can be a return address."""
        if address is None or not self._memory.is_code(pc := address & self._return_mask):
            return None
        caller = registers.copy()
        caller[self._pc], caller[self._sp] = pc, sp
        if self._processor.dwarf_link is not None:
            caller[self._processor.dwarf_link] = None
        return caller

    def _scan(self, callee: int, sp: int, registers: DwarfRegisters) -> DwarfRegisters | None:
        """The nearest word that follows a call and from which the tables lead on to more calls."""
        lowest, limit, mask = self._memory.page_size, self._address_limit, self._return_mask
        slots = zip(range(sp, sp + _SCAN_BYTES, WORD), self._memory.words(sp, _SCAN_BYTES), strict=False)
        for slot, word in chain(self._link_as_slot(sp, registers), slots):
            if lowest < (address := word & mask) < limit and self._follows_call(address, callee):
                for caller in self._candidates(address, slot, registers):
                    if self._leads_on(caller):
                        return caller
        return None

    def _link_as_slot(self, sp: int, registers: DwarfRegisters) -> Iterator[tuple[int, int]]:
        """Code without a table that has called nothing yet still has its caller in the link register."""
        if (link := self._link(registers)) and self._row(link - 1):
            record = (registers[self._processor.dwarf_fp] or 0) + WORD
            is_saved = record > sp and (self._word(record) or 0) & self._return_mask == link
            yield record if is_saved else sp - WORD, link

    def _candidates(self, address: int, slot: int, registers: DwarfRegisters) -> Iterator[DwarfRegisters]:
        column, row, saves_fp_at = self._processor.dwarf_fp, self._row(address - 1), None
        if row and row.base_register == self._sp and column in (saved := dict(row.saved)):
            saves_fp_at = row.base_offset + saved[column]
        for sp, fp in self._processor.callers_at_slot(slot, registers[column], self._word, saves_fp_at):
            if caller := self._returned(registers, address, sp):
                caller[column] = fp
                yield caller

    def _call_before(self, address: int) -> bytes:
        return self._memory.read(address - self._processor.longest_call, self._processor.longest_call)

    def _follows_call(self, address: int, callee: int) -> bool:
        """Whether the instruction before `address` is a call that could have reached `callee`."""
        if not self._memory.is_code(address):
            return False
        before = self._call_before(address)
        if self._processor.ends_with_indirect_call(before):
            return True
        target = self._processor.direct_call_target(before, address)
        if target is None or not self._memory.is_code(target):
            return False
        if self._row(callee) is not None:
            return True  # only a register is missing, and a tail call or a stub may lie between
        # A direct call to a function with a table did not lead to code without one, unless by a stub.
        return self._row(target) is None or self._is_stub_for(target, callee)

    def _is_stub_for(self, target: int, callee: int) -> bool:
        slot = self._processor.jump_slot(
            self._memory.read(target, self._processor.longest_instruction), target
        )
        destination = self._memory.pointer(slot) if slot else 0
        return self._memory.region(destination) == self._memory.region(callee) and not self._row(destination)

    def _leads_on(self, registers: DwarfRegisters) -> bool:
        for _ in range(_FRAMES_TO_CONFIRM):
            pc = registers[self._pc]
            if not pc:
                return pc is None
            row = self._row(pc - 1)
            if row is None or row.signal_frame:
                return self._memory.is_code(pc)
            processor, before = self._processor, self._call_before(pc)
            called = processor.direct_call_target(before, pc) or processor.ends_with_indirect_call(before)
            caller = self._step(row, registers)
            if not called or caller is None:
                return False
            registers = caller
        return True


def _turns_ahead(memory: Memory, addresses: Sequence[int], slots: Sequence[int], stride: int) -> int:
    """How many more times the stack holds these return addresses, each `stride` bytes further.

    Comparing them in bulk passes over a deep recursion, where stepping would take a frame at a time.
    """
    if stride <= 0 or stride % WORD:
        return 0
    start = slots[0]
    # Only the low half of each is compared, since a signature in the high half differs from turn to turn.
    expected = [((slot - start) // 4, at + 1 & 0xFFFFFFFF) for slot, at in zip(slots, addresses, strict=True)]
    turns, batch = 0, _FEWEST_TURNS
    while batch >= _FEWEST_TURNS:
        content = memory.read(start + (turns + 1) * stride, batch * stride)
        halves = array("I", content[: len(content) - len(content) % WORD])
        if all(halves[index :: stride // 4] == array("I", [half]) * batch for index, half in expected):
            turns += batch
            batch *= 2 if batch * stride < _LARGEST_WINDOW else 1
        else:
            batch //= 2
    return turns
