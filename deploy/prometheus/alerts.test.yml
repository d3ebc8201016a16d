# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: a single reject that both hosts see is one alert, at once, and it clears
    interval: 30s
    input_series:
      - series: ibwatch_verdicts_active{instance="a", src="192.0.2.1", dst="192.0.2.2", kind="connect_rejected", severity="error"}
        values: _ _ 1 1 stale
      - series: ibwatch_verdicts_active{instance="b", src="192.0.2.1", dst="192.0.2.2", kind="connect_rejected", severity="error"}
        values: _ _ 1 1 stale
    alert_rule_test:
      - {alertname: RdmaError, eval_time: 30s}
      - alertname: RdmaError
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, src: 192.0.2.1, dst: 192.0.2.2, kind: connect_rejected}
            exp_annotations:
              summary: connect_rejected from 192.0.2.1 to 192.0.2.2
              description: The log of the instance has the evidence, and what to try.
      - {alertname: RdmaError, eval_time: 3m30s}

  - name: a warning alerts only if it lasts, and a note never
    interval: 1m
    input_series:
      - series: ibwatch_verdicts_active{instance="a", dst="192.0.2.2", kind="atomic_contention", severity="warning"}
        values: 1x10
      - series: ibwatch_verdicts_active{instance="a", src="192.0.2.1", dst="192.0.2.3", kind="packet_loss", severity="warning"}
        values: 1 1 stale
      - series: ibwatch_findings_active{instance="a", kind="one_direction", severity="note"}
        values: 1x10
    alert_rule_test:
      - {alertname: RdmaSlowdown, eval_time: 4m}
      - {alertname: RdmaError, eval_time: 6m}
      - alertname: RdmaSlowdown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, dst: 192.0.2.2, kind: atomic_contention}
            exp_annotations:
              summary: atomic_contention to 192.0.2.2
              description: The log of the instance has the evidence, and what to try.

  - name: two offloading hosts with the same faults get an alert each, which names the machine, device and port
    interval: 1m
    input_series:
      - series: ibwatch_verdicts_active{instance="gpu1", device="mlx5_0", port="1", culprit="192.0.2.1", kind="link_errors", severity="warning"}
        values: 1x10
      - series: ibwatch_verdicts_active{instance="gpu2", device="mlx5_3", port="2", culprit="192.0.2.2", kind="link_errors", severity="warning"}
        values: 1x10
      - series: ibwatch_verdicts_active{instance="gpu1", device="mlx5_0", port="1", kind="retry_exceeded", severity="error"}
        values: 1x10
      - series: ibwatch_findings_active{instance="gpu1", kind="retry_exceeded", severity="error"}
        values: 1x10
      - series: ibwatch_verdicts_active{instance="gpu2", device="mlx5_0", port="1", src="192.0.2.2", dst="192.0.2.9", culprit="192.0.2.9", kind="retry_exceeded", severity="error"}
        values: 1x10
    alert_rule_test:
      - alertname: RdmaError
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, cause: unknown, instance: gpu1, device: mlx5_0, port: 1, kind: retry_exceeded}
            exp_annotations:
              summary: retry_exceeded on gpu1, mlx5_0 port 1
              description: The log of the instance has the evidence, and what to try.
          - exp_labels: {severity: critical, cause: unknown, instance: gpu2, device: mlx5_0, port: 1, src: 192.0.2.2, dst: 192.0.2.9, kind: retry_exceeded}
            exp_annotations:
              summary: retry_exceeded on gpu2, mlx5_0 port 1 from 192.0.2.2 to 192.0.2.9
              description: The log of the instance has the evidence, and what to try.
      - alertname: RdmaSlowdown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: gpu1, device: mlx5_0, port: 1, kind: link_errors}
            exp_annotations:
              summary: link_errors on gpu1, mlx5_0 port 1
              description: The log of the instance has the evidence, and what to try.
          - exp_labels: {severity: warning, instance: gpu2, device: mlx5_3, port: 2, kind: link_errors}
            exp_annotations:
              summary: link_errors on gpu2, mlx5_3 port 2
              description: The log of the instance has the evidence, and what to try.

  - name: a cause that two instances have explained is one alert
    interval: 1m
    input_series:
      - {series: 'ibwatch_verdicts_active{instance="a", culprit="192.0.2.6", kind="host_down", severity="error"}', values: 1x3}
      - {series: 'ibwatch_verdicts_active{instance="b", culprit="192.0.2.6", kind="host_down", severity="error"}', values: 1x3}
      - {series: 'ibwatch_findings_active{instance="a", src="192.0.2.1", dst="192.0.2.6", kind="went_silent", severity="error"}', values: 1x3}
      - {series: 'ibwatch_findings_active{instance="b", src="192.0.2.2", dst="192.0.2.6", kind="went_silent", severity="error"}', values: 1x3}
    alert_rule_test:
      - alertname: RdmaError
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, culprit: 192.0.2.6, kind: host_down}
            exp_annotations:
              summary: host_down at 192.0.2.6
              description: The log of the instance has the evidence, and what to try.

  - name: a restart is not an outage
    interval: 1m
    input_series:
      - {series: 'up{job="ibwatch", instance="a"}', values: 1 0x10}
      - {series: 'up{job="ibwatch", instance="b"}', values: 1 0 1x9}
      - {series: 'up{job="node", instance="c"}', values: 0x11}
    alert_rule_test:
      - alertname: IbwatchDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job: ibwatch, instance: a}
            exp_annotations:
              summary: ibwatch on a does not answer
              description: Faults that only this instance can see raise no alert. Check its service, and that --listen names an address that Prometheus can reach.

  - name: steady loss alerts, and one burst does not
    interval: 1m
    input_series:
      - {series: 'ibwatch_events_lost_total{instance="a", ring="timing"}', values: 0+100x20}
      - {series: 'ibwatch_events_lost_total{instance="b", ring="timing"}', values: 0 5000x19}
      - {series: 'ibwatch_unanalysed_frames_total{instance="a", reason="malformed"}', values: 0+100x20}
      - {series: 'ibwatch_unanalysed_frames_total{instance="b", reason="flow_table_full"}', values: 0+100x20}
    alert_rule_test:
      - alertname: IbwatchLosingEvents
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, ring: timing}
            exp_annotations:
              summary: ibwatch on a keeps losing events (timing)
              description: Counts are still exact, but latencies and findings have gaps. Lower --sample-above, narrow it with --peer, or give it more CPU.
      - alertname: IbwatchFlowTableFull
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: ibwatch on b has no room for more flows
              description: Further flows are counted under no peer, and their faults go unseen. Raise --flows, or share the traffic out among instances with --peer.

  - name: a storage server is one alert for all its clients, and none of the network's
    interval: 1m
    input_series:
      - series: ibwatch_verdicts_active{instance="a", src="192.0.2.1", dst="192.0.2.9", culprit="192.0.2.9", kind="commands_stuck", severity="error"}
        values: 1x10
      - series: ibwatch_verdicts_active{instance="b", src="192.0.2.2", dst="192.0.2.9", culprit="192.0.2.9", kind="commands_stuck", severity="error"}
        values: 1x10
      - series: ibwatch_verdicts_active{instance="a", src="192.0.2.1", dst="192.0.2.8", culprit="192.0.2.8", kind="slow_server", severity="warning"}
        values: 1x10
      - series: ibwatch_verdicts_active{instance="a", src="192.0.2.1", dst="192.0.2.7", kind="command_errors", severity="warning"}
        values: 1x10
    alert_rule_test:
      - {alertname: RdmaError, eval_time: 6m}
      - {alertname: RdmaSlowdown, eval_time: 6m}
      - {alertname: RdmaStorageSlow, eval_time: 4m}
      - alertname: RdmaStorageFailing
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, dst: 192.0.2.9, kind: commands_stuck}
            exp_annotations:
              summary: commands_stuck at 192.0.2.9
              description: A storage server leaves commands unanswered, or fails them. ibwatch's log has the commands and their status.
      - alertname: RdmaStorageRefusing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, dst: 192.0.2.7}
            exp_annotations:
              summary: 192.0.2.7 refuses commands
              description: A storage server has been refusing a client's connects, reads or writes for five minutes. ibwatch's log has the reason.
      - alertname: RdmaStorageSlow
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, dst: 192.0.2.8}
            exp_annotations:
              summary: slow_server at 192.0.2.8
              description: Reads or writes have been slow for five minutes, in the server and not in the network.

  - name: a follower speaks for its instances, in words, and a restart does not end its alert
    interval: 30s
    input_series:
      - series: ibwatch_instances{job="f", instance="f", state="read"}
        values: 2 2 stale 2 2 2
      - series: ibwatch_verdicts_active{job="f", instance="f", kind="host_stalled", severity="error", machine="gpu2", rank="5", job_id="7", culprit="192.0.2.2", dst="192.0.2.2"}
        values: 1 1 stale 1 1 1
      - series: ibwatch_verdict_info{job="f", instance="f", kind="host_stalled", severity="error", machine="gpu2", rank="5", job_id="7", summary="It hangs", meaning="all wait", next="drain it"}
        values: 1 1 stale 1 1 1
      - series: ibwatch_followed{job="ibwatch", instance="gpu1"}
        values: 1x5
      - series: ibwatch_verdicts_active{job="ibwatch", instance="gpu1", kind="job_stalled", severity="error", job_id="7"}
        values: 1x5
    alert_rule_test:
      - alertname: RdmaError
        eval_time: 1m
        exp_alerts: &hang
          - exp_labels: {severity: critical, kind: host_stalled, machine: gpu2, rank: 5, job_id: 7}
            exp_annotations:
              summary: host_stalled on gpu2, rank 5 in job 7
              description: "It hangs: all wait. Next: drain it."
      - {alertname: RdmaError, eval_time: 2m30s, exp_alerts: *hang}

  - name: without a follower a hang is one alert for its job, and a long checkpoint none
    interval: 1m
    input_series:
      - series: ibwatch_followed{job="ibwatch", instance="gpu1"}
        values: 1x10
      - series: ibwatch_verdicts_active{job="ibwatch", instance="gpu1", kind="job_stalled", severity="error", job_id="7"}
        values: 1x10
      - series: ibwatch_verdicts_active{job="ibwatch", instance="gpu2", kind="job_stalled", severity="error", job_id="7"}
        values: 1x10
      - series: ibwatch_verdicts_active{job="ibwatch", instance="gpu3", kind="job_stalled", severity="warning", job_id="8"}
        values: 1x10
    alert_rule_test:
      - {alertname: RdmaSlowdown, eval_time: 9m}
      - alertname: RdmaError
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, cause: unknown, kind: job_stalled, job_id: 7}
            exp_annotations:
              summary: job_stalled in job 7
              description: The log of the instance has the evidence, and what to try.

  - name: a dead machine's instance raises no second alert, and a follower that is gone or blind raises one
    interval: 1m
    input_series:
      - series: up{job="ibwatch", instance="gpu2:9791"}
        values: 1 0x20
      - series: ibwatch_machine_info{job="ibwatch", instance="gpu2:9791", machine="gpu2"}
        values: 1 stale
      - series: ibwatch_instances{job="f", instance="f", state="unusable"}
        values: 1x12 stale
      - series: ibwatch_verdicts_active{job="f", instance="f", kind="host_down", severity="error", machine="gpu2"}
        values: _ 1 1 stale
    alert_rule_test:
      - {alertname: IbwatchDown, eval_time: 10m}
      - alertname: IbwatchFollowerBlind
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: f}
            exp_annotations:
              summary: the follower f cannot read some instances
              description: What happens on those machines is in no verdict. Its page and its log say which they are, and why.
      - alertname: IbwatchFollowerDown
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, job: f}
            exp_annotations:
              summary: the follower f does not answer
              description: Hangs and crashes are not put down to a machine. Check its service, and its log.
