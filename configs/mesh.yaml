# Your own mesh: fit --config mesh.yaml --data.path FILE.xdmf
model:
  network:
    class_path: lit_node.networks.GlobalGraphNetwork
  solver: rk4
  derivative_epochs: null  # these two come from the noise in the data
  rollout_length: null
  ramp_epochs: 2
  learning_rate: 3.0e-3
data:
  batch_size: 4
  batches_per_epoch: null  # from the rollout length
nudging:
  every_n_epochs: 5
trainer:
  max_epochs: 15
