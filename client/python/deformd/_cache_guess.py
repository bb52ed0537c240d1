"""Whether the next server has a weight's bytes."""

_LONGEST_TURN = 1024


class CacheGuess:
    """A wrong guess, as from a race between threads, costs only time.

    Calls take turns over replicas, so the resend after a miss goes to another replica than the one
    that missed. Each miss that soon follows another therefore doubles the number of calls that
    carry the bytes, until that covers a whole turn.
    """

    def __init__(self) -> None:
        self._owed = 1  # Calls still to carry the bytes; below zero it counts hits.
        self._burst = 0

    @property
    def cached(self) -> bool:
        return self._owed <= 0

    def on_success(self) -> None:
        self._owed -= 1

    def on_miss(self) -> None:
        if self.cached:
            recent = self._owed >= -_LONGEST_TURN
            self._owed = self._burst = min(max(2 * self._burst * recent, 1), _LONGEST_TURN)
