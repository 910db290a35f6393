# The rows of GC-CLIP's Table 4: 16-shot Tip-Adapters on three models, without and with guided cropping.
# Alpha and beta are chosen on small validation objects. ImageNet-S has none, and keeps the defaults.
extends: shared/gc
data: {val_fraction: 0.15, test_fraction: 0.15}
tip_adapter: {shots: 16}
tip_adapter_f: {shots: 16}
compare:
  label: ViT-B/32, zero-shot, guided
  seeds: 3
  rows:
    ViT-B/32, Tip-Adapter: {method: tip_adapter, cropping: &whole {guide: none}}
    ViT-B/32, Tip-Adapter, guided: {method: tip_adapter}
    ViT-B/32, Tip-Adapter-F: {method: tip_adapter_f, cropping: *whole}
    ViT-B/32, Tip-Adapter-F, guided: {method: tip_adapter_f}
    ViT-B/16, Tip-Adapter:
      {encoders: &b16 {image: open_clip:ViT-B-16/openai}, method: tip_adapter, cropping: *whole}
    ViT-B/16, Tip-Adapter, guided: {encoders: *b16, method: tip_adapter}
    ViT-B/16, Tip-Adapter-F: {encoders: *b16, method: tip_adapter_f, cropping: *whole}
    ViT-B/16, Tip-Adapter-F, guided: {encoders: *b16, method: tip_adapter_f}
    ViT-L/14, Tip-Adapter:
      {encoders: &l14 {image: open_clip:ViT-L-14/openai}, method: tip_adapter, cropping: *whole}
    ViT-L/14, Tip-Adapter, guided: {encoders: *l14, method: tip_adapter}
    ViT-L/14, Tip-Adapter-F: {encoders: *l14, method: tip_adapter_f, cropping: *whole}
    ViT-L/14, Tip-Adapter-F, guided: {encoders: *l14, method: tip_adapter_f}
