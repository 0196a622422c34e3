"""Which attributes a policy's callers send, so that a reload can tell whether a new rule would fail them."""

from array import array
from collections import deque
from itertools import islice
from time import monotonic

from slatewise_client.v1 import rerank_pb2 as pb

KEPT_REQUESTS = 200
MOST_NAMES = 256
MOST_LACKING = 0.05
"""The share of requests that may lack an attribute which counts as sent. Probes and strays do."""

_BUSY_SECONDS = 0.1
_BUSY_STRIDE = 17  # A prime, so that the sample does not keep step with the slates of a page.


class RecentRequests:
    """The attribute names of a sample of the latest requests for one `policy_name`.

    Reading the names takes a microsecond or two, so under load only one request in 17 is read. A name is
    kept as its hash, whose size the caller does not choose. Threads may race, which only shifts the sample.
    """

    __slots__ = ("_sampled_at", "_samples", "_to_skip")

    def __init__(self) -> None:
        self._samples: deque[array[int]] = deque(maxlen=KEPT_REQUESTS)
        self._to_skip, self._sampled_at = 0, 0.0

    def __len__(self) -> int:
        return len(self._samples)

    def add(self, request: pb.RerankRequest) -> None:
        """Note a request, if its turn has come."""
        if self._to_skip > 0:
            self._to_skip -= 1
            return
        self._samples.append(array("q", map(hash, islice(request.candidates.attributes, MOST_NAMES))))
        now = monotonic()
        if now - self._sampled_at < _BUSY_SECONDS and len(self._samples) == KEPT_REQUESTS:
            self._to_skip = _BUSY_STRIDE - 1
        self._sampled_at = now

    def carry(self, attribute: str) -> bool:
        """Whether there are requests, and nearly all of them have this attribute."""
        samples = self._samples.copy()  # Calls append meanwhile.
        lacking = sum(hash(attribute) not in names for names in samples)
        return bool(samples) and lacking <= MOST_LACKING * len(samples)
