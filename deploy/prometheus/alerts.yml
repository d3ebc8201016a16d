# Alerts for instances of ibwatch that are scraped as the job `ibwatch`, and for their followers. They need Prometheus 2.42.
#
# Faults alert through a gauge, since increase() misses a counter that is born at 1, as that of a pair's
# first reject is.
groups:
  - name: ibwatch-fabric
    rules:
      # A follower speaks for the instances that it asks. If it is gone, they speak for themselves again.
      - record: witness:ibwatch_verdicts:active
        expr: |
          ibwatch_verdicts_active
          unless on (job, instance) (ibwatch_followed and on () present_over_time(ibwatch_instances[2m]))

      # The verdicts whose machine all witnesses agree on: a follower's, and those of a rank's own host.
      - record: named:ibwatch_verdicts:active
        expr: |
          witness:ibwatch_verdicts:active{machine!="", kind!~"commands_stuck|command_errors|slow_server"}
          and on (job, instance) ibwatch_instances
          or witness:ibwatch_verdicts:active{rank!="", kind!~"commands_stuck|command_errors|slow_server"}

      - record: unnamed:ibwatch_verdicts:active
        expr: witness:ibwatch_verdicts:active unless named:ibwatch_verdicts:active

      # One series for each cause: a machine, a pair of ports, a job, or else the port whose kernel is the witness.
      - record: fault:ibwatch_verdicts:active
        expr: |
          max by (machine, rank, job_id, device, port, kind, severity) (named:ibwatch_verdicts:active)
          or max by (src, dst, kind, severity) (unnamed:ibwatch_verdicts:active{device="", dst!=""})
          or max by (culprit, kind, severity) (unnamed:ibwatch_verdicts:active{device="", dst="", culprit!=""})
          or max by (job_id, kind, severity) (unnamed:ibwatch_verdicts:active{device="", dst="", culprit="", job_id!=""})
          or max by (instance, machine, job_id, device, port, src, dst, kind, severity) (
            unnamed:ibwatch_verdicts:active{device!=""} or unnamed:ibwatch_verdicts:active{dst="", culprit="", job_id=""}
          )

      # No `for`: a crash stays active for only a minute. It keeps firing while a follower starts again.
      - alert: RdmaError
        expr: |
          fault:ibwatch_verdicts:active{severity="error", kind!~"commands_stuck|command_errors",
            kind!~"went_silent|never_answered|retry_exceeded|responses_lost|qp_error|qp_stuck|link_down|job_stalled"} > 0
        keep_firing_for: 1m
        labels:
          severity: critical
        annotations: &words
          summary: >-
            {{ $labels.kind }}{{ with $labels.culprit }} at {{ . }}{{ end
            }}{{ with or $labels.machine $labels.instance }} on {{ . }}{{ end
            }}{{ with $labels.device }}, {{ . }} port {{ $labels.port }}{{ end
            }}{{ with $labels.rank }}, rank {{ . }}{{ end }}{{ with $labels.job_id }} in job {{ . }}{{ end
            }}{{ with $labels.src }} from {{ . }}{{ end }}{{ with $labels.dst }} to {{ . }}{{ end }}
          description: >-
            {{ $key := printf "kind=%q, severity=%q" $labels.kind $labels.severity
            }}{{ range $name, $value := $labels }}{{ if match "^(machine|rank|job_id|device|port|culprit|src|dst)$" $name
            }}{{ $key = printf "%s, %s=%q" $key $name $value }}{{ end }}{{ end
            }}{{ with query (printf "ibwatch_verdict_info{%s}" $key) }}{{ with first .
            }}{{ label "summary" . }}: {{ label "meaning" . }}. Next: {{ label "next" . }}.{{ end
            }}{{ else }}The log of the instance has the evidence, and what to try.{{ end }}

      # These are the first signs of a dead machine or rank, whose own verdict follows within seconds.
      - alert: RdmaError
        expr: |
          fault:ibwatch_verdicts:active{severity="error",
            kind=~"went_silent|never_answered|retry_exceeded|responses_lost|qp_error|qp_stuck|link_down|job_stalled"} > 0
        for: 30s
        keep_firing_for: 1m
        labels:
          severity: critical
          cause: unknown
        annotations: *words

      # A hang that is still a warning may be a checkpoint.
      - alert: RdmaSlowdown
        expr: fault:ibwatch_verdicts:active{severity="warning", kind!~"slow_server|command_errors|host_stalled|job_stalled"} > 0
        for: 5m
        keep_firing_for: 1m
        labels:
          severity: warning
        annotations: *words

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
      # A machine that is down has had its own alert.
      - alert: IbwatchDown
        expr: |
          up{job="ibwatch"} == 0
          unless on (job, instance) (
            last_over_time(ibwatch_machine_info[1h])
            and on (machine) present_over_time(fault:ibwatch_verdicts:active{kind="host_down"}[1h])
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: ibwatch on {{ $labels.instance }} does not answer
          description: Faults that only this instance can see raise no alert. Check its service, and that --listen names an address that Prometheus can reach.

      - alert: IbwatchFollowerDown
        expr: count by (job) (present_over_time(ibwatch_instances[6h])) unless count by (job) (ibwatch_instances)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: the follower {{ $labels.job }} does not answer
          description: Hangs and crashes are not put down to a machine. Check its service, and its log.

      - alert: IbwatchFollowerBlind
        expr: |
          count by (job) (ibwatch_instances{state="unusable"} > 0 or ibwatch_instances{state="read"} == 0)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: the follower {{ $labels.job }} cannot read some instances
          description: What happens on those machines is in no verdict. Its page and its log say which they are, and why.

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
