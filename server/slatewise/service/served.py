"""A slate that has been made. It is counted and logged only once its call has succeeded."""

from dataclasses import dataclass

from slatewise.service.routes import Route
from slatewise.service.wire.fields import Wire
from slatewise_client.model.slate import Slate


@dataclass(slots=True)
class Served:
    """What the metrics and the decision log need of one request and its answer."""

    request: Wire
    request_id: str
    experiment_key: str
    candidates: int
    route: Route
    slate: Slate
    response: bytes
    withheld: bytes = b""
    """The keys of the items that a `distinct` batch kept out of the slate."""

    def count(self) -> None:
        """Add the slate to its policy's metrics."""
        route = self.route
        is_control = route.policy.relevance_weight == 1
        route.metrics.record(self.slate, self.candidates, is_control, route.rule_counters)
