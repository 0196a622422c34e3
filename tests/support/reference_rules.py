"""Which items a slot may take, by counting every window again."""

import numpy as np


def breaks_cap(scene, cap, placed, slot):
    """Whether the item in `slot` is one too many. `placed` maps slots to items; history's are negative."""
    values = scene.values[cap["attribute"]]
    capped = values[placed[slot]] & {cap["value"]} if "value" in cap else values[placed[slot]]
    if size := cap.get("window"):
        windows = [range(start, start + size) for start in range(slot - size + 1, slot + 1)]
    else:
        windows = [range(max(placed) + 1)]
    return any(
        sum(value in values[placed[each]] for each in window if each in placed) > cap["max_count"]
        for value in capped
        for window in windows
    )


def layout(scene, slate):
    return dict(enumerate(scene.history + slate, start=-len(scene.history)))


def fitting(scene, slate, items, caps):
    """The `items` that can take the next slot under `caps`, with the later pins in their places."""
    slot, placed = len(slate), scene.pins | layout(scene, slate)
    return [i for i in items if not any(breaks_cap(scene, cap, placed | {slot: i}, slot) for cap in caps)]


def hard_caps(scene):
    return [cap for cap in scene.get("caps") if not cap.get("soft")]


def allowed(scene, slate):
    """The free items that no hard rule bars from the next slot, best-scored first."""
    taken = {*slate, *scene.pins.values()}
    items = [item for item in scene.eligible if item not in taken]
    if (ceiling := scene.get("max_similarity")) is not None:
        near = np.zeros(len(scene.ids), bool)
        for other in (*scene.history, *taken):
            near |= scene.comparable[other] & scene.comparable & (scene.similarity_to(other) > ceiling)
        items = [item for item in items if not near[item]]
    return fitting(scene, slate, items, hard_caps(scene))


def under_soft_caps(scene, slate, items):
    """A soft cap gives way only if nothing fits it and the earlier ones. Also tells whether any did."""
    relaxed = False
    for cap in scene.get("caps"):
        if cap.get("soft"):
            fit = fitting(scene, slate, items, [cap])
            items, relaxed = fit or items, relaxed or not fit
    return items, relaxed


def shortfall(scene, slate, quota):
    values = scene.values[quota["attribute"]]
    have = sum(quota["value"] in values[item] for item in slate[: quota.get("within") or None])
    return max(quota["min_count"] - have, 0)


def serving_the_same_quotas(scene, pick, items):
    def served(item):
        return [quota["value"] in scene.values[quota["attribute"]][item] for quota in scene.get("quotas")]

    return [item for item in items if served(item) == served(pick)]
