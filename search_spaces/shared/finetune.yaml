# The alignment of D.1, on four GPUs. For one: --set align.workers=1 --set align.micro_batch=32
align: {mode: finetune, lr: 1e-4, batch_size: 512, precision: auto, workers: 4}
