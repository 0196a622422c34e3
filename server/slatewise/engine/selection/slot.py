"""Who gets one free slot: quotas first, then caps, then the turn of a missing vector, then gain."""

from slatewise.engine.job import PINNED, Job, charge
from slatewise.engine.policy import MAX_RULES
from slatewise.engine.ranking import outranks
from slatewise.engine.rules.caps import bar
from slatewise.engine.rules.marks import marks_of
from slatewise.engine.rules.quotas import Quotas, schedule, served
from slatewise.engine.selection.board import is_open, reopen
from slatewise.engine.selection.contest import Contest, highest_gain, highest_score, is_allowed, satisfies
from slatewise.jit.bits import trailing_zeros
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Indices

# Why an item has its slot. A reason is one of these plus the index of its cap or quota.
BY_GAIN, BY_PIN, BY_QUOTA, BY_CAP, BY_RELAXED_CAP, BY_MISSING_VECTOR = range(0, 6 * MAX_RULES, MAX_RULES)


class Chooser(Struct):
    job: Job
    contest: Contest
    quotas: Quotas
    compares: bool  # the strategy reads similarities
    waiting: Indices  # the candidates without a vector that are not placed yet, in score order


@kernel
def _is_due(chooser: Chooser, item: int, slot: int) -> bool:
    """Whether a waiting item has reached the slot that its score earns.

    It has when as many worse items have gone before it as better ones are still to come.
    """
    job, contest, overtaken = chooser.job, chooser.contest, 0
    charge(job, 2 * (len(job.eligible) + job.history + slot))
    for earlier in job.timeline[: job.history + slot]:
        twin = job.space.source[earlier]
        overtaken += twin >= 0 and job.status[twin] != PINNED and outranks(job.scores, item, twin)
    for other in job.eligible:
        if outranks(job.scores, other, item) and is_open(contest.board, other):
            overtaken -= is_allowed(contest, other)
            if overtaken < 0:
                return False
    return True


@kernel
def _best_allowed(chooser: Chooser, slot: int) -> int:
    """The choice under the contest's present terms, or -1."""
    job, contest, waiting = chooser.job, chooser.contest, -1
    for item in chooser.waiting:
        if is_allowed(contest, item):
            waiting = item
            break
    if waiting >= 0 and not job.setup.missing_last and _is_due(chooser, waiting, slot):
        return waiting
    if chooser.compares and contest.run.first == contest.run.last:
        best = highest_score(contest, job.top, job.eligible)
    else:
        best = highest_gain(contest)
    if contest.board.any_aside:
        reopen(contest.board)
    return best if best >= 0 else waiting


@kernel
def _best_within_caps(chooser: Chooser, slot: int) -> int:
    """When nothing fits them all, each soft cap in turn is kept if something still fits with it."""
    contest, rules = chooser.contest, chooser.contest.rules
    contest.forbidden = rules.hard | rules.soft
    item = _best_allowed(chooser, slot)
    if item >= 0 or not rules.soft:
        return item
    contest.forbidden = rules.hard
    item = _best_allowed(chooser, slot)
    for cap in range(len(rules.cap_codes) if item >= 0 else 0):
        contest.forbidden |= rules.soft & 1 << cap
        if marks_of(rules, item) & contest.forbidden or len(chooser.waiting):
            other = _best_allowed(chooser, slot)
            item = other if other >= 0 else item
            contest.forbidden ^= (other < 0) << cap
    return item


@inline
def _best_within_rules(chooser: Chooser, slot: int) -> int:
    contest, quotas = chooser.contest, chooser.quotas
    bar(contest.rules, slot)
    for urgency in range(schedule(quotas, slot) if len(quotas.supply) else 0):
        contest.required, contest.crowded = quotas.urgent[urgency], quotas.crowded | quotas.urgent[urgency]
        for overlap in range(quotas.overlap if urgency == 0 else 1, 0, -1):
            contest.overlap = overlap
            item = _best_within_caps(chooser, slot)
            if item >= 0:
                return item
    contest.required = 0
    return _best_within_caps(chooser, slot)


@kernel
def _reason(chooser: Chooser, slot: int, item: int) -> int:
    """Compare the choice with the one that no cap or quota would have changed."""
    contest = chooser.contest
    marks, forbidden, required = marks_of(contest.rules, item), contest.forbidden, contest.required
    if marks & contest.rules.soft:
        return int(BY_RELAXED_CAP + trailing_zeros(marks & contest.rules.soft))
    contest.forbidden = contest.required = 0
    rival = _best_allowed(chooser, slot)
    contest.required = required
    if rival >= 0 and rival != item:
        rival_marks = marks_of(contest.rules, rival)
        if not satisfies(contest, rival_marks):
            return BY_QUOTA + served(contest.rules, marks & required, slot)
        if rival_marks & forbidden:
            return int(BY_CAP + trailing_zeros(rival_marks & forbidden))
    return BY_GAIN if is_open(contest.board, item) else BY_MISSING_VECTOR


@kernel
def choose(chooser: Chooser, slot: int) -> int:
    """The item for a free slot, or -1 if none fits. Records any cap that gave way, and the reason."""
    job, rules = chooser.job, chooser.contest.rules
    item = _best_within_rules(chooser, slot) if len(rules.attributes) else _best_allowed(chooser, slot)
    if item < 0:
        return item
    relaxed = marks_of(rules, item) & rules.soft if rules.soft else 0
    if relaxed:
        job.relaxed_slots, job.relaxed_caps = job.relaxed_slots + 1, job.relaxed_caps | relaxed
    if len(job.reasons):
        job.reasons[slot] = _reason(chooser, slot, item)
    if not is_open(chooser.contest.board, item):
        waiting, kept = chooser.waiting, 0
        charge(job, len(waiting))
        for other in waiting:
            waiting[kept] = other
            kept += other != item
        chooser.waiting = waiting[:kept]
    return item
