"""Start the command, traced if the system allows it, with the state that it would have had without us."""

import _signal  # type: ignore[import-not-found]  # `signal` would cost a tenth of our start-up time
import errno
import os

from faultlens.capture import log, ptrace
from faultlens.capture.relay import Relay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from faultlens.capture.tree import Interceptor

_LONGEST_MESSAGE = 1 << 16


class Launch:
    """`refusal` is the errno with which tracing was denied, or 0.

    `on_refusal` is called before the command starts, with its pid, and gives variables to set for it.
    """

    def __init__(
        self,
        command: tuple[str, ...],
        relay: Relay,
        signal_mask: set[int],
        options: int,
        interceptor: "Interceptor | None",
        on_refusal: "Callable[[int], dict[str, str]] | None" = None,
    ) -> None:
        gate, opener = os.pipe()
        self._errors, error_writer = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(opener)
                word, *variables = os.fsdecode(os.read(gate, _LONGEST_MESSAGE)).split("\0")
                os.environ.update(zip(variables[::2], variables[1::2], strict=True))
                if interceptor:  # With no tracer its filter fails every write, so that is safe too.
                    interceptor.install()
                _become(command, relay, signal_mask, traced=word == "t")
            except OSError as error:
                os.write(error_writer, bytes([error.errno or 0]))
            except Exception:
                log(__name__, "cannot start the command", exc_info=True)
                os.write(error_writer, bytes([errno.EINVAL]))
            finally:
                os._exit(127)
        self.refusal = ptrace.seize(self.pid, options | (1 << ptrace.EVENT_SECCOMP if interceptor else 0))
        given = on_refusal(self.pid) if self.refusal and on_refusal else {}
        words = ("u" if self.refusal else "t", *(word for pair in given.items() for word in pair))
        os.write(opener, os.fsencode("\0".join(words)))
        for descriptor in (gate, opener, error_writer):
            os.close(descriptor)

    def error(self) -> int:
        """The errno with which exec failed, or 0. Call once, after the process has ended."""
        data = os.read(self._errors, 1)
        os.close(self._errors)
        return data[0] if data else 0


def _become(command: tuple[str, ...], relay: Relay, signal_mask: set[int], traced: bool) -> None:
    relay.connect()
    environment = own_environment()
    if not traced:
        environment.setdefault("PYTHONFAULTHANDLER", "1")
    # Python ignores these for itself, and a child would inherit that.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, signal_mask)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:  # a script with no #! line, which a shell would run
            raise
        from shutil import which

        os.execve("/bin/sh", ["sh", which(command[0]) or command[0], *command[1:]], environment)


def own_environment() -> dict[str, str]:
    """Our environment, less the LC_CTYPE that Python sets for itself in the C locale."""
    environment = dict(os.environ)
    if environment.get("LC_CTYPE") == "C.UTF-8":
        with open("/proc/self/environ", "rb") as file:
            given = [entry for entry in file.read().split(b"\0") if entry.startswith(b"LC_CTYPE=")]
        del environment["LC_CTYPE"]
        environment.update(("LC_CTYPE", os.fsdecode(entry.partition(b"=")[2])) for entry in given)
    return environment
