# Your own mesh, or a folder with a mesh per run: fit --data.path FILE.xdmf
model:
  network:
    class_path: lit_node.networks.MeshFieldNetwork
  solver: auto  # a linearly implicit method, with the order and the step that fit best
  rollout_length: null
  learning_rate: 1.0e-2
  # These two, and the batch size, only steer networks that train by gradient descent alone.
  derivative_epochs: null
  ramp_epochs: 2
data:
  batch_size: null
  batches_per_epoch: 100
deim:
  every_n_epochs: 10
nudging:
  every_n_epochs: 10
trainer:
  max_epochs: 9  # it stops sooner if a few terms explain the data
