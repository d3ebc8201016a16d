# An example. Each cause is a group of its own, so that it is told once, and once more when it is over.
route:
  receiver: tickets
  group_by: [alertname, kind, machine, job_id, src, dst]
  group_wait: 10s
  group_interval: 30s
  repeat_interval: 12h
  routes:
    - matchers: [severity = critical]
      receiver: on-call

receivers:
  - name: on-call
    webhook_configs:
      - url: http://pager.example.com/on-call
  - name: tickets
    webhook_configs:
      - url: http://pager.example.com/tickets
