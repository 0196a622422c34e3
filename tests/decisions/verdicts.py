"""Short views of the figures of `compare`, and users to run it on."""

from tests.decisions.logs import EVEN

BY_KEY = {"header": "experiment_key,label"}


def per_user(figures):
    return {name: arm["means"]["per_user"]["value"] for name, arm in figures["arms"].items()}


def claims(figures):
    return figures["winner"], figures["beat_baseline"], figures["lost_to_baseline"]


def visits(users, each):
    """Slates for users in the arms that the server would give them."""
    arm_of = EVEN.experiments["trial"].policy_for
    return [
        (f"u{user}-{at}", f"u{user}", arm_of(f"u{user}"), "xy") for user in range(users) for at in range(each)
    ]
