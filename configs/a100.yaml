# One GPU. Stack it after a model's config: fit --config vortex_paper.yaml --config a100.yaml
# States, losses and scores stay in float32, as do the networks that need its precision.
# A config that asks for float64, such as table.yaml, keeps it.
trainer:
  accelerator: cuda
  devices: 1
  precision: bf16-mixed
