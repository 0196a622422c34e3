"""The script that people write without `slatewise rerank`: a pandas group-by over pyversity's MMR."""

import sys

import numpy as np
import pandas as pd
import pyversity


def rerank(log_path: str, out_path: str, k: int) -> None:
    """Picks are gathered as row numbers and taken once, which is much quicker than `apply`."""
    log = pd.read_parquet(log_path)
    picks = []
    for _, group in log.groupby("request_id", sort=False):
        scores = group["score"].to_numpy()
        relevance = (scores - scores.min()) / np.ptp(scores)
        vectors = np.stack(group["embedding"].to_numpy())
        chosen = pyversity.diversify(vectors, relevance, k, strategy="mmr", diversity=0.3)
        picks.append(group.index[chosen.indices])
    log.drop(columns="embedding").iloc[np.concatenate(picks)].to_parquet(out_path, index=False)


if __name__ == "__main__":
    rerank(sys.argv[1], sys.argv[2], int(sys.argv[3]))
