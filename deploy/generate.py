"""Write the deployment files that derive from other files: `python -m deploy.generate [FOLDER]`."""

import json
import sys
import textwrap
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.grafana.dashboard import dashboard

DEPLOY = Path(__file__).parent

_RULE_HEADER = """\
# Generated from deploy/prometheus/rules.yaml by `python -m deploy.generate`. Do not edit.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: slatewise
spec:
"""


def generated_files() -> dict[str, str]:
    """What each generated file should hold, by its path under deploy/."""
    rules = (DEPLOY / "prometheus/rules.yaml").read_text(encoding="utf-8")
    groups = textwrap.indent(rules[rules.index("groups:") :], "  ")
    model = json.dumps(dashboard().build(), cls=JSONEncoder, indent=2, ensure_ascii=False)
    return {
        "kubernetes/components/monitoring/prometheus-rule.yaml": _RULE_HEADER + groups,
        "grafana/slatewise.json": f"{model}\n",
    }


def main(folder: str | Path = DEPLOY) -> None:
    for name, content in generated_files().items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
