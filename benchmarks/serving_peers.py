"""The servers that Slatewise is measured against. Each prints its port, and runs until stdin closes.

baseline: the same columns as Slatewise, pyversity's MMR and two histograms, on grpcio's usual set-up.
floor: grpcio answering at once, without reading the request.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from prometheus_client import Histogram
from pyversity import diversify

from slatewise.service.heap import reuse_freed_memory
from slatewise_client.v1 import rerank_pb2 as pb
from slatewise_client.v1 import rerank_pb2_grpc

RELEVANCE_WEIGHT = 0.7
THREADS = 4


class Baseline(rerank_pb2_grpc.RerankServiceServicer):
    """Item i of `table` has the numeric id i."""

    def __init__(self, table):
        self.table = table
        self.seconds = Histogram("handling_seconds", "Latency.")
        self.diversity = Histogram("intra_list_diversity", "Diversity.")

    def Rerank(self, request, context):
        began = time.perf_counter()
        candidates = request.candidates
        scores, ids = np.asarray(candidates.scores), np.asarray(candidates.numeric_ids)
        if dim := candidates.embeddings.dim:
            vectors = np.frombuffer(candidates.embeddings.data, np.float32).reshape(-1, dim)
        else:
            vectors = self.table[ids]
        relevance = (scores - scores.min()) / np.ptp(scores)
        result = diversify(vectors, relevance, request.k, strategy="mmr", diversity=1 - RELEVANCE_WEIGHT)
        picks = result.indices
        unit = vectors[picks] / np.linalg.norm(vectors[picks], axis=1, keepdims=True)
        diversity = 1 - (float((unit @ unit.T).sum()) - len(picks)) / (len(picks) * (len(picks) - 1))
        self.diversity.observe(diversity)
        self.seconds.observe(time.perf_counter() - began)
        return pb.RerankResponse(
            indices=picks.tolist(),
            numeric_ids=ids[picks].tolist(),
            scores=scores[picks].tolist(),
            gains=result.selection_scores.tolist(),
            measures=pb.Measures(diversity=diversity),
        )


def main(kind, table=None):
    if kind == "floor":
        reuse_freed_memory()  # as Slatewise does, or it would be no floor
    server = grpc.server(ThreadPoolExecutor(THREADS), options=[("grpc.max_receive_message_length", -1)])
    if kind == "baseline":
        rerank_pb2_grpc.add_RerankServiceServicer_to_server(Baseline(np.load(table)), server)
    else:
        answer = pb.RerankResponse(indices=range(20)).SerializeToString()
        handler = grpc.unary_unary_rpc_method_handler(lambda request, context: answer)
        server.add_registered_method_handlers("slatewise.v1.RerankService", {"Rerank": handler})
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    sys.stdin.read()
    server.stop(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
