# The whole pipeline for a GPU cluster: fine-tune an ImageNet ViT into BERT's space on all its GPUs, at a
# global batch of 512 for 90 epochs, and then run the search of cub.yaml on that tower.
extends: [cub, shared/finetune]

encoders:
  image: timm:vit_base_patch16_224.augreg_in1k
  text: hf:google-bert/bert-base-uncased

compare: {baselines: [zero_shot, linear_probe]}

published:
  where: WIDIn, Table 2a. CUB-Painting, a supervised ViT-B/16 fine-tuned to BERT, no search
  rows:
    best: {source: 90.97, target: 59.81}
    linear_probe: {source: 83.28, target: 57.47}
