# A PBS site whose compute nodes reach out only through a proxy. Keep one of the two clusters.
public_url: https://inference.example.org

globus_compute:
  client_id: 00000000-0000-0000-0000-000000000000
  client_secret: ${GLOBUS_COMPUTE_CLIENT_SECRET}

clusters:
  # Hotpool calls qsub, through the endpoint that `hotpool site install` set up on a login node.
  centre:
    scheduler: pbs
    globus_compute: 00000000-0000-0000-0000-000000000001
    folder: /projects/inference/hotpool
    queue: by-node
    account: inference
    walltime: 24h
    directives: ["-l filesystems=home:projects"]
    max_jobs: 5
    container: apptainer exec --nv --bind /projects /projects/inference/vllm.sif
    env: {HF_HOME: /projects/inference/huggingface}
    proxy: http://proxy.example.org:3128
    maintenance:
      - {start: 2027-03-01T08:00:00-06:00, end: 2027-03-01T18:00:00-06:00}

  # The endpoint in endpoint/ calls qsub.
  centre-endpoint:
    scheduler: endpoint
    globus_compute: 00000000-0000-0000-0000-000000000002
    folder: /projects/inference/hotpool
    walltime: 11h50m  # a little under the endpoint's own, so that a replica drains in time
    user_endpoint_config: {queue: by-node, account: inference}
    env: {HF_HOME: /projects/inference/huggingface}
    proxy: http://proxy.example.org:3128

models:
  meta-llama/Llama-3.1-405B-Instruct:
    clusters:
      centre: {nodes: 4, gpus: 8}
