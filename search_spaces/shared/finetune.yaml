# The alignment of D.1. The global batch is the paper's on any number of GPUs.
align: {mode: finetune, lr: 1e-4, batch_size: 512, precision: auto, workers: auto}
