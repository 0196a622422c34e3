# Generated from deploy/prometheus/rules.yaml by `python -m deploy.generate`. Do not edit.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: slatewise
spec:
  groups:
    - name: slatewise-service
      rules:
        # Other services export grpc_server_* too.
        - record: job_code:slatewise_calls:rate5m
          expr: |-
            sum by (namespace, job, grpc_code)
            (rate(grpc_server_handled_total{grpc_service="slatewise.v1.RerankService"}[5m]))
        - record: job:slatewise_calls:rate5m
          expr: sum without (grpc_code) (job_code:slatewise_calls:rate5m)
        # A batch ends OK even if its requests fail, so those failures are divided by all slates asked for.
        - record: job_code:slatewise_batch_errors:ratio5m
          expr: |-
            sum by (namespace, job, grpc_code) (rate(slatewise_batch_errors_total[5m]))
            / ignoring (grpc_code) group_left sum by (namespace, job)
            (rate(slatewise_slates_total[5m]) or rate(slatewise_batch_errors_total[5m]))

        - alert: SlatewiseDown
          expr: |-
            count by (namespace, job) (max_over_time(slatewise_build_info[1d]))
            unless count by (namespace, job) (slatewise_build_info)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica of {{ $labels.job }} answers Prometheus.
            runbook: docs/runbooks.md#slatewisedown

        - alert: SlatewiseLatencyHigh
          expr: |-
            histogram_quantile(0.99, sum by (namespace, job, le) (rate(grpc_server_handling_seconds_bucket{
              grpc_service="slatewise.v1.RerankService", grpc_method=~"Rerank|StreamRerank"
            }[5m]))) > 0.01
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The p99 of a single request to {{ $labels.job }} is {{ $value | humanizeDuration }}.
            runbook: docs/runbooks.md#slatewiselatencyhigh

        - alert: SlatewiseErrorsHigh
          expr: |-
            sum without (grpc_code)
            (job_code:slatewise_calls:rate5m{grpc_code=~"Internal|Unknown|Unavailable|DeadlineExceeded"})
            / job:slatewise_calls:rate5m > 0.01
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.job }} fail."
            runbook: docs/runbooks.md#slatewiseerrorshigh

        - alert: SlatewiseBadRequests
          expr: |-
            sum without (grpc_code) (job_code:slatewise_calls:rate5m{grpc_code=~"InvalidArgument|NotFound"})
            / job:slatewise_calls:rate5m > 0.05
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.job }} are refused as wrong."
            runbook: docs/runbooks.md#slatewisebadrequests

        - alert: SlatewiseBatchErrorsHigh
          expr: |-
            sum without (grpc_code) (job_code:slatewise_batch_errors:ratio5m{grpc_code=~"Internal|Unavailable"}) > 0.01
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.job }} fail inside batches."
            runbook: docs/runbooks.md#slatewisebatcherrorshigh

        - alert: SlatewiseBatchBadRequests
          expr: |-
            sum without (grpc_code) (job_code:slatewise_batch_errors:ratio5m{grpc_code=~"InvalidArgument|NotFound"}) > 0.05
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.job }} are refused inside batches."
            runbook: docs/runbooks.md#slatewisebatchbadrequests

        - alert: SlatewiseShedding
          expr: sum by (namespace, job) (rate(slatewise_shed_total[5m])) / job:slatewise_calls:rate5m > 0.01
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.job }} is overloaded and refuses {{ $value | humanizePercentage }} of calls."
            runbook: docs/runbooks.md#slatewiseshedding

        - alert: SlatewiseMessagesTooLarge
          expr: sum by (namespace, job) (rate(slatewise_oversized_total[5m])) / job:slatewise_calls:rate5m > 0.01
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.job }} are refused for their size."
            runbook: docs/runbooks.md#slatewisemessagestoolarge

    - name: slatewise-slates
      rules:
        # Alerts on quality cover the policies that serve at least a slate in ten seconds, mostly with λ below 1.
        - record: policy:slatewise_diversified_slates:rate10m
          expr: |-
            sum by (namespace, job, policy) (rate(slatewise_slates_total[10m])) > 0.1
            unless sum by (namespace, job, policy) (rate(slatewise_control_slates_total[10m]))
            / sum by (namespace, job, policy) (rate(slatewise_slates_total[10m])) > 0.5
        # Strategies over intents do not aim at this measure.
        - record: policy_stage:slatewise_intra_list_diversity:mean10m
          expr: |-
            sum by (namespace, job, policy, stage)
            (rate(slatewise_intra_list_diversity_sum{strategy!~"capacity|calibrated"}[10m]))
            / (sum by (namespace, job, policy, stage)
            (rate(slatewise_intra_list_diversity_count{strategy!~"capacity|calibrated"}[10m])) > 0)

        # Fires if slates are no more diverse than score order, or far less diverse than on the day before.
        - alert: SlatewiseDiversityCollapsed
          expr: |-
            (
              policy_stage:slatewise_intra_list_diversity:mean10m{stage="after"}
                <= ignoring (stage) 1.01 * policy_stage:slatewise_intra_list_diversity:mean10m{stage="before"}
              or ignoring (stage) policy_stage:slatewise_intra_list_diversity:mean10m{stage="after"}
                < ignoring (stage) 0.7 * avg_over_time(
                  policy_stage:slatewise_intra_list_diversity:mean10m{stage="after"}[1d] offset 1h
                )
            )
            and policy:slatewise_diversified_slates:rate10m
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Policy {{ $labels.policy }} has a diversity of only {{ $value | printf "%.2f" }}.
            runbook: docs/runbooks.md#slatewisediversitycollapsed

        - alert: SlatewiseRelevanceDropped
          expr: |-
            sum by (namespace, job, policy) (rate(slatewise_relevance_retained_sum[10m]))
            / sum by (namespace, job, policy) (rate(slatewise_relevance_retained_count[10m])) < 0.9
            and policy:slatewise_diversified_slates:rate10m
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Policy {{ $labels.policy }} keeps only {{ $value | humanizePercentage }} of relevance.
            runbook: docs/runbooks.md#slatewiserelevancedropped

        - alert: SlatewiseVectorsMissing
          expr: |-
            sum by (namespace, job, policy) (rate(slatewise_missing_vectors_total[10m]))
            / sum by (namespace, job, policy) (rate(slatewise_candidates_sum[10m])) > 0.05
            and policy:slatewise_diversified_slates:rate10m
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of candidates under policy {{ $labels.policy }} have no vector."
            runbook: docs/runbooks.md#slatewisevectorsmissing

        # Hard rules hold at λ = 1 too, so control arms are judged here.
        - alert: SlatewiseCandidatesUnverified
          expr: |-
            sum by (namespace, job, policy) (rate(slatewise_unverified_candidates_total[10m]))
            / sum by (namespace, job, policy) (rate(slatewise_candidates_sum[10m])) > 0.05
            and sum by (namespace, job, policy) (rate(slatewise_slates_total[10m])) > 0.1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Policy {{ $labels.policy }} leaves out {{ $value | humanizePercentage }} of candidates unchecked.
            runbook: docs/runbooks.md#slatewisecandidatesunverified

    - name: slatewise-data
      rules:
        - alert: SlatewiseCatalogStale
          expr: max by (namespace, job, catalog) (slatewise_catalog_age_seconds) > 2 * 86400
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Catalog {{ $labels.catalog }} is {{ $value | humanizeDuration }} old.
            runbook: docs/runbooks.md#slatewisecatalogstale

        - alert: SlatewiseCatalogUnreachable
          expr: sum by (namespace, job, catalog) (rate(slatewise_catalog_fetch_failures_total[2m])) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Fetches from catalog {{ $labels.catalog }} keep failing.
            runbook: docs/runbooks.md#slatewisecatalogunreachable

        - alert: SlatewiseReloadFailed
          expr: min by (namespace, job, kind) (slatewise_last_reload_successful) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.job }} refused a new {{ $labels.kind }} and serves the last good one."
            runbook: docs/runbooks.md#slatewisereloadfailed

        - alert: SlatewiseDecisionsDropped
          expr: |-
            sum by (namespace, job) (rate(slatewise_decisions_dropped_total[5m]))
            / (sum by (namespace, job) (rate(slatewise_decisions_dropped_total[5m]))
            + sum by (namespace, job) (rate(slatewise_decisions_logged_total[5m]))) > 0.01
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The decision log of {{ $labels.job }} loses {{ $value | humanizePercentage }} of its slates.
            runbook: docs/runbooks.md#slatewisedecisionsdropped
