# Delta, at the National Center for Supercomputing Applications: Slurm, and nodes that jobs share.
# Written from its user guide (docs.ncsa.illinois.edu/systems/delta). It has NEVER BEEN RUN there.
# Replace PROJECT, the URL and the two UUIDs.
public_url: https://inference.example.org

globus_compute:
  client_id: 00000000-0000-0000-0000-000000000000
  client_secret: ${GLOBUS_COMPUTE_CLIENT_SECRET}

clusters:
  delta:
    scheduler: slurm
    globus_compute: 00000000-0000-0000-0000-000000000001  # the endpoint of `hotpool site install`, on a login node
    folder: /projects/PROJECT/hotpool
    queue: gpuA100x4
    account: PROJECT-delta-gpu
    walltime: 24h                                         # at most 48h. Without it, a job gets 30 minutes
    gpus: 1
    gpu_memory: 40GB
    cpus: 16                                              # one GPU's share of a node. More would be charged
    memory: 56GB
    env: {HF_HOME: /projects/PROJECT/huggingface}

models:
  openai/gpt-oss-20b:
    replicas: {min: 1, max: 4}                            # the first replica is kept off the preemptible queue
    clusters:
      delta:
        - {queue: gpuA100x4-preempt, preemptible: true}   # at half the charge
        - {queue: gpuA100x4}
        - {queue: gpuA40x4, gpu_memory: 45GB}
