"""How AWS limits the rate of calls: each takes a token from a bucket that refills steadily."""

import threading

from .clock import Clock


class TokenBucket:
    def __init__(self, clock: Clock, per_second: float, size: float) -> None:
        self._clock, self._per_second, self._size = clock, per_second, size
        self._tokens, self._filled_at = size, clock.now()
        self._lock = threading.Lock()

    def take(self) -> bool:
        with self._lock:
            now = self._clock.now()
            self._tokens = min(self._size, self._tokens + (now - self._filled_at) * self._per_second)
            self._filled_at = now
            has_token = self._tokens >= 1
            self._tokens -= has_token
            return has_token
