# Your own table: fit --config table.yaml --data.path FILE.csv
model:
  network:
    class_path: lit_node.networks.MlpNetwork
    init_args:
      layers: null  # from the amount of data and its noise
      smoothness: 0.003  # noise adds to it; a stiff field needs sharp bends
  solver: rk4
  derivative_epochs: 4  # time differences miss a stiff system's spikes
  rollout_length: null  # from the noise in the data
  ramp_epochs: null
  learning_rate: 1.0e-2
data:
  batch_size: 64
  batches_per_epoch: 150
deim:
  every_n_epochs: 0
nudging:
  every_n_epochs: 0
trainer:
  max_epochs: 14
  precision: 64-true
