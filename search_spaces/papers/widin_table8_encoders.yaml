# WIDIn, Table 8: frozen image towers, each aligned to each text tower by one linear layer.
# Its MoCo columns need checkpoints, and are widin_table8_moco_vit and widin_table8_moco_resnet.
extends: [shared/cub_painting, shared/clip_text]

encoders: {image: timm:vit_base_patch16_224.augreg_in1k}
align: {mode: linear}

compare:
  label: supervised ViT-B/16, CLIP-Text
  baselines: []
  rows:
    supervised ViT-B/16, BERT: {encoders.text: &bert hf:google-bert/bert-base-uncased}
    supervised ViT-B/16, linear: {method: linear_probe}
    supervised RN50, CLIP-Text: {encoders.image: &rn50 timm:resnet50.tv_in1k}
    supervised RN50, BERT: {encoders.image: *rn50, encoders.text: *bert}
    supervised RN50, linear: {encoders.image: *rn50, method: linear_probe}
    MAE ViT-B/16, CLIP-Text: {encoders.image: &mae timm:vit_base_patch16_224.mae}
    MAE ViT-B/16, BERT: {encoders.image: *mae, encoders.text: *bert}
    MAE ViT-B/16, linear: {encoders.image: *mae, method: linear_probe}
    DINO ViT-B/16, CLIP-Text: {encoders.image: &dino16 timm:vit_base_patch16_224.dino}
    DINO ViT-B/16, BERT: {encoders.image: *dino16, encoders.text: *bert}
    DINO ViT-B/16, linear: {encoders.image: *dino16, method: linear_probe}
    DINO ViT-B/8, CLIP-Text: {encoders.image: &dino8 timm:vit_base_patch8_224.dino}
    DINO ViT-B/8, BERT: {encoders.image: *dino8, encoders.text: *bert}
    DINO ViT-B/8, linear: {encoders.image: *dino8, method: linear_probe}

published:
  where: WIDIn, Table 8. CUB-Painting, frozen towers
  rows:
    best: {source: 70.31, target: 35.08}
    supervised ViT-B/16, BERT: {source: 75.6, target: 41.25}
    supervised ViT-B/16, linear: {source: 66.29, target: 37.74}
    supervised RN50, CLIP-Text: {source: 51.85, target: 21.6}
    supervised RN50, BERT: {source: 68.67, target: 26.49}
    supervised RN50, linear: {source: 50.12, target: 22.32}
    MAE ViT-B/16, CLIP-Text: {source: 54.42, target: 48.08}
    MAE ViT-B/16, BERT: {source: 51.07, target: 42.87}
    MAE ViT-B/16, linear: {source: 32.03, target: 31.99}
    DINO ViT-B/16, CLIP-Text: {source: 81.34, target: 53.36}
    DINO ViT-B/16, BERT: {source: 81.71, target: 54.05}
    DINO ViT-B/16, linear: {source: 80.45, target: 52.67}
    DINO ViT-B/8, CLIP-Text: {source: 82.62, target: 52.41}
    DINO ViT-B/8, BERT: {source: 82.62, target: 52.84}
    DINO ViT-B/8, linear: {source: 80.98, target: 49.66}
