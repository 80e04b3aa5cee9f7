# Frontier, at Oak Ridge: four MI250X a node, seen as eight GPUs. Written from public
# documentation, and never run there. Check the module versions against `module avail`.
# Fill nodes with `ranks` = 8 x `nodes` and `resources: {gpus: 1, cpus: 7, mem: 56G, time: 2h}`.
account: abc123
partition: batch
results: $MEMBERWORK/abc123/snakesweep/results
data: $MEMBERWORK/abc123/snakesweep/data
local: /mnt/bb/$USER # the node's NVMe, which also takes MIOpen's cache
modules: [PrgEnv-gnu, rocm/7.1.1, craype-accel-amd-gfx90a, rccl-net-plugin] # the plugin after rocm
venv: ~/venvs/train # with a ROCm build of torch
sbatch: --network=disable_rdzv_get # which rccl-net-plugin needs
constraint: nvme
srun: --gpus-per-task=1 --gpu-bind=closest --mpi=cray_shasta
env:
  NCCL_SOCKET_IFNAME: hsn0,hsn1,hsn2,hsn3 # only hsn0, if start-up hangs
  GLOO_SOCKET_IFNAME: hsn0
