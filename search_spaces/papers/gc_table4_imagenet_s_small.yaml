# GC-CLIP, Table 4, on ImageNetS919-SM: guided cropping with Tip-Adapter.
extends: shared/gc_table4

data: {dataset: imagenet-s, max_object_size: 0.2}

published:
  where: GC-CLIP, Table 4, and Table 3 for zero-shot. ImageNetS919-SM, 16 shots
  rows:
    best: {source: 55.18}
    ViT-B/32, Tip-Adapter: {source: 56.34}
    ViT-B/32, Tip-Adapter, guided: {source: 58.27}
    ViT-B/32, Tip-Adapter-F: {source: 62.43}
    ViT-B/32, Tip-Adapter-F, guided: {source: 63.15}
    ViT-B/16, Tip-Adapter: {source: 62.34}
    ViT-B/16, Tip-Adapter, guided: {source: 64.05}
    ViT-B/16, Tip-Adapter-F: {source: 68.04}
    ViT-B/16, Tip-Adapter-F, guided: {source: 68.42}
    ViT-L/14, Tip-Adapter: {source: 68.77}
    ViT-L/14, Tip-Adapter, guided: {source: 70.44}
    ViT-L/14, Tip-Adapter-F: {source: 72.24}
    ViT-L/14, Tip-Adapter-F, guided: {source: 72.15}
