# For compose.yaml and the systemd units. slurm-site/ and pbs-site/ show clusters and models.
public_url: ${PUBLIC_URL}
data_dir: /var/lib/hotpool
database: ${DATABASE_URL}
redis: ${REDIS_URL}
trusted_proxies: [127.0.0.1, 172.28.0.0/24]  # where nginx is: on this host, or in Compose

limits: {requests_per_minute: 600, tokens_per_minute: 500000, concurrent: 128}

clusters: {}
models: {}
