"""A replay's figures in sentences and tables, which the terminal and the page share."""

from collections.abc import Iterator
from typing import NamedTuple

from slatewise.decisions.replay.figures import Figures, Levels, PolicyFigures, Refusal, RuleFigures
from slatewise.decisions.replay.run import Example
from slatewise.offline.rerank import counted
from slatewise_client.model.errors import quoted

MOST_REASONS_SHOWN = 5
_LONGEST_RULE = 120


class Finding(NamedTuple):
    """A sentence, and lines that give its particulars."""

    sentence: str
    details: list[str]
    fails: bool = False


class Table(NamedTuple):
    """Rows of text. The first column names the row, and the others hold figures."""

    header: list[str]
    rows: list[list[str]]


def findings(figures: Figures) -> list[Finding]:
    """What a reader must know, with whatever fails the replay first."""
    found: list[Finding] = []
    lesser: list[Finding] = []
    if figures.newly_refused:
        requests = f"{figures.newly_refused:,} of {counted(figures.replayed, 'request')}"
        found.append(Finding(f"{requests} would be newly refused.", _reasons(figures.refusals), fails=True))
    for cases, too_many, what in (
        (figures.emptied, figures.emptied_policies, "would newly get an empty slate"),
        (figures.unchecked, figures.unchecked_policies, "could not be checked"),
    ):
        if cases:
            excess = f", which is too many for {_names(too_many)}" if too_many else ""
            sentence = f"{counted(_total(cases), 'request')} {what}{excess}."
            (found if too_many else lesser).append(Finding(sentence, _reasons(cases), fails=bool(too_many)))
    if figures.compared:
        found.append(Finding(_changes(figures), []))
    if figures.with_barred_picks:
        slates = _share(figures.with_barred_picks, figures.compared, "would show")
        found.append(Finding(f"{slates} picks that the old hard rules bar.", list(_barred(figures))))
    found += lesser
    if figures.no_longer_refused:
        requests = counted(_total(figures.no_longer_refused), "request")
        sentence = f"{requests} would be served that the old policy now refuses, and so cannot be compared."
        found.append(Finding(sentence, _reasons(figures.no_longer_refused)))
    return found


def _total(refusals: list[Refusal]) -> int:
    return sum(each.requests for each in refusals)


def _names(names: list[str]) -> str:
    return ", ".join(map(quoted, names))


def _share(count: int, slates: int, verb: str) -> str:
    return f"{count:,} of {counted(slates, 'slate')} ({count / slates:.1%}) {verb}"


def _changes(figures: Figures) -> str:
    changed, reordered, slates = figures.changed, figures.reordered, figures.compared
    return (
        f"{changed:,} of {counted(slates, 'slate')} would change ({changed / slates:.1%}): "
        f"{changed - reordered:,} in their items, and {reordered:,} only in their order."
    )


def _reasons(refusals: list[Refusal]) -> list[str]:
    lines = [
        f"{each.requests:,} of {quoted(each.policy)}, such as {each.first_request}: {each.reason}"
        for each in refusals[:MOST_REASONS_SHOWN]
    ]
    others = _total(refusals[MOST_REASONS_SHOWN:])
    return [*lines, f"{others:,} for other reasons"] if others else lines


def _barred(figures: Figures) -> Iterator[str]:
    for policy in figures.policies:
        for rule in policy.rules:
            if rule.barred_picks:
                picks = f"{counted(rule.barred_picks, 'pick')} in {counted(rule.barred_slates, 'slate')}"
                yield f"{picks} of {title(policy.before, policy.after)}: {_rule(rule, rule.name_before)}"


def remarks(figures: Figures) -> Iterator[str]:
    """What qualifies the figures."""
    if figures.replayed < figures.logged:
        yield f"These are {figures.replayed:,} of the log's {figures.logged:,} requests, taken at random."
    if figures.moved_to_other_arm:
        slates = counted(figures.moved_to_other_arm, "slate")
        yield f"Another policy would make {slates}, since the config moves users between arms."
    if figures.with_other_catalog:
        slates = counted(figures.with_other_catalog, "slate")
        if figures.baseline == "served":
            yield f"Another version of the catalog served {slates}, which may itself change them."
        else:
            yield f"The config gives {slates} another catalog, which may itself change them."
    if figures.empty.before or figures.empty.after:
        yield (
            f"Empty slates: {figures.empty.before:,} before, and {figures.empty.after:,} after. "
            "Their requests count in no mean but length."
        )
    means = (each for policy in figures.policies for each in policy.means.items())
    if rescaled := ", ".join(dict.fromkeys(name for name, mean in means if mean.before is None)):
        if figures.baseline == "served":
            yield f"Not shown as served, since the scale has changed between releases: {rescaled}."
        else:
            yield f"Not shown before the change, since the config changes what is measured: {rescaled}."
    if names := figures.policies_without_requests:
        yield f"No replayed request reaches {_names(names)}, so nothing there was checked."
    if names := figures.policies_with_several_versions:
        yield f"The log has several versions of {_names(names)}. To compare with only the last, pass --since."
    for warning in figures.log_warnings:
        yield f"{warning}."


def sides(figures: Figures) -> list[str]:
    """The headings of the two sides."""
    return ["served", "replayed"] if figures.baseline == "served" else ["before", "after"]


def title(before: str, after: str) -> str:
    """The name of a policy, or of two if users move from one to the other."""
    return quoted(before) if before == after else f"{quoted(before)} → {quoted(after)}"


def policy_heading(policy: PolicyFigures) -> str:
    """The line above a policy's tables."""
    slates = f"{policy.changed:,} of {counted(policy.slates, 'slate')}"
    return f"Policy {title(policy.before, policy.after)}: {slates} would change"


def policy_tables(figures: Figures, policy: PolicyFigures) -> list[Table]:
    """Its means, notes and rule counts."""
    header = [*sides(figures), "change"]
    rules = [(_rule_label(rule), Levels(rule.acted_before, rule.acted_after)) for rule in policy.rules]
    tables = [
        Table(["mean", *header], [_row(name, mean, ".4f") for name, mean in policy.means.items()]),
        Table(["slates with the note", *header], [_row(*note, ",.0f") for note in policy.notes.items()]),
        Table(["times that the rule acted", *header], [_row(*rule, ",.0f") for rule in rules]),
    ]
    return [table for table in tables if table.rows]


def share_table(figures: Figures, attribute: str, most: int) -> Table:
    """The values whose shares change most."""
    shares = figures.by[attribute]
    rows = [
        _row("(no value)" if each.value is None else each.value, Levels(each.before, each.after), ".1%")
        for each in shares[:most]
    ]
    if others := len(shares[most:]):
        rows.append([f"(and {counted(others, 'more value')})", "", "", ""])
    return Table([f"share of the slots by {attribute}", *sides(figures), "change"], rows)


def _row(name: str, levels: Levels, form: str) -> list[str]:
    if levels.before is None:
        return [name, "", f"{levels.after:{form}}", ""]
    return [
        name,
        f"{levels.before:{form}}",
        f"{levels.after:{form}}",
        f"{levels.after - levels.before:+z{form}}",
    ]


def _rule_label(rule: RuleFigures) -> str:
    before, after = rule.name_before, rule.name_after
    if before == after:
        return _rule(rule, before)
    if before and after:
        return _rule(rule, f"{before} → {after}")
    return _rule(rule, f"{before} (removed)" if before else f"{after} (new)")


def _rule(rule: RuleFigures, name: str | None) -> str:
    text = rule.rule if len(rule.rule) <= _LONGEST_RULE else f"{rule.rule[: _LONGEST_RULE - 1]}…"
    return f"{name} {text}" if name else text


def example_heading(example: Example) -> str:
    """The line above an example."""
    return f"Request {example.request}, of {title(*example.policies)}"
