"""The pieces of the dashboard's queries. Each takes `where`, label matchers beyond the chosen replicas."""

JOB = 'job=~"$job"'
NAMESPACE = 'namespace=~"$namespace"'
POLICY = 'policy=~"$policy"'
ARMS = f'{POLICY}, experiment!=""'
RPC = 'grpc_service="slatewise.v1.RerankService"'


def series(metric: str, where: str = "") -> str:
    """A metric within the chosen jobs, instances and namespaces."""
    matchers = ", ".join(filter(None, [JOB, 'instance=~"$instance"', NAMESPACE, where]))
    return f"{metric}{{{matchers}}}"


def rate(counter: str, where: str = "", by: str = "") -> str:
    """A counter's rise per second, summed over everything but the labels in `by`."""
    total = f"sum by ({by}) " if by else "sum"
    return f"{total}(rate({series(counter, where)}[$__rate_interval]))"


def ratio(part: str, whole: str, matching: str = "") -> str:
    """A quotient that leaves a gap, not NaN, where there was no traffic."""
    return " ".join(filter(None, [part, "/", matching, f"({whole} > 0)"]))


def mean(histogram: str, where: str = POLICY, by: str = "policy") -> str:
    """The exact mean of a histogram's observations."""
    return ratio(rate(f"{histogram}_sum", where, by), rate(f"{histogram}_count", where, by))


def diversity(stage: str, where: str = POLICY, by: str = "policy") -> str:
    """Mean intra-list diversity, "before" or "after" the rerank."""
    return mean("slatewise_intra_list_diversity", f'{where}, stage="{stage}"', by)


def diversity_gained(where: str = POLICY, by: str = "policy") -> str:
    """The rise in mean diversity, as a share of what score order has."""
    return ratio(diversity("after", where, by), diversity("before", where, by)) + " - 1"


def latency(quantile: float) -> str:
    """A quantile of the seconds that each kind of rerank call takes."""
    where = f'{RPC}, grpc_method=~"Rerank|StreamRerank|BatchRerank"'
    buckets = rate("grpc_server_handling_seconds_bucket", where, "le, grpc_method")
    return f"histogram_quantile({quantile}, {buckets}) >= 0"
