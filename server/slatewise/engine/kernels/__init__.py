"""The compiled half of the engine. Start with `solve`, and follow it into `slot_loop`.

Items are numbered from 0: the candidates first, and then the history. S is the set of items that a
candidate is compared with: the history and the slate so far, cut to the policy's `lookback`.
"""
