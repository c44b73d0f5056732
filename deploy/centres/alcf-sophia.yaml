# Sophia, at the Argonne Leadership Computing Facility: PBS, and nodes of eight A100s with 40 GB each.
# Written from its user guide (docs.alcf.anl.gov/sophia). It has NEVER BEEN RUN there.
# Replace PROJECT, the URL and the two UUIDs.
public_url: https://inference.example.org

globus_compute:
  client_id: 00000000-0000-0000-0000-000000000000
  client_secret: ${GLOBUS_COMPUTE_CLIENT_SECRET}

clusters:
  sophia:
    scheduler: pbs
    globus_compute: 00000000-0000-0000-0000-000000000001  # the endpoint of `hotpool site install`, on a login node
    folder: /eagle/PROJECT/hotpool
    queue: by-node
    account: PROJECT
    walltime: 24h                                         # the most that the queue allows
    select: "{nodes}"
    directives: ["-l filesystems=home:eagle"]
    gpu_memory: 40GB
    pool: {gpus: 8, max_jobs: 4}                          # a project runs 5 jobs at once, which leaves one for a hand-over
    max_jobs: 20                                          # and may have 20 in all
    env: {HF_HOME: /eagle/PROJECT/huggingface}
    proxy: http://proxy.alcf.anl.gov:3128

models:
  openai/gpt-oss-20b:
  openai/gpt-oss-120b:
    replicas: {min: 0}
    clusters:
      sophia:
        - {gpus: 4}                                       # in the pool
        - {gpus: 4, queue: by-gpu, select: "{gpus}"}      # there, `select` counts GPUs: 1, 2, 4 or 8
