# Your own table: fit --data.path FILE.csv
model:
  network:
    class_path: lit_node.networks.TableNetwork
  solver: auto  # rk4, or rosenbrock for a stiff system
  # The rest, and the batches, only steer networks that train by gradient descent.
  derivative_epochs: 4
  rollout_length: 4
  learning_rate: 1.0e-2
data:
  batch_size: 64
  batches_per_epoch: 150
deim:
  every_n_epochs: 0
nudging:
  every_n_epochs: 0
trainer:
  max_epochs: 14  # TableNetwork tries one more hidden state in each, and stops when it is done
  precision: 64-true
