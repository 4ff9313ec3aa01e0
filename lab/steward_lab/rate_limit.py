"""A limit on the rate of calls, as AWS has: a bucket of tokens that refills steadily."""

import threading

from .clock import Clock
from .traffic import Call, Forward
from .web import Response


class RateLimit:
    """A fault, which throttles the calls that find the bucket empty. It holds one second's worth."""

    def __init__(self, clock: Clock, per_second: float) -> None:
        self._clock, self._per_second = clock, per_second
        self._tokens, self._filled_at = per_second, clock.now()
        self._lock = threading.Lock()
        self.throttled = 0

    def __call__(self, call: Call, forward: Forward) -> Response:
        return forward() if self._take() else call.error(429, "ThrottlingException")

    def _take(self) -> bool:
        with self._lock:
            now = self._clock.now()
            self._tokens = min(self._per_second, self._tokens + (now - self._filled_at) * self._per_second)
            self._filled_at = now
            if self._tokens < 1:
                self.throttled += 1
                return False
            self._tokens -= 1
            return True
