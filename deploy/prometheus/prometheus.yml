# Scrapes one coordinator. Copy the file `token` from its --data to where Prometheus can read it.
# A target that is a name, other than the host's own, must be in the coordinator's --http-host.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: rankscope
    authorization:
      credentials_file: token
    static_configs:
      - targets: ["localhost:7421"]
