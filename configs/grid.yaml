# Your own grid: fit --config grid.yaml --data.path FILE.nc
model:
  network:
    class_path: lit_node.networks.SpectralNetwork
  solver: rk4
  derivative_epochs: null  # these two come from the noise in the data
  rollout_length: null
  ramp_epochs: 2
data:
  batch_size: null  # from the size of a state
  batches_per_epoch: null  # from the rollout length
nudging:
  every_n_epochs: 5
trainer:
  max_epochs: 20
