"""The scalar policy fields as flags, for every command that takes a policy."""

from collections.abc import Callable

from slatewise.cli.flags import Command, with_flags
from slatewise.engine.policy import Policy


def with_policy_flags(*, environment: bool = False) -> Callable[[Command], Command]:
    """Add the flags to a command, whose `policy_fields` parameter gets a dict for `Policy.override`.

    `catalog` is left out: on the command line, `--catalog` is a folder and not a name.
    """
    return with_flags(
        Policy,
        "policy_fields",
        panel="Policy",
        environment=environment,
        without=["catalog"],
        aliases={"relevance_weight": "lambda"},
    )
