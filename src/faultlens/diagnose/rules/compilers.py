"""Where in a compiler's pipeline it failed, and what that says."""

import re
from collections.abc import Iterator
from itertools import dropwhile

from faultlens.diagnose.kind import NO_MEMORY
from faultlens.diagnose.machinery import is_machinery
from faultlens.diagnose.rules import Rule
from faultlens.diagnose.rules.evidence import (
    MEMORY_FAULTS,
    cite,
    frame_named,
    lines_of,
    native_stack_of,
    output_line,
    stack_of,
    through_null,
)
from faultlens.diagnose.rules.stages import (
    EXIT_FUNCTIONS,
    PHRASES,
    component_of,
    generated_frame,
    initialiser_in,
    running_pass,
    stage_of,
)
from faultlens.diagnose.rules.steps import CHECK_MEMORY
from faultlens.frameworks.projects import project_of, project_of_frame
from faultlens.frameworks.schema import Framework
from faultlens.model.failure import Action, Failure, Finding
from faultlens.model.record import Record

# For these kinds the stack shows who noticed, which is seldom whose mistake it was.
_NOT_REPORTABLE = ("hang", "out-of-memory", "device-error", "heap-corruption")
_FOLDING_PASS = r"(?i)const(?:ant)?_?fold|fold_?const"
_DIVIDING_OPERATOR = r"(?:\b|Handle)(Div|Divide|Mod|FloorDiv|FloorMod|Remainder)\b"
_VERIFIERS = ("verifyInvariants", "ConcreteT::verify(", "Broken module found", "Broken function found")
_CASTS = (
    "cast<Ty>() argument of incompatible type",
    "dyn_cast on a non-existent value",
    "used on a null pointer",
)
_INVALID_IR_NEXT = ("faultlens reduce INPUT -o small.mlir -- COMPILER {}  # then send that file",)


class _Place(Record, frozen=True):
    stage: str
    phrase: str
    evidence: str


def _pipeline_stage(failure: Failure) -> Iterator[Finding]:
    """Where in the pipeline it failed, and so whose tracker it belongs in."""
    frames = stack_of(failure)
    if failure.kind == "heap-corruption" and not frame_named(frames, *EXIT_FUNCTIONS):
        return  # The stack is that of a bystander.
    if failure.progress == "advancing":
        return  # It has moved on since.
    if failure.kernel and failure.kernel.supplied:
        return  # The runtime only called it, and has no bug to hear of.
    place, project = _place(failure), project_of(failure)
    if place and place.stage == "generated":
        project = project or next(filter(None, map(project_of_frame, frames[1:3])), None)
    steps = _where_to_report(failure, project, place) if project and _may_be_its_bug(failure) else ()
    actions: tuple[Action, ...] = ()
    if steps and _may_be_a_stale_buffer(failure, place):
        actions = ("memory",)
        steps = (f"{CHECK_MEMORY}  # shows whether that memory was freed or overrun", *steps)
    if place is None and not steps:
        return
    phrases, evidence = ([place.phrase], [place.evidence]) if place else ([], [])
    if project:
        seen_inside = bool(native_stack_of(failure))
        phrases.append(f"inside {project.name}" if seen_inside else f"under a call to {project.name}")
        evidence.append(f"the innermost code that is not machinery belongs to {project.name}")
    summary = f"It {'stopped' if failure.kind == 'hang' else 'failed'} {', '.join(phrases)}."
    yield Finding("pipeline-stage", summary, tuple(evidence), steps, role="context", actions=actions)


def _place(failure: Failure) -> _Place | None:
    frames = stack_of(failure)
    if frame := frame_named(frames, *EXIT_FUNCTIONS):
        return _Place("exit", "during exit", cite(frame))
    if frame := generated_frame(list(dropwhile(is_machinery, frames))):
        return _Place("generated", "in generated code", cite(frame))
    found = stage_of(frames)
    if found is None:
        return None
    stage, frame = found
    if stage == "compiler" and (running := running_pass(failure)):
        return _Place(stage, f"in the compiler pass {running.name}", running.evidence)
    component = component_of(stage, frames)
    return _Place(stage, f"{PHRASES[stage]}, in {component}" if component else PHRASES[stage], cite(frame))


def _may_be_its_bug(failure: Failure) -> bool:
    """Code that is short of memory, or meets another library as it loads, fails by no fault of its own."""
    if failure.kind in _NOT_REPORTABLE or initialiser_in(stack_of(failure)):
        return False
    return not re.search(NO_MEMORY, "\n".join(lines_of(failure)), re.IGNORECASE)


def _may_be_a_stale_buffer(failure: Failure, place: _Place | None) -> bool:
    """A kernel's buffers come from its caller, so the mistake may well be the program's."""
    has_address = failure.fault is not None and failure.fault.address is not None
    running = place is None or place.stage in ("runtime", "generated")
    return failure.kind == "segfault" and running and has_address and not through_null(failure)


def _where_to_report(failure: Failure, project: Framework, place: _Place | None) -> tuple[str, ...]:
    if project.retired:
        return (
            f"faultlens isolate  # {project.name} is retired and takes no reports: look for a workaround",
        )
    # A compiler may refuse its input with a check or an exception, but never with a fault. Its library's
    # name on the stack does not show that it was compiling: a pass or an emitter at work does.
    faulted = failure.kind in (*MEMORY_FAULTS, "arithmetic") and not failure.likely
    at_work = running_pass(failure) or component_of("compiler", stack_of(failure))
    if place and place.stage == "compiler" and faulted and at_work:
        return (f"faultlens report  # a compiler bug: file it at {project.tracker}",)
    return (f"faultlens report  # if the input is valid, file it at {project.tracker}",)


def _folded_division(failure: Failure) -> Iterator[Finding]:
    """A division in the model that trapped while the compiler evaluated it on constants."""
    running = running_pass(failure) if failure.kind == "arithmetic" else None
    if running is None or not re.search(_FOLDING_PASS, running.name):
        return
    for frame in stack_of(failure):
        if operator := re.search(_DIVIDING_OPERATOR, frame.function or frame.hint or ""):
            yield Finding(
                "folded-division",
                f"The model has an integer {operator[1]} of constants, which {running.name} evaluates "
                "even if it would never run.",
                (running.evidence,),
                (f"look in the model for a {operator[1]} by a constant 0, or of the least integer by -1",),
                "likely",
                user_error=True,
            )
            return


def _invalid_ir(failure: Failure) -> Iterator[Finding]:
    """A compiler pass built IR that breaks the compiler's own rules."""
    if failure.kind not in ("check-failure", "abort"):
        return
    if check := output_line(failure, *_VERIFIERS):
        diagnostic = output_line(failure, ": error: ")
        reason = f" ({diagnostic.partition(': error: ')[2]})" if diagnostic else ""
        summary = f"The compiler built IR that its own verifier rejects{reason}."
        evidence = tuple(filter(None, (diagnostic, check)))
        # With no pass at work, the IR may have been invalid as it came in.
        yield Finding(
            "invalid-ir",
            summary,
            evidence,
            _INVALID_IR_NEXT,
            "certain" if running_pass(failure) else "likely",
        )
    elif check := output_line(failure, *_CASTS):
        summary = "The compiler met a kind of type or operation that its code does not expect."
        yield Finding("invalid-ir", summary, (check,), _INVALID_IR_NEXT, "likely")


RULES = (
    Rule("pipeline-stage", find=_pipeline_stage),
    Rule("folded-division", find=_folded_division),
    Rule("invalid-ir", find=_invalid_ir, upstream=("invalid-ir",)),
)
