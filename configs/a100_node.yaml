# One node of four GPUs. data.batch_size is per GPU.
trainer:
  accelerator: cuda
  devices: 4
  strategy: ddp
  precision: bf16-mixed
