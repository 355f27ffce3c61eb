"""Run jobs on the workers of a Dask scheduler. They must see the same files at the same paths."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import closing
from typing import Any

from faultlens.errors import FaultlensError
from faultlens.trials.job import Abandoned, Job, Result
from faultlens.trials.local import LocalExecutor

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 120
_POLL_SECONDS = 0.2


class ClusterExecutor:
    """The scheduler gives the job of a worker that dies to another."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
            from distributed.comm.addressing import get_address_host_port
        except ImportError:
            raise FaultlensError("--cluster needs Dask", "pip install 'faultlens[cluster]'") from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            get_address_host_port(address)
            self._client: Any = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, NotImplementedError) as error:
            raise FaultlensError(f"cannot reach the Dask scheduler at {address}: {error}") from error
        try:
            self._client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            self.close()
            raise FaultlensError(f"the Dask scheduler at {address} has no workers") from None
        self._slots = max(1, sum(self._client.nthreads().values()))

    def execute(self, job: Job, wanted: Callable[[], bool]) -> Result:
        future = self._client.submit(run_on_worker, job, key=f"faultlens-{os.urandom(8).hex()}")
        # A time limit on result() itself races with the answer inside Dask, and then raises.
        finished = threading.Event()
        future.add_done_callback(lambda _: finished.set())
        try:
            while wanted():
                if finished.wait(_POLL_SECONDS):
                    result: Result = future.result()
                    return result
            raise Abandoned
        except (FaultlensError, Abandoned):
            raise
        except Exception as error:
            raise FaultlensError(
                f"the cluster could not run a trial: {error!r}",
                "Each worker needs this version of faultlens. The same command resumes the search.",
            ) from error
        finally:
            future.release()

    def slots(self) -> int:
        return self._slots

    def close(self) -> None:
        self._client.close()


def run_on_worker(job: Job) -> Result:
    from distributed import get_worker

    for folder in filter(None, (job.directory, job.trial.experiment.env.get("VIRTUAL_ENV"))):
        if not os.path.isdir(folder):
            raise FaultlensError(
                f"the worker on {os.uname().nodename} cannot see {folder}",
                "Workers need the command's directory and environment at the same paths. "
                "For `bisect`, put TMPDIR and UV_CACHE_DIR on a file system that they share.",
            )
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    with closing(LocalExecutor()) as executor:
        return executor.execute(job, lambda: task.state != "cancelled")
