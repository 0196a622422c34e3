"""The answer to Describe."""

import slatewise
from slatewise.engine.registry import SIMILARITIES, STRATEGIES
from slatewise.service.routes import HeldCatalog, Routes
from slatewise_client.v1 import rerank_pb2 as pb


def describe(routes: Routes) -> pb.DescribeResponse:
    """What one version of the config offers. It names no path and no URL."""
    config = routes.config
    return pb.DescribeResponse(
        version=slatewise.__version__,
        policies={name: pb.Policy(**policy.to_mapping()) for name, policy in config.policies.items()},
        strategies=list(STRATEGIES),
        similarities=list(SIMILARITIES),
        catalogs={name: _catalog_info(source) for name, source in routes.catalogs.items()},
        hard_rules=routes.hard_rules,
        limits=pb.Limits(**config.limits.to_mapping()),
        experiments={
            name: pb.Experiment(shares={policy: float(share) for policy, share in experiment.shares.items()})
            for name, experiment in config.experiments.items()
        },
    )


def _catalog_info(source: HeldCatalog) -> pb.CatalogInfo:
    info = source.catalog.info()
    return pb.CatalogInfo(
        kind=info.kind,
        version=info.version,
        items=info.items,
        dim=info.dim,
        dtype=f"DTYPE_{info.dtype.upper()}" if info.dim and info.dtype else None,
        attributes=info.attributes,
    )
