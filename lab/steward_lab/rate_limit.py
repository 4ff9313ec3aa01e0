"""A limit on the rate of calls, as a fault for Traffic."""

from .clock import Clock
from .token_bucket import TokenBucket
from .traffic import Call, Forward
from .web import Response


class RateLimit:
    """Throttles the calls that find the bucket empty. It holds one second's worth."""

    def __init__(self, clock: Clock, per_second: float) -> None:
        self._bucket = TokenBucket(clock, per_second, size=per_second)
        self.throttled = 0

    def __call__(self, call: Call, forward: Forward) -> Response:
        if self._bucket.take():
            return forward()
        self.throttled += 1
        return call.error(429, "ThrottlingException")
