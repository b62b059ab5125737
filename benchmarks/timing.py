"""Times rivals in turn, so that a busy machine slows them all."""

import time
from collections.abc import Callable, Mapping

_SETTLE_SECONDS = 0.15  # for the last rival's threads to stop spinning
_TURN_SECONDS = 0.1


def best_times(
    rivals: Mapping[str, Callable[[], object]],
    rounds: int,
    one_thread: bool = False,
    least_calls: int = 2,
) -> dict[str, float]:
    """Each one's shortest call, in seconds. One thread is timed by its own clock."""
    clock = time.thread_time if one_thread else time.perf_counter
    best = dict.fromkeys(rivals, float("inf"))
    for _ in range(rounds):
        for name, call in rivals.items():
            time.sleep(_SETTLE_SECONDS)
            end, calls = clock() + _TURN_SECONDS, 0
            while (start := clock()) < end or calls < least_calls:
                call()
                best[name] = min(best[name], clock() - start)
                calls += 1
    return best
