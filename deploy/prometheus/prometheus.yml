# An example. Scrape and evaluate at least every 30 s: a finding can be over in a minute.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: [localhost:9093]

scrape_configs:
  - job_name: ibwatch
    # A target may have the label rdma_address. It names a machine that died before the follower started.
    file_sd_configs:
      - files: [ibwatch-hosts.yml]

  - job_name: ibwatch-follower
    static_configs:
      - targets: [localhost:9792]
