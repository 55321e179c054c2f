# One GPU. Stack it after a model's config: fit --config vortex_paper.yaml --config a100.yaml
# States, losses and scores stay in float32, as do the networks that need its precision.
trainer:
  accelerator: cuda
  devices: 1
  precision: bf16-mixed
