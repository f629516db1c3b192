"""The estimate of the remaining time, on a simulated clock."""

import re

import pytest

from tiledist.runtime import progress


@pytest.mark.parametrize(
    ("start_seconds", "total_seconds", "step_seconds"), [(3, 19, 0.01), (0, 600, 0.1), (30, 600, 15)]
)
def test_no_estimate_is_shown_until_the_rate_has_settled(
    start_seconds, total_seconds, step_seconds, monkeypatch, capsys
):
    """The job is 100 times slower during `start_seconds`, as it is while kernels compile."""
    now, estimate_count = 0.0, 0
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)

    def count_pairs(seconds):
        return int(1e6 * (min(seconds, start_seconds) / 100 + max(seconds - start_seconds, 0)))

    with progress.report_progress(True, "pairs") as report:
        while (now := now + step_seconds) < total_seconds:
            report(count_pairs(now), count_pairs(total_seconds))
            if match := re.search(r"(\d+):(\d+):(\d+) left", capsys.readouterr().err):
                hours, minutes, seconds = map(int, match.groups())
                assert 3600 * hours + 60 * minutes + seconds == pytest.approx(total_seconds - now, rel=0.3, abs=1)
                estimate_count += 1
    assert estimate_count
