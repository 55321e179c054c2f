# As bfs.yaml, on the coarse sample that ships with the package: it needs no DOLFINx.
model:
  network:
    class_path: lit_node.networks.GlobalGraphNetwork
  solver: rk4
  derivative_epochs: 12
  rollout_length: 20
  learning_rate: 3.0e-3
data:
  simulator:
    class_path: lit_node.simulators.StepSample
  from_start: true
  batch_size: 4
  batches_per_epoch: 200
deim:
  window: 24
nudging:
  window: 12
  budget: 64
  every_n_epochs: 5
trainer:
  max_epochs: 15
