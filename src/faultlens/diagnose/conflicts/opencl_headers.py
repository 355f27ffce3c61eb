"""cl.hpp against cl2.hpp: the same variables, with different meanings.

One marks a default object as made with the value by which the other says that it is being made.
"""

from collections.abc import Iterable

from faultlens.binary.linkage import Linkage
from faultlens.frameworks.projects import short_path
from faultlens.model.failure import Finding

_IN_BOTH = "_ZN2cl7Context8default_E"
_ONLY_IN_NEW = "_ZN2cl8Platform8default_E"
REMEDY = "rebuild both with the same header: #include <CL/opencl.hpp>"


def header_conflict(libraries: Iterable[Linkage]) -> Finding | None:
    users = [library for library in libraries if library.export(_IN_BOTH)]
    new = next((library for library in users if library.export(_ONLY_IN_NEW)), None)
    old = next((library for library in users if not library.export(_ONLY_IN_NEW)), None)
    if not old or not new:
        return None
    return Finding(
        "opencl-headers",
        f"{old.name} was built with cl.hpp and {new.name} with cl2.hpp,"
        " so their cl:: classes disagree on whether the defaults exist.",
        (
            f"{short_path(old.path)} exports cl::Context::default_ without Platform::default_, like cl.hpp",
            f"{short_path(new.path)} exports both, like cl2.hpp and opencl.hpp",
        ),
        (REMEDY,),
    )
