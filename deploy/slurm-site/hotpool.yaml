# A Slurm site whose compute nodes reach out only through a proxy. Keep one of the two clusters.
public_url: https://inference.example.org

globus_compute:
  client_id: 00000000-0000-0000-0000-000000000000
  client_secret: ${GLOBUS_COMPUTE_CLIENT_SECRET}

clusters:
  # Hotpool calls sbatch, through the endpoint that `hotpool site install` set up on a login node.
  campus:
    scheduler: slurm
    globus_compute: 00000000-0000-0000-0000-000000000001
    folder: /projects/inference/hotpool
    queue: gpu
    account: inference
    walltime: 12h
    cpus: 16
    directives: [--mem=120G]
    max_gpus: 16
    setup: module load cuda
    env: {HF_HOME: /projects/inference/huggingface}
    proxy: http://proxy.example.org:3128

  # The endpoint in endpoint/ calls sbatch.
  campus-endpoint:
    scheduler: endpoint
    globus_compute: 00000000-0000-0000-0000-000000000002
    folder: /projects/inference/hotpool
    walltime: 11h50m  # a little under the endpoint's own, so that a replica drains in time
    user_endpoint_config: {queue: gpu, account: inference}
    env: {HF_HOME: /projects/inference/huggingface}
    proxy: http://proxy.example.org:3128

models:
  openai/gpt-oss-120b:
    aliases: [gpt-oss]
    args: [--enable-auto-tool-choice, --tool-call-parser, openai]
    clusters:
      campus: {gpus: 4}
