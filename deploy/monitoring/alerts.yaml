# Prometheus rules. docs/operations.md and docs/store.md say what to do about each.
groups:
  - name: backlist
    rules:
      - alert: BacklistCallsFail
        expr: |
          sum(rate(backlist_requests_total{status=~"INTERNAL|UNAVAILABLE|DEADLINE_EXCEEDED|CANCELLED"}[5m]))
            / sum(rate(backlist_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: page}
        annotations: {summary: Over 1% of the calls fail}
      - alert: BacklistOverloaded
        expr: sum(rate(backlist_requests_total{status="RESOURCE_EXHAUSTED"}[5m])) > 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: Servers refuse calls for lack of capacity}
      - alert: BacklistSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(backlist_request_seconds_bucket{method="Recommend"}[5m]))) > 0.05
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: One call in a hundred takes over 50 ms}
      - alert: BacklistEncoderDown
        expr: sum by (model) (rate(backlist_encoder_failures_total[5m])) > 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Rankers serve bestsellers for {{ $labels.model }}, since no encoder answers"}
      - alert: BacklistEncoderRefuses
        expr: max(backlist_encoder_refuses) > 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "The encoder rejects a ranker's token or certificate"}
      - alert: BacklistCannotLoad
        expr: sum by (model) (increase(backlist_load_failures_total[10m])) > 0
        labels: {severity: ticket}
        annotations: {summary: "A version of {{ $labels.model }} does not load"}
      - alert: BacklistStoreUnreachable
        expr: sum(rate(backlist_store_failures_total[5m])) > 0
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "Releases, rollbacks and blocks do not reach the servers"}
      - alert: BacklistStoreStalled
        # The gauge is 0 while a server starts.
        expr: time() - min(backlist_store_checked_seconds > 0) > 120
        labels: {severity: page}
        annotations: {summary: "A server has been stuck on the store for two minutes, and applies no rollback or block"}
      - alert: BacklistStoreDamaged
        expr: max by (model) (backlist_damaged_files) > 0
        labels: {severity: ticket}
        annotations: {summary: "A label or a block of {{ $labels.model }} is damaged"}
      - alert: BacklistModelOld
        expr: time() - min by (model) (backlist_model_created_seconds{label="stable"}) > 3 * 86400
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.model }} was trained over three days ago"}
      - alert: BacklistUnknownItems
        expr: |
          sum by (model) (rate(backlist_unknown_items_total[15m]))
            / sum by (model) (rate(backlist_subject_items_total[15m])) > 0.2
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.model }} does not know a fifth of the items that it is sent"}
