import os
import signal

import pytest

from faultlens.workflows import searching

# A shell's background job ignores Ctrl-C, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def private_store(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FAULTLENS_HOME", str(tmp_path_factory.mktemp("store")))
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)


@pytest.fixture(autouse=True)
def private_cache_pool():
    """A process has one pool of compiled code, which would change the trials of later tests."""
    searching._cache_pool.cache_clear()


@pytest.fixture
def writable(tmp_path_factory, monkeypatch):
    """A folder in which trials can keep state."""
    folder = tmp_path_factory.mktemp("writable")
    monkeypatch.setenv("FAULTLENS_ALLOW_WRITE", str(folder))
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI installs everything, so no test may skip: {report.longrepr}"
    return report
