"""When the read window gives up the places of messages that are slow to come."""

from time import perf_counter

import pytest

from slatewise.service.transport.slow_callers import ReadWindow


@pytest.mark.parametrize(("burst_goes_on", "places_freed"), [(True, 1), (False, 4)])
def test_large_messages_slow_the_window_only_until_their_burst_is_over(burst_goes_on, places_freed):
    window, later = ReadWindow(4), perf_counter() + 600
    window.pass_over_stalled(later, calls_wait=False)
    window.enter("large")
    window.leave("large", 8 * 2**20)
    window.pass_over_stalled(later, calls_wait=burst_goes_on)

    for silent in range(4):
        window.enter(silent)
    window.pass_over_stalled(later, calls_wait=True)
    assert window.room() == places_freed
