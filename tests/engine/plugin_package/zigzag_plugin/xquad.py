"""xQuAD (Santos et al. 2010): gain = λr + (1 - λ) P(i is the first item to please the user)."""

from slatewise.plugin import (
    Floats,
    Run,
    Struct,
    floats,
    intent_weights,
    intents_of,
    kernel,
    new,
    success_probabilities,
)


class State(Struct):
    unserved: Floats  # by intent: P(the user has it, and nothing in S pleases them)


@kernel
def start(run: Run) -> State:
    state = new(run.arena, State)
    state.unserved = floats(run.arena, len(intent_weights(run)))
    return state


@kernel
def advance(run: Run, state: State) -> bool:
    unserved, pleases, weight = state.unserved, success_probabilities(run), run.relevance_weight
    for intent in range(len(unserved)):
        unserved[intent] = intent_weights(run)[intent]
    for item in run.shown[run.first : run.last]:
        for intent in intents_of(run, item):
            unserved[intent] *= 1 - pleases[item]
    for item in run.pool:
        novelty = 0.0
        for intent in intents_of(run, item):
            novelty += pleases[item] * unserved[intent]
        run.gain[item] = weight * run.relevance[item] + (1 - weight) * novelty
    return True
