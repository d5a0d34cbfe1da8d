global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: jitserve
    # If the servers ask for keys, put one into the file api-key beside this one, and add:
    # authorization: {credentials_file: api-key}
    dns_sd_configs:
      - names: [servers]
        type: A
        port: 8000
        refresh_interval: 5s
