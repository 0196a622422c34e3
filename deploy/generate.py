"""Write the deployment files that derive from other files: `python -m deploy.generate`."""

import json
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


def generated_files() -> dict[Path, str]:
    """What each generated file should hold."""
    rules = (DEPLOY / "prometheus/rules.yaml").read_text(encoding="utf-8")
    groups = textwrap.indent(rules[rules.index("groups:") :], "  ")
    model = json.dumps(dashboard().build(), cls=JSONEncoder, indent=2, ensure_ascii=False)
    return {
        DEPLOY / "kubernetes/components/monitoring/prometheus-rule.yaml": _RULE_HEADER + groups,
        DEPLOY / "grafana/slatewise.json": f"{model}\n",
    }


if __name__ == "__main__":
    for path, content in generated_files().items():
        path.write_text(content, encoding="utf-8")
