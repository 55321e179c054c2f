# The DEIM paper's settings (sections 3.1.1, 3.2 and 3.3): a job for a GPU.
# It leaves open the batches per epoch, the scaling, the gain and the bandwidth; those are ours.
model:
  network:
    class_path: lit_node.networks.ConvNetwork
  solver: ssprk3
  substeps: 1
  derivative_epochs: 0
  rollout_length: 60
  checkpointing: null  # only where memory is short; the gradients are the same
  loss: mse
  optimizer: adam
  learning_rate: 1.0e-3
  schedule: constant
  clip: null
data:
  simulator:
    class_path: lit_node.simulators.VortexMerger
  batch_size: 5
  batches_per_epoch: 20
deim:
  window: 32
  modes: 32
nudging:
  window: 32
  budget: 256
trainer:
  max_epochs: 550
