# An example. Scrape and evaluate at least every 30 s: a finding can be over in a minute.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: ibwatch
    static_configs:
      # rdma_address is optional. It lets a query pick the instance that stands beside a requester.
      - targets: [node1.example.com:9791]
        labels: {rdma_address: 192.0.2.1}
      - targets: [node2.example.com:9791]
        labels: {rdma_address: 192.0.2.2}
