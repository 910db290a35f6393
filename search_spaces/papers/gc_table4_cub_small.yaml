# GC-CLIP, Table 4, on CUB-SM: guided cropping with Tip-Adapter.
extends: shared/gc_table4

data: {dataset: cub, targets: [], max_object_size: 0.2}

published:
  where: GC-CLIP, Table 4, and Table 3 for zero-shot. CUB-SM, 16 shots
  rows:
    best: {source: 51.44}
    ViT-B/32, Tip-Adapter: {source: 53.45}
    ViT-B/32, Tip-Adapter, guided: {source: 54.53}
    ViT-B/32, Tip-Adapter-F: {source: 60.22}
    ViT-B/32, Tip-Adapter-F, guided: {source: 60.07}
    ViT-B/16, Tip-Adapter: {source: 61.44}
    ViT-B/16, Tip-Adapter, guided: {source: 62.30}
    ViT-B/16, Tip-Adapter-F: {source: 67.12}
    ViT-B/16, Tip-Adapter-F, guided: {source: 67.05}
    ViT-L/14, Tip-Adapter: {source: 70.72}
    ViT-L/14, Tip-Adapter, guided: {source: 71.94}
    ViT-L/14, Tip-Adapter-F: {source: 73.88}
    ViT-L/14, Tip-Adapter-F, guided: {source: 74.32}
