global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [rules.yaml]
scrape_configs:
  - job_name: slatewise
    static_configs:
      - targets: ["slatewise:9464"]
