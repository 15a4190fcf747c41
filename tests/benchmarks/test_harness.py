import sys

import numpy as np
import pytest

from benchmarks import harness


def test_worker_returns_results_from_a_subprocess():
    with harness.Worker("harness") as worker:
        # The worker's own output must not be mistaken for a response.
        assert worker.call("print_table", title="Title", header=["a"], rows=[[1]]) is None
        assert 1 < worker.call("read_memory_mb", field="VmRSS") < 500


def test_worker_failure_exits_and_names_the_job():
    with harness.Worker("harness") as worker, pytest.raises(SystemExit, match="`missing_job`"):
        worker.call("missing_job")


def test_jobs_alternate_and_each_gets_its_own_median():
    class FakeWorker:
        seconds = iter([0.001, 0.010, 0.009, 0.030, 0.002, 0.020])

        def request(self, method, job):
            order.append(job)
            return next(self.seconds)

    order, worker = [], FakeWorker()
    actual = harness.measure_median_ms((worker, "a", {}), (worker, "b", {}), rounds=3)
    assert order == ["a", "b"] * 3
    np.testing.assert_allclose(actual, [2, 20])


def test_peak_memory_counts_a_temporary_allocation(monkeypatch):
    def build_workload():
        return lambda: np.ones(200 * 2**20, "uint8").sum()

    monkeypatch.setattr(harness, "build_workload", build_workload, raising=False)
    actual = harness.JobRunner("harness").measure_peak_mb("build_workload", {})
    assert actual == pytest.approx(200, abs=30)


def test_run_python_exits_with_the_stderr_of_a_failed_command():
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        harness.run_python("-c", "1 / 0")


def test_run_parts_rejects_an_unknown_part_before_running_any(monkeypatch):
    roots = []
    monkeypatch.setattr(sys, "argv", ["live", "footage", "known", "unknown"])
    with pytest.raises(SystemExit, match="usage"):
        harness.run_parts({"known": roots.append}, "usage")
    assert roots == []
    sys.argv.pop()
    harness.run_parts({"known": roots.append, "other": pytest.fail}, "usage")
    assert [root.name for root in roots] == ["footage"]
