"""sandboxed.py HANGS CRASHES: what faultlens says of these programs, as JSON."""

import json
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))
from watching import PROGRAMS, started, state, until

from faultlens.capture import procfs
from faultlens.capture.supervisor import supervise
from faultlens.commands.attach.snapshot import attach
from faultlens.diagnose.outcome import conclude

hangs, crashes = sys.argv[1:]


def at_rest(pid):
    return all(state(tid) == "S" for each in procfs.descendants(pid) for tid in procfs.threads(each))


def hang(*command):
    with started(*command) as process:
        if "spin" not in command:
            until(lambda: at_rest(process.pid) and not time.sleep(0.1) and at_rest(process.pid))
        seen = attach(process.pid, 0.05)[1]
        assert process.poll() is None
    wait = seen.threads[0].wait
    return [seen.progress, wait and wait.kind, seen.waiting_for or " ".join(seen.missing)]


def crash(name):
    return [
        [each.kind, each.threads[0].frames[0].function]
        for each in conclude(supervise([crashes, name])).failures
    ]


said = {name: hang(hangs, name) for name in ("mutexes", "spin", "sleep", "condition")}
said["loop"] = hang(sys.executable, PROGRAMS / "waits.py", "asyncio_awaits_nothing")
print(json.dumps(said | {name: crash(name) for name in ("null", "survives")}))
