"""Item id -> vector and attributes, from a snapshot on disk or from Redis."""

from slatewise.catalog.config import CatalogConfig
from slatewise.catalog.interface import CatalogInfo, OpenCatalog

__all__ = ["CatalogConfig", "CatalogInfo", "OpenCatalog", "open_catalog"]


def open_catalog(config: CatalogConfig) -> OpenCatalog:
    """Open a catalog, with its kernels loaded. A Redis catalog opens even while Redis is down."""
    # Imported here, so that reading a config loads neither Numba nor redis-py.
    if config.path is not None:
        from slatewise.catalog.file.catalog import FileCatalog

        return FileCatalog(config.path, mapped=config.mmap)
    from slatewise.catalog.redis.catalog import RedisCatalog

    return RedisCatalog(config)
