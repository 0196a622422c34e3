"""Load the config and its catalogs, and take up new versions of them and of the certificates."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from slatewise.catalog import CatalogConfig
from slatewise.catalog.contradictions import contradictions
from slatewise.catalog.rule_attributes import lacking_attributes
from slatewise.catalog.rule_values import check_policies
from slatewise.config.file import Config, parse_config, read_config
from slatewise.engine.compiled_policy import compile_policy
from slatewise.service.options import ServerOptions
from slatewise.service.reload_guard import unmet_need
from slatewise.service.routes import HeldCatalog, Routes
from slatewise.service.servicer import Servicer
from slatewise.service.telemetry.logs import log, log_bug
from slatewise.service.telemetry.metrics import Metrics, catalog_metrics
from slatewise_client.model.errors import InvalidInput, SlatewiseError, quoted

SETTLE_SECONDS = 0.1


class Reloader(Collector):
    """Keeps `servicer` and `certificates` at the last good version of what is on disk.

    Files are compared by content and opened by path each time, so swapped symlinks are followed.
    """

    def __init__(self, options: ServerOptions, policy_fields: Mapping[str, Any], metrics: Metrics) -> None:
        self._options, self._policy_fields, self._metrics = options, policy_fields, metrics
        self._content = self._seen = self._read()  # The config in use, and the latest one on disk.
        self._earlier_fetch_failures: Counter[str] = Counter()
        self._refusals: dict[tuple[str, str], object] = {}
        # The new catalogs that this reload and the previous one opened, whether or not they were accepted.
        self._on_trial: dict[tuple[str, CatalogConfig], HeldCatalog] = {}
        self._tried_before: dict[tuple[str, CatalogConfig], HeldCatalog] = {}
        config = self._parse(self._content)
        catalogs = {name: _open(name, wanted) for name, wanted in config.catalogs.items()}
        _check_rules(config, catalogs)
        self.servicer = Servicer(Routes(config, catalogs, metrics), metrics)
        self.certificates = None
        if options.tls_cert and options.tls_key:
            from slatewise.service.transport.tls import (
                Certificates,  # Only a server with TLS loads cryptography.
            )

            self.certificates = Certificates(options.tls_cert, options.tls_key, options.tls_client_ca)

    def reload(self) -> None:
        """Check every file once. What was refused before is tried again, since the cause may be gone."""
        earlier, self._refusals = self._refusals, {}
        self._tried_before, self._on_trial = self._on_trial, {}
        self._attempt("config", "", self._reload_config, earlier)
        for name in self.servicer.routes.catalogs:
            self._attempt("catalog", name, partial(self._reload_catalog, name), earlier)
        if self.certificates is not None:
            self._attempt("tls", "", self.certificates.refresh, earlier)
        self._tried_before = {}
        for kind, counts in self._metrics.reloads.items():
            counts.healthy = all(refused != kind for refused, _ in self._refusals)

    def reconnect(self) -> None:
        """Reopen only the catalogs that were out of reach when they were opened."""
        for name, held in self.servicer.routes.catalogs.items():
            if held.catalog.dim is None:
                self._attempt("catalog", name, partial(self._reload_catalog, name), self._refusals.copy())

    def collect(self) -> Iterable[Metric]:
        """The metrics of the catalogs in use."""
        held = self.servicer.routes.catalogs  # This reference keeps them open meanwhile.
        return catalog_metrics({name: held[name].catalog for name in held}, self._earlier_fetch_failures)

    def _attempt(
        self, kind: str, name: str, reload: Callable[[], bool], earlier: Mapping[Any, object]
    ) -> None:
        """Run one reload, and report a failure unless it is the same as last time."""
        about: dict[str, Any] = {"kind": kind, "catalog": name} if name else {"kind": kind}
        try:
            if reload():
                self._metrics.reloads[kind].successes.add()
                log("reloaded", **about)
        except Exception as error:
            refusal = self._refusals[kind, name] = (str(error), self._seen if kind == "config" else b"")
            if refusal == earlier.get((kind, name)):
                return
            self._metrics.reloads[kind].failures.add()
            if isinstance(error, SlatewiseError | OSError):
                log("reload_failed", logging.ERROR, **about, error=str(error))
            else:
                log_bug("reload_failed", error, **about)

    def _reload_config(self) -> bool:
        content = self._read()
        while content != self._seen:  # It may be half written, so wait until it stops changing.
            self._seen = content
            time.sleep(SETTLE_SECONDS)
            content = self._read()
        if content == self._content:
            return False
        if not content.strip():
            raise InvalidInput(f"{self._options.config}: empty; write {{}} if the defaults are what you want")
        config, current = self._parse(content), self.servicer.routes
        if config.limits.max_message_bytes != current.config.limits.max_message_bytes:
            raise InvalidInput(f"{self._options.config}: limits.max_message_bytes: a change needs a restart")
        prepare_policies(config)
        kept = {
            name: old for name, old in current.catalogs.items() if old.config == config.catalogs.get(name)
        }
        catalogs = {name: kept.get(name) or self._successor(name, config) for name in config.catalogs}
        if unmet_need(current, config, catalogs):  # The attribute may be in a catalog that came with it.
            stale = [name for name, old in kept.items() if not old.catalog.is_current()]
            catalogs |= {name: self._successor(name, config) for name in stale}
        if need := unmet_need(current, config, catalogs):
            raise InvalidInput(f"{self._options.config}: {need}")
        self._install(config, catalogs)
        self._content = content
        return True

    def _reload_catalog(self, name: str) -> bool:
        routes = self.servicer.routes
        if routes.catalogs[name].catalog.is_current():
            return False
        self._install(routes.config, {**routes.catalogs, name: self._successor(name, routes.config)})
        return True

    def _successor(self, name: str, config: Config) -> HeldCatalog:
        """The new version of a catalog. A refused one stays open, so that it is not read again each time."""
        wanted = config.catalogs[name]
        new = self._tried_before.pop((name, wanted), None) or self._on_trial.pop((name, wanted), None)
        if new is None or not new.catalog.is_current():
            del new  # Free the refused copy of a snapshot before the next is read.
            new = _open(name, wanted)
        self._on_trial[name, wanted] = new
        if new.catalog.dim is None:
            raise InvalidInput(
                f"catalogs.{name}: {wanted.location} is out of reach, or has no {wanted.prefix}:meta"
            )
        if old := self.servicer.routes.catalogs.get(name):
            _check_nothing_lost(name, old, new, config)
        return new

    def _install(self, config: Config, catalogs: Mapping[str, HeldCatalog]) -> None:
        _check_rules(config, catalogs)
        replaced = self.servicer.routes.catalogs
        self.servicer.routes = Routes(config, catalogs, self._metrics, self.servicer.routes)
        for name, old in replaced.items():
            if catalogs.get(name) is not old:
                self._earlier_fetch_failures[name] += old.catalog.fetch_failures

    def _read(self) -> bytes:
        return read_config(self._options.config) if self._options.config else b""

    def _parse(self, content: bytes) -> Config:
        config = parse_config(content, self._options.config or "")
        return config.with_default(self._policy_fields, self._options.catalog)


def prepare_policies(config: Config) -> None:
    """Work out each policy's plan before a call needs it, which also shows up a broken plug-in."""
    for name, policy in config.policies.items():
        try:
            compile_policy(policy)
        except InvalidInput as error:
            raise InvalidInput(f"policies.{name}: {error}") from None


def _open(name: str, config: CatalogConfig) -> HeldCatalog:
    try:
        return HeldCatalog(config)
    except InvalidInput as error:
        raise InvalidInput(f"catalogs.{name}: {error}") from None


def _check_rules(config: Config, catalogs: Mapping[str, HeldCatalog]) -> None:
    """Refuse rules that would silently match nothing, and log those that may."""
    for name, held in catalogs.items():
        for warning in check_policies(config.policies, name, held.catalog):
            log("rule_value", logging.WARNING, catalog=name, message=warning)
    for name, policy in config.policies.items():
        problems = list(map(str, contradictions(policy)))
        if policy.catalog and (known := catalogs[policy.catalog].catalog.attributes) is not None:
            problems += [f"{each}, so requests must send it" for each in lacking_attributes(policy, known)]
        for problem in problems:
            log("rule_value", logging.WARNING, catalog=policy.catalog, message=f"policies.{name}.{problem}")


def _check_nothing_lost(name: str, old: HeldCatalog, new: HeldCatalog, config: Config) -> None:
    """Refuse a valid snapshot if calls that work now would fail with it."""
    if old.catalog.dim and new.catalog.dim == 0:
        raise InvalidInput(f"catalogs.{name}: the new version has no vectors")
    had, has = old.catalog.attributes, new.catalog.attributes
    lost = set() if had is None or has is None else set(had) - set(has)
    for policy_name, policy in config.policies.items():
        if policy.catalog == name and (needed := sorted(lost.intersection(policy.attributes))):
            reader = f"which policies.{policy_name} reads"
            raise InvalidInput(f"catalogs.{name}: the new version lacks {quoted(needed[0])}, {reader}")
