# The DEIM paper's settings (sections 3.1.2, 3.2 and 3.3): a job for a GPU.
# Departs from the paper: statistics come from the training split alone, and the data begins once
# the shedding is periodic. It leaves open the batch size and the MLPs' depth; those are ours.
model:
  network:
    class_path: lit_node.networks.GraphNetwork
  solver: torchdiffeq.rk4
  substeps: 1
  derivative_epochs: 0
  rollout_length: 3
  loss: mse
  optimizer: adam
  learning_rate: 1.0e-3
  schedule: constant
  clip: null
data:
  simulator:
    class_path: lit_node.simulators.BackwardStep
  from_start: true
  batch_size: 1
  batches_per_epoch: 80
deim:
  window: 24
  modes: 24
nudging:
  window: 12
  budget: 64
trainer:
  max_epochs: 2700
