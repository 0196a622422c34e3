"""Reads the config that `tune` starts from, and checks the one that it writes with the server's reader."""

import codecs
import dataclasses
from pathlib import Path

from ruamel.yaml.error import YAMLError

from slatewise.config.file import Config, parse_config, read_config
from slatewise.config.strict_yaml import parse_yaml
from slatewise.offline.tuning.findings import Findings
from slatewise.offline.tuning.outputs import StartingConfig, TunedConfig, tuned_config
from slatewise.offline.tuning.yaml_document import as_yaml
from slatewise_client.model.errors import InvalidInput

LAYOUT_LOST = "the config could not be edited as it is written, so its copy has no comments or anchors"


def starting_config(path: Path | None, policy_name: str) -> StartingConfig:
    """The file of `--config`, or an empty one."""
    if path is None:
        return StartingConfig()
    if not path.is_file():
        raise InvalidInput("--config: must be a file and not a pipe, since it is read again to be copied")
    content = read_config(path)
    sections, checked = parse_yaml(content) or {}, parse_config(content, path)
    # A relative path starts at the config's folder, and the copy is written to another folder.
    for name, catalog in (sections.get("catalogs") or {}).items():
        if catalog.get("path"):
            catalog["path"] = checked.catalogs[str(name)].path
    is_utf_16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf_16 else "utf-8-sig")
    return StartingConfig(sections, policy_name, text.replace("\r\n", "\n").replace("\r", "\n"))


def checked_config(findings: Findings, start: StartingConfig) -> tuple[Findings, TunedConfig]:
    """The config to write. If the user's own text does not survive the edit, its plain data is edited.

    The findings then gain a note. That is better than to lose a long sweep to an odd piece of YAML.
    """
    try:
        return findings, _checked(findings, start)
    except (YAMLError, InvalidInput):
        noted = dataclasses.replace(findings, log_notes=[*findings.log_notes, LAYOUT_LOST])
        return noted, _checked(findings, start._replace(text=as_yaml(start.sections)))


def _checked(findings: Findings, start: StartingConfig) -> TunedConfig:
    """It must load as the user's config does, but for the policy, and with only what `tune` adds."""
    tuned = tuned_config(findings, start)
    before, after = Config.from_mapping(start.sections), parse_config(tuned.text.encode(), "config.yaml")
    catalogs, experiments = dict(before.catalogs), dict(before.experiments)
    if catalog := findings.plan.setup.catalog:
        catalogs[str(tuned.policies[start.policy_name].catalog)] = catalog
    if (trial := tuned.experiment_name) and trial in after.experiments:
        experiments[trial] = after.experiments[trial]
    wanted = catalogs, {**before.policies, **tuned.policies}, experiments, before.limits
    if (after.catalogs, after.policies, after.experiments, after.limits) != wanted:
        raise InvalidInput("--config: its tuned copy would not mean what it should, so none was written")
    return tuned
