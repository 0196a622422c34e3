"""Check that a catalog has the attributes that a policy reads. Any that it lacks must come with requests."""

from collections.abc import Collection
from difflib import get_close_matches

from slatewise.engine.policy import Policy
from slatewise_client.model.errors import InvalidInput, quoted


def readers(policy: Policy) -> dict[str, str]:
    """Each attribute that a policy reads, with the first field that does, such as "filters[0]"."""
    fields: list[tuple[str | None, str]] = [
        *((attribute, name) for name, rule in policy.rules.items() for attribute in rule.attributes),
        *((term.attribute, f"similarity[{index}]") for index, term in enumerate(policy.similarity)),
        (policy.intent_attribute, "intent_attribute"),
    ]
    return {name: next(field for read, field in fields if read == name) for name in policy.attributes}


def suggestion(attribute: str, held: Collection[str]) -> str:
    """Text to put after a name that is not among those `held`. It is empty if none of them is like it."""
    by_letters = {_letters(name): name for name in held}
    near = get_close_matches(_letters(attribute), by_letters, 1)
    return f" (did you mean {quoted(by_letters[near[0]])}?)" if near else ""


def lacking_attributes(policy: Policy, held: Collection[str], sent: Collection[str] = ()) -> list[str]:
    """A message for each attribute that is read, and is neither `held` by the catalog nor `sent`."""
    return [
        f"{field}: the catalog has no attribute {quoted(name)}{suggestion(name, held)}"
        for name, field in readers(policy).items()
        if name not in held and name not in sent
    ]


def refuse_misspelt(policy: Policy, held: Collection[str]) -> None:
    """Refuse a condition on an attribute that the catalog has in another case or with other punctuation."""
    by_letters = {_letters(attribute): attribute for attribute in held}
    for name, rule in policy.rules.items():
        if getattr(rule, "value", None) or rule.grouped_by:
            continue
        for attribute in rule.attributes:
            if attribute not in held and (meant := by_letters.get(_letters(attribute))):
                raise InvalidInput(
                    f"{name}: the catalog has no attribute {quoted(attribute)}; "
                    f"it is spelled {quoted(meant)} there"
                )


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
