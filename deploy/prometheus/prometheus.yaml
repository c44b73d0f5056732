rule_files: [alerts.yaml]

scrape_configs:
  - job_name: hotpool
    scheme: https
    scrape_interval: 15s
    static_configs: [{targets: [inference.example.org]}]  # the one URL: any gateway gives the series of all
    # hotpool keys create prometheus --metrics -c hotpool.yaml > hotpool.key
    authorization: {credentials_file: hotpool.key}
