# Alerts for instances of ibwatch that are scraped as the job `ibwatch`.
#
# Faults alert through a gauge, since increase() misses a counter that is born at 1, as that of a pair's
# first reject is.
groups:
  - name: ibwatch-fabric
    rules:
      # One series for a fault that several instances see on the wire, and one for each machine and port
      # where a host's kernel is the witness.
      - record: fault:ibwatch_verdicts:active
        expr: |
          max by (src, dst, kind, severity) (ibwatch_verdicts_active{device="", dst!=""})
          or max by (culprit, kind, severity) (ibwatch_verdicts_active{device="", dst="", culprit!=""})
          or max by (instance, device, port, src, dst, kind, severity) (
            ibwatch_verdicts_active{device!=""} or ibwatch_verdicts_active{dst="", culprit=""}
          )

      # No `for`: a failed connect stays active for only a minute.
      - alert: RdmaError
        expr: fault:ibwatch_verdicts:active{severity="error", kind!~"commands_stuck|command_errors"} > 0
        labels:
          severity: critical
        annotations:
          summary: &fault >-
            {{ $labels.kind }}{{ with $labels.culprit }} at {{ . }}{{ end
            }}{{ with $labels.instance }} on {{ . }}{{ end
            }}{{ with $labels.device }}, {{ . }} port {{ $labels.port }}{{ end
            }}{{ with $labels.src }} from {{ . }}{{ end }}{{ with $labels.dst }} to {{ . }}{{ end }}
          description: An RDMA connection has failed, or could not be made. ibwatch's log has the evidence and what to try.

      - alert: RdmaSlowdown
        expr: fault:ibwatch_verdicts:active{severity="warning", kind!~"slow_server|command_errors"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: *fault
          description: RDMA traffic has been losing time for five minutes. ibwatch's log has the evidence and what to try.

      # These are for those who run the storage, and not the network. One alert for each server.
      - alert: RdmaStorageFailing
        expr: max by (dst, kind) (fault:ibwatch_verdicts:active{severity="error", kind=~"commands_stuck|command_errors"}) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.kind }} at {{ $labels.dst }}"
          description: A storage server leaves commands unanswered, or fails them. ibwatch's log has the commands and their status.

      - alert: RdmaStorageRefusing
        expr: max by (dst) (fault:ibwatch_verdicts:active{severity="warning", kind="command_errors"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.dst }} refuses commands"
          description: A storage server has been refusing a client's connects, reads or writes for five minutes. ibwatch's log has the reason.

      - alert: RdmaStorageSlow
        expr: max by (dst) (fault:ibwatch_verdicts:active{kind="slow_server"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: slow_server at {{ $labels.dst }}
          description: Reads or writes have been slow for five minutes, in the server and not in the network.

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
          description: Further flows are counted under no peer, and their faults go unseen. Raise --flows, or share the traffic out among instances with --peer.
