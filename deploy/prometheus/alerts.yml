# Alerts for instances of ibwatch that are scraped as the job `ibwatch`.
#
# Faults alert through ibwatch_findings_active, since increase() misses a counter that is born at 1,
# as that of a pair's first reject is. `max by` makes one alert of a fault that both its hosts see.
groups:
  - name: ibwatch-fabric
    rules:
      # No `for`: a failed connect stays active for only a minute.
      - alert: RdmaError
        expr: max by (src, dst, kind) (ibwatch_findings_active{severity="error"}) > 0
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.kind }}{{ with $labels.src }} from {{ . }}{{ end }}{{ with $labels.dst }} to {{ . }}{{ end }}'
          description: An RDMA connection has failed, or could not be made. ibwatch's log has the evidence and what to try.

      - alert: RdmaSlowdown
        expr: max by (src, dst, kind) (ibwatch_findings_active{severity="warning"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.kind }}{{ with $labels.src }} from {{ . }}{{ end }}{{ with $labels.dst }} to {{ . }}{{ end }}'
          description: RDMA traffic has been losing time for five minutes. ibwatch's log has the evidence and what to try.

  - name: ibwatch-itself
    rules:
      - alert: IbwatchDown
        expr: up{job="ibwatch"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: ibwatch on {{ $labels.instance }} does not answer
          description: Faults that only this instance can see raise no alert. Check its service, and that --listen names an address that Prometheus can reach.

      - alert: IbwatchLosingEvents
        expr: sum by (instance, ring) (rate(ibwatch_events_lost_total[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: ibwatch on {{ $labels.instance }} keeps losing events ({{ $labels.ring }})
          description: Counts are still exact, but latencies and findings have gaps. Lower --sample-above, narrow it with --peer, or give it more CPU.

      - alert: IbwatchFlowTableFull
        expr: sum by (instance) (rate(ibwatch_unanalysed_frames_total{reason="flow_table_full"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: ibwatch on {{ $labels.instance }} has no room for more flows
          description: Further flows are counted under no peer, and their faults go unseen. Share the traffic out among instances with --peer.
